//! The pinned wheels, each from its makers.

use crate::download::Wheel;

/// The headers of the oldest CUDA that gral supports, in `nvidia/cuda_runtime/include`.
pub const CUDA_12_RUNTIME: Wheel = Wheel {
    name: "nvidia-cuda-runtime-cu12",
    version: "12.2.140",
    platform: "manylinux1_x86_64",
    sha256: "acb9cb7e44594a3512533497ea790d9f0b0e399abcc888584c157d1ffa080e41",
};

/// Its NVRTC, in `nvidia/cuda_nvrtc/lib` and `nvidia/cuda_nvrtc/include`.
pub const CUDA_12_NVRTC: Wheel = Wheel {
    name: "nvidia-cuda-nvrtc-cu12",
    version: "12.2.140",
    platform: "manylinux1_x86_64",
    sha256: "b1cdcae6443cb7cdcfb5d1bf51896a148c9f82f9e65b27db9ab095eaed689aa7",
};

/// The headers that those of cuBLAS, cuDNN and NCCL include, in `nvidia/cu13/include`.
pub const CUDA_13_RUNTIME: Wheel = Wheel {
    name: "nvidia-cuda-runtime",
    version: "13.0.96",
    platform: "manylinux2014_x86_64",
    sha256: "7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548",
};

/// Their `crt` folder, in `nvidia/cu13/include`.
pub const CUDA_13_CRT: Wheel = Wheel {
    name: "nvidia-cuda-crt",
    version: "13.0.88",
    platform: "manylinux2014_x86_64",
    sha256: "2c8043c7c9e02492716426e9919fc78d2c5b3b2a7a768a88e952676b08aa55a4",
};

/// cuBLAS, in `nvidia/cu13`.
pub const CUBLAS: Wheel = Wheel {
    name: "nvidia-cublas",
    version: "13.1.0.3",
    platform: "manylinux_2_27_x86_64",
    sha256: "ee8722c1f0145ab246bccb9e452153b5e0515fd094c3678df50b2a0888b8b171",
};

/// cuDNN, in `nvidia/cudnn`.
pub const CUDNN: Wheel = Wheel {
    name: "nvidia-cudnn-cu13",
    version: "9.19.0.56",
    platform: "manylinux_2_27_x86_64",
    sha256: "d20e1734305e9d68889a96e3f35094d733ff1f83932ebe462753973e53a572bf",
};

/// NCCL, in `nvidia/nccl`.
pub const NCCL: Wheel = Wheel {
    name: "nvidia-nccl-cu13",
    version: "2.28.9",
    platform: "manylinux_2_18_x86_64",
    sha256: "e4553a30f34195f3fa1da02a6da3d6337d28f2003943aa0a3d247bbc25fefc42",
};

/// The C++ library that `cuda_fp16.h` of CUDA 13 includes, in `nvidia/cu13/include`.
pub const CUDA_13_CCCL: Wheel = Wheel {
    name: "nvidia-cuda-cccl",
    version: "13.0.85",
    platform: "manylinux2014_x86_64",
    sha256: "e0da7ad981f3a8aff08241b5bfc1af868742a63e2762f53a5171c492ef242649",
};

/// DLPack's header, in `tvm_ffi/include`.
pub const TVM_FFI: Wheel = Wheel {
    name: "apache-tvm-ffi",
    version: "0.1.9",
    platform: "manylinux_2_28_x86_64",
    sha256: "f45eb43499acac45ff6c93564f0ff2d3ca27b69656d540fd56ce59d51c0b4c65",
};
