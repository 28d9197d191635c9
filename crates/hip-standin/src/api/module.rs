use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::Arc;

use gral_hip_sys::runtime::{hipError_t, hipFunction_attribute};

use super::{Out, call, put, text};
use crate::kernel::{Code, Function, Launch, MAX_SHARED_BYTES};
use crate::machine::queue::Work;
use crate::machine::{CURRENT_DEVICE, Handle, Machine, Module, Result};

const BLOCKS_PER_UNIT: c_int = 2;

pub(super) type Arguments = *const *const c_void;

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn hipModuleLoadData(out: Out<Handle>, image: *const u8) -> hipError_t {
    call("hipModuleLoadData", |machine| {
        let device = CURRENT_DEVICE.get();
        // SAFETY: the caller gives a code object.
        let code = unsafe { Code::load(image, &machine.devices[device].arch) }?;
        put(out, machine.modules.insert(Module { device, code }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleUnload(module: Handle) -> hipError_t {
    call("hipModuleUnload", |machine| {
        machine.modules.remove(module)?;
        let functions = machine.functions.handles_where(|it| it.module == module);
        functions.into_iter().try_for_each(|function| machine.functions.remove(function).map(drop))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleGetFunction(out: Out<Handle>, module: Handle, name: *const c_char) -> hipError_t {
    // SAFETY: the caller gives a C string.
    let name = unsafe { text(name) };
    call("hipModuleGetFunction", |machine| {
        let Module { device, code } = machine.modules.get(module)?;
        let device = &machine.devices[*device];
        let kernel = code.kernel(&name, &device.arch)?;
        put(out, machine.functions.insert(Arc::new(Function { name, module, warp: device.warp(), kernel })))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipFuncGetAttribute(out: Out<c_int>, attribute: hipFunction_attribute, function: Handle) -> hipError_t {
    call("hipFuncGetAttribute", |machine| {
        let function = machine.functions.get(function)?;
        let value = match attribute {
            hipFunction_attribute::HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => function.max_threads(),
            hipFunction_attribute::HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => MAX_SHARED_BYTES,
            _ => 0,
        };
        put(out, value as c_int)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
    out: Out<c_int>,
    function: Handle,
    _threads: c_int,
    _shared_bytes: usize,
) -> hipError_t {
    call("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor", |machine| {
        machine.functions.get(function).and_then(|_| put(out, BLOCKS_PER_UNIT))
    })
}

/// # Safety
///
/// `arguments` is null, or points at the value of each of the kernel's parameters.
pub(super) unsafe fn launch(
    machine: &mut Machine,
    function: Handle,
    [grid, block]: [[c_uint; 3]; 2],
    shared_bytes: c_uint,
    stream: Handle,
    arguments: Arguments,
) -> Result {
    let function = Arc::clone(machine.functions.get(function)?);
    machine.log(format_args!("  {} grid {grid:?} block {block:?} shared {shared_bytes}", function.name));
    let mut launch = Launch { function, grid, block, shared_bytes, arguments: Vec::new() };
    launch.check_shape()?;
    // SAFETY: the caller's condition.
    unsafe { launch.bind(arguments) }?;
    machine.submit(stream, Work::Launch(Arc::new(launch)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    arguments: Arguments,
    _packed_arguments: Arguments,
) -> hipError_t {
    let shape = [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]];
    // SAFETY: the caller gives the kernel's arguments.
    call("hipModuleLaunchKernel", |it| unsafe { launch(it, function, shape, shared_bytes, stream, arguments) })
}

/// The blocks run as in any other launch, so a kernel cannot wait for the whole grid.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchCooperativeKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    arguments: Arguments,
) -> hipError_t {
    let shape = [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]];
    call("hipModuleLaunchCooperativeKernel", |machine| {
        let resident = machine.devices[CURRENT_DEVICE.get()].compute_units * BLOCKS_PER_UNIT;
        if grid_x.saturating_mul(grid_y).saturating_mul(grid_z) > resident as c_uint {
            return Err(hipError_t::hipErrorCooperativeLaunchTooLarge.into());
        }
        // SAFETY: the caller gives the kernel's arguments.
        unsafe { launch(machine, function, shape, shared_bytes, stream, arguments) }
    })
}
