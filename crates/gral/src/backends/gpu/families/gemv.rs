//! A matrix times a vector.

use gral_kernels::families::gemv::*;

use crate::backend::{GemvOp, Rows, Tensor};
use crate::backends::gpu::tiling::rows::{Fit, RowSet};
use crate::backends::gpu::tiling::slices::Tiles;
use crate::backends::gpu::{Card, GROUP, Planned, Queue, float_type, params};
use crate::{DType, GemmActivation, Result};

/// Shorter rows are not cut into segments: a decoder's products are too small to pay for a second launch.
const LONGEST_WHOLE_ROW: usize = 1 << 15;

/// `y = activation(alpha · a · x + beta · y + bias)`, where an absent `x` is all ones.
#[derive(Clone, Copy)]
pub(super) struct MatrixVector {
    a: Tensor,
    rows: Rows,
    x: Option<Tensor>,
    y: Tensor,
    alpha: f32,
    beta: f32,
    bias: Option<Tensor>,
    activation: GemmActivation,
}

impl MatrixVector {
    pub fn of(&GemvOp { a, x, y, alpha, beta, bias, activation }: &GemvOp) -> Option<Self> {
        Some(Self { a, rows: a.rows()?, x: Some(x), y, alpha, beta, bias, activation })
    }

    fn args(&self, tiles: &Tiles<GemvArgs>) -> GemvArgs {
        let Self { a, rows, x, y, alpha, beta, bias, activation } = *self;
        let (x_type, y_type, bias_type) = (x.unwrap_or(a).dtype, y.dtype, bias.unwrap_or(y).dtype);
        let op = params! { Gemv {
            rows: rows.count, stride: rows.stride, alpha, beta, x_type, y_type, bias_type, activation,
        } };
        params! { GemvArgs { y, a, x, bias, op, slices: tiles.slices() } }
    }
}

impl Planned for MatrixVector {
    type Route = Tiles<GemvArgs>;

    fn choose(&self, card: &Card) -> Self::Route {
        let (Rows { count, len, stride }, dtype) = (self.rows, self.a.dtype);
        let fit = Fit::of(card, dtype, len, [(self.a.memory, stride)].into_iter().chain(self.x.map(|x| (x.memory, 0))));
        // Single elements keep fewer bytes in flight, which more, smaller teams make up for.
        let widest = if fit == Fit::Whole { GROUP } else { GROUP / 2 };
        let rows = RowSet { dtype, count: count.div_ceil(ROWS), len, fit };
        let whole = rows.tiles(card, &[aligned::GEMV.get(float_type(dtype))], generic::GEMV, widest).narrowed(card);
        if len > LONGEST_WHOLE_ROW && self.x.is_some() { whole.split(card) } else { whole }
    }

    unsafe fn launch(&self, tiles: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        if tiles.segments == 1 {
            // SAFETY: the route has the matrix's rows, and `y` has an element for each.
            return unsafe { tiles.launch(queue, &self.args(tiles)) };
        }
        let sums = queue.call.scratch_tensor(DType::F32, &[self.rows.count, tiles.segments])?;
        let rows = Rows { len: tiles.segments, stride: tiles.segments, ..self.rows };
        // SAFETY: the first launch writes all of `sums`, and the second has one result for each element of `y`.
        unsafe {
            tiles.launch(
                queue,
                &Self { y: sums, alpha: 1.0, beta: 0.0, bias: None, activation: GemmActivation::Identity, ..*self }
                    .args(tiles),
            )?;
            queue.run(&Self { a: sums, rows, x: None, ..*self })
        }
    }
}
