use gral_cuda::FloatType;

use crate::error::invalid;
use crate::{Error, ErrorKind, Result};

/// The order of a tensor's axes in memory. Shapes are always given as NCHW.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Contiguous.
    Nchw,
    /// Channels last, which the tensor cores prefer.
    Nhwc,
}

/// Which tensor of `y = conv(x, w)` is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// y, from x and w.
    Forward,
    /// The gradient of x, from w and the gradient of y.
    BackwardData,
    /// The gradient of w, from x and the gradient of y.
    BackwardFilter,
}

/// One pass of a two-dimensional cross-correlation, on packed tensors of one type and layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Convolution {
    pub(crate) pass: Pass,
    pub(crate) float: FloatType,
    pub(crate) layout: Layout,
    x: [usize; 4],
    w: [usize; 4],
    pub(crate) pads: [usize; 2],
    pub(crate) strides: [usize; 2],
    pub(crate) dilations: [usize; 2],
    pub(crate) bias: bool,
    pub(crate) residual: bool,
    pub(crate) relu: bool,
    pub(crate) tf32: bool,
    pub(crate) any_algorithm: bool,
    pub(crate) alignment: usize,
}

/// The shape of each tensor of a checked convolution.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shapes {
    pub inputs: [[usize; 4]; 2],
    pub output: [usize; 4],
    pub bias: [usize; 4],
}

impl Convolution {
    /// An image `x` of `[n, c, h, w]` under filters `w` of `[k, c / groups, r, s]`, which sets the number of groups.
    pub fn new(pass: Pass, float: FloatType, layout: Layout, x: [usize; 4], w: [usize; 4]) -> Self {
        let (pads, strides, dilations, alignment) = ([0; 2], [1; 2], [1; 2], 16);
        let (bias, residual, relu, tf32, any_algorithm) = Default::default();
        Self {
            pass,
            float,
            layout,
            x,
            w,
            pads,
            strides,
            dilations,
            bias,
            residual,
            relu,
            tf32,
            any_algorithm,
            alignment,
        }
    }

    /// Sets the zeros on each side, as `[height, width]`.
    pub fn pads(self, pads: [usize; 2]) -> Self {
        Self { pads, ..self }
    }

    /// Sets the filter's step.
    pub fn strides(self, strides: [usize; 2]) -> Self {
        Self { strides, ..self }
    }

    /// Sets the distance between the filter's taps.
    pub fn dilations(self, dilations: [usize; 2]) -> Self {
        Self { dilations, ..self }
    }

    /// Adds a bias of `[k]` to the forward pass.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Adds a tensor of y's shape to the forward pass.
    pub fn residual(self, residual: bool) -> Self {
        Self { residual, ..self }
    }

    /// Ends the forward pass with a ReLU that passes NaN on. Some of cuDNN's engines turn NaN into 0 whatever they are
    /// told, so each plan is tried once, on memory of its own.
    pub fn relu(self, relu: bool) -> Self {
        Self { relu, ..self }
    }

    /// Lets f32 inputs be rounded to TF32.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Allows algorithms whose bits differ from run to run, and Winograd and FFT, which round more and spread a NaN
    /// beyond its window.
    pub fn any_algorithm(self, any_algorithm: bool) -> Self {
        Self { any_algorithm, ..self }
    }

    /// Sets the bytes that every tensor is aligned to: a power of two. Below the default of 16, engines are slower.
    pub fn alignment(self, alignment: usize) -> Self {
        Self { alignment, ..self }
    }

    /// The shape of y, or why the convolution is not valid.
    pub fn y_shape(&self) -> Result<[usize; 4]> {
        let Self { x, w, pads, strides, dilations, .. } = *self;
        let refuse = |why: &str| Err(invalid(format!("a convolution of {x:?} with {w:?} {why}")));
        if [&x[..], &w, &strides, &dilations].iter().any(|sizes| sizes.contains(&0)) {
            return refuse("has a size, a stride or a dilation of 0");
        }
        if x[1] % w[1] != 0 || w[0] % (x[1] / w[1]) != 0 {
            return refuse("does not split its channels into equal groups");
        }
        let mut y = [x[0], w[0], 0, 0];
        for axis in 0..2 {
            let padded = pads[axis].saturating_mul(2).saturating_add(x[axis + 2]);
            let reach = (w[axis + 2] - 1).saturating_mul(dilations[axis]);
            if reach >= padded {
                return refuse("has a filter larger than its padded input");
            }
            fits_cudnn(&[padded.max(strides[axis]).max(dilations[axis])])?;
            y[axis + 2] = (padded - 1 - reach) / strides[axis] + 1;
        }
        [x, w, y].iter().try_for_each(|shape| fits_cudnn(shape)).map(|()| y)
    }

    /// Whether every tap falls on padding, so that all sums are 0.
    pub(crate) fn misses_input(&self) -> Result<bool> {
        let (Self { x, w, pads, strides, dilations, .. }, y) = (*self, self.y_shape()?);
        let reaches = |axis: usize, offset: usize| {
            let first = pads[axis].saturating_sub(offset).div_ceil(strides[axis]);
            first < y[axis + 2] && first * strides[axis] + offset < pads[axis] + x[axis + 2]
        };
        Ok((0..2).any(|axis| !(0..w[axis + 2]).any(|tap| reaches(axis, tap * dilations[axis]))))
    }

    pub(crate) fn shapes(&self) -> Result<Shapes> {
        let (x, w, y) = (self.x, self.w, self.y_shape()?);
        if self.pass != Pass::Forward && (self.bias || self.residual || self.relu) {
            return Err(invalid("only the forward pass has a bias, a residual or a ReLU".into()));
        }
        if !self.alignment.is_power_of_two() || !(self.float.size()..=256).contains(&self.alignment) {
            return Err(invalid(format!("{:?} cannot be aligned to {} bytes", self.float, self.alignment)));
        }
        let (inputs, output) = match self.pass {
            Pass::Forward => ([x, w], y),
            Pass::BackwardData => ([w, y], x),
            Pass::BackwardFilter => ([x, y], w),
        };
        Ok(Shapes { inputs, output, bias: [1, w[0], 1, 1] })
    }
}

/// Many engines index with 32 bits.
fn fits_cudnn(shape: &[usize]) -> Result<()> {
    if shape.iter().fold(1usize, |len, &size| len.saturating_mul(size)) > i32::MAX as usize {
        return Err(Error::new(ErrorKind::Unsupported, format!("the size {shape:?} is over 2³¹ − 1")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forward(x: [usize; 4], w: [usize; 4]) -> Convolution {
        Convolution::new(Pass::Forward, FloatType::F32, Layout::Nchw, x, w)
    }

    #[test]
    fn strides_may_step_over_the_whole_input() {
        let padded = forward([5, 2, 1, 9], [4, 2, 2, 4]).pads([2, 0]);
        assert_eq!([1, 2, 3].map(|stride| padded.strides([stride, 3]).misses_input().unwrap()), [false, false, true]);
    }

    #[test]
    fn output_sizes_round_down() {
        let convolution = forward([2, 6, 9, 10], [4, 3, 3, 2]).pads([1, 0]).strides([2, 3]).dilations([2, 1]);
        assert_eq!(convolution.y_shape().unwrap(), [2, 4, 4, 3]);
    }

    #[test]
    fn what_would_leave_its_tensors_is_refused() {
        let plain = forward([1, 4, 3, 3], [2, 4, 3, 3]);
        assert!(plain.shapes().is_ok());
        for wrong in [
            forward([1, 4, 2, 3], [2, 4, 3, 3]),
            forward([1, 4, 3, 3], [2, 3, 3, 3]),
            forward([1, 4, 3, 3], [3, 2, 3, 3]),
            forward([1, 4, 3, 3], [2, 0, 3, 3]),
            forward([usize::MAX, 4, 3, 3], [2, 4, 3, 3]),
            plain.dilations([1, 2]),
            plain.strides([0, 1]),
            plain.pads([usize::MAX, 0]),
            plain.alignment(2),
            Convolution { pass: Pass::BackwardData, ..plain.relu(true) },
        ] {
            assert!(wrong.shapes().is_err(), "{wrong:?}");
        }
    }
}
