//! `gral-models bench`. As llama-bench does, it warms up, and gives the mean rate of several runs by the host's clock.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gral_models::decoder::{Checkpoint, Decoder, Generation};
use gral_models::engine::{Engine, Event, MAX_SEQUENCES, Options, PAGE_SIZE, Request};
use gral_models::files::Source;
use serde_json::json;

use crate::{Common, EngineArguments, PrecisionArgument, count_up_to, show_line};

/// A measurement starts no further run once it has taken this long.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_RUNS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, a GGUF file or a hub id
    #[arg(long)]
    model: String,
    /// Tokens in the prompt, which is read alone; 0 skips that measurement
    #[arg(long, default_value_t = 512)]
    prompt: usize,
    /// Tokens to decode for each sequence; 0 skips that measurement
    #[arg(long, default_value_t = 128)]
    tokens: usize,
    /// Tokens of each sequence that are in the cache before either measurement
    #[arg(long, default_value_t = 0)]
    depth: usize,
    /// Sequences that decode together
    #[arg(long, default_value_t = 1, value_parser = count_up_to(MAX_SEQUENCES))]
    batch: usize,
    /// How much may be rounded
    #[arg(long, default_value = "fast")]
    precision: PrecisionArgument,
    #[command(flatten)]
    engine: EngineArguments,
}

pub fn run(common: &Common, arguments: &Arguments) -> Result<()> {
    let &Arguments { prompt, tokens, depth, batch, .. } = arguments;
    let device = common.open_device()?;
    let stream = device.stream()?;
    let started = Instant::now();
    let checkpoint = Checkpoint::open(&Source::open(&arguments.model)?)?;
    let length = depth.saturating_add(prompt.max(tokens)).max(1);
    checkpoint.config().check_fits(length).context("--depth with --prompt or --tokens is too long")?;

    // The host's free memory moves with everything else that it runs.
    let free_before = device.free_memory()?.filter(|_| !device.properties().shares_host_memory);
    let model = Decoder::upload(&stream, &checkpoint, arguments.precision.into())?;
    drop(checkpoint);
    let load_seconds = started.elapsed().as_secs_f64();
    let options = Options {
        pages: length.div_ceil(PAGE_SIZE).max(batch * (depth + tokens).div_ceil(PAGE_SIZE)),
        stop_tokens: Vec::new(),
        generation: Generation::default(),
        ..arguments.engine.options(&model, &device, batch, length)
    };
    let engine = Engine::new(&model, &stream, options)?;
    let mut timer = Timer { engine, vocabulary: model.config().vocabulary, depth, last_tokens: HashSet::new() };
    if depth > 0 {
        timer.engine.randomize_cache()?;
        stream.synchronize()?;
    }

    let reading = Work { sequences: 1, prompt, answer: 1 };
    let prefill = (prompt > 0).then(|| timer.rate(prompt, reading, reading)).transpose()?;
    let decoding = Work { sequences: batch, prompt: 1, answer: tokens };
    let decode =
        (tokens > 0).then(|| timer.rate(batch * tokens, Work { answer: 1, ..decoding }, decoding)).transpose()?;
    let device_bytes = free_before.zip(device.free_memory()?).map(|(before, after)| before.saturating_sub(after));
    let distinct = timer.last_tokens.len();
    if tokens > 0 && 2 * distinct < batch && model.config().layers.iter().any(|layer| layer.experts.is_some()) {
        note!(
            "note: the {batch} sequences ended on only {distinct} different tokens, so they may share more experts than real texts do"
        );
    }

    if common.json {
        return show_line(json!({
            "device": device.id(),
            "prefill_per_second": prefill,
            "decode_per_second": decode,
            "load_seconds": load_seconds,
            "device_bytes": device_bytes,
        }));
    }
    let memory = device_bytes.map_or(String::new(), |bytes| format!(", {} MiB in use", bytes >> 20));
    show_line(format_args!("{} ({}): loaded in {load_seconds:.1} s{memory}", device.id(), device.properties().name))?;
    let decoded = if batch > 1 { format!("{batch} × {tokens}") } else { tokens.to_string() };
    for (name, count, rate) in [("prefill", prompt.to_string(), prefill), ("decode", decoded, decode)] {
        if let Some(rate) = rate {
            show_line(format_args!("{name:<7} {count:>6} tokens at depth {depth}: {rate:>10.1} a second"))?;
        }
    }
    Ok(())
}

/// Some sequences that each read `prompt` tokens past the depth, and choose `answer` more.
#[derive(Clone, Copy)]
struct Work {
    sequences: usize,
    prompt: usize,
    answer: usize,
}

struct Timer<'a> {
    engine: Engine<'a>,
    vocabulary: usize,
    depth: usize,
    /// Those that the last run's sequences ended on.
    last_tokens: HashSet<u32>,
}

impl Timer<'_> {
    /// The rate at which `work` does its `tokens`.
    fn rate(&mut self, tokens: usize, warm_up: Work, work: Work) -> Result<f64> {
        self.time(warm_up)?;
        let mut runs = Vec::new();
        while runs.len() < MAX_RUNS && runs.iter().sum::<Duration>() < PATIENCE {
            runs.push(self.time(work)?);
        }
        Ok(runs.iter().map(|run| tokens as f64 / run.as_secs_f64()).sum::<f64>() / runs.len() as f64)
    }

    fn time(&mut self, work: Work) -> Result<Duration> {
        let length = self.depth + work.prompt;
        for sequence in 0..work.sequences {
            // A large prime spreads the tokens over the vocabulary.
            let token = |index| ((sequence + index) * 1_000_003 % self.vocabulary) as u32;
            let request = Request::greedy(&(0..length).map(token).collect::<Vec<_>>(), work.answer);
            self.engine.submit_at_depth(request, self.depth)?;
        }
        self.last_tokens.clear();
        let start = Instant::now();
        while !self.engine.is_idle() {
            for (_, event) in self.engine.step()? {
                match event {
                    Event::Token(_) => {}
                    Event::Last(token) => _ = self.last_tokens.insert(token),
                    Event::Failed(error) => return Err(error),
                }
            }
        }
        Ok(start.elapsed())
    }
}
