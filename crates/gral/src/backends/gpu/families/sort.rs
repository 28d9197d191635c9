//! Sorts lines, or finds the first k of each: for `sort` and `top_k`, and for the ops that write by index.

use gral_kernels::Kernel;
use gral_kernels::families::sort::*;
use gral_kernels::shared::Pair;

use crate::Result;
use crate::backend::{Axis, Memory, SortOp, Tensor, TopKOp};
use crate::backends::gpu::{Card, GROUP, Planned, Queue, params};

/// The logarithms of the least size of a bucket that saves work, and of the most that one thread should read.
const BUCKET_BITS: [u32; 2] = [2, 6];

/// Where sorted entries go.
#[derive(Clone, Copy)]
enum Target {
    /// To a later launch, as the kernels hold them.
    Entries(Memory),
    Pairs(Memory),
    Outputs {
        values: Memory,
        indices: Tensor,
    },
}

impl Target {
    /// The kernels' `entries`, `pairs`, `values` and `indices`, and the size of an index.
    fn buffers(self) -> ([Option<Memory>; 4], u32) {
        match self {
            Self::Entries(entries) => ([Some(entries), None, None, None], 0),
            Self::Pairs(pairs) => ([None, Some(pairs), None, None], 0),
            Self::Outputs { values, indices } => {
                ([None, None, Some(values), Some(indices.memory)], indices.dtype.size() as u32)
            }
        }
    }
}

/// What the entries of a line are made from.
#[derive(Clone, Copy)]
enum Source {
    Elements,
    Entries(Memory),
    /// The elements of the buckets that these entries are in.
    Buckets(Memory, Buckets),
}

/// The first `keep` of each sorted line of `x`.
pub(super) struct Sort {
    x: Tensor,
    axis: Axis,
    /// Elements of `x` from one entry of `outer` to the next.
    stride: usize,
    keep: usize,
    descending: bool,
    /// As [`Lines::limit`].
    limit: u64,
    target: Target,
}

impl Sort {
    pub fn of(&SortOp { descending, axis, x, values, indices }: &SortOp) -> Self {
        let target = Target::Outputs { values: values.memory, indices };
        Self { x, axis, stride: axis.len * axis.inner, keep: axis.len, descending, limit: 0, target }
    }

    pub fn top_k(&TopKOp { x, values, indices }: &TopKOp) -> Self {
        let (rows, [keep]) = (x.rows().expect("the op has its forms"), values.dims());
        let (axis, target) =
            (Axis { outer: rows.count, len: rows.len, inner: 1 }, Target::Outputs { values: values.memory, indices });
        Self { x, axis, stride: rows.stride, keep, descending: true, limit: 0, target }
    }

    /// Whether a key or a place may need more than 32 bits.
    fn is_wide(&self) -> bool {
        let has_wide_keys = self.x.dtype.size() == 8 && !(1..=u32::MAX.into()).contains(&self.limit);
        has_wide_keys || self.axis.len > i32::MAX as usize
    }
}

/// Scratch memory with a [`Pair`] for each element of each line of `indices`, in order of index and then of entry. Indices
/// that are not below `limit` may all come as one.
///
/// # Safety
///
/// The op may read `indices`, which is contiguous and has this shape around the axis.
pub(super) unsafe fn sort_indices(
    queue: &Queue<'_>,
    indices: Tensor,
    [outer, len, inner]: [usize; 3],
    limit: u64,
) -> Result<Memory> {
    let pairs = queue.call.scratch(indices.len() * size_of::<Pair>())?;
    let (axis, target) = (Axis { outer, len, inner }, Target::Pairs(pairs));
    let sort =
        Sort { x: indices, axis, stride: len * inner, keep: len, descending: false, limit: limit.max(1), target };
    // SAFETY: passed on to the caller, and the pairs have their room.
    unsafe { sort.launch(&sort.choose(&queue.card), queue).map(|()| pairs) }
}

impl Planned for Sort {
    type Route = Kernel<SortTilesArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        if self.is_wide() { wide::SORT_TILES } else { narrow::SORT_TILES }
    }

    unsafe fn launch(&self, &sort_tiles: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { x, axis: Axis { outer, len, inner }, stride, keep, descending, limit, target } = *self;
        let (merge_runs, best_of_buckets, entry_bytes) = match self.is_wide() {
            true => (wide::MERGE_RUNS, wide::BEST_OF_BUCKETS, size_of::<Pair>()),
            false => (narrow::MERGE_RUNS, narrow::BEST_OF_BUCKETS, size_of::<u64>()),
        };
        let group = queue.group(sort_tiles, queue.group(merge_runs, GROUP)?)?;
        let lines = params! { Lines { count: outer * inner, len, stride, limit, inner, dtype: x.dtype, descending } };
        let steps = Steps { queue, sort_tiles, merge_runs, entry_bytes, group, x, lines };

        // With buckets of √(len / k), their best entries are as many as the elements of k of them.
        let size_bits = ((len / keep).ilog2() / 2).min(BUCKET_BITS[1]);
        if len <= steps.tile() || size_bits < BUCKET_BITS[0] {
            // SAFETY: the lines are those of `x`, and the target has room for `keep` of each.
            return unsafe { steps.select(Source::Elements, len, keep, target) };
        }
        let count = len.div_ceil(1 << size_bits);
        let (entries, chosen, buckets) =
            (steps.room(count)?, steps.room(keep)?, params! { Buckets { count, size_bits: u64::from(size_bits) } });
        // SAFETY: as above. Only `top_k` keeps fewer than all, and its lines are rows. No bucket is empty, and there are
        // at least `keep` of them.
        unsafe {
            let args = params! { BestOfBucketsArgs { entries, x, lines, buckets } };
            queue.launch_each(best_of_buckets, outer * count, &args)?;
            steps.select(Source::Entries(entries), count, keep, Target::Entries(chosen))?;
            steps.select(Source::Buckets(chosen, buckets), keep << size_bits, keep, target)
        }
    }
}

/// What the launches of one sort share.
struct Steps<'a> {
    queue: &'a Queue<'a>,
    sort_tiles: Kernel<SortTilesArgs>,
    merge_runs: Kernel<MergeRunsArgs>,
    entry_bytes: usize,
    group: u32,
    x: Tensor,
    lines: Lines,
}

impl Steps<'_> {
    /// The entries that a thread holds.
    fn items(&self) -> usize {
        SORT_THREAD_BYTES / self.entry_bytes
    }

    /// The entries that a group holds.
    fn tile(&self) -> usize {
        self.items() * self.group as usize
    }

    /// Scratch memory for `len` entries of each line.
    fn room(&self, len: usize) -> Result<Memory> {
        self.queue.call.scratch(self.lines.count as usize * len * self.entry_bytes)
    }

    /// Sorts `len` entries of each line, and stores the first `keep`.
    ///
    /// # Safety
    ///
    /// The source has those entries, of which at least `keep` are of elements of `x`, and the target has room.
    unsafe fn select(&self, source: Source, len: usize, keep: usize, target: Target) -> Result<()> {
        let tile = self.tile();
        // SAFETY: passed on to the caller, and each launch writes all that the next one reads.
        unsafe {
            if len <= tile {
                return self.sort_tiles(source, len, [keep, keep], target);
            }
            if 4 * keep <= tile {
                let results = len.div_ceil(tile) * keep;
                let best = self.room(results)?;
                self.sort_tiles(source, len, [keep, results], Target::Entries(best))?;
                return self.select(Source::Entries(best), results, keep, target);
            }
            let (mut from, mut spare, mut run) = (self.room(len)?, None, tile);
            self.sort_tiles(source, len, [len, len], Target::Entries(from))?;
            while 2 * run < len {
                let to = spare.map_or_else(|| self.room(len), Ok)?;
                self.merge_runs(from, [len, run], len, Target::Entries(to))?;
                (from, spare, run) = (to, Some(from), 2 * run);
            }
            self.merge_runs(from, [len, run], keep, target)
        }
    }

    /// Each tile gives up to `keep` entries, and each line `results`.
    unsafe fn sort_tiles(&self, source: Source, len: usize, [keep, results]: [usize; 2], target: Target) -> Result<()> {
        let Self { queue, group, x, lines, .. } = *self;
        let ([entries, pairs, values, indices], index_size) = target.buffers();
        let unused = params! { Buckets { count: 1usize, size_bits: 0u64 } };
        let (from, chosen, buckets) = match source {
            Source::Elements => (None, None, unused),
            Source::Entries(from) => (Some(from), None, unused),
            Source::Buckets(chosen, buckets) => (None, Some(chosen), buckets),
        };
        let (width, tiles) =
            (len.min(self.tile()).div_ceil(self.items()).next_power_of_two(), len.div_ceil(self.tile()));
        let pass = params! { Pass { len, keep, tiles, index_size, width_bits: width.ilog2() } };
        let args = params! { SortTilesArgs {
            entries, pairs, values, indices, x, from, chosen, lines, buckets, pass, results,
        } };
        let groups = (lines.count as usize * tiles * width).div_ceil(group as usize);
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_flat(self.sort_tiles, groups, group, &args) }
    }

    unsafe fn merge_runs(&self, from: Memory, [len, run]: [usize; 2], keep: usize, target: Target) -> Result<()> {
        let Self { queue, group, x, lines, .. } = *self;
        let (([entries, pairs, values, indices], index_size), tiles) = (target.buffers(), keep.div_ceil(self.tile()));
        let pass = params! { Pass { len, keep, tiles, index_size, width_bits: group.ilog2() } };
        let args = params! { MergeRunsArgs { entries, pairs, values, indices, x, from, lines, pass, run } };
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_flat(self.merge_runs, lines.count as usize * tiles, group, &args) }
    }
}
