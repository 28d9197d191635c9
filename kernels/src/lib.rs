//! The device kernels of gral: their sources, the PTX built from them, and the Rust side of their parameters.
//!
//! This crate serves `gral` and its build tasks, and promises no stable Rust API.
//!
//! The build script reads each family's `variants.rs`, `params.h` and entry points. [`families`] then has a module for
//! each, with its structs, enums and constants, an `Args` struct for each kernel, and the kernels of each variant.
//!
//! ```
//! use gral_kernels::Dialect;
//! use gral_kernels::families::copy::transpose::TRANSPOSE;
//!
//! assert!(TRANSPOSE.entry.module.source(Dialect::OpenCl).contains("__kernel"));
//! ```
//!
//! A launch that leaves out a parameter, or misnames it, does not compile:
//!
//! ```compile_fail,E0063
//! use gral_kernels::Buffer;
//! use gral_kernels::families::random::DrawArgs;
//!
//! let _ = DrawArgs { y: Buffer(None), offset: Buffer(None), seed: 0 };
//! ```

pub mod binary;
pub mod hip;
mod kernel;
mod module;
#[cfg(feature = "ptx")]
pub mod ptx;
mod tables;
mod target;

/// The kernels' own sources have the comments.
#[allow(missing_docs, unused_imports, unused_parens, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    use crate::Module;
    use crate::Target::*;

    include!(concat!(env!("OUT_DIR"), "/generated.rs"));
}

use std::path::PathBuf;

pub use generated::{MODULES, Numbers, families, shared};
pub use kernel::{Address, Arg, Args, Buffer, Entry, Kernel, Product};
pub use module::Module;
pub use target::{Architecture, Dialect, Target};

/// The environment variable that points gral at the output folder of `cargo xtask build-kernels`.
pub const DIRECTORY_VARIABLE: &str = "GRAL_KERNEL_DIR";

/// The folder that [`DIRECTORY_VARIABLE`] names. Each backend has a folder in it: `cuda`, `hip` and `opencl`.
pub fn prebuilt_directory() -> Option<PathBuf> {
    std::env::var_os(DIRECTORY_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}
