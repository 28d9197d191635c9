//! Which form of a kernel over `tile.h` serves some rows.

use gral_kernels::shared::WIDEST_GROUP;
use gral_kernels::{Args, Kernel};

use super::slices::Tiles;
use crate::DType;
use crate::backend::{Memory, Tensor};
use crate::backends::gpu::{Card, GROUP};

/// In a shorter row, most of the threads that the unaligned head and tail need would have no other work.
const SHORTEST_UNALIGNED_BYTES: usize = 512;

/// Elements from one row to the next, or 0 if there is no tensor.
pub(crate) fn stride(tensor: Option<Tensor>) -> usize {
    tensor.and_then(|tensor| tensor.rows()).map_or(0, |rows| rows.stride)
}

/// How the rows of an op's tensors lie within chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    /// Every row is whole, aligned chunks.
    Whole,
    /// A row starts at the same place in a chunk in every tensor.
    Alike,
    Unlike,
}

impl Fit {
    /// Of rows of `len` elements, `stride` apart from each `memory` on.
    pub fn of(card: &Card, dtype: DType, len: usize, rows: impl IntoIterator<Item = (Memory, usize)>) -> Self {
        let mut places =
            rows.into_iter().map(|(memory, stride)| (card.address(memory) % 16, stride * dtype.size() % 16));
        let first = places.next().unwrap_or_default();
        match places.all(|place| place == first) {
            true if first == (0, 0) && (len * dtype.size()).is_multiple_of(16) => Self::Whole,
            true => Self::Alike,
            false => Self::Unlike,
        }
    }
}

/// Rows of one type and length.
#[derive(Clone, Copy)]
pub(crate) struct RowSet {
    pub dtype: DType,
    pub count: usize,
    pub len: usize,
    pub fit: Fit,
}

impl RowSet {
    /// For the first of the kernels that move `chunks` which takes these rows, or else for `generic`. Teams have at most
    /// `widest` threads.
    pub fn tiles<A: Args>(
        self,
        card: &Card,
        chunks: &[Option<Kernel<A>>],
        generic: Kernel<A>,
        widest: u32,
    ) -> Tiles<A> {
        let Self { dtype, count, len, fit } = self;
        let of = |kernel| Tiles::rows(card, kernel, dtype, [count, len], widest);
        let taken = |&kernel: &Kernel<A>| {
            let numbers = &kernel.entry.module.numbers;
            let tiles = match fit {
                Fit::Whole => of(kernel),
                Fit::Alike if numbers.unaligned > 0 && len * dtype.size() > SHORTEST_UNALIGNED_BYTES => {
                    Tiles::unaligned_rows(card, kernel, dtype, [count, len], widest)?
                }
                _ => return None,
            };
            (numbers.one_tile == 0 || tiles.tiles() == 1).then_some(tiles)
        };
        chunks.iter().flatten().find_map(taken).unwrap_or_else(|| of(generic))
    }

    /// For an op that writes whole rows: it reads a row once if a team's registers can hold it, and else twice.
    pub fn tiles_to_write<A: Args>(self, card: &Card, chunks: &[Option<Kernel<A>>], generic: Kernel<A>) -> Tiles<A> {
        let widest = self.tiles(card, chunks, generic, WIDEST_GROUP as u32);
        if widest.tiles() == 1 { widest } else { self.tiles(card, chunks, generic, GROUP).split_for_phases(card) }
    }
}
