//! Rows of floats as FP8, with a scale each.

use gral_kernels::Kernel;
use gral_kernels::families::gemm::{QuantizeFp8Args, steps};

use crate::Result;
use crate::backend::{QuantizeFp8Op, Tensor};
use crate::backends::gpu::{Card, GROUP, Planned, Queue, params};

/// The values that a thread should have, at least.
const SHARE: usize = 16;

impl Planned for QuantizeFp8Op {
    type Route = Kernel<QuantizeFp8Args>;

    fn choose(&self, _: &Card) -> Self::Route {
        steps::QUANTIZE_FP8
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let (Self { x, y, scales }, rows, [len]) = (*self, self.scales.len(), self.x.dims());
        let group = queue.group(kernel, GROUP)?;
        let width = len.div_ceil(SHARE).next_power_of_two().min(group as usize);
        let step = |tensor: &Tensor| tensor.rows().map_or(len, |rows| rows.stride);
        let is_quads =
            |tensor: &Tensor| step(tensor) % 4 == 0 && queue.card.is_aligned(tensor.memory, 4 * tensor.dtype.size());
        let args = params! { QuantizeFp8Args {
            x, y, scales, rows, len, x_step: step(&x), y_step: step(&y), dtype: x.dtype, width: width as u32,
            are_quads: len % 4 == 0 && is_quads(&x) && is_quads(&y),
        } };
        // SAFETY: each team takes one row of both tensors, and its scale.
        unsafe { queue.launch_flat(kernel, rows.div_ceil(group as usize / width), group, &args) }
    }
}
