//! cuBLASLt, which comes with cuBLAS and has the products with epilogues, and those of FP8.

mod generated;

pub use generated::*;
use gral_loader::{Library, Sdk};

/// cuBLASLt, which `GRAL_LIBCUBLASLT` overrides. Load cuBLAS first: it brings the one that matches it.
pub static LIBRARY: Library = Library::new("cuBLASLt", "GRAL_LIBCUBLASLT")
    .linux(&["libcublasLt.so.13", "libcublasLt.so.12"])
    .windows(&["cublasLt64_13.dll", "cublasLt64_12.dll"])
    .sdk(Sdk::CUDA)
    .preferring("cublasLtCreate", gral_cuda_sys::compatibility::driver_runs_named)
    .wheels(crate::WHEEL_FOLDERS);
