//! Bindings to rocBLAS of ROCm 6 and 7. They need no SDK to build, and load the library at the first call.
//!
//! Every function returns the vendor's own result inside a `Result`, which is an `Err` if the library or the function
//! is missing.
//!
//! ```
//! match gral_rocblas_sys::LIBRARY.load() {
//!     Ok(library) => println!("found {}", library.path().display()),
//!     Err(error) => println!("{error}"),
//! }
//! ```

mod generated;
pub mod lt;

pub use generated::*;
pub use gral_loader::Error as LoadError;
use gral_loader::{Library, Sdk};

/// rocBLAS, which `GRAL_LIBROCBLAS` overrides.
pub static LIBRARY: Library = Library::new("rocBLAS", "GRAL_LIBROCBLAS")
    .linux(&["librocblas.so.5", "librocblas.so.4", "librocblas.so"])
    .windows(&["rocblas.dll"])
    .sdk(Sdk::ROCM)
    .wheels(WHEEL_FOLDERS);

const WHEEL_FOLDERS: &[&str] = &["_rocm_sdk_libraries*/lib", "_rocm_sdk_libraries*/bin", "torch/lib"];
