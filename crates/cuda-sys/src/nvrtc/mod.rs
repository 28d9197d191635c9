//! NVRTC, the run-time compiler.

mod generated;

pub use generated::*;
use gral_loader::{Library, Sdk};

/// NVRTC, which `GRAL_LIBNVRTC` overrides.
pub static LIBRARY: Library = Library::new("NVRTC", "GRAL_LIBNVRTC")
    .linux(&["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"])
    .windows(&["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"])
    .sdk(Sdk::CUDA)
    .preferring("nvrtcVersion", crate::compatibility::driver_runs_named)
    .wheels(&[
        "nvidia/cu13/lib",
        "nvidia/cuda_nvrtc/lib",
        "nvidia/cu13/bin/x86_64",
        "nvidia/cuda_nvrtc/bin",
        "torch/lib",
    ])
    // NVRTC opens its built-ins by name, and fails to compile if the system does not search their folder.
    .companions(&["libnvrtc-builtins.so.", "nvrtc-builtins64_"]);
