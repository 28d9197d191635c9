//! The folder that a run saves to.
//!
//! Its settings and tokenizer are written before the first step, and never change. So a save replaces one file, which a
//! rename does at once, and whenever the program stops, the folder holds an earlier save or the new one.

use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gral::Stream;
use serde_json::json;

use super::Parameters;
use crate::files::Folder;

const WEIGHTS: &str = "model.safetensors";
/// What transformers reads beside the weights.
const COMPANIONS: [&str; 9] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.json",
    "merges.txt",
];

/// A folder that holds all of a model but its weights, and that no other run writes to.
pub struct Output {
    folder: PathBuf,
    _lock: File,
}

impl Output {
    /// Copies what `model` has beside its weights. It refuses a folder that has other such files.
    pub fn create(folder: &Path, model: &Folder) -> Result<Self> {
        let create = || {
            let mut missing = Vec::new();
            for name in COMPANIONS {
                let wanted = model.find_any(&[name])?.map(fs::read).transpose()?;
                if folder.join(name).exists() {
                    let is_same = Some(fs::read(folder.join(name))?) == wanted;
                    ensure!(is_same, "it has the {name} of another model: choose another --output");
                } else {
                    missing.extend(wanted.map(|bytes| (name, bytes)));
                }
            }
            let is_foreign = folder.join(WEIGHTS).exists() && !folder.join("config.json").exists();
            ensure!(!is_foreign, "it has the {WEIGHTS} of another model: choose another --output");
            fs::create_dir_all(folder)?;
            // Some network file systems have no locks, which is no reason to stop.
            let lock = File::create(folder.join(".lock"))?;
            ensure!(!matches!(lock.try_lock(), Err(TryLockError::WouldBlock)), "another run is saving there");
            let output = Self { folder: folder.into(), _lock: lock };
            missing.iter().try_for_each(|(name, bytes)| output.replace(name, |file| Ok(file.write_all(bytes)?)))?;
            Ok(output)
        };
        create().with_context(|| format!("cannot save to {}", folder.display()))
    }

    /// Writes the f32 weights, without their padding.
    pub fn save(&self, stream: &Stream, parameters: &Parameters) -> Result<()> {
        let (tensors, mut header, mut end) = (&parameters.layout.tensors, json!({"__metadata__": {"format": "pt"}}), 0);
        for tensor in tensors {
            let start = end;
            end += tensor.shape.iter().product::<usize>() * size_of::<f32>();
            let entry = json!({"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, end]});
            header[format!("transformer.{}", tensor.name)] = entry;
        }
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        let saved = self.replace(WEIGHTS, |file| {
            file.write_all(&(header.len() as u64).to_le_bytes())?;
            file.write_all(&header)?;
            for tensor in tensors {
                let values = stream.download_view::<f32>(parameters.weights.view_at(tensor.offset, &tensor.shape)?)?;
                ensure!(
                    values.iter().all(|value| value.is_finite()),
                    "{} is not finite: lower --learning-rate",
                    tensor.name
                );
                values.iter().try_for_each(|value| file.write_all(&value.to_le_bytes()))?;
            }
            Ok(())
        });
        saved.with_context(|| format!("cannot save to {}", self.folder.display()))
    }

    /// Gives a file its name only once all of it is on the disk.
    fn replace(&self, name: &str, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
        let partial = self.folder.join(".partial");
        let attempt = || {
            let mut file = BufWriter::with_capacity(1 << 20, File::create(&partial)?);
            write(&mut file)?;
            file.into_inner()?.sync_all()?;
            Ok(fs::rename(&partial, self.folder.join(name))?)
        };
        attempt().inspect_err(|_| drop(fs::remove_file(&partial)))
    }
}
