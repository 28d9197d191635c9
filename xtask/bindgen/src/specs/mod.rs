//! One file a library.

mod clblast;
mod cublas;
mod cuda;
mod cudnn;
mod dlpack;
mod nccl;
mod nvrtc;
mod opencl;
pub mod rocm;

use anyhow::Result;
use bindgen::Builder;
use gral_xtask::download::Wheel;
use gral_xtask::wheels;

use crate::Spec;

#[rustfmt::skip]
pub const ALL: &[Spec] = &[
    cuda::SPEC,
    nvrtc::SPEC,
    cublas::SPEC,
    cublas::LT,
    cudnn::SPEC,
    nccl::SPEC,
    rocm::HIP,
    rocm::HIPRTC,
    rocm::ROCBLAS,
    rocm::HIPBLASLT,
    rocm::MIOPEN,
    opencl::SPEC,
    clblast::SPEC,
    dlpack::SPEC,
];

/// Adds the headers that `wheel` keeps in `nvidia/<folder>/include`.
fn include(builder: Builder, wheel: Wheel, folder: &str) -> Result<Builder> {
    Ok(builder.clang_arg(format!("-I{}/nvidia/{folder}/include", wheel.headers()?.display())))
}

/// Adds the headers of the CUDA runtime, which those of NVIDIA's libraries include.
fn include_cuda_runtime(builder: Builder) -> Result<Builder> {
    let wheels = [wheels::CUDA_13_RUNTIME, wheels::CUDA_13_CRT, wheels::CUDA_13_CCCL];
    wheels.into_iter().try_fold(builder, |builder, wheel| include(builder, wheel, "cu13"))
}
