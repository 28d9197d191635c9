//! A decoder's weights on a device, and its forward pass over a paged cache. A Llama's layer is five ops.

use gral::{
    Attention, Binary, Buffer, DType, Distribution, InPlace, QuantMatrix, Result, Rope, Stream, UntypedBuffer, View,
    ViewMut,
};

use super::checkpoint::LayerTensors;
use super::feed_forward::{FeedForward, Output, Pass};
use super::projection::{Projection, Uploader, arena_of};
use super::{Checkpoint, Config, LayerConfig, RopeConfig};

/// How much a model may round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// All arithmetic is f32, and so by default is the cache.
    Exact,
    /// Products may round their inputs, and the cache is f16 by default.
    Fast,
}

struct Layer {
    window: Option<usize>,
    attention_norm: Buffer<f32>,
    query_key_value: Projection,
    qk_norms: Option<[Buffer<f32>; 2]>,
    attention_output: Output,
    feed_forward: FeedForward,
}

impl Layer {
    fn upload(uploader: &Uploader, tensors: &LayerTensors, own: &LayerConfig, config: &Config) -> anyhow::Result<Self> {
        let norm = |weight| uploader.norm(weight);
        Ok(Self {
            window: own.window,
            attention_norm: norm(tensors.attention_norm)?,
            query_key_value: uploader.projection(&tensors.query_key_value, &tensors.biases)?,
            qk_norms: tensors.qk_norms.map(|[query, key]| anyhow::Ok([norm(query)?, norm(key)?])).transpose()?,
            attention_output: Output {
                matrix: uploader.matrix(&[tensors.attention_output])?,
                norm: tensors.post_attention_norm.map(norm).transpose()?,
            },
            feed_forward: FeedForward::upload(uploader, &tensors.feed_forward, own.experts, config.block.activation)?,
        })
    }
}

/// A model on a device.
pub struct Decoder {
    config: Config,
    precision: Precision,
    embeddings: QuantMatrix,
    layers: Vec<Layer>,
    output_norm: Buffer<f32>,
    output: QuantMatrix,
}

/// Each layer's pages of keys and values, and the ropes' tables.
pub(crate) struct Cache {
    layers: Vec<[UntypedBuffer; 2]>,
    dtype: DType,
    /// `[pages, page_size, kv_heads, head_dim]`.
    shape: [usize; 4],
    rope: RopeTables,
    window_rope: Option<RopeTables>,
}

struct RopeTables {
    cos: Buffer<f32>,
    sin: Buffer<f32>,
    shape: [usize; 2],
}

impl RopeTables {
    fn new(stream: &Stream, rope: &RopeConfig, positions: usize) -> Result<Self> {
        let [cos, sin] = [f32::cos, f32::sin].map(|function| stream.upload(&rope.table(positions, function)));
        Ok(Self { cos: cos?, sin: sin?, shape: [positions, rope.frequencies.len()] })
    }
}

/// The new tokens of some sequences.
pub(crate) struct Batch<'a> {
    /// `[rows]`.
    pub(crate) tokens: View<'a>,
    /// `[sequences]`, counting the new tokens.
    pub(crate) lengths: View<'a>,
    /// `[sequences, most_pages]`.
    pub(crate) pages: View<'a>,
    /// Without it each sequence has one token, which saves attention a launch that plans its tasks.
    pub(crate) packing: Option<Packing<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Packing<'a> {
    /// `[sequences + 1]`: each sequence's first row.
    pub(crate) starts: View<'a>,
    /// `[sequences]`.
    pub(crate) last_rows: View<'a>,
}

impl Cache {
    /// Sizes that saturate are refused as too large.
    pub(crate) fn new(
        stream: &Stream,
        config: &Config,
        dtype: DType,
        pages: [usize; 2],
        positions: usize,
    ) -> Result<Self> {
        let shape = [pages[0], pages[1], config.kv_heads, config.head_dim];
        let bytes = shape.into_iter().fold(dtype.size(), usize::saturating_mul);
        let arena = arena_of(stream, bytes.div_ceil(256).saturating_mul(2 * 256 * config.layers.len()))?;
        let side = || arena.alloc::<u8>(stream, bytes).map(UntypedBuffer::from);
        let layers = config.layers.iter().map(|_| Ok([side()?, side()?])).collect::<Result<_>>()?;
        let tables = |rope| RopeTables::new(stream, rope, positions);
        let (rope, window_rope) = (tables(&config.rope)?, config.window_rope.as_ref().map(tables).transpose()?);
        Ok(Self { layers, dtype, shape, rope, window_rope })
    }

    /// Fills every page with normal random numbers.
    pub(crate) fn randomize(&mut self, stream: &Stream) -> Result<()> {
        let count = self.shape.iter().product();
        let (mut values, mut offset) = (stream.device().unpooled::<f32>(count)?, stream.zeros::<i64>(1)?);
        stream.random(Distribution::Normal, 0, &mut offset, &mut values)?;
        self.layers.iter_mut().flatten().try_for_each(|side| stream.copy(&values, side.view_mut(self.dtype, [count])?))
    }
}

impl Decoder {
    /// Uploads the weights, which keep the formats that they have on disk.
    pub fn upload(stream: &Stream, checkpoint: &Checkpoint, precision: Precision) -> anyhow::Result<Self> {
        let (config, tensors) = (checkpoint.config(), checkpoint.tensors()?);
        let uploader = Uploader::new(stream, tensors.matrices(), config.block.norms_add_one)?;
        let embeddings = uploader.matrix(&[tensors.embeddings])?;
        let layer = |(tensors, own)| Layer::upload(&uploader, tensors, own, config);
        Ok(Self {
            config: config.clone(),
            precision,
            layers: tensors.layers.iter().zip(&config.layers).map(layer).collect::<anyhow::Result<_>>()?,
            output_norm: uploader.norm(tensors.output_norm)?,
            output: tensors.output.map_or(Ok(embeddings.clone()), |output| uploader.matrix(&[output]))?,
            embeddings,
        })
    }

    /// The model's description.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How much it may round.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Adds a batch to the cache. `logits`, `[sequences, vocabulary]`, gets those of each sequence's last token.
    pub(crate) fn forward(&self, stream: &Stream, batch: &Batch, cache: &mut Cache, logits: ViewMut) -> Result<()> {
        let Config { block, hidden, heads, head_dim, eps, .. } = self.config;
        let pass = Pass { stream, eps, precise: self.precision == Precision::Exact };
        let mut rows = batch.tokens.len();
        let mut x = stream.alloc::<f32>(rows * hidden)?;
        stream.dequantize_rows(&self.embeddings, batch.tokens, x.view_mut([rows, hidden])?)?;
        if block.scales_embeddings {
            stream.binary(Binary::Mul, InPlace, (hidden as f32).sqrt(), &mut x)?;
        }
        for (index, layer) in self.layers.iter().enumerate() {
            let mut attended = self.attend(pass, index, x.view([rows, hidden])?, batch, cache)?;
            // After the last attention the cache is complete, and only the rows that have logits matter.
            if let Some(Packing { last_rows, .. }) = batch.packing.filter(|_| index + 1 == self.layers.len()) {
                let keep = |all: Buffer<f32>| -> Result<_> {
                    let (kept, width) = (last_rows.len(), all.len() / rows);
                    let mut last = stream.alloc(kept * width)?;
                    stream.index_select(all.view([rows, width])?, 0, last_rows, last.view_mut([kept, width])?)?;
                    Ok(last)
                };
                (x, attended) = (keep(x)?, keep(attended)?);
                rows = last_rows.len();
            }
            layer.attention_output.add(pass, attended.view([rows, heads * head_dim])?, x.view_mut([rows, hidden])?)?;
            layer.feed_forward.add(pass, x.view_mut([rows, hidden])?)?;
        }
        let normed = pass.product().rms_norm(&self.output_norm, eps);
        stream.quant_matmul(x.view([rows, hidden])?, &self.output, logits, normed)
    }

    /// Appends the batch to a layer's cache, and gives its attention, `[rows, heads * head_dim]`.
    fn attend(&self, pass: Pass, index: usize, x: View, batch: &Batch, cache: &mut Cache) -> Result<Buffer<f32>> {
        let Config { heads, kv_heads, head_dim, attention_scale, pairing, .. } = self.config;
        let (Pass { stream, eps, .. }, layer, rows) = (pass, &self.layers[index], x.shape()[0]);
        let all_heads = heads + 2 * kv_heads;
        let mut qkv = stream.alloc::<f32>(rows * all_heads * head_dim)?;
        let normed = pass.product().rms_norm(&layer.attention_norm, eps);
        layer.query_key_value.apply(stream, x, qkv.view_mut([rows, all_heads * head_dim])?, normed)?;

        let tables = layer.window.and(cache.window_rope.as_ref()).unwrap_or(&cache.rope);
        let rope = Rope::new(tables.cos.view(tables.shape)?, tables.sin.view(tables.shape)?).pairing(pairing);
        let rope = layer.qk_norms.as_ref().map_or(rope, |[query, key]| rope.qk_norm(query, key, heads, eps));
        let options =
            Attention::causal().scale(attention_scale).lengths(batch.lengths).page_table(batch.pages).rope(rope);
        let options = layer.window.map_or(options, |keys| options.window(keys));
        let (options, [outer, inner]) = match batch.packing {
            Some(packing) => (options.query_starts(packing.starts), [1, rows]),
            None => (options, [rows, 1]),
        };

        let qkv = qkv.view([outer, inner, all_heads, head_dim])?;
        let new = (qkv.narrow(2, heads, kv_heads)?, qkv.narrow(2, heads + kv_heads, kv_heads)?);
        let [keys, values] = &mut cache.layers[index];
        let pages = (keys.view_mut(cache.dtype, cache.shape)?, values.view_mut(cache.dtype, cache.shape)?);
        let mut attended = stream.alloc(rows * heads * head_dim)?;
        let output = attended.view_mut([outer, inner, heads, head_dim])?;
        stream.append_attention(qkv.narrow(2, 0, heads)?, new, pages, output, options)?;
        Ok(attended)
    }
}
