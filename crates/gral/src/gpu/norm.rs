//! RMS and layer norm.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Kernel, index};

use super::rows::{Fit, Form, Rows, forms};
use super::short::ShortPlan;
use super::{Arg, Queue, args};
use crate::Result;
use crate::backend::{Axis, NormOp, Outcome, Tensor};

/// The first is for layer norms alone. They wait twice for their team, and so gain more from fewer registers than they
/// lose by reading the weight late.
const ROWS: &[Form] = &forms(
    [
        &index::NORM_LEAN_F32,
        &index::NORM_F32,
        &index::NORM_F16,
        &index::NORM_BF16,
        &index::NORM_EDGES_F32,
        &index::NORM_EDGES_F16,
        &index::NORM_EDGES_BF16,
        &index::NORM_LONG_F32,
        &index::NORM_ANY_F32,
        &index::NORM_ANY_F16,
        &index::NORM_ANY_BF16,
        &index::NORM_ROWS,
    ],
    "normalize_rows",
);
const CLUSTERS: [Form; 3] =
    forms([&index::NORM_CLUSTER_F32, &index::NORM_CLUSTER_F16, &index::NORM_CLUSTER_BF16], "normalize_rows");
const SHORT: Kernel = index::SHORT.kernel("normalize_rows");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Norm {
    /// Of `x`, `before`, `after`, `sum` and `y`.
    strides: [u64; 5],
    eps: f32,
    centered: u32,
    shifted: u32,
    unused: u32,
}

pub(super) unsafe fn norm(queue: &Queue<'_>, op: &NormOp) -> Result<Outcome> {
    let dtype = op.x.dtype;
    let mut after = op.after;
    if let Some(shared) = after.filter(|_| op.after == op.sum) {
        // The kernel writes the sum before it reads `after`, which saves it registers.
        let copy = queue.call.scratch_tensor(dtype, shared.shape())?;
        // SAFETY: the copy is new, and of the same shape.
        unsafe { queue.call.copy(shared, copy)? };
        after = Some(copy);
    }

    let tensors = [Some(&op.x), op.before.as_ref(), after.as_ref(), op.sum.as_ref(), Some(&op.y)];
    let strides = tensors.map(|tensor| tensor.and_then(Tensor::rows).map_or(0, |rows| rows.stride));
    let rows = tensors.into_iter().zip(strides).filter_map(|(tensor, stride)| Some((tensor?.memory, stride)));
    let [len] = op.x.dims();
    let vectors_are_aligned =
        [Some(op.weight), op.bias].iter().flatten().all(|vector| queue.is_aligned(vector.memory, 16));
    let fit = match Fit::of(queue, dtype, len, rows) {
        Fit::Whole if !vectors_are_aligned => Fit::Alike,
        fit => fit,
    };
    let params = Norm {
        strides: strides.map(|stride| stride as u64),
        eps: op.eps,
        centered: op.centered.into(),
        shifted: (fit != Fit::Whole).into(),
        unused: 0,
    };
    let params = Arg::of(&params);
    let NormOp { y, sum, means, scales, x, before, weight, bias, .. } = *op;

    let axis = Axis { outer: op.x.len() / len, len, inner: 1 };
    let [x_stride, .., y_stride] = strides;
    if before.is_none()
        && after.is_none()
        && let Some(plan) = ShortPlan::new(queue, SHORT, dtype, axis, &[(x.memory, x_stride), (y.memory, y_stride)])?
    {
        let (x_stride, y_stride, blocks) = (x_stride as u32, y_stride as u32, Arg::of(&plan.blocks));
        // SAFETY: each tensor has the plan's rows at its own stride, one row, or one value a row.
        return unsafe {
            plan.launch(
                queue,
                args![y, means, scales, x, weight, bias, x_stride, y_stride, op.centered, op.eps, blocks],
            )
        };
    }
    let rows = Rows { dtype, count: axis.outer, len, fit };
    if [before, after, sum].iter().all(Option::is_none)
        && let Some(clusters) = rows.in_clusters(queue, &CLUSTERS)?
    {
        let slices = clusters.plan.slices();
        // SAFETY: as above.
        return unsafe { clusters.launch(queue, args![y, means, scales, x, weight, bias, params, Arg::of(&slices)]) };
    }
    rows.plan_to_write(queue, &ROWS[usize::from(!op.centered)..])?.in_phases(queue, |plan, phase, partials| {
        let (phase, slices) = (phase as u32, plan.slices());
        let args =
            args![y, sum, means, scales, x, before, after, weight, bias, partials, phase, params, Arg::of(&slices)];
        // SAFETY: as above, and `partials` has two floats a segment if the phase uses it.
        unsafe { plan.launch(queue, args) }
    })
}
