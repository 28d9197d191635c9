//! Softmax and its logarithm.

use super::functions::{self, each, zip};
use super::span::Span;
use super::tile::{Across, Grid, piece, pieces, unravel};
use super::{row, threads};
use crate::backend::{Axis, Call, SoftmaxOp, Tensor};
use crate::{Binary, Result, Unary};

/// The slices that go side by side, where the axis is not the last.
const STRIP: usize = 1024;
/// The terms that add up before they join a longer sum.
const RUN: usize = 256;

pub(super) unsafe fn softmax(op: &SoftmaxOp, call: &Call<'_>) -> Result<()> {
    let across = Across::new(op.axis);
    // SAFETY: passed on to the caller.
    unsafe { if across.axis.inner < 8 { by_slices(op, call) } else { by_strips(op, across, call) } }
}

/// The factors to apply before and after the peak is taken off. After is more exact, but must keep the order.
fn factors(scale: f32) -> (Option<f32>, f32) {
    if scale > 0.0 { (None, scale) } else { (Some(scale), 1.0) }
}

/// The logarithm of the sum of weights whose greatest is 1, or 0 if all are 0. It may change the weights.
fn log_of_sum(weights: &mut [f32]) -> f32 {
    let sum = row::sum(weights);
    if sum >= 2.0 {
        return sum.ln();
    }
    // Beside the 1, the rest would be rounded away, and with them all of a result near 0.
    each(weights, |weight| if weight == 1.0 { 0.0 } else { weight });
    row::sum(weights).ln_1p()
}

/// Takes the first 1 of each slice out of its weights, for the same reason. `taken` is 1 for the slices that had one.
fn take_out_the_top(weights: &mut [f32], taken: &mut [f32]) {
    for (weight, taken) in weights.iter_mut().zip(taken) {
        let top = if *weight == 1.0 { 1.0 - *taken } else { 0.0 };
        (*weight, *taken) = (*weight - top, *taken + top);
    }
}

unsafe fn by_slices(op: &SoftmaxOp, call: &Call<'_>) -> Result<()> {
    let Axis { outer, len, inner } = op.axis;
    let (early, late) = factors(op.scale);
    let copies = if op.log { 2 } else { 1 };
    threads::for_ranges_with(call, outer * inner, 4 * len, copies * len, &|slices, scratch| {
        let (values, spare) = scratch.split_at_mut(len);
        for [o, i] in slices.map(|slice| unravel(slice, [outer, inner])) {
            let [x, y] = [op.x, op.y].map(|tensor| Grid::line(Span::from(tensor).at(o * len * inner + i), len, inner));
            // SAFETY: the slice is this thread's alone.
            unsafe { x.read(values) };
            if let Some(factor) = early {
                row::rescale(values, 0.0, factor);
            }
            let shift = row::shift_for(row::peak(values));
            if op.log {
                row::rescale(values, shift, late);
                spare.copy_from_slice(values);
                row::exponentiate(spare, 0.0, 1.0);
                row::rescale(values, log_of_sum(spare), 1.0);
            } else {
                row::exponentiate(values, shift, late);
                row::rescale(values, 0.0, row::divisor_for(row::sum(values)).recip());
            }
            // SAFETY: as above.
            unsafe { y.write(values) };
        }
    })
}

/// Makes three passes along the axis: for the peaks, for the sums, and for the result.
unsafe fn by_strips(op: &SoftmaxOp, across: Across, call: &Call<'_>) -> Result<()> {
    let Axis { outer, len, inner } = across.axis;
    let (early, late) = factors(op.scale);
    let strips = inner.div_ceil(STRIP);
    threads::for_ranges_with(
        call,
        outer * strips,
        8 * len * inner.min(STRIP),
        6 * inner.min(STRIP),
        &|items, scratch| {
            for [o, strip] in items.map(|item| unravel(item, [outer, strips])) {
                let cols = piece(strip, STRIP, inner);
                let [values, shifts, sums, partial, carries, taken] = threads::carve(scratch, [cols.len(); 6]);
                let line =
                    |tensor: &Tensor, step: usize| across.grid(Span::from(*tensor), o, step..step + 1, cols.clone());
                let read = |step: usize, values: &mut [f32]| {
                    // SAFETY: the strip is this thread's alone.
                    unsafe { line(&op.x, step).read(values) };
                    if let Some(factor) = early {
                        row::rescale(values, 0.0, factor);
                    }
                };

                shifts.fill(f32::NEG_INFINITY);
                for step in 0..len {
                    read(step, values);
                    functions::binary(Binary::Maximum, shifts, values);
                }
                each(shifts, row::shift_for);
                let read_shifted = |step: usize, values: &mut [f32]| {
                    read(step, values);
                    zip(values, shifts, |value, shift| (value - shift) * late);
                };

                [&mut *sums, carries, taken].into_iter().for_each(|buffer| buffer.fill(0.0));
                for run in pieces(0..len, RUN) {
                    partial.fill(0.0);
                    for step in run {
                        read_shifted(step, values);
                        functions::unary(Unary::Exp, values);
                        if op.log {
                            take_out_the_top(values, taken);
                        }
                        row::add(partial, values);
                    }
                    row::add_compensated(sums, carries, partial);
                }
                each(sums, |sum| if op.log { -sum.ln_1p() } else { row::divisor_for(sum).recip() });

                for step in 0..len {
                    read_shifted(step, values);
                    if op.log {
                        row::add(values, sums);
                    } else {
                        functions::unary(Unary::Exp, values);
                        row::multiply(values, sums);
                    }
                    // SAFETY: as above, and this part of `x` is not read again.
                    unsafe { line(&op.y, step).write(values) };
                }
            }
        },
    )
}
