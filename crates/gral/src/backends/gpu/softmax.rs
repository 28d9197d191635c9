//! Softmax: in one pass where a team or a cluster holds a slice, and else in two.

use bytemuck::{Pod, Zeroable};
use gral_kernels::index;

use super::rows::{Fit, Form, Rows, forms};
use super::short::{ShortKernel, ShortPlan, run_stride};
use super::slices::{Phase, Plan, Tiled};
use super::{Arg, Queue, args};
use crate::Result;
use crate::backend::{Axis, Memory, Outcome, SoftmaxOp};

const ROWS: &[Form] = &forms(
    [
        &index::SOFTMAX_F32,
        &index::SOFTMAX_F16,
        &index::SOFTMAX_BF16,
        &index::SOFTMAX_ANY_F32,
        &index::SOFTMAX_ANY_F16,
        &index::SOFTMAX_ANY_BF16,
        &index::SOFTMAX_ROWS,
    ],
    "softmax",
);
const CLUSTERS: [Form; 3] =
    forms([&index::SOFTMAX_CLUSTER_F32, &index::SOFTMAX_CLUSTER_F16, &index::SOFTMAX_CLUSTER_BF16], "softmax");
const SHORT: ShortKernel = ShortKernel::new("softmax", 1);
const COLUMNS: Tiled = Tiled::new(&index::SOFTMAX_COLUMNS, "softmax");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Softmax {
    sign: f32,
    magnitude: f32,
    log: u32,
    phase: u32,
}

impl Softmax {
    fn new(op: &SoftmaxOp, phase: Phase) -> Self {
        let (sign, magnitude) = factors(op.scale);
        Self { sign, magnitude, log: op.log.into(), phase: phase as u32 }
    }
}

/// The sign and the magnitude. A scale of 0 goes into the sign, since the padding of −inf meets the magnitude.
fn factors(scale: f32) -> (f32, f32) {
    if scale == 0.0 { (0.0, 1.0) } else { (scale.signum(), scale.abs()) }
}

unsafe fn run(queue: &Queue<'_>, op: &SoftmaxOp, plan: &Plan, phase: Phase, masses: Option<Memory>) -> Result<Outcome> {
    let (params, slices) = (Softmax::new(op, phase), plan.slices());
    // SAFETY: both tensors have the plan's shape, and `masses` has room for two floats a segment if the phase uses it.
    unsafe { plan.launch(queue, args![op.y, op.x, masses, Arg::of(&params), Arg::of(&slices)]) }
}

pub(super) unsafe fn softmax(queue: &Queue<'_>, op: &SoftmaxOp) -> Result<Outcome> {
    let (Axis { outer, len, inner }, dtype) = (op.axis, op.x.dtype);
    let stride = run_stride(op.axis);
    let tensors = [(op.x.memory, stride), (op.y.memory, stride)];
    if let Some(plan) = ShortPlan::new(queue, SHORT, dtype, op.axis, &tensors)? {
        let (sign, magnitude) = factors(op.scale);
        // SAFETY: both tensors have the plan's shape.
        return unsafe {
            plan.launch(queue, args![op.y, op.x, stride as u32, sign, magnitude, op.log, Arg::of(&plan.blocks)])
        };
    }

    let plan = if inner > 1 {
        Plan::columns(queue, COLUMNS, dtype, op.axis)?
    } else {
        let rows = Rows { dtype, count: outer, len, fit: Fit::of(queue, dtype, len, tensors) };
        if let Some(clusters) = rows.in_clusters(queue, &CLUSTERS)? {
            let (params, slices) = (Softmax::new(op, Phase::Whole), clusters.plan.slices());
            // SAFETY: both tensors have the plan's shape.
            return unsafe { clusters.launch(queue, args![op.y, op.x, Arg::of(&params), Arg::of(&slices)]) };
        }
        rows.plan_to_write(queue, ROWS)?
    };

    // SAFETY: the op is the caller's, and the scratch memory has the size that `run` asks.
    plan.in_phases(queue, |plan, phase, masses| unsafe { run(queue, op, plan, phase, masses) })
}
