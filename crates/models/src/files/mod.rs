//! Finds a model's files: in a folder, in a GGUF file, or on the model hub.

#[cfg_attr(not(feature = "hub"), path = "no_download.rs")]
mod download;
mod hub;
mod settings;

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

pub use hub::Hub;
pub(crate) use settings::{Settings, read_json};

/// The largest JSON or template file that is read. Llama 3's tokenizer takes 17 MiB.
const MAX_TEXT_BYTES: u64 = 64 << 20;

/// What a `--model` argument names.
pub enum Source {
    /// One file.
    File(PathBuf),
    /// Files with Hugging Face's names.
    Folder(Folder),
}

impl Source {
    /// Takes `name` as a path if there is one, and otherwise as a hub id.
    pub fn open(name: &str) -> Result<Self> {
        let path = Path::new(name);
        if path.is_dir() {
            Ok(Self::Folder(Folder::local(path)))
        } else if path.exists() {
            Ok(Self::File(path.into()))
        } else if is_hub_id(name) {
            Ok(Self::Folder(Folder::on_hub(&Hub::from_env()?, name)?))
        } else if let Some((id, tag)) = name.split_once(':').filter(|(id, tag)| is_hub_id(id) && !tag.is_empty()) {
            Self::gguf_on_hub(&Hub::from_env()?, id, tag)
        } else {
            bail!("`{name}` is not a file, a folder, or a hub id like owner/name or owner/name:Q4_K_M")
        }
    }

    /// Downloads the GGUF file that has `tag` in its name, or all its parts.
    pub fn gguf_on_hub(hub: &Hub, id: &str, tag: &str) -> Result<Self> {
        let repository = hub::Repository::open(hub, id)?;
        let (names, folder) = (repository.gguf_names(tag)?, Folder(Place::Hub(Box::new(repository))));
        let mut paths = names.iter().map(|name| folder.file(name)).collect::<Result<Vec<_>>>()?;
        let is_together = paths.iter().all(|path| path.parent() == paths[0].parent());
        ensure!(is_together, "Hugging Face's cache has only some parts of {id}:{tag}: complete them, or remove them");
        Ok(Self::File(paths.swap_remove(0)))
    }

    /// For the models that do not come as one file.
    pub fn into_folder(self) -> Result<Folder> {
        match self {
            Self::Folder(folder) => Ok(folder),
            Self::File(path) => bail!("{} is a file: this model needs a folder or a hub id", path.display()),
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::Folder(folder) => folder.fmt(formatter),
        }
    }
}

fn is_hub_id(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_file_name = [".gguf", ".json", ".safetensors"].iter().any(|extension| name.ends_with(extension));
    !is_file_name && name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model))
}

/// A model's files, here or on the hub.
pub struct Folder(Place);

enum Place {
    Local(PathBuf),
    Hub(Box<hub::Repository>),
}

impl Folder {
    /// A folder on this machine.
    pub fn local(path: &Path) -> Self {
        Self(Place::Local(path.into()))
    }

    /// The hub's model `id`. Each file is downloaded when it is first asked for.
    pub fn on_hub(hub: &Hub, id: &str) -> Result<Self> {
        Ok(Self(Place::Hub(Box::new(hub::Repository::open(hub, id)?))))
    }

    /// The path of one of `names`: the first that is on this machine, or else the first that the hub has.
    pub fn find_any(&self, names: &[&str]) -> Result<Option<PathBuf>> {
        for name in names {
            // Some names come from the model's own files.
            let stays_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(stays_inside, "{self} refers to `{name}`, which is outside it");
        }
        match &self.0 {
            Place::Local(path) => Ok(names.iter().map(|name| path.join(name)).find(|path| path.is_file())),
            Place::Hub(repository) => repository.find_any(names),
        }
    }

    /// The path of a file that the model needs.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.find_any(&[name])?.with_context(|| format!("{self} has no {name}"))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        read_json(&self.file(name)?)
    }

    /// Reads `config.json`, once it is known to describe a model of this architecture.
    pub(crate) fn config<T: DeserializeOwned>(&self, architecture: &str) -> Result<T> {
        let found = self.architecture()?;
        ensure!(found == architecture, "the architecture is `{found}`, and this command runs only `{architecture}`");
        self.refuse_modified_weights()?;
        self.json("config.json")
    }

    /// Refuses weights that mean something else than their values: quantized ones, or those that an adapter changes.
    pub(crate) fn refuse_modified_weights(&self) -> Result<()> {
        self.settings("config.json")?.refuse(&[("quantization_config", serde_json::Value::Null)])?;
        let adapter = self.find_any(&["adapter_config.json"])?;
        ensure!(adapter.is_none(), "it has an adapter_config.json: merge the adapter into the weights");
        Ok(())
    }

    /// The settings in a file, which are none if there is no such file.
    pub(crate) fn settings(&self, name: &str) -> Result<Settings> {
        Ok(Settings { name: name.into(), values: self.optional_json(name)?.unwrap_or_default() })
    }

    pub(crate) fn architecture(&self) -> Result<String> {
        /// transformers uses the first name, and timm the second.
        #[derive(serde::Deserialize)]
        struct Kind {
            model_type: Option<String>,
            architecture: Option<String>,
        }

        let kind: Kind = self.json("config.json")?;
        kind.architecture.or(kind.model_type).context("config.json has no model_type")
    }

    pub(crate) fn optional_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.find_any(&[name])?.map(|path| read_json(&path)).transpose()
    }
}

impl std::fmt::Display for Folder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Place::Local(path) => path.display().fmt(formatter),
            Place::Hub(repository) => repository.id.fmt(formatter),
        }
    }
}

pub(crate) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_TEXT_BYTES, "it has {} bytes, and the limit is {MAX_TEXT_BYTES}", metadata.len());
        Ok(fs::read_to_string(path)?)
    };
    read().with_context(|| cannot_read(path))
}
