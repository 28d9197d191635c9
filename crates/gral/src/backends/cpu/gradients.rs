//! The gradients of the norms and of softmax, and cross-entropy.

use super::functions::{self, zip};
use super::span::{Fault, Span};
use super::tile::{Grid, piece, unravel};
use super::{reduce, row, threads};
use crate::backend::{Axis, Call, CrossEntropyOp, NormBackwardOp, ReduceOp, SoftmaxBackwardOp};
use crate::{Binary, DType, Reduce, Result};

/// A block of rows has its own sums for the weight and the bias, so that their order does not depend on the threads.
const FEWEST_BLOCK_ROWS: usize = 16;
const MOST_BLOCKS: usize = 256;
/// The slices that go side by side, where a softmax's axis is not the last.
const STRIP: usize = 1024;

pub(super) unsafe fn norm_backward(op: &NormBackwardOp, call: &Call<'_>) -> Result<()> {
    let [len] = op.x.dims();
    let rows = op.x.len() / len;
    let block_rows = rows.div_ceil(MOST_BLOCKS).max(FEWEST_BLOCK_ROWS);
    let blocks = rows.div_ceil(block_rows);
    let partials = call.scratch_tensor(DType::F32, &[2, blocks, len])?;
    threads::for_ranges_with(call, blocks, 4 * block_rows * len, 8 * len, &|items, scratch| {
        let [weight, normalized, values, products, dweight, dbias, dweight_lost, dbias_lost] =
            threads::carve(scratch, [len; 8]);
        // SAFETY: the block is this thread's alone, and each row's inputs are read before its output is written.
        unsafe {
            Span::from(op.weight).read(weight);
            for block in items {
                [&mut *dweight, dbias, dweight_lost, dbias_lost].into_iter().for_each(|sums| sums.fill(0.0));
                for index in piece(block, block_rows, rows) {
                    let saved = |tensor| Span::from(tensor).at(index).float();
                    let (mean, scale) = (op.means.map(saved), saved(op.scales));
                    Span::row(&op.x, index).read(normalized);
                    row::rescale(normalized, mean.unwrap_or(0.0), scale);
                    Span::row(&op.dy, index).read(values);
                    products.copy_from_slice(values);
                    row::multiply(products, normalized);
                    row::add_compensated(dweight, dweight_lost, products);
                    row::add_compensated(dbias, dbias_lost, values);

                    row::multiply(values, weight);
                    products.copy_from_slice(values);
                    row::multiply(products, normalized);
                    let shift = mean.map_or(0.0, |_| row::sum(values) / len as f32);
                    let slope = row::sum(products) / len as f32;
                    zip(values, normalized, |value, normalized| (value - shift - normalized * slope) * scale);
                    if let Some(residual) = &op.residual {
                        Span::row(residual, index).merge_into(values, row::add);
                    }
                    Span::row(&op.dx, index).write(values);
                }
                Span::from(partials).at(block * len).write(dweight);
                Span::from(partials).at((blocks + block) * len).write(dbias);
            }
        }
    })?;
    for (place, y) in [op.dweight, op.dbias].into_iter().enumerate() {
        let Some(y) = y else { continue };
        let (axis, x) = (Axis { outer: 1, len: blocks, inner: len }, partials.select(0, place)?);
        // SAFETY: the partial sums are all written, and `y` is one row of floats.
        unsafe { reduce::reduce(&ReduceOp { function: Reduce::Sum, axis, x, y, mixed: y.dtype != x.dtype }, call)? };
    }
    Ok(())
}

pub(super) unsafe fn softmax_backward(op: &SoftmaxBackwardOp, call: &Call<'_>) -> Result<()> {
    let Axis { outer, len, inner } = op.axis;
    if inner >= 8 {
        // SAFETY: passed on to the caller.
        return unsafe { softmax_backward_by_strips(op, call) };
    }
    threads::for_ranges_with(call, outer * inner, 2 * len, 3 * len, &|slices, scratch| {
        let [weights, values, products] = threads::carve(scratch, [len; 3]);
        for [o, i] in slices.map(|slice| unravel(slice, [outer, inner])) {
            let line = |tensor| Grid::line(Span::from(tensor).at(o * len * inner + i), len, inner);
            // SAFETY: the slice is this thread's alone.
            unsafe {
                line(op.y).read(weights);
                line(op.dy).read(values);
                products.copy_from_slice(values);
                row::multiply(products, weights);
                let total = row::sum(products);
                zip(values, weights, |value, weight| weight * (value - total) * op.scale);
                line(op.dx).write(values);
            }
        }
    })
}

/// Makes two passes along the axis: for the sums, and for the result.
unsafe fn softmax_backward_by_strips(op: &SoftmaxBackwardOp, call: &Call<'_>) -> Result<()> {
    let Axis { outer, len, inner } = op.axis;
    let (strips, width) = (inner.div_ceil(STRIP), inner.min(STRIP));
    threads::for_ranges_with(call, outer * strips, 4 * len * width, 3 * width, &|items, scratch| {
        for [o, strip] in items.map(|item| unravel(item, [outer, strips])) {
            let cols = piece(strip, STRIP, inner);
            let [values, totals, lost] = threads::carve(scratch, [cols.len(); 3]);
            let line = |tensor, step: usize| Span::from(tensor).at((o * len + step) * inner + cols.start);
            totals.fill(0.0);
            lost.fill(0.0);
            // SAFETY: the strip is this thread's alone, and a line's inputs are not read once it is written.
            unsafe {
                for step in 0..len {
                    line(op.dy, step).read(values);
                    line(op.y, step).merge_into(values, row::multiply);
                    row::add_compensated(totals, lost, values);
                }
                for step in 0..len {
                    line(op.dy, step).read(values);
                    functions::binary(Binary::Sub, values, totals);
                    line(op.y, step).merge_into(values, row::multiply);
                    row::rescale(values, 0.0, op.scale);
                    line(op.dx, step).write(values);
                }
            }
        }
    })
}

pub(super) unsafe fn cross_entropy(op: &CrossEntropyOp, call: &Call<'_>) -> Result<()> {
    // SAFETY: this is the op's call.
    let ([classes], fault) = (op.logits.dims(), unsafe { Fault::of(call) });
    threads::for_ranges_with(call, op.loss.len(), 4 * classes, classes, &|rows, values| {
        for index in rows {
            // SAFETY: the row is this thread's alone, and is read before it is written.
            unsafe {
                let target = Some(Span::from(op.targets).at(index).integer());
                let counted = target.filter(|&target| !(op.ignores && target == op.ignore));
                let loss = if let Some(target) = counted.and_then(|target| fault.check(target, classes)) {
                    Span::row(&op.logits, index).read(values);
                    into_gradient(values, target, op.dloss.map_or(0.0, |dloss| Span::from(dloss).at(index).float()))
                } else {
                    values.fill(0.0);
                    0.0
                };
                Span::from(op.loss).at(index).write(&[loss]);
                if let Some(dlogits) = &op.dlogits {
                    Span::row(dlogits, index).write(values);
                }
            }
        }
    })
}

/// Turns a row's logits into their gradient, and gives its loss.
fn into_gradient(values: &mut [f32], target: usize, dloss: f32) -> f32 {
    let (logit, shift) = (values[target], row::shift_for(row::peak(values)));
    row::exponentiate(values, shift, 1.0);
    // Beside the target's 1, the rest would be rounded away, and with them all of a loss near 0.
    let own = std::mem::take(&mut values[target]);
    let rest = row::sum(values);
    // A row that is all −inf has a softmax of zeros.
    let rest = if own == 0.0 { row::divisor_for(rest) } else { rest };
    values[target] = -rest;
    row::rescale(values, 0.0, dloss / (own + rest));
    if own == 1.0 { rest.ln_1p() } else { (shift - logit) + (own + rest).ln() }
}
