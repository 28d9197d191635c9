//! RMS and layer norm.

use bytemuck::{Pod, Zeroable};
use gral_kernels::index;

use super::rows::{Fit, Form, Rows, forms};
use super::short::{ShortKernel, ShortPlan};
use super::slices::{Plan, Tiled};
use super::{Arg, GROUP, Queue, args};
use crate::backend::{Axis, NormOp, Outcome, Tensor};
use crate::{DType, Result};

/// The first is for layer norms alone. They wait twice for their team, and so gain more from fewer registers than they
/// lose by reading the weight late.
const ROWS: &[Form] = &forms(
    [
        &index::NORM_LEAN_F32,
        &index::NORM_F32,
        &index::NORM_F16,
        &index::NORM_BF16,
        &index::NORM_EDGES_F32,
        &index::NORM_EDGES_F16,
        &index::NORM_EDGES_BF16,
        &index::NORM_LONG_F32,
        &index::NORM_ANY_F32,
        &index::NORM_ANY_F16,
        &index::NORM_ANY_BF16,
        &index::NORM_ROWS,
    ],
    "normalize_rows",
);
const PAIRS: &[Form] =
    &forms([&index::NORM_PAIRS_F32, &index::NORM_PAIRS_F16, &index::NORM_PAIRS_BF16], "normalize_rows");
const CLUSTERS: [Form; 3] =
    forms([&index::NORM_CLUSTER_F32, &index::NORM_CLUSTER_F16, &index::NORM_CLUSTER_BF16], "normalize_rows");
/// For most norms, and for an unaligned layer norm. With longer rows a multiprocessor holds fewer than three groups, or
/// four, and then reading the rows twice is faster.
const LONGEST_IN_CLUSTERS_BYTES: [usize; 2] = [576 << 10, 432 << 10];
/// The first forms of `MEASURE` and `FINISH` are for plain norms alone.
const PLAIN_FORMS: usize = 3;
const MEASURE: &[Form] = &forms(
    [
        &index::NORM_MEASURE_PLAIN_F32,
        &index::NORM_MEASURE_PLAIN_F16,
        &index::NORM_MEASURE_PLAIN_BF16,
        &index::NORM_MEASURE_F32,
        &index::NORM_MEASURE_F16,
        &index::NORM_MEASURE_BF16,
        &index::NORM_MEASURE_ROWS,
    ],
    "measure",
);
/// Its teams are as wide as a row has segments.
const CONCLUDE: Tiled = Tiled { values: 1, ..Tiled::new(&index::NORM_CONCLUDE, "conclude") };
const FINISH: &[Form] = &forms(
    [
        &index::NORM_FINISH_PLAIN_F32,
        &index::NORM_FINISH_PLAIN_F16,
        &index::NORM_FINISH_PLAIN_BF16,
        &index::NORM_FINISH_F32,
        &index::NORM_FINISH_F16,
        &index::NORM_FINISH_BF16,
        &index::NORM_FINISH_ROWS,
    ],
    "finish",
);
const PAIR_HEIGHT: usize = index::NORM_PAIRS_F32.number("STACK");
const FINISH_HEIGHT: usize = index::NORM_FINISH_ROWS.number("STACK");
/// A team that reads a longer row again would no longer find much of it in the cache.
const LONGEST_FOR_A_TEAM: usize = 1 << 15;
const SHORT: ShortKernel = ShortKernel::without_wide("normalize_rows");
const SHORT_WITH_ADDEND: ShortKernel = ShortKernel::new("normalize_with_addend", 2);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Norm {
    /// Of `x`, `before`, `after`, `sum` and `y`.
    strides: [u64; 5],
    eps: f32,
    centered: u32,
    shifted: u32,
    unused: u32,
}

/// Rows in the stacks of `norm_stacks.h`.
struct Stacks {
    /// With a row for each stack.
    slices: Rows,
    period_bits: u32,
    exceed_cache: bool,
}

impl Stacks {
    fn new(queue: &Queue<'_>, rows: Rows, norm: &Norm, height: usize) -> Self {
        let stride_bytes = if rows.fit == Fit::Unlike { 0 } else { norm.strides[0] as usize * rows.dtype.size() };
        let period_bits = 4_u32.saturating_sub(stride_bytes.trailing_zeros());
        let period = 1 << period_bits;
        let count = rows.count / (period * height) * period + period.min(rows.count % (period * height));
        let exceed_cache = queue.exceeds_cache(rows.count * rows.len * rows.dtype.size());
        Self { slices: Rows { count, ..rows }, period_bits, exceed_cache }
    }
}

pub(super) unsafe fn norm(queue: &Queue<'_>, op: &NormOp) -> Result<Outcome> {
    let dtype = op.x.dtype;
    let mut after = op.after;
    if let Some(shared) = after.filter(|_| op.after == op.sum) {
        // The kernel writes the sum before it reads `after`, which saves it registers.
        let copy = queue.call.scratch_tensor(dtype, shared.shape())?;
        // SAFETY: the copy is new, and of the same shape.
        unsafe { queue.call.copy(shared, copy)? };
        after = Some(copy);
    }

    let tensors = [Some(&op.x), op.before.as_ref(), after.as_ref(), op.sum.as_ref(), Some(&op.y)];
    let strides = tensors.map(|tensor| tensor.and_then(Tensor::rows).map_or(0, |rows| rows.stride));
    let rows = tensors.into_iter().zip(strides).filter_map(|(tensor, stride)| Some((tensor?.memory, stride)));
    let [len] = op.x.dims();
    let vectors_are_aligned =
        [Some(op.weight), op.bias].iter().flatten().all(|vector| queue.is_aligned(vector.memory, 16));
    let fit = match Fit::of(queue, dtype, len, rows) {
        Fit::Whole if !vectors_are_aligned => Fit::Alike,
        fit => fit,
    };
    let norm = Norm {
        strides: strides.map(|stride| stride as u64),
        eps: op.eps,
        centered: op.centered.into(),
        shifted: (fit != Fit::Whole).into(),
        unused: 0,
    };
    let (op, rows) = (&NormOp { after, ..*op }, Rows { dtype, count: op.x.len() / len, len, fit });
    let (NormOp { y, sum, means, scales, x, before, weight, bias, .. }, params) = (*op, Arg::of(&norm));
    if is_plain(op)
        && len * dtype.size() <= LONGEST_IN_CLUSTERS_BYTES[usize::from(op.centered && fit != Fit::Whole)]
        && let Some(clusters) = rows.in_clusters(queue, &CLUSTERS)?
    {
        let slices = clusters.plan.slices();
        // SAFETY: each tensor has the plan's rows at its own stride, one row, or one value a row.
        return unsafe { clusters.launch(queue, args![y, means, scales, x, weight, bias, params, Arg::of(&slices)]) };
    }
    // SAFETY: the rows and the strides are the op's.
    if unsafe { in_pairs(queue, op, rows, &norm)? } == Outcome::Done {
        return Ok(Outcome::Done);
    }
    // SAFETY: the rows and the strides are the op's.
    if unsafe { of_short_rows(queue, op, rows, strides)? } == Outcome::Done {
        return Ok(Outcome::Done);
    }
    if len > LONGEST_FOR_A_TEAM {
        // SAFETY: the rows and the strides are the op's.
        return unsafe { of_long_rows(queue, op, rows, &norm) };
    }
    let plan = rows.plan_to_write(queue, &ROWS[usize::from(!op.centered)..])?.passing(queue);
    let slices = plan.slices();
    // SAFETY: each tensor has the plan's rows at its own stride, one row, or one value a row.
    unsafe {
        plan.launch(queue, args![y, sum, means, scales, x, before, after, weight, bias, params, Arg::of(&slices)])
    }
}

/// Whether nothing is added to the rows, and no sum is written.
fn is_plain(op: &NormOp) -> bool {
    [op.before, op.after, op.sum].iter().all(Option::is_none)
}

/// Takes a plain norm of unaligned rows, if they are of a length that suits one team.
unsafe fn in_pairs(queue: &Queue<'_>, op: &NormOp, rows: Rows, norm: &Norm) -> Result<Outcome> {
    if rows.fit != Fit::Alike || !is_plain(op) {
        return Ok(Outcome::Declined);
    }
    let Stacks { slices, period_bits, exceed_cache } = Stacks::new(queue, rows, norm, PAIR_HEIGHT);
    let Some(plan) = slices.plan_if_taken(queue, PAIRS)? else { return Ok(Outcome::Declined) };
    let (NormOp { y, means, scales, x, weight, bias, .. }, slices) = (*op, plan.passing_if(exceed_cache).slices());
    let args = args![y, means, scales, x, weight, bias, rows.count, period_bits, Arg::of(norm), Arg::of(&slices)];
    // SAFETY: each tensor has the stacks' rows at its own stride, one row, or one value a row.
    unsafe { plan.launch(queue, args) }
}

/// Declines rows that are not short, and a norm that adds both before and after.
unsafe fn of_short_rows(queue: &Queue<'_>, op: &NormOp, rows: Rows, strides: [usize; 5]) -> Result<Outcome> {
    let NormOp { y, sum, means, scales, x, before, after, weight, bias, centered, eps } = *op;
    let [x_stride, before_stride, after_stride, sum_stride, y_stride] = strides;
    let (addend, addend_stride) = match (before, after) {
        (Some(_), Some(_)) => return Ok(Outcome::Declined),
        (Some(_), None) => (before, before_stride),
        (None, _) => (after, after_stride),
    };
    // `x` stands in for a tensor that is not there.
    let place = |tensor: Option<Tensor>, stride| tensor.map_or((x.memory, x_stride), |tensor| (tensor.memory, stride));
    let tensors = [(x.memory, x_stride), place(addend, addend_stride), place(sum, sum_stride), (y.memory, y_stride)];
    let kernel = if addend.is_some() { SHORT_WITH_ADDEND } else { SHORT };
    let axis = Axis { outer: rows.count, len: rows.len, inner: 1 };
    let Some(plan) = ShortPlan::new(queue, kernel, rows.dtype, axis, &tensors)? else {
        return Ok(Outcome::Declined);
    };
    let [x_stride, addend_stride, sum_stride, y_stride] = tensors.map(|(_, stride)| stride as u32);
    let (adds_before, blocks) = (before.is_some(), Arg::of(&plan.blocks));
    let args: &[Arg<'_>] = if addend.is_some() {
        args![
            y,
            sum,
            means,
            scales,
            x,
            addend,
            weight,
            bias,
            x_stride,
            addend_stride,
            sum_stride,
            y_stride,
            adds_before,
            centered,
            eps,
            blocks
        ]
    } else {
        args![y, means, scales, x, weight, bias, x_stride, y_stride, centered, eps, blocks]
    };
    // SAFETY: each tensor has the plan's rows at its own stride, one row, or one value a row.
    unsafe { plan.launch(queue, args) }
}

/// Measures the rows in segments, merges those, and then reads the rows again to write them.
unsafe fn of_long_rows(queue: &Queue<'_>, op: &NormOp, rows: Rows, norm: &Norm) -> Result<Outcome> {
    let NormOp { y, sum, x, before, after, weight, bias, .. } = *op;
    let (count, params) = (rows.count, Arg::of(norm));
    let first_form = if is_plain(op) { 0 } else { PLAIN_FORMS };
    let measure = rows.plan(queue, &MEASURE[first_form..], GROUP)?.split(queue);
    let segments = queue.call.scratch(count * measure.segments * size_of::<[f32; 3]>())?;

    let conclude = Plan::rows(queue, CONCLUDE, DType::F32, [count, measure.segments], GROUP)?;
    let or_scratch = |asked: Option<Tensor>| {
        asked.map_or_else(|| queue.call.scratch(count * size_of::<f32>()), |tensor| Ok(tensor.memory))
    };
    let (means, scales) = (or_scratch(op.means)?, or_scratch(op.scales)?);

    let Stacks { slices: stacks, period_bits, exceed_cache } = Stacks::new(queue, rows, norm, FINISH_HEIGHT);
    // Smaller groups are 1% faster here.
    let finish = stacks.plan(queue, &FINISH[first_form..], GROUP / 2)?;
    let finish = finish.in_segments(finish.tiles()).backwards().passing_if(exceed_cache);

    // SAFETY: the plans have the op's rows, and each launch reads only the scratch memory that the one before it wrote.
    unsafe {
        let _ = measure.launch(queue, args![segments, x, before, params, Arg::of(&measure.slices())])?;
        let len = rows.len as f32;
        let _ = conclude.launch(queue, args![means, scales, segments, len, params, Arg::of(&conclude.slices())])?;
        let slices = finish.slices();
        finish.launch(
            queue,
            args![y, sum, means, scales, x, before, after, weight, bias, count, period_bits, params, Arg::of(&slices)],
        )
    }
}
