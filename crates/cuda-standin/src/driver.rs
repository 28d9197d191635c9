//! The driver API.

use std::alloc::alloc;
use std::ffi::{c_char, c_void};
use std::sync::Arc;

use gral_cuda_sys::driver::{
    CUcontext, CUdevice_attribute as Attribute, CUevent, CUfunction, CUgraph, CUgraphExec, CUmemorytype, CUmodule,
    CUresult, CUstream, CUstreamCallback,
};

use crate::state::{Allocation, CURRENT, State, Work, exports, layout, state};

type Opaque = *mut c_void;

pub(crate) fn setting(variable: &str, default: i32) -> i32 {
    std::env::var(variable).ok().and_then(|value| value.parse().ok()).unwrap_or(default)
}

fn attribute(attribute: Attribute) -> i32 {
    match attribute {
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => setting("STANDIN_MAJOR", 8),
        Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        | Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 1,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => 1024,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => 65535,
        _ => 0,
    }
}

const MEMORY_BYTES: usize = 1 << 30;

unsafe fn allocate(state: &mut State, bytes: usize, kind: &'static str) -> Option<u64> {
    let memory = (bytes <= MEMORY_BYTES).then(|| alloc(layout(bytes)))?;
    // Real memory is not zeroed either.
    memory.write_bytes(0xA5, bytes.min(1 << 20));
    let device = state.device();
    state.live.insert(memory.addr(), "allocation");
    state.allocations.insert(memory as u64, Allocation { bytes, kind, device });
    Some(memory as u64)
}

unsafe fn copy(state: &mut State, to: u64, from: u64, bytes: usize, stream: CUstream) {
    let work = if state.allocation(from).is_some() {
        Work::Run(vec![to, from], Arc::new(move || (to as *mut u8).copy_from(from as *const u8, bytes)))
    } else {
        // Plain host memory is staged at once.
        let staged = std::slice::from_raw_parts(from as *const u8, bytes).to_vec();
        Work::Run(vec![to], Arc::new(move || (to as *mut u8).copy_from(staged.as_ptr(), bytes)))
    };
    state.queue(stream, work);
    if state.allocation(to).is_none() {
        state.drain(stream.addr(), usize::MAX);
    }
}

unsafe fn fill<T: Copy + Send + Sync + 'static>(state: &mut State, to: u64, value: T, count: usize, stream: CUstream) {
    state.queue(
        stream,
        Work::Run(vec![to], Arc::new(move || std::slice::from_raw_parts_mut(to as *mut T, count).fill(value))),
    );
}

fn reach(state: &mut State, event: CUevent) {
    let event = state.check(event, "event");
    if let Some(point) = state.events.get(&event).cloned() {
        state.run(&point);
    }
}

// These two never fail, since a caller that cannot switch contexts cannot release anything either.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuCtxGetCurrent(context: *mut usize) -> CUresult {
    *context = CURRENT.get();
    CUresult::CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> CUresult {
    CURRENT.set(context);
    CUresult::CUDA_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorName(status: CUresult, name: *mut *const c_char) -> CUresult {
    *name = if status == CUresult::CUDA_ERROR_NO_DEVICE { c"CUDA_ERROR_NO_DEVICE".as_ptr() } else { std::ptr::null() };
    CUresult::CUDA_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuStreamAddCallback(
    stream: CUstream,
    callback: CUstreamCallback,
    data: Opaque,
    _: u32,
) -> CUresult {
    let mut locked = state();
    if let Some(status) = locked.injected() {
        return CUresult(status);
    }
    locked.drain(stream.addr(), usize::MAX);
    drop(locked);
    callback.inspect(|callback| callback(stream, CUresult::CUDA_SUCCESS, data));
    CUresult::CUDA_SUCCESS
}

exports! {
    CUresult, state;
    fn cuInit(_: u32) { if setting("STANDIN_DEVICES", 2) == 0 { return CUresult::CUDA_ERROR_NO_DEVICE } }
    fn cuDriverGetVersion(version: *mut i32) { *version = setting("STANDIN_VERSION", 13000) }
    fn cuDeviceGetCount(count: *mut i32) { *count = setting("STANDIN_DEVICES", 2) }
    fn cuDeviceGet(device: *mut i32, index: i32) { *device = index }
    fn cuDeviceGetName(name: *mut c_char, _: i32, _: i32) { name.copy_from(c"Stand-in".as_ptr(), 9) }
    fn cuDeviceTotalMem_v2(bytes: *mut usize, _: i32) { *bytes = MEMORY_BYTES }
    fn cuDeviceGetAttribute(value: *mut i32, which: Attribute, _: i32) { *value = attribute(which) }
    fn cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32) { *can = i32::from(device != peer) }
    fn cuCtxEnablePeerAccess(_: CUcontext, _: u32) { state.device() }
    fn cuCtxGetDevice(device: *mut i32) { *device = state.device() as i32 }
    release cuCtxSynchronize() { state.drain_all() }
    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: i32) {
        state.retains[device as usize] += 1;
        *context = device as usize + 1;
    }
    release cuDevicePrimaryCtxRelease_v2(device: i32) {
        match state.retains[device as usize].checked_sub(1) {
            Some(left) => state.retains[device as usize] = left,
            None => state.misuses.push("a context was released twice".into()),
        }
    }

    fn cuStreamCreate(stream: *mut CUstream, _: u32) {
        *stream = state.create("stream");
        let device = state.device();
        state.set((*stream).addr(), 0, device as u64);
    }
    release cuStreamDestroy_v2(stream: CUstream) { state.release(stream, "stream") }
    fn cuStreamGetCtx(stream: CUstream, context: *mut usize) {
        *context = if stream.addr() < 16 { CURRENT.get() } else { state.get(stream.addr(), 0) as usize + 1 };
    }
    fn cuStreamQuery(stream: CUstream) { state.drain(stream.addr(), usize::MAX) }
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, _: u32) {
        let event = state.check(event, "event");
        if let Some(point) = state.events.get(&event).cloned() {
            state.queue(stream, point);
        }
    }

    fn cuEventCreate(event: *mut CUevent, _: u32) { *event = state.create("event") }
    release cuEventDestroy_v2(event: CUevent) { state.release(event, "event") }
    fn cuEventRecord(event: CUevent, handle: CUstream) {
        let (event, stream) = (state.check(event, "event"), state.stream(handle));
        let point = Work::Wait(handle.addr(), stream.done + stream.pending.len());
        state.events.insert(event, point);
    }
    fn cuEventQuery(event: CUevent) {
        if state.hung {
            return CUresult::CUDA_ERROR_NOT_READY;
        }
        reach(state, event)
    }
    release cuEventSynchronize(event: CUevent) { reach(state, event) }
    fn cuEventElapsedTime(millis: *mut f32, _: CUevent, _: CUevent) { *millis = 0.25 }

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) { (*free, *total) = (MEMORY_BYTES, MEMORY_BYTES) }
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) {
        *address = match allocate(state, bytes, "device") { Some(it) => it, None => return CUresult::CUDA_ERROR_OUT_OF_MEMORY };
    }
    fn cuMemAllocManaged(address: *mut u64, bytes: usize, _: u32) {
        *address = match allocate(state, bytes, "managed") { Some(it) => it, None => return CUresult::CUDA_ERROR_OUT_OF_MEMORY };
    }
    fn cuMemHostAlloc(address: *mut u64, bytes: usize, _: u32) {
        *address = match allocate(state, bytes, "pinned") { Some(it) => it, None => return CUresult::CUDA_ERROR_OUT_OF_MEMORY };
    }
    release cuMemFree_v2(address: Opaque) { state.release(address, "allocation") }
    release cuMemFreeHost(address: Opaque) { state.release(address, "allocation") }
    fn cuMemHostRegister_v2(host: Opaque, _: usize, _: u32) { state.live.insert(host.addr(), "registration") }
    release cuMemHostUnregister(host: Opaque) { state.release(host, "registration") }
    fn cuMemHostGetDevicePointer_v2(address: *mut usize, host: Opaque, _: u32) { *address = state.check(host, "registration") }
    fn cuPointerGetAttributes(_: u32, _: Opaque, values: *mut [Opaque; 5], address: u64) {
        if let Some((start, allocation)) = state.allocation(address) {
            let ([place, managed, device, first, bytes], pinned) = (*values, allocation.kind == "pinned");
            *place.cast() = if pinned { CUmemorytype::CU_MEMORYTYPE_HOST } else { CUmemorytype::CU_MEMORYTYPE_DEVICE };
            (*managed.cast(), *device.cast()) = (u32::from(allocation.kind == "managed"), allocation.device as i32);
            (*first.cast(), *bytes.cast()) = (start, allocation.bytes);
        }
    }
    fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: CUstream) { copy(state, to, from, bytes, stream) }
    fn cuMemcpyPeerAsync(to: u64, _: CUcontext, from: u64, _: CUcontext, bytes: usize, stream: CUstream) {
        copy(state, to, from, bytes, stream)
    }
    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: CUstream) { fill(state, to, value, count, stream) }
    fn cuMemsetD16Async(to: u64, value: u16, count: usize, stream: CUstream) { fill(state, to, value, count, stream) }
    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: CUstream) { fill(state, to, value, count, stream) }

    fn cuModuleLoadDataEx(module: *mut CUmodule, _: Opaque, _: u32, _: Opaque, _: Opaque) { *module = state.create("module") }
    release cuModuleUnload(module: CUmodule) { state.release(module, "module") }
    fn cuModuleGetFunction(function: *mut CUmodule, module: CUmodule, _: Opaque) { *function = module }
    fn cuFuncGetAttribute(value: *mut i32, _: u32, function: CUfunction) {
        state.check(function, "module");
        *value = 1024;
    }
    fn cuFuncSetAttribute(function: CUfunction, _: u32, _: i32) { state.check(function, "module") }
    launch cuLaunchKernel(function: CUfunction, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, stream: CUstream) {
        state.check(function, "module");
        state.stream(stream);
    }
    launch cuLaunchKernelEx(_: Opaque, function: CUfunction) { state.check(function, "module") }

    fn cuStreamBeginCapture_v2(stream: CUstream, _: u32) { state.stream(stream).capture = Some(Vec::new()) }
    fn cuStreamIsCapturing(stream: CUstream, status: *mut u32) { *status = state.stream(stream).capture.is_some().into() }
    fn cuGraphInstantiateWithFlags(graph: *mut CUgraphExec, template: CUgraph, _: u64) {
        *graph = state.create("graph");
        state.graphs.insert((*graph).addr(), state.graphs[&template.addr()].clone());
    }
    fn cuGraphLaunch(graph: CUgraphExec, stream: CUstream) {
        let graph = state.check(graph, "graph");
        state.graphs[&graph].clone().into_iter().for_each(|work| state.queue(stream, work));
    }
    release cuGraphDestroy(template: CUgraph) { state.release(template, "template") }
    release cuGraphExecDestroy(graph: CUgraphExec) { state.release(graph, "graph") }
}

/// A capture ends even if this fails, and then gives no graph.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuStreamEndCapture(stream: CUstream, template: *mut CUgraph) -> CUresult {
    let mut state = state();
    let captured = state.stream(stream).capture.take().unwrap_or_default();
    if let Some(status) = state.injected() {
        return CUresult(status);
    }
    *template = state.create("template");
    state.graphs.insert((*template).addr(), captured);
    CUresult::CUDA_SUCCESS
}

/// A wait that fails has still waited: a real one fails only when the work is dead.
#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: CUstream) -> CUresult {
    while state().hung {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let mut state = state();
    if state.stream(stream).capture.is_some() {
        return CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    state.drain(stream.addr(), usize::MAX);
    CUresult(state.injected().unwrap_or(0))
}
