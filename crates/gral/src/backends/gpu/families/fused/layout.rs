//! What a kernel is told of where an expression's elements lie. It is never a size.

use crate::backend::{Access, Expression};
use crate::backends::gpu::Card;
use crate::backends::gpu::tiling::operands::Operands;
use crate::{DType, Result};

const OPERANDS: usize = Expression::MAX_OPERANDS;
/// The widest access, in bytes.
const CHUNK: usize = 16;
/// Beside a transposed operand, neighbouring threads cover squares of this side, whose lines then stay in the cache.
const SQUARE: usize = 32;

/// A part of an expression's operands whose numbers fit 31 bits. An index counts as a tensor of bytes at address 0.
pub(super) type Piece = Operands<OPERANDS>;

/// Calls `launch` on pieces of up to `most_axes` axes that together cover the operands.
pub(super) fn for_each_piece(
    expression: &Expression,
    most_axes: usize,
    launch: &dyn Fn(&Piece) -> Result<()>,
) -> Result<()> {
    let mut whole = Piece::of(expression.output(), std::array::from_fn(|operand| expression.operands().get(operand)));
    for (size, access) in whole.sizes.iter_mut().zip(expression.accesses()) {
        *size = if access.is_some() { *size } else { 1 };
    }
    whole.for_each_piece(&|piece| {
        let transposed = (0..OPERANDS).find_map(|operand| piece.unit_axis(operand));
        let blocked = transposed.filter(|_| piece.rank + 2 <= most_axes).map(|axis| piece.in_blocks(axis, [SQUARE; 2]));
        blocked.as_ref().unwrap_or(piece).for_each_slice(most_axes, launch)
    })
}

/// How a run of [`LayoutKind::lanes`] neighbouring elements lies in an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    /// The operand has one element.
    Scalar,
    /// In one aligned access, whose offset is the run's own number.
    Dense,
    /// In one aligned access within a row.
    Rows,
    /// It is one element, which a row repeats.
    Repeated,
    /// Each element is found by itself.
    Scattered,
}

impl Reach {
    pub fn is_wide(self) -> bool {
        matches!(self, Self::Dense | Self::Rows)
    }
}

/// All that a kernel depends on, beside the instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LayoutKind {
    pub rank: usize,
    /// The longest run, a power of two. Every shorter one has the same reaches.
    pub lanes: usize,
    pub operands: [(DType, Reach); OPERANDS],
}

impl LayoutKind {
    /// A run fills the widest access of the largest elements. Narrower ones then take less, and leave no gaps in a warp's.
    pub fn of(expression: &Expression, piece: &Piece, card: &Card) -> Self {
        let accesses = expression.accesses();
        let streams = |operand: &usize| accesses[*operand].is_some() && piece.strides[0][*operand] == 1;
        let largest = (0..OPERANDS).filter(streams).map(|operand| piece.sizes[operand]).max().unwrap_or(CHUNK);
        let wide = Self::with_lanes(expression, piece, card, CHUNK / largest);
        let is_written = |operand: &usize| matches!(accesses[*operand], Some(Access::Write | Access::Update));
        // Stores of single elements must go to neighbours across a warp.
        let stays_wide = (0..OPERANDS).filter(is_written).all(|operand| wide.operands[operand].1.is_wide());
        if stays_wide { wide } else { Self::with_lanes(expression, piece, card, 1) }
    }

    fn with_lanes(expression: &Expression, piece: &Piece, card: &Card, lanes: usize) -> Self {
        let mut operands = [(DType::U8, Reach::Scalar); OPERANDS];
        for (operand, (slot, tensor)) in operands.iter_mut().zip(expression.operands()).enumerate() {
            let axes = || piece.lens.iter().zip(&piece.strides).take(piece.rank).map(|(&len, it)| (len, it[operand]));
            let is_aligned = piece.memory[operand].is_some_and(|it| card.is_aligned(it, lanes * piece.sizes[operand]));
            let is_dense = axes().try_fold(1, |span, (len, stride)| (stride == span).then_some(span * len)).is_some();
            let (in_rows, step) = (piece.lens[0].is_multiple_of(lanes), piece.strides[0][operand]);
            let rows_are_aligned = || axes().skip(1).all(|(_, stride)| stride.is_multiple_of(lanes));
            let reach = match step {
                0 if axes().all(|(_, stride)| stride == 0) => Reach::Scalar,
                _ if is_aligned && is_dense => Reach::Dense,
                _ if lanes == 1 => Reach::Scattered,
                0 if in_rows => Reach::Repeated,
                1 if in_rows && is_aligned && rows_are_aligned() => Reach::Rows,
                _ => Reach::Scattered,
            };
            *slot = (tensor.dtype, reach);
        }
        Self { rank: piece.rank, lanes, operands }
    }
}
