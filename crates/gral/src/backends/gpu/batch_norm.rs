//! Plans batch norm. `batch_norm.h` explains the terms.

use bytemuck::{Pod, Zeroable};
use gral_kernels::Kernel;
use gral_kernels::index::BATCH_NORM;

use super::{Arg, Divisor, GROUP, Queue, args, type_code};
use crate::Result;
use crate::backend::{Axis, BatchNormBackwardOp, BatchNormOp, BatchNormTrainingOp, Memory, Outcome, Tensor};

const APPLY: Kernel = BATCH_NORM.kernel("batch_norm_apply");
const MOMENTS: Kernel = BATCH_NORM.kernel("batch_norm_moments");
const JOIN_MOMENTS: Kernel = BATCH_NORM.kernel("batch_norm_join_moments");
const GRADIENT_SUMS: Kernel = BATCH_NORM.kernel("batch_norm_gradient_sums");
const JOIN_GRADIENTS: Kernel = BATCH_NORM.kernel("batch_norm_join_gradients");
const INPUT_GRADIENT: Kernel = BATCH_NORM.kernel("batch_norm_input_gradient");

/// The elements of a vector.
const QUAD: usize = 4;
/// The vectors that a thread loads together, which is all that it takes when it only maps them.
const AT_ONCE: usize = 4;
/// The most vectors that a thread sums. More would leave fewer records, and lose accuracy.
const LONGEST_PART: usize = 64;
/// The threads that keep a multiprocessor busy.
const BUSY_THREADS: usize = 1024;
/// The most neighbouring threads that stay in one line.
const LONGEST_RUN: usize = 32;
const RECORD_BYTES: usize = 3 * size_of::<f32>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layout {
    lines: Divisor,
    inner: Divisor,
    vectors: u64,
    run: Divisor,
    parts: u64,
    channels: u64,
    lanes: u32,
    lanes_are_channels: u32,
    dtype: u32,
    count: f32,
}

/// How tensors of one shape and type are spread over threads.
struct Spread {
    layout: Layout,
    threads: usize,
}

impl Spread {
    /// For a kernel that maps each element.
    fn to_map(queue: &Queue<'_>, shape: Axis, tensors: &[Tensor]) -> Self {
        Self::new(queue, shape, tensors, AT_ONCE)
    }

    /// For a kernel that sums each channel.
    fn to_sum(queue: &Queue<'_>, shape: Axis, tensors: &[Tensor]) -> Self {
        let share = tensors[0].len() / (QUAD * BUSY_THREADS * queue.limits.multiprocessors as usize);
        Self::new(queue, shape, tensors, share.next_multiple_of(AT_ONCE).clamp(2 * AT_ONCE, LONGEST_PART))
    }

    fn new(queue: &Queue<'_>, shape: Axis, tensors: &[Tensor], vectors_a_thread: usize) -> Self {
        let dtype = tensors[0].dtype;
        let aligned = tensors.iter().all(|tensor| queue.is_aligned(tensor.memory, QUAD * dtype.size()));
        let (lanes, lines, inner) = match shape {
            Axis { len, inner, .. } if aligned && inner.is_multiple_of(QUAD) => (QUAD, len, inner / QUAD),
            Axis { len, inner: 1, .. } if aligned && len.is_multiple_of(QUAD) => (QUAD, len / QUAD, 1),
            Axis { len, inner, .. } => (1, len, inner),
        };
        let vectors = shape.outer * inner;
        let wanted_parts = vectors.div_ceil(vectors_a_thread);
        let run = 1 << inner.min(wanted_parts).min(LONGEST_RUN).ilog2();
        // Whole runs, and no part without a vector.
        let parts = wanted_parts.next_multiple_of(run).min(vectors / run * run);
        let layout = Layout {
            lines: Divisor::new(lines),
            inner: Divisor::new(inner),
            vectors: vectors as u64,
            run: Divisor::new(run),
            parts: parts as u64,
            channels: shape.len as u64,
            lanes: lanes as u32,
            lanes_are_channels: (lines != shape.len).into(),
            dtype: type_code(dtype),
            count: (shape.outer * shape.inner) as f32,
        };
        Self { layout, threads: lines * parts }
    }

    fn arg(&self) -> Arg<'_> {
        Arg::of(&self.layout)
    }

    fn records(&self, queue: &Queue<'_>) -> Result<Memory> {
        queue.call.scratch((self.layout.channels * self.layout.parts) as usize * RECORD_BYTES)
    }

    /// The groups, the group's size and the team's, for a kernel that joins each channel's records.
    fn teams(&self, queue: &Queue<'_>, kernel: Kernel) -> Result<(usize, u32, u32)> {
        let group = queue.group(kernel, GROUP)?;
        let team = self.layout.parts.next_power_of_two().min(group.into()) as u32;
        Ok(((self.layout.channels as usize).div_ceil((group / team) as usize), group, team))
    }
}

/// # Safety
///
/// As for `Kernels::execute`.
pub(super) unsafe fn inference(queue: &Queue<'_>, op: &BatchNormOp) -> Result<Outcome> {
    let map = Spread::to_map(queue, op.channels, &[op.x, op.y]);
    let args = args![map.arg(), op.x, op.scale, op.bias, op.mean, op.variance, false, op.eps, op.y];
    // SAFETY: the layout is that of the tensors.
    unsafe { queue.launch_each(APPLY, map.threads, args) }
}

/// # Safety
///
/// As for `Kernels::execute`.
pub(super) unsafe fn training(queue: &Queue<'_>, op: &BatchNormTrainingOp) -> Result<Outcome> {
    let BatchNormTrainingOp { channels, eps, momentum, x, scale, bias, y, .. } = *op;
    let BatchNormTrainingOp { running_mean, running_variance, saved_mean: mean, saved_inv_std: inv_std, .. } = *op;
    let (sum, map) = (Spread::to_sum(queue, channels, &[x]), Spread::to_map(queue, channels, &[x, y]));
    let (records, (groups, group, team)) = (sum.records(queue)?, sum.teams(queue, JOIN_MOMENTS)?);
    // SAFETY: the layouts are those of the tensors, and there is a record for each part of each channel.
    unsafe {
        let _queued = queue.launch_each(MOMENTS, sum.threads, args![sum.arg(), x, records])?;
        let args = args![sum.arg(), team, x, records, eps, momentum, running_mean, running_variance, mean, inv_std];
        let _queued = queue.launch_flat(JOIN_MOMENTS, groups, group, args)?;
        queue.launch_each(APPLY, map.threads, args![map.arg(), x, scale, bias, mean, inv_std, true, eps, y])
    }
}

/// # Safety
///
/// As for `Kernels::execute`.
pub(super) unsafe fn backward(queue: &Queue<'_>, op: &BatchNormBackwardOp) -> Result<Outcome> {
    let BatchNormBackwardOp { channels, x, dy, scale, saved_mean: mean, saved_inv_std: inv_std, dscale, dbias, dx } =
        *op;
    let (sum, map) = (Spread::to_sum(queue, channels, &[x, dy]), Spread::to_map(queue, channels, &[x, dy, dx]));
    let (records, (groups, group, team)) = (sum.records(queue)?, sum.teams(queue, JOIN_GRADIENTS)?);
    // SAFETY: the layouts are those of the tensors, and there is a record for each part of each channel.
    unsafe {
        let _queued = queue.launch_each(GRADIENT_SUMS, sum.threads, args![sum.arg(), x, dy, mean, records])?;
        let _queued = queue.launch_flat(
            JOIN_GRADIENTS,
            groups,
            group,
            args![sum.arg(), team, records, inv_std, dscale, dbias],
        )?;
        queue.launch_each(INPUT_GRADIENT, map.threads, args![map.arg(), x, dy, scale, mean, inv_std, dscale, dbias, dx])
    }
}
