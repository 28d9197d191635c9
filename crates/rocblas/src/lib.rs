//! A safe interface to the matrix products of rocBLAS, of ROCm 6 and 7. It builds with no SDK.
//!
//! Matrices are row-major unless their [`Layout`] says otherwise. Sums are in f32 throughout, the same call gives the
//! same bits, and f32 products are TF32 only on request. [`LtHandle`] has hipBLASLt's products, with a bias and
//! GELU or of FP8.
//!
//! ```no_run
//! use gral_rocblas::{Gemm, Handle};
//! use gral_rocblas::hip::{Buffer, Context, Device, MemoryKind, Stream};
//!
//! let context = Context::primary(Device::get(0)?)?;
//! let mut handle = Handle::new(&Stream::new(&context)?)?;
//! let zeros = |len| Buffer::<f32>::new(&context, MemoryKind::Device, len);
//! let (a, b, mut c) = (zeros(2 * 4)?, zeros(4 * 3)?, zeros(2 * 3)?);
//! handle.gemm(&Gemm::new(2, 3, 4), &a, &b, &mut c)?;
//! # Ok::<(), gral_rocblas::Error>(())
//! ```

mod error;
mod gemm;
mod handle;
mod lt;
mod support;

pub use gral_common::gemm::{Gemm, Layout, RawMatrix};
pub use gral_hip as hip;
pub use gral_hip::{Error, ErrorKind, Result};
pub use gral_rocblas_sys as sys;
pub use handle::{Handle, version};
pub use lt::{Epilogue, Factors, LtHandle};
pub use support::check_support;
