//! `gral-models train`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gral::Device;
use gral_models::files::{Folder, Source};
use gral_models::text::Tokenizer;
use gral_models::train::{Config, Corpus, Output, Parameters, Ranks, Recipe, Trainer};
use gral_models::weights::Weights;
use indicatif::HumanDuration;

use crate::{Common, show_line};

const MAX_STEP_TOKENS: usize = 1 << 24;
const RANDOM_STEPS: usize = 20;
/// The least time between two lines of progress.
const QUIET: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// The text file to learn from
    #[arg(required_unless_present = "random")]
    text: Option<PathBuf>,
    /// The folder to save the model in
    #[arg(long, value_name = "FOLDER", required_unless_present = "random")]
    output: Option<PathBuf>,
    /// A folder or a hub id, of a GPT-2 model
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,
    /// Only measure: train GPT-2 small from random weights on random tokens, and save nothing
    #[arg(long, conflicts_with_all = ["text", "output", "model", "save_every"])]
    random: bool,
    /// Sequences in a step, over all ranks
    #[arg(long, default_value = "8")]
    batch: NonZeroUsize,
    /// Tokens in a sequence [default: the model's context]
    #[arg(long)]
    length: Option<NonZeroUsize>,
    /// [default: enough for as many tokens as the text has, or 20 with --random]
    #[arg(long)]
    steps: Option<NonZeroUsize>,
    /// At the first step, from which it falls evenly to 0
    #[arg(long, default_value_t = 5e-5, value_parser = fraction)]
    learning_rate: f32,
    /// Of the matrices
    #[arg(long, default_value_t = 0.01, value_parser = fraction)]
    weight_decay: f32,
    /// The rate, for the embeddings and each layer's two outputs [default: the model's, or 0 with --random]
    #[arg(long, value_parser = fraction)]
    dropout: Option<f32>,
    /// Chooses the sequences and the dropout masks
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Save after every so many steps, as well as after the last
    #[arg(long, value_name = "STEPS", default_value = "1000")]
    save_every: NonZeroUsize,
}

fn fraction(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..1.0).contains(value)).ok_or("it must be a number from 0 to below 1")
}

#[derive(serde::Serialize)]
struct Report<'a> {
    device: &'a str,
    losses: Vec<f32>,
    step_millis: f64,
    device_bytes: Option<u64>,
}

fn folder_of(source: Option<&Source>) -> Option<&Folder> {
    if let Some(Source::Folder(folder)) = source { Some(folder) } else { None }
}

/// Reads all that may be wrong before the device has any work.
fn plan(arguments: &Arguments, source: Option<&Source>) -> Result<(Config, Corpus, Recipe)> {
    let &Arguments { learning_rate, weight_decay, seed, .. } = arguments;
    let mut config = folder_of(source).map_or(Ok(Config::default()), Config::read)?;
    if let Some(rate) = arguments.dropout.or(arguments.random.then_some(0.0)) {
        (config.embedding_dropout, config.residual_dropout) = (rate, rate);
    }
    let (batch, length) = (arguments.batch.get(), arguments.length.map_or(config.positions, usize::from));
    ensure!(length <= config.positions, "--length is {length}, and the model's context is {}", config.positions);
    let tokens = batch.saturating_mul(length);
    ensure!(tokens <= MAX_STEP_TOKENS, "--batch times --length is over the limit of {MAX_STEP_TOKENS}");

    let (corpus, steps) = match arguments.text.as_ref().zip(source) {
        Some((path, source)) => {
            // The tokenizer's own error would suggest a flag that this command lacks.
            folder_of(Some(source)).map(|folder| folder.file("tokenizer.json")).transpose()?;
            let tokenizer = Tokenizer::open(source)?;
            let corpus = Corpus::read(path, &tokenizer, config.vocabulary)?;
            let (count, path) = (corpus.tokens().len(), path.display());
            ensure!(count > length, "{path} has {count} tokens, and needs more than --length, which is {length}");
            (corpus, count.div_ceil(tokens))
        }
        None => (Corpus::random(tokens + 1, config.vocabulary, seed), RANDOM_STEPS),
    };
    let steps = arguments.steps.map_or(steps, usize::from);
    Ok((config, corpus, Recipe { batch, length, steps, learning_rate, weight_decay, seed }))
}

pub fn run(common: &Common, arguments: &Arguments) -> Result<()> {
    let ranks = Ranks::from_env()?;
    ensure!(
        arguments.batch.get().is_multiple_of(ranks.size),
        "--batch must be a multiple of WORLD_SIZE, which is {}",
        ranks.size
    );
    let mut device = common.open_device()?;
    if ranks.local > 0 && !common.device.as_ref().is_some_and(|id| id.contains(':')) {
        device =
            Device::open(&format!("{}:{}", device.backend(), ranks.local)).context("LOCAL_RANK names no device")?;
    }
    let source =
        (!arguments.random).then(|| Source::open(&arguments.model)?.into_folder().map(Source::Folder)).transpose()?;
    let (config, corpus, recipe) = plan(arguments, source.as_ref())?;
    let folder = folder_of(source.as_ref());

    let stream = device.stream()?;
    // The host's free memory moves with everything else that it runs.
    let free_before = device.free_memory()?.filter(|_| !device.properties().shares_host_memory);
    let parameters = match folder {
        Some(folder) => Parameters::load(&stream, config, &Weights::from_folder(folder)?)?,
        None => Parameters::random(&stream, config, recipe.seed)?,
    };
    let output = arguments.output.as_ref().zip(folder).filter(|_| ranks.rank == 0);
    let output = output.map(|(path, folder)| Output::create(path, folder)).transpose()?;
    let communicator = ranks.join(&device)?;
    let mut trainer = Trainer::new(&stream, parameters, recipe, communicator.as_ref())?;

    let (mut losses, mut times, mut shown) = (Vec::new(), Vec::new(), Instant::now());
    for step in 1..=recipe.steps {
        let start = Instant::now();
        let loss = trainer.step(&corpus, step - 1)?;
        let (time, steps) = (start.elapsed(), recipe.steps);
        if ranks.rank == 0 && (step == 1 || step == steps) {
            note!("step {step} of {steps}: loss {loss:.4}");
        } else if ranks.rank == 0 && shown.elapsed() >= QUIET {
            let left = Duration::try_from_secs_f64(time.as_secs_f64() * (steps - step) as f64).unwrap_or_default();
            note!("step {step} of {steps}: loss {loss:.4}, {} left", HumanDuration(left));
            shown = Instant::now();
        }
        losses.push(loss);
        times.push(time);
        if let Some(output) = output.as_ref().filter(|_| step == steps || step % arguments.save_every == 0) {
            output.save(&stream, trainer.parameters())?;
            note!("saved step {step}");
        }
    }
    if ranks.rank > 0 {
        return Ok(());
    }

    // The first step also loads the kernels, which the median leaves out.
    times.sort();
    let step_millis = times[(times.len() - 1) / 2].as_secs_f64() * 1e3;
    let device_bytes = free_before.zip(device.free_memory()?).map(|(before, after)| before.saturating_sub(after));
    if common.json {
        return show_line(serde_json::to_string(&Report { device: device.id(), losses, step_millis, device_bytes })?);
    }
    let memory = device_bytes.map_or(String::new(), |bytes| format!(", {} MiB in use", bytes >> 20));
    let (first, last) = (losses[0], losses[losses.len() - 1]);
    show_line(format_args!("{}: loss from {first:.4} to {last:.4}, {step_millis:.1} ms a step{memory}", device.id()))
}
