//! The parts of the CUDA and ROCm wrappers that call no vendor's function, so that each is written once.
//!
//! Use the wrappers, which export what they need from here. This crate promises no Rust API beyond that.
//!
//! Buffers come as macros and not as generics, so that each wrapper has plain types and methods of its own.
//!
//! ```
//! use gral_common::gemm::{Gemm, check};
//!
//! // The third slice is one element short of two rows of three.
//! assert!(check(&Gemm::new(2, 3, 4), [8, 12, 5]).is_err());
//! ```

mod argument;
mod buffer;
pub mod callback;
mod copy;
mod error;
mod float;
pub mod gemm;
pub mod lt;
mod strings;

#[doc(hidden)]
pub use bytemuck::Pod;
pub use error::{Error, ErrorKind, Result, text};
pub use float::{Float, FloatType};
pub use half::{bf16, f16};
pub use strings::Strings;
