//! Matrix products, and the FP8 rows that some take.

pub(crate) mod finish;
pub(super) mod implicit;
mod quantize_fp8;
mod repack;
mod tensor_cores;

use gral_kernels::Entry;
use gral_kernels::families::gemm::{Epilogue, TILE_ROWS};
use gral_kernels::shared::ActivationCode;

use self::implicit::{GemmRoute, ImplicitGemm};
use self::tensor_cores::TensorCores;
use crate::backend::{GemmOp, Tensor};
use crate::backends::gpu::{Card, Field, Planned, Queue, Route, params};
use crate::{DType, GemmActivation, Result};

impl Field<GemmActivation> for ActivationCode {
    fn of(activation: GemmActivation) -> Self {
        match activation {
            GemmActivation::Identity => Self::Identity,
            GemmActivation::Relu => Self::Relu,
            GemmActivation::Gelu => Self::Gelu,
            GemmActivation::GeluTanh => Self::GeluTanh,
            GemmActivation::Silu => Self::Silu,
        }
    }
}

/// An [`Epilogue`], with the tensors that it reads.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    epilogue: Epilogue,
    scale_a: Option<Tensor>,
    scale_b: Option<Tensor>,
    bias: Option<Tensor>,
}

impl Ending {
    fn of(op: &GemmOp) -> Self {
        let GemmOp { alpha, beta, c, bias, activation, scale_a, scale_b, .. } = *op;
        let [scale_a_step, scale_b_step] = [scale_a, scale_b].map(|scale| scale.is_some_and(|scale| scale.len() > 1));
        let epilogue = params! { Epilogue {
            alpha, beta, scale_a_step, scale_b_step, bias_type: bias.unwrap_or(c).dtype, output_type: c.dtype, activation,
            has_batch_biases: false,
        } };
        Self { epilogue, scale_a, scale_b, bias }
    }

    /// The bias has a value for each group and filter.
    pub(super) fn of_convolution(dtype: DType, bias: Option<Tensor>, relu: bool) -> Self {
        let activation = if relu { GemmActivation::Relu } else { GemmActivation::Identity };
        let epilogue = params! { Epilogue {
            alpha: 1f32, beta: 1f32, scale_a_step: false, scale_b_step: false, bias_type: dtype, output_type: dtype,
            activation, has_batch_biases: true,
        } };
        Self { epilogue, scale_a: None, scale_b: None, bias }
    }
}

/// Below so many multiply-adds, a library's slow kernel for an odd side costs less than further launches would.
const LEAST_ODD_WORK: usize = 1 << 28;
/// With a shorter side, copying a factor takes as long as the slow kernel.
const LEAST_ODD_SIDE: usize = 128;
/// From this depth on, FP8 with one tile of rows gains by splitting its sums, which cuBLASLt does not do.
const LEAST_SPLIT_FP8_DEPTH: usize = 8192;
/// With more outputs, a pass of its own for the epilogue costs more than gral's kernels lose to a library's.
const MOST_FINISHED_OUTPUTS: usize = 2 << 20;

/// Whether gral's tensor-core kernels take `op` ahead of any library.
pub(crate) fn goes_before_libraries(card: &Card, op: &GemmOp) -> bool {
    let ([m, _], [k]) = (op.c.dims(), op.a.dims());
    let is_deep_fp8 = op.a.dtype.is_storage() && m <= TILE_ROWS && k >= LEAST_SPLIT_FP8_DEPTH;
    (is_deep_fp8 || is_large_and_odd(card, op)) && has_tensor_cores_for(card, op)
}

/// Whether gral's kernels take `op` ahead of a library that has no epilogue and no FP8.
pub(crate) fn goes_before_plain_libraries(card: &Card, op: &GemmOp) -> bool {
    op.a.dtype.is_storage() || op.has_epilogue() && op.c.len() > MOST_FINISHED_OUTPUTS && has_tensor_cores_for(card, op)
}

/// On rows that are not multiples of 16 bytes, such as GPT-2's 50,257 logits, cuBLAS is eight times slower than on others.
fn is_large_and_odd(card: &Card, op: &GemmOp) -> bool {
    let ([m, n], [k]) = (op.c.dims(), op.a.dims());
    let is_odd = |matrix: &Tensor| {
        let lines = repack::lines(matrix);
        !repack::is_aligned(card, &lines) || !(lines.dims::<1>()[0] * lines.dtype.size()).is_multiple_of(16)
    };
    let copies = || repack::is_needed(card, &op.a) || repack::is_needed(card, &op.b.t());
    op.c.len().saturating_mul(k) >= LEAST_ODD_WORK
        && [op.a, op.b, op.c].iter().any(is_odd)
        && (if copies() { m.min(n).min(k) } else { n }) >= LEAST_ODD_SIDE
}

/// Whether one of gral's tensor-core kernels would run `op`, epilogue and all, about as fast as a library.
/// On AMD's cards nobody has timed them.
fn has_tensor_cores_for(card: &Card, op: &GemmOp) -> bool {
    !card.is_amd() && TensorCores::choose(card, op).is_some()
}

pub(crate) enum ProductRoute {
    TensorCores(TensorCores),
    Implicit(GemmRoute),
}

impl Route for ProductRoute {
    fn kernel(&self) -> Entry {
        match self {
            Self::TensorCores(route) => route.kernel(),
            Self::Implicit(route) => route.kernel(),
        }
    }

    fn group(&self) -> u32 {
        if let Self::Implicit(route) = self { route.group() } else { 1 }
    }
}

impl Planned for GemmOp {
    type Route = ProductRoute;

    fn choose(&self, card: &Card) -> ProductRoute {
        let implicit = || ProductRoute::Implicit(ImplicitGemm::of(self).choose(card));
        TensorCores::choose(card, self).map_or_else(implicit, ProductRoute::TensorCores)
    }

    unsafe fn launch(&self, route: &ProductRoute, queue: &Queue<'_>) -> Result<()> {
        // SAFETY: passed on to the caller. Each piece is a part of the op, and the digits are the tensors' own axes.
        unsafe {
            match route {
                ProductRoute::TensorCores(route) => {
                    repack::each_piece(queue, self, &|piece| route.launch(queue, piece))
                }
                ProductRoute::Implicit(route) => ImplicitGemm::of(self).launch(route, queue),
            }
        }
    }
}
