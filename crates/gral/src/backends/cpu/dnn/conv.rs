//! Convolutions, as products of the filters with an image's patches.

use std::cell::Cell;

use super::patches::{Patches, SHORTEST_RUN, Sweep, segments};
use crate::backend::{Call, ConvBackwardDataOp, ConvBackwardFilterOp, ConvOp, FillOp, MemPool, Memory, Tensor, Window};
use crate::backends::cpu::gemm::blocked::{Factor, Part, product};
use crate::backends::cpu::span::Span;
use crate::backends::cpu::tile::{Grid, Room, unravel};
use crate::backends::cpu::{functions, row};
use crate::{Activation, Result, Scalar};

/// `[k, c, r, s]` as `[groups, k / groups, c, r, s]`.
fn grouped(filters: Tensor, groups: usize) -> Result<Tensor> {
    let [count, channels, rows, cols] = filters.dims();
    filters.reshape(&[groups, count / groups, channels, rows, cols])
}

/// Grouped filters, with their taps in the patches' order.
fn in_order_of(patches: &Patches, filters: Tensor) -> Result<Tensor> {
    if patches.channels_last { filters.permute(&[0, 1, 3, 4, 2]) } else { Ok(filters) }
}

/// Where a convolution's results go, and what happens to them on the way. Only `y` may have any strides.
struct Output {
    y: Tensor,
    bias: Option<Tensor>,
    residual: Option<Tensor>,
    relu: bool,
}

impl Output {
    /// Finishes values that go from `place` on, along `axis`.
    ///
    /// # Safety
    ///
    /// No other thread has those elements of `y`.
    unsafe fn write(&self, place: [usize; 4], axis: usize, values: &mut [f32]) {
        let len = values.len();
        let line = |image: &Tensor| Grid::line(Span::element(image, place), len, image.steps::<4>()[axis]);
        // SAFETY: passed on to the caller, and the residual is read before `y` is written.
        unsafe {
            match self.bias.map(|bias| Span::from(bias).at(place[1])) {
                Some(bias) if axis == 1 => bias.merge_into(values, row::add),
                Some(bias) => row::rescale(values, -bias.float(), 1.0),
                None => {}
            }
            if let Some(residual) = &self.residual {
                let mut room = Room::new();
                let others = room.zeros(len);
                line(residual).read(others);
                row::add(values, others);
            }
            if self.relu {
                functions::activation(Activation::Relu, values);
            }
            line(&self.y).write(values);
        }
    }

    /// The same output with each image as one long row, if its strides allow that.
    fn flattened(&self) -> Option<Self> {
        let [images, channels, height, width] = self.y.dims();
        let flat = |image: Tensor| {
            let [down, across] = image.steps();
            let even = height == 1 || width == 1 || down == width * across;
            even.then(|| image.reshape(&[images, channels, 1, height * width]).ok()).flatten()
        };
        let residual = if let Some(residual) = self.residual { Some(flat(residual)?) } else { None };
        Some(Self { y: flat(self.y)?, residual, ..*self })
    }
}

/// Multiplies each patch with each of its group's `filters`, which are `[groups, count, c, r, s]` with any strides.
///
/// # Safety
///
/// The output has a pixel for each patch and a channel for each filter, and nothing else uses it or writes the inputs.
unsafe fn correlate(patches: &Patches, filters: Tensor, output: Output, call: &Call<'_>) -> Result<()> {
    let ([groups, count, ..], taps) = (filters.dims::<5>(), patches.taps());
    let mut filters = in_order_of(patches, filters)?;
    if !filters.is_contiguous() {
        let dense = call.scratch_tensor(filters.dtype, filters.shape())?;
        // SAFETY: the shapes agree, and the scratch memory is new.
        unsafe { call.copy(filters, dense)? };
        filters = dense;
    }
    let read_filters = |part: &Part, out: &mut [f32], stride: usize| {
        let start = Span::from(filters).at(part.batch * count * taps + part.along.start);
        // SAFETY: the part lies in the filters.
        part.split(out, stride).for_each(|(filter, values)| unsafe { start.at(filter * taps).read(values) });
    };
    // SAFETY: the part lies in the patches.
    let read_patches = |part: &Part, out: &mut [f32], stride: usize| unsafe { patches.read(part, out, stride) };
    let filters = Factor { lines: count, runs_are_lines: true, read: &read_filters };
    let pixels = Factor { lines: patches.pixels(), runs_are_lines: patches.channels_last, read: &read_patches };

    let output = output.flattened().unwrap_or(output);
    let [images, _, height, width] = output.y.dims();
    if output.y.steps::<3>()[0] == 1 && count >= SHORTEST_RUN {
        product(call, [groups, taps], [pixels, filters], &|[group, pixel, filter], values| {
            let [image, row, col] = unravel(pixel, [images, height, width]);
            // SAFETY: each element of the product comes here once.
            unsafe { output.write([image, group * count + filter, row, col], 1, values) };
        })
    } else {
        product(call, [groups, taps], [filters, pixels], &|[group, filter, pixel], values| {
            for ([image, row, col], values) in segments(pixel, [images, height, width], values) {
                // SAFETY: as above.
                unsafe { output.write([image, group * count + filter, row, col], 3, values) };
            }
        })
    }
}

pub(in crate::backends::cpu) unsafe fn conv(op: &ConvOp, call: &Call<'_>) -> Result<()> {
    let ConvOp { convolution, relu, bias, residual, y, .. } = *op;
    let patches = Patches::new(&op.x, convolution.groups, Sweep::of(&convolution.window, &y));
    // SAFETY: passed on to the caller.
    unsafe { correlate(&patches, grouped(op.w, convolution.groups)?, Output { y, bias, residual, relu }, call) }
}

/// The taps that reach every `stride`-th pixel of an axis from `phase` on, which are evenly spaced.
struct Phase {
    first_tap: usize,
    tap_step: usize,
    /// How they sweep the output's gradient.
    sweep: Sweep,
}

impl Phase {
    fn new(window: &Window, axis: usize, phase: usize, len: usize) -> Option<Self> {
        let [pad, stride, dilation] = [window.pads, window.strides, window.dilations].map(|pair| pair[axis] as i64);
        let distance = |tap: usize| phase as i64 + pad - tap as i64 * dilation;
        let mut taps = (0..window.size[axis]).filter(|&tap| distance(tap) % stride == 0);
        let first_tap = taps.next()?;
        let tap_step = taps.clone().next().map_or(window.size[axis], |second| second - first_tap);
        let sweep = Sweep {
            patches: (len - phase).div_ceil(window.strides[axis]),
            taps: 1 + taps.count(),
            origin: distance(first_tap) / stride,
            stride: 1,
            dilation: -(tap_step as i64) * dilation / stride,
        };
        Some(Self { first_tap, tap_step, sweep })
    }
}

/// Scratch memory for rounds of work that follow each other. Each request gets what it got in the last round, if
/// that is large enough.
struct Rounds<'a> {
    call: &'a Call<'a>,
    blocks: [Cell<Option<(Memory, usize)>>; 4],
    requests: Cell<usize>,
}

// SAFETY: within a round no block is given twice, and a round's work is over before the next begins.
unsafe impl MemPool for Rounds<'_> {
    fn take(&self, bytes: usize) -> Result<Memory> {
        let slot = self.blocks.get(self.requests.replace(self.requests.get() + 1));
        if let Some((memory, _)) = slot.and_then(Cell::get).filter(|&(_, size)| size >= bytes) {
            return Ok(memory);
        }
        let memory = self.call.scratch(bytes)?;
        slot.inspect(|slot| slot.set(Some((memory, bytes))));
        Ok(memory)
    }
}

/// The pixels of `dx` that are a stride apart meet the same taps, so each such grid is a plain convolution of `dy`.
pub(in crate::backends::cpu) unsafe fn conv_backward_data(op: &ConvBackwardDataOp, call: &Call<'_>) -> Result<()> {
    let (window, groups, size) = (&op.convolution.window, op.convolution.groups, op.dx.dims::<2>());
    let filters = grouped(op.w, groups)?.transpose(1, 2)?;
    let every = |tensor: Tensor, axis: usize, first: usize, step: usize| {
        tensor.narrow(axis, first, tensor.shape()[axis] - first)?.step_by(axis, step)
    };
    let rounds = Rounds { call, blocks: Default::default(), requests: Cell::new(0) };
    let call = &Call::new(call.stream(), &rounds, call.fault());
    for row in 0..window.strides[0].min(size[0]) {
        for col in 0..window.strides[1].min(size[1]) {
            rounds.requests.set(0);
            let y = every(every(op.dx, 2, row, window.strides[0])?, 3, col, window.strides[1])?;
            let (Some(down), Some(across)) = (Phase::new(window, 0, row, size[0]), Phase::new(window, 1, col, size[1]))
            else {
                // SAFETY: this is a part of `dx`.
                unsafe { call.run(&mut FillOp { value: Scalar::Int(0), y }.into())? };
                continue;
            };
            let filters =
                every(every(filters, 3, down.first_tap, down.tap_step)?, 4, across.first_tap, across.tap_step)?;
            let patches = Patches::new(&op.dy, groups, [down.sweep, across.sweep]);
            // SAFETY: passed on to the caller.
            unsafe { correlate(&patches, filters, Output { y, bias: None, residual: None, relu: false }, call)? };
        }
    }
    Ok(())
}

/// The product of `dy` with the patches of `x`, over all pixels.
pub(in crate::backends::cpu) unsafe fn conv_backward_filter(op: &ConvBackwardFilterOp, call: &Call<'_>) -> Result<()> {
    let groups = op.convolution.groups;
    let gradients = Patches::new(&op.dy, groups, op.dy.dims().map(Sweep::pointwise));
    let patches = Patches::new(&op.x, groups, Sweep::of(&op.convolution.window, &op.dy));
    let dw = in_order_of(&patches, grouped(op.dw, groups)?)?;
    let dense = if dw.is_contiguous() { dw } else { call.scratch_tensor(dw.dtype, dw.shape())? };
    let sides = [&gradients, &patches];
    // SAFETY: parts lie in their matrices, each element of the product is written once, and the shapes agree.
    unsafe {
        let readers = sides.map(|side| |part: &Part, out: &mut [f32], stride: usize| side.read(part, out, stride));
        let factors = [0, 1].map(|i| Factor {
            lines: sides[i].taps(),
            runs_are_lines: !sides[i].channels_last,
            read: &readers[i],
        });
        product(call, [groups, patches.pixels()], factors, &|[group, filter, tap], values| {
            Span::from(dense).at((group * gradients.taps() + filter) * patches.taps() + tap).write(values);
        })?;
        if dw.is_contiguous() { Ok(()) } else { call.copy(dense, dw) }
    }
}
