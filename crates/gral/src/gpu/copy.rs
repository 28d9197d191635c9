//! Copies, casts and fills.

use bytemuck::{Pod, Zeroable};
use gral_kernels::index;

use super::elementwise::{General, GeneralOp, Source, UNUSED};
use super::layout::{ANY_RANK, Batched, Operands, WIDE_RANK};
use super::{Arg, GROUP, Queue, args, type_code};
use crate::backend::{CopyOp, DequantizeFp8Op, FillOp, Outcome, Tensor};
use crate::{DType, Result};

const QUADS: Batched = Batched::new(&index::COPY_QUADS, "copy_quads", "QUADS");
const STRIDED: Batched = Batched::new(&index::COPY_STRIDED, "copy_strided", "ITEMS");
const TRANSPOSE: Batched = Batched::new(&index::TRANSPOSE, "transpose", "ITEMS");
const TRANSPOSE_TALL: Batched = Batched::new(&index::TRANSPOSE_TALL, "transpose", "ITEMS");

/// A smaller matrix would leave most of a tile empty, and the cache holds all of it anyway.
const SMALLEST_TILED: usize = 1024;
const SQUARE_SIDE: usize = 1 << index::TRANSPOSE.number("ROW_BITS");
/// The least that a GPU's cache writes to memory.
const SECTOR_BYTES: usize = 32;

/// `Conversion` of `convert.h`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Conversion {
    from: u32,
    to: u32,
    scale: f32,
}

impl Conversion {
    pub fn new(from: DType, to: DType) -> Self {
        Self { from: type_code(from), to: type_code(to), scale: 1.0 }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tiling {
    rows: u32,
    columns: u32,
    row_bits: u32,
    column_bits: u32,
    x_stride: u32,
    y_stride: u32,
}

unsafe fn transpose(queue: &Queue<'_>, piece: &Operands, axis: usize, conversion: Conversion) -> Result<Outcome> {
    let (rows, columns) = (piece.lens[0], piece.lens[axis]);
    // A sector that two tiles each write a part of costs more than one that both read, and tiles twice as tall halve
    // those. But they read runs of half the length, which for narrow elements must not start just anywhere.
    let reads_well = piece.sizes[1] == 4 || piece.is_aligned_along(queue, 1, 0, 16);
    let is_tall = rows > SQUARE_SIDE && reads_well && !piece.is_aligned_along(queue, 0, axis, SECTOR_BYTES);
    let Batched { kernel, items } = if is_tall { TRANSPOSE_TALL } else { TRANSPOSE };
    let group = queue.group(kernel, GROUP)?;
    let tile_bits = (items * group as usize).ilog2();
    let side_bits = |len: usize, most: u32| len.next_power_of_two().ilog2().clamp(2, most);
    let most_row_bits = (tile_bits / 2 + u32::from(is_tall)).min(tile_bits - 2);
    let column_bits = side_bits(columns, tile_bits - side_bits(rows, most_row_bits));
    let row_bits = tile_bits - column_bits;
    let (x_stride, y_stride) = (piece.strides[0][1], piece.strides[axis][0]);
    let [rows_32, columns_32, x_stride_32, y_stride_32] = [rows, columns, x_stride, y_stride].map(|value| value as u32);
    let tiling = Tiling {
        rows: rows_32,
        columns: columns_32,
        row_bits,
        column_bits,
        x_stride: x_stride_32,
        y_stride: y_stride_32,
    };

    let mut tiles = *piece;
    (tiles.lens[0], tiles.strides[0]) =
        (rows.div_ceil(1 << row_bits), [1, x_stride, 1, 0].map(|step| step << row_bits));
    tiles.lens[axis] = columns.div_ceil(1 << column_bits);
    tiles.strides[axis] = [y_stride, 1, 0, 1].map(|step| step << column_bits);
    let ([y, x, ..], layout) = (piece.memory, tiles.layout::<ANY_RANK>());
    let args = args![y, x, Arg::of(&tiling), Arg::of(&conversion), Arg::of(&layout)];
    // SAFETY: the tiles cover the operands, and the kernel leaves out what hangs over their edges.
    unsafe { queue.launch_flat(kernel, tiles.count(), group, args) }
}

/// For elements of up to 4 bytes. Without `x`, `y` is filled with the 8 bytes of `pattern`, repeated.
unsafe fn convert(
    queue: &Queue<'_>,
    x: Option<&Tensor>,
    pattern: u64,
    conversion: Conversion,
    y: &Tensor,
) -> Result<Outcome> {
    let (lanes, of_quads) = if conversion.from == conversion.to {
        (16 / y.dtype.size(), Conversion::new(DType::F32, DType::F32))
    } else {
        (4, conversion)
    };
    let in_quads = |runs: &Operands| {
        let ([y, x, ..], layout) = (runs.memory, runs.layout::<WIDE_RANK>());
        // SAFETY: the layout reaches exactly the operands' elements, in runs that were checked to be aligned.
        unsafe { QUADS.launch(queue, runs.count(), args![y, x, pattern, Arg::of(&of_quads), Arg::of(&layout)]) }
    };
    let strided = |piece: &Operands| {
        if let Some(axis) = piece.transposed_axis(1)
            && piece.lens[0] * piece.lens[axis] >= SMALLEST_TILED
        {
            // SAFETY: the piece is of the op's tensors.
            return unsafe { transpose(queue, piece, axis, conversion) };
        }
        let ([y, x, ..], layout) = (piece.memory, piece.layout::<ANY_RANK>());
        // SAFETY: the layout reaches exactly the operands' elements.
        unsafe { STRIDED.launch(queue, piece.count(), args![y, x, pattern, Arg::of(&conversion), Arg::of(&layout)]) }
    };
    Operands::new(y, [x, None, None]).split(queue, (lanes, false), &in_quads, &strided)
}

pub(super) unsafe fn copy(queue: &Queue<'_>, CopyOp { x, y }: &CopyOp) -> Result<Outcome> {
    let general = |code| GeneralOp::new(code, [Source::Tensor(x), UNUSED], y.dtype);
    // SAFETY: the tensors are the op's.
    unsafe {
        match (x.dtype, y.dtype) {
            (DType::I64, DType::I64) => general(General::Copy).launch(queue, y),
            (from, to) if from == to || from.is_float() && to.is_float() => {
                convert(queue, Some(x), 0, Conversion::new(from, to), y)
            }
            _ => general(General::Cast).launch(queue, y),
        }
    }
}

pub(super) unsafe fn fill(queue: &Queue<'_>, FillOp { value, y }: &FillOp) -> Result<Outcome> {
    if y.dtype == DType::I64 {
        // SAFETY: the tensor is the op's.
        return unsafe { GeneralOp::new(General::Copy, [Source::Number(*value), UNUSED], y.dtype).launch(queue, y) };
    }
    let pattern = value.to_bits(y.dtype) * (u64::MAX / (u64::MAX >> (64 - 8 * y.dtype.size())));
    // SAFETY: the tensor is the op's.
    unsafe { convert(queue, None, pattern, Conversion::new(y.dtype, y.dtype), y) }
}

pub(super) unsafe fn dequantize_fp8(queue: &Queue<'_>, op: &DequantizeFp8Op) -> Result<Outcome> {
    let conversion = Conversion { scale: op.scale, ..Conversion::new(DType::U8, op.y.dtype) };
    // SAFETY: the tensors are the op's.
    unsafe { convert(queue, Some(&op.x), 0, conversion, &op.y) }
}
