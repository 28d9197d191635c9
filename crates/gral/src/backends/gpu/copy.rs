//! Copies, casts and fills.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Kernel, index};

use super::elementwise::{General, GeneralOp, Source, UNUSED};
use super::layout::{ANY_RANK, Batched, Operands, WIDE_RANK};
use super::{Arg, GROUP, Queue, args, type_code};
use crate::backend::{CopyOp, DequantizeFp8Op, FillOp, Outcome, Tensor};
use crate::{DType, Result};

const QUADS: Batched = Batched::new(&index::COPY_QUADS, "copy_quads", "QUADS");
const STRIDED: Batched = Batched::new(&index::COPY_STRIDED, "copy_strided", "ITEMS");
const TRANSPOSE: Kernel = index::TRANSPOSE.kernel("transpose");

/// A smaller matrix would leave most of a tile empty, and the cache holds all of it anyway.
const SMALLEST_TILED: usize = 1024;
const ITEM_BITS: u32 = index::TRANSPOSE.number("ITEM_BITS") as u32;
/// The logarithm of a square tile's side.
const SQUARE_BITS: u32 = (ITEM_BITS + GROUP.ilog2()) / 2;
/// With more, the tiles that share the output's sectors would be too far apart in time if the input's rows came first.
const FEW_COLUMNS: usize = 768;
/// With more, the last tile down a column is a small part of all.
const FEW_ROWS: usize = 256;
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
    is_passing: u32,
}

unsafe fn transpose(queue: &Queue<'_>, piece: &Operands, axis: usize, conversion: Conversion) -> Result<Outcome> {
    let (rows, columns) = (piece.lens[0], piece.lens[axis]);
    let group = queue.group(TRANSPOSE, GROUP)?;
    if group >> ITEM_BITS == 0 {
        return Ok(Outcome::Declined);
    }
    // A sector that two tiles each write a part of costs more than one that both read, and taller tiles have fewer.
    // Where the tiles of the input's rows go one after another, the cache joins even short reads.
    let goes_across = columns < rows && columns <= FEW_COLUMNS;
    let writes_well = piece.is_aligned_along(queue, 0, axis, SECTOR_BYTES);
    let is_ragged = !writes_well || !columns.is_multiple_of(1 << SQUARE_BITS);
    let wanted_row_bits = if goes_across && is_ragged {
        SQUARE_BITS + 2 + u32::from(columns < 1 << SQUARE_BITS)
    } else if piece.sizes[0] < 4 && !writes_well && (1 << SQUARE_BITS..FEW_ROWS).contains(&rows) {
        // Small elements keep few bytes in flight, so tiles that hang far over the last row cost more than sectors.
        SQUARE_BITS - 1
    } else {
        SQUARE_BITS + u32::from(!writes_well)
    };
    let tile_bits = ITEM_BITS + group.ilog2();
    let side_bits = |len: usize, most: u32| len.next_power_of_two().ilog2().clamp(2, most);
    let most_row_bits = wanted_row_bits.min(tile_bits - 2);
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
        is_passing: (piece.sizes[1] == 4 && queue.exceeds_cache(4 * piece.count())).into(),
    };

    let mut tiles = *piece;
    (tiles.lens[0], tiles.strides[0]) =
        (rows.div_ceil(1 << row_bits), [1, x_stride, 1, 0].map(|step| step << row_bits));
    tiles.lens[axis] = columns.div_ceil(1 << column_bits);
    tiles.strides[axis] = [y_stride, 1, 0, 1].map(|step| step << column_bits);
    if goes_across {
        tiles.lens.swap(0, axis);
        tiles.strides.swap(0, axis);
    }
    let ([y, x, ..], layout) = (piece.memory, tiles.layout::<ANY_RANK>());
    let args = args![y, x, Arg::of(&tiling), Arg::of(&conversion), Arg::of(&layout)];
    // SAFETY: the tiles cover the operands, and the kernel leaves out what hangs over their edges.
    unsafe { queue.launch_flat(TRANSPOSE, tiles.count(), group, args) }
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
            // SAFETY: the piece is of the op's tensors.
            && unsafe { transpose(queue, piece, axis, conversion)? } == Outcome::Done
        {
            return Ok(Outcome::Done);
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
