//! Random numbers.

use gral_kernels::{Kernel, index};

use super::{Queue, args};
use crate::backend::{Outcome, RandomOp};
use crate::{Distribution, Result};

const DRAW: Kernel = index::RANDOM.kernel("draw");

pub(super) unsafe fn random(queue: &Queue<'_>, op: &RandomOp) -> Result<Outcome> {
    let (count, dtype) = (op.y.len(), op.y.dtype);
    let (normal, aligned) = (op.distribution == Distribution::Normal, queue.is_aligned(op.y.memory, 4 * dtype.size()));
    // SAFETY: the kernel reads the one offset, and writes the `count` elements of `y`.
    unsafe {
        queue.launch_each(DRAW, count.div_ceil(4), args![op.y, op.offset, op.seed, count, dtype, normal, aligned])
    }
}
