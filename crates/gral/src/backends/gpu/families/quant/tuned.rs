//! The tuned products: a matrix-vector kernel for a few tokens, and tensor cores for more.

use gral_kernels::Kernel;
use gral_kernels::families::quant::*;

use super::pack::{kernel_format, planes};
use super::{MatmulRoute, stride};
use crate::Result;
use crate::backend::{QuantMatmulOp, Tensor};
use crate::backends::gpu::{Card, GROUP, Launch, Queue, params};

/// Room for the matrix-vector kernels' static shared memory.
const STATIC_SHARED_BYTES: usize = 1024;
/// For plain weights the vendor's GEMM is faster than gral's tensor cores, but only once its arithmetic takes longer
/// than reading the weights, and than the two launches around it.
const PLAIN_TOKENS: usize = 64;
const PLAIN_MULTIPLY_ADDS: usize = 1 << 31;
/// Thin groups of fewer measure slower.
const FEWEST_WARPS: usize = 4;

/// `None` where another way is faster, or unless the inputs are whole, aligned octets and the sizes fit 30 bits.
pub(super) fn choose(op: &QuantMatmulOp, card: &Card) -> Option<MatmulRoute> {
    let (weights, [tokens, cols]) = (op.weights, op.x.dims());
    let aligned = |tensor: Tensor| {
        card.is_aligned(tensor.memory, 16) && (stride(tensor) * tensor.dtype.size()).is_multiple_of(16)
    };
    let is_small = weights.rows.max(weights.row_bytes).max(tokens) < 1 << 30;
    if !(is_small && cols % 8 == 0 && aligned(op.x) && op.norm.is_none_or(aligned)) {
        return None;
    }
    on_tensor_cores(op, card).or_else(|| by_matvec(op, card))
}

fn by_matvec(op: &QuantMatmulOp, card: &Card) -> Option<MatmulRoute> {
    let (format, [tokens, cols]) = (op.weights.format, op.x.dims());
    let plain = format.block_values() == 1;
    let token_bytes = if plain { 4 * cols } else { cols + 8 * (cols / GROUP_VALUES) };
    let fits = |pass_tokens: usize| pass_tokens * token_bytes + STATIC_SHARED_BYTES <= card.max_shared_bytes;
    let (kernels, pass_tokens) =
        if tokens > 1 && fits(MATVEC_TOKENS) { (matvec::MATVEC_FEW, MATVEC_TOKENS) } else { (matvec::MATVEC_ONE, 1) };
    // A GEMM reads plain weights once, and dequantizing for it moves as many bytes as about six passes do.
    let (passes, most_passes) = (tokens.div_ceil(pass_tokens), if plain && !op.precise { 1 } else { 6 });
    let kernel = card.runs(kernels.get(kernel_format(format)))?;
    let groups = [card.multiprocessors.min(op.weights.rows.div_ceil(2) as u32), passes as u32, 1];
    let launch = Launch {
        shared_bytes: (pass_tokens * token_bytes) as u32,
        ..Launch::new(groups, card.group(MATVEC_GROUP as u32))
    };
    ((plain || !op.precise) && fits(pass_tokens) && passes <= most_passes)
        .then_some(MatmulRoute::Matvec(kernel, launch))
}

fn on_tensor_cores(op: &QuantMatmulOp, card: &Card) -> Option<MatmulRoute> {
    let (format, rows, [tokens, cols]) = (kernel_format(op.weights.format), op.weights.rows, op.x.dims());
    let is_for_gemm =
        format.bits > 8 && tokens > PLAIN_TOKENS && (rows * cols).saturating_mul(tokens) > PLAIN_MULTIPLY_ADDS;
    if op.precise || tokens <= MATVEC_TOKENS || is_for_gemm {
        return None;
    }
    let (stage, multiprocessors) = (card.runs(mma::STAGE.get(format))?, card.multiprocessors as usize);
    let route = |product, groups: usize, warps: usize, shared_bytes: usize| {
        let launch =
            Launch { shared_bytes: shared_bytes as u32, ..Launch::new([groups as u32, 1, 1], 32 * warps as u32) };
        Some(MatmulRoute::Mma { stage, product, launch })
    };

    // The thin kernels are faster where sharing out the columns keeps more of the device busy.
    let wide_tokens = MMA_TILE * WIDE_TOKEN_TILES;
    let groups = tokens.div_ceil(wide_tokens) * rows.div_ceil(2 * MMA_TILE * WIDE_TILES * WIDE_WARPS);
    if tokens > wide_tokens / 2 && (3 * groups >= 2 * multiprocessors || cols <= 3 * STEP_COLUMNS) {
        // Groups that start early go wherever there is room. Too much memory for two keeps them a multiprocessor each.
        let apart = if groups <= multiprocessors { card.max_shared_bytes / 2 + 1024 } else { 0 };
        return route(
            mma::WIDE.get(format)?,
            groups,
            WIDE_WARPS,
            apart.max(WIDE_SLOTS * WIDE_TOKEN_TILES * SLAB_BYTES),
        );
    }
    let (kernels, token_tiles, tiles, resident_warps) = match tokens.div_ceil(MMA_TILE) {
        ..=THIN_8_TOKEN_TILES => (mma::THIN_8, THIN_8_TOKEN_TILES, THIN_8_TILES, THIN_8_WARPS),
        THIN_16_TOKEN_TILES => (mma::THIN_16, THIN_16_TOKEN_TILES, THIN_16_TILES, THIN_16_WARPS),
        _ => (mma::THIN_32, THIN_32_TOKEN_TILES, THIN_32_TILES, THIN_32_WARPS),
    };
    let (pass_tokens, group_rows) = (MMA_TILE * token_tiles, 2 * MMA_TILE * tiles);
    let groups = rows.div_ceil(group_rows) * tokens.div_ceil(pass_tokens);
    // A warp's start and end cost as much as a few steps, so there are only as many as it takes to fill the device.
    let warps = (resident_warps / groups.div_ceil(multiprocessors)).clamp(FEWEST_WARPS, THIN_MOST_WARPS);
    let warps = warps.min(cols.div_ceil(STEP_COLUMNS));
    route(kernels.get(format)?, groups, warps, warps * pass_tokens * (group_rows + THIN_PADDING) * size_of::<f32>())
}

pub(super) fn matmul(op: &QuantMatmulOp) -> Matmul {
    let QuantMatmulOp { weights, x, norm, residual, y, swiglu, eps, .. } = *op;
    params! { Matmul {
        weights: weights.memory, x, norm, residual, y, layout: planes(weights.format, weights.rows, weights.cols),
        x_stride: stride(x), residual_stride: residual.map_or(0, stride), y_stride: stride(y),
        tokens: x.dims::<2>()[0] as u32, x_type: x.dtype, y_type: y.dtype, swiglu, eps, unused: 0,
    } }
}

/// Rounds the tokens into scratch memory, and multiplies them.
///
/// # Safety
///
/// As for `Planned::launch`.
pub(super) unsafe fn launch_mma(
    op: &QuantMatmulOp,
    [stage, product]: [Kernel<StageArgs>; 2],
    launch: &Launch,
    queue: &Queue<'_>,
) -> Result<()> {
    let [tokens, cols] = op.x.dims();
    let staged = queue.call.scratch(2 * tokens.next_multiple_of(MMA_TILE) * cols.next_multiple_of(STEP_COLUMNS))?;
    let args =
        params! { StageArgs { args: matmul(op), staged, factors: queue.call.scratch(tokens * size_of::<f32>())? } };
    let group =
        queue.group(stage, if tokens < queue.card.multiprocessors as usize { STAGE_GROUP as u32 } else { GROUP })?;
    // SAFETY: the inputs are aligned, the scratch memory holds whole tiles of tokens and whole steps, and the kernels
    // keep to the op's rows and columns.
    unsafe {
        queue.launch(stage, &Launch::new([tokens as u32, 1, 1], group), &args)?;
        queue.launch(product, launch, &args)
    }
}
