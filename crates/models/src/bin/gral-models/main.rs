//! Runs language models, ResNet and BERT on any device that gral has.

#![forbid(unsafe_code)]
// They panic when their stream is closed or full.
#![deny(clippy::print_stdout, clippy::print_stderr)]

/// Like `eprintln!`, but goes on if standard error is closed or full, when there is no one left to tell.
macro_rules! note {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($format)*);
    }};
}

mod bench;
mod classify;
mod embed;
mod generate;
mod prompts;
mod train;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use gral::{DType, Device};
use gral_models::budget::Metered;
use gral_models::decoder::{Decoder, Precision};
use gral_models::engine::{MAX_CHUNK, Options};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

/// Runs language models, ResNet and BERT on any device that gral has.
#[derive(Parser)]
#[command(name = "gral-models", version)]
struct Arguments {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Common {
    /// cpu, cuda:0, rocm:0, opencl:0, or a backend's name alone [default: GRAL_DEVICE, or else the best device]
    #[arg(long, global = true)]
    device: Option<String>,
    /// Print one JSON value
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Answer a prompt, or many at once, with a language model
    Generate(generate::Arguments),
    /// Name what a picture shows, with a ResNet
    Classify(classify::Arguments),
    /// Turn texts into vectors, with a BERT model
    Embed(embed::Arguments),
    /// Measure how many tokens a second a language model reads and writes
    Bench(bench::Arguments),
    /// Fine-tune GPT-2 on a text file
    Train(train::Arguments),
}

#[derive(Clone, Copy, ValueEnum)]
enum PrecisionArgument {
    /// All arithmetic and the cache are f32
    Exact,
    /// The cache is f16, and products may round their inputs
    Fast,
}

impl From<PrecisionArgument> for Precision {
    fn from(argument: PrecisionArgument) -> Self {
        match argument {
            PrecisionArgument::Exact => Self::Exact,
            PrecisionArgument::Fast => Self::Fast,
        }
    }
}

#[derive(Args)]
struct EngineArguments {
    /// The type of the keys and values [default: by --precision]
    #[arg(long)]
    cache: Option<CacheArgument>,
    /// The most tokens in a step [default: 2048, or 512 on a CPU]
    #[arg(long, value_parser = count_up_to(MAX_CHUNK))]
    chunk: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum CacheArgument {
    F32,
    F16,
    Fp8,
}

impl EngineArguments {
    fn options(&self, model: &Decoder, device: &Device, sequences: usize, length: usize) -> Options {
        let usual = Options::new(model, device, sequences, length);
        let cache = self.cache.map_or(usual.cache, |cache| match cache {
            CacheArgument::F32 => DType::F32,
            CacheArgument::F16 => DType::F16,
            CacheArgument::Fp8 => DType::F8E4M3,
        });
        Options { cache, chunk: self.chunk.unwrap_or(usual.chunk), ..usual }
    }
}

fn count_up_to(most: usize) -> RangedU64ValueParser<usize> {
    (1..=most as u64).into()
}

impl Common {
    fn open_device(&self) -> Result<Device> {
        Ok(self.device.as_deref().map_or_else(Device::best, Device::open)?)
    }
}

/// Unlike `print!`, this shows the text at once, and does not panic if the reader has gone.
fn show(text: impl std::fmt::Display) -> Result<()> {
    let mut output = io::stdout().lock();
    write!(output, "{text}")?;
    Ok(output.flush()?)
}

fn show_line(text: impl std::fmt::Display) -> Result<()> {
    show(format_args!("{text}\n"))
}

/// Damaged weights would otherwise give an answer that looks like any other.
fn check_finite(values: &[f32]) -> Result<()> {
    ensure!(values.iter().all(|value| value.is_finite()), "the model's output is not finite: check its weights");
    Ok(())
}

fn main() -> ExitCode {
    let filter: Targets = std::env::var("RUST_LOG").ok().and_then(|text| text.parse().ok()).unwrap_or_default();
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(filter)
        .init();
    let Arguments { common, command } = Arguments::parse();
    let result = match command {
        Command::Generate(arguments) => generate::run(&common, &arguments),
        Command::Classify(arguments) => classify::run(&common, &arguments),
        Command::Embed(arguments) => embed::run(&common, &arguments),
        Command::Bench(arguments) => bench::run(&common, &arguments),
        Command::Train(arguments) => train::run(&common, &arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has had all that it wanted.
        Err(error) if error.chain().len() == 1 && error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            note!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}
