//! `build-kernels`: compiles the kernels' modules, with no GPU. Each backend has a file.

mod code_object;
mod cuda;
mod hip;
mod opencl;
#[path = "../../../kernels/build/stored.rs"]
mod stored;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use gral_kernels::{Architecture, MODULES, Module};
use gral_xtask::root;
use rayon::prelude::*;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Backend {
    Cuda,
    Hip,
    Opencl,
}

/// The task's arguments.
#[derive(clap::Args)]
pub struct Options {
    /// The backends to compile for.
    #[arg(long, value_delimiter = ',', default_value = "cuda")]
    backend: Vec<Backend>,
    /// Only these architectures, such as `90` or `gfx942`.
    #[arg(long, value_delimiter = ',')]
    arch: Vec<String>,
    /// Write nothing. Fail if the committed PTX is stale, if a kernel does not compile for another backend, or if an
    /// AMD code object on a model's route has a fault, such as spills.
    #[arg(long)]
    check: bool,
    /// Compile each module for just one of AMD's architectures, in turn. Those of models on matrix cores get all.
    #[arg(long, requires = "check")]
    in_turn: bool,
    /// Write here, for GRAL_KERNEL_DIR. Without it PTX goes to kernels/ptx, and the rest to target/kernels.
    #[arg(long, conflicts_with = "check")]
    out: Option<PathBuf>,
    /// Only the modules whose names contain this.
    filter: Option<String>,
}

impl Options {
    /// The chosen modules that such a device runs.
    fn modules(&self, device: Architecture) -> impl Iterator<Item = &'static Module> {
        MODULES.iter().filter(move |module| module.target_for(device).is_some() && self.matches(module))
    }

    fn matches(&self, module: &Module) -> bool {
        self.filter.as_ref().is_none_or(|filter| module.name.contains(filter))
    }

    /// Where a backend's files go, which is also where gral looks under GRAL_KERNEL_DIR.
    fn folder(&self, backend: &str) -> PathBuf {
        self.out.clone().unwrap_or_else(|| root().join("target/kernels")).join(backend)
    }
}

/// Runs the task.
pub fn run(options: &Options) -> Result<()> {
    let filter = options.filter.as_deref().unwrap_or_default();
    ensure!(MODULES.iter().any(|module| options.matches(module)), "no module's name contains `{filter}`");
    options.backend.iter().try_for_each(|backend| match backend {
        Backend::Cuda => cuda::build(options),
        Backend::Hip => hip::build(options),
        Backend::Opencl => opencl::build(options),
    })
}

/// Runs every job, on all cores, and reports each failure rather than only the first.
fn run_all<Job: Sync>(jobs: &[Job], run: impl Fn(&Job) -> Result<()> + Send + Sync) -> Result<()> {
    let errors: Vec<_> = jobs.par_iter().with_max_len(1).filter_map(|job| run(job).err()).collect();
    for error in &errors {
        eprintln!("{error:#}");
    }
    ensure!(errors.is_empty(), "{} of {} files failed", errors.len(), jobs.len());
    Ok(())
}
