//! Rotary frequencies and their scalings, in f32 as the models were trained.

use std::f32::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::Config;
use super::config::MAX_HEAD_DIM;
use crate::files::Settings;
use crate::weights::Weights;
use crate::weights::gguf::Section;

pub(super) const DEFAULT_THETA: f32 = 10_000.0;

/// How a layer turns its queries and keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RopeConfig {
    /// The angle, for each position, by which each pair of a head turns.
    pub frequencies: Vec<f32>,
    /// What it multiplies queries and keys by.
    pub scale: f32,
    /// The context that YaRN stretches it to, or 0.
    pub(super) stretched_context: usize,
}

/// YaRN keeps the speed of the pairs that turn over `fast` times in the original context, slows those that turn under
/// `slow` times by `factor`, and blends the two between them.
struct Yarn {
    factor: f32,
    original_context: f32,
    fast: f32,
    slow: f32,
    /// Whether the blend starts and ends at whole pairs.
    truncates: bool,
}

impl Yarn {
    fn scale(&self, weight: f32) -> f32 {
        if self.factor <= 1.0 { 1.0 } else { 0.1 * weight * self.factor.ln() + 1.0 }
    }

    fn apply(&self, rope: &mut RopeConfig, theta: f32) {
        let pairs = rope.frequencies.len() as f32;
        let pair_that_turns = |turns: f32| pairs * (self.original_context / (turns * TAU)).ln() / theta.ln();
        let (first, last) = (pair_that_turns(self.fast), pair_that_turns(self.slow));
        let (first, last) = if self.truncates { (first.floor(), last.ceil()) } else { (first, last) };
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
        let span = if first == last { 0.001 } else { last - first };
        for (pair, frequency) in rope.frequencies.iter_mut().enumerate() {
            let slowed = ((pair as f32 - first) / span).clamp(0.0, 1.0);
            *frequency = slowed * *frequency / self.factor + (1.0 - slowed) * *frequency;
        }
        rope.stretched_context = (self.factor * self.original_context) as usize;
    }
}

fn unsupported<T>(scaling: &str) -> Result<T> {
    bail!("the rope scaling `{scaling}` is not supported: only linear, llama3 and yarn are")
}

impl RopeConfig {
    pub(super) fn unscaled(theta: f32, rotary_dim: usize) -> Result<Self> {
        ensure!(
            (2..=MAX_HEAD_DIM).contains(&rotary_dim) && rotary_dim.is_multiple_of(2),
            "a head turns {rotary_dim} values, which must be even and at most {MAX_HEAD_DIM}"
        );
        let frequencies = (0..rotary_dim).step_by(2).map(|index| 1.0 / theta.powf(index as f32 / rotary_dim as f32));
        Ok(Self { frequencies: frequencies.collect(), scale: 1.0, stretched_context: 0 })
    }

    /// `settings` are transformers' `rope_parameters`, and `theta` serves if they have none.
    pub(super) fn from_settings(settings: &Settings, theta: f32, config: &Config) -> Result<Self> {
        settings.refuse(&[("partial_rotary_factor", json!(1)), ("mrope_section", Value::Null)])?;
        // An object holds the settings of one kind of layer.
        for (kind, _) in settings.entries().filter(|(_, value)| value.is_object()) {
            settings.refuse(&[(kind, Value::Null)])?;
        }
        let number = |key| settings.get::<f32>(key);
        let theta = number("rope_theta")?.unwrap_or(theta);
        let original_context = number("original_max_position_embeddings")?.unwrap_or(config.context as f32);
        let factor = || number("factor")?.context("the rope scaling has no factor");
        let mut rope = Self::unscaled(theta, config.head_dim)?;
        match settings.get::<String>("rope_type")?.or(settings.get("type")?).as_deref().unwrap_or("default") {
            "default" => {}
            "linear" => rope.slow_down(factor()?),
            "llama3" => {
                let (Some(low), Some(high)) = (number("low_freq_factor")?, number("high_freq_factor")?) else {
                    bail!("the llama3 rope scaling lacks its frequency factors");
                };
                let factor = factor()?;
                // A pair that turned often within the original context keeps its speed. A slow one is slowed more.
                for frequency in &mut rope.frequencies {
                    let turns = original_context / (TAU / *frequency);
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    *frequency = (1.0 - kept) * *frequency / factor + kept * *frequency;
                }
            }
            "yarn" => {
                let nonzero = |key| number(key).map(|value| value.filter(|&value| value != 0.0));
                let yarn = Yarn {
                    factor: number("factor")?.unwrap_or(config.context as f32 / original_context),
                    original_context,
                    fast: nonzero("beta_fast")?.unwrap_or(32.0),
                    slow: nonzero("beta_slow")?.unwrap_or(1.0),
                    truncates: settings.get("truncate")?.unwrap_or(true),
                };
                yarn.apply(&mut rope, theta);
                let weights = nonzero("mscale")?.zip(nonzero("mscale_all_dim")?);
                let usual = weights.map_or(yarn.scale(1.0), |(own, all)| yarn.scale(own) / yarn.scale(all));
                rope.scale = number("attention_factor")?.unwrap_or(usual);
            }
            other => return unsupported(other),
        }
        Ok(rope)
    }

    pub(super) fn from_gguf(keys: &Section, weights: &Weights, config: &Config) -> Result<Self> {
        let theta = keys.optional("rope.freq_base")?.unwrap_or(DEFAULT_THETA);
        let mut rope = Self::unscaled(theta, keys.optional("rope.dimension_count")?.unwrap_or(config.head_dim))?;
        // The converter stores Llama 3's scaling as a divisor for each pair.
        if weights.contains("rope_freqs.weight") {
            let divisors = weights.shaped("rope_freqs.weight", &[rope.frequencies.len()])?.to_f32()?;
            rope.frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
        }
        let factor = keys.optional::<f32>("rope.scaling.factor")?.or(keys.optional("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
        match keys.optional("rope.scaling.type")?.unwrap_or("linear") {
            "none" => {}
            "linear" => rope.slow_down(factor),
            "yarn" => {
                let original_context = keys.optional("rope.scaling.original_context_length")?;
                let yarn = Yarn {
                    factor,
                    original_context: original_context.filter(|&it| it > 0).unwrap_or(config.context) as f32,
                    fast: keys.optional("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
                    slow: keys.optional("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
                    truncates: true,
                };
                yarn.apply(&mut rope, theta);
                rope.scale = yarn.scale(1.0);
                // The converter writes either of two settings here, of which transformers applies one and not the other.
                keys.refuse("rope.scaling.yarn_attn_factor", &[rope.scale])?;
                keys.refuse("rope.scaling.yarn_ext_factor", &[1.0])?;
                keys.refuse("rope.scaling.yarn_log_multiplier", &[0.0])?;
            }
            other => return unsupported(other),
        }
        rope.scale *= keys.optional("rope.scaling.attn_factor")?.unwrap_or(1.0);
        Ok(rope)
    }

    fn slow_down(&mut self, factor: f32) {
        self.frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
    }

    pub(super) fn check(&self, head_dim: usize) -> Result<()> {
        let rotary_dim = 2 * self.frequencies.len();
        ensure!(rotary_dim <= head_dim, "the rotary size is {rotary_dim}, and a head has only {head_dim} values");
        ensure!(self.scale.is_finite(), "the rope's attn_factor is {}", self.scale);
        ensure!(self.frequencies.iter().all(|value| value.is_finite()), "the rope settings give no finite frequencies");
        Ok(())
    }

    /// `[positions, pairs]` of the scaled cosines or sines.
    pub(super) fn table(&self, positions: usize, function: fn(f32) -> f32) -> Vec<f32> {
        let row = |position| self.frequencies.iter().map(move |speed| function(position as f32 * speed) * self.scale);
        (0..positions).flat_map(row).collect()
    }
}
