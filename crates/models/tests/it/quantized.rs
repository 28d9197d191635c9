//! SmolLM2 as llama.cpp's own quantizer writes it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use gral_models::files::Hub;
use gral_testing::{Need, Outcome};

use crate::gguf_writer::Gguf;
use crate::support::{SMOLLM2, provided, real_folder};

pub const KINDS: [&str; 2] = ["q8_0", "q4_k_m"];

pub static QUANTIZER: Need = Need::new("llama-quantize", || {
    if !KINDS.iter().all(|kind| path(kind).is_ok_and(|path| path.is_file())) {
        quantizer()?.arg("--help").output()?;
    }
    Ok(())
});

/// That one file, or else what makes it.
pub static Q4_K_M: Need = Need::new("models", || smollm2("q4_k_m").map(drop));

/// gral's cache folder.
fn cache() -> Outcome<PathBuf> {
    Ok(Hub::from_env()?.cache.with_file_name(""))
}

/// The one that `.ci/install` puts in the cache, or else the one on `PATH`.
fn quantizer() -> Outcome<Command> {
    let installed = cache()?.join("llama.cpp/bin/llama-quantize");
    Ok(if installed.is_file() { Command::new(installed) } else { Command::new("llama-quantize") })
}

fn path(kind: &str) -> Outcome<PathBuf> {
    let name = format!("smollm2-{kind}.gguf");
    provided(&name).map_or_else(|| Ok(cache()?.join("tests").join(name)), Ok)
}

/// The file of one of `KINDS`, which is made if it is not there.
pub fn smollm2(kind: &str) -> Outcome<PathBuf> {
    static MAKING: Mutex<()> = Mutex::new(());
    let (path, _making) = (path(kind)?, MAKING.lock()?);
    if !path.is_file() {
        let folder = path.parent().ok_or("the file has no folder")?;
        std::fs::create_dir_all(folder)?;
        let scratch = tempfile::tempdir_in(folder)?;
        let converted = Gguf::converted(real_folder(SMOLLM2)?, 100_000.0)?;
        converted.with_smollm2_tokenizer(&real_folder(SMOLLM2)?)?.save(scratch.path())?;
        let (input, output) = (scratch.path().join("model.gguf"), scratch.path().join("quantized.gguf"));
        let result = quantizer()?.args([&input, &output]).arg(kind).output()?;
        assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
        std::fs::rename(output, &path)?;
    }
    Ok(path)
}
