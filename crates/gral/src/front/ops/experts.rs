//! The product of each token with the experts that it chose.

use super::{QuantMatrix, check};
use crate::backend::ExpertMatmulOp;
use crate::error::ensure;
use crate::front::stream::Job;
use crate::{DType, Operand, Result, Stream, View, ViewMut};

/// The most choices in a call, and the most experts. Kernels number both in 32 bits.
const MOST: usize = 1 << 30;

/// Options of [`Stream::expert_matmul`]. The fused steps run in the order product, SwiGLU, shares, residual.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct ExpertMatmul<'a> {
    swiglu: bool,
    shares: Option<View<'a>>,
    residual: Option<Operand<'a>>,
    precise: bool,
}

impl<'a> ExpertMatmul<'a> {
    /// Takes each expert's first half of rows as gate and its second as up, and gives their SwiGLU, half as wide.
    pub fn swiglu(self, swiglu: bool) -> Self {
        Self { swiglu, ..self }
    }

    /// Sums each token's results, times these f32 `[tokens, k]`, in the order of its choices. `y` then has no axis `k`.
    pub fn shares(self, shares: impl Into<View<'a>>) -> Self {
        Self { shares: Some(shares.into()), ..self }
    }

    /// Adds a tensor of `y`'s shape and type to the sum. It needs [`shares`](Self::shares).
    pub fn residual(self, residual: impl Into<Operand<'a>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// As [`QuantMatmul::precise`](crate::QuantMatmul::precise).
    pub fn precise(self, precise: bool) -> Self {
        Self { precise, ..self }
    }
}

impl Stream {
    /// `y[t, s] = x[t] · W[experts[t, s]]ᵀ`, where `matrix` is `count` experts' matrices, one below another.
    ///
    /// `experts` is `[tokens, k]`, of an index type. `x` is `[tokens, cols]`, or `[tokens, k, cols]` where each choice has
    /// its own input, and `y` is `[tokens, k, rows of an expert]`. Both are of any float type. An expert may repeat. One
    /// that does not exist gives zeros for that choice, and [`OutOfRange`](crate::ErrorKind::OutOfRange) from the next wait.
    pub fn expert_matmul<'a>(
        &'a self,
        x: impl Into<View<'a>>,
        matrix: &'a QuantMatrix,
        count: usize,
        experts: impl Into<View<'a>>,
        y: impl Into<ViewMut<'a>>,
        options: ExpertMatmul<'a>,
    ) -> Result<()> {
        self.job("expert_matmul", |job| expert_matmul(job, x.into(), matrix, count, experts.into(), y.into(), options))
    }
}

fn expert_matmul<'a>(
    job: &mut Job<'a>,
    x: View<'a>,
    matrix: &'a QuantMatrix,
    count: usize,
    experts: View<'a>,
    y: ViewMut<'a>,
    options: ExpertMatmul<'a>,
) -> Result<()> {
    let ExpertMatmul { swiglu, precise, .. } = options;
    let (x, weights, experts, y) = (job.read(x)?, matrix.read(job)?, job.read(experts)?, job.write(y)?);
    let shares = job.read_optional(options.shares)?;
    let residual = options.residual.map(|residual| job.operand(residual, &y)).transpose()?;
    check::float("x", &x)?;
    check::float("y", &y)?;
    check::index("experts", &experts)?;
    let ([tokens, k], cols) = (check::dims("experts", &experts, "[tokens, k]")?, weights.cols);
    ensure!(count > 0 && weights.rows.is_multiple_of(count), "{matrix:?} is not {count} experts of one size");
    ensure!(count.max(experts.len()) <= MOST, "there can be at most {MOST} experts, and as many choices");
    ensure!(cols > 0, "the experts of {matrix:?} have no columns");
    let rows = weights.rows / count;
    ensure!(!swiglu || rows.is_multiple_of(2), "SwiGLU needs an even number of rows in an expert, not {rows}");
    let fits = x.shape() == [tokens, cols] || x.shape() == [tokens, k, cols];
    ensure!(fits, "x is {x}, and must be [{tokens}, {cols}] or [{tokens}, {k}, {cols}]");
    let width = rows >> usize::from(swiglu);
    let (each, summed) = ([tokens, k, width], [tokens, width]);
    check::is("y", &y, y.dtype, if shares.is_some() { &summed } else { &each })?;
    shares.as_ref().map_or(Ok(()), |shares| check::is("shares", shares, DType::F32, &[tokens, k]))?;
    ensure!(residual.is_none() || shares.is_some(), "a residual is added to the sum over shares, and there are none");
    residual.as_ref().map_or(Ok(()), |residual| check::like("the residual", residual, &y))?;

    // SAFETY: the shapes and types are checked, and the residual is `y` or apart from it.
    unsafe {
        if experts.is_empty() || y.is_empty() {
            return check::residual_alone(job, residual, y);
        }
        job.submit(ExpertMatmulOp { weights, count, precise, swiglu, x, experts, shares, residual, y })
    }
}
