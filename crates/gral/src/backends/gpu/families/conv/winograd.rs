//! 3×3 convolutions by Winograd's method, over the device's GEMM. `winograd.h` explains it.
//!
//! It rounds about ten times more than a direct sum, and spreads a NaN over a tile, so only a convolution that allows
//! a search gets it.

use gral_kernels::families::conv::winograd::{WINOGRAD_FILTER, WINOGRAD_INPUT, WINOGRAD_OUTPUT};
use gral_kernels::families::conv::*;

use super::conv_epilogue::residual_like_output;
use crate::backend::{ConvOp, Convolution, GemmOp, Outcome, Tensor};
use crate::backends::gpu::{Queue, params};
use crate::{DType, Result};

/// The most scratch memory that it may take.
const MAX_SCRATCH_BYTES: usize = 1 << 30;

/// The output's tiles: down, across, and in the whole batch.
fn tiles(op: &ConvOp) -> [usize; 3] {
    let [images, _, height, width] = op.y.dims();
    let (down, across) = (height.div_ceil(TILE_SIDE), width.div_ceil(TILE_SIDE));
    [down, across, images * down * across]
}

/// Whether the method can do `op`, and is allowed to.
pub(crate) fn applies(op: &ConvOp) -> bool {
    let Convolution { window, groups, search, .. } = op.convolution;
    let [filters, channels, _, _] = op.w.dims();
    let plane_len = tiles(op)[2].saturating_mul(filters + channels).saturating_add(filters * channels);
    search
        && (op.y.dtype, groups) == (DType::F32, 1)
        && (window.size, window.strides, window.dilations) == ([3; 2], [1; 2], [1; 2])
        && plane_len <= MAX_SCRATCH_BYTES / PLANES / size_of::<f32>()
}

/// Whether it is likely to beat the direct kernel: the products that it saves must outweigh the transforms.
pub(super) fn pays(op: &ConvOp) -> bool {
    let [filters, channels, _, _] = op.w.dims();
    applies(op) && filters.min(channels) >= 32 && tiles(op)[2] >= 32
}

/// # Safety
///
/// As for `Kernels::execute`, and the method [`applies`].
pub(crate) unsafe fn forward(queue: &Queue<'_>, op: &ConvOp) -> Result<Outcome> {
    let ([filters, channels, _, _], [down, across, tiles]) = (op.w.dims(), tiles(op));
    // Neighbouring threads take neighbouring elements of the output, which sets the order in the planes too.
    let channels_first = !op.y.is_channels_last();
    let tiling = |image: &Tensor, pads: [usize; 2]| {
        let [_, channels, height, width] = image.dims();
        let [top, left] = pads.map(|pad| -(pad as i64));
        params! { Tiling {
            channels, tiles, tiles_down: down, tiles_across: across, steps: image.steps::<4>().map(|step| step as u64),
            height, width, top, left, channels_first: u64::from(channels_first),
        } }
    };
    let (input, output) = (tiling(&op.x, op.convolution.window.pads), tiling(&op.y, [0; 2]));

    let planes = |rows, cols| queue.call.scratch_tensor(DType::F32, &[1, PLANES, rows, cols]);
    let of_image = |channels| if channels_first { planes(channels, tiles) } else { planes(tiles, channels) };
    let (patches, taps, sums) = (of_image(channels)?, planes(filters, channels)?, of_image(filters)?);
    let (a, b) = if channels_first { (taps, patches) } else { (patches, taps.t()) };
    // The output transform would magnify TF32's rounding a hundredfold.
    let product = GemmOp::plain([a, b, sums]);

    let (ConvOp { x, w, y, bias, relu, .. }, count) = (*op, filters * channels);
    queue.call.note_route(WINOGRAD_INPUT.entry.label);
    // SAFETY: each set of planes has an element for each thread of its kernel, and `Tiling` keeps them on the images.
    unsafe {
        let residual = residual_like_output(queue.call, op)?;
        let args =
            params! { WinogradFilterArgs { w, planes: taps, count, channels, channels_first: w.is_contiguous() } };
        queue.launch_each(WINOGRAD_FILTER, count, &args)?;
        queue.launch_each(
            WINOGRAD_INPUT,
            tiles * channels,
            &params! { WinogradInputArgs { x, planes: patches, plan: input } },
        )?;
        queue.call.run(&mut product.into())?;
        let args = params! { WinogradOutputArgs { planes: sums, bias, residual, y, plan: output, relu } };
        queue.launch_each(WINOGRAD_OUTPUT, tiles * filters, &args).map(|()| Outcome::Done)
    }
}
