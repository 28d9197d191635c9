//! Convolution and pooling. Images are indexed NCHW, and strides may lay them out as NHWC.

use super::{Borrows, check};
use crate::backend::{
    ConvBackwardDataOp, ConvBackwardFilterOp, ConvOp, Convolution, PoolBackwardOp, PoolOp, Tensor, Window,
};
use crate::error::ensure;
use crate::{Operand, PoolMode, Result, Stream, View, ViewMut};

impl Window {
    /// The height and width that the window makes of an image.
    fn output(&self, image: [usize; 2]) -> Result<[usize; 2]> {
        let Self { size, pads, strides, dilations } = *self;
        ensure!(![size, strides, dilations].as_flattened().contains(&0), "{self:?} has a size or a step of 0");
        let side = |i: usize| {
            let padded = image[i].saturating_add(pads[i].saturating_mul(2));
            let reach = (size[i] - 1).saturating_mul(dilations[i]).saturating_add(1);
            ensure!(padded.max(strides[i]).max(dilations[i]) < 1 << 31, "{self:?} over {image:?} is too large");
            ensure!(reach <= padded, "{self:?} is larger than the padded input, which is {image:?} before padding");
            Ok((padded - reach) / strides[i] + 1)
        };
        Ok([side(0)?, side(1)?])
    }
}

/// The geometry and options of [`Stream::conv`] and its gradients. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv<'a> {
    convolution: Convolution,
    bias: Option<View<'a>>,
    residual: Option<Operand<'a>>,
    relu: bool,
}

impl Default for Conv<'_> {
    fn default() -> Self {
        let window = Window { size: [1, 1], pads: [0, 0], strides: [1, 1], dilations: [1, 1] };
        let convolution = Convolution { window, groups: 1, tf32: false, search: false };
        Self { convolution, bias: None, residual: None, relu: false }
    }
}

impl<'a> Conv<'a> {
    /// Zeros added on both sides. The default is none.
    pub fn pads(mut self, pads: [usize; 2]) -> Self {
        self.convolution.window.pads = pads;
        self
    }

    /// The filter's step. The default is 1.
    pub fn strides(mut self, strides: [usize; 2]) -> Self {
        self.convolution.window.strides = strides;
        self
    }

    /// The distance between the filter's taps. The default is 1.
    pub fn dilations(mut self, dilations: [usize; 2]) -> Self {
        self.convolution.window.dilations = dilations;
        self
    }

    /// Splits the channels into groups that are convolved apart. The default is 1.
    pub fn groups(mut self, groups: usize) -> Self {
        self.convolution.groups = groups;
        self
    }

    /// Lets a device that has TF32 round f32 inputs to it, which is faster and keeps 11 bits. The default is not to.
    pub fn tf32(mut self, tf32: bool) -> Self {
        self.convolution.tf32 = tf32;
        self
    }

    /// Lets the first call of each shape time the vendor's algorithms and keep the fastest. The bits of the result may
    /// then differ between runs. The default is not to.
    pub fn search(mut self, search: bool) -> Self {
        self.convolution.search = search;
        self
    }

    /// Adds one value for each output channel. Forward only.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Adds a tensor of the output's shape. Forward only.
    pub fn residual(self, residual: impl Into<Operand<'a>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// Ends with a ReLU, after the bias and the residual. Forward only.
    pub fn relu(self, relu: bool) -> Self {
        Self { relu, ..self }
    }

    /// The shape that an input `[n, c, h, w]` and a filter `[k, c / groups, r, s]` give.
    pub fn output_shape(&self, input: [usize; 4], filter: [usize; 4]) -> Result<[usize; 4]> {
        let ([n, c, h, w], [k, group_channels, r, s]) = (input, filter);
        let Convolution { window, groups, .. } = self.convolution;
        ensure!(groups > 0 && k.is_multiple_of(groups), "{k} filters do not split into {groups} groups");
        let fits = group_channels > 0 && group_channels.checked_mul(groups) == Some(c);
        ensure!(fits, "the input {input:?} does not have the channels of {groups} group(s) of the filter {filter:?}");
        let [p, q] = Window { size: [r, s], ..window }.output([h, w])?;
        Ok([n, k, p, q])
    }

    /// Checks the three tensors of any of the ops, by their roles in the forward one.
    fn resolve(&self, x: &Tensor, w: &Tensor, y: &Tensor) -> Result<Convolution> {
        let input = check::dims("the input", x, "[n, c, h, w]")?;
        let filter = check::dims("the filter", w, "[k, c / groups, r, s]")?;
        check::float("the input", x)?;
        check::dtype("the filter", w, x.dtype)?;
        check::is("the output", y, x.dtype, &self.output_shape(input, filter)?)?;
        ensure!(!x.is_empty() || y.is_empty(), "the input is {x}, with no pixels");
        Ok(Convolution { window: Window { size: w.dims(), ..self.convolution.window }, ..self.convolution })
    }

    fn resolve_backward(&self, x: &Tensor, w: &Tensor, y: &Tensor) -> Result<Convolution> {
        ensure!(self.bias.is_none() && self.residual.is_none() && !self.relu, "it takes no bias, residual or ReLU");
        self.resolve(x, w, y)
    }
}

/// The geometry of [`Stream::pool`] and its gradient. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pool<'a> {
    mode: PoolMode,
    window: Window,
    borrows: Borrows<'a>,
}

impl Pool<'_> {
    /// Windows of `size`, side by side, with no padding.
    pub fn new(mode: PoolMode, size: [usize; 2]) -> Self {
        let window = Window { size, pads: [0, 0], strides: size, dilations: [1, 1] };
        Self { mode, window, borrows: Borrows::default() }
    }

    /// Padding on both sides: at most half the window.
    pub fn pads(self, pads: [usize; 2]) -> Self {
        Self { window: Window { pads, ..self.window }, ..self }
    }

    /// The window's step. The default is its size.
    pub fn strides(self, strides: [usize; 2]) -> Self {
        Self { window: Window { strides, ..self.window }, ..self }
    }

    /// The shape that an input `[n, c, h, w]` gives.
    pub fn output_shape(&self, [n, c, h, w]: [usize; 4]) -> Result<[usize; 4]> {
        let Window { size, pads, .. } = self.window;
        ensure!(pads[0] <= size[0] / 2 && pads[1] <= size[1] / 2, "pads {pads:?} are over half the window {size:?}");
        ensure!(h > 0 && w > 0, "the input has no pixels");
        let [p, q] = self.window.output([h, w])?;
        Ok([n, c, p, q])
    }

    fn check(&self, x: &Tensor, y: &Tensor) -> Result<()> {
        check::float("x", x)?;
        check::is("y", y, x.dtype, &self.output_shape(check::dims("x", x, "[n, c, h, w]")?)?)
    }
}

impl Stream {
    /// The cross-correlation of `x` `[n, c, h, w]` with `w` `[k, c / groups, r, s]`, in one float type.
    ///
    /// For NHWC data, pass `buffer.view([n, h, w, c])?.permute([0, 3, 1, 2])?`.
    pub fn conv<'a>(&'a self, x: View<'a>, w: View<'a>, y: ViewMut<'a>, options: Conv<'a>) -> Result<()> {
        self.job("conv", |job| {
            let (x, w, y) = (job.read(x)?, job.read(w)?, job.write(y)?);
            let convolution = options.resolve(&x, &w, &y)?;
            let bias = job.read_optional(options.bias)?;
            let residual = options.residual.map(|residual| job.operand(residual, &y)).transpose()?;
            bias.as_ref().map_or(Ok(()), |bias| check::is("bias", bias, y.dtype, &y.shape()[1..2]))?;
            residual.as_ref().map_or(Ok(()), |residual| check::like("the residual", residual, &y))?;
            let op = ConvOp { convolution, relu: options.relu, x, w, bias, residual, y };
            // SAFETY: the shapes and types are checked, and the residual is `y` or apart from it.
            if y.is_empty() { Ok(()) } else { unsafe { job.submit(op) } }
        })
    }

    /// The gradient `dx` of a [`conv`](Self::conv)'s input, given that of its output. It is also transposed convolution.
    pub fn conv_backward_data<'a>(
        &'a self,
        w: View<'a>,
        dy: View<'a>,
        dx: ViewMut<'a>,
        options: Conv<'a>,
    ) -> Result<()> {
        self.job("conv_backward_data", |job| {
            let (w, dy, dx) = (job.read(w)?, job.read(dy)?, job.write(dx)?);
            let op = ConvBackwardDataOp { convolution: options.resolve_backward(&dx, &w, &dy)?, w, dy, dx };
            // SAFETY: the shapes and types are checked.
            unsafe { if dy.is_empty() { check::fill(job, 0, dx) } else { job.submit(op) } }
        })
    }

    /// The gradient `dw` of a [`conv`](Self::conv)'s filter, given that of its output.
    pub fn conv_backward_filter<'a>(
        &'a self,
        x: View<'a>,
        dy: View<'a>,
        dw: ViewMut<'a>,
        options: Conv<'a>,
    ) -> Result<()> {
        self.job("conv_backward_filter", |job| {
            let (x, dy, dw) = (job.read(x)?, job.read(dy)?, job.write(dw)?);
            let op = ConvBackwardFilterOp { convolution: options.resolve_backward(&x, &dw, &dy)?, x, dy, dw };
            // SAFETY: the shapes and types are checked.
            unsafe { if dy.is_empty() { check::fill(job, 0, dw) } else { job.submit(op) } }
        })
    }

    /// Pools each channel of `x` `[n, c, h, w]`, in one float type.
    pub fn pool<'a>(&'a self, x: View<'a>, y: ViewMut<'a>, options: Pool<'a>) -> Result<()> {
        self.job("pool", |job| {
            let (x, y) = (job.read(x)?, job.write(y)?);
            options.check(&x, &y)?;
            let Pool { mode, window, .. } = options;
            // SAFETY: the shapes and types are checked.
            if y.is_empty() { Ok(()) } else { unsafe { job.submit(PoolOp { mode, window, x, y }) } }
        })
    }

    /// The gradient `dx` of a [`pool`](Self::pool) that made `y` from `x`, given that of `y`.
    pub fn pool_backward<'a>(
        &'a self,
        x: View<'a>,
        y: View<'a>,
        dy: View<'a>,
        dx: ViewMut<'a>,
        options: Pool<'a>,
    ) -> Result<()> {
        self.job("pool_backward", |job| {
            let (x, y, dy, dx) = (job.read(x)?, job.read(y)?, job.read(dy)?, job.write(dx)?);
            options.check(&x, &y)?;
            check::like("dy", &dy, &y)?;
            check::like("dx", &dx, &x)?;
            let Pool { mode, window, .. } = options;
            // SAFETY: the shapes and types are checked.
            if y.is_empty() { Ok(()) } else { unsafe { job.submit(PoolBackwardOp { mode, window, x, y, dy, dx }) } }
        })
    }
}
