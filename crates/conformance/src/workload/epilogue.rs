//! What follows the product in a linear layer, as the further ops that a user would queue.

use gral::{Binary, InPlace, Stream, Unary};

use crate::case::Call;
use crate::ops;
use crate::run::Checked;
use crate::run::arguments::Resident;
use crate::tensor::Tensor;

/// What is done to the product `c`, in place. The call has an input `bias`, which the product does not take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Epilogue {
    Bias,
    BiasGelu,
}

impl Epilogue {
    /// Queues the product, and then this.
    pub fn launch(self, stream: &Stream, product: &Call, resident: &mut Resident) -> Checked {
        let (key, bias) = resident.slots.remove_entry("bias").expect("a row with an epilogue has a bias");
        let queued = ops::call(stream, product, resident).and_then(|()| {
            let c = resident.slots.get_mut("c").expect("a product has a result");
            stream.binary(Binary::Add, InPlace, bias.view()?, c.view_mut()?)?;
            if self == Self::BiasGelu {
                stream.unary(Unary::GeluTanh, InPlace, c.view_mut()?)?;
            }
            Ok(())
        });
        resident.slots.insert(key, bias);
        queued
    }

    /// The answer, given the product's.
    pub fn answer(self, product: &Tensor, bias: &Tensor) -> Tensor {
        let gelu = |x: f64| 0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh());
        let sums = (0..product.len()).map(|index| product.float(index) + bias.float(index % bias.len()));
        Tensor::from_floats(
            product.dtype,
            &product.shape,
            sums.map(|x| if self == Self::BiasGelu { gelu(x) } else { x }),
        )
    }
}
