//! A product's epilogue as a pass of its own.

use gral_kernels::families::gemm::*;

use super::Ending;
use crate::backend::{GemmOp, Outcome, Tensor};
use crate::backends::gpu::{Card, Queue, params};
use crate::{DType, Result};

/// A library's f32 sums take about this much scratch memory at most, unless that would be fewer than so many rows.
const SUMS_BYTES: usize = 64 << 20;
const FEWEST_ROWS: usize = 256;

pub(super) fn matrix_steps(matrices: &Tensor) -> MatrixSteps {
    let [outer, inner, row, _] = matrices.steps();
    params! { MatrixSteps { outer, inner, row } }
}

/// Whether every row is whole quads.
pub(super) fn is_quads(card: &Card, matrices: &Tensor) -> bool {
    let mut lens = matrices.steps::<5>();
    [lens[4]] = matrices.dims();
    card.is_aligned(matrices.memory, 4 * matrices.dtype.size()) && lens.iter().all(|len| len % 4 == 0)
}

/// Writes `c` from f32 `sums`: its shape with contiguous rows, perhaps after an axis of parts that are to be added.
///
/// # Safety
///
/// As for `Kernels::execute`. The sums are scratch memory, or are `c`.
pub(super) unsafe fn finish(queue: &Queue<'_>, op: &GemmOp, sums: Tensor) -> Result<()> {
    let (Ending { epilogue, scale_a, scale_b, bias }, c) = (Ending::of(op), op.c);
    let ([parts, outers, inners, rows, columns], [part_step, _, _, _, _]) = (sums.dims(), sums.steps());
    let quads = columns.div_ceil(4);
    let count = outers * inners * rows * quads;
    let args = params! { GemmFinishArgs {
        sums, scale_a, scale_b, bias, c, epilogue, sum_steps: matrix_steps(&sums), c_steps: matrix_steps(&c), quads, rows,
        inners, count, columns, part_step, parts: parts as u32,
        are_quads: is_quads(&queue.card, &sums) && is_quads(&queue.card, &c),
    } };
    queue.call.note_route(steps::GEMM_FINISH.entry.label);
    // SAFETY: the kernel takes each element of `c` once, with its sums.
    unsafe { queue.launch_each(steps::GEMM_FINISH, count, &args) }
}

/// Runs `op`, of floats, by a library that has no epilogue, and which gets only plain products through `library`.
///
/// # Safety
///
/// As for `Kernels::execute`.
pub(crate) unsafe fn around_library(
    queue: &Queue<'_>,
    op: &GemmOp,
    library: &dyn Fn(&GemmOp) -> Result<Outcome>,
) -> Result<Outcome> {
    let GemmOp { alpha, beta, tf32, a, b, c, .. } = *op;
    if c.dtype == DType::F32 || !op.has_epilogue() {
        let outcome = library(&GemmOp { alpha, beta, tf32, ..GemmOp::plain([a, b, c]) })?;
        if outcome == Outcome::Done && op.has_epilogue() {
            // SAFETY: passed on to the caller.
            unsafe { finish(queue, &GemmOp { alpha: 1.0, beta: 0.0, ..*op }, c)? };
        }
        return Ok(outcome);
    }
    // A sum that is rounded to 16 bits would lose what is left of it where the bias cancels it.
    let [outer, inner, m, n] = c.dims();
    let most = (SUMS_BYTES / size_of::<f32>() / (outer * inner * n)).max(FEWEST_ROWS);
    let height = m.div_ceil(m.div_ceil(most));
    let room = queue.call.scratch_tensor(DType::F32, &[outer, inner, height, n])?;
    for start in (0..m).step_by(height) {
        let len = height.min(m - start);
        let (part, sums) = (op.rows(start, len)?, room.narrow(2, 0, len)?);
        // SAFETY: passed on to the caller, and the sums are scratch memory.
        unsafe {
            if library(&GemmOp::plain([part.a, b, sums]))? == Outcome::Done {
                finish(queue, &part, sums)?;
            } else {
                queue.run(&part)?;
            }
        }
    }
    Ok(Outcome::Done)
}
