//! Sums, extremes and their places. A long axis is reduced in segments, and then those are.

use gral_kernels::index;

use super::rows::{Fit, Form, Rows, forms};
use super::short::{Fold, fold, run_stride};
use super::slices::{Plan, Tiled};
use super::{Arg, GROUP, Queue, args};
use crate::backend::{Axis, Memory, Outcome, ReduceOp};
use crate::{DType, Reduce, Result};

const fn kernels(name: &str) -> ([Form; 6], Tiled) {
    let rows = [
        &index::REDUCE_F32,
        &index::REDUCE_F16,
        &index::REDUCE_BF16,
        &index::REDUCE_EDGES_F16,
        &index::REDUCE_EDGES_BF16,
        &index::REDUCE_ROWS,
    ];
    (forms(rows, name), Tiled::new(&index::REDUCE_COLUMNS, name))
}

const SUM: ([Form; 6], Tiled) = kernels("sum");
const EXTREME: ([Form; 6], Tiled) = kernels("extreme");
const INTEGERS: Tiled = Tiled::new(&index::REDUCE_INTEGERS, "reduce_integers");

/// What a pass reads or writes: values, their places on the original axis, or both.
#[derive(Clone, Copy)]
struct Side {
    values: Option<Memory>,
    places: Option<Memory>,
    /// The type of the places if there are any, else of the values.
    dtype: DType,
}

fn plan(queue: &Queue<'_>, function: Reduce, axis: Axis, x: Memory, dtype: DType) -> Result<Plan> {
    let (rows, columns) = if matches!(function, Reduce::Sum | Reduce::Mean) { &SUM } else { &EXTREME };
    if !dtype.is_float() {
        Plan::columns(queue, INTEGERS, dtype, axis)
    } else if axis.inner > 1 {
        Plan::columns(queue, *columns, dtype, axis)
    } else {
        Rows { dtype, count: axis.outer, len: axis.len, fit: Fit::of(queue, dtype, axis.len, [(x, 0)]) }
            .plan(queue, rows, GROUP)?
            .narrowed(queue)
    }
}

unsafe fn pass(queue: &Queue<'_>, op: &ReduceOp, plan: &Plan, x: Side, y: Side, divisor: f32) -> Result<Outcome> {
    let is_sum = matches!(op.function, Reduce::Sum | Reduce::Mean);
    let is_minimum = matches!(op.function, Reduce::Min | Reduce::ArgMin);
    let slices = plan.slices();
    let slices = Arg::of(&slices);
    // SAFETY: `x` has the plan's shape, and `y` has room for a result of each segment.
    unsafe {
        if !op.x.dtype.is_float() {
            plan.launch(
                queue,
                args![y.values, y.places, x.values, x.places, y.dtype, is_sum, -i64::from(is_minimum), slices],
            )
        } else if is_sum {
            plan.launch(queue, args![y.values, x.values, y.dtype, divisor, slices])
        } else {
            let sign = if is_minimum { -1.0f32 } else { 1.0 };
            plan.launch(queue, args![y.values, y.places, x.values, x.places, y.dtype, sign, slices])
        }
    }
}

pub(super) unsafe fn reduce(queue: &Queue<'_>, op: &ReduceOp) -> Result<Outcome> {
    let wants_places = matches!(op.function, Reduce::ArgMax | Reduce::ArgMin);
    let divisor = if op.function == Reduce::Mean { op.axis.len as f32 } else { 1.0 };
    let short = match op.function {
        Reduce::Sum | Reduce::Mean => (Fold::Sum, [divisor, 0.0]),
        Reduce::Max => (Fold::Extreme, [1.0, 0.0]),
        Reduce::Min => (Fold::Extreme, [-1.0, 0.0]),
        Reduce::ArgMax => (Fold::PlaceOfExtreme, [1.0, 0.0]),
        Reduce::ArgMin => (Fold::PlaceOfExtreme, [-1.0, 0.0]),
    };
    if op.x.dtype.is_float() {
        // SAFETY: the tensors are the op's.
        let outcome = unsafe { fold(queue, short, (&op.x, op.axis, run_stride(op.axis)), None, &op.y)? };
        if outcome == Outcome::Done {
            return Ok(outcome);
        }
    }

    let x = Side { values: Some(op.x.memory), places: None, dtype: op.x.dtype };
    let y = Side {
        values: (!wants_places).then_some(op.y.memory),
        places: wants_places.then_some(op.y.memory),
        dtype: op.y.dtype,
    };
    let first = plan(queue, op.function, op.axis, op.x.memory, op.x.dtype)?.split(queue);
    if first.segments == 1 {
        // SAFETY: both sides are the op's tensors.
        return unsafe { pass(queue, op, &first, x, y, divisor) };
    }

    let dtype = if op.x.dtype.is_float() { DType::F32 } else { op.x.dtype };
    let results = op.y.len() * first.segments;
    let values = queue.call.scratch(results * dtype.size())?;
    let places = wants_places.then(|| queue.call.scratch(results * DType::I64.size())).transpose()?;
    let partial = Side { values: Some(values), places, dtype: if wants_places { DType::I64 } else { dtype } };
    let second = plan(queue, op.function, Axis { len: first.segments, ..op.axis }, values, dtype)?;
    // SAFETY: the scratch memory is `[outer, segments, inner]`, which the first pass writes and the second reads.
    unsafe {
        let _ = pass(queue, op, &first, x, partial, 1.0)?;
        pass(queue, op, &second, partial, y, divisor)
    }
}
