//! Slices that are too short for a team of threads to read well are staged in shared memory.
//!
//! `staged_blocks.h` and `staged_slices.h` explain the terms.

use gral_kernels::shared::{Blocks, Moves, STAGED_CHUNKS, STAGED_GROUP};
use gral_kernels::{Args, Entry, Kernel};

use super::staged_teams::Teams;
use crate::backend::{Axis, Memory};
use crate::backends::gpu::{Card, Queue, Route, params, reciprocal_of};
use crate::{DType, Result};

/// Of rows that are not aligned.
const LONGEST_ROW_BYTES: usize = 640;
/// The kernels for longer rows take unaligned 16-bit floats at half the speed, so those stay here for longer, if the
/// tensors start aligned and the device has shuffles for threads to share a row with.
const LONGEST_HALF_ROW_BYTES: usize = 2048;
/// Aligned rows that are longer than this keep the 16-byte accesses of a team's threads together.
const LONGEST_ALIGNED_ROW_BYTES: usize = 64;
/// Longer columns fill at least half of a thread's tile in the kernels for columns.
const LONGEST_COLUMN: usize = 16;
/// A run of a block of columns is this long at least, if the block is to be worth a group.
const FEWEST_COLUMNS: usize = 128;
/// A block's unaligned head and tail have fewer elements than this, and each takes a thread.
const SMALLEST_GROUP: usize = 16;

/// A kernel that stages blocks of slices, and the way that it splits a tensor.
pub(crate) struct Staged<A> {
    kernel: Kernel<A>,
    groups: usize,
    group: u32,
    /// The kernel's last argument.
    pub blocks: Blocks,
}

impl<A> Route for Staged<A> {
    fn kernel(&self) -> Entry {
        self.kernel.entry
    }

    fn group(&self) -> u32 {
        self.group
    }
}

impl<A: Args> Staged<A> {
    /// `None` unless the slices are short. The `tensors` that it moves are contiguous floats.
    pub fn new(card: &Card, kernel: Kernel<A>, dtype: DType, axis: Axis, tensors: &[Memory]) -> Option<Self> {
        let (Axis { outer, len, inner }, size) = (axis, dtype.size());
        let (is_columns, slice_bytes, stride) = (inner > 1, len * size, if inner > 1 { inner } else { len });
        let moves = match tensors.iter().all(|&memory| card.is_aligned(memory, 16)) {
            true if (stride * size).is_multiple_of(16) => Moves::Runs,
            true if !is_columns => Moves::Flat,
            _ => Moves::Elements,
        };
        let is_short = match moves {
            _ if is_columns => len <= LONGEST_COLUMN && inner >= FEWEST_COLUMNS,
            Moves::Runs => slice_bytes <= LONGEST_ALIGNED_ROW_BYTES,
            Moves::Flat if size == 2 && !card.is_opencl() => slice_bytes <= LONGEST_HALF_ROW_BYTES,
            _ => slice_bytes <= LONGEST_ROW_BYTES,
        };
        let group = card.group(STAGED_GROUP as u32) as usize;
        if !is_short || group < SMALLEST_GROUP {
            return None;
        }

        // Rows of whole chunks would share few banks, so each gets one more word.
        let padding = if !is_columns && slice_bytes % 16 == 0 { 4 } else { 0 };
        let room = 16 * STAGED_CHUNKS * group / (slice_bytes + padding);
        let Teams { slices: block_slices, bits: team_bits, share, .. } = if is_columns {
            // Eight columns are whole chunks.
            Teams::even(group, (room / 8 * 8).min(inner), len)
        } else {
            // A kernel that writes rows goes through them several times, and 16-bit floats are two to a word.
            Teams::of_rows(group, room, slice_bytes + padding, slice_bytes / 4, tensors.len() > 1 && size == 2)
        };
        let (outer, slices) = if is_columns { (outer, inner) } else { (1, outer) };
        let (runs, run) = if is_columns { (len, block_slices * size) } else { (block_slices, slice_bytes) };
        let count = slices.div_ceil(block_slices);
        let blocks = params! { Blocks {
            outer, slices, blocks: count, len: len as u32, block_slices: block_slices as u32, is_columns, dtype,
            run: run as u32, reciprocal: reciprocal_of(run), pitch: (run + padding) as u32, moves, team_bits,
            share: share as u32,
        } };
        (stride.saturating_mul(runs * size) < 1 << 31).then_some(Self {
            kernel,
            groups: outer * count,
            group: group as u32,
            blocks,
        })
    }

    /// # Safety
    ///
    /// As for [`Queue::launch`].
    pub unsafe fn launch(&self, queue: &Queue<'_>, args: &A) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_flat(self.kernel, self.groups, self.group, args) }
    }
}
