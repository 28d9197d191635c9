//! Batch normalization.

use super::check;
use crate::backend::{Axis, BatchNormBackwardOp, BatchNormOp, BatchNormTrainingOp, Tensor};
use crate::error::ensure;
use crate::{DType, Operand, Result, Stream, View, ViewMut};

/// Options of [`Stream::batch_norm`] and its relatives.
#[derive(Debug)]
#[must_use]
pub struct BatchNorm<'a> {
    eps: f32,
    per_activation: bool,
    running: Option<(ViewMut<'a>, ViewMut<'a>, f32)>,
}

impl<'a> BatchNorm<'a> {
    /// `eps` is added to the variance.
    pub fn new(eps: f32) -> Self {
        Self { eps, per_activation: false, running: None }
    }

    /// Gives every value of a sample its own parameters, flat in row-major order. By default each channel has its own.
    pub fn per_activation(self, per_activation: bool) -> Self {
        Self { per_activation, ..self }
    }

    /// Updates running statistics to (1 − `momentum`) · running + `momentum` · batch, with the unbiased variance.
    /// For [`Stream::batch_norm_training`] only.
    pub fn running(self, mean: impl Into<ViewMut<'a>>, variance: impl Into<ViewMut<'a>>, momentum: f32) -> Self {
        Self { running: Some((mean.into(), variance.into(), momentum)), ..self }
    }
}

/// Checks the images and the parameters, and lays the images out around their channels.
fn channels(per_activation: bool, images: &mut [&mut Tensor], parameters: &[(&str, Tensor)]) -> Result<Axis> {
    let x = *images[0];
    check::float("x", &x)?;
    ensure!(x.rank() >= 2, "x is {x}, and must be [n, c, ..]");
    images.iter().try_for_each(|image| check::like("each tensor of x's shape", image, &x))?;
    let channels = if per_activation {
        check::around(&x, 1, x.rank())?
    } else {
        let axis = check::into_memory_order(x, images, 1)?;
        check::around(images[0], axis, axis + 1)?
    };
    parameters.iter().try_for_each(|(name, tensor)| check::is(name, tensor, DType::F32, &[channels.len]))?;
    Ok(channels)
}

impl Stream {
    /// `y = (x − mean) / √(variance + eps) · scale + bias`, for floats `[n, c, ..]` and f32 parameters.
    pub fn batch_norm<'a>(
        &'a self,
        x: impl Into<Operand<'a>>,
        (scale, bias): (impl Into<View<'a>>, impl Into<View<'a>>),
        (mean, variance): (impl Into<View<'a>>, impl Into<View<'a>>),
        y: ViewMut<'a>,
        options: BatchNorm<'a>,
    ) -> Result<()> {
        self.job("batch_norm", |job| {
            ensure!(options.running.is_none(), "only batch_norm_training updates running statistics");
            let mut y = job.write(y)?;
            let mut x = job.operand(x, &y)?;
            let (scale, bias) = (job.read(scale)?, job.read(bias)?);
            let (mean, variance) = (job.read(mean)?, job.read(variance)?);
            let parameters = [("scale", scale), ("bias", bias), ("mean", mean), ("variance", variance)];
            let channels = channels(options.per_activation, &mut [&mut x, &mut y], &parameters)?;
            let op = BatchNormOp { channels, eps: options.eps, x, scale, bias, mean, variance, y };
            // SAFETY: the shapes and types are checked, and `x` is `y` or apart from it.
            if y.is_empty() { Ok(()) } else { unsafe { job.submit(op) } }
        })
    }

    /// As [`batch_norm`](Self::batch_norm), by the batch's own mean and biased variance. It saves that mean and
    /// 1 / √(variance + eps) for the backward op. Each channel needs two values or more.
    pub fn batch_norm_training<'a>(
        &'a self,
        x: impl Into<Operand<'a>>,
        (scale, bias): (impl Into<View<'a>>, impl Into<View<'a>>),
        (saved_mean, saved_inv_std): (impl Into<ViewMut<'a>>, impl Into<ViewMut<'a>>),
        y: ViewMut<'a>,
        options: BatchNorm<'a>,
    ) -> Result<()> {
        self.job("batch_norm_training", |job| {
            let BatchNorm { eps, per_activation, running } = options;
            let mut y = job.write(y)?;
            let mut x = job.operand(x, &y)?;
            let (scale, bias) = (job.read(scale)?, job.read(bias)?);
            let (saved_mean, saved_inv_std) = (job.write(saved_mean)?, job.write(saved_inv_std)?);
            let (running_mean, running_variance, momentum) = match running {
                Some((mean, variance, momentum)) => (Some(job.write(mean)?), Some(job.write(variance)?), momentum),
                None => (None, None, 0.0),
            };
            let parameters = [
                ("scale", scale),
                ("bias", bias),
                ("saved_mean", saved_mean),
                ("saved_inv_std", saved_inv_std),
                ("the running mean", running_mean.unwrap_or(scale)),
                ("the running variance", running_variance.unwrap_or(scale)),
            ];
            let channels = channels(per_activation, &mut [&mut x, &mut y], &parameters)?;
            if y.is_empty() {
                return Ok(());
            }
            ensure!(channels.outer * channels.inner > 1, "{x} has one value a channel, and so no variance");
            // SAFETY: the shapes and types are checked, and `x` is `y` or apart from it.
            unsafe {
                job.submit(BatchNormTrainingOp {
                    channels,
                    eps,
                    momentum,
                    x,
                    scale,
                    bias,
                    running_mean,
                    running_variance,
                    saved_mean,
                    saved_inv_std,
                    y,
                })
            }
        })
    }

    /// The gradients of a [`batch_norm_training`](Self::batch_norm_training), given that of its output, `dy`.
    pub fn batch_norm_backward<'a>(
        &'a self,
        (x, dy): (View<'a>, View<'a>),
        scale: impl Into<View<'a>>,
        (saved_mean, saved_inv_std): (impl Into<View<'a>>, impl Into<View<'a>>),
        (dscale, dbias): (impl Into<ViewMut<'a>>, impl Into<ViewMut<'a>>),
        dx: ViewMut<'a>,
        options: BatchNorm<'a>,
    ) -> Result<()> {
        self.job("batch_norm_backward", |job| {
            ensure!(options.running.is_none(), "only batch_norm_training updates running statistics");
            let (mut x, mut dy, mut dx) = (job.read(x)?, job.read(dy)?, job.write(dx)?);
            let (scale, saved_mean, saved_inv_std) =
                (job.read(scale)?, job.read(saved_mean)?, job.read(saved_inv_std)?);
            let (dscale, dbias) = (job.write(dscale)?, job.write(dbias)?);
            let parameters = [
                ("scale", scale),
                ("saved_mean", saved_mean),
                ("saved_inv_std", saved_inv_std),
                ("dscale", dscale),
                ("dbias", dbias),
            ];
            let channels = channels(options.per_activation, &mut [&mut x, &mut dy, &mut dx], &parameters)?;
            // SAFETY: the shapes and types are checked, and the gradients came from `write`.
            unsafe {
                if x.is_empty() {
                    return check::fill(job, 0, dscale).and_then(|()| check::fill(job, 0, dbias));
                }
                job.submit(BatchNormBackwardOp { channels, x, dy, scale, saved_mean, saved_inv_std, dscale, dbias, dx })
            }
        })
    }
}
