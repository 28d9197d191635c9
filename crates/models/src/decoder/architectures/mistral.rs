//! Mistral: a Llama that may have a sliding window.

use serde_json::json;

use super::Architecture;
use super::llama::LLAMA;

pub(super) const MISTRAL: Architecture = Architecture {
    model_types: &["mistral"],
    gguf_names: &[],
    defaults: || json!({"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096}),
    read_folder: |settings, config| {
        config.read_windows(settings, settings.get("sliding_window")?, |_| true)?;
        config.read_rope(settings)
    },
    ..LLAMA
};
