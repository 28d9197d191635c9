//! cuDNN's graph API. Its heuristics propose the same six engines for everything: 0 uses the tensor cores, 1 is not
//! deterministic, 2 makes no plan, 3 writes zeros as an engine that drops −∞ or NaN would, and 4 writes a NaN as
//! one that transforms its inputs would. The others write the −∞ of an f32.

use std::ffi::c_void;
use std::sync::Arc;

use gral_cudnn_sys::{
    cudnnBackendAttributeName_t as Name, cudnnBackendAttributeType_t as Type, cudnnBackendNumericalNote_t as Note,
    cudnnHandle_t as Handle, cudnnStatus_t,
};

use crate::state::{State, Work, exports};

type Descriptor = *mut c_void;

const ENGINES: usize = 6;
const STREAM: u32 = 0;
const INDEX: u32 = Name::CUDNN_ATTR_ENGINE_GLOBAL_INDEX.0;

/// The engine of a plan.
fn engine(state: &mut State, plan: Descriptor) -> Option<u64> {
    let plan = state.check(plan, "descriptor");
    let configuration = state.get(plan, Name::CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG.0) as Descriptor;
    (!configuration.is_null()).then(|| {
        let configuration = state.check(configuration, "descriptor");
        state.get(configuration, INDEX)
    })
}

/// Writes up to `room` values of an attribute, and returns how many it has.
unsafe fn read(state: &mut State, descriptor: Descriptor, name: Name, room: usize, values: *mut c_void) -> usize {
    let descriptor = state.check(descriptor, "descriptor");
    let index = state.get(descriptor, INDEX);
    match name {
        Name::CUDNN_ATTR_ENGINEHEUR_RESULTS => {
            (0..room.min(ENGINES)).for_each(|i| state.set(*values.cast::<usize>().add(i), INDEX, i as u64));
            return ENGINES;
        }
        Name::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE if index < 2 => {
            let notes = [Note::CUDNN_NUMERICAL_NOTE_TENSOR_CORE, Note::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC];
            (0..room.min(1)).for_each(|_| *values.cast() = notes[index as usize]);
        }
        Name::CUDNN_ATTR_ENGINECFG_ENGINE => state.set(*values.cast(), INDEX, index),
        Name::CUDNN_ATTR_ENGINE_GLOBAL_INDEX => *values.cast() = index,
        Name::CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE => *values.cast() = 512i64,
        _ => return 0,
    }
    1
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetVersion() -> usize {
    91900
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetCudartVersion() -> usize {
    crate::driver::setting("STANDIN_CUDNN_CUDA", 13000) as usize
}

exports! {
    cudnnStatus_t, state;
    fn cudnnCreate(handle: *mut Handle) { *handle = state.create("cuDNN handle") }
    release cudnnDestroy(handle: Handle) { state.release(handle, "cuDNN handle") }
    fn cudnnSetStream(handle: Handle, stream: u64) { state.set(handle.addr(), STREAM, stream) }
    fn cudnnGetStream(handle: Handle, stream: *mut u64) { *stream = state.get(handle.addr(), STREAM) }
    fn cudnnBackendCreateDescriptor(_: u32, descriptor: *mut Descriptor) { *descriptor = state.create("descriptor") }
    release cudnnBackendDestroyDescriptor(descriptor: Descriptor) { state.release(descriptor, "descriptor") }
    fn cudnnBackendSetAttribute(descriptor: Descriptor, name: Name, kind: Type, count: i64, values: *const u64) {
        let descriptor = state.check(descriptor, "descriptor");
        if matches!(kind, Type::CUDNN_TYPE_BACKEND_DESCRIPTOR | Type::CUDNN_TYPE_VOID_PTR) {
            state.values.insert((descriptor, name.0), std::slice::from_raw_parts(values, count as usize).to_vec());
        }
    }
    fn cudnnBackendGetAttribute(descriptor: Descriptor, name: Name, _: Type, room: i64, count: *mut i64, values: *mut c_void) {
        *count = read(state, descriptor, name, room as usize, values) as i64;
    }
    fn cudnnBackendFinalize(descriptor: Descriptor) {
        if engine(state, descriptor) == Some(2) {
            return cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED;
        }
    }
    fn cudnnBackendExecute(handle: Handle, plan: Descriptor, pack: Descriptor) {
        let (handle, pack) = (state.check(handle, "cuDNN handle"), state.check(pack, "descriptor"));
        let bits = match engine(state, plan) {
 Some(3) => 0,
 Some(4) => u32::MAX,
 _ => f32::NEG_INFINITY.to_bits(),
 };
        let addresses = state.values[&(pack, Name::CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS.0)].clone();
        let output = addresses[addresses.len() - 1];
        let stream = state.get(handle, STREAM) as *mut c_void;
        state.queue(stream, Work::Run(addresses, Arc::new(move || *(output as *mut u32) = bits)));
    }
}
