//! Sorts a line as integers: a value's key above its place, so that no two are equal and any sort is stable.

use super::span::Span;
use super::threads;
use super::tile::{Grid, Room, TILE, pieces, unravel};
use crate::Result;
use crate::backend::{Axis, Call, SortOp, Tensor, TopKOp};

/// What sorting an element costs, in elements of a simple op.
const SORTING: usize = 32;

/// An integer that orders as the float does, with NaN highest and the two zeros equal.
fn float_key(value: f32) -> u64 {
    let bits = (value + 0.0).to_bits();
    (if value.is_nan() { u32::MAX } else { bits ^ ((bits as i32 >> 31) as u32 | 1 << 31) }).into()
}

/// The first `keep` elements of each line of `x`, once it is sorted.
struct Lines {
    axis: Axis,
    /// Elements of `x` from one entry of `outer` to the next.
    stride: usize,
    keep: usize,
    descending: bool,
}

impl Lines {
    /// # Safety
    ///
    /// The tensors are an op's, and the outputs are contiguous `[outer, keep, inner]`.
    unsafe fn sort(&self, x: Tensor, values: Tensor, indices: Tensor, call: &Call<'_>) -> Result<()> {
        let Self { axis: Axis { outer, len, inner }, stride, keep, descending } = *self;
        let flip = if descending { u64::MAX } else { 0 };
        let entry = |key: u64, place: usize| u128::from(key ^ flip) << 64 | place as u128;
        threads::for_ranges_with(call, outer * inner, len * SORTING, len * 4, &|lines, scratch| {
            let entries: &mut [u128] = bytemuck::cast_slice_mut(scratch);
            let (mut floats, mut integers) = (Room::<f32>::new(), Room::<i64>::new());
            let (floats, integers) = (floats.zeros(len), integers.zeros(len));
            for [o, i] in lines.map(|line| unravel(line, [outer, inner])) {
                let from = Span::from(x).at(o * stride + i);
                for part in pieces(0..len, TILE) {
                    let grid = Grid::line(from.at(part.start * inner), part.len(), inner);
                    let (floats, integers) = (&mut floats[..part.len()], &mut integers[..part.len()]);
                    let slots = entries[part.clone()].iter_mut().zip(part);
                    // SAFETY: the grid is part of a line of `x`.
                    unsafe {
                        if x.dtype.is_float() {
                            grid.read(floats);
                            slots.zip(floats).for_each(|((slot, at), value)| *slot = entry(float_key(*value), at));
                        } else {
                            grid.read(integers);
                            slots
                                .zip(integers)
                                .for_each(|((slot, at), value)| *slot = entry(*value as u64 ^ 1 << 63, at));
                        }
                    }
                }
                if keep < len {
                    entries.select_nth_unstable(keep);
                }
                entries[..keep].sort_unstable();
                for (rank, &entry) in entries[..keep].iter().enumerate() {
                    let (place, to) = (entry as u64 as usize, (o * keep + rank) * inner + i);
                    // SAFETY: the place is one of the line's, and the outputs' line is this thread's alone.
                    unsafe {
                        from.at(place * inner).copy_to(Span::from(values).at(to), 1);
                        Span::from(indices).at(to).write(&[place as i64]);
                    }
                }
            }
        })
    }
}

pub(super) unsafe fn sort(op: &SortOp, call: &Call<'_>) -> Result<()> {
    let SortOp { descending, axis, x, values, indices } = *op;
    // SAFETY: passed on to the caller.
    unsafe { Lines { axis, stride: axis.len * axis.inner, keep: axis.len, descending }.sort(x, values, indices, call) }
}

pub(super) unsafe fn top_k(op: &TopKOp, call: &Call<'_>) -> Result<()> {
    let TopKOp { x, values, indices } = *op;
    let (rows, [keep]) = (x.rows().expect("the op has its forms"), values.dims());
    let axis = Axis { outer: rows.count, len: rows.len, inner: 1 };
    // SAFETY: passed on to the caller.
    unsafe { Lines { axis, stride: rows.stride, keep, descending: true }.sort(x, values, indices, call) }
}
