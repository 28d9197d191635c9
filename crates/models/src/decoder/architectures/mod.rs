//! What sets each family of models apart. A further one is a file here, and an entry in [`ALL`].

mod gemma3;
mod llama;
mod mistral;
mod qwen2;
mod qwen3;
mod qwen3_moe;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Block, Config};
use crate::files::Settings;
use crate::weights::gguf::Section;

const ALL: [Architecture; 6] =
    [llama::LLAMA, mistral::MISTRAL, qwen2::QWEN2, qwen3::QWEN3, qwen3_moe::QWEN3_MOE, gemma3::GEMMA3];

pub(super) struct Architecture {
    /// `model_type` in `config.json`.
    pub(super) model_types: &'static [&'static str],
    /// `general.architecture` in a GGUF file.
    pub(super) gguf_names: &'static [&'static str],
    /// What transformers assumes for the keys that `config.json` leaves out.
    pub(super) defaults: fn() -> Value,
    pub(super) block: Block,
    /// Completes a config that has only the sizes, and no rope yet.
    pub(super) read_folder: fn(&Settings, &mut Config) -> Result<()>,
    /// Completes a config that has the sizes and the rope.
    pub(super) read_gguf: fn(&Section, &mut Config) -> Result<()>,
}

impl Architecture {
    pub(super) fn of_folder(model_type: &str) -> Result<&'static Self> {
        Self::find(model_type, |architecture| architecture.model_types)
    }

    pub(super) fn of_gguf(name: &str) -> Result<&'static Self> {
        Self::find(name, |architecture| architecture.gguf_names)
    }

    fn find(name: &str, names: fn(&Self) -> &'static [&'static str]) -> Result<&'static Self> {
        let all: &'static [Self] = &ALL;
        all.iter().find(|architecture| names(architecture).contains(&name)).with_context(|| {
            let known: Vec<_> = all.iter().flat_map(names).copied().collect();
            format!("the architecture is `{name}`, and this command runs only {}", known.join(", "))
        })
    }
}
