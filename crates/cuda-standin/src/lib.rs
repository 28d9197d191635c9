//! One shared library that stands in for the CUDA driver, cuBLAS, cuBLASLt, cuDNN and NCCL, for tests only.
//!
//! It has two devices, whose memory is the host's. Kernels and convolutions compute nothing. Work runs as late as
//! ordering allows, so that a missing wait gives wrong data. It counts handles, notes each misuse, and can fail any
//! one call. A test reaches it through [`test()`] and [`Control`].

// The exports have the vendors' names and conditions.
#![allow(non_snake_case, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, clippy::too_many_arguments)]
#![allow(unsafe_op_in_unsafe_fn)]

mod blas;
mod control;
mod dnn;
mod driver;
mod lt;
mod nccl;
mod state;

pub use control::{CUDNN_FILES, CUDNN_FOLDER, Control, install, test};
