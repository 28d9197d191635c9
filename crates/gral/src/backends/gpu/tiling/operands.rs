//! The operands of an elementwise op, on their way to `layout.h`.

use gral_kernels::shared::{ANY_RANK, Divisor, Layout, LayoutAxis, OPERANDS, WIDE_RANK, WideLayout};

use crate::Result;
use crate::backend::{Memory, Tensor};
use crate::backends::gpu::{Card, divisor};

/// Kernels number items and elements in 31 bits, which saves registers and instructions.
const PIECE_LIMIT: usize = 1 << 31;
/// From this many elements on, wide accesses are worth two more launches for the ends that they cannot reach.
const WORTH_PEELING: usize = 1 << 18;
const NO_AXIS: LayoutAxis = LayoutAxis { len: 0, multiplier: 0, shift: 0, strides: [0; OPERANDS] };

/// The layout in chunks of `y`'s type, if each tensor is one aligned row of those.
#[inline]
pub(crate) fn one_row_of_chunks(card: &Card, y: &Tensor, inputs: [Option<&Tensor>; 2]) -> Option<WideLayout> {
    let is_row = |tensor: &Tensor| matches!(tensor.strides(), [1]) && card.is_aligned(tensor.memory, 16);
    let bytes = y.len() * y.dtype.size();
    let mut axes = [NO_AXIS; WIDE_RANK];
    axes[WIDE_RANK - 1].strides = [1; OPERANDS];
    (bytes.is_multiple_of(16) && bytes < PIECE_LIMIT && is_row(y) && inputs.into_iter().flatten().all(is_row))
        .then_some(WideLayout { count: (bytes / 16) as u32, rank: 1, axes })
}

/// How operands lie in aligned runs of `lanes` elements, a power of two: along the fastest axis, from `head` on.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    lanes: usize,
    head: usize,
}

type Launcher<'a, const N: usize = OPERANDS> = &'a dyn Fn(&Operands<N>) -> Result<()>;

impl Runs {
    /// Gives `ends` any unaligned head and tail, and `wide` the pieces of the rest, counted in runs. An input that is
    /// broadcast along the fastest axis keeps its strides in elements.
    pub fn cover(self, operands: &Operands, ends: Launcher<'_>, wide: Launcher<'_>) -> Result<()> {
        let (Self { lanes, head }, len) = (self, operands.lens[0]);
        let body = (len - head) / lanes * lanes;
        if body < len {
            ends(&operands.narrow(0, 0, head))?;
            ends(&operands.narrow(0, head + body, len - head - body))?;
        }
        let mut runs = operands.narrow(0, head, body);
        runs.lens[0] /= lanes;
        for operand in (0..OPERANDS).filter(|&operand| operands.strides[0][operand] == 1) {
            runs.sizes[operand] *= lanes;
            runs.strides[1..runs.rank].iter_mut().for_each(|strides| strides[operand] /= lanes);
        }
        runs.for_each_piece(wide)
    }
}

/// Up to `N` tensors of one shape. The fastest axis is axis 0.
#[derive(Clone, Copy)]
pub(crate) struct Operands<const N: usize = OPERANDS> {
    pub rank: usize,
    pub lens: [usize; ANY_RANK],
    /// By axis, then by operand. They are 0 for an operand that is absent.
    pub strides: [[usize; N]; ANY_RANK],
    pub memory: [Option<Memory>; N],
    /// Bytes in an element.
    pub sizes: [usize; N],
}

impl<const N: usize> Operands<N> {
    /// Tensors of `y`'s shape, one of which is an output.
    #[inline]
    pub fn of(y: &Tensor, tensors: [Option<&Tensor>; N]) -> Self {
        let mut operands = Self {
            rank: y.rank(),
            lens: [1; ANY_RANK],
            strides: [[0; N]; ANY_RANK],
            memory: tensors.map(|tensor| tensor.map(|tensor| tensor.memory)),
            sizes: tensors.map(|tensor| tensor.map_or(0, |tensor| tensor.dtype.size())),
        };
        for (axis, source) in (0..y.rank()).rev().enumerate() {
            operands.lens[axis] = y.shape()[source];
            operands.strides[axis] = tensors.map(|tensor| tensor.map_or(0, |tensor| tensor.strides()[source]));
        }
        operands
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.lens[..self.rank].iter().product()
    }

    fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut part = *self;
        part.lens[axis] = len;
        for (operand, memory) in part.memory.iter_mut().enumerate() {
            *memory = memory.map(|memory| memory.advance(start * self.strides[axis][operand] * self.sizes[operand]));
        }
        part
    }

    /// How many elements an axis spans, in the operand where that is most.
    fn span(&self, axis: usize) -> usize {
        (self.lens[axis] - 1) * self.strides[axis].into_iter().max().unwrap_or(0)
    }

    /// The output does not overlap itself, so its span also bounds the count.
    fn is_one_piece(&self) -> bool {
        (0..self.rank).fold(0usize, |sum, axis| sum.saturating_add(self.span(axis))) < PIECE_LIMIT - 1
    }

    /// Calls `launch` on pieces that are small enough for a [`Layout`], and together cover the operands.
    pub fn for_each_piece(&self, launch: Launcher<'_, N>) -> Result<()> {
        if self.count() == 0 {
            return Ok(());
        }
        if self.is_one_piece() {
            return launch(self);
        }
        let axis = (0..self.rank).max_by_key(|&axis| self.span(axis)).unwrap_or(0);
        // A cut at a power of two keeps the alignment.
        let cut = self.lens[axis].next_power_of_two() / 2;
        self.narrow(axis, 0, cut).for_each_piece(launch)?;
        self.narrow(axis, cut, self.lens[axis] - cut).for_each_piece(launch)
    }

    /// Calls `launch` on slices of up to `rank` axes that together cover the operands. The shortest axes are cut.
    pub fn for_each_slice(&self, rank: usize, launch: Launcher<'_, N>) -> Result<()> {
        if self.rank <= rank {
            return launch(self);
        }
        let axis = (1..self.rank).min_by_key(|&axis| self.lens[axis]).unwrap_or(0);
        (0..self.lens[axis]).try_for_each(|entry| {
            let mut slice = Self { rank: self.rank - 1, ..self.narrow(axis, entry, 1) };
            slice.lens[axis..].rotate_left(1);
            slice.strides[axis..].rotate_left(1);
            slice.for_each_slice(rank, launch)
        })
    }

    /// An axis along which `operand` is contiguous, if it has gaps along the fastest one.
    pub fn unit_axis(&self, operand: usize) -> Option<usize> {
        (1..self.rank).find(|&axis| self.strides[axis][operand] == 1).filter(|_| self.strides[0][operand] > 1)
    }

    /// The same elements, numbered within blocks of the fastest axis and `axis` first, if the lengths divide.
    pub fn in_blocks(&self, axis: usize, block: [usize; 2]) -> Self {
        let mut blocked = *self;
        if self.rank + block.len() <= ANY_RANK
            && self.lens[0].is_multiple_of(block[0])
            && self.lens[axis].is_multiple_of(block[1])
        {
            blocked.rank += block.len();
            blocked.lens.rotate_right(block.len());
            blocked.strides.rotate_right(block.len());
            for (inner, (source, len)) in [0, axis].into_iter().zip(block).enumerate() {
                (blocked.lens[inner], blocked.strides[inner]) = (len, self.strides[source]);
                blocked.lens[source + block.len()] /= len;
                blocked.strides[source + block.len()] = self.strides[source].map(|stride| stride * len);
            }
        }
        blocked
    }
}

impl Operands {
    /// The output is operand 0.
    #[inline]
    pub fn new(y: &Tensor, inputs: [Option<&Tensor>; OPERANDS - 1]) -> Self {
        Self::of(y, [Some(y), inputs[0], inputs[1], inputs[2]])
    }

    /// The runs of `lanes` elements that the operands lie in, if any. Only one long row may have a head and a tail. An
    /// input may be broadcast along the fastest axis only with `repeats`.
    #[inline]
    pub fn find_runs(&self, card: &Card, lanes: usize, repeats: bool) -> Option<Runs> {
        let peels = self.rank == 1 && self.lens[0] >= WORTH_PEELING;
        let lies_in_runs = |head: usize, operand: usize| match (self.memory[operand], self.strides[0][operand]) {
            (None, _) => true,
            (Some(_), 0) => repeats,
            (Some(memory), 1) => {
                card.is_aligned(memory.advance(head * self.sizes[operand]), lanes * self.sizes[operand])
                    && self.strides[1..self.rank].iter().all(|strides| strides[operand] % lanes == 0)
            }
            _ => false,
        };
        let head = (0..if peels { lanes } else { 1 }).find(|&head| (0..OPERANDS).all(|it| lies_in_runs(head, it)))?;
        (self.rank <= WIDE_RANK && (peels || self.lens[0].is_multiple_of(lanes))).then_some(Runs { lanes, head })
    }

    /// Which operands lie as one aligned run of chunks, in the order of the items. It is for an output that does, with
    /// inputs that do too or else are broadcast, and for what one [`WideLayout`] describes.
    pub fn dense_operands(&self, card: &Card) -> Option<[bool; OPERANDS]> {
        let axes = || self.lens.iter().zip(&self.strides).take(self.rank);
        let dense: [bool; OPERANDS] = std::array::from_fn(|operand| {
            let span = axes().try_fold(1, |span, (len, strides)| (strides[operand] == span).then_some(span * len));
            span.is_some() && self.memory[operand].is_some_and(|memory| card.is_aligned(memory, 16))
        });
        let is_broadcast = |operand: usize| axes().any(|(_, strides)| strides[operand] == 0);
        let fits = self.rank <= WIDE_RANK && self.is_one_piece();
        (fits && dense[0] && (1..OPERANDS).all(|operand| dense[operand] || is_broadcast(operand))).then_some(dense)
    }

    /// The first entries of the slowest axis that make whole runs of `lanes` items, and the rest.
    pub fn whole_runs(&self, lanes: usize) -> [Self; 2] {
        let (axis, len) = (self.rank - 1, self.lens[self.rank - 1]);
        let whole = if self.count().is_multiple_of(lanes) { len } else { len / lanes * lanes };
        [self.narrow(axis, 0, whole), self.narrow(axis, whole, len - whole)]
    }

    /// Whether every entry of an operand's axis starts at a multiple of `bytes`.
    pub fn is_aligned_along(&self, card: &Card, operand: usize, axis: usize, bytes: usize) -> bool {
        (self.strides[axis][operand] * self.sizes[operand]).is_multiple_of(bytes)
            && self.memory[operand].is_some_and(|memory| card.is_aligned(memory, bytes))
    }

    /// An axis along which `operand` is contiguous, if the output is so along the fastest one and `operand` is not.
    pub fn transposed_axis(&self, operand: usize) -> Option<usize> {
        self.unit_axis(operand).filter(|_| self.strides[0][0] == 1)
    }

    /// The same elements in an order that suits a transposed input too, if there is one and the lengths divide: a warp
    /// then covers a small block, whose rows and columns are both a few neighbours.
    pub fn blocked(&self) -> Self {
        let axis = (1..OPERANDS).find_map(|operand| self.transposed_axis(operand));
        axis.map_or(*self, |axis| self.in_blocks(axis, [8, 32]))
    }

    /// For a piece of at most `RANK` axes. A stride that does not fit 32 bits is of an axis of length 1.
    #[inline]
    fn axes<const RANK: usize>(&self) -> [LayoutAxis; RANK] {
        let mut axes = [NO_AXIS; RANK];
        let strides = |axis: usize| self.strides[axis].map(|stride| stride as u32);
        for (axis, &len) in self.lens[..self.rank - 1].iter().enumerate() {
            let Divisor { multiplier, shift, .. } = divisor(len);
            axes[axis] = LayoutAxis { len: len as u32, multiplier, shift, strides: strides(axis) };
        }
        axes[RANK - 1].strides = strides(self.rank - 1);
        axes
    }

    pub fn layout(&self) -> Layout {
        Layout { count: self.count() as u32, rank: self.rank as u32, axes: self.axes() }
    }

    pub fn wide_layout(&self) -> WideLayout {
        WideLayout { count: self.count() as u32, rank: self.rank as u32, axes: self.axes() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn pieces_of_a_huge_tensor_fit_31_bits_and_cover_it_once() -> Result<()> {
        let y = Tensor::contiguous(Memory { handle: 0, offset: 0 }, DType::F16, &[3, (1 << 32) + 5])?;
        let next = std::cell::Cell::new(0);
        Operands::new(&y, [None; 3]).for_each_piece(&|piece| {
            assert!(piece.count() < PIECE_LIMIT);
            assert_eq!(piece.memory[0].map(|memory| memory.offset), Some(next.get()));
            next.set(next.get() + 2 * piece.count());
            Ok(())
        })?;
        assert_eq!(next.get(), 2 * y.len());
        Ok(())
    }
}
