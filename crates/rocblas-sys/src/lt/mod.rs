//! hipBLASLt of ROCm 7, which has the products with epilogues, and those of FP8. That of ROCm 6 numbers its
//! attributes differently.

mod generated;

pub use generated::*;
use gral_loader::{Library, Sdk};

/// hipBLASLt, which `GRAL_LIBHIPBLASLT` overrides.
pub static LIBRARY: Library = Library::new("hipBLASLt", "GRAL_LIBHIPBLASLT")
    .linux(&["libhipblaslt.so.1"])
    .sdk(Sdk::ROCM)
    .wheels(crate::WHEEL_FOLDERS);
