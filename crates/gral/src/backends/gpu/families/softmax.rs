//! Softmax: in one pass where a group or a cluster holds a slice, and else in two. Also its gradient.

use gral_kernels::Entry;
use gral_kernels::families::softmax::*;
use gral_kernels::shared::Phase;

use crate::Result;
use crate::backend::{Axis, SoftmaxBackwardOp, SoftmaxOp};
use crate::backends::gpu::tiling::clusters::Clusters;
use crate::backends::gpu::tiling::rows::{Fit, RowSet};
use crate::backends::gpu::tiling::slices::Tiles;
use crate::backends::gpu::tiling::staged::Staged;
use crate::backends::gpu::{Card, Planned, Queue, Route, float_type, params};

pub(crate) enum SoftmaxRoute {
    Staged(Staged<SoftmaxStagedArgs>),
    Cluster(Clusters<SoftmaxClusterArgs>),
    Tiled(Tiles<SoftmaxArgs>),
}

impl Route for SoftmaxRoute {
    fn kernel(&self) -> Entry {
        match self {
            Self::Staged(staged) => staged.kernel(),
            Self::Cluster(clusters) => clusters.kernel(),
            Self::Tiled(tiles) => tiles.kernel(),
        }
    }

    fn group(&self) -> u32 {
        match self {
            Self::Staged(staged) => staged.group(),
            Self::Cluster(clusters) => clusters.group(),
            Self::Tiled(tiles) => tiles.group(),
        }
    }
}

impl Planned for SoftmaxOp {
    type Route = SoftmaxRoute;

    fn choose(&self, card: &Card) -> SoftmaxRoute {
        let (Axis { outer, len, inner }, dtype, tensors) = (self.axis, self.x.dtype, [self.x.memory, self.y.memory]);
        // Only the kernels that move single elements write another type.
        if !self.mixed
            && let Some(staged) = Staged::new(card, staged::SOFTMAX_STAGED, dtype, self.axis, &tensors)
        {
            return SoftmaxRoute::Staged(staged);
        }
        let (columns, generic, chunks) = if self.log {
            (columns::LOG_SOFTMAX, generic::LOG_SOFTMAX, [aligned::LOG_SOFTMAX, unaligned::LOG_SOFTMAX])
        } else {
            (columns::SOFTMAX, generic::SOFTMAX, [aligned::SOFTMAX, unaligned::SOFTMAX])
        };
        if inner > 1 {
            return SoftmaxRoute::Tiled(Tiles::columns(card, columns, dtype, self.axis).split_for_phases(card));
        }
        let fit = if self.mixed { Fit::Unlike } else { Fit::of(card, dtype, len, tensors.map(|memory| (memory, len))) };
        let rows = RowSet { dtype, count: outer, len, fit };
        let chunks = chunks.map(|kernels| kernels.get(float_type(dtype)));
        let tiled = || SoftmaxRoute::Tiled(rows.tiles_to_write(card, &chunks, generic));
        Clusters::new(card, cluster::SOFTMAX_CLUSTER.get(float_type(dtype)), rows)
            .map_or_else(tiled, SoftmaxRoute::Cluster)
    }

    unsafe fn launch(&self, route: &SoftmaxRoute, queue: &Queue<'_>) -> Result<()> {
        let Self { x, y, scale, log, .. } = *self;
        // A scale of 0 goes into the sign, since the padding of −inf meets the magnitude.
        let (sign, magnitude) = if scale == 0.0 { (0.0, 1.0) } else { (scale.signum(), scale.abs()) };
        let op = params! { Softmax { sign, magnitude, log, phase: Phase::Whole, y_type: y.dtype } };
        // SAFETY: both tensors have the route's shape.
        unsafe {
            match route {
                SoftmaxRoute::Staged(staged) => {
                    staged.launch(queue, &params! { SoftmaxStagedArgs { y, x, op, blocks: staged.blocks } })
                }
                SoftmaxRoute::Tiled(tiles) => tiles.launch_phases::<ExpSum>(queue, |phase, segments, slices| {
                    params! { SoftmaxArgs { y, x, segments, op: Softmax { phase, ..op }, slices } }
                }),
                SoftmaxRoute::Cluster(clusters) => {
                    clusters.launch(self, queue, |slices| params! { SoftmaxClusterArgs { y, x, op, slices } })
                }
            }
        }
    }
}

impl Planned for SoftmaxBackwardOp {
    type Route = Tiles<SoftmaxBackwardArgs>;

    fn choose(&self, card: &Card) -> Self::Route {
        let (Axis { outer, len, inner }, dtype) = (self.axis, self.y.dtype);
        if inner > 1 {
            return Tiles::columns(card, backward_columns::SOFTMAX_BACKWARD, dtype, self.axis).split_for_phases(card);
        }
        let fit = Fit::of(card, dtype, len, [self.y, self.dy, self.dx].map(|tensor| (tensor.memory, len)));
        let chunks = [backward_aligned::SOFTMAX_BACKWARD.get(float_type(dtype)).filter(|_| self.dx.dtype == dtype)];
        RowSet { dtype, count: outer, len, fit }.tiles_to_write(card, &chunks, backward_generic::SOFTMAX_BACKWARD)
    }

    unsafe fn launch(&self, tiles: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { scale, y, dy, dx, .. } = *self;
        let args = |phase, segments, slices| {
            params! { SoftmaxBackwardArgs { dx, y, dy, segments, scale, dx_type: dx.dtype, phase, slices } }
        };
        // SAFETY: all three tensors have the route's shape.
        unsafe { tiles.launch_phases::<f32>(queue, args) }
    }
}
