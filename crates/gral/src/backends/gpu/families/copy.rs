//! Copies, casts and fills.

use gral_kernels::Entry;
use gral_kernels::families::copy::*;
use gral_kernels::shared::Conversion;

use crate::backend::{CopyOp, DequantizeFp8Op, FillOp, Tensor};
use crate::backends::gpu::tiling::operands::{Operands, Runs};
use crate::backends::gpu::{Card, GROUP, Planned, Queue, Route, params};
use crate::{DType, Result};

/// A smaller matrix would leave most of a tile empty, and the cache holds all of it anyway.
const SMALLEST_TILED: usize = 1024;
/// The logarithm of a square tile's side.
const SQUARE_BITS: u32 = (ITEM_BITS as u32 + GROUP.ilog2()) / 2;
/// With more, the tiles that share the output's sectors would be too far apart in time if the input's rows came first.
const FEW_COLUMNS: usize = 768;
/// With more, the last tile down a column is a small part of all.
const FEW_ROWS: usize = 256;
/// The least that a GPU's cache writes to memory.
const SECTOR_BYTES: usize = 32;

pub(super) fn conversion(from: DType, to: DType) -> Conversion {
    params! { Conversion { from, to, scale: 1.0 } }
}

unsafe fn transposed(
    queue: &Queue<'_>,
    piece: &Operands,
    axis: usize,
    group: u32,
    conversion: Conversion,
) -> Result<()> {
    let (rows, columns) = (piece.lens[0], piece.lens[axis]);
    // A sector that two tiles each write a part of costs more than one that both read, and taller tiles have fewer.
    // Where the tiles of the input's rows go one after another, the cache joins even short reads.
    let goes_across = columns < rows && columns <= FEW_COLUMNS;
    let writes_well = piece.is_aligned_along(&queue.card, 0, axis, SECTOR_BYTES);
    let is_ragged = !writes_well || !columns.is_multiple_of(1 << SQUARE_BITS);
    let wanted_row_bits = if goes_across && is_ragged {
        SQUARE_BITS + 2 + u32::from(columns < 1 << SQUARE_BITS)
    } else if piece.sizes[0] < 4 && !writes_well && (1 << SQUARE_BITS..FEW_ROWS).contains(&rows) {
        // Small elements keep few bytes in flight, so tiles that hang far over the last row cost more than sectors.
        SQUARE_BITS - 1
    } else {
        SQUARE_BITS + u32::from(!writes_well)
    };
    let tile_bits = ITEM_BITS as u32 + group.ilog2();
    let side_bits = |len: usize, most: u32| len.next_power_of_two().ilog2().clamp(2, most);
    let most_row_bits = wanted_row_bits.min(tile_bits - 2);
    let column_bits = side_bits(columns, tile_bits - side_bits(rows, most_row_bits));
    let row_bits = tile_bits - column_bits;
    let (x_stride, y_stride) = (piece.strides[0][1], piece.strides[axis][0]);
    let tiling = params! { Tiling {
        rows: rows as u32, columns: columns as u32, row_bits, column_bits, x_stride: x_stride as u32,
        y_stride: y_stride as u32, evicts_last: piece.sizes[1] == 4 && queue.card.exceeds_cache(4 * piece.count()),
    } };

    let mut tiles = *piece;
    (tiles.lens[0], tiles.strides[0]) =
        (rows.div_ceil(1 << row_bits), [1, x_stride, 1, 0].map(|step| step << row_bits));
    tiles.lens[axis] = columns.div_ceil(1 << column_bits);
    tiles.strides[axis] = [y_stride, 1, 0, 1].map(|step| step << column_bits);
    if goes_across {
        tiles.lens.swap(0, axis);
        tiles.strides.swap(0, axis);
    }
    let [y, x, ..] = piece.memory;
    let args = params! { TransposeArgs { y, x, tiling, conversion, layout: tiles.layout() } };
    // SAFETY: the tiles cover the operands, and the kernel leaves out what hangs over their edges.
    unsafe { queue.launch_flat(transpose::TRANSPOSE, tiles.count(), group, &args) }
}

/// A copy of elements of up to 4 bytes. Without `x`, `y` is filled with the 8 bytes of `pattern`, repeated.
pub(super) struct Convert<'a> {
    x: Option<&'a Tensor>,
    pattern: u64,
    conversion: Conversion,
    y: &'a Tensor,
}

impl<'a> Convert<'a> {
    pub fn takes(from: DType, to: DType) -> bool {
        from == to && to.size() <= 4 || [from, to].iter().all(|dtype| dtype.is_float() || dtype.is_storage())
    }

    pub fn copy(CopyOp { x, y }: &'a CopyOp) -> Self {
        Self { x: Some(x), pattern: 0, conversion: conversion(x.dtype, y.dtype), y }
    }

    pub fn fill(FillOp { value, y }: &'a FillOp) -> Self {
        let pattern = value.to_bits(y.dtype) * (u64::MAX / (u64::MAX >> (64 - 8 * y.dtype.size())));
        Self { x: None, pattern, conversion: conversion(y.dtype, y.dtype), y }
    }

    pub fn dequantize_fp8(DequantizeFp8Op { x, scale, y }: &'a DequantizeFp8Op) -> Self {
        Self {
            x: Some(x),
            pattern: 0,
            conversion: Conversion { scale: *scale, ..conversion(DType::F8E4M3, y.dtype) },
            y,
        }
    }

    fn keeps_bits(&self) -> bool {
        self.conversion.from == self.conversion.to
    }
}

pub(super) enum CopyRoute {
    Quads(Runs),
    Transpose { axis: usize, group: u32 },
    Strided,
}

impl Route for CopyRoute {
    fn kernel(&self) -> Entry {
        match self {
            Self::Quads(_) => quads::COPY_QUADS.entry,
            Self::Transpose { .. } => transpose::TRANSPOSE.entry,
            Self::Strided => strided::COPY_STRIDED.entry,
        }
    }

    fn group(&self) -> u32 {
        if let Self::Transpose { group, .. } = *self { group } else { 1 }
    }
}

impl Planned for Convert<'_> {
    type Route = CopyRoute;

    fn choose(&self, card: &Card) -> CopyRoute {
        let (operands, group) = (Operands::new(self.y, [self.x, None, None]), card.group(GROUP));
        let lanes = if self.keeps_bits() { 16 / self.y.dtype.size() } else { 4 };
        match (operands.find_runs(card, lanes, false), operands.transposed_axis(1)) {
            (Some(runs), _) => CopyRoute::Quads(runs),
            (_, Some(axis)) if operands.lens[0] * operands.lens[axis] >= SMALLEST_TILED && group >> ITEM_BITS > 0 => {
                CopyRoute::Transpose { axis, group }
            }
            _ => CopyRoute::Strided,
        }
    }

    unsafe fn launch(&self, route: &CopyRoute, queue: &Queue<'_>) -> Result<()> {
        let (operands, pattern) = (Operands::new(self.y, [self.x, None, None]), self.pattern);
        let strided = |operands: &Operands| {
            operands.for_each_piece(&|piece| {
                let ([y, x, ..], layout) = (piece.memory, piece.layout());
                let args = params! { CopyStridedArgs { y, x, pattern, conversion: self.conversion, layout } };
                // SAFETY: the layout reaches exactly the operands' elements.
                unsafe { queue.launch_shares(strided::COPY_STRIDED, piece.count(), COPY_ITEMS, &args) }
            })
        };
        match *route {
            CopyRoute::Quads(runs) => runs.cover(&operands, &strided, &|piece| {
                let conversion = if self.keeps_bits() { conversion(DType::F32, DType::F32) } else { self.conversion };
                let [y, x, ..] = piece.memory;
                let args = params! { CopyQuadsArgs { y, x, pattern, conversion, layout: piece.wide_layout() } };
                // SAFETY: the layout reaches exactly the operands' elements, in runs that were checked to be aligned.
                unsafe { queue.launch_shares(quads::COPY_QUADS, piece.count(), QUADS, &args) }
            }),
            CopyRoute::Transpose { axis, group } => {
                // SAFETY: each piece is of the op's tensors.
                operands.for_each_piece(&|piece| unsafe { transposed(queue, piece, axis, group, self.conversion) })
            }
            CopyRoute::Strided => strided(&operands),
        }
    }
}
