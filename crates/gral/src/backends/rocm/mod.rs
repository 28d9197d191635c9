//! The adapter for AMD GPUs. It needs HIP, and hiprtc unless the kernels are prebuilt. It loads rocBLAS and MIOpen when
//! an op first wants them.

#![allow(clippy::duplicate_mod, reason = "the files of `cuda_like` are compiled once for each adapter")]

#[path = "../cuda_like/blas.rs"]
mod blas;
#[path = "../cuda_like/collective.rs"]
mod collective;
mod custom;
mod device;
mod dnn;
#[path = "../cuda_like/handles.rs"]
mod handles;
#[path = "../cuda_like/interop.rs"]
mod interop;
mod kernels;
#[path = "../cuda_like/runtime.rs"]
mod runtime;
#[path = "../cuda_like/stream.rs"]
mod stream;

use {gral_hip as api, gral_miopen as dnn_api, gral_rocblas as blas_api};

pub(crate) use self::runtime::Vendor;

const NAME: &str = "rocm";
/// The libraries for products, for convolutions, and for products with an epilogue.
const LIBRARIES: [&str; 3] = ["rocBLAS", "MIOpen", "hipBLASLt"];
/// hipBLASLt's counters and MIOpen's workspace for rocBLAS are inside the handles, and serve one stream at a time.
const HANDLES_HOLD_MEMORY: bool = true;
const COLLECTIVES: gral_nccl::Library = gral_nccl::Library::Rccl;
