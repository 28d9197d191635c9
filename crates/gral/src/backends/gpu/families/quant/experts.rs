//! The product of tokens with the experts that they chose.

use gral_kernels::Entry;

use super::grouping::sum_shares;
use super::portable::{Multiply, PortableRoute};
use crate::backend::ExpertMatmulOp;
use crate::backends::gpu::{Card, Planned, Queue, Route};
use crate::{DType, Result};

pub(crate) enum ExpertRoute {
    Portable(PortableRoute),
}

impl Route for ExpertRoute {
    fn kernel(&self) -> Entry {
        match self {
            Self::Portable(route) => route.kernel(),
        }
    }

    fn group(&self) -> u32 {
        match self {
            Self::Portable(route) => route.group(),
        }
    }
}

impl Planned for ExpertMatmulOp {
    type Route = ExpertRoute;

    fn choose(&self, card: &Card) -> ExpertRoute {
        ExpertRoute::Portable(Multiply::with_experts(self, self.y).choose(card))
    }

    unsafe fn launch(&self, route: &ExpertRoute, queue: &Queue<'_>) -> Result<()> {
        let ExpertRoute::Portable(route) = route;
        // SAFETY: passed on to the caller, and the terms have a row for each choice.
        unsafe {
            if self.shares.is_none() {
                return Multiply::with_experts(self, self.y).launch(route, queue);
            }
            let terms = queue.call.scratch_tensor(DType::F32, &[self.experts.len(), self.y.dims::<1>()[0]])?;
            Multiply::with_experts(self, terms).launch(route, queue)?;
            sum_shares(queue, self, terms)
        }
    }
}
