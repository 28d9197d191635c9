//! Slices that are too short for a team of threads to read well go to `short.h`.
//!
//! `short_blocks.h` and `short_slices.h` explain the terms.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Dialect, Kernel, Module, index};

use super::rows::Fit;
use super::short_teams::Teams;
use super::{Arg, Divisor, Queue, args, reciprocal_of, type_code};
use crate::backend::{Axis, Memory, Outcome, Tensor};
use crate::{DType, Result};

/// Of rows that are not aligned. The kernels for longer rows take 16-bit floats at half the speed, so those stay here
/// for as long as a block holds them, if they are dense and threads can share them.
const LONGEST_ROW_BYTES: usize = 640;
/// Aligned rows that are longer than this keep the 16-byte accesses of a team's threads together.
const LONGEST_ALIGNED_ROW_BYTES: usize = 64;
/// Longer columns fill at least half of a thread's tile in the kernels for columns.
const LONGEST_COLUMN: usize = 16;
/// A run of a block of columns is this long at least, if the block is to be worth a group.
const FEWEST_COLUMNS: usize = 128;
/// A block has fewer edges than this, and each takes a thread.
const MOST_EDGES: u32 = 16;

const FOLD: ShortKernel = ShortKernel::new("fold", 1);

/// A kernel of `short.h`, in the usual module and in the one whose blocks are twice as large.
#[derive(Clone, Copy)]
pub(super) struct ShortKernel {
    usual: Staging,
    wide: Staging,
    inputs: usize,
}

/// A kernel, and what its shared memory holds of each input.
#[derive(Clone, Copy)]
struct Staging {
    kernel: Kernel,
    group: u32,
    thread_bytes: usize,
    row_bytes: usize,
}

impl Staging {
    const fn new(module: &'static Module, name: &str, inputs: usize) -> Self {
        Self {
            kernel: module.kernel(name),
            group: module.number("GROUP") as u32,
            thread_bytes: 16 * module.number("CHUNKS") / inputs,
            row_bytes: module.number("ROW_BYTES") / inputs,
        }
    }
}

impl ShortKernel {
    /// Its shared memory holds a block of each of so many inputs.
    pub const fn new(name: &str, inputs: usize) -> Self {
        let (usual, wide) = (Staging::new(&index::SHORT, name, inputs), Staging::new(&index::SHORT_WIDE, name, inputs));
        Self { usual, wide, inputs }
    }

    /// One that has a single input and is only in the usual module, since another kernel takes its longer rows.
    pub const fn without_wide(name: &str) -> Self {
        let usual = Staging::new(&index::SHORT, name, 1);
        Self { usual, wide: usual, inputs: 1 }
    }

    /// The form that takes rows of so many bytes, which are not aligned.
    fn for_unaligned(self, queue: &Queue<'_>, bytes: usize, is_dense_half: bool) -> Option<Staging> {
        let longest = match (queue.limits.dialect, is_dense_half) {
            // With no shuffles there are no teams, and a block of long rows leaves most threads idle.
            (Dialect::OpenCl, _) => LONGEST_ROW_BYTES / self.inputs,
            (_, false) => LONGEST_ROW_BYTES,
            (_, true) if queue.tuned && queue.limits.capability >= 90 => self.wide.row_bytes,
            (_, true) => self.usual.row_bytes,
        };
        (bytes <= longest).then_some(if bytes <= self.usual.row_bytes { self.usual } else { self.wide })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Blocks {
    outer: u64,
    slices: u64,
    blocks: Divisor,
    len: u32,
    block_slices: u32,
    is_columns: u32,
    dtype: u32,
    run: u32,
    reciprocal: u32,
    pitch: u32,
    moves: u32,
    team_bits: u32,
    share: u32,
}

/// In the order of `short_blocks.h`.
enum Moves {
    Elements,
    Runs,
    Flat,
}

/// A kernel of `short.h`, and the way that it splits a tensor.
pub(super) struct ShortPlan {
    kernel: Kernel,
    groups: usize,
    group: u32,
    pub blocks: Blocks,
}

/// Elements from one run to the next in a contiguous tensor.
pub(super) fn run_stride(axis: Axis) -> usize {
    if axis.inner > 1 { axis.inner } else { axis.len }
}

impl ShortPlan {
    /// A plan if the slices are short. Each of `tensors` is where one starts, and the elements between its runs.
    pub fn new(
        queue: &Queue<'_>,
        kernel: ShortKernel,
        dtype: DType,
        axis: Axis,
        tensors: &[(Memory, usize)],
    ) -> Result<Option<Self>> {
        let (Axis { outer, len, inner }, size) = (axis, dtype.size());
        let (is_columns, slice_bytes) = (inner > 1, len * size);
        let aligned = Fit::of(queue, dtype, run_stride(axis), tensors.iter().copied()) == Fit::Whole;
        let dense =
            !is_columns && tensors.iter().all(|&(memory, stride)| stride == len && queue.is_aligned(memory, 16));
        let staging = match (is_columns, aligned) {
            (true, _) => (len <= LONGEST_COLUMN && inner >= FEWEST_COLUMNS).then_some(kernel.usual),
            (false, true) => (slice_bytes <= LONGEST_ALIGNED_ROW_BYTES).then_some(kernel.usual),
            (false, false) => kernel.for_unaligned(queue, slice_bytes, dense && size == 2),
        };
        let Some(Staging { kernel, group: wanted, thread_bytes, .. }) = staging else {
            return Ok(None);
        };

        let group = queue.group(kernel, wanted)?;
        // Rows of whole chunks would share few banks, so each gets one more word.
        let padding = if !is_columns && slice_bytes % 16 == 0 { 4 } else { 0 };
        let room = thread_bytes * group as usize / (slice_bytes + padding);
        // Eight columns are whole chunks.
        let room = if is_columns { (room / 8 * 8).min(inner) } else { room };
        if room == 0 || group < MOST_EDGES {
            return Ok(None);
        }
        let teams = if is_columns {
            Teams::even(group as usize, room, len)
        } else {
            // A kernel that writes rows goes through them several times, and 16-bit floats are two to a word.
            let is_laborious = tensors.len() > 1 && size == 2;
            Teams::of_rows(group as usize, room, slice_bytes + padding, slice_bytes / 4, is_laborious)
        };
        let Teams { slices: block_slices, bits: team_bits, share, .. } = teams;
        let (outer, slices) = if is_columns { (outer, inner) } else { (1, outer) };
        let (runs, run) = if is_columns { (len, block_slices * size) } else { (block_slices, slice_bytes) };
        if tensors.iter().any(|(_, stride)| stride.saturating_mul(runs * size) >= 1 << 31) {
            return Ok(None);
        }
        let moves = match (aligned, dense) {
            (true, _) => Moves::Runs,
            (false, true) => Moves::Flat,
            (false, false) => Moves::Elements,
        };
        let count = slices.div_ceil(block_slices);
        let blocks = Blocks {
            outer: outer as u64,
            slices: slices as u64,
            blocks: Divisor::new(count),
            len: len as u32,
            block_slices: block_slices as u32,
            is_columns: is_columns.into(),
            dtype: type_code(dtype),
            run: run as u32,
            reciprocal: reciprocal_of(run),
            pitch: (run + padding) as u32,
            moves: moves as u32,
            team_bits,
            share: share as u32,
        };
        Ok(Some(Self { kernel, groups: outer * count, group, blocks }))
    }

    /// Queues the kernel, whose last argument is [`Self::blocks`].
    pub unsafe fn launch(&self, queue: &Queue<'_>, args: &[Arg<'_>]) -> Result<Outcome> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_flat(self.kernel, self.groups, self.group, args) }
    }
}

/// In the order of `short.h`.
pub(super) enum Fold {
    Sum,
    Dot,
    Extreme,
    PlaceOfExtreme,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FoldParams {
    code: u32,
    stride: u32,
    vector_type: u32,
    y_type: u32,
    factors: [f32; 2],
}

/// Folds each slice of `x`, whose runs are `stride` elements apart, into an element of `y`. It declines long slices.
pub(super) unsafe fn fold(
    queue: &Queue<'_>,
    (fold, factors): (Fold, [f32; 2]),
    (x, axis, stride): (&Tensor, Axis, usize),
    vector: Option<Tensor>,
    y: &Tensor,
) -> Result<Outcome> {
    let Some(plan) = ShortPlan::new(queue, FOLD, x.dtype, axis, &[(x.memory, stride)])? else {
        return Ok(Outcome::Declined);
    };
    let (vector_type, y_type) = (type_code(vector.map_or(x.dtype, |vector| vector.dtype)), type_code(y.dtype));
    let params = FoldParams { code: fold as u32, stride: stride as u32, vector_type, y_type, factors };
    // SAFETY: the caller gives an `x` of that shape, a vector as long as a slice, and a result for each slice.
    unsafe { plan.launch(queue, args![*y, *x, vector, Arg::of(&params), Arg::of(&plan.blocks)]) }
}
