//! Gemma 3's text model, alone or inside the model that also takes pictures. Most layers have a window, and a rope of
//! their own.

use anyhow::Result;
use serde_json::{Value, json};

use super::Architecture;
use crate::decoder::{Activation, Block, Config, RopeConfig};
use crate::files::Settings;
use crate::weights::gguf::Section;

/// One layer in so many sees all the keys.
const PERIOD: usize = 6;
const LOCAL_THETA: f32 = 10_000.0;
const LAYERS_OF_27B: usize = 62;

pub(super) const GEMMA3: Architecture = Architecture {
    model_types: &["gemma3_text", "gemma3"],
    gguf_names: &["gemma3"],
    defaults: || {
        json!({
            "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
            "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131_072,
            "query_pre_attn_scalar": 256, "sliding_window": 4096, "tie_word_embeddings": true,
        })
    },
    block: Block {
        qk_norm: true,
        post_norms: true,
        norms_add_one: true,
        scales_embeddings: true,
        activation: Activation::GeluTanh,
        ..Block::PLAIN
    },
    read_folder,
    read_gguf,
};

fn read_folder(settings: &Settings, config: &mut Config) -> Result<()> {
    settings.refuse(&[
        ("attn_logit_softcapping", Value::Null),
        ("final_logit_softcapping", Value::Null),
        ("use_bidirectional_attention", json!(false)),
    ])?;
    config.attention_scale = settings.need::<f32>("query_pre_attn_scalar")?.sqrt().recip();
    let period = settings.get("sliding_window_pattern")?.unwrap_or(PERIOD);
    config.read_windows(settings, settings.get("sliding_window")?, |layer| !(layer + 1).is_multiple_of(period))?;

    // Older configs have only `rope_scaling`, which is that of the layers with no window.
    let ropes = settings.section("rope_parameters")?;
    ropes.refuse_others(&["full_attention", "sliding_attention"])?;
    let full = settings.section("rope_scaling")?.or(ropes.section("full_attention")?);
    config.rope = RopeConfig::from_settings(&full, settings.get("rope_theta")?.unwrap_or(1e6), config)?;
    let theta = settings.get("rope_local_base_freq")?.unwrap_or(LOCAL_THETA);
    config.window_rope = Some(RopeConfig::from_settings(&ropes.section("sliding_attention")?, theta, config)?);
    Ok(())
}

fn read_gguf(keys: &Section, config: &mut Config) -> Result<()> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    keys.refuse("attn_logit_softcapping", &[0.0])?;
    keys.refuse("final_logit_softcapping", &[0.0])?;
    // The file lacks query_pre_attn_scalar, so llama.cpp knows the one model where it is not the head size by its depth.
    if config.layers.len() == LAYERS_OF_27B {
        config.attention_scale = ((config.hidden / config.heads) as f32).sqrt().recip();
    }
    let window = keys.optional("attention.sliding_window")?.filter(|&window| window > 0);
    let slides = match keys.get::<Vec<bool>>(PATTERN) {
        Ok(slides) => slides,
        Err(_) => {
            let period = keys.optional(PATTERN)?.unwrap_or(PERIOD);
            (1..=config.layers.len()).map(|number| !number.is_multiple_of(period)).collect()
        }
    };
    config.set_windows(window, &slides)?;
    let theta = keys.optional("rope.freq_base_swa")?.unwrap_or(LOCAL_THETA);
    let mut rope = RopeConfig::unscaled(theta, 2 * config.rope.frequencies.len())?;
    rope.scale = keys.optional("rope.scaling.attn_factor")?.unwrap_or(1.0);
    config.window_rope = Some(rope);
    Ok(())
}
