//! The bias, residual and ReLU of a convolution, in one pass, for libraries that do only the sum.

use gral_kernels::families::conv::{ConvEpilogueArgs, epilogue};

use crate::Result;
use crate::backend::{Call, ConvOp, Memory, Outcome, Tensor};
use crate::backends::gpu::{Queue, params};

/// Finishes `op` from `sum`, the plain convolution, which has `y`'s type and strides and may be `y`.
///
/// # Safety
///
/// As for `Kernels::execute`.
pub(crate) unsafe fn finish(queue: &Queue<'_>, op: &ConvOp, sum: Memory) -> Result<Outcome> {
    let y = op.y;
    // SAFETY: passed on to the caller.
    let residual = unsafe { residual_like_output(queue.call, op) }?;
    let [_, channels, height, width] = y.dims();
    let pixels = if y.is_contiguous() { height * width } else { 1 };
    let aligned = [sum, y.memory].into_iter().chain(residual).all(|memory| queue.card.is_aligned(memory, 16));
    let args = params! { ConvEpilogueArgs {
        sum, bias: op.bias, residual, y, len: y.len(), pixels, channels, dtype: y.dtype, relu: op.relu, aligned,
    } };
    queue.call.note_route(epilogue::CONV_EPILOGUE.entry.label);
    // SAFETY: the three images are dense, of one length and layout, and the bias has an entry for each channel.
    unsafe { queue.launch_each(epilogue::CONV_EPILOGUE, (y.len() * y.dtype.size()).div_ceil(16), &args)? };
    Ok(Outcome::Done)
}

/// The op's residual, with the strides of its output.
///
/// # Safety
///
/// As for `Kernels::execute`.
pub(super) unsafe fn residual_like_output(call: &Call<'_>, op: &ConvOp) -> Result<Option<Memory>> {
    let Some(residual) = op.residual.filter(|residual| residual.steps::<4>() != op.y.steps()) else {
        return Ok(op.residual.map(|residual| residual.memory));
    };
    let copy = Tensor { memory: call.scratch(op.y.len() * op.y.dtype.size())?, ..op.y };
    // SAFETY: `y` has no gaps, so the scratch memory holds a tensor of its strides.
    unsafe { call.copy(residual, copy) }?;
    Ok(Some(copy.memory))
}
