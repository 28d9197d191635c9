//! Long rows that a cluster holds in shared memory. `cluster_rows.h` explains the terms.

use gral_kernels::families::softmax::CLUSTER_GROUPS;
use gral_kernels::shared::Slices;
use gral_kernels::{Args, Entry, Kernel};

use super::rows::{Fit, RowSet};
use super::slices::Tiles;
use crate::Result;
use crate::backend::Axis;
use crate::backends::gpu::{Card, GROUP, Launch, Planned, Queue, Route};

/// Rows up to this length are a team's, and segments up to it leave room for twice as many groups of half the size.
const TEAM_BYTES: usize = 32 << 10;
/// What a group of a cluster holds, unless the row is too long for that. Four such fit a multiprocessor.
const SEGMENT_BYTES: usize = 54 << 10;
/// Room for the cluster kernel's static shared memory, and for the driver's.
const STATIC_SHARED_BYTES: usize = 4 << 10;

/// A kernel that is written over `cluster_rows.h`, and the way that it splits the rows.
pub(crate) struct Clusters<A> {
    tiles: Tiles<A>,
    rows: usize,
    shared_bytes: usize,
}

impl<A> Route for Clusters<A> {
    fn kernel(&self) -> Entry {
        self.tiles.kernel()
    }

    fn group(&self) -> u32 {
        self.tiles.group()
    }
}

impl<A: Args> Clusters<A> {
    /// A cluster for each row, if the rows are long and shared memory holds them, for two groups a multiprocessor.
    pub fn new(card: &Card, kernel: Option<Kernel<A>>, RowSet { dtype, count, len, fit }: RowSet) -> Option<Self> {
        let (kernel, bytes) = (card.runs(kernel)?, len * dtype.size());
        let segment_len =
            len.div_ceil(bytes.div_ceil(SEGMENT_BYTES).min(CLUSTER_GROUPS)).next_multiple_of(128 / dtype.size());
        let shared_bytes = segment_len * dtype.size();
        let width = if shared_bytes > TEAM_BYTES { GROUP } else { GROUP / 2 } as usize;
        let fits = shared_bytes + STATIC_SHARED_BYTES <= card.max_shared_bytes / 2;
        (fit != Fit::Unlike && bytes > TEAM_BYTES && fits).then(|| {
            let tiles = Tiles::new(kernel, dtype, Axis { outer: count, len, inner: 1 }, width, width);
            Self { tiles: tiles.in_segments_of(segment_len), rows: count, shared_bytes }
        })
    }

    /// Queues the kernel, or `work` by a portable route if the device holds no cluster.
    ///
    /// # Safety
    ///
    /// As for [`Planned::launch`] of `work`, whose arguments `args` makes.
    pub unsafe fn launch(&self, work: &impl Planned, queue: &Queue<'_>, args: impl Fn(Slices) -> A) -> Result<()> {
        let Self { tiles, rows, shared_bytes } = self;
        let (cluster, shared_bytes) = (tiles.segments as u32, *shared_bytes as u32);
        let one = Launch { cluster, shared_bytes, ..Launch::new([cluster, 1, 1], tiles.group()) };
        let resident = queue.resident_clusters(tiles.kernel, &one)? as usize;
        // SAFETY: passed on to the caller, and a cluster's shared memory holds its row.
        unsafe {
            if resident == 0 {
                // A share of a card may have too few neighbouring multiprocessors.
                return Queue { card: Card { tuned: false, ..queue.card }, ..*queue }.run(work);
            }
            // Launch the fewest clusters that finish in the same number of rounds, so none idles in the last.
            let groups = [rows.div_ceil(rows.div_ceil(resident)) as u32 * cluster, 1, 1];
            queue.launch(tiles.kernel, &Launch { groups, ..one }, &args(tiles.slices_to_write(&queue.card)))
        }
    }
}
