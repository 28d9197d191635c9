//! The adapter for NVIDIA GPUs. It needs only the driver, and loads cuBLAS and cuDNN when an op first wants them.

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
mod search;
#[path = "../cuda_like/stream.rs"]
mod stream;

use {gral_cublas as blas_api, gral_cuda as api, gral_cudnn as dnn_api};

pub(crate) use self::runtime::Vendor;

const NAME: &str = "cuda";
/// The libraries for products, for convolutions, and for products with an epilogue.
const LIBRARIES: [&str; 3] = ["cuBLAS", "cuDNN", "cuBLASLt"];
/// cuBLAS and cuDNN work in the workspace that each call is given, which in a graph is the graph's own.
const HANDLES_HOLD_MEMORY: bool = false;
const COLLECTIVES: gral_nccl::Library = gral_nccl::Library::Nccl;
