//! The ops that read or write a table by indices.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Kernel, index};

use super::layout::Batched;
use super::slices::{Plan, Tiled};
use super::{Arg, Divisor, GROUP, Queue, args, reciprocal_of, select_tables, type_code};
use crate::backend::{Axis, IndexAddOp, IndexSelectOp, Memory, Outcome, TakeAlongOp, Tensor};
use crate::{DType, Result};

const SELECT_CHUNKS: Tiled = Tiled::new(&index::SELECT_CHUNKS, "select_rows");
const SELECT_LONG: Tiled = Tiled::new(&index::SELECT_LONG, "select_rows");
const SELECT_SPANS: Kernel = index::SELECT_SPANS.kernel("select_spans");
const SPAN_GROUP: u32 = index::SELECT_SPANS.number("GROUP") as u32;
const BAND: usize = index::SELECT_SPANS.number("BAND");
const ITEMS: usize = index::SELECT_SPANS.number("ITEMS");
const INDICES: usize = index::SELECT_SPANS.number("INDICES");
const TAKE_ALONG: Batched = Batched::new(&index::INDEXING, "take_along", "ITEMS");
const MERGE_RUNS: Kernel = index::INDEXING.kernel("merge_runs");
const INDEX_ADD: Kernel = index::INDEXING.kernel("index_add");

/// Up to this length, spans keep more loads in flight than teams do.
const SHORT_RUN_BYTES: usize = 128;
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

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Spans {
    elements: u64,
    table_len: u64,
    limit: u64,
    count: Divisor,
    len: Divisor,
    span: u32,
    reciprocal: u32,
    size: u32,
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
    let Lookup { table_len, limit, count, index_size, .. } = Lookup::new(op.axis, &op.indices, &op.y);
    let (runs, run_bytes, fault) = (op.y.len() / op.axis.inner, op.axis.inner * op.x.dtype.size(), queue.call.fault());
    let is_aligned = |size| {
        run_bytes.is_multiple_of(size) && [op.x, op.y].iter().all(|tensor| queue.is_aligned(tensor.memory, size))
    };
    if is_aligned(16) && run_bytes > SHORT_RUN_BYTES {
        let tiled = if run_bytes >= LONG_ROW_BYTES { SELECT_LONG } else { SELECT_CHUNKS };
        let plan = Plan::rows(queue, tiled, DType::F32, [runs, run_bytes / 4], GROUP)?.split(queue);
        let (params, slices) = (Selection { table_len, limit, count, index_size, unused: 0 }, plan.slices());
        // SAFETY: the plan's rows are those of `y`, and the kernel checks each index.
        return unsafe { plan.launch(queue, args![op.y, op.x, op.indices, fault, Arg::of(&params), Arg::of(&slices)]) };
    }

    let size = [4, 2].into_iter().find(|&size| is_aligned(size)).unwrap_or(1);
    // SAFETY: the axis is the op's, and its tensors and runs are aligned to `size`.
    if unsafe { select_tables::select(queue, [op.y, op.x, op.indices], op.axis, size, false)? } == Outcome::Done {
        return Ok(Outcome::Done);
    }
    let len = run_bytes / size;
    let group = queue.group(SELECT_SPANS, SPAN_GROUP)?;
    let (elements, span) = (runs * len, span_of(group as usize, len));
    let spans = Spans {
        elements: elements as u64,
        table_len,
        limit,
        count,
        len: Divisor::new(len),
        span: span as u32,
        reciprocal: reciprocal_of(len.min(span)),
        size: size as u32,
        index_size,
    };
    let args = args![op.y, op.x, op.indices, fault, Arg::of(&spans)];
    // SAFETY: the spans cover `y`, and the kernel checks each index.
    unsafe { queue.launch_flat(SELECT_SPANS, elements.div_ceil(span), group, args) }
}

/// The elements that a group of `select_spans.h` takes, of runs of `len`.
fn span_of(group: usize, len: usize) -> usize {
    if group < BAND { group } else { group * ITEMS.min(INDICES * len) }
}

pub(super) unsafe fn take_along(queue: &Queue<'_>, op: &TakeAlongOp) -> Result<Outcome> {
    let (tensors, size) = ([op.y, op.x, op.indices], op.x.dtype.size());
    // SAFETY: the axis and the size are the op's.
    if unsafe { select_tables::select(queue, tensors, op.axis, size, true)? } == Outcome::Done {
        return Ok(Outcome::Done);
    }
    let lookup = Lookup::new(op.axis, &op.indices, &op.y);
    // SAFETY: the lookup describes the op's tensors, and the kernel checks each index.
    unsafe { TAKE_ALONG.launch(queue, op.y.len(), args![op.y, op.x, op.indices, queue.call.fault(), Arg::of(&lookup)]) }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Shared memory has room for no more.
    #[test]
    fn a_span_reaches_into_no_more_runs_than_its_group_has_indices() {
        for group in (0..=SPAN_GROUP.ilog2()).map(|bits| 1 << bits) {
            for len in 1..100 {
                let span = span_of(group, len);
                let most = (0..len).map(|number| (number * span % len + span).div_ceil(len)).max();
                assert!(most <= Some(group * INDICES), "{group} threads, runs of {len}");
            }
        }
    }
}
