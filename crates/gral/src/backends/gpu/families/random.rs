//! Random numbers.

use gral_kernels::Kernel;
use gral_kernels::families::random::{DrawArgs, philox};

use crate::backend::RandomOp;
use crate::backends::gpu::{Card, Planned, Queue, params};
use crate::{Distribution, Result};

impl Planned for RandomOp {
    type Route = Kernel<DrawArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        philox::DRAW
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { y, offset, seed, distribution } = *self;
        let (is_normal, is_aligned) =
            (distribution == Distribution::Normal, queue.card.is_aligned(y.memory, 4 * y.dtype.size()));
        let args = params! { DrawArgs { y, offset, seed, count: y.len(), dtype: y.dtype, is_normal, is_aligned } };
        // SAFETY: the kernel reads the one offset, and writes the elements of `y`.
        unsafe { queue.launch_each(kernel, y.len().div_ceil(4), &args) }
    }
}
