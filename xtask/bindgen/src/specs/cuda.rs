use gral_xtask::wheels;

use crate::Spec;

// A newer header would rename functions to versions that the oldest supported driver lacks, such as
// `cuEventElapsedTime_v2`. Newer drivers keep every older symbol.
pub const SPEC: Spec = Spec {
    name: "cuda",
    file: "crates/cuda-sys/src/driver/generated.rs",
    target: "super::LIBRARY",
    functions: "
        cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString
        cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2 cuDeviceCanAccessPeer
        cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2
        cuCtxGetCurrent cuCtxSetCurrent cuCtxGetDevice cuCtxSynchronize cuCtxEnablePeerAccess
        cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamQuery cuStreamWaitEvent cuStreamGetCtx
        cuStreamBeginCapture_v2 cuStreamEndCapture cuStreamIsCapturing cuThreadExchangeStreamCaptureMode
        cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize cuEventElapsedTime
        cuMemGetInfo_v2 cuMemAlloc_v2 cuMemAllocManaged cuMemFree_v2 cuMemHostAlloc cuMemFreeHost
        cuMemHostRegister_v2 cuMemHostUnregister cuMemHostGetDevicePointer_v2 cuPointerGetAttributes
        cuMemcpyAsync cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemcpyPeerAsync
        cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async
        cuModuleLoadDataEx cuModuleUnload cuModuleGetFunction cuFuncGetAttribute cuFuncSetAttribute
        cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveClusters
        cuLaunchKernel cuLaunchKernelEx cuLaunchHostFunc cuStreamAddCallback cuTensorMapEncodeTiled
        cuGraphInstantiateWithFlags cuGraphLaunch cuGraphUpload cuGraphDestroy cuGraphExecDestroy",
    headers: |builder| {
        Ok(super::include(builder, wheels::CUDA_12_RUNTIME, "cuda_runtime")?
            .header_contents("all.h", "#include <cuda.h>")
            .allowlist_type("CU(stream_flags|event_flags|memAttach_flags|memorytype)")
            .allowlist_var("CUDA_VERSION|CU_MEMHOST(ALLOC|REGISTER)_.*|CU_STREAM_.*_HANDLE")
            // bindgen reads no macro that holds a cast.
            .header_contents(
                "streams.h",
                "#include <cuda.h>
                 static const size_t CU_STREAM_LEGACY_HANDLE = (size_t)CU_STREAM_LEGACY;
                 static const size_t CU_STREAM_PER_THREAD_HANDLE = (size_t)CU_STREAM_PER_THREAD;",
            ))
    },
};
