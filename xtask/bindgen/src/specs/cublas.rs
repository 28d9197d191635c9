use gral_xtask::wheels;

use crate::Spec;

pub const SPEC: Spec = Spec {
    name: "cublas",
    file: "crates/cublas-sys/src/generated.rs",
    target: "super::LIBRARY",
    functions: "
        cublasCreate_v2 cublasDestroy_v2 cublasGetProperty cublasGetStatusName cublasGetStatusString
        cublasGetStream_v2 cublasSetStream_v2 cublasSetWorkspace_v2 cublasGetMathMode cublasSetMathMode
        cublasGetPointerMode_v2 cublasSetPointerMode_v2 cublasGetAtomicsMode cublasSetAtomicsMode
        cublasGemmEx cublasGemmStridedBatchedEx",
    headers: |builder| {
        Ok(super::include(super::include_cuda_runtime(builder)?, wheels::CUBLAS, "cu13")?
            .header_contents("all.h", "#include <cublas_v2.h>"))
    },
};

pub const LT: Spec = Spec {
    name: "cublaslt",
    file: "crates/cublas-sys/src/lt/generated.rs",
    target: "super::LIBRARY",
    functions: "
        cublasLtCreate cublasLtDestroy cublasLtGetVersion cublasLtMatrixLayout(Create|Destroy)
        cublasLtMatmul(Desc|Preference)(Create|Destroy|SetAttribute) cublasLtMatmulAlgoGetHeuristic
        cublasLtMatmulAlgoConfigGetAttribute cublasLtMatmul",
    headers: |builder| {
        Ok(super::include(super::include_cuda_runtime(builder)?, wheels::CUBLAS, "cu13")?
            .header_contents("all.h", "#include <cublasLt.h>")
            .allowlist_type("cublasLt(Epilogue|MatmulMatrixScale|ReductionScheme)_t|cublasOperation_t"))
    },
};
