//! What the layers above a backend need to know of an op, besides its fields.

use std::fmt::Debug;

use super::Positions;
use crate::backend::{Access, Input, Tensor};

/// How an op is brought to a backend.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    /// Its axes are merged first.
    Elementwise,
    /// [`Dnn`](crate::backend::Dnn) gets the first offer.
    Dnn,
    Other,
}

/// The `traits` block of an op's entry.
pub(super) trait Traits {
    const CLASS: Class = Class::Other;

    /// If it can meet an index out of range, the method of the user's stream that the error then names.
    const FAULT: Option<&str> = None;

    /// Whether, from contract version 2 on, its fault flag holds 2 + the sequence that was out of range.
    const NAMES_SEQUENCE: bool = false;

    /// For an op with a [`FAULT`](Self::FAULT), whether this call has indices on the device.
    fn has_indices(&self) -> bool {
        true
    }

    /// The member of its family, for the profiler.
    fn function(&self) -> Option<&dyn Debug> {
        None
    }

    /// The least that it reads and writes, given that of `all` its tensors in full. 0 if only the device knows.
    fn bytes(&self, all: f64) -> f64 {
        all
    }

    /// Its size, if it is a product.
    fn product(&self) -> Option<Product> {
        None
    }
}

/// The size of a matrix product or a convolution.
pub(crate) struct Product {
    pub shape: String,
    pub flops: f64,
}

impl Product {
    pub(super) fn matrices(of: &str, sizes @ [m, n, k, batch]: [usize; 4]) -> Self {
        let terms: f64 = sizes.iter().map(|&len| len as f64).product();
        Self { shape: format!("{of} m={m} n={n} k={k} batch={batch}"), flops: 2.0 * terms }
    }

    pub(super) fn convolution(x: &Tensor, w: &Tensor, y: &Tensor) -> Self {
        Self { shape: format!("{x} {w} {y}"), flops: 2.0 * y.len() as f64 * (w.len() / w.shape()[0]) as f64 }
    }
}

/// A tensor's size, in which a broadcast axis counts once.
pub(super) fn bytes(tensor: &Tensor) -> f64 {
    let lens = tensor.shape().iter().zip(tensor.strides()).filter(|&(_, &stride)| stride != 0);
    lens.map(|(&len, _)| len as f64).product::<f64>() * tensor.dtype.size() as f64
}

/// The bytes of an output that are not read, since their factor is 0.
pub(super) fn unread(beta: f32, output: &Tensor) -> f64 {
    if beta == 0.0 { bytes(output) } else { 0.0 }
}

/// A field that holds any number of tensors.
pub(super) trait Tensors {
    /// Each has the `access` of the field's entry, unless the field knows better.
    fn each<'a>(&'a mut self, access: Access, visit: impl FnMut(&'a mut Tensor, Access));
}

impl<T: Slot> Tensors for T {
    #[inline(always)]
    fn each<'a>(&'a mut self, access: Access, mut visit: impl FnMut(&'a mut Tensor, Access)) {
        if let Some(tensor) = self.tensor() {
            visit(tensor, access);
        }
    }
}

/// A field that may hold a tensor.
pub(super) trait Slot {
    fn tensor(&mut self) -> Option<&mut Tensor>;
}

impl Slot for Tensor {
    fn tensor(&mut self) -> Option<&mut Tensor> {
        Some(self)
    }
}

impl Slot for Option<Tensor> {
    fn tensor(&mut self) -> Option<&mut Tensor> {
        self.as_mut()
    }
}

impl Slot for Input {
    fn tensor(&mut self) -> Option<&mut Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Scalar(_) => None,
        }
    }
}

impl Slot for Positions {
    fn tensor(&mut self) -> Option<&mut Tensor> {
        self.base.as_mut()
    }
}
