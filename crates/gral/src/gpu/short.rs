//! Slices that are too short for a team of threads to read well go to `short.h`, which explains the terms.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Kernel, index};

use super::rows::Fit;
use super::{Arg, Divisor, GROUP, Queue, args, type_code};
use crate::backend::{Axis, Memory, Outcome, Tensor};
use crate::{DType, Result};

const THREAD_BYTES: usize = 16 * index::SHORT.number("CHUNKS");
const LONGEST_ROW_BYTES: usize = index::SHORT.number("ROW_BYTES");
/// Aligned rows that are longer than this keep the 16-byte accesses of a team's threads together.
const LONGEST_ALIGNED_ROW_BYTES: usize = 64;
/// Longer columns fill at least half of a thread's tile in the kernels for columns.
const LONGEST_COLUMN: usize = 16;
/// A run of a block of columns is this long at least, if the block is to be worth a group.
const FEWEST_COLUMNS: usize = 128;
/// Threads that share a slice. No device with shuffles has a smaller warp.
const WIDEST_TEAM: usize = 8;

const FOLD: Kernel = index::SHORT.kernel("fold");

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
    in_chunks: u32,
    team_bits: u32,
    unused: u32,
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
        kernel: Kernel,
        dtype: DType,
        axis: Axis,
        tensors: &[(Memory, usize)],
    ) -> Result<Option<Self>> {
        Self::for_inputs(queue, (kernel, 1), dtype, axis, tensors)
    }

    /// As [`new`](Self::new), for a kernel whose shared memory holds a block of each of several inputs.
    pub fn for_inputs(
        queue: &Queue<'_>,
        (kernel, inputs): (Kernel, usize),
        dtype: DType,
        axis: Axis,
        tensors: &[(Memory, usize)],
    ) -> Result<Option<Self>> {
        let (Axis { outer, len, inner }, size) = (axis, dtype.size());
        let (is_columns, slice_bytes) = (inner > 1, len * size);
        let aligned = Fit::of(queue, dtype, run_stride(axis), tensors.iter().copied()) == Fit::Whole;
        let is_short = if is_columns {
            len <= LONGEST_COLUMN && inner >= FEWEST_COLUMNS
        } else {
            slice_bytes <= if aligned { LONGEST_ALIGNED_ROW_BYTES } else { LONGEST_ROW_BYTES }
        };
        if !is_short {
            return Ok(None);
        }

        let group = queue.group(kernel, GROUP)?;
        // Eight slices are whole chunks, whatever their length.
        let most = THREAD_BYTES * group as usize / inputs / slice_bytes / 8 * 8;
        let (outer, slices, block_slices) = if is_columns { (outer, inner, most.min(inner)) } else { (1, outer, most) };
        let (runs, run) = if is_columns { (len, block_slices * size) } else { (block_slices, slice_bytes) };
        if block_slices == 0 || tensors.iter().any(|(_, stride)| stride.saturating_mul(runs * size) >= 1 << 31) {
            return Ok(None);
        }
        let dense =
            !is_columns && tensors.iter().all(|&(memory, stride)| stride == len && queue.is_aligned(memory, 16));
        // Rows of whole chunks would share few banks, so each gets one more word.
        let pitch = if !is_columns && run % 16 == 0 { run + 4 } else { run };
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
            reciprocal: (1u32 << 31).div_ceil(run as u32),
            pitch: pitch as u32,
            in_chunks: (aligned || dense).into(),
            team_bits: (group as usize / block_slices).clamp(1, WIDEST_TEAM).ilog2(),
            unused: 0,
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
