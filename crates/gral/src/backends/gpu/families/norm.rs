//! RMS and layer norm.

use gral_kernels::families::norm::*;

use crate::Result;
use crate::backend::{NormOp, Tensor};
use crate::backends::gpu::tiling::rows::{Fit, RowSet, stride};
use crate::backends::gpu::tiling::slices::Tiles;
use crate::backends::gpu::{Card, Planned, Queue, float_type, params};

impl Planned for NormOp {
    type Route = Tiles<NormalizeRowsArgs>;

    fn choose(&self, card: &Card) -> Self::Route {
        let ([len], dtype) = (self.x.dims(), self.x.dtype);
        let rows = [Some(self.x), self.before, self.after, self.sum, Some(self.y)].into_iter().flatten();
        let vectors = [Some(self.weight), self.bias].into_iter().flatten().map(|vector| (vector.memory, 0));
        let fit = Fit::of(card, dtype, len, rows.map(|tensor| (tensor.memory, stride(Some(tensor)))).chain(vectors));
        let [few_registers, aligned, long, mixed] =
            [few_registers::NORMALIZE_ROWS, aligned::NORMALIZE_ROWS, long::NORMALIZE_ROWS, mixed::NORMALIZE_ROWS]
                .map(|it| it.get(float_type(dtype)));
        let chunks =
            if self.mixed { [mixed, None, None] } else { [few_registers.filter(|_| self.centered), aligned, long] };
        RowSet { dtype, count: self.x.len() / len, len, fit }.tiles_to_write(card, &chunks, generic::NORMALIZE_ROWS)
    }

    unsafe fn launch(&self, tiles: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { y, sum, means, scales, x, before, mut after, weight, bias, centered, eps, .. } = *self;
        if let Some(shared) = after.filter(|_| after == sum) {
            // The kernel writes the sum before it reads `after`, which saves it registers.
            let copy = queue.call.scratch_tensor(shared.dtype, shared.shape())?;
            // SAFETY: the copy is new, and of the same shape.
            unsafe { queue.call.copy(shared, copy)? };
            after = Some(copy);
        }
        let dtype = |tensor: Option<Tensor>| tensor.map_or(x.dtype, |tensor| tensor.dtype);
        let args = |phase, segments, slices| {
            let op = params! { Norm {
                x_stride: stride(Some(x)), before_stride: stride(before), after_stride: stride(after),
                sum_stride: stride(sum), y_stride: stride(Some(y)), eps, centered, phase, unused: 0,
                before_type: dtype(before), after_type: dtype(after), weight_type: weight.dtype,
                bias_type: dtype(bias), sum_type: dtype(sum), y_type: y.dtype,
            } };
            params! { NormalizeRowsArgs { y, sum, means, scales, x, before, after, weight, bias, segments, op, slices } }
        };
        // SAFETY: each tensor has the route's rows at its own stride, one row, or one value a row. A contiguous copy is
        // at least as aligned as what it stands for.
        unsafe { tiles.launch_phases::<Segment>(queue, args) }
    }
}
