//! Products that are made from others.

use super::{GemmOp, GemvOp};
use crate::backend::Tensor;
use crate::{GemmActivation, Result, Unary};

impl GemmOp {
    /// `c = a · b`, and no more.
    pub(crate) fn plain([a, b, c]: [Tensor; 3]) -> Self {
        let (bias, activation, scale_a, scale_b) = (None, GemmActivation::Identity, None, None);
        Self { alpha: 1.0, beta: 0.0, tf32: false, a, b, c, bias, activation, scale_a, scale_b }
    }

    /// Whether it has a bias, an activation or scales, which a BLAS lacks.
    pub fn has_epilogue(&self) -> bool {
        self.bias.is_some() || self.activation != GemmActivation::Identity || self.scale_a.is_some()
    }

    /// The part of it that gives `len` rows of `c`, from `start` on.
    #[allow(dead_code, reason = "a build may have no GPU backend")]
    pub(crate) fn rows(&self, start: usize, len: usize) -> Result<Self> {
        let (a, c) = (self.a.narrow(2, start, len)?, self.c.narrow(2, start, len)?);
        Ok(Self { a, c, scale_a: part_of(self.scale_a, start, len)?, ..*self })
    }

    /// Likewise for columns.
    #[allow(dead_code, reason = "a build may have no GPU backend")]
    pub(crate) fn columns(&self, start: usize, len: usize) -> Result<Self> {
        let (b, c) = (self.b.narrow(3, start, len)?, self.c.narrow(3, start, len)?);
        Ok(Self { b, c, bias: part_of(self.bias, start, len)?, scale_b: part_of(self.scale_b, start, len)?, ..*self })
    }
}

/// Of a vector with a value for each row or column, or one for all.
fn part_of(vector: Option<Tensor>, start: usize, len: usize) -> Result<Option<Tensor>> {
    vector.map(|vector| if vector.len() == 1 { Ok(vector) } else { vector.narrow(0, start, len) }).transpose()
}

impl GemvOp {
    /// The same as a product with one row, whose factors may differ in type.
    pub(crate) fn as_row(&self) -> GemmOp {
        let Self { alpha, beta, bias, activation, .. } = *self;
        let matrices = [self.x, self.a.t(), self.y].map(|tensor| tensor.with_rank(4));
        GemmOp { alpha, beta, bias, activation, ..GemmOp::plain(matrices) }
    }
}

impl GemmActivation {
    /// The same function, if it is one of those.
    pub(crate) fn as_unary(self) -> Option<Unary> {
        match self {
            Self::Identity | Self::Relu => None,
            Self::Gelu => Some(Unary::Gelu),
            Self::GeluTanh => Some(Unary::GeluTanh),
            Self::Silu => Some(Unary::Silu),
        }
    }
}
