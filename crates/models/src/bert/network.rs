//! BERT's encoder, in f32.

use gral::{Attention, Binary, Buffer, Gemm, InPlace, Norm, Result, Stream, Unary, View, ViewMut};

use super::config::Config;
use crate::weights::Weights;

/// A linear layer or a layer norm.
struct Affine {
    weight: Buffer<f32>,
    bias: Buffer<f32>,
}

impl Affine {
    /// `y = x · weightᵀ + bias`, on matrices.
    fn linear(&self, stream: &Stream, x: View, mut y: ViewMut) -> Result<()> {
        stream.copy(&self.bias, y.reborrow())?;
        stream.gemm(x, self.weight.view([self.bias.len(), x.shape()[1]])?.t(), y, Gemm::default().beta(1.0))
    }

    /// `x = layer_norm(x + addend)`.
    fn add_and_norm(&self, stream: &Stream, addend: View, x: ViewMut, eps: f32) -> Result<()> {
        stream.layer_norm(InPlace, &self.weight, x, Norm::new(eps).bias(&self.bias).add_before(addend))
    }
}

struct Layer {
    query_key_value: Affine,
    attention_output: Affine,
    attention_norm: Affine,
    up: Affine,
    down: Affine,
    output_norm: Affine,
}

pub(super) struct Network {
    pub(super) config: Config,
    words: Buffer<f32>,
    positions: Buffer<f32>,
    token_types: Buffer<f32>,
    embedding_norm: Affine,
    layers: Vec<Layer>,
}

impl Network {
    pub(super) fn upload(stream: &Stream, config: Config, weights: &Weights) -> anyhow::Result<Self> {
        let Config { hidden, feed_forward, .. } = config;
        // A checkpoint with a head on top keeps the encoder under this prefix, and the oldest call a norm's parts
        // gamma and beta.
        let prefix = if weights.contains("bert.embeddings.word_embeddings.weight") { "bert." } else { "" };
        let read = |layer: &str, part: &str, older_part: &str, shape: &[usize]| {
            let older = format!("{prefix}{layer}.{older_part}");
            let name = if weights.contains(&older) { older } else { format!("{prefix}{layer}.{part}") };
            weights.shaped(&name, shape)?.to_f32()
        };
        let stacked = |layers: &[String], shape: &[usize]| -> anyhow::Result<Affine> {
            let (mut weight, mut bias) = (Vec::new(), Vec::new());
            for layer in layers {
                weight.extend(read(layer, "weight", "gamma", shape)?);
                bias.extend(read(layer, "bias", "beta", &shape[..1])?);
            }
            Ok(Affine { weight: stream.upload(&weight)?, bias: stream.upload(&bias)? })
        };
        let table = |name: &str, rows: usize| -> anyhow::Result<Buffer<f32>> {
            Ok(stream.upload(&read(&format!("embeddings.{name}_embeddings"), "weight", "weight", &[rows, hidden])?)?)
        };
        let layer = |index: usize| {
            let name = |part: &str| format!("encoder.layer.{index}.{part}");
            let query_key_value = ["query", "key", "value"].map(|part| name(&format!("attention.self.{part}")));
            Ok(Layer {
                query_key_value: stacked(&query_key_value, &[hidden, hidden])?,
                attention_output: stacked(&[name("attention.output.dense")], &[hidden, hidden])?,
                attention_norm: stacked(&[name("attention.output.LayerNorm")], &[hidden])?,
                up: stacked(&[name("intermediate.dense")], &[feed_forward, hidden])?,
                down: stacked(&[name("output.dense")], &[hidden, feed_forward])?,
                output_norm: stacked(&[name("output.LayerNorm")], &[hidden])?,
            })
        };
        let network = Self {
            words: table("word", config.vocabulary)?,
            positions: table("position", config.positions)?,
            token_types: table("token_type", config.token_types)?,
            embedding_norm: stacked(&["embeddings.LayerNorm".into()], &[hidden])?,
            layers: (0..config.layers).map(layer).collect::<anyhow::Result<_>>()?,
            config,
        };
        // An embedding passes through no head, and the ids are constants that older versions saved.
        let unread = ["pooler.", "cls.", "embeddings.position_ids", "embeddings.token_type_ids"];
        weights.check_all_used(|name| {
            name.strip_prefix(prefix).is_none_or(|name| unread.iter().any(|start| name.starts_with(start)))
        })?;
        Ok(network)
    }

    /// The last states, `[batch, width, hidden]`, of `tokens`, `[batch, width]`. No token sees the padding.
    pub(super) fn forward(&self, stream: &Stream, tokens: View, lengths: &Buffer<u32>) -> Result<Buffer<f32>> {
        let Config { hidden, feed_forward, heads, vocabulary, eps, .. } = self.config;
        let (batch, width, rows) = (tokens.shape()[0], tokens.shape()[1], tokens.len());
        let alloc = |columns: usize| stream.alloc::<f32>(rows * columns);
        let (mut states, mut update, mut attended) = (alloc(hidden)?, alloc(hidden)?, alloc(hidden)?);
        let (mut qkv, mut inner) = (alloc(3 * hidden)?, alloc(feed_forward)?);

        let mut x = states.view_mut([batch, width, hidden])?;
        stream.index_select(self.words.view([vocabulary, hidden])?, 0, tokens, x.reborrow())?;
        stream.binary(Binary::Add, InPlace, self.token_types.view_at(0, [hidden])?, x.reborrow())?;
        stream.binary(Binary::Add, InPlace, self.positions.view_at(0, [width, hidden])?, x.reborrow())?;
        let Affine { weight, bias } = &self.embedding_norm;
        stream.layer_norm(InPlace, weight, x.reborrow(), Norm::new(eps).bias(bias))?;

        let mut x = x.reshape([rows, hidden])?;
        let mut update = update.view_mut([rows, hidden])?;
        let mut inner = inner.view_mut([rows, feed_forward])?;
        // The padding comes last, so a causal mask hides it too.
        let attention = if self.config.is_decoder { Attention::causal() } else { Attention::full().lengths(lengths) };
        for layer in &self.layers {
            layer.query_key_value.linear(stream, x.as_view(), qkv.view_mut([rows, 3 * hidden])?)?;
            let qkv = qkv.view([batch, width, 3, heads, hidden / heads])?;
            let (q, k, v) = (qkv.select(2, 0)?, qkv.select(2, 1)?, qkv.select(2, 2)?);
            stream.attention(q, (k, v), attended.view_mut(q.shape())?, attention)?;
            layer.attention_output.linear(stream, attended.view([rows, hidden])?, update.reborrow())?;
            layer.attention_norm.add_and_norm(stream, update.as_view(), x.reborrow(), eps)?;

            layer.up.linear(stream, x.as_view(), inner.reborrow())?;
            stream.unary(Unary::Gelu, InPlace, inner.reborrow())?;
            layer.down.linear(stream, inner.as_view(), update.reborrow())?;
            layer.output_norm.add_and_norm(stream, update.as_view(), x.reborrow(), eps)?;
        }
        Ok(states)
    }
}
