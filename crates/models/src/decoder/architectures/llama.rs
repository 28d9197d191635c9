//! Llama 2 and 3, and SmolLM. llama.cpp's converter writes Mistral under this name too.

use anyhow::Result;
use serde_json::{Value, json};

use super::Architecture;
use crate::decoder::{Block, Config};
use crate::files::Settings;
use crate::weights::gguf::Section;

pub(super) const LLAMA: Architecture = Architecture {
    model_types: &["llama"],
    gguf_names: &["llama"],
    defaults: || json!({"max_position_embeddings": 2048}),
    block: Block::PLAIN,
    read_folder,
    read_gguf,
};

fn read_folder(settings: &Settings, config: &mut Config) -> Result<()> {
    // transformers' Llama has no window, but its cache would drop the keys outside one.
    if settings.get("sliding_window")?.is_some_and(|window: usize| window < config.context) {
        settings.refuse(&[("sliding_window", Value::Null)])?;
    }
    config.read_rope(settings)
}

fn read_gguf(_: &Section, config: &mut Config) -> Result<()> {
    // The converter reorders the rows of Q and K for this architecture alone.
    config.pairing = gral::Pairing::Adjacent;
    Ok(())
}
