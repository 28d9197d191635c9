use std::ffi::{c_int, c_uint, c_void};

use gral_hip_sys::runtime::{hipError_t, hipMemcpyKind, hipMemoryType, hipPointerAttribute_t};

use super::{Out, call, put};
use crate::machine::memory::{CAPACITY, Kind};
use crate::machine::queue::Work;
use crate::machine::{CURRENT_DEVICE, Handle, Machine, Result, device_index, misuse, same_device};

const NULL_STREAM: Handle = Handle(0);

fn allocate(name: &str, out: Out<usize>, bytes: usize, kind: Kind) -> hipError_t {
    call(name, |machine| {
        machine.log(format_args!("  {bytes} bytes on device {}", CURRENT_DEVICE.get()));
        put(out, machine.memory.allocate(bytes, kind, CURRENT_DEVICE.get())?)
    })
}

/// As in HIP, a release waits for all work.
fn release(name: &str, address: usize, kinds: &[Kind]) -> hipError_t {
    call(name, |machine| {
        machine.drain_devices(|_| true);
        if address == 0 { Ok(()) } else { machine.memory.release(address, kinds) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMalloc(out: Out<usize>, bytes: usize) -> hipError_t {
    allocate("hipMalloc", out, bytes, Kind::Device)
}

#[unsafe(no_mangle)]
extern "C" fn hipMallocManaged(out: Out<usize>, bytes: usize, _flags: c_uint) -> hipError_t {
    allocate("hipMallocManaged", out, bytes, Kind::Managed)
}

#[unsafe(no_mangle)]
extern "C" fn hipHostMalloc(out: Out<usize>, bytes: usize, _flags: c_uint) -> hipError_t {
    allocate("hipHostMalloc", out, bytes, Kind::Pinned)
}

#[unsafe(no_mangle)]
extern "C" fn hipFree(address: usize) -> hipError_t {
    release("hipFree", address, &[Kind::Device, Kind::Managed])
}

#[unsafe(no_mangle)]
extern "C" fn hipHostFree(address: usize) -> hipError_t {
    release("hipHostFree", address, &[Kind::Pinned])
}

#[unsafe(no_mangle)]
extern "C" fn hipHostRegister(address: usize, bytes: usize, _flags: c_uint) -> hipError_t {
    call("hipHostRegister", |machine| {
        machine.log(format_args!("  {bytes} bytes"));
        machine.memory.register(address, bytes, CURRENT_DEVICE.get())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostUnregister(address: usize) -> hipError_t {
    release("hipHostUnregister", address, &[Kind::Registered])
}

#[unsafe(no_mangle)]
extern "C" fn hipHostGetDevicePointer(out: Out<usize>, address: usize, _flags: c_uint) -> hipError_t {
    call("hipHostGetDevicePointer", |machine| match machine.memory.find(address).map(|it| it.kind) {
        Some(Kind::Pinned | Kind::Registered) => put(out, address),
        _ => Err(misuse(hipError_t::hipErrorInvalidValue, "the memory is neither pinned nor registered")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemGetInfo(free: Out<usize>, total: Out<usize>) -> hipError_t {
    call("hipMemGetInfo", |machine| {
        put(free, CAPACITY - machine.memory.used(Kind::Device, CURRENT_DEVICE.get()))?;
        put(total, CAPACITY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemPtrGetInfo(address: usize, out: Out<usize>) -> hipError_t {
    call("hipMemPtrGetInfo", |machine| {
        put(out, machine.memory.find(address).ok_or(hipError_t::hipErrorInvalidValue)?.bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemGetAddressRange(start: Out<usize>, bytes: Out<usize>, address: usize) -> hipError_t {
    call("hipMemGetAddressRange", |machine| {
        let allocation = machine.memory.find(address).ok_or(hipError_t::hipErrorNotFound)?;
        put(start, allocation.start).and(put(bytes, allocation.bytes))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipPointerGetAttributes(out: Out<hipPointerAttribute_t>, address: *mut c_void) -> hipError_t {
    call("hipPointerGetAttributes", |machine| {
        let allocation = machine.memory.find(address as usize);
        let kind = allocation.map(|it| it.kind);
        let only_if = |condition| if condition { address } else { std::ptr::null_mut() };
        let attributes = hipPointerAttribute_t {
            type_: match kind {
                None => hipMemoryType::hipMemoryTypeUnregistered,
                Some(Kind::Device) => hipMemoryType::hipMemoryTypeDevice,
                Some(Kind::Managed) => hipMemoryType::hipMemoryTypeManaged,
                Some(Kind::Pinned | Kind::Registered) => hipMemoryType::hipMemoryTypeHost,
            },
            device: allocation.map_or(-2, |it| it.device as c_int),
            devicePointer: only_if(kind.is_some()),
            hostPointer: only_if(kind != Some(Kind::Device)),
            isManaged: (kind == Some(Kind::Managed)).into(),
            allocationFlags: 0,
        };
        put(out, attributes)
    })
}

/// Queues a copy. One that touches the host's ordinary memory ends before it returns, as in HIP.
fn copy(machine: &mut Machine, to: usize, from: usize, bytes: usize, kind: hipMemcpyKind, stream: Handle) -> Result {
    let stream = machine.resolve_current(stream)?;
    if bytes == 0 {
        return Ok(());
    }
    let kind_at = |address| machine.memory.holder(address, bytes).map(|holder| holder.map(|it| it.kind));
    let (target, source) = (kind_at(to)?, kind_at(from)?);
    machine.log(format_args!("  {bytes} bytes from {source:?} to {target:?}"));
    let on_host = |kind| kind != Some(Kind::Device);
    let fits = match kind {
        hipMemcpyKind::hipMemcpyHostToHost => on_host(source) && on_host(target),
        hipMemcpyKind::hipMemcpyHostToDevice => on_host(source) && target.is_some(),
        hipMemcpyKind::hipMemcpyDeviceToHost => source.is_some() && on_host(target),
        hipMemcpyKind::hipMemcpyDeviceToDevice => source.is_some() && target.is_some(),
        _ => kind == hipMemcpyKind::hipMemcpyDefault,
    };
    if !fits {
        return Err(misuse(hipError_t::hipErrorInvalidValue, format!("{kind:?} from {source:?} to {target:?}")));
    }
    machine.submit(stream, Work::Copy { to, from, bytes })?;
    if source.is_none() || target.is_none() {
        machine.drain(stream);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpy(to: usize, from: usize, bytes: usize, kind: hipMemcpyKind) -> hipError_t {
    call("hipMemcpy", |machine| copy(machine, to, from, bytes, kind, NULL_STREAM))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpyAsync(to: usize, from: usize, bytes: usize, kind: hipMemcpyKind, stream: Handle) -> hipError_t {
    call("hipMemcpyAsync", |machine| copy(machine, to, from, bytes, kind, stream))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpyWithStream(to: usize, from: usize, bytes: usize, kind: hipMemcpyKind, on: Handle) -> hipError_t {
    call("hipMemcpyWithStream", |machine| {
        let stream = machine.resolve(on)?;
        machine.forbid_capture(stream)?;
        copy(machine, to, from, bytes, kind, stream).map(|()| machine.drain(stream))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpyPeerAsync(
    to: usize,
    to_device: c_int,
    from: usize,
    from_device: c_int,
    bytes: usize,
    stream: Handle,
) -> hipError_t {
    call("hipMemcpyPeerAsync", |machine| {
        for (address, ordinal) in [(to, to_device), (from, from_device)] {
            let holder = machine.memory.holder(address, bytes)?;
            let holder = holder.ok_or_else(|| misuse(hipError_t::hipErrorInvalidValue, "it is the host's memory"))?;
            same_device("memory", holder.device, device_index(ordinal)?)?;
        }
        let stream = machine.resolve_current(stream)?;
        machine.push(stream, Work::Copy { to, from, bytes })
    })
}

fn fill(name: &str, to: usize, pattern: &[u8], count: usize, stream: Handle) -> hipError_t {
    call(name, |machine| {
        machine.log(format_args!("  {count} times {pattern:?}"));
        if count == 0 { Ok(()) } else { machine.submit(stream, Work::Fill { to, pattern: pattern.to_vec(), count }) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemset(to: usize, value: c_int, bytes: usize) -> hipError_t {
    fill("hipMemset", to, &[value as u8], bytes, NULL_STREAM)
}

#[unsafe(no_mangle)]
extern "C" fn hipMemsetAsync(to: usize, value: c_int, bytes: usize, stream: Handle) -> hipError_t {
    fill("hipMemsetAsync", to, &[value as u8], bytes, stream)
}

#[unsafe(no_mangle)]
extern "C" fn hipMemsetD8Async(to: usize, value: u8, count: usize, stream: Handle) -> hipError_t {
    fill("hipMemsetD8Async", to, &[value], count, stream)
}

#[unsafe(no_mangle)]
extern "C" fn hipMemsetD16Async(to: usize, value: u16, count: usize, stream: Handle) -> hipError_t {
    fill("hipMemsetD16Async", to, &value.to_ne_bytes(), count, stream)
}

#[unsafe(no_mangle)]
extern "C" fn hipMemsetD32Async(to: usize, value: c_int, count: usize, stream: Handle) -> hipError_t {
    fill("hipMemsetD32Async", to, &value.to_ne_bytes(), count, stream)
}
