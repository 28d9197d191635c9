//! Convolutions in which each channel has one filter of its own. `conv/depthwise.h` explains the terms.

use gral_kernels::families::conv::*;
use gral_kernels::{Args, Kernel};

use super::Stagger;
use super::conv_epilogue::residual_like_output;
use crate::backend::{Axis, ConvBackwardDataOp, ConvBackwardFilterOp, ConvOp, Convolution, ReduceOp, Tensor, Window};
use crate::backends::gpu::{Card, Queue, float_type, params};
use crate::{DType, Reduce, Result};

const GROUP: u32 = 128;
/// The threads of the filter's gradient that a multiprocessor holds.
const RESIDENT_THREADS: usize = 384;
/// The most strips that one thread sums, which bounds its rounding.
const MOST_STRIPS: usize = 1024;

/// The kernel for a convolution with this filter, and for its input's gradient, if it is depthwise.
pub(super) fn kernel(convolution: &Convolution, w: &Tensor) -> Option<Kernel<DepthwiseArgs>> {
    depthwise::DEPTHWISE.get(float_type(w.dtype)).filter(|_| applies(convolution, w))
}

pub(super) fn filter_kernel(op: &ConvBackwardFilterOp) -> Option<Kernel<DepthwiseFilterArgs>> {
    depthwise::DEPTHWISE_FILTER.get(float_type(op.dw.dtype)).filter(|_| applies(&op.convolution, &op.dw))
}

fn applies(convolution: &Convolution, w: &Tensor) -> bool {
    convolution.groups > 1 && w.shape()[..2] == [convolution.groups, 1]
}

/// Room for so many filters like `w`, as the kernels have them, and the first of them in `w`'s shape.
fn filters(queue: &Queue<'_>, count: usize, w: &Tensor) -> Result<[Tensor; 2]> {
    let [channels, _, height, width] = w.dims();
    let all = queue.call.scratch_tensor(DType::F32, &[count, height, width, channels.next_multiple_of(4)])?;
    Ok([all, all.narrow(0, 0, 1)?.narrow(3, 0, channels)?.permute(&[3, 0, 1, 2])?])
}

/// # Safety
///
/// The op may read `w`.
unsafe fn repacked(queue: &Queue<'_>, w: Tensor) -> Result<Tensor> {
    let [_, copy] = filters(queue, 1, &w)?;
    // SAFETY: passed on to the caller, and the copy is scratch memory.
    unsafe { queue.call.copy(w, copy) }.map(|()| copy)
}

/// A convolution of `x` by a [`repacked`] filter, into `y`.
struct Sliding {
    x: Tensor,
    y: Tensor,
    /// Down the image, and across it.
    slides: [Slide; 2],
    w_origin: usize,
}

impl Sliding {
    fn new(window: &Window, [x, w, y]: [Tensor; 3]) -> Self {
        let slide = |axis: usize| {
            let [x_step, w_step, y_step] = [x, w, y].map(|tensor| tensor.steps::<2>()[axis]);
            let [inputs, taps, outputs] = [x, w, y].map(|tensor| tensor.dims::<2>()[axis] as u32);
            let [pad, stride, dilation] = [window.pads, window.strides, window.dilations].map(|pair| pair[axis] as u32);
            params! { Slide { x_step, y_step, w_step, inputs, outputs, taps, origin: pad.wrapping_neg(), stride, dilation } }
        };
        Self { x, y, slides: [slide(0), slide(1)], w_origin: 0 }
    }

    fn has_channels_innermost(&self) -> bool {
        self.x.steps::<3>()[0] == 1
    }

    fn plan(&self, card: &Card) -> Depthwise {
        // Where a row's pixels are neighbours in memory, threads go along it, and so strips go down.
        let [down, across] = self.slides.map(|slide| slide.outputs as usize);
        let goes_down =
            if self.has_channels_innermost() { across < STRIP.min(down) } else { down >= STRIP.min(across) / 2 };
        let [across, along] = if goes_down { [self.slides[1], self.slides[0]] } else { self.slides };
        let period = if along.dilation == 1 { along.stride.min(along.taps) } else { along.taps }.max(1);
        let planes = |tensor: &Tensor| {
            let [image, channel, _, _] = tensor.steps();
            let are_quads = channel == 1
                && tensor.shape()[1].is_multiple_of(4)
                && card.is_aligned(tensor.memory, 4 * tensor.dtype.size());
            params! { Planes { image, channel, are_quads, unused: 0u32 } }
        };
        params! { Depthwise {
            along, across, x: planes(&self.x), y: planes(&self.y), period: period as usize, w_origin: self.w_origin,
            channels: self.x.shape()[1], runs: period * along.taps.div_ceil(period).div_ceil(RUN as u32), unused: 0u32,
        } }
    }

    /// The images, quads, lines and strips of `plan`.
    fn counts(&self, plan: &Depthwise) -> [usize; 4] {
        let [images, channels, _, _] = self.y.dims();
        [images, channels.div_ceil(4), plan.across.outputs as usize, (plan.along.outputs as usize).div_ceil(STRIP)]
    }

    /// # Safety
    ///
    /// As for `Kernels::execute`. The slides stay inside `w`, and the epilogue is that of a convolution into `y`.
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        kernel: Kernel<DepthwiseArgs>,
        w: Tensor,
        of: Option<&ConvOp>,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        let residual = of.map(|op| unsafe { residual_like_output(queue.call, op) }).transpose()?.flatten();
        let mut op = self.plan(&queue.card);
        if residual.is_some_and(|memory| !queue.card.is_aligned(memory, 4 * self.y.dtype.size())) {
            op.y.are_quads = 0;
        }
        let order = if self.has_channels_innermost() { [1, 2, 3, 0] } else { [2, 3, 1, 0] };
        let ([images, quads, lines, strips], threads) = digits(self.counts(&op), order);
        let args = params! { DepthwiseArgs {
            x: self.x, w, bias: of.and_then(|op| op.bias), residual, y: self.y, op, images, quads, lines, strips, threads,
            relu: of.is_some_and(|op| op.relu),
        } };
        // SAFETY: each output has one thread, which reads only inputs that are on the image.
        unsafe { launch(queue, kernel, threads, &args) }
    }
}

/// A thread's indices, which have these `counts` and change fastest first in this `order`, and the number of threads.
fn digits(counts: [usize; 4], order: [usize; 4]) -> ([ThreadDigit; 4], usize) {
    let (mut pitches, mut threads) = ([0; 4], 1);
    for index in order {
        (pitches[index], threads) = (threads, threads * counts[index]);
    }
    (std::array::from_fn(|index| params! { ThreadDigit { count: counts[index], pitch: pitches[index] } }), threads)
}

unsafe fn launch<A: Args>(queue: &Queue<'_>, kernel: Kernel<A>, threads: usize, args: &A) -> Result<()> {
    let group = queue.group(kernel, GROUP)?;
    // SAFETY: passed on to the caller.
    unsafe { queue.launch_flat(kernel, threads.div_ceil(group as usize), group, args) }
}

/// # Safety
///
/// As for `Kernels::execute`, and `kernel` is the op's.
pub(super) unsafe fn forward(queue: &Queue<'_>, kernel: Kernel<DepthwiseArgs>, op: &ConvOp) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe {
        let w = repacked(queue, op.w)?;
        Sliding::new(&op.convolution.window, [op.x, w, op.y]).launch(queue, kernel, w, Some(op))
    }
}

/// For each pair of [`Stagger`]s this is a convolution of `dy`, with no stride, by the taps that hit, last first.
///
/// # Safety
///
/// As for [`forward`].
pub(super) unsafe fn backward_data(
    queue: &Queue<'_>,
    kernel: Kernel<DepthwiseArgs>,
    op: &ConvBackwardDataOp,
) -> Result<()> {
    // SAFETY: passed on to the caller.
    let (w, window) = (unsafe { repacked(queue, op.w)? }, &op.convolution.window);
    super::corners(op).try_for_each(|corner| {
        let mut dx = op.dx;
        for (axis, first) in corner.into_iter().enumerate() {
            dx = dx.narrow(2 + axis, first, dx.shape()[2 + axis] - first)?.step_by(2 + axis, window.strides[axis])?;
        }
        let mut sliding = Sliding::new(window, [op.dy, w, dx]);
        for (axis, slide) in sliding.slides.iter_mut().enumerate() {
            let stagger = Stagger::new(window, axis, op.dx.shape()[2 + axis], corner[axis]);
            let later_taps = stagger.taps.saturating_sub(1);
            sliding.w_origin += (stagger.first_tap + later_taps * stagger.tap_step) * slide.w_step as usize;
            slide.w_step *= -(stagger.tap_step as i64);
            slide.origin = (stagger.first_output - (later_taps * stagger.output_step) as i64) as u32;
            (slide.taps, slide.stride, slide.dilation) = (stagger.taps as u32, 1, stagger.output_step as u32);
        }
        // SAFETY: passed on to the caller, and the stagger's taps are the filter's.
        unsafe { sliding.launch(queue, kernel, w, None) }
    })
}

/// # Safety
///
/// As for [`forward`].
pub(super) unsafe fn backward_filter(
    queue: &Queue<'_>,
    kernel: Kernel<DepthwiseFilterArgs>,
    &ConvBackwardFilterOp { convolution, x, dy, dw }: &ConvBackwardFilterOp,
) -> Result<()> {
    let [total, w] = filters(queue, 1, &dw)?;
    let sliding = Sliding::new(&convolution.window, [x, w, dy]);
    let op = sliding.plan(&queue.card);
    let ([images, quads, lines, strips], taps, runs) = (sliding.counts(&op), op.across.taps as usize, op.runs as usize);
    let (all_strips, resident) = (images * lines * strips, RESIDENT_THREADS * queue.card.multiprocessors as usize);
    let count = (resident / (quads * taps * runs)).clamp(all_strips.div_ceil(MOST_STRIPS), all_strips);
    let order = if sliding.has_channels_innermost() { [1, 2, 3, 0] } else { [0, 2, 3, 1] };
    let ([parts, quads, taps, runs], threads) = digits([count, quads, taps, runs], order);
    let ([partials, _], part_step) = (filters(queue, count, &dw)?, total.len());
    let args = params! { DepthwiseFilterArgs {
        x, dy, partials, op, parts, quads, taps, runs, lines, strips, all_strips, part_step, threads,
    } };
    let axis = Axis { outer: 1, len: count, inner: part_step };
    // SAFETY: passed on to the caller. Each quad of each part has one thread, so all of them are written.
    unsafe {
        launch(queue, kernel, threads, &args)?;
        queue.call.run(&mut ReduceOp { function: Reduce::Sum, axis, x: partials, y: total, mixed: false }.into())?;
        queue.call.copy(w, dw)
    }
}
