//! PTX, from the oldest NVRTC that gral supports: a driver loads no PTX from a compiler newer than itself.

use std::ffi::{CStr, CString};
use std::fs;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, bail, ensure};
use diffy::DiffOptions;
use gral_cuda_sys::nvrtc::{self, nvrtcProgram, nvrtcResult};
use gral_kernels::binary::{checksum, ptx_heading};
use gral_kernels::{Dialect, MODULES, Module, Target};
use gral_xtask::{root, wheels::CUDA_12_NVRTC};

use super::{Options, run_all, stored};

/// The prelude defines more helpers than any one module calls.
const UNUSED_IS_FINE: &str = "--diag-suppress=177";

/// One file of PTX.
struct Job {
    module: &'static Module,
    path: PathBuf,
    /// The PTX for the module's first target.
    first: PathBuf,
    source: String,
    flags: [String; 3],
}

impl Job {
    fn new(module: &'static Module, target: Target, folder: &Path) -> Option<Self> {
        let (suffix, name) = target.cuda_suffix().zip(target.ptx_file_name(module.name))?;
        let flags = [format!("--gpu-architecture=compute_{suffix}"), "--std=c++17".into(), UNUSED_IS_FINE.into()];
        let first = folder.join(module.targets.iter().find_map(|target| target.ptx_file_name(module.name))?);
        Some(Self { module, path: folder.join(name), first, source: module.source(Dialect::Cuda), flags })
    }

    /// The first line of a file with this code. Its hashes tell a changed source, and an edit by hand.
    fn stamp(&self, code: &str) -> String {
        let inputs = [CUDA_12_NVRTC.version, &self.flags.join(" "), &self.source].join("\n");
        let [inputs, code] = [&inputs, code].map(|text| checksum(text.as_bytes()));
        format!("{}, inputs {inputs:016x}, code {code:016x}", ptx_heading(self.module.interface))
    }

    fn is_fresh(&self) -> bool {
        let text = stored::read(&self.path, &self.first).unwrap_or_default();
        text.split_once('\n').is_some_and(|(stamp, code)| stamp == self.stamp(code))
    }

    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    fn run(&self) -> Result<()> {
        let code = compact(&compile(self)?);
        fs::write(&self.path, format!("{}\n{code}", self.stamp(&code)))?;
        eprintln!("built {}", self.name());
        Ok(())
    }

    /// Keeps the PTX that has just been written either whole or as a patch, whichever is much the smaller.
    fn store(&self) -> Result<()> {
        let (first, text) = (fs::read_to_string(&self.first)?, fs::read_to_string(&self.path)?);
        let patch = DiffOptions::new().set_context_len(0).create_patch(&first, &text).to_string();
        let patch_path = stored::patch_path(&self.path);
        fs::write(&patch_path, &patch)?;
        Ok(fs::remove_file(if self.path != self.first && 2 * patch.len() < text.len() {
            &self.path
        } else {
            &patch_path
        })?)
    }
}

/// PTX without its comments, its spacing, and the constants of `nv::target` that NVRTC adds and no kernel reads.
fn compact(ptx: &str) -> String {
    let lines = ptx.lines().filter(|line| !(line.starts_with(".global") && line.contains("2nv6target")));
    let words = lines.map(|line| line.split("//").next().unwrap_or_default().split_whitespace().collect::<Vec<_>>());
    words.filter(|words| !words.is_empty()).map(|words| words.join(" ").replace(", ", ",") + "\n").collect()
}

/// Builds the chosen modules that are stale, or checks that none is.
pub fn build(options: &Options) -> Result<()> {
    let folder = &if options.out.is_some() { options.folder("cuda") } else { root().join("kernels/ptx") };
    let names = || options.arch.iter().map(|name| name.trim_start_matches("sm_").trim_start_matches("compute_"));
    let is_wanted =
        |target: &&Target| options.arch.is_empty() || names().any(|it| target.cuda_suffix().as_deref() == Some(it));
    let mut jobs = Vec::new();
    for module in MODULES.iter().filter(|module| options.matches(module)) {
        jobs.extend(module.targets.iter().filter(is_wanted).filter_map(|&target| Job::new(module, target, folder)));
    }
    ensure!(!jobs.is_empty(), "no chosen module has PTX for {}: try 75 or 90", options.arch.join(" or "));

    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    if options.out.is_none() {
        remove_orphans(folder, options.check)?;
    }
    jobs.retain(|job| !job.is_fresh());
    let Some(stale) = jobs.first() else { return Ok(()) };
    ensure!(!options.check, "{} and {} more are stale: run `cargo xtask build-kernels`", stale.name(), jobs.len() - 1);
    let libraries = CUDA_12_NVRTC.unpack()?.join("nvidia/cuda_nvrtc/lib");
    // SAFETY: no other thread is at work: the pool's are idle between calls of `run_all`.
    unsafe { std::env::set_var("GRAL_LIBNVRTC", libraries) };
    run_all(&jobs, |job| job.run().with_context(|| job.name()))?;
    if options.out.is_some() { Ok(()) } else { run_all(&jobs, Job::store) }
}

/// Deals with the PTX of modules that no family declares.
fn remove_orphans(folder: &Path, check: bool) -> Result<()> {
    let files_of =
        |module: &'static Module| module.targets.iter().filter_map(|target| target.ptx_file_name(module.name));
    let known: Vec<_> = MODULES.iter().flat_map(files_of).collect();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !known.contains(&name.replace(".patch", ".ptx")) {
            ensure!(!check, "{name} belongs to no module: run `cargo xtask build-kernels`");
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// NVRTC's PTX for a job.
fn compile(job: &Job) -> Result<String> {
    let (source, name) = (CString::new(&*job.source)?, CString::new(job.module.name)?);
    let flags = job.flags.iter().map(|flag| CString::new(&**flag)).collect::<Result<Vec<_>, _>>()?;
    let flags: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
    let mut program: nvrtcProgram = null_mut();
    let (mut log_bytes, mut ptx_bytes) = (0, 0);
    // SAFETY: every string ends in NUL and outlives the calls, and each buffer has the size that NVRTC asked for.
    let (status, log, ptx) = unsafe {
        let created = nvrtc::nvrtcCreateProgram(&mut program, source.as_ptr(), name.as_ptr(), 0, null(), null())?;
        ensure!(created == nvrtcResult::NVRTC_SUCCESS, "nvrtcCreateProgram gave {created:?}");
        let status = nvrtc::nvrtcCompileProgram(program, flags.len() as i32, flags.as_ptr())?;
        // A getter that fails leaves its text empty, which is caught below.
        let _ = nvrtc::nvrtcGetProgramLogSize(program, &mut log_bytes)?;
        let _ = nvrtc::nvrtcGetPTXSize(program, &mut ptx_bytes)?;
        let (mut log, mut ptx) = (vec![0u8; log_bytes + 1], vec![0u8; ptx_bytes + 1]);
        let _ = nvrtc::nvrtcGetProgramLog(program, log.as_mut_ptr().cast())?;
        let _ = nvrtc::nvrtcGetPTX(program, ptx.as_mut_ptr().cast())?;
        let _ = nvrtc::nvrtcDestroyProgram(&mut program)?;
        (status, log, ptx)
    };
    let (log, ptx) = (CStr::from_bytes_until_nul(&log)?.to_string_lossy(), CStr::from_bytes_until_nul(&ptx)?.to_str()?);
    if status != nvrtcResult::NVRTC_SUCCESS || ptx.is_empty() {
        bail!("NVRTC gave {status:?}\n{log}");
    }
    Ok(ptx.to_owned())
}
