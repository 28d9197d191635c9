//! The operands of an elementwise op, on their way to `layout.h`.

use bytemuck::NoUninit;
use gral_kernels::{Kernel, Module};

use super::{Arg, Divisor, Queue};
use crate::Result;
use crate::backend::{Memory, Outcome, Tensor};

/// The most axes that a tensor has, and that the strided kernels take.
pub(super) const ANY_RANK: usize = 8;
/// The most axes that the kernels with wide accesses take.
pub(super) const WIDE_RANK: usize = 4;
const OPERANDS: usize = 4;
/// It measures up to 2% faster than 256 on an H200.
const BATCH_GROUP: u32 = 128;
/// Kernels number items and elements in 31 bits, which saves registers and instructions.
const PIECE_LIMIT: usize = 1 << 31;
/// From this many elements on, wide accesses are worth two more launches for the ends that they cannot reach.
const WORTH_PEELING: usize = 1 << 18;

/// A kernel whose threads each take a fixed number of a layout's items.
#[derive(Clone, Copy)]
pub(super) struct Batched {
    pub kernel: Kernel,
    pub items: usize,
}

impl Batched {
    /// The kernel `name` of `module`, where the define `items` gives that number.
    pub const fn new(module: &'static Module, name: &str, items: &str) -> Self {
        Self { kernel: module.kernel(name), items: module.number(items) }
    }

    /// Queues the kernel over `count` items.
    #[inline]
    pub unsafe fn launch(&self, queue: &Queue<'_>, count: usize, args: &[Arg<'_>]) -> Result<Outcome> {
        let group = queue.group(self.kernel, BATCH_GROUP)?;
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_flat(self.kernel, count.div_ceil(self.items * group as usize), group, args) }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct LayoutAxis {
    len: u32,
    multiplier: u32,
    shift: u32,
    strides: [u32; OPERANDS],
}

/// `Layout` of a module whose `RANK` is this one.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Layout<const RANK: usize> {
    pub count: u32,
    rank: u32,
    axes: [LayoutAxis; RANK],
}

// SAFETY: it is `repr(C)` and holds only `u32`s, so it has no padding.
unsafe impl<const RANK: usize> NoUninit for Layout<RANK> {}

impl<const RANK: usize> Layout<RANK> {
    /// That of [`Operands::split`]'s wide part, if each tensor is one aligned row of whole chunks of `y`'s type.
    /// Small ops usually are, and this halves what gral adds to their launch.
    #[inline]
    pub fn of_chunks(queue: &Queue<'_>, y: &Tensor, inputs: [Option<&Tensor>; 2]) -> Option<Self> {
        let is_row = |tensor: &Tensor| matches!(tensor.strides(), [1]) && queue.is_aligned(tensor.memory, 16);
        let bytes = y.len() * y.dtype.size();
        if !(bytes.is_multiple_of(16) && bytes < PIECE_LIMIT && is_row(y) && inputs.into_iter().flatten().all(is_row)) {
            return None;
        }
        let mut axes = [LayoutAxis::default(); RANK];
        axes[RANK - 1].strides = [1; OPERANDS];
        Some(Self { count: (bytes / 16) as u32, rank: 1, axes })
    }
}

/// Up to four tensors of one shape. The output is operand 0, and the fastest axis is axis 0.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub rank: usize,
    pub lens: [usize; ANY_RANK],
    /// By axis, then by operand. They are 0 for an operand that is absent.
    pub strides: [[usize; OPERANDS]; ANY_RANK],
    pub memory: [Option<Memory>; OPERANDS],
    /// Bytes in an element.
    pub sizes: [usize; OPERANDS],
}

impl Operands {
    #[inline]
    pub fn new(y: &Tensor, inputs: [Option<&Tensor>; OPERANDS - 1]) -> Self {
        let tensors = [Some(y), inputs[0], inputs[1], inputs[2]];
        let mut operands = Self {
            rank: y.rank(),
            lens: [1; ANY_RANK],
            strides: Default::default(),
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

    /// Calls `launch` on pieces that are small enough for a [`Layout`], and together cover the operands.
    pub fn for_each_piece(&self, launch: &mut dyn FnMut(&Self) -> Result<Outcome>) -> Result<Outcome> {
        // The output does not overlap itself, so its span also bounds the count.
        if (0..self.rank).fold(0usize, |sum, axis| sum.saturating_add(self.span(axis))) < PIECE_LIMIT - 1 {
            return launch(self);
        }
        let axis = (0..self.rank).max_by_key(|&axis| self.span(axis)).unwrap_or(0);
        // A cut at a power of two keeps the alignment.
        let cut = self.lens[axis].next_power_of_two() / 2;
        let _ = self.narrow(axis, 0, cut).for_each_piece(launch)?;
        self.narrow(axis, cut, self.lens[axis] - cut).for_each_piece(launch)
    }

    /// The same operands in aligned runs of `lanes` elements, a power of two, if they lie so. An input that is
    /// broadcast along the fastest axis keeps its strides in elements, and is allowed only with `repeats`.
    #[inline]
    fn in_runs(&self, queue: &Queue<'_>, lanes: usize, repeats: bool) -> Option<Self> {
        let (bits, rest) = (lanes.trailing_zeros(), lanes - 1);
        if self.rank > WIDE_RANK || self.lens[0] & rest != 0 {
            return None;
        }
        let mut runs = *self;
        runs.lens[0] >>= bits;
        for (operand, memory) in self.memory.iter().enumerate() {
            match (memory, self.strides[0][operand]) {
                (None, _) => {}
                (Some(_), 0) if repeats => {}
                (Some(memory), 1) if queue.is_aligned(*memory, lanes * self.sizes[operand]) => {
                    for strides in &mut runs.strides[1..self.rank] {
                        if strides[operand] & rest != 0 {
                            return None;
                        }
                        strides[operand] >>= bits;
                    }
                }
                _ => return None,
            }
        }
        Some(runs)
    }

    /// Gives `wide` what lies in [runs](Self::in_runs) of `lanes` elements, and `narrow` the rest.
    #[inline]
    pub fn split(
        &self,
        queue: &Queue<'_>,
        (lanes, repeats): (usize, bool),
        wide: &dyn Fn(&Self) -> Result<Outcome>,
        narrow: &dyn Fn(&Self) -> Result<Outcome>,
    ) -> Result<Outcome> {
        self.for_each_piece(&mut |piece| {
            if let Some(runs) = piece.in_runs(queue, lanes, repeats) {
                return wide(&runs);
            }
            let len = piece.lens[0];
            if piece.rank == 1 && len >= WORTH_PEELING {
                for head in 0..lanes {
                    let body = (len - head) / lanes * lanes;
                    let Some(runs) = piece.narrow(0, head, body).in_runs(queue, lanes, repeats) else { continue };
                    for (start, len) in [(0, head), (head + body, len - head - body)] {
                        if len > 0 {
                            let _ = narrow(&piece.narrow(0, start, len))?;
                        }
                    }
                    return wide(&runs);
                }
            }
            narrow(piece)
        })
    }

    /// Which operands lie as one aligned run of chunks, in the order of the items. It is for an output that does, with
    /// inputs that do too or else are broadcast.
    pub fn dense_operands(&self, queue: &Queue<'_>) -> Option<[bool; OPERANDS]> {
        let axes = || self.lens.iter().zip(&self.strides).take(self.rank);
        let dense: [bool; OPERANDS] = std::array::from_fn(|operand| {
            let span = axes().try_fold(1, |span, (len, strides)| (strides[operand] == span).then_some(span * len));
            span.is_some() && self.memory[operand].is_some_and(|memory| queue.is_aligned(memory, 16))
        });
        let is_broadcast = |operand: usize| axes().any(|(_, strides)| strides[operand] == 0);
        (dense[0] && (1..OPERANDS).all(|operand| dense[operand] || is_broadcast(operand))).then_some(dense)
    }

    /// The first entries of the slowest axis that make whole runs of `lanes` items, and the rest.
    pub fn whole_runs(&self, lanes: usize) -> [Self; 2] {
        let (axis, len) = (self.rank - 1, self.lens[self.rank - 1]);
        let whole = if self.count().is_multiple_of(lanes) { len } else { len / lanes * lanes };
        [self.narrow(axis, 0, whole), self.narrow(axis, whole, len - whole)]
    }

    /// Whether every entry of an operand's axis starts at a multiple of `bytes`.
    pub fn is_aligned_along(&self, queue: &Queue<'_>, operand: usize, axis: usize, bytes: usize) -> bool {
        (self.strides[axis][operand] * self.sizes[operand]).is_multiple_of(bytes)
            && self.memory[operand].is_some_and(|memory| queue.is_aligned(memory, bytes))
    }

    /// An axis along which `operand` is contiguous, if the output is so along the fastest one and `operand` is not.
    pub fn transposed_axis(&self, operand: usize) -> Option<usize> {
        let axis = (1..self.rank).find(|&axis| self.strides[axis][operand] == 1)?;
        (self.strides[0][0] == 1 && self.strides[0][operand] > 1).then_some(axis)
    }

    /// The same elements in an order that suits a transposed input too, if there is one and the lengths divide: a warp
    /// then covers a small block, whose rows and columns are both a few neighbours.
    pub fn blocked(&self) -> Self {
        const BLOCK: [usize; 2] = [8, 32];
        let mut blocked = *self;
        if let Some(axis) = (1..OPERANDS).find_map(|operand| self.transposed_axis(operand))
            && self.rank + BLOCK.len() <= ANY_RANK
            && self.lens[0].is_multiple_of(BLOCK[0])
            && self.lens[axis].is_multiple_of(BLOCK[1])
        {
            blocked.rank += BLOCK.len();
            blocked.lens.rotate_right(BLOCK.len());
            blocked.strides.rotate_right(BLOCK.len());
            for (inner, (source, len)) in [0, axis].into_iter().zip(BLOCK).enumerate() {
                (blocked.lens[inner], blocked.strides[inner]) = (len, self.strides[source]);
                blocked.lens[source + BLOCK.len()] /= len;
                blocked.strides[source + BLOCK.len()] = self.strides[source].map(|stride| stride * len);
            }
        }
        blocked
    }

    /// For a piece of at most `RANK` axes. A stride that does not fit 32 bits is of an axis of length 1.
    #[inline]
    pub fn layout<const RANK: usize>(&self) -> Layout<RANK> {
        let mut axes = [LayoutAxis::default(); RANK];
        let strides = |axis: usize| self.strides[axis].map(|stride| stride as u32);
        for (axis, &len) in self.lens[..self.rank - 1].iter().enumerate() {
            let Divisor { multiplier, shift, .. } = Divisor::new(len);
            axes[axis] = LayoutAxis { len: len as u32, multiplier, shift, strides: strides(axis) };
        }
        axes[RANK - 1].strides = strides(self.rank - 1);
        Layout { count: self.count() as u32, rank: self.rank as u32, axes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn pieces_of_a_huge_tensor_fit_31_bits_and_cover_it_once() -> Result<()> {
        let y = Tensor::contiguous(Memory { handle: 0, offset: 0 }, DType::F16, &[3, (1 << 32) + 5])?;
        let mut next = 0;
        let _ = Operands::new(&y, [None; 3]).for_each_piece(&mut |piece| {
            assert!(piece.count() < PIECE_LIMIT);
            assert_eq!(piece.memory[0].map(|memory| memory.offset), Some(next));
            next += 2 * piece.count();
            Ok(Outcome::Done)
        })?;
        assert_eq!(next, 2 * y.len());
        Ok(())
    }
}
