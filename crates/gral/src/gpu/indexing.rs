//! The ops that read or write a table by indices.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Kernel, index};

use super::layout::Batched;
use super::slices::{Plan, Tiled};
use super::{Arg, Divisor, GROUP, Queue, args, reciprocal_of, type_code};
use crate::backend::{Axis, IndexAddOp, IndexSelectOp, Memory, Outcome, TakeAlongOp, Tensor};
use crate::{DType, Result};

const SELECT_CHUNKS: Tiled = Tiled::new(&index::SELECT_CHUNKS, "select_rows");
const SELECT_LONG: Tiled = Tiled::new(&index::SELECT_LONG, "select_rows");
const SELECT_ROWS: Tiled = Tiled::new(&index::SELECT_ROWS, "select_rows");
const SELECT_MEDIUM: Tiled = Tiled::new(&index::SELECT_MEDIUM, "select_rows");
const TAKE: Batched = Batched::new(&index::INDEXING, "take", "ITEMS");
const SELECT_SHORT: Batched = Batched::new(&index::INDEXING, "select_short", "ITEMS");
const MERGE_RUNS: Kernel = index::INDEXING.kernel("merge_runs");
const INDEX_ADD: Kernel = index::INDEXING.kernel("index_add");

/// Shorter runs are copied an element a thread, so that a warp's stores are still to neighbours.
const SHORTEST_FOR_A_TEAM_BYTES: usize = 64;
/// Below these lengths, for elements of 4 bytes and of fewer, `select_short` is faster than teams.
const SELECT_SHORT_BYTES: [usize; 2] = [1024, 128];
/// With tiles twice as large, such runs still have a team of half a warp or more, and twice the loads in flight.
const MEDIUM_LENS: RangeInclusive<usize> = 257..=1024;
/// From this length on, a run moves 1% to 3% faster a chunk at a time than with all of a thread's loads at once.
const LONG_ROW_BYTES: usize = 16 << 10;
/// Runs that one pass of the sort merges.
const MERGED_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Selection {
    table_len: u64,
    limit: u64,
    count: Divisor,
    index_size: u32,
    unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Lookup {
    elements: u64,
    table_len: u64,
    limit: u64,
    count: Divisor,
    inner: Divisor,
    dtype: u32,
    index_size: u32,
}

impl Lookup {
    /// `entries` is the tensor of shape `[outer, count, inner]`.
    fn new(table: Axis, indices: &Tensor, entries: &Tensor) -> Self {
        // The bits of a negative i32 must not pass for a place in a very long table.
        let limit = if indices.dtype == DType::I32 { table.len.min(1 << 31) } else { table.len };
        Self {
            elements: entries.len() as u64,
            table_len: table.len as u64,
            limit: limit as u64,
            count: Divisor::new(entries.len() / (table.outer * table.inner)),
            inner: Divisor::new(table.inner),
            dtype: type_code(entries.dtype),
            index_size: indices.dtype.size() as u32,
        }
    }
}

pub(super) unsafe fn index_select(queue: &Queue<'_>, op: &IndexSelectOp) -> Result<Outcome> {
    let (lookup, fault) = (Lookup::new(op.axis, &op.indices, &op.y), queue.call.fault());
    let row_bytes = op.axis.inner * op.x.dtype.size();
    // The largest element that every row is aligned to.
    let fits = |size| {
        row_bytes.is_multiple_of(size) && [op.x, op.y].iter().all(|tensor| queue.is_aligned(tensor.memory, size))
    };
    let unit = [DType::F32, DType::F16].into_iter().find(|unit| fits(unit.size())).unwrap_or(DType::U8);
    let len = row_bytes / unit.size();
    let tiled = if fits(16) {
        if row_bytes >= LONG_ROW_BYTES { SELECT_LONG } else { SELECT_CHUNKS }
    } else if op.axis.outer == 1 && row_bytes < SELECT_SHORT_BYTES[usize::from(unit != DType::F32)] {
        let (elements, reciprocal) = (op.indices.len() * len, reciprocal_of(len));
        let lookup = Lookup { elements: elements as u64, inner: Divisor::new(len), dtype: type_code(unit), ..lookup };
        // SAFETY: the lookup describes the op's tensors, and the kernel checks each index.
        return unsafe {
            SELECT_SHORT.launch(queue, elements, args![op.y, op.x, op.indices, fault, reciprocal, Arg::of(&lookup)])
        };
    } else if row_bytes >= SHORTEST_FOR_A_TEAM_BYTES && unit != DType::U8 {
        if MEDIUM_LENS.contains(&len) { SELECT_MEDIUM } else { SELECT_ROWS }
    } else {
        // SAFETY: the lookup describes the op's tensors, and the kernel checks each index.
        return unsafe {
            TAKE.launch(queue, op.y.len(), args![op.y, op.x, op.indices, fault, false, Arg::of(&lookup)])
        };
    };

    let plan = Plan::rows(queue, tiled, unit, [op.y.len() / op.axis.inner, len], GROUP)?;
    let plan = plan.split(queue);
    let Lookup { table_len, limit, count, index_size, .. } = lookup;
    let (params, slices) = (Selection { table_len, limit, count, index_size, unused: 0 }, plan.slices());
    // SAFETY: the plan's rows are those of `y`, and the kernel checks each index.
    unsafe { plan.launch(queue, args![op.y, op.x, op.indices, fault, Arg::of(&params), Arg::of(&slices)]) }
}

pub(super) unsafe fn take_along(queue: &Queue<'_>, op: &TakeAlongOp) -> Result<Outcome> {
    let lookup = Lookup::new(op.axis, &op.indices, &op.y);
    // SAFETY: the lookup describes the op's tensors, and the kernel checks each index.
    unsafe { TAKE.launch(queue, op.y.len(), args![op.y, op.x, op.indices, queue.call.fault(), true, Arg::of(&lookup)]) }
}

/// Scratch memory with a pair (index, entry) for each entry, in order of index and then of entry.
pub(super) unsafe fn sort(queue: &Queue<'_>, indices: &Tensor) -> Result<Memory> {
    let (count, index_size) = (indices.len(), indices.dtype.size() as u32);
    let bytes = count * size_of::<[u64; 2]>();
    let (mut to, mut spare) = (queue.call.scratch(bytes)?, queue.call.scratch(bytes)?);
    let (mut from, mut run) = (None, 1);
    loop {
        let merged = run * MERGED_AT_ONCE;
        // SAFETY: a pass writes a permutation of the pairs that the one before it wrote.
        let _ =
            unsafe { queue.launch_each(MERGE_RUNS, count, args![to, from, *indices, index_size, count, run, merged])? };
        if merged >= count {
            return Ok(to);
        }
        (from, to, spare, run) = (Some(to), spare, to, merged);
    }
}

pub(super) unsafe fn index_add(queue: &Queue<'_>, op: &IndexAddOp) -> Result<Outcome> {
    let lookup = Lookup::new(op.axis, &op.indices, &op.x);
    // SAFETY: the lookup describes the op's tensors, each pair names an entry of `x`, and the kernel checks each index.
    unsafe {
        let pairs = sort(queue, &op.indices)?;
        queue.launch_each(INDEX_ADD, op.x.len(), args![op.y, op.x, pairs, queue.call.fault(), Arg::of(&lookup)])
    }
}
