//! Bindings to NCCL and to RCCL, which has the same interface. They need no SDK to build, and load the library at the
//! first call.
//!
//! Every function returns the vendor's own result inside a `Result`, which is an `Err` if the library or the function
//! is missing.
//!
//! ```
//! let mut version = 0;
//! // SAFETY: `version` is a live integer.
//! match unsafe { gral_nccl_sys::NCCL.ncclGetVersion(&mut version) } {
//!     Ok(status) => println!("{status:?}: NCCL {version}"),
//!     Err(error) => println!("{error}"),
//! }
//! ```

mod generated;

use std::path::Path;

pub use generated::*;
pub use gral_loader::Error as LoadError;
use gral_loader::{Library, Sdk};

/// NVIDIA's library, which `GRAL_LIBNCCL` overrides.
pub static NCCL: Functions = Functions::new(&NCCL_LIBRARY);

/// AMD's library, which `GRAL_LIBRCCL` overrides.
pub static RCCL: Functions = Functions::new(&RCCL_LIBRARY);

static NCCL_LIBRARY: Library = Library::new("NCCL", "GRAL_LIBNCCL")
    .linux(&["libnccl.so.2"])
    .sdk(Sdk::CUDA)
    .preferring("ncclGetVersion", suits_driver)
    .wheels(&["nvidia/nccl/lib"]);

static RCCL_LIBRARY: Library = Library::new("RCCL", "GRAL_LIBRCCL")
    .linux(&["librccl.so.1", "librccl.so"])
    .sdk(Sdk::ROCM)
    .wheels(&["_rocm_sdk_libraries*/lib", "torch/lib"]);

/// The builds for CUDA 12 and 13 have the same name, and no function tells them apart. Their banner does, as in `NCCL
/// version 2.28.9+cuda13.0`, which lies a few megabytes into the file, ahead of the kernels.
#[cfg(feature = "cuda")]
fn suits_driver(path: &Path) -> bool {
    use std::fs::File;
    use std::io::Read;

    gral_cuda_sys::compatibility::driver_runs(|| {
        let mut start = Vec::new();
        File::open(path.is_absolute().then_some(path)?).ok()?.take(32 << 20).read_to_end(&mut start).ok()?;
        start.windows(7).find_map(|bytes| str::from_utf8(bytes.strip_prefix(b"+cuda")?).ok()?.parse().ok())
    })
}

/// With no driver to ask, any build will do.
#[cfg(not(feature = "cuda"))]
fn suits_driver(_: &Path) -> bool {
    true
}
