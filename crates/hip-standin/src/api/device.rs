use std::ffi::{c_char, c_int, c_uint};

use gral_hip_sys::runtime::{hipDeviceAttribute_t, hipDeviceProp_tR0600, hipError_t};

use super::{Out, call, put};
use crate::kernel::{MAX_SHARED_BYTES, MAX_THREADS};
use crate::machine::memory::CAPACITY;
use crate::machine::{CURRENT_DEVICE, DEVICES, Device, device_index};

#[unsafe(no_mangle)]
extern "C" fn hipInit(_flags: c_uint) -> hipError_t {
    call("hipInit", |_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(out: Out<c_int>) -> hipError_t {
    let version = std::env::var("GRAL_STANDIN_VERSION").ok().and_then(|it| it.parse().ok());
    call("hipRuntimeGetVersion", |_| put(out, version.unwrap_or(70_200_000)))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(out: Out<c_int>) -> hipError_t {
    call("hipGetDeviceCount", |_| put(out, DEVICES as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevice(out: Out<c_int>) -> hipError_t {
    call("hipGetDevice", |_| put(out, CURRENT_DEVICE.get() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(ordinal: c_int) -> hipError_t {
    call("hipSetDevice", |machine| {
        machine.log(format_args!("  device {ordinal}"));
        device_index(ordinal).map(|index| CURRENT_DEVICE.set(index))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSynchronize() -> hipError_t {
    call("hipDeviceSynchronize", |machine| {
        let device = CURRENT_DEVICE.get();
        for stream in machine.streams.handles_where(|it| it.device == device) {
            machine.forbid_capture(stream)?;
        }
        machine.drain_devices(|index| index == device);
        Ok(())
    })
}

fn properties(device: &Device, index: usize) -> hipDeviceProp_tR0600 {
    fn fill(field: &mut [c_char], text: &str) {
        field.iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte as c_char);
    }
    // SAFETY: it is a C struct of numbers and raw pointers.
    let mut it: hipDeviceProp_tR0600 = unsafe { std::mem::zeroed() };
    fill(&mut it.name, &format!("HIP stand-in ({})", device.arch));
    let features = if device.warp() == 64 { ":sramecc+:xnack-" } else { "" };
    fill(&mut it.gcnArchName, &format!("{}{features}", device.arch));
    it.totalGlobalMem = CAPACITY;
    it.sharedMemPerBlock = MAX_SHARED_BYTES as usize;
    it.maxSharedMemoryPerMultiProcessor = MAX_SHARED_BYTES as usize;
    it.warpSize = device.warp() as c_int;
    it.maxThreadsPerBlock = MAX_THREADS as c_int;
    it.maxThreadsDim = [MAX_THREADS as c_int; 3];
    it.maxThreadsPerMultiProcessor = 2048;
    it.maxGridSize = [c_int::MAX, 65536, 65536];
    it.multiProcessorCount = device.compute_units;
    it.l2CacheSize = 1 << 20;
    it.clockRate = 1_000_000;
    it.pciBusID = index as c_int + 1;
    (it.managedMemory, it.concurrentManagedAccess, it.canMapHostMemory, it.cooperativeLaunch) = (1, 1, 1, 1);
    it
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevicePropertiesR0600(out: Out<hipDeviceProp_tR0600>, ordinal: c_int) -> hipError_t {
    call("hipGetDevicePropertiesR0600", |machine| {
        let index = device_index(ordinal)?;
        put(out, properties(&machine.devices[index], index))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetAttribute(out: Out<c_int>, attribute: hipDeviceAttribute_t, ordinal: c_int) -> hipError_t {
    use hipDeviceAttribute_t as Attribute;
    call("hipDeviceGetAttribute", |machine| {
        let index = device_index(ordinal)?;
        let it = properties(&machine.devices[index], index);
        let value = match attribute {
            Attribute::hipDeviceAttributeWarpSize => it.warpSize,
            Attribute::hipDeviceAttributeMultiprocessorCount
            | Attribute::hipDeviceAttributePhysicalMultiProcessorCount => it.multiProcessorCount,
            Attribute::hipDeviceAttributeMaxThreadsPerBlock => it.maxThreadsPerBlock,
            Attribute::hipDeviceAttributeMaxSharedMemoryPerBlock => it.sharedMemPerBlock as c_int,
            Attribute::hipDeviceAttributeMaxGridDimX => it.maxGridSize[0],
            Attribute::hipDeviceAttributeCooperativeLaunch => it.cooperativeLaunch,
            Attribute::hipDeviceAttributeManagedMemory => it.managedMemory,
            _ => 0,
        };
        put(out, value)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceTotalMem(out: Out<usize>, ordinal: c_int) -> hipError_t {
    call("hipDeviceTotalMem", |_| device_index(ordinal).and_then(|_| put(out, CAPACITY)))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceCanAccessPeer(out: Out<c_int>, ordinal: c_int, peer: c_int) -> hipError_t {
    call("hipDeviceCanAccessPeer", |_| put(out, (device_index(ordinal)? != device_index(peer)?).into()))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceEnablePeerAccess(peer: c_int, _flags: c_uint) -> hipError_t {
    call("hipDeviceEnablePeerAccess", |machine| {
        if device_index(peer)? == CURRENT_DEVICE.get() {
            return Err(hipError_t::hipErrorInvalidDevice.into());
        }
        let already = std::mem::replace(&mut machine.devices[CURRENT_DEVICE.get()].reaches_peer, true);
        if already { Err(hipError_t::hipErrorPeerAccessAlreadyEnabled.into()) } else { Ok(()) }
    })
}
