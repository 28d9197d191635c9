//! RMS and layer norm, a row at a time.

use super::span::Span;
use super::{row, threads};
use crate::Result;
use crate::backend::{Call, NormOp};

/// Scales the values to a root mean square of 1, multiplies them by `weight`, and returns the scale.
///
/// # Safety
///
/// `weight` has an element to read for each value.
pub(super) unsafe fn normalize(values: &mut [f32], weight: Span, eps: f32) -> f32 {
    let scale = row::inverse_rms(values, eps);
    row::rescale(values, 0.0, scale);
    // SAFETY: passed on to the caller.
    unsafe { weight.merge_into(values, row::multiply) };
    scale
}

/// Takes the mean off and returns it. The second round removes what a large mean lost to rounding.
fn center(values: &mut [f32]) -> f32 {
    // The sum of equal values is rounded too, and a small epsilon would magnify what that leaves.
    let first = values[0];
    if values.iter().all(|&value| value == first) {
        row::rescale(values, first, 1.0);
        return first;
    }
    let mut round = || {
        let mean = row::sum(values) / values.len() as f32;
        row::rescale(values, mean, 1.0);
        mean
    };
    round() + round()
}

pub(super) unsafe fn norm(op: &NormOp, call: &Call<'_>) -> Result<()> {
    let [len] = op.x.dims();
    threads::for_ranges_with(call, op.x.len() / len, len, 2 * len, &|rows, scratch| {
        let (values, after) = scratch.split_at_mut(len);
        for index in rows {
            // SAFETY: the row is this thread's alone, and all its inputs are read before any output is written.
            unsafe {
                Span::row(&op.x, index).read(values);
                if let Some(before) = &op.before {
                    Span::row(before, index).merge_into(values, row::add);
                }
                if let Some(tensor) = &op.after {
                    Span::row(tensor, index).read(after);
                }
                if let Some(sum) = &op.sum {
                    Span::row(sum, index).write(values);
                }
                let mean = if op.centered { center(values) } else { 0.0 };
                let scale = normalize(values, op.weight.into(), op.eps);
                if let Some(bias) = op.bias {
                    Span::from(bias).merge_into(values, row::add);
                }
                if op.after.is_some() {
                    row::add(values, after);
                }
                Span::row(&op.y, index).write(values);
                for (saved, value) in [(&op.means, mean), (&op.scales, scale)] {
                    if let Some(saved) = saved {
                        Span::from(*saved).at(index).write(&[value]);
                    }
                }
            }
        }
    })
}
