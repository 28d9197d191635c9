//! Named tensors, mapped from safetensors or GGUF files. Headers are checked against the file's length first.

pub mod gguf;
mod safetensors;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use gral::QuantFormat;
use half::{bf16, f16};

use crate::files::{Folder, cannot_read, read_json};
use crate::mapping::Mapping;

/// The most tensors that a file may hold.
const MAX_TENSORS: usize = 1 << 16;

/// What a header says of a tensor.
struct Entry {
    /// Or the name of a type that is not supported, which matters only if the model needs the tensor.
    format: Result<QuantFormat, String>,
    shape: Vec<usize>,
    /// Inside the file.
    bytes: Range<usize>,
}

/// A tensor in a file.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    /// Its name in the file.
    pub name: &'a str,
    /// How `bytes` holds the values.
    pub format: QuantFormat,
    /// Row-major, whatever the file's convention.
    pub shape: &'a [usize],
    /// Little-endian, with no promise of alignment.
    pub bytes: &'a [u8],
}

impl Tensor<'_> {
    /// The values of a tensor of floats.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let halves = self.bytes.as_chunks::<2>().0.iter();
        Ok(match self.format {
            QuantFormat::F32 => self.bytes.as_chunks::<4>().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect(),
            QuantFormat::F16 => halves.map(|bytes| f16::from_le_bytes(*bytes).to_f32()).collect(),
            QuantFormat::BF16 => halves.map(|bytes| bf16::from_le_bytes(*bytes).to_f32()).collect(),
            other => {
                bail!("tensor {} is {}, and only a matrix may be quantized", self.name, other.name().to_uppercase())
            }
        })
    }
}

/// The tensors of a model.
#[derive(Default)]
pub struct Weights {
    files: Vec<Mapping>,
    /// With the index of each one's file, and whether it has been asked for.
    entries: BTreeMap<String, (usize, Entry, AtomicBool)>,
}

impl Weights {
    /// Maps `model.safetensors`, or the shards that its index names.
    pub fn from_folder(folder: &Folder) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }

        let path = folder
            .find_any(&["model.safetensors", "model.safetensors.index.json"])?
            .with_context(|| format!("{folder} has neither model.safetensors nor model.safetensors.index.json"))?;
        let mut weights = Self::default();
        if path.ends_with("model.safetensors") {
            weights.add_safetensors(&path).with_context(|| cannot_read(&path))?;
        } else {
            let shards: std::collections::BTreeSet<_> = read_json::<Index>(&path)?.weight_map.into_values().collect();
            for shard in shards {
                let path = folder.file(&shard)?;
                weights.add_safetensors(&path).with_context(|| cannot_read(&path))?;
            }
        }
        Ok(weights)
    }

    fn add_safetensors(&mut self, path: &Path) -> Result<()> {
        let file = Mapping::open(path)?;
        let entries = safetensors::parse(&file)?;
        self.add(file, entries)
    }

    fn add(&mut self, file: Mapping, entries: Vec<(String, Entry)>) -> Result<()> {
        for (name, entry) in entries {
            ensure!(!self.entries.contains_key(&name), "there are two tensors named {name}");
            self.entries.insert(name, (self.files.len(), entry, false.into()));
        }
        self.files.push(file);
        Ok(())
    }

    /// The tensors' names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// A tensor of any shape.
    pub fn get(&self, name: &str) -> Result<Tensor<'_>> {
        let (name, (file, entry, used)) =
            self.entries.get_key_value(name).with_context(|| format!("the model has no tensor {name}"))?;
        used.store(true, Relaxed);
        match &entry.format {
            &Ok(format) => {
                Ok(Tensor { name, format, shape: &entry.shape, bytes: &self.files[*file][entry.bytes.clone()] })
            }
            Err(kind) => bail!(
                "tensor {name} has the unsupported type {kind}: the supported types are F32, F16, BF16, Q4_0, Q4_1, \
                 Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS and MXFP4"
            ),
        }
    }

    /// Refuses a tensor that was never asked for, unless it `changes_nothing` in the model's answer.
    pub(crate) fn check_all_used(&self, changes_nothing: impl Fn(&str) -> bool) -> Result<()> {
        for (name, (_, _, used)) in &self.entries {
            ensure!(used.load(Relaxed) || changes_nothing(name), "it has the tensor {name}, which is not supported");
        }
        Ok(())
    }

    /// A tensor that must have `shape`.
    pub fn shaped(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        let tensor = self.get(name)?;
        ensure!(tensor.shape == shape, "tensor {name} has the shape {:?}, but the model needs {shape:?}", tensor.shape);
        Ok(tensor)
    }
}
