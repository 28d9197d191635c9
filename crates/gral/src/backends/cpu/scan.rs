//! Running sums along one axis. Floats add up in f64, since each term must follow the one before it.

use super::span::Number;
use super::threads;
use super::tile::{Across, Room, TILE, piece, pieces, unravel};
use crate::backend::{Axis, CumsumOp};

/// The most lines whose sums one thread keeps at a time.
const STRIP: usize = 256;

pub(super) unsafe fn cumsum(op: &CumsumOp) {
    // SAFETY: passed on to the caller.
    unsafe {
        if op.x.dtype.is_float() {
            scan(op, |sum: f64, value: f32| sum + f64::from(value), |sum| sum as f32);
        } else {
            scan(op, i64::wrapping_add, |sum| sum);
        }
    }
}

unsafe fn scan<T: Number, S: Copy + Default>(
    op: &CumsumOp,
    add: impl Fn(S, T) -> S + Sync,
    round: impl Fn(S) -> T + Sync,
) {
    let across = Across::new(op.axis);
    let Axis { outer, len, inner } = across.axis;
    let (strips, width) = (inner.div_ceil(STRIP), inner.min(STRIP));
    threads::for_ranges(outer * strips, len * width, &|items| {
        let (mut room, mut sums) = (Room::<T>::new(), [S::default(); STRIP]);
        let values = room.zeros(len * width);
        for [o, strip] in items.map(|item| unravel(item, [outer, strips])) {
            let cols = piece(strip, STRIP, inner);
            let sums = &mut sums[..cols.len()];
            sums.fill(S::default());
            for steps in pieces(0..len, TILE / width) {
                let values = &mut values[..steps.len() * cols.len()];
                // SAFETY: the steps and columns are those of `x`.
                unsafe { across.grid(op.x.into(), o, steps.clone(), cols.clone()).read(values) };
                for step in values.chunks_exact_mut(cols.len()) {
                    for (sum, value) in sums.iter_mut().zip(step) {
                        *sum = add(*sum, *value);
                        *value = round(*sum);
                    }
                }
                // SAFETY: they are those of `y` too, and this thread's alone.
                unsafe { across.grid(op.y.into(), o, steps, cols.clone()).write(values) };
            }
        }
    });
}
