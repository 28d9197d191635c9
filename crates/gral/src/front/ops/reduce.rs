//! Reductions, running sums and softmax.

use super::{Borrows, check};
use crate::backend::{CumsumOp, MAX_RANK, ReduceOp, SoftmaxBackwardOp, SoftmaxOp, Tensor};
use crate::error::ensure;
use crate::front::stream::Job;
use crate::{DType, Operand, Reduce, Result, Stream, View, ViewMut};

/// Options of [`Stream::softmax`], [`Stream::log_softmax`] and [`Stream::softmax_backward`].
#[derive(Debug)]
#[must_use]
pub struct Softmax<'a> {
    scale: f32,
    borrows: Borrows<'a>,
}

impl Default for Softmax<'_> {
    fn default() -> Self {
        Self { scale: 1.0, borrows: Borrows::default() }
    }
}

impl Softmax<'_> {
    /// Multiplies the input first. The default is 1.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }
}

impl Stream {
    /// Folds `axes` of `x`. `y` has the other axes, and may keep the folded ones with length 1.
    ///
    /// `y` has any float type for floats, `x`'s type for integers, and an index type for [`Reduce::ArgMax`] and
    /// [`Reduce::ArgMin`], which take one axis. Over no values the sum is 0 and the mean NaN, and the others are
    /// refused.
    pub fn reduce<'a>(
        &'a self,
        function: Reduce,
        x: impl Into<View<'a>>,
        axes: impl AsRef<[usize]>,
        y: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.job("reduce", |job| reduce(job, function, x.into(), axes.as_ref(), y.into()))
    }

    /// The running sums along `axis`, each with its own element. Floats add up in f32, and integers wrap.
    #[doc(alias = "scan", alias = "prefix_sum")]
    pub fn cumsum<'a>(&'a self, x: impl Into<Operand<'a>>, axis: usize, y: impl Into<ViewMut<'a>>) -> Result<()> {
        self.job("cumsum", |job| {
            let mut y = job.write(y)?;
            let mut x = job.operand(x, &y)?;
            check::computable("x", x.dtype)?;
            check::like("y", &y, &x)?;
            ensure!(axis < x.rank(), "{x} has no axis {axis}");
            if y.is_empty() {
                return Ok(());
            }
            let axis = check::into_memory_order(y, &mut [&mut x, &mut y], axis)?;
            let axis = check::around(&x, axis, axis + 1)?;
            // SAFETY: both have one shape and type, and `x` is `y` or apart from it.
            unsafe { job.submit(CumsumOp { axis, x, y }) }
        })
    }

    /// The softmax along `axis`, from any float type to any. A slice that is all −inf gives zeros, and a NaN spoils its
    /// slice only.
    pub fn softmax<'a>(
        &'a self,
        x: impl Into<Operand<'a>>,
        axis: usize,
        y: impl Into<ViewMut<'a>>,
        options: Softmax<'a>,
    ) -> Result<()> {
        self.job("softmax", |job| softmax(job, false, x.into(), axis, y.into(), options))
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax<'a>(
        &'a self,
        x: impl Into<Operand<'a>>,
        axis: usize,
        y: impl Into<ViewMut<'a>>,
        options: Softmax<'a>,
    ) -> Result<()> {
        self.job("log_softmax", |job| softmax(job, true, x.into(), axis, y.into(), options))
    }

    /// The gradient of [`softmax`](Self::softmax)'s input, from its output: `dx = y · (dy − Σ y · dy) · scale`.
    ///
    /// `y` and `dy` have one float type, and `dx` any.
    pub fn softmax_backward<'a>(
        &'a self,
        y: impl Into<Operand<'a>>,
        dy: impl Into<Operand<'a>>,
        axis: usize,
        dx: impl Into<ViewMut<'a>>,
        options: Softmax<'a>,
    ) -> Result<()> {
        self.job("softmax_backward", |job| softmax_backward(job, [y.into(), dy.into()], axis, dx.into(), options))
    }
}

fn reduce<'a>(job: &mut Job<'a>, function: Reduce, x: View<'a>, axes: &[usize], y: ViewMut<'a>) -> Result<()> {
    let (x, y) = (job.read(x)?, job.write(y)?);
    check::computable("x", x.dtype)?;
    let mut folded = [false; MAX_RANK];
    for &axis in axes {
        ensure!(axis < x.rank(), "{x} has no axis {axis}");
        ensure!(!std::mem::replace(&mut folded[axis], true), "axis {axis} is named twice");
    }
    let lens = || x.shape().iter().copied().zip(folded);
    let fits = y.shape().iter().copied().eq(lens().filter(|&(_, folded)| !folded).map(|(len, _)| len))
        || y.shape().iter().copied().eq(lens().map(|(len, folded)| if folded { 1 } else { len }));
    ensure!(fits, "y is {y}, which is not {x} without the axes {axes:?}");

    let (x, start) = gather_axes(x, &folded)?;
    let axis = check::around(&x, start, start + axes.len())?;
    if matches!(function, Reduce::ArgMax | Reduce::ArgMin) {
        ensure!(axes.len() == 1, "{function:?} takes one axis, not {axes:?}");
        check::index("y", &y)?;
        ensure!(y.dtype == DType::I64 || axis.len <= i32::MAX as usize, "y must be i64 for an axis of {}", axis.len);
    } else if x.dtype.is_float() {
        check::float("y", &y)?;
    } else {
        check::dtype("y", &y, x.dtype)?;
    }
    if function == Reduce::Mean {
        check::float("x", &x)?;
    }
    ensure!(axis.len > 0 || matches!(function, Reduce::Sum | Reduce::Mean), "{function:?} of no values is undefined");
    // SAFETY: `y` came from `write`, and has an element for each slice of `x`, in a type that the function gives.
    unsafe {
        match x.is_empty() {
            true => check::fill(job, if function == Reduce::Mean { f32::NAN } else { 0.0 }, y),
            false => job.submit(ReduceOp { function, axis, x, y, mixed: y.dtype.is_float() && y.dtype != x.dtype }),
        }
    }
}

/// `x` with the folded axes side by side, and where they start. They move to the end unless they are so already.
fn gather_axes(x: Tensor, folded: &[bool; MAX_RANK]) -> Result<(Tensor, usize)> {
    let count = folded.iter().filter(|&&folded| folded).count();
    let first = folded.iter().position(|&folded| folded).unwrap_or(0);
    let mut order: [usize; MAX_RANK] = std::array::from_fn(|axis| axis);
    order[..x.rank()].sort_unstable_by_key(|&axis| (folded[axis], axis));
    let moved = x.permute(&order[..x.rank()])?;
    let together = folded[first..first + count].iter().all(|&folded| folded);
    Ok(if together && (x.is_contiguous() || !moved.is_contiguous()) { (x, first) } else { (moved, x.rank() - count) })
}

fn softmax<'a>(
    job: &mut Job<'a>,
    log: bool,
    x: Operand<'a>,
    axis: usize,
    y: ViewMut<'a>,
    options: Softmax<'a>,
) -> Result<()> {
    let mut y = job.write(y)?;
    let mut x = job.operand(x, &y)?;
    check::float("x", &x)?;
    check::floats("y", &y, x.shape())?;
    ensure!(axis < x.rank(), "{x} has no axis {axis}");
    if y.is_empty() {
        return Ok(());
    }
    let axis = check::into_memory_order(y, &mut [&mut x, &mut y], axis)?;
    let axis = check::around(&x, axis, axis + 1)?;
    // SAFETY: both are floats of one shape, and `x` is `y` or apart from it.
    unsafe { job.submit(SoftmaxOp { log, scale: options.scale, axis, x, y, mixed: x.dtype != y.dtype }) }
}

fn softmax_backward<'a>(
    job: &mut Job<'a>,
    [y, dy]: [Operand<'a>; 2],
    axis: usize,
    dx: ViewMut<'a>,
    options: Softmax<'a>,
) -> Result<()> {
    let mut dx = job.write(dx)?;
    let (mut y, mut dy) = (job.operand(y, &dx)?, job.operand(dy, &dx)?);
    check::float("y", &y)?;
    check::like("dy", &dy, &y)?;
    check::floats("dx", &dx, y.shape())?;
    ensure!(axis < y.rank(), "{y} has no axis {axis}");
    if dx.is_empty() {
        return Ok(());
    }
    let axis = check::into_memory_order(dx, &mut [&mut y, &mut dy, &mut dx], axis)?;
    let axis = check::around(&y, axis, axis + 1)?;
    // SAFETY: all are floats of one shape, and each input is `dx` or apart from it.
    unsafe { job.submit(SoftmaxBackwardOp { scale: options.scale, axis, y, dy, dx }) }
}
