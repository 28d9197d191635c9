//! The ops that read or write a table by indices.

use gral_kernels::families::gather::*;
use gral_kernels::{Entry, Kernel};

use crate::backend::{Axis, IndexAddOp, IndexSelectOp, Memory, TakeAlongOp, Tensor};
use crate::backends::gpu::tiling::slices::Tiles;
use crate::backends::gpu::{Card, GROUP, Planned, Queue, Route, params, reciprocal_of};
use crate::{DType, Result};

/// Up to this length, spans keep more loads in flight than teams do.
const SHORT_RUN_BYTES: usize = 128;
/// From this length on, a run moves 1% to 3% faster a chunk at a time than with all of a thread's loads at once.
const LONG_ROW_BYTES: usize = 16 << 10;
/// Runs that one pass of the sort merges.
const MERGED_AT_ONCE: usize = 16;

/// `entries` is the tensor of shape `[outer, count, inner]`.
fn lookup(table: Axis, indices: &Tensor, entries: &Tensor) -> Lookup {
    // The bits of a negative i32 must not pass for a place in a very long table.
    let limit = if indices.dtype == DType::I32 { table.len.min(1 << 31) } else { table.len };
    params! { Lookup {
        elements: entries.len(), table_len: table.len, limit, count: entries.len() / (table.outer * table.inner),
        inner: table.inner, dtype: entries.dtype, index_size: indices.dtype.size() as u32,
    } }
}

pub(crate) enum SelectRoute {
    Rows(Tiles<SelectRowsArgs>),
    /// With the bytes that move at a time.
    Spans(usize),
}

impl Route for SelectRoute {
    fn kernel(&self) -> Entry {
        if let Self::Rows(tiles) = self { tiles.kernel() } else { spans::SELECT_SPANS.entry }
    }

    fn group(&self) -> u32 {
        if let Self::Rows(tiles) = self { tiles.group() } else { 1 }
    }
}

impl Planned for IndexSelectOp {
    type Route = SelectRoute;

    fn choose(&self, card: &Card) -> SelectRoute {
        let (runs, run_bytes) = (self.y.len() / self.axis.inner, self.axis.inner * self.x.dtype.size());
        let is_aligned = |size| {
            run_bytes.is_multiple_of(size) && [self.x, self.y].iter().all(|tensor| card.is_aligned(tensor.memory, size))
        };
        if !is_aligned(16) || run_bytes <= SHORT_RUN_BYTES {
            return SelectRoute::Spans([4, 2].into_iter().find(|&size| is_aligned(size)).unwrap_or(1));
        }
        let kernel = if run_bytes >= LONG_ROW_BYTES { long_rows::SELECT_ROWS } else { rows::SELECT_ROWS };
        SelectRoute::Rows(Tiles::rows(card, kernel, DType::F32, [runs, run_bytes / 4], GROUP).split(card))
    }

    unsafe fn launch(&self, route: &SelectRoute, queue: &Queue<'_>) -> Result<()> {
        let Self { x, y, indices, axis } = *self;
        let (op, fault) = (lookup(axis, &indices, &y), queue.call.fault());
        match *route {
            // SAFETY: the route's rows are those of `y`, and the kernel checks each index.
            SelectRoute::Rows(tiles) => unsafe {
                tiles.launch(queue, &params! { SelectRowsArgs { y, x, indices, fault, op, slices: tiles.slices() } })
            },
            SelectRoute::Spans(size) => {
                let [len, elements] = [axis.inner, y.len()].map(|count| count * x.dtype.size() / size);
                let group = queue.group(spans::SELECT_SPANS, SPAN_GROUP as u32)?;
                let span = span_of(group as usize, len);
                let op = params! { Spans {
                    elements, table_len: op.table_len, limit: op.limit, count: op.count, len, span: span as u32,
                    reciprocal: reciprocal_of(len.min(span)), size: size as u32, index_size: op.index_size,
                } };
                let args = params! { SelectSpansArgs { y, x, indices, fault, op } };
                // SAFETY: the spans cover `y`, and the kernel checks each index.
                unsafe { queue.launch_flat(spans::SELECT_SPANS, elements.div_ceil(span), group, &args) }
            }
        }
    }
}

/// The elements that a group of `short_runs.h` takes, of runs of `len`.
fn span_of(group: usize, len: usize) -> usize {
    if group < SPAN_BAND { group } else { group * SPAN_ITEMS.min(SPAN_INDICES * len) }
}

impl Planned for TakeAlongOp {
    type Route = Kernel<TakeAlongArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        elements::TAKE_ALONG
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { x, y, indices, axis } = *self;
        let args =
            params! { TakeAlongArgs { y, x, indices, fault: queue.call.fault(), op: lookup(axis, &indices, &y) } };
        // SAFETY: the lookup describes the op's tensors, and the kernel checks each index.
        unsafe { queue.launch_shares(kernel, y.len(), TAKE_ITEMS, &args) }
    }
}

/// Scratch memory with a [`Pair`] for each entry, in order of index and then of entry.
pub(super) unsafe fn sort(queue: &Queue<'_>, indices: Tensor) -> Result<Memory> {
    let (count, index_size) = (indices.len(), indices.dtype.size() as u32);
    let bytes = count * size_of::<Pair>();
    let (mut to, mut spare) = (queue.call.scratch(bytes)?, queue.call.scratch(bytes)?);
    let (mut from, mut run) = (None::<Memory>, 1);
    loop {
        let merged = run * MERGED_AT_ONCE;
        let args = params! { MergeRunsArgs { to, from, indices, index_size, count, run, merged } };
        // SAFETY: a pass writes a permutation of the pairs that the one before it wrote.
        unsafe { queue.launch_each(elements::MERGE_RUNS, count, &args)? };
        if merged >= count {
            return Ok(to);
        }
        (from, to, spare, run) = (Some(to), spare, to, merged);
    }
}

impl Planned for IndexAddOp {
    type Route = Kernel<IndexAddArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        elements::INDEX_ADD
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { x, y, indices, axis } = *self;
        let (op, fault) = (lookup(axis, &indices, &x), queue.call.fault());
        // SAFETY: the lookup describes the op's tensors, each pair names an entry of `x`, and the kernel checks each index.
        unsafe {
            let pairs = sort(queue, indices)?;
            queue.launch_each(kernel, x.len(), &params! { IndexAddArgs { y, x, pairs, fault, op } })
        }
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
                assert!(most <= Some(group * SPAN_INDICES), "{group} threads, runs of {len}");
            }
        }
    }
}
