//! Bindings to cuBLAS 12 and 13. They need no toolkit to build, and load the library at the first call.
//!
//! Every function returns the vendor's own result inside a `Result`, which is an `Err` if the library or the function
//! is missing.
//!
//! ```
//! match gral_cublas_sys::LIBRARY.load() {
//!     Ok(library) => println!("found {}", library.path().display()),
//!     Err(error) => println!("{error}"),
//! }
//! ```

mod generated;
pub mod lt;

pub use generated::*;
pub use gral_loader::Error as LoadError;
use gral_loader::{Library, Sdk};

/// cuBLAS, which `GRAL_LIBCUBLAS` overrides.
pub static LIBRARY: Library = Library::new("cuBLAS", "GRAL_LIBCUBLAS")
    .linux(&["libcublas.so.13", "libcublas.so.12"])
    .windows(&["cublas64_13.dll", "cublas64_12.dll"])
    .sdk(Sdk::CUDA)
    .preferring("cublasCreate_v2", gral_cuda_sys::compatibility::driver_runs_named)
    .wheels(WHEEL_FOLDERS);

const WHEEL_FOLDERS: &[&str] =
    &["nvidia/cu13/lib", "nvidia/cublas/lib", "nvidia/cu13/bin/x86_64", "nvidia/cublas/bin", "torch/lib"];
