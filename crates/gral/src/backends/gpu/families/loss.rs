//! Cross-entropy, by the kernels of the softmax family: one read of a row where a group or a cluster holds it.

use gral_kernels::Entry;
use gral_kernels::families::softmax::*;

use crate::Result;
use crate::backend::CrossEntropyOp;
use crate::backends::gpu::tiling::clusters::Clusters;
use crate::backends::gpu::tiling::rows::{Fit, RowSet, stride};
use crate::backends::gpu::tiling::slices::Tiles;
use crate::backends::gpu::{Card, Planned, Queue, Route, float_type, params};

pub(crate) enum LossRoute {
    Cluster(Clusters<CrossEntropyClusterArgs>),
    Tiled(Tiles<CrossEntropyArgs>),
}

impl LossRoute {
    fn inner(&self) -> &dyn Route {
        match self {
            Self::Cluster(clusters) => clusters,
            Self::Tiled(tiles) => tiles,
        }
    }
}

impl Route for LossRoute {
    fn kernel(&self) -> Entry {
        self.inner().kernel()
    }

    fn group(&self) -> u32 {
        self.inner().group()
    }
}

impl Planned for CrossEntropyOp {
    type Route = LossRoute;

    fn choose(&self, card: &Card) -> LossRoute {
        let ([len], dtype) = (self.logits.dims(), self.logits.dtype);
        let tensors = [Some(self.logits), self.dlogits].into_iter().flatten();
        let fit = Fit::of(card, dtype, len, tensors.map(|tensor| (tensor.memory, stride(Some(tensor)))));
        let rows = RowSet { dtype, count: self.loss.len(), len, fit };
        // The loss alone takes one read in any case.
        let cluster = loss_cluster::CROSS_ENTROPY_CLUSTER.get(float_type(dtype)).filter(|_| self.dlogits.is_some());
        let chunks = [loss_unaligned::CROSS_ENTROPY.get(float_type(dtype))];
        let tiled = || LossRoute::Tiled(rows.tiles_to_write(card, &chunks, loss_generic::CROSS_ENTROPY));
        Clusters::new(card, cluster, rows).map_or_else(tiled, LossRoute::Cluster)
    }

    unsafe fn launch(&self, route: &LossRoute, queue: &Queue<'_>) -> Result<()> {
        let Self { ignores, ignore, logits, targets, dloss, loss, dlogits } = *self;
        let fault = queue.call.fault();
        let op = params! { CrossEntropy {
            logits_stride: stride(Some(logits)), dlogits_stride: stride(dlogits), ignore, ignores,
            target_type: targets.dtype,
        } };
        // SAFETY: each tensor has the route's rows at its own stride, or one value a row. The kernels check a target.
        unsafe {
            match route {
                LossRoute::Cluster(clusters) => clusters.launch(self, queue, |slices| {
                    params! { CrossEntropyClusterArgs { loss, dlogits, logits, targets, dloss, fault, op, slices } }
                }),
                LossRoute::Tiled(tiles) => tiles.launch_phases::<Logits>(queue, |phase, segments, slices| {
                    params! { CrossEntropyArgs { loss, dlogits, logits, targets, dloss, fault, segments, op, phase, slices } }
                }),
            }
        }
    }
}
