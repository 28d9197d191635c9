//! Softmax: in one pass where a group or a cluster holds a slice, and else in two.

use gral_kernels::Entry;
use gral_kernels::families::softmax::*;
use gral_kernels::shared::Phase;

use crate::Result;
use crate::backend::{Axis, SoftmaxOp};
use crate::backends::gpu::tiling::rows::{Fit, RowSet};
use crate::backends::gpu::tiling::slices::Tiles;
use crate::backends::gpu::tiling::staged::Staged;
use crate::backends::gpu::{Card, GROUP, Launch, Planned, Queue, Route, float_type, params};

/// Rows up to this length are a team's, and segments up to it leave room for twice as many groups of half the size.
const TEAM_BYTES: usize = 32 << 10;
/// What a group of a cluster holds, unless the row is too long for that. Four such fit a multiprocessor.
const SEGMENT_BYTES: usize = 54 << 10;
/// Room for the cluster kernel's static shared memory, and for the driver's.
const STATIC_SHARED_BYTES: usize = 4 << 10;

pub(crate) enum SoftmaxRoute {
    Staged(Staged<SoftmaxStagedArgs>),
    Cluster(Tiles<SoftmaxClusterArgs>),
    Tiled(Tiles<SoftmaxArgs>),
}

impl Route for SoftmaxRoute {
    fn kernel(&self) -> Entry {
        match self {
            Self::Staged(staged) => staged.kernel(),
            Self::Cluster(tiles) => tiles.kernel(),
            Self::Tiled(tiles) => tiles.kernel(),
        }
    }

    fn group(&self) -> u32 {
        match self {
            Self::Staged(staged) => staged.group(),
            Self::Cluster(tiles) => tiles.group(),
            Self::Tiled(tiles) => tiles.group(),
        }
    }
}

/// A cluster for each row, if the rows are long and shared memory holds them, for two groups a multiprocessor.
fn in_clusters(card: &Card, RowSet { dtype, count, len, fit }: RowSet) -> Option<Tiles<SoftmaxClusterArgs>> {
    let (kernel, bytes) = (card.runs(cluster::SOFTMAX_CLUSTER.get(float_type(dtype)))?, len * dtype.size());
    let segment_len =
        len.div_ceil(bytes.div_ceil(SEGMENT_BYTES).min(CLUSTER_GROUPS)).next_multiple_of(128 / dtype.size());
    let shared_bytes = segment_len * dtype.size();
    let width = if shared_bytes > TEAM_BYTES { GROUP } else { GROUP / 2 } as usize;
    (fit != Fit::Unlike && bytes > TEAM_BYTES && shared_bytes + STATIC_SHARED_BYTES <= card.max_shared_bytes / 2).then(
        || Tiles::new(kernel, dtype, Axis { outer: count, len, inner: 1 }, width, width).in_segments_of(segment_len),
    )
}

impl Planned for SoftmaxOp {
    type Route = SoftmaxRoute;

    fn choose(&self, card: &Card) -> SoftmaxRoute {
        let (Axis { outer, len, inner }, dtype, tensors) = (self.axis, self.x.dtype, [self.x.memory, self.y.memory]);
        if let Some(staged) = Staged::new(card, staged::SOFTMAX_STAGED, dtype, self.axis, &tensors) {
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
        let rows =
            RowSet { dtype, count: outer, len, fit: Fit::of(card, dtype, len, tensors.map(|memory| (memory, len))) };
        let chunks = chunks.map(|kernels| kernels.get(float_type(dtype)));
        let tiled = || SoftmaxRoute::Tiled(rows.tiles_to_write(card, &chunks, generic));
        in_clusters(card, rows).map_or_else(tiled, SoftmaxRoute::Cluster)
    }

    unsafe fn launch(&self, route: &SoftmaxRoute, queue: &Queue<'_>) -> Result<()> {
        let Self { x, y, scale, log, .. } = *self;
        // A scale of 0 goes into the sign, since the padding of −inf meets the magnitude.
        let (sign, magnitude) = if scale == 0.0 { (0.0, 1.0) } else { (scale.signum(), scale.abs()) };
        let op = params! { Softmax { sign, magnitude, log, phase: Phase::Whole } };
        // SAFETY: both tensors have the route's shape, and a cluster's shared memory holds its row.
        unsafe {
            match route {
                SoftmaxRoute::Staged(staged) => {
                    staged.launch(queue, &params! { SoftmaxStagedArgs { y, x, op, blocks: staged.blocks } })
                }
                SoftmaxRoute::Tiled(tiles) => tiles.launch_phases::<ExpSum>(queue, |phase, segments, slices| {
                    params! { SoftmaxArgs { y, x, segments, op: Softmax { phase, ..op }, slices } }
                }),
                SoftmaxRoute::Cluster(tiles) => {
                    let (cluster, shared_bytes) = (tiles.segments as u32, (tiles.segment_len * x.dtype.size()) as u32);
                    let one = Launch { cluster, shared_bytes, ..Launch::new([cluster, 1, 1], tiles.group()) };
                    let (rows, resident) = (self.axis.outer, queue.resident_clusters(tiles.kernel, &one)? as usize);
                    if resident == 0 {
                        // A share of a card may have too few neighbouring multiprocessors.
                        return Queue { card: Card { tuned: false, ..queue.card }, ..*queue }.run(self);
                    }
                    // Launch the fewest clusters that finish in the same number of rounds, so none idles in the last.
                    let groups = [rows.div_ceil(rows.div_ceil(resident)) as u32 * cluster, 1, 1];
                    let args = params! { SoftmaxClusterArgs { y, x, op, slices: tiles.slices_to_write(&queue.card) } };
                    queue.launch(tiles.kernel, &Launch { groups, ..one }, &args)
                }
            }
        }
    }
}
