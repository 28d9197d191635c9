//! HIP, hiprtc, rocBLAS, hipBLASLt and MIOpen, which share their headers' source.

use anyhow::Result;
use bindgen::Builder;

use crate::Spec;

/// Starts the line that names the headers' release.
const RELEASE_LINE: &str = "// From the headers of ROCm ";

// Every function is in ROCm 6.0 too. The plain `hipGetDeviceProperties` fills the smaller struct of ROCm 5.
pub const HIP: Spec = Spec {
    name: "hip",
    file: "crates/hip-sys/src/runtime/generated.rs",
    target: "super::LIBRARY",
    functions: "
        hipInit hipRuntimeGetVersion hipGetErrorName hipGetErrorString hipGetLastError
        hipGetDeviceCount hipGetDevice hipSetDevice hipGetDevicePropertiesR0600 hipDeviceGetAttribute
        hipDeviceSynchronize hipDeviceCanAccessPeer hipDeviceEnablePeerAccess
        hipStreamCreateWithFlags hipStreamDestroy hipStreamSynchronize hipStreamQuery hipStreamWaitEvent
        hipStreamGetDevice hipStreamBeginCapture hipStreamEndCapture hipStreamIsCapturing
        hipThreadExchangeStreamCaptureMode
        hipEventCreateWithFlags hipEventDestroy hipEventRecord hipEventQuery hipEventSynchronize hipEventElapsedTime
        hipMemGetInfo hipMalloc hipMallocManaged hipFree hipHostMalloc hipHostFree
        hipHostRegister hipHostUnregister hipHostGetDevicePointer hipPointerGetAttributes hipMemGetAddressRange
        hipMemcpyAsync hipMemcpyPeerAsync hipMemsetD8Async hipMemsetD16Async hipMemsetD32Async
        hipModuleLoadData hipModuleUnload hipModuleGetFunction hipFuncGetAttribute
        hipModuleOccupancyMaxActiveBlocksPerMultiprocessor hipModuleLaunchKernel hipModuleLaunchCooperativeKernel
        hipStreamAddCallback hipGraphInstantiateWithFlags hipGraphLaunch hipGraphDestroy hipGraphExecDestroy",
    headers: |builder| {
        Ok(include(builder)?
            // bindgen reads no macro that holds a cast.
            .header_contents(
                "all.h",
                "#include <hip/hip_runtime_api.h>
                 static const size_t HIP_STREAM_LEGACY_HANDLE = (size_t)hipStreamLegacy;
                 static const size_t HIP_STREAM_PER_THREAD_HANDLE = (size_t)hipStreamPerThread;",
            )
            .allowlist_var("HIP_STREAM_.*_HANDLE|hipStreamNonBlocking|hipEvent(Default|DisableTiming)")
            .allowlist_var("hipHost(Malloc|Register)(Portable|Mapped)|hipMemAttachGlobal"))
    },
};

pub const HIPRTC: Spec = Spec {
    name: "hiprtc",
    file: "crates/hip-sys/src/hiprtc/generated.rs",
    target: "super::LIBRARY",
    functions: "
        hiprtcVersion hiprtcGetErrorString hiprtcCreateProgram hiprtcDestroyProgram hiprtcCompileProgram
        hiprtcGetProgramLogSize hiprtcGetProgramLog hiprtcGetCodeSize hiprtcGetCode",
    headers: |builder| Ok(include(builder)?.header_contents("all.h", "#include <hip/hiprtc.h>")),
};

// `rocblas_initialize` is left out: it aborts the process where there is no device.
pub const ROCBLAS: Spec = Spec {
    name: "rocblas",
    file: "crates/rocblas-sys/src/generated.rs",
    target: "super::LIBRARY",
    functions: "
        rocblas_create_handle rocblas_destroy_handle rocblas_status_to_string rocblas_get_version_string
        rocblas_get_stream rocblas_set_stream rocblas_get_pointer_mode rocblas_set_pointer_mode
        rocblas_get_atomics_mode rocblas_set_atomics_mode rocblas_get_math_mode rocblas_set_math_mode
        rocblas_set_workspace rocblas_gemm_strided_batched_ex",
    headers: |builder| {
        Ok(include(builder)?
            .header_contents("all.h", "#include <rocblas/rocblas.h>")
            .allowlist_type("rocblas_gemm_flags"))
    },
};

pub const HIPBLASLT: Spec = Spec {
    name: "hipblaslt",
    file: "crates/rocblas-sys/src/lt/generated.rs",
    target: "super::LIBRARY",
    functions: "
        hipblasLtCreate hipblasLtDestroy hipblasLtGetVersion hipblasLtMatrixLayout(Create|Destroy)
        hipblasLtMatmul(Desc|Preference)(Create|Destroy|SetAttribute) hipblasLtMatmulAlgoGetHeuristic hipblasLtMatmul",
    headers: |builder| {
        Ok(include(builder)?
            .clang_arg(format!("-I{}", gral_xtask::rocm::hipblaslt_headers()?.display()))
            .clang_args(["-x", "c++", "-std=c++17"])
            .header_contents("all.hpp", "#include <hipblaslt/hipblaslt.h>")
            .allowlist_type("hipblasLt(Epilogue|MatmulMatrixScale)_t|hipblasOperation_t"))
    },
};

pub const MIOPEN: Spec = Spec {
    name: "miopen",
    file: "crates/miopen-sys/src/generated.rs",
    target: "super::LIBRARY",
    functions: "
        miopenGetVersion miopenGetErrorString miopenCreateWithStream miopenDestroy miopenGetStream miopenSetStream
        miopen(Create|Destroy)(Tensor|Convolution|Activation|Pooling)Descriptor
        miopenSetNdTensorDescriptorWithLayout miopenOpTensor miopenSetTensor miopenScaleTensor
        miopenInitConvolutionDescriptor miopenSetConvolutionGroupCount
        miopenSetConvolutionAttribute miopenSetTransposeConvOutputPadding
        miopenGetConvolutionForwardOutputDim miopenConvolutionForwardBias miopenConvolutionBackwardBias
        miopenConvolution(Forward|BackwardData|BackwardWeights)(GetWorkSpaceSize|GetSolution|CompileSolution|Immediate)
        miopenFindConvolution(Forward|BackwardData|BackwardWeights)Algorithm
        miopenBatchNormalization(ForwardInference|ForwardTraining|Backward)
        miopenSetActivationDescriptor miopenActivation(Forward|Backward) miopenSoftmax(Forward|Backward)_V2
        miopenSet2dPoolingDescriptor miopenSetPoolingIndexType
        miopenGetPoolingForwardOutputDim miopenPoolingGetWorkSpaceSizeV2 miopenPooling(Forward|Backward)",
    headers: |builder| {
        Ok(include(builder)?
            .clang_args(["-x", "c++", "-std=c++17"])
            .header_contents("all.hpp", "#include <miopen/miopen.h>"))
    },
};

fn include(builder: Builder) -> Result<Builder> {
    let (folder, release) = gral_xtask::rocm::headers()?;
    let arguments = [format!("-I{}", folder.display()), "-D__HIP_PLATFORM_AMD__".into()];
    Ok(builder.clang_args(arguments).raw_line(format!("{RELEASE_LINE}{release}.")))
}

/// Whether `committed` is of a release that can no longer be fetched, and still right by the `newer` bindings.
///
/// Every type and signature must be the same. Enums may gain values, and the values that mark their ends may move.
pub fn outlives_its_headers(committed: &str, newer: &str) -> bool {
    let release = |text: &str| text.lines().find(|line| line.starts_with(RELEASE_LINE)).map(str::to_owned);
    if release(committed) == release(newer) {
        return false;
    }
    let (committed, newer) = (facts(committed), facts(newer));
    let is_end = |fact: &str| ["Tbd:", "_MAX:", "End:"].iter().any(|end| fact.contains(end));
    let functions = |facts: &[String]| facts.iter().filter(|fact| fact.starts_with("fn ")).count();
    let broken: Vec<_> = committed.iter().filter(|fact| !newer.contains(fact) && !is_end(fact)).collect();
    for fact in &broken {
        eprintln!("the newer headers do not have: {fact}");
    }
    broken.is_empty() && functions(&committed) == functions(&newer)
}

/// Each constant, alias, function and whole struct, on one line.
fn facts(bindings: &str) -> Vec<String> {
    let mut facts = Vec::new();
    let mut lines = bindings.lines().map(str::trim);
    while let Some(line) = lines.next() {
        if ["pub const ", "pub type ", "pub struct ", "pub union ", "pub use ", "fn "]
            .iter()
            .any(|it| line.starts_with(it))
            && !line.ends_with("Self {")
        {
            let end = if line.ends_with('{') { '}' } else { ';' };
            let mut fact = line.to_owned();
            while let Some(more) = (!fact.ends_with(end)).then(|| lines.next()).flatten() {
                fact += more;
            }
            facts.push(fact);
        }
    }
    facts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newer_headers_may_add_values_and_change_nothing() {
        let committed = include_str!("../../../../crates/hip-sys/src/runtime/generated.rs");
        let newer = committed.replace(RELEASE_LINE, &format!("{RELEASE_LINE}1"));
        let holds = |old: &str, new: &str| {
            assert!(newer.contains(old), "{old}");
            outlives_its_headers(committed, &newer.replace(old, new))
        };
        assert!(holds("impl hipError_t {", "impl hipError_t {\npub const hipErrorNew: hipError_t = hipError_t(9999);"));
        assert!(!holds("hipError_t(100)", "hipError_t(102)"));
        assert!(!holds("pub isManaged:", "pub extra: u8,\npub isManaged:"));
        assert!(!holds("fn hipFree(", "fn hipFree(flags: u32, "));
        assert!(!holds("fn hipFree(", "fn hipAdded();\nfn hipFree("));
        assert!(!outlives_its_headers(committed, committed), "the same release must match to the byte");
    }
}
