//! Ops on weight matrices.

mod layout;
mod matvec;
mod product;
mod units;

use gral_kernels::{Dialect, Kernel, index};

use self::layout::{Layout, format_code};
pub(super) use self::layout::{pack_row, packed_row_bytes};
use super::{Arg, Divisor, GROUP, Launch, Queue, args};
use crate::backend::{DequantizeOp, GemmOp, Outcome, QuantMatmulOp, Tensor, Weights};
use crate::{DType, QuantFormat, Result};

const DEQUANTIZE: Kernel = index::QUANT.kernel("dequantize");
const PREPARE: Kernel = index::QUANT.kernel("quant_prepare");
const DOT: Kernel = index::QUANT.kernel("quant_dot");
const FINISH: Kernel = index::QUANT.kernel("quant_finish");

/// Up to this many tokens each make their own pass over the weights, rather than share a dequantized copy.
const DOT_TOKENS: usize = 8;
/// The most scratch memory that a panel of dequantized weights, or the product of a batch of tokens, takes.
const SCRATCH_BYTES: usize = 64 << 20;
/// The most tokens in a batch, each of which is a group of a launch.
const BATCH_TOKENS: usize = 1 << 15;
/// Items that a thread of a simple kernel takes, since starting a group for each would cost more than its work.
const ITEMS: usize = 4;

/// # Safety
///
/// As for [`Kernels::execute`](crate::backend::Kernels::execute).
pub(super) unsafe fn dequantize(queue: &Queue<'_>, op: &DequantizeOp) -> Result<Outcome> {
    // SAFETY: passed on to the caller.
    unsafe { dequantize_rows(queue, &op.weights, 0, op.indices, op.y) }
}

/// Fills `y`, which is contiguous, with the rows that `indices` name, or else with those from `first_row` on.
unsafe fn dequantize_rows(
    queue: &Queue<'_>,
    weights: &Weights,
    first_row: usize,
    indices: Option<Tensor>,
    y: Tensor,
) -> Result<Outcome> {
    let (count, octets) = (y.len() / weights.cols, weights.cols.div_ceil(8));
    let (layout, divisor) = (Layout::of(weights), Divisor::new(octets));
    let whole = weights.cols.is_multiple_of(8) && queue.is_aligned(y.memory, 16);
    let index_type = indices.map_or(DType::I32, |indices| indices.dtype);
    let args = args![
        weights.memory,
        Arg::of(&layout),
        format_code(weights.format),
        first_row,
        indices,
        index_type,
        indices.is_some(),
        count,
        Arg::of(&divisor),
        y,
        y.dtype,
        whole,
        queue.call.fault(),
    ];
    // SAFETY: the kernel checks each row's number, and writes only `y`'s elements.
    unsafe { queue.launch_each(DEQUANTIZE, threads_for(queue, count * octets), args) }
}

/// Threads for `items`: one each until the device is full.
fn threads_for(queue: &Queue<'_>, items: usize) -> usize {
    items.div_ceil(ITEMS).max(items.min(queue.limits.multiprocessors as usize * 2048))
}

/// # Safety
///
/// As for [`Kernels::execute`](crate::backend::Kernels::execute).
pub(super) unsafe fn quant_matmul(queue: &Queue<'_>, op: &QuantMatmulOp) -> Result<Outcome> {
    if let Some(args) = &product::Args::of(queue, op)
        // SAFETY: passed on to the caller.
        && unsafe { units::multiply(queue, op, args)? == Outcome::Done || matvec::matvec(queue, op, args)? == Outcome::Done }
    {
        return Ok(Outcome::Done);
    }
    let (weights, [tokens, cols]) = (&op.weights, op.x.dims());
    // A vendor's GEMM reads weights that need no dequantizing once, for any number of tokens.
    let gemm_type = gemm_type(queue, op);
    let is_direct = gemm_type != DType::F32 && format_code(weights.format) == super::type_code(gemm_type);
    let takes_gemm = tokens > DOT_TOKENS || is_direct;
    let staged_type = if takes_gemm { gemm_type } else { DType::F32 };
    let batch = (SCRATCH_BYTES / 4 / weights.rows.max(cols)).clamp(DOT_TOKENS, BATCH_TOKENS).min(tokens);
    let staged = queue.call.scratch_tensor(staged_type, &[batch, cols.next_multiple_of(8)])?;
    let product = queue.call.scratch_tensor(DType::F32, &[batch, weights.rows])?;
    let factors = queue.call.scratch_tensor(DType::F32, &[batch])?;
    let mut panel = None;

    for first in (0..tokens).step_by(batch) {
        let count = batch.min(tokens - first);
        let part = |tensor: Tensor| tensor.narrow(0, first, count);
        let (x, y, residual) = (part(op.x)?, part(op.y)?, op.residual.map(part).transpose()?);
        let (staged, product) = (staged.narrow(0, 0, count)?, product.narrow(0, 0, count)?);
        let stride = |tensor: Tensor| tensor.steps::<2>()[0];
        let width = Divisor::new(y.shape()[1]);
        let prepare = Launch::new([count as u32, 1, 1], queue.group(PREPARE, prepare_group(queue))?);
        // SAFETY: the scratch tensors hold `count` tokens each, and the rest are those tokens' rows of the op's.
        unsafe {
            let _ = queue.launch(
                PREPARE,
                &prepare,
                args![
                    x,
                    x.dtype,
                    stride(x),
                    cols,
                    op.norm,
                    op.norm.is_some(),
                    op.eps,
                    staged,
                    staged_type,
                    staged.shape()[1],
                    factors,
                ],
            )?;
            if takes_gemm {
                by_gemm(queue, weights, staged.narrow(1, 0, cols)?, product, &mut panel)?;
            } else {
                by_dots(queue, weights, staged, product)?;
            }
            let _ = queue.launch_each(
                FINISH,
                threads_for(queue, y.len()),
                args![
                    product,
                    factors,
                    count,
                    Arg::of(&width),
                    op.swiglu,
                    residual,
                    residual.is_some(),
                    residual.map_or(0, stride),
                    y,
                    y.dtype,
                    stride(y),
                ],
            )?;
        }
    }
    Ok(Outcome::Done)
}

/// A token's two passes are chains of dependent loads, which a large group keeps short.
fn prepare_group(queue: &Queue<'_>) -> u32 {
    if queue.tuned { 1024 } else { GROUP }
}

/// The type of the GEMM's inputs: 16 bits where the op allows that and the vendor's library gains by it.
fn gemm_type(queue: &Queue<'_>, op: &QuantMatmulOp) -> DType {
    let narrow = !op.precise && queue.limits.dialect != Dialect::OpenCl && queue.call.stream().blas().is_some();
    let has_bf16 = queue.limits.dialect != Dialect::Cuda || queue.limits.capability >= 80;
    match op.weights.format {
        QuantFormat::F16 if narrow => DType::F16,
        QuantFormat::F32 => DType::F32,
        // Not f16, whose range a dequantized weight may exceed.
        _ if narrow && has_bf16 => DType::BF16,
        _ => DType::F32,
    }
}

/// `product = staged · Wᵀ`, for padded f32 tokens.
unsafe fn by_dots(queue: &Queue<'_>, weights: &Weights, staged: Tensor, product: Tensor) -> Result<()> {
    let group = queue.group(DOT, GROUP)?;
    let width = (weights.cols.div_ceil(8 * ITEMS).next_power_of_two()).min(group as usize);
    let (layout, teams) = (Layout::of(weights), group as usize / width);
    let most_rows = teams * queue.limits.max_groups[0] as usize;
    for first in (0..weights.rows).step_by(most_rows) {
        let groups = most_rows.min(weights.rows - first).div_ceil(teams);
        let launch = Launch::new([groups as u32, product.shape()[0] as u32, 1], group);
        let args =
            args![weights.memory, Arg::of(&layout), format_code(weights.format), first, width as u32, staged, product];
        // SAFETY: the kernel skips rows past the last.
        let _ = unsafe { queue.launch(DOT, &launch, args)? };
    }
    Ok(())
}

/// `product = staged · Wᵀ`, through `panel` unless the weights have the tokens' type already.
unsafe fn by_gemm(
    queue: &Queue<'_>,
    weights: &Weights,
    staged: Tensor,
    product: Tensor,
    panel: &mut Option<Tensor>,
) -> Result<()> {
    let (Weights { rows, cols, .. }, dtype) = (*weights, staged.dtype);
    let multiply = |b: Tensor, c: Tensor| {
        let [a, b, c] = [staged, b.t(), c].map(|tensor| tensor.with_rank(4));
        // SAFETY: the three fit each other, and `c` is scratch memory.
        unsafe { queue.call.run(&mut GemmOp { alpha: 1.0, beta: 0.0, tf32: false, a, b, c }.into()) }
    };
    if format_code(weights.format) == super::type_code(dtype) {
        let strides = [weights.row_bytes / dtype.size(), 1];
        return multiply(Tensor::strided(weights.memory, dtype, &[rows, cols], &strides)?, product);
    }
    let panels = (rows * cols * dtype.size()).div_ceil(SCRATCH_BYTES);
    let panel_rows = rows.div_ceil(panels).next_multiple_of(8).min(rows);
    let panel = match *panel {
        Some(panel) => panel,
        None => {
            // Large panels all take a block of one size, so that the pool does not keep one for each matrix.
            let bytes = panel_rows * cols * dtype.size();
            let memory =
                queue.call.scratch(if bytes > SCRATCH_BYTES / 4 { bytes.max(SCRATCH_BYTES) } else { bytes })?;
            *panel.insert(Tensor::contiguous(memory, dtype, &[panel_rows, cols])?)
        }
    };
    for first in (0..rows).step_by(panel_rows) {
        let panel = panel.narrow(0, 0, panel_rows.min(rows - first))?;
        // SAFETY: the panel is contiguous scratch memory.
        let _ = unsafe { dequantize_rows(queue, weights, first, None, panel)? };
        multiply(panel, product.narrow(1, first, panel.shape()[0])?)?;
    }
    Ok(())
}
