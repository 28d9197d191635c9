//! Matrix products, and the FP8 rows that some take.

pub(crate) mod finish;
pub(super) mod implicit;
mod quantize_fp8;

use gral_kernels::families::gemm::Epilogue;
use gral_kernels::shared::ActivationCode;

use self::implicit::{GemmRoute, ImplicitGemm};
use crate::backend::{GemmOp, Tensor};
use crate::backends::gpu::{Card, Field, Planned, Queue, params};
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

impl Planned for GemmOp {
    type Route = GemmRoute;

    fn choose(&self, card: &Card) -> GemmRoute {
        ImplicitGemm::of(self).choose(card)
    }

    unsafe fn launch(&self, route: &GemmRoute, queue: &Queue<'_>) -> Result<()> {
        // SAFETY: the digits are the tensors' own axes.
        unsafe { ImplicitGemm::of(self).launch(route, queue) }
    }
}
