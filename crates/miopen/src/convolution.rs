use gral_hip::FloatType;

use crate::descriptor::Descriptor;
use crate::error::{call, ints};
use crate::sys::{self, miopenConvolutionAttrib_t as Attribute, miopenConvolutionMode_t};
use crate::tensor::places;
use crate::{Error, Layout, Result, Tensor};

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
    layout: Layout,
    x: [usize; 4],
    w: [usize; 4],
    pads: [usize; 2],
    strides: [usize; 2],
    dilations: [usize; 2],
    transposed: Option<Transposed>,
    pub(crate) any_algorithm: bool,
    pub(crate) naive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Transposed {
    groups: usize,
    output_pads: [usize; 2],
}

/// A convolution as MIOpen takes it.
#[derive(Debug)]
pub(crate) struct Descriptors {
    pub convolution: Descriptor<sys::miopenConvolutionDescriptor>,
    /// x, w and y.
    pub tensors: [Descriptor<sys::miopenTensorDescriptor>; 3],
}

impl Descriptors {
    /// The convolution's, then those of x, w and y.
    pub fn raw(&self) -> (sys::miopenConvolutionDescriptor_t, [sys::miopenTensorDescriptor_t; 3]) {
        (self.convolution.raw(), self.tensors.each_ref().map(Descriptor::raw))
    }
}

impl Convolution {
    /// An image `x` of `[n, c, h, w]` under filters `w` of `[k, c / groups, r, s]`, which sets the number of groups.
    pub fn new(pass: Pass, float: FloatType, layout: Layout, x: [usize; 4], w: [usize; 4]) -> Self {
        let (pads, strides, dilations) = ([0; 2], [1; 2], [1; 2]);
        Self {
            pass,
            float,
            layout,
            x,
            w,
            pads,
            strides,
            dilations,
            transposed: None,
            any_algorithm: false,
            naive: true,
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

    /// Makes it a transposed convolution, whose filters are `[c, k / groups, r, s]`. `output_pads`, each below its
    /// stride, are rows and columns added at the far sides of y.
    pub fn transposed(self, groups: usize, output_pads: [usize; 2]) -> Self {
        Self { transposed: Some(Transposed { groups, output_pads }), ..self }
    }

    /// Allows algorithms whose bits differ from run to run, and Winograd and FFT, which round more and spread a NaN
    /// beyond its window.
    pub fn any_algorithm(self, any_algorithm: bool) -> Self {
        Self { any_algorithm, ..self }
    }

    /// Whether a plan may be of MIOpen's naive kernel, as by default. That serves every convolution, hundreds of times
    /// more slowly than the others, and is the only deterministic one for NHWC.
    pub fn naive(self, naive: bool) -> Self {
        Self { naive, ..self }
    }

    /// The shape of y, or why the convolution is not valid.
    pub fn y_shape(&self) -> Result<[usize; 4]> {
        self.tensors().map(|[_, _, y]| y.shape)
    }

    /// The shape of y as MIOpen itself works it out, after the checks of [`y_shape`](Self::y_shape). It needs no GPU.
    #[doc(hidden)]
    pub fn y_shape_by_miopen(&self) -> Result<[usize; 4]> {
        let descriptors = self.describe()?;
        let ((convolution, [x, w, _]), mut shape) = (descriptors.raw(), [0; 4]);
        let [n, c, p, q] = &mut shape;
        // SAFETY: the descriptors are alive, and the call only stores four integers.
        unsafe { call!(miopenGetConvolutionForwardOutputDim(convolution, x, w, n, c, p, q)) }?;
        Ok(shape.map(|size| size as usize))
    }

    fn groups(&self) -> usize {
        self.transposed.map_or_else(|| self.x[1] / self.w[1], |transposed| transposed.groups)
    }

    /// x, w and y.
    pub(crate) fn tensors(&self) -> Result<[Tensor; 3]> {
        let Self { layout, x, w, pads, strides, dilations, .. } = *self;
        let tensors = [Tensor::new(layout, x)?, Tensor::new(layout, w)?];
        let refuse = |why: &str| Error::invalid(format!("a convolution of {x:?} with {w:?} {why}"));
        let groups = self.groups();
        let channels_fit = if self.transposed.is_some() { x[1] == w[0] } else { x[1] == groups * w[1] };
        if !channels_fit || w[0].checked_rem(groups) != Some(0) {
            return Err(refuse("does not split its channels into equal groups"));
        }
        ints([pads[0], pads[1], strides[0], strides[1], dilations[0], dilations[1]])?;
        let side = |axis: usize| {
            let (len, window, pad, stride, dilation) =
                (x[axis + 2], w[axis + 2], pads[axis], strides[axis], dilations[axis]);
            let Some(Transposed { output_pads, .. }) = self.transposed else {
                return places(len, pad, window, stride, dilation);
            };
            // Each factor is below 2³¹.
            let padded = ((len - 1) as u64 * stride as u64 + (window - 1) as u64 * dilation as u64).try_into().ok()?;
            let side = usize::checked_add(padded, output_pads[axis])?.checked_add(1)?.checked_sub(2 * pad)?;
            (side > 0 && places(side, pad, window, stride, dilation)? == len).then_some(side)
        };
        let (p, q) =
            side(0).zip(side(1)).ok_or_else(|| refuse("has no output with its pads, strides and dilations"))?;
        let channels = if self.transposed.is_some() { w[1] * groups } else { w[0] };
        Ok([tensors[0], tensors[1], Tensor::new(layout, [x[0], channels, p, q])?])
    }

    pub(crate) fn describe(&self) -> Result<Descriptors> {
        let [x, w, y] = self.tensors()?.map(|tensor| tensor.describe(self.float));
        let ([pad_h, pad_w], [stride_h, stride_w]) = (ints(self.pads)?, ints(self.strides)?);
        let ([dilation_h, dilation_w], [groups]) = (ints(self.dilations)?, ints([self.groups()])?);
        let mode = match self.transposed {
            Some(_) => miopenConvolutionMode_t::miopenTranspose,
            None => miopenConvolutionMode_t::miopenConvolution,
        };
        // SAFETY: the descriptor is new. The first call resets the groups and the attributes, so it comes first.
        let set_up = |raw| unsafe {
            call!(miopenInitConvolutionDescriptor(
                raw, mode, pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w
            ))?;
            call!(miopenSetConvolutionGroupCount(raw, groups))?;
            if let Some(Transposed { output_pads, .. }) = self.transposed {
                let [rows, columns] = ints(output_pads)?;
                call!(miopenSetTransposeConvOutputPadding(raw, rows, columns))?;
            }
            // Otherwise the backward passes on gfx90a round f16 inputs to another format.
            call!(miopenSetConvolutionAttribute(raw, Attribute::MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL, 0))?;
            let deterministic = (!self.any_algorithm).into();
            call!(miopenSetConvolutionAttribute(raw, Attribute::MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC, deterministic))
        };
        let (create, destroy) = (sys::miopenCreateConvolutionDescriptor, sys::miopenDestroyConvolutionDescriptor);
        // SAFETY: the two functions are a pair.
        Ok(Descriptors { convolution: unsafe { Descriptor::new(create, destroy, set_up) }?, tensors: [x?, w?, y?] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forward(x: [usize; 4], w: [usize; 4]) -> Convolution {
        Convolution::new(Pass::Forward, FloatType::F32, Layout::Nchw, x, w)
    }

    #[test]
    fn what_would_leave_its_tensors_is_refused() {
        let (plain, transposed) = (forward([1, 4, 3, 3], [2, 4, 3, 3]), forward([1, 4, 3, 3], [4, 5, 3, 3]));
        assert_eq!(plain.y_shape().unwrap(), [1, 2, 1, 1]);
        assert_eq!(transposed.strides([2, 2]).transposed(2, [1, 0]).y_shape().unwrap(), [1, 10, 8, 7]);
        for wrong in [
            // MIOpen accepts this one, and gives it a 1 by 1 output.
            forward([1, 4, 2, 2], [2, 4, 3, 3]),
            forward([1, 4, 3, 3], [2, 3, 3, 3]),
            forward([1, 4, 3, 3], [2, 8, 3, 3]),
            forward([1, 4, 3, 3], [3, 2, 3, 3]),
            forward([1, 4, 3, 3], [2, 0, 3, 3]),
            forward([usize::MAX, 4, 3, 3], [2, 4, 3, 3]),
            plain.dilations([1, 2]),
            plain.dilations([1, 0]),
            plain.strides([0, 1]),
            plain.pads([usize::MAX, 0]),
            plain.transposed(1, [0, 0]),
            transposed.transposed(0, [0, 0]),
            transposed.transposed(3, [0, 0]),
            transposed.transposed(1, [1, 0]),
            transposed.transposed(1, [usize::MAX, 0]),
            transposed.transposed(1, [0, 0]).pads([3, 0]),
        ] {
            assert!(wrong.y_shape().is_err(), "{wrong:?}");
        }
    }
}
