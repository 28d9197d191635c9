//! The `gral` program: lists devices, checks them and times them.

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
mod check;
mod devices;
mod output;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gral::Device;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

type Outcome<T = ExitCode> = Result<T, Box<dyn std::error::Error>>;

/// Arguments that parse, but ask for nothing that can be done.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(&'static str);

/// Lists, checks and times the devices that gral can use
#[derive(Parser)]
#[command(name = "gral", version, after_help = "Exit status: 0 fine, 1 failed, 2 wrong usage.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// cpu, cuda:0, rocm:0, opencl:0, or a backend's name alone [default: GRAL_DEVICE, or the best device]
    #[arg(long, short, global = true)]
    device: Option<String>,
    /// Print one JSON value on standard output
    #[arg(long, global = true)]
    json: bool,
    /// Load a backend from a shared library, or from each in a folder
    #[arg(long, global = true, value_name = "PATH")]
    plugin: Vec<PathBuf>,
    /// Load the installed backends. Setting GRAL_BACKEND_PATH implies this
    #[arg(long, global = true)]
    installed_plugins: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the devices with their libraries, and say why each absent backend is absent
    Devices,
    /// Check a device's answers against the built-in suite, or against case files
    Check(check::Arguments),
    /// Time ops on a device, as shares of its copy rate. Each result is checked first
    Bench(bench::Arguments),
    /// Write one file to share, with the devices, their check and the times of real models' ops, and nothing personal
    Report(report::Arguments),
}

impl Common {
    fn load_plugins(&self) -> gral::Result<()> {
        // SAFETY: whoever runs the program has asked for this code to run.
        unsafe {
            if self.installed_plugins || std::env::var_os("GRAL_BACKEND_PATH").is_some() {
                gral::plugin::load_installed_backends()?;
            }
            self.plugin.iter().try_for_each(|path| gral::plugin::load_backend(path, false).map(drop))
        }
    }

    fn open(&self) -> gral::Result<Device> {
        self.device.as_deref().map_or_else(Device::best, Device::open)
    }
}

fn main() -> ExitCode {
    let filter: Targets = std::env::var("RUST_LOG").ok().and_then(|text| text.parse().ok()).unwrap_or_default();
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(filter)
        .init();
    let Arguments { command, common } = Arguments::parse();
    let outcome = common.load_plugins().map_err(Into::into).and_then(|()| match &command {
        Command::Devices => devices::run(&common),
        Command::Check(arguments) => check::run(&common, arguments),
        Command::Bench(arguments) => bench::run(&common, arguments),
        Command::Report(arguments) => report::run(&common, arguments),
    });
    outcome.unwrap_or_else(|error| {
        note!("error: {error}");
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}
