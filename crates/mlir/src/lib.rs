//! One shared library that takes the place of both `libmlir_cuda_runtime` and `libmlir_rocm_runtime`.
//!
//! It exports the `mgpu*` functions that MLIR's GPU lowering calls, and picks CUDA or HIP when the first is called.
//! A call that fails says so on standard error, and returns null or nothing. It has no Rust API.
//!
//! ```sh
//! cargo build --release -p gral-mlir
//! cc program.o -Ltarget/release -lgral_mlir
//! ```

mod choose;
mod cuda;
mod exports;
mod memref;
mod rocm;
mod runtime;
mod tensor_map;
