//! A convolution's tensors, brought to the one packed layout that cuDNN and MIOpen take.

use crate::Result;
use crate::backend::{Call, Convolution, Op, Tensor};

/// A convolution of any pass.
#[derive(Clone, Copy)]
pub(crate) struct Staging {
    pub options: Convolution,
    /// The shapes of the image and of the filters.
    pub shapes: [[usize; 4]; 2],
    /// Whether the library gets NHWC.
    pub channels_last: bool,
    /// In the order x, w, y, without the one that is computed.
    pub inputs: [Tensor; 2],
    pub output: Tensor,
}

impl Staging {
    /// `None` if `op` is no convolution, or is depthwise. gral's own kernels serve those. cuDNN's fast engine for them
    /// must be compiled first, and its next is 30 times slower. It also sums their filter's gradient in 16 bits, with no
    /// note that says so.
    pub fn new(op: &Op) -> Option<Self> {
        let (options, [x, w, y], inputs, output) = match op {
            Op::Conv(op) => (op.convolution, [op.x, op.w, op.y], [op.x, op.w], op.y),
            Op::ConvBackwardData(op) => (op.convolution, [op.dx, op.w, op.dy], [op.w, op.dy], op.dx),
            Op::ConvBackwardFilter(op) => (op.convolution, [op.x, op.dw, op.dy], [op.x, op.dy], op.dw),
            _ => return None,
        };
        if options.groups > 1 && w.shape()[1] == 1 {
            return None;
        }
        // The library gets one layout for all three: that of the first which is not both.
        let decided = [y, x, w].into_iter().find(|tensor| tensor.is_contiguous() != tensor.is_channels_last());
        let channels_last = decided.is_some_and(|tensor| tensor.is_channels_last());
        Some(Self { options, shapes: [x.dims(), w.dims()], channels_last, inputs, output })
    }

    /// Where the library should write: the output, if it fits and may be overwritten, and otherwise scratch memory.
    pub fn target(&self, overwritable: bool, call: &Call<'_>) -> Result<Tensor> {
        if overwritable && self.fits(&self.output) { Ok(self.output) } else { self.stand_in(&self.output, call) }
    }

    /// Whether the library can take `tensor` where it lies. Its kernels for unaligned memory are few and slow.
    fn fits(&self, tensor: &Tensor) -> bool {
        let nhwc = self.channels_last && tensor.rank() == 4;
        tensor.memory.address().is_multiple_of(16)
            && if nhwc { tensor.is_channels_last() } else { tensor.is_contiguous() }
    }

    /// Scratch memory that fits, for a tensor like `like`.
    fn stand_in(&self, like: &Tensor, call: &Call<'_>) -> Result<Tensor> {
        match (self.channels_last, like.shape()) {
            (true, &[n, c, h, w]) => call.scratch_tensor(like.dtype, &[n, h, w, c])?.permute(&[0, 3, 1, 2]),
            _ => call.scratch_tensor(like.dtype, like.shape()),
        }
    }

    /// The address of `input`, or of a copy if it does not fit or is about to be overwritten.
    ///
    /// # Safety
    ///
    /// As for [`Call::copy`].
    pub unsafe fn input(&self, input: Tensor, call: &Call<'_>) -> Result<u64> {
        if self.fits(&input) && input.memory != self.output.memory {
            return Ok(input.memory.address());
        }
        let copy = self.stand_in(&input, call)?;
        // SAFETY: the caller vouches for the input, and the copy is new.
        unsafe { call.copy(input, copy) }?;
        Ok(copy.memory.address())
    }
}
