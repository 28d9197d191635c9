//! NCCL, in which no peer ever comes. A communicator of one rank works, and its collectives are copies. One of two
//! never gets ready. With more, it gets ready, and the peers die: among three the work is never queued, and among four
//! it hangs the device until the communicator is aborted.

use std::ffi::c_void;
use std::sync::Arc;

use gral_nccl_sys::{ncclComm_t as Communicator, ncclDataType_t as Type, ncclResult_t, ncclUniqueId};

use crate::state::{State, Work, exports, state};

type Stream = *mut c_void;

const SIZE: u32 = 0;
const STUCK: u32 = 1;

unsafe fn collective(
    state: &mut State,
    communicator: Communicator,
    [from, to]: [u64; 2],
    bytes: usize,
    stream: Stream,
) {
    let communicator = state.check(communicator, "communicator");
    match state.get(communicator, SIZE) {
        1 => {}
        3 => return state.set(communicator, STUCK, 1),
        _ => return state.queue(stream, Work::Hang),
    }
    state.queue(
        stream,
        Work::Run(vec![from, to], Arc::new(move || (to as *mut u8).copy_from(from as *const u8, bytes))),
    );
}

fn bytes(count: usize, data_type: Type) -> usize {
    count
        * match data_type {
            Type::ncclUint8 => 1,
            Type::ncclFloat16 | Type::ncclBfloat16 => 2,
            Type::ncclInt64 => 8,
            _ => 4,
        }
}

exports! {
    ncclResult_t, state;
    fn ncclGetVersion(version: *mut i32) { *version = 22809 }
    fn ncclGetUniqueId(id: *mut ncclUniqueId) { (*id).internal.fill(7) }
    fn ncclCommInitRankConfig(communicator: *mut Communicator, size: i32, _: ncclUniqueId, _: i32, _: *mut c_void) {
        state.device();
        *communicator = state.create("communicator");
        state.set((*communicator).addr(), SIZE, size as u64);
        state.set((*communicator).addr(), STUCK, (size == 2).into());
    }
    fn ncclCommGetAsyncError(communicator: Communicator, status: *mut ncclResult_t) {
        let communicator = state.check(communicator, "communicator");
        *status = if state.get(communicator, STUCK) == 0 { ncclResult_t::ncclSuccess } else { ncclResult_t::ncclInProgress };
    }
    fn ncclCommFinalize(communicator: Communicator) { state.check(communicator, "communicator") }
    release ncclCommDestroy(communicator: Communicator) { state.release(communicator, "communicator") }
    fn ncclGroupStart() { state.live.insert(1, "group") }
    release ncclGroupEnd() { state.release(std::ptr::without_provenance_mut::<u8>(1), "group") }
    fn ncclAllReduce(from: u64, to: u64, count: usize, data_type: Type, _: u32, communicator: Communicator, stream: Stream) {
        collective(state, communicator, [from, to], bytes(count, data_type), stream)
    }
    fn ncclReduceScatter(from: u64, to: u64, count: usize, data_type: Type, _: u32, communicator: Communicator, stream: Stream) {
        collective(state, communicator, [from, to], bytes(count, data_type), stream)
    }
    fn ncclBroadcast(from: u64, to: u64, count: usize, data_type: Type, _: i32, communicator: Communicator, stream: Stream) {
        collective(state, communicator, [from, to], bytes(count, data_type), stream)
    }
    fn ncclAllGather(from: u64, to: u64, count: usize, data_type: Type, communicator: Communicator, stream: Stream) {
        collective(state, communicator, [from, to], bytes(count, data_type), stream)
    }
}

/// As NCCL's does, it frees the device at once, and returns only when no graph holds a collective.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommAbort(communicator: Communicator) -> ncclResult_t {
    state().hung = false;
    let is_held = |state: &State| {
        let hangs = |work: &Vec<Work>| work.iter().any(|work| matches!(work, Work::Hang));
        state.graphs.iter().any(|(graph, work)| state.live.contains_key(graph) && hangs(work))
    };
    while is_held(&state()) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let mut state = state();
    state.release(communicator, "communicator");
    ncclResult_t(state.injected().unwrap_or(0))
}
