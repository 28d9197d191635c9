//! The description of a decoder, from `config.json` or from a GGUF file's metadata.

use anyhow::{Result, bail, ensure};
use gral::Pairing;
use serde::Deserialize;
use serde_json::{Value, json};

use super::architectures::Architecture;
use super::rope::DEFAULT_THETA;
use super::{Generation, RopeConfig};
use crate::files::{Folder, Settings};
use crate::limits::{MAX_LAYERS, MAX_SIZE, check_sizes};
use crate::weights::Weights;
use crate::weights::gguf::Metadata;

pub(super) const MAX_HEAD_DIM: usize = 1024;
const MAX_EXPERTS: usize = 4096;

/// All that the forward pass needs to know of a model, besides its weights.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// What all the layers have.
    pub block: Block,
    /// What sets each layer apart.
    pub layers: Vec<LayerConfig>,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The width inside a feed-forward block with no experts.
    pub feed_forward: usize,
    /// Query heads.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// The width of a head.
    pub head_dim: usize,
    /// How many tokens there are.
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// Of the RMS norms.
    pub eps: f32,
    /// The factor of the attention scores.
    pub attention_scale: f32,
    /// The rotary embedding.
    pub rope: RopeConfig,
    /// That of the layers with a window, if they have their own.
    pub window_rope: Option<RopeConfig>,
    /// Which rows of Q and K the rope pairs.
    pub pairing: Pairing,
    /// Whether the embeddings also serve as the output matrix, if the model has none of its own.
    pub tied: bool,
    /// The tokens that end a text.
    pub stop_tokens: Vec<u32>,
    /// What changes the choice of a token.
    pub generation: Generation,
}

/// How an architecture's layers differ from Llama's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Block {
    /// Q, K and V have biases.
    pub qkv_bias: bool,
    /// Each query and key head has an RMS norm before the rope.
    pub qk_norm: bool,
    /// The attention's and the feed-forward's results have a norm before they join the residual stream.
    pub post_norms: bool,
    /// A folder stores each norm's weight less 1. llama.cpp's converter adds it back.
    pub norms_add_one: bool,
    /// The embeddings are multiplied by the square root of their width.
    pub scales_embeddings: bool,
    /// Of the feed-forward's gate.
    pub activation: Activation,
}

impl Block {
    pub(super) const PLAIN: Self = Self {
        qkv_bias: false,
        qk_norm: false,
        post_norms: false,
        norms_add_one: false,
        scales_embeddings: false,
        activation: Activation::Silu,
    };
}

/// The function of a feed-forward's gate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activation {
    /// As in SwiGLU.
    #[default]
    Silu,
    /// As in GeGLU, with the approximation by tanh.
    GeluTanh,
}

/// One layer.
#[derive(Clone, Copy, Debug, Default)]
pub struct LayerConfig {
    /// How many keys a query sees, its own included.
    pub window: Option<usize>,
    /// What takes the place of the feed-forward block.
    pub experts: Option<Experts>,
}

/// A mixture of SwiGLU experts, of which a router chooses some for each token.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    /// How many there are.
    pub count: usize,
    /// How many a token goes through.
    pub used: usize,
    /// The width inside one.
    pub width: usize,
    /// Whether the shares of the chosen sum to 1, and not those of all.
    pub normalizes: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum TokenIds {
    One(u32),
    Many(Vec<u32>),
}

fn layers(count: usize) -> Result<Vec<LayerConfig>> {
    check_sizes(&[("number of layers", count, MAX_LAYERS)])?;
    Ok(vec![LayerConfig::default(); count])
}

impl Config {
    pub(super) fn from_folder(folder: &Folder) -> Result<Self> {
        let has_config = folder.find_any(&["config.json"])?.is_some();
        ensure!(
            has_config,
            "it has no config.json. For a GGUF model, name its file, or on the hub add a tag like :Q4_K_M"
        );
        let architecture = Architecture::of_folder(&folder.architecture()?)?;
        folder.refuse_modified_weights()?;
        // A model that also takes pictures keeps the decoder's settings apart.
        let outer = folder.settings("config.json")?;
        let own =
            if outer.get::<Value>("text_config")?.is_some() { outer.section("text_config")? } else { outer.clone() };
        let settings = own.with_defaults((architecture.defaults)());
        settings.refuse(&[
            ("is_causal", json!(true)),
            ("attention_chunk_size", Value::Null),
            ("dual_chunk_attention_config", Value::Null),
            ("partial_rotary_factor", json!(1)),
            ("per_layer_config", Value::Null),
            ("quantization_config", Value::Null),
        ])?;
        let (key, supported) = match architecture.block.activation {
            Activation::Silu => ("hidden_act", "silu"),
            Activation::GeluTanh => ("hidden_activation", "gelu_pytorch_tanh"),
        };
        let activation: String = settings.get(key)?.unwrap_or(supported.into());
        ensure!(activation == supported, "the activation `{activation}` is not supported: only {supported} is");

        // Older models keep these settings in config.json.
        let has_own_file = folder.find_any(&["generation_config.json"])?.is_some();
        let generation = if has_own_file { folder.settings("generation_config.json")? } else { outer.clone() };
        let eos = generation.get("eos_token_id")?.or(outer.get("eos_token_id")?).or(settings.get("eos_token_id")?);
        let (hidden, heads): (usize, usize) = (settings.need("hidden_size")?, settings.need("num_attention_heads")?);
        let head_dim = settings.get("head_dim")?.unwrap_or(hidden / heads.max(1));
        let mut config = Self {
            block: architecture.block,
            layers: layers(settings.need("num_hidden_layers")?)?,
            hidden,
            feed_forward: settings.need("intermediate_size")?,
            heads,
            kv_heads: settings.get("num_key_value_heads")?.unwrap_or(heads),
            head_dim,
            vocabulary: settings.need("vocab_size")?,
            context: settings.need("max_position_embeddings")?,
            eps: settings.get("rms_norm_eps")?.unwrap_or(1e-6),
            attention_scale: (head_dim as f32).sqrt().recip(),
            tied: outer.get("tie_word_embeddings")?.or(settings.get("tie_word_embeddings")?).unwrap_or(false),
            stop_tokens: match eos {
                Some(TokenIds::One(token)) => vec![token],
                Some(TokenIds::Many(tokens)) => tokens,
                None => Vec::new(),
            },
            generation: Generation::from_settings(&generation)?,
            ..Self::default()
        };
        (architecture.read_folder)(&settings, &mut config)?;
        config.checked()
    }

    pub(super) fn from_gguf(metadata: &Metadata, weights: &Weights) -> Result<Self> {
        let name = metadata.get("general.architecture")?;
        let (architecture, keys) = (Architecture::of_gguf(name)?, metadata.section(name));
        keys.refuse("attention.causal", &[true])?;
        let (hidden, heads): (usize, usize) = (keys.get("embedding_length")?, keys.get("attention.head_count")?);
        let head_dim = keys.optional("attention.key_length")?.unwrap_or(hidden / heads.max(1));
        keys.refuse("attention.value_length", &[head_dim])?;
        let eos = metadata.optional::<usize>("tokenizer.ggml.eos_token_id")?;
        let mut config = Self {
            block: Block { norms_add_one: false, ..architecture.block },
            layers: layers(keys.get("block_count")?)?,
            hidden,
            feed_forward: keys.get("feed_forward_length")?,
            heads,
            kv_heads: keys.optional("attention.head_count_kv")?.unwrap_or(heads),
            head_dim,
            vocabulary: weights.get("token_embd.weight")?.shape.first().copied().unwrap_or(0),
            context: keys.get("context_length")?,
            eps: keys.get("attention.layer_norm_rms_epsilon")?,
            attention_scale: (head_dim as f32).sqrt().recip(),
            tied: !weights.contains("output.weight"),
            stop_tokens: eos.and_then(|token| token.try_into().ok()).into_iter().collect(),
            generation: Generation::from_gguf(metadata)?,
            ..Self::default()
        };
        config.rope = RopeConfig::from_gguf(&keys, weights, &config)?;
        config.check_sizes()?;
        (architecture.read_gguf)(&keys, &mut config)?;

        // Whatever the architecture has not applied is refused.
        if config.layers.iter().all(|layer| layer.experts.is_none()) {
            let experts = keys.optional::<usize>("expert_count")?.unwrap_or(0);
            ensure!(experts == 0, "it is a mixture of {experts} experts, which is not supported for `{name}`");
        }
        let window = keys.optional::<usize>("attention.sliding_window")?;
        if config.window_rope.is_none() && window.is_some_and(|window| window < config.context) {
            keys.refuse("attention.sliding_window", &[0usize])?;
        }
        config.checked()
    }

    /// Reads a rope that all layers share. `rope_scaling` is the older name, and comes first unless it is empty.
    pub(super) fn read_rope(&mut self, settings: &Settings) -> Result<()> {
        let older = settings.section("rope_scaling")?;
        let section = if older.entries().next().is_some() { older } else { settings.section("rope_parameters")? };
        let section = section.overridden_by(settings, "original_max_position_embeddings");
        self.rope = RopeConfig::from_settings(&section, settings.get("rope_theta")?.unwrap_or(DEFAULT_THETA), self)?;
        Ok(())
    }

    /// Gives `window` to the layers that `layer_types` names, or without those to each that `slides`.
    pub(super) fn read_windows(
        &mut self,
        settings: &Settings,
        window: Option<usize>,
        slides: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let Some(types) = settings.get::<Vec<String>>("layer_types")? else {
            return self.set_windows(window, &(0..self.layers.len()).map(slides).collect::<Vec<_>>());
        };
        let slides = types.iter().map(|kind| match kind.as_str() {
            "full_attention" => Ok(false),
            "sliding_attention" if window.is_some() => Ok(true),
            "sliding_attention" => bail!("layer_types has sliding_attention, and no sliding_window is in use"),
            _ => bail!("layer_types has `{kind:.100}`, which is not supported"),
        });
        self.set_windows(window, &slides.collect::<Result<Vec<_>>>()?)
    }

    pub(super) fn set_windows(&mut self, window: Option<usize>, slides: &[bool]) -> Result<()> {
        let (types, layers) = (slides.len(), self.layers.len());
        ensure!(types == layers, "there are {types} layer types for {layers} layers");
        self.layers.iter_mut().zip(slides).for_each(|(layer, &slides)| layer.window = window.filter(|_| slides));
        Ok(())
    }

    /// Refuses a sequence that is longer than the context.
    pub fn check_fits(&self, tokens: usize) -> Result<()> {
        ensure!(tokens <= self.context, "{tokens} tokens are past the model's context of {}", self.context);
        Ok(())
    }

    fn check_sizes(&self) -> Result<()> {
        check_sizes(&[
            ("hidden size", self.hidden, MAX_SIZE),
            ("feed-forward size", self.feed_forward, MAX_SIZE),
            ("number of heads", self.heads, MAX_SIZE / MAX_HEAD_DIM),
            ("number of key heads", self.kv_heads, self.heads),
            ("head size", self.head_dim, MAX_HEAD_DIM),
            ("vocabulary size", self.vocabulary, MAX_SIZE),
            ("context length", self.context, MAX_SIZE),
        ])
    }

    fn checked(mut self) -> Result<Self> {
        // Qwen's users turn YaRN on for longer texts, and leave max_position_embeddings as it is.
        self.context = self.context.max(self.rope.stretched_context.min(MAX_SIZE));
        self.check_sizes()?;
        for layer in &self.layers {
            check_sizes(&[("sliding window", layer.window.unwrap_or(1), usize::MAX)])?;
            if let Some(Experts { count, used, width, .. }) = layer.experts {
                check_sizes(&[
                    ("number of experts", count, MAX_EXPERTS),
                    ("number of experts for a token", used, count),
                    ("size of an expert", width, MAX_SIZE),
                ])?;
            }
        }
        let Self { heads, kv_heads, eps, attention_scale, .. } = self;
        ensure!(heads.is_multiple_of(kv_heads), "{heads} heads cannot share {kv_heads} key heads evenly");
        ensure!(eps.is_finite() && eps >= 0.0, "the norms' epsilon is {eps}");
        ensure!(attention_scale.is_finite(), "the attention's scale is {attention_scale}");
        [&self.rope].into_iter().chain(&self.window_rope).try_for_each(|rope| rope.check(self.head_dim))?;
        Ok(self)
    }
}
