//! The backends that come with gral. Each translates the contract to one vendor.

#[cfg(feature = "cpu")]
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod cuda_like;
#[cfg(any(feature = "cpu", feature = "gpu-kernels"))]
mod formulas;
#[cfg(feature = "gpu-kernels")]
mod gpu;
#[cfg(feature = "opencl")]
pub(crate) mod opencl;
#[cfg(feature = "rocm")]
pub(crate) mod rocm;
