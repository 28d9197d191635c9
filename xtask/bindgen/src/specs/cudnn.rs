use gral_xtask::wheels;

use crate::Spec;

pub const SPEC: Spec = Spec {
    name: "cudnn",
    file: "crates/cudnn-sys/src/generated.rs",
    target: "super::LIBRARY",
    functions: "
        cudnnGetVersion cudnnGetCudartVersion cudnnGetErrorString cudnnGetLastErrorString cudnnCreate cudnnDestroy
        cudnnGetStream cudnnSetStream cudnnBackendCreateDescriptor cudnnBackendDestroyDescriptor
        cudnnBackendSetAttribute cudnnBackendGetAttribute cudnnBackendFinalize cudnnBackendExecute",
    headers: |builder| {
        Ok(super::include(super::include_cuda_runtime(builder)?, wheels::CUDNN, "cudnn")?
            .header_contents("all.h", "#include <cudnn.h>")
            .allowlist_type("cudnn(DataType|ConvolutionMode|PointwiseMode|NanPropagation)_t")
            .allowlist_type("cudnnBackend(HeurMode|NumericalNote|BehaviorNote)_t")
            .allowlist_var("CUDNN_MAJOR"))
    },
};
