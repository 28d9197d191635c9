//! Folds along one axis.
//!
//! Values meet elementwise in a buffer. Where few columns lie side by side, several steps of the axis fill the buffer
//! at once, and it is folded by halves at the end. A long axis is cut into segments, whose results are folded in turn.
//! An index is found by a second pass, which looks for the folded value.

use super::functions;
use super::span::{Number, Span};
use super::threads;
use super::tile::{Across, Room, TILE, piece, pieces, unravel};
use crate::backend::{Axis, Call, ReduceOp};
use crate::{Binary, DType, Reduce, Result};

/// The values that are folded side by side where the columns are fewer.
const WIDTH: usize = 256;
/// The most values that meet in one place of the buffer.
const DEPTH: usize = 128;

struct Fold<'a, T> {
    combine: &'a (dyn Fn(&mut [T], &[T]) + Sync),
    /// The type that holds a `T` exactly.
    exact: DType,
    call: &'a Call<'a>,
}

pub(super) unsafe fn reduce(op: &ReduceOp, call: &Call<'_>) -> Result<()> {
    let function = match op.function {
        Reduce::Sum | Reduce::Mean => Binary::Add,
        Reduce::Max | Reduce::ArgMax => Binary::Maximum,
        Reduce::Min | Reduce::ArgMin => Binary::Minimum,
    };
    // SAFETY: passed on to the caller.
    unsafe {
        if op.x.dtype.is_float() {
            let count = (op.function == Reduce::Mean).then_some(op.axis.len as f32);
            let finish =
                |sums: &mut [f32]| count.into_iter().for_each(|count| functions::each(sums, |sum| sum / count));
            Fold { combine: &|a, b| functions::binary(function, a, b), exact: DType::F32, call }.run(op, &finish)
        } else {
            Fold { combine: &|a, b| functions::integer_binary(function, a, b), exact: DType::I64, call }
                .run(op, &|_| ())
        }
    }
}

/// The steps of the axis that fill the buffer at once.
fn steps_at_once(axis: Axis) -> usize {
    (WIDTH / axis.inner).clamp(1, axis.len)
}

impl<T: Number> Fold<'_, T> {
    fn scratch(&self, len: usize) -> Result<Span> {
        Ok(self.call.scratch_tensor(self.exact, &[len])?.into())
    }

    unsafe fn run(&self, op: &ReduceOp, finish: &(dyn Fn(&mut [T]) + Sync)) -> Result<()> {
        // SAFETY: passed on to the caller, and the scratch memory has the shape of `y`.
        unsafe {
            if !matches!(op.function, Reduce::ArgMax | Reduce::ArgMin) {
                return self.fold(op.x.into(), op.axis, op.y.into(), finish);
            }
            let extremes = self.scratch(op.y.len())?;
            self.fold(op.x.into(), op.axis, extremes, finish)?;
            find::<T>(op, extremes);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `x` has the shape of `axis`, and `y` has it without the axis.
    unsafe fn fold(&self, x: Span, axis: Axis, y: Span, finish: &(dyn Fn(&mut [T]) + Sync)) -> Result<()> {
        let across = Across::new(axis);
        let axis @ Axis { outer, len, inner } = across.axis;
        let at_once = steps_at_once(axis);
        let (segments, strips) = (len.div_ceil(at_once * DEPTH), inner.div_ceil(TILE));
        let results = if segments == 1 { y } else { self.scratch(outer * segments * inner)? };
        let combine = self.combine;
        threads::for_ranges(outer * segments * strips, len.min(at_once * DEPTH) * inner.min(TILE) / 2, &|items| {
            let (mut folded, mut values) = (Room::new(), Room::new());
            let (folded, values) = (folded.zeros(at_once * inner), values.zeros(at_once * inner));
            for [o, segment, strip] in items.map(|item| unravel(item, [outer, segments, strips])) {
                let (steps, cols) = (piece(segment, at_once * DEPTH, len), piece(strip, TILE, inner));
                let (mut filled, width) = (at_once.min(steps.len()), cols.len());
                let from = |steps| across.grid(x, o, steps, cols.clone());
                // SAFETY: the steps and columns are those of `x`, and each result has one item.
                unsafe {
                    from(steps.start..steps.start + filled).read(&mut folded[..filled * width]);
                    for steps in pieces(steps.start + filled..steps.end, at_once) {
                        let values = &mut values[..steps.len() * width];
                        from(steps).read(values);
                        combine(folded, values);
                    }
                    while filled > 1 {
                        let (kept, rest) = folded[..filled * width].split_at_mut(filled.div_ceil(2) * width);
                        combine(kept, rest);
                        filled = filled.div_ceil(2);
                    }
                    if segments == 1 {
                        finish(&mut folded[..width]);
                    }
                    results.at((o * segments + segment) * inner + cols.start).write(&folded[..width]);
                }
            }
        });
        // SAFETY: the results have this shape.
        if segments == 1 { Ok(()) } else { unsafe { self.fold(results, Axis { len: segments, ..axis }, y, finish) } }
    }
}

/// Writes to `y` where along the axis each of the `extremes` first is.
unsafe fn find<T: Number>(op: &ReduceOp, extremes: Span) {
    let across = Across::new(op.axis);
    let axis @ Axis { outer, len, inner } = across.axis;
    let (at_once, strips) = (steps_at_once(axis), inner.div_ceil(TILE));
    let is_hit = |value: T, wanted: T| (value == wanted) | value.is_nan();
    threads::for_ranges(outer * strips, len * inner.min(TILE) / 2, &|items| {
        let (mut wanted, mut values, mut found) = (Room::<T>::new(), Room::new(), Room::<i64>::new());
        let (wanted, values, found) = (wanted.zeros(inner), values.zeros(at_once * inner), found.zeros(inner));
        for [o, strip] in items.map(|item| unravel(item, [outer, strips])) {
            let cols = piece(strip, TILE, inner);
            let (wanted, found) = (&mut wanted[..cols.len()], &mut found[..cols.len()]);
            // SAFETY: the extremes have the shape of `y`.
            unsafe { extremes.at(o * inner + cols.start).read(wanted) };
            found.fill(-1);
            for steps in pieces(0..len, at_once) {
                let values = &mut values[..steps.len() * cols.len()];
                // SAFETY: the steps and columns are those of `x`.
                unsafe { across.grid(op.x.into(), o, steps.clone(), cols.clone()).read(values) };
                if let &mut [wanted] = wanted {
                    if values.iter().fold(false, |any, &value| any | is_hit(value, wanted)) {
                        found[0] =
                            (steps.start + values.iter().take_while(|&&value| !is_hit(value, wanted)).count()) as i64;
                        break;
                    }
                    continue;
                }
                for (step, values) in steps.zip(values.chunks_exact(cols.len())) {
                    for ((found, &value), &wanted) in found.iter_mut().zip(values).zip(&*wanted) {
                        *found = if (*found < 0) & is_hit(value, wanted) { step as i64 } else { *found };
                    }
                }
                if found.iter().all(|&index| index >= 0) {
                    break;
                }
            }
            // SAFETY: each result has one item.
            unsafe { Span::from(op.y).at(o * inner + cols.start).write(found) };
        }
    });
}
