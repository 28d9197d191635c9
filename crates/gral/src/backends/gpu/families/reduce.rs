//! Sums, extremes and their places. A long axis is reduced in segments, and then those are.

use gral_kernels::families::reduce::*;
use gral_kernels::{Args, Entry, Kernel};

use crate::backend::{Axis, Memory, ReduceOp};
use crate::backends::gpu::tiling::rows::{Fit, RowSet};
use crate::backends::gpu::tiling::slices::Tiles;
use crate::backends::gpu::tiling::staged::Staged;
use crate::backends::gpu::{Card, GROUP, Planned, Queue, Route, float_type, params};
use crate::{DType, Reduce, Result};

/// One launch's share of a reduction.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    function: Reduce,
    axis: Axis,
    x: Memory,
    x_type: DType,
    /// Where each of `x` was on the op's axis, if `x` is the results of segments.
    x_places: Option<Memory>,
    is_second: bool,
    values: Option<Memory>,
    places: Option<Memory>,
    /// The type of the places if there are any, else of the values.
    y_type: DType,
    divisor: f32,
}

pub(super) enum ReduceRoute {
    Staged(Staged<FoldArgs>),
    Sum(Tiles<SumArgs>),
    Extreme(Tiles<ExtremeArgs>),
    Integers(Tiles<ReduceIntegersArgs>),
}

impl ReduceRoute {
    fn inner(&self) -> (&dyn Route, usize) {
        match self {
            Self::Staged(staged) => (staged, 1),
            Self::Sum(tiles) => (tiles, tiles.segments),
            Self::Extreme(tiles) => (tiles, tiles.segments),
            Self::Integers(tiles) => (tiles, tiles.segments),
        }
    }
}

impl Route for ReduceRoute {
    fn kernel(&self) -> Entry {
        self.inner().0.kernel()
    }

    fn group(&self) -> u32 {
        self.inner().0.group()
    }
}

impl Pass {
    pub fn of(&ReduceOp { function, axis, x, y, .. }: &ReduceOp) -> Self {
        let (y_type, y) = (y.dtype, Some(y.memory));
        let (values, places) = if matches!(function, Reduce::ArgMax | Reduce::ArgMin) { (None, y) } else { (y, None) };
        let divisor = if function == Reduce::Mean { axis.len as f32 } else { 1.0 };
        let (x_type, x) = (x.dtype, x.memory);
        Self { function, axis, x, x_type, x_places: None, is_second: false, values, places, y_type, divisor }
    }

    fn is_sum(&self) -> bool {
        matches!(self.function, Reduce::Sum | Reduce::Mean)
    }

    fn split<A: Args>(&self, card: &Card, tiles: Tiles<A>) -> Tiles<A> {
        if self.is_second { tiles } else { tiles.split(card) }
    }

    fn tiles<A: Args>(
        &self,
        card: &Card,
        chunks: [Option<Kernel<A>>; 2],
        [generic, columns]: [Kernel<A>; 2],
    ) -> Tiles<A> {
        let (Axis { outer, len, inner }, dtype) = (self.axis, self.x_type);
        let rows = RowSet { dtype, count: outer, len, fit: Fit::of(card, dtype, len, [(self.x, 0)]) };
        let whole = match inner {
            1 => rows.tiles(card, &chunks, generic, GROUP).narrowed(card),
            _ => Tiles::columns(card, columns, dtype, self.axis),
        };
        self.split(card, whole)
    }

    /// One launch, whose outputs have room for a result of each segment.
    unsafe fn launch_once(&self, route: &ReduceRoute, queue: &Queue<'_>) -> Result<()> {
        let Self { x, x_places, values: y, places, y_type, divisor, .. } = *self;
        let (is_sum, is_minimum) = (self.is_sum(), matches!(self.function, Reduce::Min | Reduce::ArgMin));
        let sign = if is_minimum { -1.0 } else { 1.0 };
        // SAFETY: `x` has the route's shape, and the caller vouches for the outputs.
        unsafe {
            match route {
                ReduceRoute::Staged(staged) => {
                    let extreme = if places.is_some() { FoldCode::PlaceOfExtreme } else { FoldCode::Extreme };
                    let (code, factor) = if is_sum { (FoldCode::Sum, divisor) } else { (extreme, sign) };
                    let op = params! { Fold { code, y_type, factor } };
                    staged.launch(queue, &params! { FoldArgs { y: y.or(places), x, op, blocks: staged.blocks } })
                }
                ReduceRoute::Sum(tiles) => {
                    tiles.launch(queue, &params! { SumArgs { y, x, y_type, divisor, slices: tiles.slices() } })
                }
                ReduceRoute::Extreme(tiles) => {
                    let args = params! { ExtremeArgs { y, places, x, x_places, y_type, sign, slices: tiles.slices() } };
                    tiles.launch(queue, &args)
                }
                ReduceRoute::Integers(tiles) => tiles.launch(queue, &params! { ReduceIntegersArgs {
                    y, places, x, x_places, place_type: y_type, is_sum, flip: -i64::from(is_minimum), slices: tiles.slices(),
                } }),
            }
        }
    }
}

impl Planned for Pass {
    type Route = ReduceRoute;

    fn choose(&self, card: &Card) -> ReduceRoute {
        if !self.x_type.is_float() {
            let whole = Tiles::columns(card, integers::REDUCE_INTEGERS, self.x_type, self.axis);
            return ReduceRoute::Integers(self.split(card, whole));
        }
        let float = float_type(self.x_type);
        match Staged::new(card, staged::FOLD, self.x_type, self.axis, &[self.x]).filter(|_| !self.is_second) {
            Some(staged) => ReduceRoute::Staged(staged),
            None if self.is_sum() => {
                let chunks = [aligned::SUM.get(float), unaligned::SUM.get(float)];
                ReduceRoute::Sum(self.tiles(card, chunks, [generic::SUM, columns::SUM]))
            }
            None => {
                let chunks = [aligned::EXTREME.get(float), unaligned::EXTREME.get(float)];
                ReduceRoute::Extreme(self.tiles(card, chunks, [generic::EXTREME, columns::EXTREME]))
            }
        }
    }

    unsafe fn launch(&self, route: &ReduceRoute, queue: &Queue<'_>) -> Result<()> {
        let segments = route.inner().1;
        if segments == 1 {
            // SAFETY: passed on to the caller.
            return unsafe { self.launch_once(route, queue) };
        }
        let x_type = if self.x_type.is_float() { DType::F32 } else { self.x_type };
        let scratch = |dtype: DType| queue.call.scratch(self.axis.outer * self.axis.inner * segments * dtype.size());
        let (x, x_places) = (scratch(x_type)?, self.places.map(|_| scratch(DType::I64)).transpose()?);
        let y_type = if x_places.is_some() { DType::I64 } else { x_type };
        // SAFETY: the scratch memory is `[outer, segments, inner]`, which the first pass writes and the second reads.
        unsafe {
            Self { values: Some(x), places: x_places, y_type, divisor: 1.0, ..*self }.launch_once(route, queue)?;
            queue.run(&Self {
                axis: Axis { len: segments, ..self.axis },
                x,
                x_type,
                x_places,
                is_second: true,
                ..*self
            })
        }
    }
}
