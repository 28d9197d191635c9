//! The settings of a model that change its logits before a token is chosen.

use anyhow::{Result, ensure};
use gral::{Binary, Buffer, Compare, InPlace, Stream, ViewMut};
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

/// A sequence whose next token is about to be chosen.
pub struct History<'a> {
    /// Its row of the logits.
    pub row: usize,
    /// The prompt, and then the answer so far.
    pub tokens: &'a [u32],
    /// How many of them are the prompt.
    pub prompt: usize,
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

    /// Whether it leaves the logits as they are.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Queues the changes to `logits`, which is `[rows, vocabulary]` and contiguous. The host only lists the places.
    pub fn apply(&self, stream: &Stream, logits: ViewMut, histories: &[History], stop_tokens: &[u32]) -> Result<()> {
        let (vocabulary, len) = (logits.shape()[1], logits.len());
        let mut logits = logits.reshape([len])?;
        let (mut penalized, mut banned) = (Vec::new(), Vec::new());
        let (penalty, window) = self.penalty.unwrap_or((1.0, 0));
        for history in histories {
            let place = |token: usize| (token < vocabulary).then(|| (history.row * vocabulary + token) as i64);
            penalized.extend(history.tokens.iter().rev().take(window).filter_map(|&token| place(token as usize)));
            banned.extend(self.banned(history, stop_tokens).into_iter().filter_map(place));
        }
        if let Some(places) = upload(stream, &penalized)? {
            // A token that occurs twice gets the same value twice.
            let count = places.len();
            let (mut values, mut scaled_up) = (stream.alloc::<f32>(count)?, stream.alloc::<f32>(count)?);
            let mut is_negative = stream.alloc::<u8>(count)?;
            stream.index_select(logits.as_view(), 0, &places, &mut values)?;
            stream.compare(Compare::Lt, &values, 0.0, &mut is_negative)?;
            stream.binary(Binary::Mul, &values, penalty, &mut scaled_up)?;
            stream.binary(Binary::Div, InPlace, penalty, &mut values)?;
            stream.select(&is_negative, &scaled_up, InPlace, &mut values)?;
            stream.put_along(&values, 0, &places, logits.reborrow())?;
        }
        if let Some(places) = upload(stream, &banned)? {
            let mut never = stream.alloc::<f32>(1)?;
            stream.fill(f32::NEG_INFINITY, &mut never)?;
            stream.put_along(&never, 0, &places, logits)?;
        }
        Ok(())
    }

    fn banned(&self, &History { tokens, prompt, .. }: &History, stop_tokens: &[u32]) -> Vec<usize> {
        let mut banned = self.suppressed.clone();
        if tokens.len() == prompt {
            banned.extend(&self.suppressed_first);
        }
        if tokens.len() < self.min_length.max(prompt.saturating_add(self.min_new_tokens)) {
            banned.extend(stop_tokens.iter().map(|&token| token as usize));
        }
        if let Some(size) = self.unique_ngram {
            let repeats = tokens.windows(size).filter(|ngram| tokens.ends_with(&ngram[..size - 1]));
            banned.extend(repeats.map(|ngram| ngram[size - 1] as usize));
        }
        banned
    }
}

/// Through pinned memory, since a copy from any other may make the host wait for the stream.
fn upload(stream: &Stream, places: &[i64]) -> gral::Result<Option<Buffer<i64>>> {
    if places.is_empty() {
        return Ok(None);
    }
    let (mut host, mut device) = (stream.device().pinned(places.len())?, stream.alloc(places.len())?);
    host.host_mut()?.copy_from_slice(places);
    stream.upload_async(&host, 0, &mut device)?;
    Ok(Some(device))
}

fn penalty(factor: Option<f32>, window: usize) -> Result<Option<(f32, usize)>> {
    let factor = factor.unwrap_or(1.0);
    ensure!(factor > 0.0 && factor.is_finite(), "the repetition penalty is {factor}, and must be positive");
    Ok((factor != 1.0 && window > 0).then_some((factor, window)))
}
