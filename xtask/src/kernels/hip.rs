//! Code objects for AMD GPUs, from the machine's hiprtc or else from the one that xtask fetches.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use gral_hip::hiprtc::{self, Program};
use gral_kernels::binary::checksum;
use gral_kernels::{Architecture, Dialect, Module, hip};
use gral_xtask::rocm;

use super::code_object::{self, Routes};
use super::{Options, run_all};

/// What `--check` compiles for: RDNA 2, which has no matrix cores, and one of each kind that has.
const CHECKED: [&str; 5] = ["gfx1030", "gfx90a", "gfx942", "gfx1100", "gfx1201"];

/// Compiles the chosen modules for each architecture. Under `--check` nothing is written.
pub fn build(options: &Options) -> Result<()> {
    let mut architectures: Vec<&str> =
        options.arch.iter().map(String::as_str).filter(|it| it.starts_with("gfx")).collect();
    if options.arch.is_empty() {
        architectures = if options.check { CHECKED.to_vec() } else { hip::ARCHITECTURES.to_vec() };
    }
    ensure!(!architectures.is_empty(), "--arch names no AMD architecture: try {}", hip::ARCHITECTURES.join(","));
    if let Err(error) = hiprtc::version() {
        ensure!(env::var_os("GRAL_LIBHIPRTC").is_none(), error);
        return again_with_fetched_compiler(options, &architectures);
    }
    let jobs_of = |name| options.modules(Architecture::of_amd(name)).map(move |module| (module, name));
    let (mut jobs, routes): (Vec<_>, _) = (architectures.iter().copied().flat_map(jobs_of).collect(), Routes::read()?);
    jobs.retain(|&(module, architecture)| !options.in_turn || has_turn(module, architecture, &routes));
    run_all(&jobs, |&(module, architecture)| {
        compile(options, module, architecture, &routes).with_context(|| format!("{} for {architecture}", module.name))
    })
}

fn has_turn(module: &Module, architecture: &str, routes: &Routes) -> bool {
    let able: Vec<_> = CHECKED.into_iter().filter(|it| module.target_for(Architecture::of_amd(it)).is_some()).collect();
    // By its name, so that a new module moves no other's turn.
    let turn = checksum(module.name.as_bytes()) as usize % able.len();
    able[turn] == architecture || code_object::is_for_matrix_cores(module) && routes.kernels_of(module).next().is_some()
}

fn compile(options: &Options, module: &Module, architecture: &str, routes: &Routes) -> Result<()> {
    let (source, folder) = (module.source(Dialect::Hip), options.folder("hip"));
    let key = hip::key("", architecture, &source);
    let path = folder.join(key.file_name());
    if !options.check && fs::read(&path).is_ok_and(|file| key.unseal(&file).is_some()) {
        return Ok(());
    }
    let flags = hip::options(architecture);
    let checks = code_object::FLAGS.into_iter().filter(|_| options.check);
    let flags: Vec<_> = flags.iter().map(String::as_str).chain(checks).collect();
    let image = Program::compile(module.name, &source, &[], &flags)?.image()?;
    for kernel in module.kernels {
        let descriptor = format!("{kernel}.kd\0");
        ensure!(image.windows(descriptor.len()).any(|it| it == descriptor.as_bytes()), "it has no kernel {kernel}");
    }
    if options.check {
        return code_object::inspect(module, &image, routes);
    }
    fs::create_dir_all(&folder)
        .and_then(|()| fs::write(&path, key.seal(&image)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("built {} for {architecture}", module.name);
    Ok(())
}

/// The fetched hiprtc opens only under the C library that came with it, and so only in a new process.
fn again_with_fetched_compiler(options: &Options, architectures: &[&str]) -> Result<()> {
    let (libraries, program) = (rocm::libraries()?, env::current_exe()?);
    // One process for each architecture, since hiprtc compiles one program at a time.
    run_all(architectures, |architecture| {
        let mut command = rocm::under_loader(&libraries, &program);
        command.env("GRAL_LIBHIPRTC", &libraries).args(["build-kernels", "--backend=hip", "--arch", architecture]);
        command
            .args(options.check.then_some("--check"))
            .args(options.in_turn.then_some("--in-turn"))
            .args(&options.filter);
        if let Some(out) = &options.out {
            command.arg("--out").arg(out);
        }
        gral_xtask::run(&mut command)
    })
}
