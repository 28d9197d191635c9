//! Copies of the factors that tensor cores cannot read where they lie, made a bounded piece at a time.

use crate::Result;
use crate::backend::{GemmOp, Tensor};
use crate::backends::gpu::{Card, Queue};

/// The most that the copy of one factor takes, unless that would leave it fewer than so many rows or columns.
const MOST_BYTES: usize = 256 << 20;
const FEWEST_LINES: usize = 256;
/// A copy's lines start at multiples of this, so that none of the kernels' reads straddles two lines of the cache.
const PITCH_BYTES: usize = 128;

pub(super) fn is_transposed(matrices: &Tensor) -> bool {
    matrices.matrix().is_some_and(|matrix| matrix.transposed)
}

/// The matrices or their transposes, whichever has contiguous rows.
pub(super) fn lines(matrices: &Tensor) -> Tensor {
    if is_transposed(matrices) { matrices.t() } else { *matrices }
}

/// Whether each row of [`lines`] starts at a multiple of 16 bytes, and a tensor map can hold the strides.
pub(super) fn is_aligned(card: &Card, lines: &Tensor) -> bool {
    let bytes = lines.steps::<4>().map(|step| (step * lines.dtype.size()) as u64);
    card.is_aligned(lines.memory, 16) && bytes[..3].iter().all(|&step| step % 16 == 0 && step < 1 << 40)
}

/// Whether a factor, with the depth as its last axis, must be copied. Tensor cores do not transpose FP8.
pub(super) fn is_needed(card: &Card, factor: &Tensor) -> bool {
    !is_aligned(card, &lines(factor)) || factor.dtype.is_storage() && is_transposed(factor)
}

/// The batches that a factor has, which are one along an axis where all share it.
fn distinct(factor: Tensor) -> Result<Tensor> {
    let once =
        |factor: Tensor, axis: usize| if factor.strides()[axis] == 0 { factor.narrow(axis, 0, 1) } else { Ok(factor) };
    once(once(factor, 0)?, 1)
}

/// Scratch memory for the pieces of a factor, whose last axis is the depth.
struct Room {
    /// It has the shape of the largest piece's [`distinct`] batches.
    copy: Tensor,
    /// The piece that it holds.
    source: Option<Tensor>,
}

impl Room {
    fn new(queue: &Queue<'_>, largest: Tensor) -> Result<Self> {
        let is_across = is_transposed(&largest) && !largest.dtype.is_storage();
        let turned = |tensor: Tensor| if is_across { tensor.t() } else { tensor };
        let [outer, inner, count, len] = turned(distinct(largest)?).dims();
        let pitch = len.next_multiple_of(PITCH_BYTES / largest.dtype.size());
        let padded = queue.call.scratch_tensor(largest.dtype, &[outer, inner, count, pitch])?;
        Ok(Self { copy: turned(padded.narrow(3, 0, len)?), source: None })
    }

    /// # Safety
    ///
    /// The op may read `piece`, which is no larger than the room.
    unsafe fn fill(&mut self, queue: &Queue<'_>, piece: Tensor) -> Result<Tensor> {
        let source = distinct(piece)?;
        let copy = (0..3).try_fold(self.copy, |copy, axis| copy.narrow(axis, 0, source.shape()[axis]))?;
        if self.source.replace(source) != Some(source) {
            // SAFETY: passed on to the caller, and the copy is scratch memory.
            unsafe { queue.call.copy(source, copy)? };
        }
        copy.broadcast(piece.shape())
    }
}

/// The part of `op` that gives `lens` elements of each axis of `c`, or as many as are left from `starts` on.
fn piece(op: &GemmOp, starts: [usize; 4], lens: [usize; 4]) -> Result<GemmOp> {
    let len = |axis: usize| lens[axis].min(op.c.shape()[axis] - starts[axis]);
    let batches = |tensor: Tensor| tensor.narrow(0, starts[0], len(0))?.narrow(1, starts[1], len(1));
    let op = GemmOp { a: batches(op.a)?, b: batches(op.b)?, c: batches(op.c)?, ..*op };
    op.rows(starts[2], len(2))?.columns(starts[3], len(3))
}

/// Gives `run` products that make up `op`, none of whose factors [needs a copy](is_needed).
///
/// # Safety
///
/// As for `Kernels::execute`.
pub(super) unsafe fn each_piece(queue: &Queue<'_>, op: &GemmOp, run: &dyn Fn(&GemmOp) -> Result<()>) -> Result<()> {
    let factors = |op: &GemmOp| [op.a, op.b.t()];
    let needs = factors(op).map(|factor| is_needed(&queue.card, &factor));
    if needs == [false; 2] {
        return run(op);
    }
    let (whole, mut lens) = (op.c.dims::<4>(), op.c.dims::<4>());
    let line_bytes = (op.a.dims::<1>()[0] * op.a.dtype.size()).next_multiple_of(PITCH_BYTES);
    for side in (0..2).filter(|&side| needs[side]) {
        let steps = factors(op)[side].steps::<4>();
        let batches = |lens: &[usize; 4], axis: usize| if steps[axis] == 0 { 1 } else { lens[axis] };
        while batches(&lens, 0) * batches(&lens, 1) * lens[2 + side] > MOST_BYTES / line_bytes {
            match (0..2).find(|&axis| batches(&lens, axis) > 1) {
                Some(axis) => lens[axis] = lens[axis].div_ceil(2),
                None if lens[2 + side] <= FEWEST_LINES => break,
                None => lens[2 + side] = lens[2 + side].div_ceil(2).next_multiple_of(FEWEST_LINES),
            }
        }
    }

    let largest = factors(&piece(op, [0; 4], lens)?);
    let room = |side: usize| needs[side].then(|| Room::new(queue, largest[side])).transpose();
    let (mut rooms, mut starts) = ([room(0)?, room(1)?], [0; 4]);
    loop {
        let part = piece(op, starts, lens)?;
        let mut readable = factors(&part);
        for (factor, room) in readable.iter_mut().zip(&mut rooms) {
            if let Some(room) = room {
                // SAFETY: the piece is the op's, and the first is the largest.
                *factor = unsafe { room.fill(queue, *factor)? };
            }
        }
        run(&GemmOp { a: readable[0], b: readable[1].t(), ..part })?;
        let Some(axis) = (0..4).rfind(|&axis| starts[axis] + lens[axis] < whole[axis]) else { return Ok(()) };
        starts[axis] += lens[axis];
        starts[axis + 1..].fill(0);
    }
}
