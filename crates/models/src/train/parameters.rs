//! All of a model's weights in one flat buffer, so that clipping, the update and the sum over ranks are one op each.

use anyhow::{Result, ensure};
use gral::{Buffer, Reduce, Stream, View, ViewMut, bf16};

use super::Config;
use crate::weights::Weights;

/// The embeddings get rows of zeros up to a multiple of this, since tensor cores want the logits' rows aligned.
const VOCABULARY_STEP: usize = 128;
/// In elements, of each tensor's start.
const ALIGNMENT: usize = 128;

/// A tensor's place among [`Layout::tensors`].
#[derive(Clone, Copy)]
pub(super) struct Id(usize);

/// A linear layer, whose weight is `[inputs, outputs]`, or a norm.
#[derive(Clone, Copy)]
pub(super) struct Affine {
    pub weight: Id,
    pub bias: Id,
}

#[derive(Clone, Copy)]
pub(super) struct Layer {
    pub attention_norm: Affine,
    pub qkv: Affine,
    pub mix: Affine,
    pub mlp_norm: Affine,
    pub up: Affine,
    pub down: Affine,
}

pub(super) struct Tensor {
    /// As transformers names it, after `transformer.`.
    pub name: String,
    /// In a file, and on the device.
    pub shape: Vec<usize>,
    padded: Vec<usize>,
    pub offset: usize,
}

/// Which tensors a model has, and where they lie.
pub(super) struct Layout {
    pub tensors: Vec<Tensor>,
    pub words: Id,
    pub places: Id,
    pub layers: Vec<Layer>,
    pub last_norm: Affine,
    /// The vectors come first, and the matrices start here.
    pub matrices_start: usize,
    len: usize,
}

impl Layout {
    fn new(config: &Config) -> Self {
        let (width, inner, mut tensors) = (config.width, config.inner(), Vec::new());
        let mut add = |name: String, shape: &[usize]| {
            tensors.push(Tensor { name, shape: shape.into(), padded: shape.into(), offset: 0 });
            Id(tensors.len() - 1)
        };
        let words = add("wte.weight".into(), &[config.vocabulary, width]);
        let places = add("wpe.weight".into(), &[config.positions, width]);
        let mut affine = |name: String, shape: &[usize]| Affine {
            weight: add(format!("{name}.weight"), shape),
            bias: add(format!("{name}.bias"), &shape[shape.len() - 1..]),
        };
        let layer = |index| Layer {
            attention_norm: affine(format!("h.{index}.ln_1"), &[width]),
            qkv: affine(format!("h.{index}.attn.c_attn"), &[width, 3 * width]),
            mix: affine(format!("h.{index}.attn.c_proj"), &[width, width]),
            mlp_norm: affine(format!("h.{index}.ln_2"), &[width]),
            up: affine(format!("h.{index}.mlp.c_fc"), &[width, inner]),
            down: affine(format!("h.{index}.mlp.c_proj"), &[inner, width]),
        };
        let layers = (0..config.layers).map(layer).collect();
        let last_norm = affine("ln_f".into(), &[width]);
        tensors[words.0].padded[0] = config.vocabulary.next_multiple_of(VOCABULARY_STEP);

        let mut end = 0;
        let [matrices_start, len] = [1, 2].map(|rank| {
            for tensor in tensors.iter_mut().filter(|tensor| tensor.shape.len() == rank) {
                tensor.offset = end;
                end += tensor.padded.iter().product::<usize>().next_multiple_of(ALIGNMENT);
            }
            end
        });
        Self { tensors, words, places, layers, last_norm, matrices_start, len }
    }
}

/// A model's weights on a device, and their gradients. Whatever pads them is 0, and stays so.
pub struct Parameters {
    pub(super) config: Config,
    pub(super) layout: Layout,
    pub(super) weights: Buffer<f32>,
    /// The weights as the products take them.
    pub(super) rounded: Buffer<bf16>,
    pub(super) gradients: Buffer<f32>,
    /// The mean of the embeddings, as they were at first.
    center: Buffer<f32>,
}

impl Parameters {
    /// Uploads a model's weights.
    pub fn load(stream: &Stream, config: Config, file: &Weights) -> Result<Self> {
        let layout = Layout::new(&config);
        let prefix = if file.contains("transformer.wte.weight") { "transformer." } else { "" };
        let stored =
            layout.tensors.iter().map(|tensor| file.shaped(&format!("{prefix}{}", tensor.name), &tensor.shape));
        let stored = stored.collect::<Result<Vec<_>>>()?;
        if file.contains("lm_head.weight") {
            let is_tied = file.get("lm_head.weight")?.bytes == stored[layout.words.0].bytes;
            ensure!(is_tied, "lm_head.weight differs from the embeddings, which is not supported");
        }
        // Older files hold the causal mask.
        file.check_all_used(|name| name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias"))?;
        let mut weights = stream.zeros(layout.len)?;
        for (tensor, stored) in layout.tensors.iter().zip(stored) {
            stream.upload_into(&stored.to_f32()?, &mut weights, tensor.offset)?;
        }
        Self::new(stream, config, layout, weights)
    }

    /// Random matrices, with norms that change nothing and no biases.
    pub fn random(stream: &Stream, config: Config, seed: u64) -> Result<Self> {
        let layout = Layout::new(&config);
        let mut weights = stream.zeros(layout.len)?;
        for (index, Tensor { name, shape, offset, .. }) in layout.tensors.iter().enumerate() {
            let values = weights.view_at_mut(*offset, shape)?;
            match shape.len() {
                1 => stream.fill(f32::from(name.ends_with("weight")), values)?,
                _ => stream.fuse(|e| e.write(values, e.normal(seed, index as i64) * 0.02))?,
            }
        }
        Self::new(stream, config, layout, weights)
    }

    fn new(stream: &Stream, config: Config, layout: Layout, weights: Buffer<f32>) -> Result<Self> {
        let mut rounded = stream.alloc(layout.len)?;
        stream.copy(&weights, &mut rounded)?;
        let (words, mut center) = (&layout.tensors[layout.words.0], stream.alloc(config.width)?);
        stream.reduce(Reduce::Mean, weights.view_at(words.offset, &words.shape)?, [0], &mut center)?;
        Ok(Self { config, gradients: stream.zeros(layout.len)?, layout, weights, rounded, center })
    }

    /// Takes their mean off the rounded embeddings, which only the head uses. That moves all of a token's logits alike,
    /// and so changes no loss or gradient. GPT-2's would otherwise be near −100, where bf16 has steps of 0.5.
    pub(super) fn center_head(&mut self, stream: &Stream) -> gral::Result<()> {
        let Tensor { offset, shape, .. } = &self.layout.tensors[self.layout.words.0];
        stream.fuse(|e| {
            e.name("center_head");
            let centered = e.read(self.weights.view_at(*offset, shape)?) - e.read(&self.center);
            e.write(self.rounded.view_at_mut(*offset, shape)?, centered)
        })
    }

    pub(super) fn weight(&self, Id(id): Id) -> gral::Result<View<'_>> {
        self.weights.view_at(self.layout.tensors[id].offset, &self.layout.tensors[id].padded)
    }

    pub(super) fn rounded(&self, Id(id): Id) -> gral::Result<View<'_>> {
        self.rounded.view_at(self.layout.tensors[id].offset, &self.layout.tensors[id].padded)
    }

    pub(super) fn gradient(&mut self, Id(id): Id) -> gral::Result<ViewMut<'_>> {
        self.gradients.view_at_mut(self.layout.tensors[id].offset, &self.layout.tensors[id].padded)
    }

    /// A norm's weight, and the gradients of that and of its bias, all at once.
    pub(super) fn of_norm(&mut self, norm: Affine) -> gral::Result<(View<'_>, ViewMut<'_>, ViewMut<'_>)> {
        let ([weight, bias], width) =
            ([norm.weight, norm.bias].map(|Id(id)| self.layout.tensors[id].offset), self.config.width);
        let (before, after) = self.gradients.as_view_mut().split_at(0, bias)?;
        Ok((self.weights.view_at(weight, [width])?, before.narrow(0, weight, width)?, after.narrow(0, 0, width)?))
    }
}
