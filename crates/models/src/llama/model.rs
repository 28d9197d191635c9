//! A Llama's weights on a device, and its forward pass: five ops a layer.

use gral::{
    Attention, Buffer, DType, InPlace, Pairing, QuantMatmul, QuantMatrix, Result, Rope, Stream, UntypedBuffer, View,
    ViewMut,
};

use super::checkpoint::LayerTensors;
use super::projection::{Projection, Uploader, arena_of};
use super::{Checkpoint, Config};

/// How much a model may round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// All arithmetic and the cache are f32.
    Exact,
    /// The cache is f16, and products may round their inputs.
    Fast,
}

struct Layer {
    attention_norm: Buffer<f32>,
    query_key_value: Projection,
    attention_output: QuantMatrix,
    feed_forward_norm: Buffer<f32>,
    gate_up: Projection,
    down: QuantMatrix,
}

impl Layer {
    fn upload(uploader: &Uploader, tensors: &LayerTensors) -> anyhow::Result<Self> {
        let stream = uploader.stream;
        Ok(Self {
            attention_norm: stream.upload(&tensors.attention_norm.to_f32()?)?,
            query_key_value: uploader.projection(&tensors.query_key_value)?,
            attention_output: uploader.matrix(&[tensors.attention_output])?,
            feed_forward_norm: stream.upload(&tensors.feed_forward_norm.to_f32()?)?,
            gate_up: uploader.projection(&tensors.gate_up)?,
            down: uploader.matrix(&[tensors.down])?,
        })
    }
}

/// A model on a device.
pub struct Llama {
    config: Config,
    precision: Precision,
    pairing: Pairing,
    embeddings: QuantMatrix,
    layers: Vec<Layer>,
    output_norm: Buffer<f32>,
    output: QuantMatrix,
}

/// The keys and values of some sequences, and the rope's tables for as many positions.
pub(super) struct Cache {
    layers: Vec<[UntypedBuffer; 2]>,
    dtype: DType,
    /// `[sequences, capacity, kv_heads, head_dim]`.
    shape: [usize; 4],
    cos: Buffer<f32>,
    sin: Buffer<f32>,
}

/// New tokens of some neighbouring sequences of a cache.
pub(super) struct Batch<'a> {
    pub(super) first_sequence: usize,
    /// `[sequences, tokens]`.
    pub(super) tokens: View<'a>,
    /// `[sequences]`, counting the new tokens.
    pub(super) lengths: View<'a>,
}

impl Llama {
    /// Uploads the weights, which keep the formats that they have on disk where gral has those.
    pub fn upload(stream: &Stream, checkpoint: &Checkpoint, precision: Precision) -> anyhow::Result<Self> {
        let tensors = checkpoint.tensors()?;
        let uploader = Uploader::new(stream, tensors.matrices())?;
        let embeddings = uploader.matrix(&[tensors.embeddings])?;
        Ok(Self {
            config: checkpoint.config().clone(),
            precision,
            pairing: if checkpoint.is_gguf() { Pairing::Adjacent } else { Pairing::Half },
            layers: tensors
                .layers
                .iter()
                .map(|layer| Layer::upload(&uploader, layer))
                .collect::<anyhow::Result<_>>()?,
            output_norm: stream.upload(&tensors.output_norm.to_f32()?)?,
            output: tensors.output.map_or(Ok(embeddings.clone()), |output| uploader.matrix(&[output]))?,
            embeddings,
        })
    }

    /// The model's sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(super) fn new_cache(&self, stream: &Stream, sequences: usize, capacity: usize) -> Result<Cache> {
        let shape = [sequences, capacity, self.config.kv_heads, self.config.head_dim];
        let dtype = if self.precision == Precision::Exact { DType::F32 } else { DType::F16 };
        // A size that saturates is refused as too large.
        let bytes = shape.into_iter().fold(dtype.size(), usize::saturating_mul);
        let arena = arena_of(stream, bytes.div_ceil(256).saturating_mul(2 * 256 * self.layers.len()))?;
        let side = || arena.alloc::<u8>(stream, bytes).map(UntypedBuffer::from);
        let layers = self.layers.iter().map(|_| Ok([side()?, side()?])).collect::<Result<_>>()?;
        let table = |function: fn(f32) -> f32| {
            let Config { frequencies, rope_scale, .. } = &self.config;
            let row = |position| frequencies.iter().map(move |speed| function(position as f32 * speed) * rope_scale);
            stream.upload(&(0..capacity).flat_map(row).collect::<Vec<_>>())
        };
        Ok(Cache { layers, dtype, shape, cos: table(f32::cos)?, sin: table(f32::sin)? })
    }

    /// Adds a batch to the cache. `logits`, `[sequences, 1, vocabulary]`, gets those of each sequence's last token.
    pub(super) fn forward(
        &self,
        stream: &Stream,
        batch: Batch,
        cache: &mut Cache,
        logits: Option<ViewMut>,
    ) -> Result<()> {
        let Config { hidden, feed_forward, heads, kv_heads, head_dim, eps, .. } = self.config;
        let (sequences, tokens) = (batch.tokens.shape()[0], batch.tokens.shape()[1]);
        let widths = [hidden, (heads + 2 * kv_heads) * head_dim, heads * head_dim, feed_forward];
        let [x, qkv, attended, inner] = widths.map(|width| stream.alloc::<f32>(sequences * tokens * width));
        let (mut x, mut qkv, mut attended, mut inner) = (x?, qkv?, attended?, inner?);
        let mut x = x.view_mut([sequences, tokens, hidden])?;

        let table_shape = [cache.shape[1], self.config.frequencies.len()];
        let rope = Rope::new(cache.cos.view(table_shape)?, cache.sin.view(table_shape)?).pairing(self.pairing);
        let attention = Attention::causal().lengths(batch.lengths).rope(rope);
        let product = QuantMatmul::default().precise(self.precision == Precision::Exact);

        stream.dequantize_rows(&self.embeddings, batch.tokens, x.reborrow())?;
        for (index, (layer, [keys, values])) in self.layers.iter().zip(&mut cache.layers).enumerate() {
            let normed = product.rms_norm(&layer.attention_norm, eps);
            layer.query_key_value.apply(stream, x.as_view(), qkv.view_mut([sequences, tokens, widths[1]])?, normed)?;

            let qkv = qkv.view([sequences, tokens, heads + 2 * kv_heads, head_dim])?;
            let new = (qkv.narrow(2, heads, kv_heads)?, qkv.narrow(2, heads + kv_heads, kv_heads)?);
            let keys = keys.view_mut(cache.dtype, cache.shape)?.narrow(0, batch.first_sequence, sequences)?;
            let values = values.view_mut(cache.dtype, cache.shape)?.narrow(0, batch.first_sequence, sequences)?;
            let output = attended.view_mut([sequences, tokens, heads, head_dim])?;
            stream.append_attention(qkv.narrow(2, 0, heads)?, new, (keys, values), output, attention)?;

            let mut attended = attended.view([sequences, tokens, heads * head_dim])?;
            if index + 1 == self.layers.len() {
                // The cache is complete, and the rest matters only to the logits.
                if logits.is_none() {
                    return Ok(());
                }
                (x, attended) = (x.narrow(1, tokens - 1, 1)?, attended.narrow(1, tokens - 1, 1)?);
            }
            stream.quant_matmul(attended, &layer.attention_output, x.reborrow(), product.residual(InPlace))?;

            let mut inner = inner.view_at_mut(0, [sequences, x.shape()[1], feed_forward])?;
            let normed = product.rms_norm(&layer.feed_forward_norm, eps);
            layer.gate_up.apply_swiglu(stream, x.as_view(), inner.reborrow(), normed)?;
            stream.quant_matmul(inner, &layer.down, x.reborrow(), product.residual(InPlace))?;
        }
        let normed = product.rms_norm(&self.output_norm, eps);
        logits.map_or(Ok(()), |logits| stream.quant_matmul(x, &self.output, logits, normed))
    }
}
