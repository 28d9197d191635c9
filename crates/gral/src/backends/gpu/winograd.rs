//! 3×3 convolutions by Winograd's method, over the device's GEMM. `winograd.h` explains it.
//!
//! It rounds about ten times more than a direct sum, and spreads a NaN over a tile, so only a convolution that allows
//! a search gets it.

use bytemuck::{Pod, Zeroable};
use gral_kernels::Kernel;
use gral_kernels::index::WINOGRAD;

use super::conv_epilogue::residual_like_output;
use super::{Arg, Divisor, Queue, args};
use crate::backend::{ConvOp, Convolution, GemmOp, Outcome, Tensor};
use crate::{DType, Result};

const INPUT: Kernel = WINOGRAD.kernel("winograd_input");
const FILTER: Kernel = WINOGRAD.kernel("winograd_filter");
const OUTPUT: Kernel = WINOGRAD.kernel("winograd_output");

const TILE: usize = 4;
const PLANES: usize = 36;

/// The most scratch memory that it may take.
const MAX_SCRATCH_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tiling {
    channels: Divisor,
    tiles: Divisor,
    tiles_down: Divisor,
    tiles_across: Divisor,
    steps: [u64; 4],
    size: [i64; 2],
    corner: [i64; 2],
    channels_first: u64,
}

/// The output's tiles: down, across, and in the whole batch.
fn tiles(op: &ConvOp) -> [usize; 3] {
    let [images, _, height, width] = op.y.dims();
    let (down, across) = (height.div_ceil(TILE), width.div_ceil(TILE));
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
        Tiling {
            channels: Divisor::new(channels),
            tiles: Divisor::new(tiles),
            tiles_down: Divisor::new(down),
            tiles_across: Divisor::new(across),
            steps: image.steps().map(|step| step as u64),
            size: [height as i64, width as i64],
            corner: pads.map(|pad| -(pad as i64)),
            channels_first: channels_first.into(),
        }
    };
    let (input, output) = (tiling(&op.x, op.convolution.window.pads), tiling(&op.y, [0; 2]));

    let planes = |rows, cols| queue.call.scratch_tensor(DType::F32, &[1, PLANES, rows, cols]);
    let of_image = |channels| if channels_first { planes(channels, tiles) } else { planes(tiles, channels) };
    let (patches, taps, sums) = (of_image(channels)?, planes(filters, channels)?, of_image(filters)?);
    let (a, b) = if channels_first { (taps, patches) } else { (patches, taps.t()) };
    // The output transform would magnify TF32's rounding a hundredfold.
    let product = GemmOp { alpha: 1.0, beta: 0.0, tf32: false, a, b, c: sums };

    let (pairs, divisor) = (filters * channels, Divisor::new(channels));
    // SAFETY: each set of planes has an element for each thread of its kernel, and `Tiling` keeps them on the images.
    unsafe {
        let residual = residual_like_output(queue.call, op)?;
        let _ = queue.launch_each(FILTER, pairs, args![op.w, taps, pairs, Arg::of(&divisor), op.w.is_contiguous()])?;
        let _ = queue.launch_each(INPUT, tiles * channels, args![op.x, patches, Arg::of(&input)])?;
        queue.call.run(&mut product.into())?;
        queue.launch_each(OUTPUT, tiles * filters, args![sums, op.bias, residual, op.y, Arg::of(&output), op.relu])
    }
}
