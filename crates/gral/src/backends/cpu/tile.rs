//! Small two-dimensional pieces of strided tensors, and the walk over them that elementwise ops share.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::simd::{Floats, multiversion};
use super::span::{Number, Span};
use super::threads;
use crate::backend::{Axis, Input, Tensor};

/// The most elements in a tile. A few tiles fit the first cache.
pub(super) const TILE: usize = 1024;
/// The width of a tile that is read along one axis and written along the other.
const SQUARE: usize = TILE.isqrt();

/// The consecutive parts of a range, of `len` each but for the last.
#[inline]
pub(super) fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let from = move |start: usize| (start < range.end).then(|| start..range.end.min(start + len));
    std::iter::successors(from(range.start), move |last| from(last.end))
}

/// Part `index` of the [`pieces`] of `0..total`.
#[inline]
pub(super) fn piece(index: usize, len: usize, total: usize) -> Range<usize> {
    index * len..total.min((index + 1) * len)
}

/// Cuts a range of the items of an array with rows of `width` into runs of up to `most` within a row.
#[inline]
pub(super) fn runs(items: Range<usize>, width: usize, most: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (items.start / width..items.end.div_ceil(width)).flat_map(move |row| {
        let within = items.start.saturating_sub(row * width)..width.min(items.end - row * width);
        pieces(within, most).map(move |run| (row, run))
    })
}

/// The coordinates of an item in a row-major array of this shape.
#[inline]
pub(super) fn unravel<const N: usize>(mut item: usize, shape: [usize; N]) -> [usize; N] {
    let mut place = [0; N];
    for axis in (1..N).rev() {
        (item, place[axis]) = (item / shape[axis], item % shape[axis]);
    }
    place[0] = item;
    place
}

/// Room on the stack for up to [`TILE`] values, which costs only as much as is used.
#[repr(align(64))]
pub(super) struct Room<T>([MaybeUninit<T>; TILE]);

impl<T: Number> Room<T> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; TILE])
    }

    /// Its first `len` values, or all if it has fewer, set to zero.
    #[inline]
    pub(super) fn zeros(&mut self, len: usize) -> &mut [T] {
        let values = &mut self.0[..len.min(TILE)];
        values.fill(MaybeUninit::new(T::default()));
        // SAFETY: each value has just been set.
        unsafe { values.assume_init_mut() }
    }
}

/// Rows and columns of elements, with any strides. The conditions of [`Span`] hold for its unsafe methods.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) start: Span,
    pub(super) shape: [usize; 2],
    pub(super) steps: [usize; 2],
}

impl Grid {
    /// Rows that follow each other with no gaps.
    pub(super) fn dense(start: Span, shape: [usize; 2]) -> Self {
        Self { start, shape, steps: [shape[1], 1] }
    }

    /// Whether a row is best converted where it lies, rather than gathered first.
    fn has_runs(&self) -> bool {
        self.steps[1] == 1 && (self.shape[1] >= 8 || self.shape[0] == 1)
    }

    /// One row of `len` elements that are `step` apart.
    pub(super) fn line(start: Span, len: usize, step: usize) -> Self {
        Self { start, shape: [1, len], steps: [0, step] }
    }

    /// Cuts it into pieces of up to a tile that follow each other in row-major order. `body` gets each piece, its
    /// place in that order, and a dense grid of its shape and type on the stack, with no values yet.
    fn for_staged(&self, mut body: impl FnMut(Self, Range<usize>, Self)) {
        let mut room = Room::<i64>::new();
        let stage = Span { address: room.0.as_mut_ptr().cast(), ..self.start };
        let [rows, cols] = self.shape;
        for rows in pieces(0..rows, (TILE / cols).max(1)) {
            for part in pieces(0..cols, TILE) {
                let start = self.start.at(rows.start * self.steps[0] + part.start * self.steps[1]);
                let (shape, first) = ([rows.len(), part.len()], rows.start * cols + part.start);
                body(Self { start, shape, ..*self }, first..first + shape[0] * shape[1], Self::dense(stage, shape));
            }
        }
    }

    /// Converts the elements into `values`, row by row.
    pub(super) unsafe fn read<T: Number>(&self, values: &mut [T]) {
        let rows = values.chunks_exact_mut(self.shape[1]).enumerate();
        // SAFETY: passed on to the caller. The stage is written before it is read.
        unsafe {
            if self.has_runs() {
                rows.for_each(|(row, values)| self.start.at(row * self.steps[0]).read(values));
            } else if self.steps[1] == 0 && self.shape[1] >= 8 {
                for (row, values) in rows {
                    self.start.at(row * self.steps[0]).read(&mut values[..1]);
                    values.fill(values[0]);
                }
            } else {
                self.for_staged(|piece, place, stage| {
                    piece.copy_to(&stage);
                    stage.start.read(&mut values[place]);
                });
            }
        }
    }

    /// Converts `values` into the elements, row by row.
    pub(super) unsafe fn write<T: Number>(&self, values: &[T]) {
        // SAFETY: passed on to the caller. The stage is written before it is read.
        unsafe {
            if self.has_runs() {
                for (row, values) in values.chunks_exact(self.shape[1]).enumerate() {
                    self.start.at(row * self.steps[0]).write(values);
                }
            } else {
                self.for_staged(|piece, place, stage| {
                    stage.start.write(&values[place]);
                    stage.copy_to(&piece);
                });
            }
        }
    }

    /// Copies the bits of each element to a grid of the same shape and type, which may be this one.
    pub(super) unsafe fn copy_to(&self, to: &Self) {
        let ([rows, cols], words) = (self.shape, (self.start.address.cast(), to.start.address.cast()));
        // SAFETY: passed on to the caller.
        unsafe {
            match self.start.dtype.size() {
                _ if self.has_runs() && to.has_runs() => (0..self.shape[0]).for_each(|row| {
                    self.start.at(row * self.steps[0]).copy_to(to.start.at(row * to.steps[0]), self.shape[1]);
                }),
                1 => self.copy_each::<u8>(to),
                2 => self.copy_each::<u16>(to),
                4 if rows.min(cols) >= 8 && self.steps[1] == 1 && to.steps[0] == 1 => {
                    transpose_words(words.0, words.1, [rows, cols], [self.steps[0], to.steps[1]]);
                }
                4 if rows.min(cols) >= 8 && self.steps[0] == 1 && to.steps[1] == 1 => {
                    transpose_words(words.0, words.1, [cols, rows], [self.steps[1], to.steps[0]]);
                }
                4 => self.copy_each::<u32>(to),
                _ => self.copy_each::<u64>(to),
            }
        }
    }

    unsafe fn copy_each<T: Copy>(&self, to: &Self) {
        // Far-apart lines may evict each other, so each is finished before the next, unless runs would be very short.
        let reach = |axis: usize| self.steps[axis].max(to.steps[axis]);
        let inner = usize::from(self.shape[0] < 8 || (self.shape[1] >= 8 && reach(1) <= reach(0)));
        let (len, from_step, to_step) = (self.shape[inner], self.steps[inner], to.steps[inner]);
        for line in 0..self.shape[1 - inner] {
            let mut from = self.start.at(line * self.steps[1 - inner]).address.cast::<T>();
            let mut to = to.start.at(line * to.steps[1 - inner]).address.cast::<T>();
            // SAFETY: passed on to the caller.
            unsafe {
                if (from_step, to_step) == (0, 1) {
                    let value = from.read();
                    std::slice::from_raw_parts_mut(to, len).fill(value);
                    continue;
                }
                for _ in 0..len {
                    to.write(from.read());
                    (from, to) = (from.wrapping_add(from_step), to.wrapping_add(to_step));
                }
            }
        }
    }
}

multiversion! {
    /// Transposes `shape` values of four bytes, between matrices whose rows are `strides` apart.
    ///
    /// # Safety
    ///
    /// The one's elements can be read, and the other's written.
    unsafe fn transpose_words(from: *const f32, to: *mut f32, shape: [usize; 2], strides: [usize; 2]) {
        let ([rows, cols], [from_stride, to_stride]) = (shape, strides);
        let from = |row: usize, col: usize| from.wrapping_add(row.wrapping_mul(from_stride)).wrapping_add(col);
        let to = |row: usize, col: usize| to.wrapping_add(col.wrapping_mul(to_stride)).wrapping_add(row);
        let whole = shape.map(|len| len / 8 * 8);
        // SAFETY: passed on to the caller.
        unsafe {
            for col in (0..whole[1]).step_by(8) {
                for row in (0..whole[0]).step_by(8) {
                    V::transpose_square(from(row, col), from_stride, to(row, col), to_stride);
                }
            }
            for row in if whole[1] == cols { whole[0] } else { 0 }..rows {
                for col in if row < whole[0] { whole[1] } else { 0 }..cols {
                    to(row, col).cast::<u32>().write(from(row, col).cast::<u32>().read());
                }
            }
        }
    }
}

/// Transposes `shape` values, between matrices whose rows are `strides` apart.
pub(super) fn transpose(from: &[f32], to: &mut [f32], shape: [usize; 2], strides: [usize; 2]) {
    let [rows, cols] = shape;
    assert!((rows - 1) * strides[0] + cols <= from.len() && (cols - 1) * strides[1] + rows <= to.len());
    // SAFETY: the lengths have been checked.
    unsafe { transpose_words(from.as_ptr(), to.as_mut_ptr(), shape, strides) }
}

/// A contiguous tensor around one axis, as lines that go across that axis.
#[derive(Clone, Copy)]
pub(super) struct Across {
    /// `inner` is the length of a line.
    pub(super) axis: Axis,
    /// Elements from one step of the axis to the next, and from one place of a line to the next.
    steps: [usize; 2],
}

impl Across {
    /// A short last axis is crossed by a line through all the rows, since a row alone is too little work.
    pub(super) fn new(axis: Axis) -> Self {
        if axis.inner == 1 && axis.len <= 16 && axis.outer >= 16 {
            Self { axis: Axis { outer: 1, len: axis.len, inner: axis.outer }, steps: [1, axis.len] }
        } else {
            Self { axis, steps: [axis.inner, 1] }
        }
    }

    /// Some places of the lines at some steps.
    #[inline]
    pub(super) fn grid(&self, start: Span, outer: usize, steps: Range<usize>, places: Range<usize>) -> Grid {
        let Axis { len, inner, .. } = self.axis;
        let start = start.at(outer * len * inner + steps.start * self.steps[0] + places.start * self.steps[1]);
        if self.steps == [places.len(), 1] {
            return Grid::line(start, steps.len() * places.len(), 1);
        }
        Grid { start, shape: [steps.len(), places.len()], steps: self.steps }
    }
}

/// How the tensors of an elementwise op are cut into tiles, along their last axis and one other.
pub(super) struct Tiling<'a> {
    shape: &'a [usize],
    /// The axis of a tile's rows, if there is more than one axis.
    across: Option<usize>,
    tile: [usize; 2],
}

impl<'a> Tiling<'a> {
    pub(super) fn new(y: &'a Tensor, inputs: &[Input]) -> Self {
        let (shape, last) = (y.shape(), y.rank() - 1);
        let transposed = inputs.iter().find_map(|input| match input {
            Input::Tensor(x) if x.strides()[last] > 1 => x.strides().iter().position(|&stride| stride == 1),
            _ => None,
        });
        let across = transposed.or(last.checked_sub(1));
        let height = across.map_or(1, |axis| shape[axis]);
        let cols = shape[last].min(if transposed.is_some() { TILE / height.min(SQUARE) } else { TILE });
        Self { shape, across, tile: [height.min(TILE / cols), cols] }
    }

    /// The elements of the largest tile.
    pub(super) fn tile_len(&self) -> usize {
        self.tile[0] * self.tile[1]
    }

    /// Elements of an axis that one tile covers.
    fn extent(&self, axis: usize) -> usize {
        if axis + 1 == self.shape.len() {
            self.tile[1]
        } else if Some(axis) == self.across {
            self.tile[0]
        } else {
            1
        }
    }

    /// How many tiles there are.
    pub(super) fn tiles(&self) -> usize {
        self.shape.iter().enumerate().map(|(axis, len)| len.div_ceil(self.extent(axis))).product()
    }

    /// Shares the tiles' numbers among the threads, where an element costs `cost` times a simple one.
    pub(super) fn for_ranges(&self, cost: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
        threads::for_ranges(self.tiles(), self.tile_len() * cost, body);
    }

    /// A tensor's part of a tile.
    pub(super) fn grid(&self, tensor: &Tensor, mut tile: usize) -> Grid {
        let mut grid = Grid { start: Span::from(*tensor), shape: [1, 1], steps: [0, 1] };
        for (axis, (&len, &stride)) in self.shape.iter().zip(tensor.strides()).enumerate().rev() {
            let extent = self.extent(axis);
            let count = len.div_ceil(extent);
            let first = tile % count * extent;
            tile /= count;
            grid.start = grid.start.at(first * stride);
            if extent > 1 {
                let side = usize::from(Some(axis) != self.across);
                (grid.shape[side], grid.steps[side]) = (extent.min(len - first), stride);
            }
        }
        grid
    }

    /// Converts an operand's part of a tile into `values`, which has that tile's length.
    ///
    /// # Safety
    ///
    /// The operand is one of the op's, and no other thread writes this tile.
    pub(super) unsafe fn read<T: Number>(&self, input: &Input, tile: usize, values: &mut [T]) {
        match input {
            // SAFETY: passed on to the caller.
            Input::Tensor(tensor) => unsafe { self.grid(tensor, tile).read(values) },
            Input::Scalar(scalar) => values.fill(T::from_scalar(*scalar)),
        }
    }
}
