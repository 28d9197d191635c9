//! Qwen3's mixtures of experts.

use anyhow::{Result, ensure};
use serde_json::json;

use super::qwen3::QWEN3;
use super::{Architecture, qwen2};
use crate::decoder::{Config, Experts};
use crate::files::Settings;
use crate::weights::gguf::Section;

pub(super) const QWEN3_MOE: Architecture = Architecture {
    model_types: &["qwen3_moe"],
    gguf_names: &["qwen3moe"],
    defaults: || {
        json!({
            "num_key_value_heads": 4, "max_position_embeddings": 32_768, "sliding_window": 4096,
            "num_local_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
        })
    },
    read_folder,
    read_gguf,
    ..QWEN3
};

fn read_folder(settings: &Settings, config: &mut Config) -> Result<()> {
    let experts = Experts {
        count: settings.get("num_experts")?.map_or_else(|| settings.need("num_local_experts"), Ok)?,
        used: settings.need("num_experts_per_tok")?,
        width: settings.need("moe_intermediate_size")?,
        normalizes: settings.get("norm_topk_prob")?.unwrap_or(false),
    };
    let dense: Vec<usize> = settings.get("mlp_only_layers")?.unwrap_or_default();
    let step: usize = settings.get("decoder_sparse_step")?.unwrap_or(1);
    ensure!(step > 0, "the decoder_sparse_step is 0");
    let window = qwen2::window(settings)?;
    for (index, layer) in config.layers.iter_mut().enumerate() {
        let is_sparse = experts.count > 0 && (index + 1).is_multiple_of(step) && !dense.contains(&index);
        (layer.window, layer.experts) = (window, is_sparse.then_some(experts));
    }
    config.read_rope(settings)
}

fn read_gguf(keys: &Section, config: &mut Config) -> Result<()> {
    const SOFTMAX: usize = 1;
    keys.refuse("expert_gating_func", &[SOFTMAX])?;
    keys.refuse("expert_weights_scale", &[0.0, 1.0])?;
    let (count, used): (usize, usize) = (keys.get("expert_count")?, keys.get("expert_used_count")?);
    let width = keys.optional("expert_feed_forward_length")?.unwrap_or(config.feed_forward / used.max(1));
    // The converter does not record norm_topk_prob, which every published model sets.
    let normalizes = keys.optional("expert_weights_norm")?.unwrap_or(true);
    config.layers.iter_mut().for_each(|layer| layer.experts = Some(Experts { count, used, width, normalizes }));
    Ok(())
}
