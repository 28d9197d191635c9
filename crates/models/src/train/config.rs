//! GPT-2's `config.json`.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::files::Folder;
use crate::limits::{MAX_LAYERS, MAX_SIZE, check_sizes};

/// A model's sizes and rates of dropout. The default is GPT-2 small, as it is in transformers.
#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
pub struct Config {
    /// The number of different tokens.
    #[serde(rename = "vocab_size")]
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    #[serde(rename = "n_positions")]
    pub positions: usize,
    #[serde(rename = "n_embd")]
    pub(super) width: usize,
    #[serde(rename = "n_layer")]
    pub(super) layers: usize,
    #[serde(rename = "n_head")]
    pub(super) heads: usize,
    n_inner: Option<usize>,
    #[serde(rename = "layer_norm_epsilon")]
    pub(super) eps: f32,
    /// The rate of dropout of the embeddings.
    #[serde(rename = "embd_pdrop")]
    pub embedding_dropout: f32,
    /// That of what each layer adds to the residual stream.
    #[serde(rename = "resid_pdrop")]
    pub residual_dropout: f32,
}

impl Default for Config {
    fn default() -> Self {
        let (vocabulary, positions, width, layers, heads) = (50_257, 1024, 768, 12, 12);
        let (n_inner, eps, embedding_dropout, residual_dropout) = (None, 1e-5, 0.1, 0.1);
        Self { vocabulary, positions, width, layers, heads, n_inner, eps, embedding_dropout, residual_dropout }
    }
}

impl Config {
    /// Reads a model's config, and refuses what would change its answer and is not applied.
    pub fn read(folder: &Folder) -> Result<Self> {
        let config: Self = folder.config("gpt2")?;
        folder.settings("config.json")?.refuse(&[
            ("activation_function", json!("gelu_new")),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("add_cross_attention", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ])?;
        check_sizes(&[
            ("vocabulary", config.vocabulary, MAX_SIZE),
            ("context", config.positions, MAX_SIZE),
            ("width", config.width, MAX_SIZE),
            ("feed-forward width", config.inner(), MAX_SIZE),
            ("number of layers", config.layers, MAX_LAYERS),
            ("number of heads", config.heads, MAX_SIZE),
        ])?;
        ensure!(config.width.is_multiple_of(config.heads), "n_head in config.json does not divide n_embd");
        for (name, rate) in [("embd_pdrop", config.embedding_dropout), ("resid_pdrop", config.residual_dropout)] {
            ensure!((0.0..1.0).contains(&rate), "{name} in config.json is {rate}, and must be from 0 to below 1");
        }
        Ok(config)
    }

    pub(super) fn inner(&self) -> usize {
        self.n_inner.unwrap_or(self.width.saturating_mul(4))
    }
}
