//! A matrix times a vector.

use bytemuck::{Pod, Zeroable};
use gral_kernels::index;

use super::rows::{self, Fit, Form, forms};
use super::short::{Fold, fold};
use super::slices::Plan;
use super::{Arg, GROUP, Queue, args, type_code};
use crate::backend::{Axis, GemvOp, Memory, Outcome, Rows, Tensor};
use crate::{DType, Result};

const KERNELS: &[Form] = &forms([&index::GEMV_F32, &index::GEMV_F16, &index::GEMV_BF16, &index::GEMV_ROWS], "gemv");

/// `ROWS` of `gemv.h`.
const ROWS_A_TEAM: usize = 4;
/// Shorter rows are not cut into segments: a decoder's products are too small to pay for a second launch.
const LONGEST_WHOLE_ROW: usize = 1 << 15;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Gemv {
    rows: u64,
    stride: u64,
    alpha: f32,
    beta: f32,
    x_type: u32,
    y_type: u32,
}

/// A matrix and a vector, which is all ones if it is absent.
struct Product<'a> {
    a: &'a Tensor,
    rows: Rows,
    x: Option<&'a Tensor>,
}

impl Product<'_> {
    fn plan(&self, queue: &Queue<'_>) -> Result<Plan> {
        let (Rows { count, len, stride }, dtype) = (self.rows, self.a.dtype);
        let fit =
            Fit::of(queue, dtype, len, [(self.a.memory, stride)].into_iter().chain(self.x.map(|x| (x.memory, 0))));
        // Single elements keep fewer bytes in flight, which more, smaller teams make up for.
        let widest = if fit == Fit::Whole { GROUP } else { GROUP / 2 };
        rows::Rows { dtype, count: count.div_ceil(ROWS_A_TEAM), len, fit }.plan(queue, KERNELS, widest)?.narrowed(queue)
    }

    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        plan: &Plan,
        [alpha, beta]: [f32; 2],
        y: Memory,
        y_type: DType,
    ) -> Result<Outcome> {
        let (x_type, y_type) = (type_code(self.x.unwrap_or(self.a).dtype), type_code(y_type));
        let params =
            Gemv { rows: self.rows.count as u64, stride: self.rows.stride as u64, alpha, beta, x_type, y_type };
        let slices = plan.slices();
        // SAFETY: the plan is this product's, and `y` has room for a result of each row's segments.
        unsafe { plan.launch(queue, args![y, *self.a, self.x.copied(), Arg::of(&params), Arg::of(&slices)]) }
    }
}

pub(super) unsafe fn gemv(queue: &Queue<'_>, op: &GemvOp) -> Result<Outcome> {
    let Some(rows) = op.a.rows() else { return Ok(Outcome::Declined) };
    let product = Product { a: &op.a, rows, x: Some(&op.x) };
    let axis = Axis { outer: rows.count, len: rows.len, inner: 1 };
    // SAFETY: the tensors are the op's.
    if unsafe { fold(queue, (Fold::Dot, [op.alpha, op.beta]), (&op.a, axis, rows.stride), Some(op.x), &op.y)? }
        == Outcome::Done
    {
        return Ok(Outcome::Done);
    }

    let whole = product.plan(queue)?;
    let plan = if rows.len > LONGEST_WHOLE_ROW { whole.split(queue) } else { whole };
    if plan.segments == 1 {
        // SAFETY: the tensors are the op's.
        return unsafe { product.launch(queue, &plan, [op.alpha, op.beta], op.y.memory, op.y.dtype) };
    }

    let sums = queue.call.scratch_tensor(DType::F32, &[rows.count, plan.segments])?;
    let total = Product { a: &sums, rows: Rows { len: plan.segments, stride: plan.segments, ..rows }, x: None };
    // SAFETY: the first launch writes all of `sums`, and the second has one result for each element of `y`.
    unsafe {
        let _ = product.launch(queue, &plan, [1.0, 0.0], sums.memory, DType::F32)?;
        total.launch(queue, &total.plan(queue)?, [op.alpha, op.beta], op.y.memory, op.y.dtype)
    }
}
