//! A Llama on disk. Opening one checks every tensor, so that a bad file is refused before anything is uploaded.

use anyhow::{Context, Result};

use super::Config;
use crate::files::Source;
use crate::weights::{Tensor, Weights, gguf};

/// What a format calls each tensor, without the `.weight` at the end.
struct Names {
    embeddings: &'static str,
    output_norm: &'static str,
    output: &'static str,
    layer_prefix: &'static str,
    /// In the order of the fields of `LayerTensors`.
    layer: [&'static str; 9],
}

const HUGGING_FACE: Names = Names {
    embeddings: "model.embed_tokens",
    output_norm: "model.norm",
    output: "lm_head",
    layer_prefix: "model.layers",
    layer: [
        "input_layernorm",
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
        "post_attention_layernorm",
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ],
};

const GGUF: Names = Names {
    embeddings: "token_embd",
    output_norm: "output_norm",
    output: "output",
    layer_prefix: "blk",
    layer: ["attn_norm", "attn_q", "attn_k", "attn_v", "attn_output", "ffn_norm", "ffn_gate", "ffn_up", "ffn_down"],
};

pub(super) struct LayerTensors<'a> {
    pub(super) attention_norm: Tensor<'a>,
    pub(super) query_key_value: [Tensor<'a>; 3],
    pub(super) attention_output: Tensor<'a>,
    pub(super) feed_forward_norm: Tensor<'a>,
    pub(super) gate_up: [Tensor<'a>; 2],
    pub(super) down: Tensor<'a>,
}

pub(super) struct Tensors<'a> {
    pub(super) embeddings: Tensor<'a>,
    pub(super) layers: Vec<LayerTensors<'a>>,
    pub(super) output_norm: Tensor<'a>,
    /// `None` where the embeddings serve.
    pub(super) output: Option<Tensor<'a>>,
}

impl<'a> Tensors<'a> {
    pub(super) fn matrices(&self) -> impl Iterator<Item = Tensor<'a>> {
        let layers = self.layers.iter().flat_map(|layer| {
            layer.query_key_value.into_iter().chain(layer.gate_up).chain([layer.attention_output, layer.down])
        });
        layers.chain([self.embeddings]).chain(self.output)
    }
}

/// A model's files, mapped and checked.
pub struct Checkpoint {
    config: Config,
    weights: Weights,
    is_gguf: bool,
}

impl Checkpoint {
    /// Opens a GGUF file or a Hugging Face folder.
    pub fn open(source: &Source) -> Result<Self> {
        let cannot_run = || format!("cannot run {source}");
        let checkpoint = match source {
            Source::File(path) => {
                let (metadata, weights) = gguf::open(path)?;
                Self {
                    config: Config::from_gguf(&metadata, &weights).with_context(cannot_run)?,
                    weights,
                    is_gguf: true,
                }
            }
            Source::Folder(folder) => {
                // The config comes first, so that the weights of another architecture are not downloaded.
                let config = Config::from_folder(folder).with_context(cannot_run)?;
                Self { config, weights: Weights::from_folder(folder)?, is_gguf: false }
            }
        };
        checkpoint.tensors().with_context(cannot_run)?;
        Ok(checkpoint)
    }

    /// The model's sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether it is a GGUF file. Those order the rows of Q and K so that rope turns adjacent values.
    pub fn is_gguf(&self) -> bool {
        self.is_gguf
    }

    pub(super) fn tensors(&self) -> Result<Tensors<'_>> {
        let names = if self.is_gguf { &GGUF } else { &HUGGING_FACE };
        let Config { hidden, feed_forward, heads, kv_heads, head_dim, vocabulary, .. } = self.config;
        let tensor = |name: &str, shape: &[usize]| self.weights.shaped(&format!("{name}.weight"), shape);
        let layer = |index: usize| {
            let part = |name: &str, shape: &[usize]| tensor(&format!("{}.{index}.{name}", names.layer_prefix), shape);
            let [attention_norm, query, key, value, attention_output, feed_forward_norm, gate, up, down] = names.layer;
            let (queries, keys) = (heads * head_dim, kv_heads * head_dim);
            Ok(LayerTensors {
                attention_norm: part(attention_norm, &[hidden])?,
                query_key_value: [
                    part(query, &[queries, hidden])?,
                    part(key, &[keys, hidden])?,
                    part(value, &[keys, hidden])?,
                ],
                attention_output: part(attention_output, &[hidden, queries])?,
                feed_forward_norm: part(feed_forward_norm, &[hidden])?,
                gate_up: [part(gate, &[feed_forward, hidden])?, part(up, &[feed_forward, hidden])?],
                down: part(down, &[hidden, feed_forward])?,
            })
        };
        let has = |name: &str| self.weights.contains(&format!("{name}.weight"));
        let table = |name: &str| tensor(name, &[vocabulary, hidden]);
        // As in transformers, a tied pair may be saved under either name, and is not tied if the two differ.
        let tied = self.config.tied;
        let only_output = tied && !has(names.embeddings) && has(names.output);
        let embeddings = table(if only_output { names.output } else { names.embeddings })?;
        let output = (!tied || has(names.output)).then(|| table(names.output)).transpose()?;
        let is_copy = |output: &Tensor| output.format == embeddings.format && output.bytes == embeddings.bytes;
        let tensors = Tensors {
            embeddings,
            layers: (0..self.config.layers).map(layer).collect::<Result<_>>()?,
            output_norm: tensor(names.output_norm, &[hidden])?,
            output: output.filter(|output| !(tied && is_copy(output))),
        };
        // Older versions of transformers saved the rope's frequencies, and none reads them.
        self.weights.check_all_used(|name| name.ends_with("rotary_emb.inv_freq"))?;
        Ok(tensors)
    }
}
