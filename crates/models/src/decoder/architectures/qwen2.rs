//! Qwen2 and Qwen2.5: biases on Q, K and V, and perhaps a window in the later layers.

use anyhow::Result;
use serde_json::json;

use super::Architecture;
use crate::decoder::{Block, Config};
use crate::files::Settings;

pub(super) const QWEN2: Architecture = Architecture {
    model_types: &["qwen2"],
    gguf_names: &["qwen2"],
    defaults: || json!({"num_key_value_heads": 32, "max_position_embeddings": 32_768, "sliding_window": 4096}),
    block: Block { qkv_bias: true, ..Block::PLAIN },
    read_folder,
    read_gguf: |_, _| Ok(()),
};

/// Published configs name a window that they do not use.
pub(super) fn window(settings: &Settings) -> Result<Option<usize>> {
    if settings.get("use_sliding_window")? == Some(true) { settings.get("sliding_window") } else { Ok(None) }
}

fn read_folder(settings: &Settings, config: &mut Config) -> Result<()> {
    let first: usize = settings.get("max_window_layers")?.unwrap_or(28);
    config.read_windows(settings, window(settings)?, |layer| layer >= first)?;
    config.read_rope(settings)
}
