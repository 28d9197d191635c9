//! The settings of a model that change which token greedy decoding chooses.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::files::Settings;
use crate::weights::gguf::Metadata;

/// How many tokens llama.cpp's penalty looks back, unless the file says.
const GGUF_PENALTY_WINDOW: usize = 64;

/// Changes to the logits before a token is chosen. The default makes none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generation {
    /// The repetition penalty, and how many of the last tokens it applies to.
    penalty: Option<(f32, usize)>,
    /// No run of this many tokens may come twice.
    unique_ngram: Option<usize>,
    suppressed: Vec<usize>,
    suppressed_first: Vec<usize>,
    /// The answer may not end before it has this many tokens.
    min_new_tokens: usize,
    /// The same, counting the prompt.
    min_length: usize,
}

impl Generation {
    pub(super) fn from_settings(settings: &Settings) -> Result<Self> {
        settings.refuse(&[
            ("num_beams", json!(1)),
            ("penalty_alpha", json!(0)),
            ("guidance_scale", json!(1)),
            ("encoder_repetition_penalty", json!(1)),
            ("encoder_no_repeat_ngram_size", json!(0)),
            ("token_healing", json!(false)),
            ("bad_words_ids", Value::Null),
            ("constraints", Value::Null),
            ("dola_layers", Value::Null),
            ("exponential_decay_length_penalty", Value::Null),
            ("force_words_ids", Value::Null),
            ("forced_bos_token_id", Value::Null),
            ("forced_eos_token_id", Value::Null),
            ("sequence_bias", Value::Null),
            ("stop_strings", Value::Null),
            ("watermarking_config", Value::Null),
        ])?;
        let min_new_tokens = settings.get("min_new_tokens")?;
        Ok(Self {
            penalty: penalty(settings.get("repetition_penalty")?, usize::MAX)?,
            unique_ngram: settings.get("no_repeat_ngram_size")?.filter(|&size| size > 0),
            suppressed: settings.get("suppress_tokens")?.unwrap_or_default(),
            suppressed_first: settings.get("begin_suppress_tokens")?.unwrap_or_default(),
            min_new_tokens: min_new_tokens.unwrap_or(0),
            min_length: settings.get("min_length")?.filter(|_| min_new_tokens.is_none()).unwrap_or(0),
        })
    }

    pub(super) fn from_gguf(metadata: &Metadata) -> Result<Self> {
        let window = metadata.optional::<i64>("general.sampling.penalty_last_n")?;
        // A window of -1 is the whole context.
        let window = window.map_or(GGUF_PENALTY_WINDOW, |window| window.try_into().unwrap_or(usize::MAX));
        Ok(Self {
            penalty: penalty(metadata.optional("general.sampling.penalty_repeat")?, window)?,
            suppressed: metadata.optional("tokenizer.ggml.suppress_tokens")?.unwrap_or_default(),
            ..Self::default()
        })
    }

    /// Whether the likeliest token is always the one chosen.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// The token that follows `sequence`, whose first `prompt` tokens are the prompt.
    pub fn choose(&self, mut logits: Vec<f32>, sequence: &[u32], prompt: usize, stop_tokens: &[u32]) -> u32 {
        if let Some((penalty, window)) = self.penalty {
            for &token in sequence.iter().rev().take(window).collect::<HashSet<_>>() {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = if *logit < 0.0 { *logit * penalty } else { *logit / penalty };
                }
            }
        }
        let mut banned = self.suppressed.clone();
        if sequence.len() == prompt {
            banned.extend(&self.suppressed_first);
        }
        if sequence.len() < self.min_length.max(prompt.saturating_add(self.min_new_tokens)) {
            banned.extend(stop_tokens.iter().map(|&token| token as usize));
        }
        if let Some(size) = self.unique_ngram {
            let repeats = sequence.windows(size).filter(|ngram| sequence.ends_with(&ngram[..size - 1]));
            banned.extend(repeats.map(|ngram| ngram[size - 1] as usize));
        }
        for token in banned {
            if let Some(logit) = logits.get_mut(token) {
                *logit = f32::NEG_INFINITY;
            }
        }
        (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best }) as u32
    }
}

fn penalty(factor: Option<f32>, window: usize) -> Result<Option<(f32, usize)>> {
    let factor = factor.unwrap_or(1.0);
    ensure!(factor > 0.0 && factor.is_finite(), "the repetition penalty is {factor}, and must be positive");
    Ok((factor != 1.0 && window > 0).then_some((factor, window)))
}
