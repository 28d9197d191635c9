//! A decoder on disk. Opening one checks every tensor, so that a bad file is refused before anything is uploaded.

use anyhow::{Context, Result, ensure};
use gral::QuantFormat;

use super::{Config, Experts, LayerConfig};
use crate::files::Source;
use crate::weights::{Tensor, Weights, gguf};

/// Where a folder keeps the decoder and its output matrix. The last two are of models that also take pictures.
const FOLDER_PREFIXES: [(&str, &str); 3] =
    [("model.", ""), ("language_model.model.", "language_model."), ("model.language_model.", "")];

/// Some neighbouring rows of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub(super) format: QuantFormat,
    pub(super) shape: [usize; 2],
    pub(super) bytes: &'a [u8],
}

impl<'a> Rows<'a> {
    /// `tensor` has two axes or more, none of them empty.
    fn of(tensor: Tensor<'a>) -> Self {
        let (leading, last) = tensor.shape.split_at(tensor.shape.len() - 1);
        Self { format: tensor.format, shape: [leading.iter().product(), last[0]], bytes: tensor.bytes }
    }

    fn split(self, parts: usize) -> Vec<Self> {
        let shape = [self.shape[0] / parts, self.shape[1]];
        self.bytes.chunks(self.bytes.len() / parts).map(|bytes| Self { shape, bytes, ..self }).collect()
    }
}

pub(super) struct LayerTensors<'a> {
    pub(super) attention_norm: Tensor<'a>,
    pub(super) query_key_value: [Rows<'a>; 3],
    /// Those of Q, K and V, or none.
    pub(super) biases: Vec<Tensor<'a>>,
    pub(super) qk_norms: Option<[Tensor<'a>; 2]>,
    pub(super) attention_output: Rows<'a>,
    pub(super) post_attention_norm: Option<Tensor<'a>>,
    pub(super) feed_forward: FeedForwardTensors<'a>,
}

pub(super) struct FeedForwardTensors<'a> {
    pub(super) norm: Tensor<'a>,
    pub(super) router: Option<Rows<'a>>,
    /// The gate, up and down matrices of each expert, or of the one dense block. Each list has one format.
    pub(super) matrices: [Vec<Rows<'a>>; 3],
    pub(super) post_norm: Option<Tensor<'a>>,
}

pub(super) struct Tensors<'a> {
    pub(super) embeddings: Rows<'a>,
    pub(super) layers: Vec<LayerTensors<'a>>,
    pub(super) output_norm: Tensor<'a>,
    /// `None` where the embeddings serve.
    pub(super) output: Option<Rows<'a>>,
}

impl<'a> Tensors<'a> {
    pub(super) fn matrices(&self) -> impl Iterator<Item = Rows<'a>> {
        let layers = self.layers.iter().flat_map(|layer| {
            let FeedForwardTensors { router, matrices, .. } = &layer.feed_forward;
            let attention = layer.query_key_value.into_iter().chain([layer.attention_output]);
            attention.chain(*router).chain(matrices.iter().flatten().copied())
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

/// What a folder and a GGUF file call a tensor, without the `.weight` at the end.
type Name<'a> = [&'a str; 2];

/// The tensors whose names start alike.
struct Scope<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
}

impl<'a> Scope<'a> {
    fn name(&self, name: Name) -> String {
        format!("{}{}", self.prefix, name[usize::from(self.checkpoint.is_gguf)])
    }

    fn within(&self, name: Name, index: usize) -> Self {
        Self { checkpoint: self.checkpoint, prefix: format!("{}.{index}.", self.name(name)) }
    }

    fn has(&self, name: Name) -> bool {
        self.checkpoint.weights.contains(&(self.name(name) + ".weight"))
    }

    fn weight(&self, name: Name, shape: &[usize]) -> Result<Tensor<'a>> {
        self.checkpoint.weights.shaped(&(self.name(name) + ".weight"), shape)
    }

    fn matrix(&self, name: Name, shape: &[usize]) -> Result<Rows<'a>> {
        self.weight(name, shape).map(Rows::of)
    }

    fn layer(&self, layer: &LayerConfig) -> Result<LayerTensors<'a>> {
        const QKV: [Name; 3] =
            [["self_attn.q_proj", "attn_q"], ["self_attn.k_proj", "attn_k"], ["self_attn.v_proj", "attn_v"]];
        let Config { block, hidden, heads, kv_heads, head_dim, .. } = self.checkpoint.config;
        let attention_norm = self.weight(["input_layernorm", "attn_norm"], &[hidden])?;
        let rows = [heads, kv_heads, kv_heads].map(|heads| heads * head_dim);
        let [query, key, value] = [0, 1, 2].map(|part| self.matrix(QKV[part], &[rows[part], hidden]));
        let bias = |(name, rows)| self.checkpoint.weights.shaped(&(self.name(name) + ".bias"), &[rows]);
        let head_norm = |name| self.weight(name, &[head_dim]);
        let post_norm = |name| block.post_norms.then(|| self.weight(name, &[hidden])).transpose();
        let norm = if block.post_norms { "pre_feedforward_layernorm" } else { "post_attention_layernorm" };
        Ok(LayerTensors {
            attention_norm,
            query_key_value: [query?, key?, value?],
            biases: QKV.into_iter().zip(rows).filter(|_| block.qkv_bias).map(bias).collect::<Result<_>>()?,
            qk_norms: match block.qk_norm {
                true => Some([
                    head_norm(["self_attn.q_norm", "attn_q_norm"])?,
                    head_norm(["self_attn.k_norm", "attn_k_norm"])?,
                ]),
                false => None,
            },
            attention_output: self.matrix(["self_attn.o_proj", "attn_output"], &[hidden, rows[0]])?,
            post_attention_norm: post_norm(["post_attention_layernorm", "post_attention_norm"])?,
            feed_forward: FeedForwardTensors {
                norm: self.weight([norm, "ffn_norm"], &[hidden])?,
                router: layer
                    .experts
                    .map(|it| self.matrix(["mlp.gate", "ffn_gate_inp"], &[it.count, hidden]))
                    .transpose()?,
                matrices: layer.experts.map_or_else(|| self.dense(), |experts| self.experts(experts))?,
                post_norm: post_norm(["post_feedforward_layernorm", "post_ffw_norm"])?,
            },
        })
    }

    /// Gives `find` the name and the shape of the gate, up and down matrices.
    fn three(
        &self,
        width: usize,
        find: impl Fn(&str, [usize; 2]) -> Result<Vec<Rows<'a>>>,
    ) -> Result<[Vec<Rows<'a>>; 3]> {
        let hidden = self.checkpoint.config.hidden;
        Ok([find("gate", [width, hidden])?, find("up", [width, hidden])?, find("down", [hidden, width])?])
    }

    fn dense(&self) -> Result<[Vec<Rows<'a>>; 3]> {
        self.three(self.checkpoint.config.feed_forward, |part, shape| {
            Ok(vec![self.matrix([&format!("mlp.{part}_proj"), &format!("ffn_{part}")], &shape)?])
        })
    }

    fn experts(&self, Experts { count, width, .. }: Experts) -> Result<[Vec<Rows<'a>>; 3]> {
        let Checkpoint { weights, config, is_gguf } = self.checkpoint;
        // transformers 5 can save a layer's experts as it holds them, in two tensors.
        let [gate_up, down] = ["gate_up", "down"].map(|part| format!("{}mlp.experts.{part}_proj", self.prefix));
        if weights.contains(&gate_up) {
            let halves = Rows::of(weights.shaped(&gate_up, &[count, 2 * width, config.hidden])?).split(2 * count);
            let [gate, up] = [0, 1].map(|half| halves[half..].iter().step_by(2).copied().collect());
            return Ok([gate, up, Rows::of(weights.shaped(&down, &[count, config.hidden, width])?).split(count)]);
        }
        self.three(width, |part, shape| {
            if *is_gguf {
                return Ok(self.matrix(["", &format!("ffn_{part}_exps")], &[count, shape[0], shape[1]])?.split(count));
            }
            let one = |expert| self.matrix([&format!("mlp.experts.{expert}.{part}_proj"), ""], &shape);
            let all = (0..count).map(one).collect::<Result<Vec<_>>>()?;
            let is_uniform = all.iter().all(|rows| rows.format == all[0].format);
            ensure!(is_uniform, "the {part}_proj tensors of {}mlp.experts differ in type", self.prefix);
            Ok(all)
        })
    }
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

    /// The model's description.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether it is a GGUF file.
    pub fn is_gguf(&self) -> bool {
        self.is_gguf
    }

    pub(super) fn tensors(&self) -> Result<Tensors<'_>> {
        const EMBEDDINGS: Name = ["embed_tokens", "token_embd"];
        const OUTPUT: Name = ["lm_head", "output"];
        let Config { hidden, vocabulary, tied, .. } = self.config;
        let found = FOLDER_PREFIXES.into_iter().find(|(body, _)| self.weights.contains(&format!("{body}norm.weight")));
        let (body, head) = if self.is_gguf { ("", "") } else { found.unwrap_or(FOLDER_PREFIXES[0]) };
        let [body, head] = [body, head].map(|prefix| Scope { checkpoint: self, prefix: prefix.into() });

        // As in transformers, a tied pair may be saved under either name, and is not tied if the two differ.
        let output = || head.matrix(OUTPUT, &[vocabulary, hidden]);
        let only_output = tied && !body.has(EMBEDDINGS) && head.has(OUTPUT);
        let embeddings = if only_output { output()? } else { body.matrix(EMBEDDINGS, &[vocabulary, hidden])? };
        let output = (!tied || head.has(OUTPUT)).then(output).transpose()?;
        let is_copy = |output: &Rows| output.format == embeddings.format && output.bytes == embeddings.bytes;
        let layer = |(index, layer)| body.within(["layers", "blk"], index).layer(layer);
        let tensors = Tensors {
            embeddings,
            layers: self.config.layers.iter().enumerate().map(layer).collect::<Result<_>>()?,
            output_norm: body.weight(["norm", "output_norm"], &[hidden])?,
            output: output.filter(|output| !(tied && is_copy(output))),
        };
        // Older versions of transformers saved the rope's frequencies, and none reads them. Text passes through no part
        // that is for pictures.
        let is_for_pictures =
            |name: &str| ["vision_tower.", "multi_modal_projector."].iter().any(|it| name.contains(it));
        self.weights.check_all_used(|name| name.ends_with("rotary_emb.inv_freq") || is_for_pictures(name))?;
        Ok(tensors)
    }
}
