//! A Llama's sizes and rotary frequencies, from `config.json` or from a GGUF file's metadata.

use std::f32::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Generation;
use crate::files::{Folder, Settings};
use crate::limits::{MAX_LAYERS, MAX_SIZE, check_sizes};
use crate::weights::Weights;
use crate::weights::gguf::Metadata;

const MAX_HEAD_DIM: usize = 1024;
const DEFAULT_THETA: f32 = 10_000.0;

/// The sizes of a model.
#[derive(Clone, Debug)]
pub struct Config {
    /// Blocks of attention and feed-forward.
    pub layers: usize,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The width inside a feed-forward block.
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
    /// The angle, for each position, by which each pair of a head turns.
    pub frequencies: Vec<f32>,
    /// What the rope multiplies queries and keys by.
    pub rope_scale: f32,
    /// Whether the embeddings also serve as the output matrix, if the model has none of its own.
    pub tied: bool,
    /// The tokens that end a text.
    pub stop_tokens: Vec<u32>,
    /// What changes the choice of a token.
    pub generation: Generation,
}

#[derive(Deserialize)]
struct ConfigFile {
    num_hidden_layers: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: Option<usize>,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    rope_theta: Option<f32>,
    original_max_position_embeddings: Option<f32>,
    sliding_window: Option<usize>,
    tie_word_embeddings: Option<bool>,
    eos_token_id: Option<TokenIds>,
}

#[derive(Default, Deserialize)]
struct RopeParameters {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum TokenIds {
    One(u32),
    Many(Vec<u32>),
}

impl RopeParameters {
    /// `rope_scaling` is the older name, and comes first unless it is empty.
    fn read(config: &Settings) -> Result<Self> {
        let is_older = config.section("rope_scaling")?.entries().next().is_some();
        let key = if is_older { "rope_scaling" } else { "rope_parameters" };
        let section = config.section(key)?;
        for settings in [config, &section] {
            settings.refuse(&[("partial_rotary_factor", json!(1))])?;
        }
        // An object holds the settings of one kind of layer.
        for (kind, _) in section.entries().filter(|(_, value)| value.is_object()) {
            section.refuse(&[(kind, Value::Null)])?;
        }
        Ok(config.get(key)?.unwrap_or_default())
    }

    fn scale(&self, frequency: f32) -> Result<f32> {
        let factor = || self.factor.context("the rope scaling has no factor");
        match self.rope_type.as_deref().or(self.older_type.as_deref()).unwrap_or("default") {
            "default" => Ok(frequency),
            "linear" => Ok(frequency / factor()?),
            "llama3" => {
                let (Some(low), Some(high), Some(context)) =
                    (self.low_freq_factor, self.high_freq_factor, self.original_max_position_embeddings)
                else {
                    bail!("the llama3 rope scaling lacks its frequency factors");
                };
                // A pair that turned often within the original context keeps its speed. A slow one is slowed more.
                let turns = context / (TAU / frequency);
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                Ok((1.0 - kept) * frequency / factor()? + kept * frequency)
            }
            other => bail!("the rope scaling `{other}` is not supported: only llama3 and linear are"),
        }
    }
}

/// In f32, as the models were trained.
fn frequencies(theta: f32, rotary_dim: usize) -> Result<Vec<f32>> {
    ensure!(
        (2..=MAX_HEAD_DIM).contains(&rotary_dim) && rotary_dim.is_multiple_of(2),
        "a head turns {rotary_dim} values, which must be even and at most {MAX_HEAD_DIM}"
    );
    Ok((0..rotary_dim).step_by(2).map(|index| 1.0 / theta.powf(index as f32 / rotary_dim as f32)).collect())
}

impl Config {
    pub(super) fn from_folder(folder: &Folder) -> Result<Self> {
        let file: ConfigFile = folder.config("llama")?;
        let activation = file.hidden_act.as_deref().unwrap_or("silu");
        ensure!(activation == "silu", "the activation `{activation}` is not supported: only silu is");
        let head_dim = file.head_dim.unwrap_or(file.hidden_size / file.num_attention_heads.max(1));
        let settings = folder.settings("config.json")?;
        settings.refuse(&[("is_causal", json!(true)), ("attention_chunk_size", Value::Null)])?;
        let context = file.max_position_embeddings.unwrap_or(2048);
        if file.sliding_window.is_some_and(|window| window < context) {
            settings.refuse(&[("sliding_window", Value::Null)])?;
        }
        let mut rope = RopeParameters::read(&settings)?;
        rope.original_max_position_embeddings =
            file.original_max_position_embeddings.or(rope.original_max_position_embeddings).or(Some(context as f32));
        let unscaled = frequencies(rope.rope_theta.or(file.rope_theta).unwrap_or(DEFAULT_THETA), head_dim)?;
        // Older models keep these settings in config.json.
        let has_own_file = folder.find_any(&["generation_config.json"])?.is_some();
        let generation = if has_own_file { folder.settings("generation_config.json")? } else { settings };
        let stop_tokens = match generation.get("eos_token_id")?.or(file.eos_token_id) {
            Some(TokenIds::One(token)) => vec![token],
            Some(TokenIds::Many(tokens)) => tokens,
            None => Vec::new(),
        };
        Self {
            layers: file.num_hidden_layers,
            hidden: file.hidden_size,
            feed_forward: file.intermediate_size,
            heads: file.num_attention_heads,
            kv_heads: file.num_key_value_heads.unwrap_or(file.num_attention_heads),
            head_dim,
            vocabulary: file.vocab_size,
            context,
            eps: file.rms_norm_eps.unwrap_or(1e-6),
            frequencies: unscaled.into_iter().map(|frequency| rope.scale(frequency)).collect::<Result<_>>()?,
            rope_scale: 1.0,
            generation: Generation::from_settings(&generation)?,
            tied: file.tie_word_embeddings.unwrap_or(false),
            stop_tokens,
        }
        .checked()
    }

    pub(super) fn from_gguf(metadata: &Metadata, weights: &Weights) -> Result<Self> {
        let architecture: &str = metadata.get("general.architecture")?;
        ensure!(architecture == "llama", "the architecture is `{architecture}`, and this command runs only `llama`");
        let experts = metadata.optional::<usize>("llama.expert_count")?.unwrap_or(0);
        ensure!(experts == 0, "it is a mixture of {experts} experts, which is not supported");
        metadata.refuse_unless("llama.attention.causal", true)?;
        let hidden: usize = metadata.get("llama.embedding_length")?;
        let heads: usize = metadata.get("llama.attention.head_count")?;
        let head_dim = metadata.optional("llama.attention.key_length")?.unwrap_or(hidden / heads.max(1));

        let theta = metadata.optional("llama.rope.freq_base")?.unwrap_or(DEFAULT_THETA);
        let mut frequencies = frequencies(theta, metadata.optional("llama.rope.dimension_count")?.unwrap_or(head_dim))?;
        let factor = match metadata.optional("llama.rope.scaling.type")?.unwrap_or("linear") {
            "none" => None,
            "linear" => {
                metadata.optional("llama.rope.scaling.factor")?.or(metadata.optional("llama.rope.scale_linear")?)
            }
            other => bail!("the rope scaling `{other}` is not supported: only llama3 and linear are"),
        };
        // The converter stores Llama 3's scaling as a divisor for each pair.
        let divisors = if weights.contains("rope_freqs.weight") {
            weights.shaped("rope_freqs.weight", &[frequencies.len()])?.to_f32()?
        } else {
            vec![1.0; frequencies.len()]
        };
        for (frequency, divisor) in frequencies.iter_mut().zip(divisors) {
            *frequency /= divisor * factor.filter(|&factor: &f32| factor != 0.0).unwrap_or(1.0);
        }

        let eos = metadata.optional::<usize>("tokenizer.ggml.eos_token_id")?;
        Self {
            layers: metadata.get("llama.block_count")?,
            hidden,
            feed_forward: metadata.get("llama.feed_forward_length")?,
            heads,
            kv_heads: metadata.optional("llama.attention.head_count_kv")?.unwrap_or(heads),
            head_dim,
            vocabulary: weights.get("token_embd.weight")?.shape.first().copied().unwrap_or(0),
            context: metadata.get("llama.context_length")?,
            eps: metadata.get("llama.attention.layer_norm_rms_epsilon")?,
            frequencies,
            rope_scale: metadata.optional("llama.rope.scaling.attn_factor")?.unwrap_or(1.0),
            generation: Generation::from_gguf(metadata)?,
            tied: !weights.contains("output.weight"),
            stop_tokens: eos.and_then(|token| token.try_into().ok()).into_iter().collect(),
        }
        .checked()
    }

    /// Refuses a sequence that is longer than the context.
    pub fn check_fits(&self, tokens: usize) -> Result<()> {
        ensure!(tokens <= self.context, "{tokens} tokens are past the model's context of {}", self.context);
        Ok(())
    }

    fn checked(self) -> Result<Self> {
        check_sizes(&[
            ("number of layers", self.layers, MAX_LAYERS),
            ("hidden size", self.hidden, MAX_SIZE),
            ("feed-forward size", self.feed_forward, MAX_SIZE),
            ("number of heads", self.heads, MAX_SIZE / MAX_HEAD_DIM),
            ("number of key heads", self.kv_heads, self.heads),
            ("head size", self.head_dim, MAX_HEAD_DIM),
            ("rotary size", 2 * self.frequencies.len(), self.head_dim),
            ("vocabulary size", self.vocabulary, MAX_SIZE),
            ("context length", self.context, MAX_SIZE),
        ])?;
        let (heads, kv_heads) = (self.heads, self.kv_heads);
        ensure!(heads.is_multiple_of(kv_heads), "{heads} heads cannot share {kv_heads} key heads evenly");
        ensure!(self.rope_scale.is_finite(), "the rope's attn_factor is {}", self.rope_scale);
        ensure!(self.eps.is_finite() && self.eps >= 0.0, "the norms' epsilon is {}", self.eps);
        ensure!(self.frequencies.iter().all(|value| value.is_finite()), "the rope settings give no finite frequencies");
        Ok(self)
    }
}
