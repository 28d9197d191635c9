//! Spoils sound files at random. A reader may accept or refuse the result, but must not panic or hang.
//!
//! `GRAL_TEST_MUTATIONS` sets the number of rounds, for a longer run.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use gral_models::decoder::Checkpoint;
use gral_models::files::{Folder, Source};
use gral_models::picture;
use gral_models::text::Tokenizer;
use gral_testing::{Outcome, Test, tests};

use crate::formats::FIRST_SHARD;
use crate::gguf_writer::tiny_gguf;
use crate::support::{copy_of_tiny_llama, data};

pub fn all() -> Vec<Test> {
    tests![gguf_header, folder_files, pictures]
}

/// Makes one to three changes among the first `span` bytes, all decided by `seed`.
fn mutated(sound: &[u8], span: usize, seed: u64) -> Vec<u8> {
    const EDGES: [u64; 8] = [0, 1, 255, 1 << 16, 1 << 31, u32::MAX as u64, 1 << 63, u64::MAX];
    let mut state = seed;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let mut bytes = sound.to_vec();
    for _ in 0..=below(3) {
        let at = below(span);
        let replacement = match below(5) {
            0 => vec![sound[at] ^ (1 << below(8))],
            1 => EDGES[below(EDGES.len())].to_le_bytes().into(),
            2 => EDGES[below(EDGES.len())].to_le_bytes()[..4].into(),
            3 => vec![b'0' + below(10) as u8; 1 + below(3)],
            _ => sound[below(span)..].iter().take(1 + below(16)).copied().collect(),
        };
        bytes[at..].iter_mut().zip(replacement).for_each(|(byte, new)| *byte = new);
    }
    bytes
}

/// Calls `read` with one mutation after another at `path`, and then puts the sound file back.
fn survives(path: &Path, span: usize, read: impl Fn() -> anyhow::Result<()>) -> Outcome {
    let rounds = std::env::var("GRAL_TEST_MUTATIONS").map_or(Ok(500), |rounds| rounds.parse())?;
    let sound = fs::read(path)?;
    read()?;
    let mut refused = 0;
    for seed in 0..rounds {
        fs::write(path, mutated(&sound, span.min(sound.len()), seed))?;
        let result = catch_unwind(AssertUnwindSafe(&read));
        refused += u64::from(result.map_err(|_| format!("seed {seed} panics on {}", path.display()))?.is_err());
    }
    assert!(refused > 0, "no mutation of {} was noticed", path.display());
    Ok(fs::write(path, sound)?)
}

fn gguf_header() -> Outcome {
    let folder = tempfile::tempdir()?;
    let mut file = tiny_gguf()?.with_small_vocabulary();
    file.text("tokenizer.chat_template", "{% for m in messages %}{{ bos_token + m.content.strip() }}{% endfor %}");
    let source = file.save(folder.path())?;
    survives(&folder.path().join("model.gguf"), file.header().len(), || {
        let checkpoint = Checkpoint::open(&source);
        let tokenizer = Tokenizer::open(&source)?;
        let tokens = tokenizer.encode_raw("abc é")?;
        let mut text = tokenizer.text_after(&tokens)?;
        tokens.iter().try_for_each(|&token| text.push(token).map(drop))?;
        tokenizer.encode_chat("abc")?;
        checkpoint.map(drop)
    })
}

fn folder_files() -> Outcome {
    let folder = copy_of_tiny_llama()?;
    let source = Source::Folder(Folder::local(folder.path()));
    for name in [FIRST_SHARD, "config.json", "model.safetensors.index.json"] {
        survives(&folder.path().join(name), 1500, || Checkpoint::open(&source).map(drop))?;
    }
    Ok(())
}

fn pictures() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    for name in ["pictures/colour-exif6.jpg", "pictures/colour-alpha.png"] {
        fs::write(&file, fs::read(data(name))?)?;
        survives(file.path(), usize::MAX, || picture::open(file.path()).map(drop))?;
    }
    Ok(())
}
