//! RMS norm and layer norm.

use super::check;
use crate::backend::NormOp;
use crate::error::ensure;
use crate::front::stream::Job;
use crate::{DType, Operand, Result, Stream, View, ViewMut};

/// Options of [`Stream::rms_norm`] and [`Stream::layer_norm`].
#[derive(Debug)]
#[must_use]
pub struct Norm<'a> {
    eps: f32,
    bias: Option<View<'a>>,
    before: Option<Operand<'a>>,
    after: Option<Operand<'a>>,
    sum: Option<ViewMut<'a>>,
    means: Option<ViewMut<'a>>,
    scales: Option<ViewMut<'a>>,
}

impl<'a> Norm<'a> {
    /// `eps` is added to the mean square, or to the variance, under the root.
    pub fn new(eps: f32) -> Self {
        Self { eps, bias: None, before: None, after: None, sum: None, means: None, scales: None }
    }

    /// Adds one row to every row of the result. For layer norm only.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Normalizes `x + residual`. [`InPlace`](crate::InPlace) means the [saved sum](Self::save_sum), or without one, `y`.
    pub fn add_before(self, residual: impl Into<Operand<'a>>) -> Self {
        Self { before: Some(residual.into()), ..self }
    }

    /// Writes the sum that [`add_before`](Self::add_before) makes.
    pub fn save_sum(self, sum: impl Into<ViewMut<'a>>) -> Self {
        Self { sum: Some(sum.into()), ..self }
    }

    /// Adds `residual` to the result.
    pub fn add_after(self, residual: impl Into<Operand<'a>>) -> Self {
        Self { after: Some(residual.into()), ..self }
    }

    /// Writes each row's mean, as f32. For layer norm only.
    pub fn save_means(self, means: impl Into<ViewMut<'a>>) -> Self {
        Self { means: Some(means.into()), ..self }
    }

    /// Writes each row's factor, 1 / √(mean square or variance + eps), as f32.
    pub fn save_scales(self, scales: impl Into<ViewMut<'a>>) -> Self {
        Self { scales: Some(scales.into()), ..self }
    }
}

impl Stream {
    /// `y = x / √(mean(x²) + eps) · weight`, over the last axis. Each tensor has its own float type.
    pub fn rms_norm<'a>(
        &'a self,
        x: impl Into<Operand<'a>>,
        weight: impl Into<View<'a>>,
        y: impl Into<ViewMut<'a>>,
        options: Norm<'a>,
    ) -> Result<()> {
        self.job("rms_norm", |job| norm(job, false, x.into(), weight.into(), y.into(), options))
    }

    /// `y = (x − mean) / √(variance + eps) · weight`, over the last axis, by the biased variance. Each tensor has
    /// its own float type.
    pub fn layer_norm<'a>(
        &'a self,
        x: impl Into<Operand<'a>>,
        weight: impl Into<View<'a>>,
        y: impl Into<ViewMut<'a>>,
        options: Norm<'a>,
    ) -> Result<()> {
        self.job("layer_norm", |job| norm(job, true, x.into(), weight.into(), y.into(), options))
    }
}

fn norm<'a>(
    job: &mut Job<'a>,
    centered: bool,
    x: Operand<'a>,
    weight: View<'a>,
    y: ViewMut<'a>,
    options: Norm<'a>,
) -> Result<()> {
    let y = job.write(y)?;
    let x = job.operand(x, &y)?;
    let (weight, bias) = (job.read(weight)?, job.read_optional(options.bias)?);
    let sum = job.write_optional(options.sum)?;
    let (means, scales) = (job.write_optional(options.means)?, job.write_optional(options.scales)?);
    let before = options.before.map(|residual| job.operand(residual, &sum.unwrap_or(y))).transpose()?;
    let after = options.after.map(|residual| job.operand(residual, &y)).transpose()?;

    check::float("x", &x)?;
    ensure!(x.rank() > 0, "x has no axis to normalize");
    ensure!(centered || (bias.is_none() && means.is_none()), "only layer_norm has a bias and means");
    ensure!(before.is_some() || sum.is_none(), "save_sum needs add_before");
    let (rows, row) = x.shape().split_at(x.rank() - 1);
    let mut mixed = false;
    let whole = [("y", Some(y)), ("the residual", before), ("the residual", after), ("the sum", sum)];
    for (tensors, shape) in [(&whole[..], x.shape()), (&[("weight", Some(weight)), ("bias", bias)], row)] {
        for (name, tensor) in tensors {
            let Some(tensor) = tensor else { continue };
            check::floats(name, tensor, shape)?;
            mixed |= tensor.dtype != x.dtype;
        }
    }
    for (name, saved) in [("means", &means), ("scales", &scales)] {
        saved.iter().try_for_each(|saved| check::is(name, saved, DType::F32, rows))?;
    }

    // SAFETY: the shapes and types are checked, the outputs came from `write`, and each input is one or apart.
    unsafe {
        if y.is_empty() {
            return means.into_iter().chain(scales).try_for_each(|saved| check::fill(job, f32::NAN, saved));
        }
        job.submit(NormOp { centered, eps: options.eps, x, before, after, weight, bias, sum, means, scales, y, mixed })
    }
}
