//! Batch norm. `batch_norm/generic.h` explains the terms.

use gral_kernels::Kernel;
use gral_kernels::families::batch_norm::*;

use crate::Result;
use crate::backend::{Axis, BatchNormBackwardOp, BatchNormOp, BatchNormTrainingOp, Memory, Tensor};
use crate::backends::gpu::{Card, GROUP, Planned, Queue, params};

/// The elements of a vector.
const QUAD: usize = 4;
/// The most vectors that a thread sums. More would leave fewer records, and lose accuracy.
const LONGEST_PART: usize = 64;
/// The threads that keep a multiprocessor busy.
const BUSY_THREADS: usize = 1024;
/// The most neighbouring threads that stay in one line.
const LONGEST_RUN: usize = 32;

/// How tensors of one shape and type are spread over threads.
struct Spread {
    layout: ChannelLayout,
    threads: usize,
}

impl Spread {
    /// For a kernel that maps each element.
    fn to_map(queue: &Queue<'_>, shape: Axis, tensors: &[Tensor]) -> Self {
        Self::new(queue, shape, tensors, AT_ONCE)
    }

    /// For a kernel that sums each channel.
    fn to_sum(queue: &Queue<'_>, shape: Axis, tensors: &[Tensor]) -> Self {
        let share = tensors[0].len() / (QUAD * BUSY_THREADS * queue.card.multiprocessors as usize);
        Self::new(queue, shape, tensors, share.next_multiple_of(AT_ONCE).clamp(2 * AT_ONCE, LONGEST_PART))
    }

    fn new(queue: &Queue<'_>, shape: Axis, tensors: &[Tensor], vectors_a_thread: usize) -> Self {
        let dtype = tensors[0].dtype;
        let aligned = tensors.iter().all(|tensor| queue.card.is_aligned(tensor.memory, QUAD * dtype.size()));
        let (lanes, lines, inner) = match shape {
            Axis { len, inner, .. } if aligned && inner.is_multiple_of(QUAD) => (QUAD, len, inner / QUAD),
            Axis { len, inner: 1, .. } if aligned && len.is_multiple_of(QUAD) => (QUAD, len / QUAD, 1),
            Axis { len, inner, .. } => (1, len, inner),
        };
        let vectors = shape.outer * inner;
        let wanted_parts = vectors.div_ceil(vectors_a_thread);
        let run = 1usize << inner.min(wanted_parts).min(LONGEST_RUN).ilog2();
        // Whole runs, and no part without a vector.
        let parts = wanted_parts.next_multiple_of(run).min(vectors / run * run);
        let layout = params! { ChannelLayout {
            lines, inner, vectors, run, parts, channels: shape.len, lanes: lanes as u32,
            lanes_are_channels: lines != shape.len, dtype, count: (shape.outer * shape.inner) as f32,
        } };
        Self { layout, threads: lines * parts }
    }

    fn records(&self, queue: &Queue<'_>) -> Result<Memory> {
        queue.call.scratch((self.layout.channels * self.layout.parts) as usize * size_of::<Record>())
    }

    /// The groups, the group's size and the team's, for a kernel that joins each channel's records.
    fn teams<A>(&self, queue: &Queue<'_>, kernel: Kernel<A>) -> Result<(usize, u32, u32)> {
        let group = queue.group(kernel, GROUP)?;
        let team = self.layout.parts.next_power_of_two().min(group.into()) as u32;
        Ok(((self.layout.channels as usize).div_ceil((group / team) as usize), group, team))
    }
}

impl Planned for BatchNormOp {
    type Route = Kernel<NormalizeChannelsArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        generic::NORMALIZE_CHANNELS
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { channels, x, scale, bias, mean, variance: spread, eps, y } = *self;
        let Spread { layout, threads } = Spread::to_map(queue, channels, &[x, y]);
        let args = params! { NormalizeChannelsArgs { layout, x, scale, bias, mean, spread, inverted: false, eps, y } };
        // SAFETY: the layout is that of the tensors.
        unsafe { queue.launch_each(kernel, threads, &args) }
    }
}

impl Planned for BatchNormTrainingOp {
    type Route = Kernel<ChannelMomentsArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        generic::CHANNEL_MOMENTS
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { channels, eps, momentum, x, scale, bias, y, .. } = *self;
        let Self { running_mean, running_variance, saved_mean, saved_inv_std, .. } = *self;
        let (sum, map) = (Spread::to_sum(queue, channels, &[x]), Spread::to_map(queue, channels, &[x, y]));
        let (layout, records, (groups, group, team)) =
            (sum.layout, sum.records(queue)?, sum.teams(queue, generic::JOIN_MOMENTS)?);
        // SAFETY: the layouts are those of the tensors, and there is a record for each part of each channel.
        unsafe {
            queue.launch_each(kernel, sum.threads, &params! { ChannelMomentsArgs { layout, x, records } })?;
            let args = params! { JoinMomentsArgs {
                layout, team, x, records, eps, momentum, running_mean, running_variance, saved_mean, saved_inv_std,
            } };
            queue.launch_flat(generic::JOIN_MOMENTS, groups, group, &args)?;
            let args = params! { NormalizeChannelsArgs {
                layout: map.layout, x, scale, bias, mean: saved_mean, spread: saved_inv_std, inverted: true, eps, y,
            } };
            queue.launch_each(generic::NORMALIZE_CHANNELS, map.threads, &args)
        }
    }
}

impl Planned for BatchNormBackwardOp {
    type Route = Kernel<GradientSumsArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        generic::GRADIENT_SUMS
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { channels, x, dy, scale, saved_mean: mean, saved_inv_std: inv_std, dscale, dbias, dx } = *self;
        let (sum, map) = (Spread::to_sum(queue, channels, &[x, dy]), Spread::to_map(queue, channels, &[x, dy, dx]));
        let (layout, records, (groups, group, team)) =
            (sum.layout, sum.records(queue)?, sum.teams(queue, generic::JOIN_GRADIENTS)?);
        // SAFETY: the layouts are those of the tensors, and there is a record for each part of each channel.
        unsafe {
            queue.launch_each(kernel, sum.threads, &params! { GradientSumsArgs { layout, x, dy, mean, records } })?;
            let args = params! { JoinGradientsArgs { layout, team, records, inv_std, dscale, dbias } };
            queue.launch_flat(generic::JOIN_GRADIENTS, groups, group, &args)?;
            let args =
                params! { InputGradientArgs { layout: map.layout, x, dy, scale, mean, inv_std, dscale, dbias, dx } };
            queue.launch_each(generic::INPUT_GRADIENT, map.threads, &args)
        }
    }
}
