//! The gradients of RMS norm and layer norm.

use super::check;
use crate::backend::NormBackwardOp;
use crate::error::ensure;
use crate::front::stream::Job;
use crate::{DType, Operand, Result, Stream, View, ViewMut};

/// Options of [`Stream::rms_norm_backward`] and [`Stream::layer_norm_backward`].
#[derive(Debug, Default)]
#[must_use]
pub struct NormBackward<'a> {
    residual: Option<Operand<'a>>,
    dweight: Option<ViewMut<'a>>,
    dbias: Option<ViewMut<'a>>,
}

impl<'a> NormBackward<'a> {
    /// Adds the gradient that reaches `x` past the norm, of `x`'s type, to `dx`.
    pub fn add_residual(self, gradient: impl Into<Operand<'a>>) -> Self {
        Self { residual: Some(gradient.into()), ..self }
    }

    /// Writes the weight's gradient, in any float type.
    pub fn dweight(self, dweight: impl Into<ViewMut<'a>>) -> Self {
        Self { dweight: Some(dweight.into()), ..self }
    }

    /// Writes the bias's gradient, in any float type. For layer norm only.
    pub fn dbias(self, dbias: impl Into<ViewMut<'a>>) -> Self {
        Self { dbias: Some(dbias.into()), ..self }
    }
}

impl Stream {
    /// The gradients of [`rms_norm`](Self::rms_norm), from the [scales](crate::Norm::save_scales) that it saved.
    ///
    /// `x` is what was normalized: the [saved sum](crate::Norm::save_sum), if a residual was added first. `dx` has its
    /// type, and `dy` and `weight` have any float types.
    pub fn rms_norm_backward<'a>(
        &'a self,
        x: impl Into<View<'a>>,
        dy: impl Into<Operand<'a>>,
        weight: impl Into<View<'a>>,
        scales: impl Into<View<'a>>,
        dx: impl Into<ViewMut<'a>>,
        options: NormBackward<'a>,
    ) -> Result<()> {
        self.job("rms_norm_backward", |job| {
            backward(job, [x.into(), weight.into(), scales.into()], None, dy.into(), dx.into(), options)
        })
    }

    /// As [`rms_norm_backward`](Self::rms_norm_backward), for [`layer_norm`](Self::layer_norm), which saves the
    /// [means](crate::Norm::save_means) too.
    pub fn layer_norm_backward<'a>(
        &'a self,
        x: impl Into<View<'a>>,
        dy: impl Into<Operand<'a>>,
        weight: impl Into<View<'a>>,
        (means, scales): (impl Into<View<'a>>, impl Into<View<'a>>),
        dx: impl Into<ViewMut<'a>>,
        options: NormBackward<'a>,
    ) -> Result<()> {
        self.job("layer_norm_backward", |job| {
            backward(job, [x.into(), weight.into(), scales.into()], Some(means.into()), dy.into(), dx.into(), options)
        })
    }
}

fn backward<'a>(
    job: &mut Job<'a>,
    [x, weight, scales]: [View<'a>; 3],
    means: Option<View<'a>>,
    dy: Operand<'a>,
    dx: ViewMut<'a>,
    options: NormBackward<'a>,
) -> Result<()> {
    let (x, weight, scales, means) = (job.read(x)?, job.read(weight)?, job.read(scales)?, job.read_optional(means)?);
    let (dx, dweight, dbias) =
        (job.write(dx)?, job.write_optional(options.dweight)?, job.write_optional(options.dbias)?);
    let dy = job.operand(dy, &dx)?;
    let residual = options.residual.map(|residual| job.operand(residual, &dx)).transpose()?;

    check::float("x", &x)?;
    ensure!(x.rank() > 0, "x has no axis to normalize");
    ensure!(means.is_some() || dbias.is_none(), "only layer_norm has a bias");
    let (rows, row) = x.shape().split_at(x.rank() - 1);
    check::floats("dy", &dy, x.shape())?;
    check::like("dx", &dx, &x)?;
    residual.iter().try_for_each(|residual| check::like("the residual", residual, &x))?;
    for (name, vector) in [("weight", Some(weight)), ("dweight", dweight), ("dbias", dbias)] {
        vector.iter().try_for_each(|vector| check::floats(name, vector, row))?;
    }
    check::is("scales", &scales, DType::F32, rows)?;
    means.iter().try_for_each(|means| check::is("means", means, DType::F32, rows))?;

    // SAFETY: the shapes and types are checked, the outputs came from `write`, and each input is `dx` or apart.
    unsafe {
        if x.is_empty() {
            return dweight.into_iter().chain(dbias).try_for_each(|sums| check::fill(job, 0, sums));
        }
        job.submit(NormBackwardOp { x, dy, residual, weight, means, scales, dweight, dbias, dx })
    }
}
