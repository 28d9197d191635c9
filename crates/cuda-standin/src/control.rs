//! The test's side. The test binary has its own copy of this crate, so it asks the loaded library for the real state.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fmt::Display;

use gral_testing::{Child, IntoOutcome, Outcome, Test};

use crate::state::state;

/// The folder of the child's in which [`install`] puts [`CUDNN_FILES`], as a wheel would.
pub const CUDNN_FOLDER: &str = "nvidia/cudnn/lib";

/// cuDNN, and then the files that it needs. Each is a link to the stand-in.
pub const CUDNN_FILES: [&str; 6] = [
    "libcudnn.so.9",
    "libcudnn_graph.so.9",
    "libcudnn_heuristic.so.9",
    "libcudnn_engines_precompiled.so.9",
    "libcudnn_engines_runtime_compiled.so.9",
    "libcublasLt.so.13",
];

/// Makes the stand-in the child's driver, cuBLAS, cuDNN and NCCL.
///
/// `STANDIN_VERSION`, `STANDIN_DEVICES` and `STANDIN_MAJOR` in the child change what the driver says, and
/// `STANDIN_CUDNN_CUDA` the CUDA that cuDNN was built for.
pub fn install(child: &mut Child) -> Outcome {
    // Cargo builds a dependency's shared library beside the test binary.
    let library = std::env::current_exe()?.with_file_name(format!("{DLL_PREFIX}gral_cuda_standin{DLL_SUFFIX}"));
    for variable in ["GRAL_LIBCUDA", "GRAL_LIBCUBLAS", "GRAL_LIBCUBLASLT", "GRAL_LIBNCCL"] {
        child.env(variable, &library);
    }
    let folder = child.folder().join(CUDNN_FOLDER);
    std::fs::create_dir_all(&folder)?;
    #[cfg(unix)]
    for file in CUDNN_FILES {
        std::os::unix::fs::symlink(&library, folder.join(file))?;
    }
    child.env("GRAL_LIBCUDNN", folder);
    Ok(())
}

/// A test that runs `function` on the stand-in, and then fails if it leaked or misused anything.
pub fn test<R: IntoOutcome, F: FnOnce() -> R + Send + 'static>(function: F) -> Test {
    let name = std::any::type_name::<F>().split_once("::").map_or("", |(_, name)| name);
    let body = || -> Outcome {
        function().into_outcome()?;
        Control::get()?.audit()
    };
    Test::new(format!("stand_in::{name}"), body).isolated(install)
}

/// The switches of the stand-in that this process has loaded.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Control {
    set_fuse: fn(Option<(usize, u32)>) -> bool,
    lose: fn(u32),
    problems: fn() -> Vec<String>,
}

#[unsafe(no_mangle)]
static STANDIN_CONTROL: Control = Control {
    set_fuse: |fuse| std::mem::replace(&mut state().fuse, fuse).is_some(),
    lose: |status| state().lost = Some(status),
    problems: || {
        let mut state = state();
        state.drain_all();
        state.sweep();
        let mut problems: Vec<_> = state.live.values().map(|kind| format!("a leaked {kind}")).collect();
        problems.extend((state.retains != [0; 2]).then(|| "a leaked context".into()));
        problems.append(&mut state.misuses);
        problems
    },
};

impl Control {
    /// Finds the switches.
    pub fn get() -> Outcome<Self> {
        // Both copies come from one build of this crate, and use the system's allocator.
        Ok(unsafe { gral_cuda_sys::driver::LIBRARY.symbol("STANDIN_CONTROL")?.cast::<Self>().read() })
    }

    /// Makes the call that comes after `calls` others fail with `status`.
    pub fn fail_after(self, calls: usize, status: u32) {
        (self.set_fuse)(Some((calls, status)));
    }

    /// Makes every later call fail with `status`.
    pub fn lose_device(self, status: u32) {
        (self.lose)(status);
    }

    /// Runs all work that is queued, and fails if anything is still held or was misused.
    pub fn audit(self) -> Outcome {
        let problems = (self.problems)();
        if problems.is_empty() { Ok(()) } else { Err(problems.join(", ").into()) }
    }

    /// Runs `scenario` once for each call that it makes, with that call failing, and audits each run.
    ///
    /// A run may succeed only if the failure did no harm, as that of a release does not: so `scenario` should assert
    /// its results. Returns how many runs gave an error.
    pub fn fail_each_call<E: Display>(self, status: u32, scenario: impl Fn() -> Result<(), E>) -> Outcome<usize> {
        let mut errors = 0;
        for calls in 0.. {
            self.fail_after(calls, status);
            let outcome = scenario();
            let unspent = (self.set_fuse)(None);
            self.audit().map_err(|problems| format!("after call {calls} failed: {problems}"))?;
            if unspent {
                outcome.map_err(|error| format!("with no failure: {error}"))?;
                break;
            }
            errors += usize::from(outcome.is_err());
        }
        Ok(errors)
    }
}
