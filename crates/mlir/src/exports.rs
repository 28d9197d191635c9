//! The C functions. Their conditions are those of MLIR's own wrappers: live handles and memory, and arguments that
//! match the kernel.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::choose::{is_exiting, runtime};
use crate::memref::{Header, MemRef1d, span};
use crate::runtime::{Error, Handle, Result, Runtime, Shape, TensorMap};
use crate::tensor_map;

type Parameters = *const *const c_void;

/// Runs the body of the function `name`. A failure or a panic is printed, and gives zero.
fn guard<T: Default>(name: &str, body: impl FnOnce() -> Result<T>) -> T {
    let outcome = catch_unwind(AssertUnwindSafe(body)).map_err(|_| "it panicked".to_owned());
    outcome.and_then(|result| result.map_err(|error| error.to_string())).unwrap_or_else(|message| {
        let _ = std::io::stderr().write_all(format!("{name}: {message}\n").as_bytes());
        T::default()
    })
}

fn call<T: Default>(name: &str, body: impl FnOnce(&dyn Runtime) -> Result<T>) -> T {
    guard(name, || body(runtime(&[])?))
}

/// Null is what a failed call returned, and the end of the process releases everything.
fn release(name: &str, handle: Handle, body: impl FnOnce(&dyn Runtime) -> Result<()>) {
    if handle != 0 && !is_exiting() {
        call(name, body);
    }
}

/// `text` is null or a C string.
unsafe fn c_string<'a>(text: *const c_char) -> Result<&'a CStr> {
    // SAFETY: by the caller's word.
    if text.is_null() { Err(Error::invalid("the string is null")) } else { Ok(unsafe { CStr::from_ptr(text) }) }
}

#[unsafe(no_mangle)]
extern "C" fn mgpuSetDefaultDevice(device: i32) {
    let index = usize::try_from(device).map_err(|_| Error::invalid(format!("there is no device {device}")));
    call("mgpuSetDefaultDevice", |it| it.set_default_device(index?));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuModuleLoad(data: *const u8, bytes: usize) -> Handle {
    guard("mgpuModuleLoad", || {
        if data.is_null() || bytes == 0 {
            return Err(Error::invalid("the module is empty"));
        }
        // SAFETY: the program gives a whole binary of that size.
        unsafe {
            let image = std::slice::from_raw_parts(data, bytes);
            runtime(image)?.load_module(image)
        }
    })
}

/// Some versions of MLIR pass more arguments, which every C ABI lets this ignore. The driver always optimizes fully.
#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuModuleLoadJIT(text: *const c_char, _optimization: c_int) -> Handle {
    // SAFETY: the program gives text that ends in NUL, which the vendor parses.
    guard("mgpuModuleLoadJIT", || unsafe {
        let image = c_string(text)?.to_bytes();
        runtime(image)?.load_module(image)
    })
}

#[unsafe(no_mangle)]
extern "C" fn mgpuModuleUnload(module: Handle) {
    release("mgpuModuleUnload", module, |it| it.unload_module(module));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuModuleGetFunction(module: Handle, name: *const c_char) -> Handle {
    // SAFETY: the program gives a C string.
    call("mgpuModuleGetFunction", |it| it.kernel(module, &unsafe { c_string(name) }?.to_string_lossy()))
}

/// `sizes` are those of the grid, the cluster and the block. A cluster of zeros or ones is none.
fn shape(sizes: [[isize; 3]; 3], shared_bytes: i32, cooperative: bool, extra: Parameters) -> Result<Shape> {
    if !extra.is_null() {
        return Err(Error::invalid("packed arguments are not supported: pass a pointer to each"));
    }
    if shared_bytes < 0 || sizes.as_flattened().iter().any(|&size| u32::try_from(size).is_err()) {
        return Err(Error::invalid(format!("the sizes {sizes:?}, with {shared_bytes} shared bytes, are out of range")));
    }
    let [grid, cluster, block] = sizes.map(|axes| axes.map(|size| size as u32));
    let cluster = Some(cluster).filter(|cluster| cluster.iter().any(|&blocks| blocks > 1));
    Ok(Shape { grid, block, cluster, shared_bytes: shared_bytes as u32, cooperative })
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn mgpuLaunchKernel(
    kernel: Handle,
    grid_x: isize, grid_y: isize, grid_z: isize,
    block_x: isize, block_y: isize, block_z: isize,
    shared_bytes: i32, stream: Handle, parameters: Parameters, extra: Parameters, _count: usize,
) {
    let sizes = [[grid_x, grid_y, grid_z], [0; 3], [block_x, block_y, block_z]];
    // SAFETY: the program vouches for the stream and the arguments.
    call("mgpuLaunchKernel", |it| unsafe {
        it.launch(kernel, &shape(sizes, shared_bytes, false, extra)?, stream, parameters)
    });
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn mgpuLaunchKernelCooperative(
    kernel: Handle,
    grid_x: isize, grid_y: isize, grid_z: isize,
    cluster_x: isize, cluster_y: isize, cluster_z: isize,
    block_x: isize, block_y: isize, block_z: isize,
    shared_bytes: i32, stream: Handle, parameters: Parameters, extra: Parameters,
) {
    let sizes = [[grid_x, grid_y, grid_z], [cluster_x, cluster_y, cluster_z], [block_x, block_y, block_z]];
    // SAFETY: the program vouches for the stream and the arguments.
    call("mgpuLaunchKernelCooperative", |it| unsafe {
        it.launch(kernel, &shape(sizes, shared_bytes, true, extra)?, stream, parameters)
    });
}

/// MLIR's own wrapper declares a count of parameters too, which the lowering of MLIR 22 does not pass.
#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn mgpuLaunchClusterKernel(
    kernel: Handle,
    cluster_x: isize, cluster_y: isize, cluster_z: isize,
    grid_x: isize, grid_y: isize, grid_z: isize,
    block_x: isize, block_y: isize, block_z: isize,
    shared_bytes: i32, stream: Handle, parameters: Parameters, extra: Parameters,
) {
    let sizes = [[grid_x, grid_y, grid_z], [cluster_x, cluster_y, cluster_z], [block_x, block_y, block_z]];
    // SAFETY: the program vouches for the stream and the arguments.
    call("mgpuLaunchClusterKernel", |it| unsafe {
        it.launch(kernel, &shape(sizes, shared_bytes, false, extra)?, stream, parameters)
    });
}

/// Writes a map in the host's memory. It takes the arguments of the driver's `cuTensorMapEncodeTiled`.
#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn mgpuTensorMapEncodeTiled(
    map: *mut TensorMap, data_type: u32, rank: u32, address: usize,
    sizes: *const u64, strides: *const u64, tile: *const u32, steps: *const u32,
    interleave: u32, swizzle: u32, promotion: u32, fill: u32,
) {
    let options = [interleave, swizzle, promotion, fill];
    // SAFETY: the program gives room for a map, and arrays of that rank.
    call("mgpuTensorMapEncodeTiled", |it| unsafe {
        if map.is_null() {
            return Err(Error::invalid("the map is null"));
        }
        let tiling = tensor_map::of_arrays(data_type, rank, address as u64, [sizes, strides], [tile, steps], options)?;
        it.encode_tensor_map(&tiling).map(|encoded| map.write_unaligned(encoded))
    });
}

/// Returns a map in the device's memory. The lowering passes each code in 64 bits and C in 32, so the low half is read.
#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn mgpuTensorMapEncodeTiledMemref(
    rank: i64, descriptor: *const Header, data_type: u32,
    interleave: u32, swizzle: u32, promotion: u32, fill: u32, tile: *const i64,
) -> usize {
    let options = [interleave, swizzle, promotion, fill];
    // SAFETY: the program gives a descriptor and a tile of that rank.
    call("mgpuTensorMapEncodeTiledMemref", |it| unsafe {
        it.resident_tensor_map(&tensor_map::of_memref(rank, descriptor, data_type, tile, options)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn mgpuStreamCreate() -> Handle {
    call("mgpuStreamCreate", |it| it.create_stream())
}

#[unsafe(no_mangle)]
extern "C" fn mgpuStreamDestroy(stream: Handle) {
    release("mgpuStreamDestroy", stream, |it| it.destroy_stream(stream));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuStreamSynchronize(stream: Handle) {
    // SAFETY: the program vouches for the stream.
    call("mgpuStreamSynchronize", |it| unsafe { it.synchronize_stream(stream) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuStreamWaitEvent(stream: Handle, event: Handle) {
    // SAFETY: the program vouches for the stream.
    call("mgpuStreamWaitEvent", |it| unsafe { it.wait(stream, event) });
}

#[unsafe(no_mangle)]
extern "C" fn mgpuEventCreate() -> Handle {
    call("mgpuEventCreate", |it| it.create_event())
}

#[unsafe(no_mangle)]
extern "C" fn mgpuEventDestroy(event: Handle) {
    release("mgpuEventDestroy", event, |it| it.destroy_event(event));
}

#[unsafe(no_mangle)]
extern "C" fn mgpuEventSynchronize(event: Handle) {
    call("mgpuEventSynchronize", |it| it.synchronize_event(event));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuEventRecord(event: Handle, stream: Handle) {
    // SAFETY: the program vouches for the stream.
    call("mgpuEventRecord", |it| unsafe { it.record(event, stream) });
}

/// The lowering passes the flag as a byte that it does not extend, so it is not taken as a `bool`.
#[unsafe(no_mangle)]
extern "C" fn mgpuMemAlloc(bytes: u64, _stream: Handle, host_shared: u32) -> usize {
    call("mgpuMemAlloc", |it| it.allocate(bytes.try_into().unwrap_or(usize::MAX), host_shared as u8 != 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuMemFree(address: usize, stream: Handle) {
    // SAFETY: the program vouches for the stream, and is done with the memory.
    release("mgpuMemFree", address, |it| unsafe { it.free(address, stream) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuMemcpy(to: usize, from: usize, bytes: usize, stream: Handle) {
    // SAFETY: the program vouches for the stream and the memory.
    call("mgpuMemcpy", |it| unsafe { it.copy(to, from, bytes, stream) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuMemset32(to: usize, value: i32, count: usize, stream: Handle) {
    // SAFETY: the program vouches for the stream and the memory.
    call("mgpuMemset32", |it| unsafe { it.set_32(to, value, count, stream) });
}

/// The value is taken as a word for the same reason as the flag of `mgpuMemAlloc`.
#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuMemset16(to: usize, value: u32, count: usize, stream: Handle) {
    // SAFETY: the program vouches for the stream and the memory.
    call("mgpuMemset16", |it| unsafe { it.set_16(to, value as i16, count, stream) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuMemHostRegister(host: usize, bytes: u64) {
    // SAFETY: the program keeps the memory until it unregisters it.
    call("mgpuMemHostRegister", |it| unsafe { it.register(host, bytes as usize) });
}

#[unsafe(no_mangle)]
extern "C" fn mgpuMemHostUnregister(host: usize) {
    release("mgpuMemHostUnregister", host, |it| it.unregister(host));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuMemHostRegisterMemRef(rank: i64, descriptor: *const Header, element_bytes: i64) {
    // SAFETY: the program gives a descriptor of that rank, and keeps the memory until it unregisters it.
    call("mgpuMemHostRegisterMemRef", |it| unsafe {
        span(rank, descriptor, element_bytes)?.map_or(Ok(()), |span| it.register(span.start, span.len()))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mgpuMemHostUnregisterMemRef(rank: i64, descriptor: *const Header, element_bytes: i64) {
    release("mgpuMemHostUnregisterMemRef", descriptor as usize, |it| {
        // SAFETY: the program gives a descriptor of that rank.
        unsafe { span(rank, descriptor, element_bytes) }?.map_or(Ok(()), |span| it.unregister(span.start))
    });
}

/// A memref of 4-byte elements in registered memory, as kernels reach it.
fn device_view(name: &str, aligned: usize, offset: i64, size: i64, stride: i64) -> MemRef1d {
    // What lies before the first element may not be registered.
    let skipped = (offset as usize).wrapping_mul(4);
    let translate = |it: &dyn Runtime| Ok(it.device_address(aligned.wrapping_add(skipped))?.wrapping_sub(skipped));
    let aligned = if size == 0 { 0 } else { call(name, translate) };
    MemRef1d { header: Header { allocated: aligned, aligned, offset }, size, stride }
}

#[unsafe(no_mangle)]
extern "C" fn mgpuMemGetDeviceMemRef1dFloat(_: usize, aligned: usize, offset: i64, size: i64, stride: i64) -> MemRef1d {
    device_view("mgpuMemGetDeviceMemRef1dFloat", aligned, offset, size, stride)
}

#[unsafe(no_mangle)]
extern "C" fn mgpuMemGetDeviceMemRef1dInt32(_: usize, aligned: usize, offset: i64, size: i64, stride: i64) -> MemRef1d {
    device_view("mgpuMemGetDeviceMemRef1dInt32", aligned, offset, size, stride)
}
