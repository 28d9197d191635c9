//! Qwen3: Qwen2 with a norm of each query and key head in place of the biases.

use super::Architecture;
use super::qwen2::QWEN2;
use crate::decoder::Block;

pub(super) const QWEN3: Architecture = Architecture {
    model_types: &["qwen3"],
    gguf_names: &["qwen3"],
    defaults: || {
        let mut defaults = (QWEN2.defaults)();
        defaults["head_dim"] = 128.into();
        defaults
    },
    block: Block { qk_norm: true, ..Block::PLAIN },
    ..QWEN2
};
