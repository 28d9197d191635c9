//! An image as the matrix of its patches, which is read in parts and never stored whole.

use std::ops::Range;

use crate::DType;
use crate::backend::{Tensor, Window};
use crate::backends::cpu::gemm::blocked::Part;
use crate::backends::cpu::span::Span;
use crate::backends::cpu::tile::{Grid, unravel};

/// Runs of channels that are shorter than this are not worth reading or writing as runs.
pub(super) const SHORTEST_RUN: usize = 8;

/// How patches lie along one axis: tap t of patch i is at `origin + i · stride + t · dilation`.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    pub(super) patches: usize,
    pub(super) taps: usize,
    pub(super) origin: i64,
    pub(super) stride: usize,
    pub(super) dilation: i64,
}

impl Sweep {
    /// Patches of one pixel each.
    pub(super) fn pointwise(patches: usize) -> Self {
        Self { patches, taps: 1, origin: 0, stride: 1, dilation: 1 }
    }

    /// Both axes of a window that gives the image `y`.
    pub(super) fn of(window: &Window, y: &Tensor) -> [Self; 2] {
        [0, 1].map(|axis| Self {
            patches: y.dims::<2>()[axis],
            taps: window.size[axis],
            origin: -(window.pads[axis] as i64),
            stride: window.strides[axis],
            dilation: window.dilations[axis] as i64,
        })
    }

    #[inline]
    fn at(&self, patch: usize, tap: usize) -> i64 {
        self.origin + (patch * self.stride) as i64 + tap as i64 * self.dilation
    }

    /// Where a tap lies on an axis of `len` pixels, unless it is in the padding.
    #[inline]
    fn inside(&self, patch: usize, tap: usize, len: usize) -> Option<usize> {
        usize::try_from(self.at(patch, tap)).ok().filter(|&at| at < len)
    }

    /// The patches whose `tap` is not in the padding.
    fn covering(&self, tap: usize, len: usize) -> Range<usize> {
        let first_from = |pixel: i64| ((pixel - self.at(0, tap)).max(0) as usize).div_ceil(self.stride);
        first_from(0)..first_from(len as i64)
    }

    fn is_pointwise(&self, len: usize) -> bool {
        (self.patches, self.taps, self.origin, self.stride) == (len, 1, 0, 1)
    }
}

/// Cuts `values`, which stand for a row-major array of this shape from `first` on, where its last axis starts anew.
#[inline]
pub(super) fn segments(
    first: usize,
    shape: [usize; 3],
    mut values: &mut [f32],
) -> impl Iterator<Item = ([usize; 3], &mut [f32])> {
    let mut next = unravel(first, shape);
    std::iter::from_fn(move || {
        let place = next;
        let segment = values.split_off_mut(..values.len().min(shape[2] - place[2]))?;
        next = if place[1] + 1 < shape[1] { [place[0], place[1] + 1, 0] } else { [place[0] + 1, 0, 0] };
        (!segment.is_empty()).then_some((place, segment))
    })
}

/// Pixels count `[image, row, column]`. Taps count `[channel, row, column]`, or with the channel last.
pub(super) struct Patches {
    start: Span,
    images: usize,
    /// In one group.
    channels: usize,
    size: [usize; 2],
    steps: [usize; 4],
    sweeps: [Sweep; 2],
    /// Whether the channel is a tap's last axis, and a run is one patch. If not, a run is one tap of many patches.
    pub(super) channels_last: bool,
}

impl Patches {
    /// The image is contiguous or channels-last.
    pub(super) fn new(image: &Tensor, groups: usize, mut sweeps: [Sweep; 2]) -> Self {
        let ([images, channels, height, width], mut steps) = (image.dims(), image.steps());
        let (channels, mut size) = (channels / groups, [height, width]);
        if sweeps[0].is_pointwise(height) && sweeps[1].is_pointwise(width) {
            // As one long row, the image has longer runs.
            (size, sweeps) = ([1, height * width], [1, height * width].map(Sweep::pointwise));
            steps[3] = if width == 1 { steps[2] } else { steps[3] };
        }
        let channels_last = steps[1] == 1 && channels >= SHORTEST_RUN;
        Self { start: Span::from(*image), images, channels, size, steps, sweeps, channels_last }
    }

    fn pixel_shape(&self) -> [usize; 3] {
        [self.images, self.sweeps[0].patches, self.sweeps[1].patches]
    }

    pub(super) fn pixels(&self) -> usize {
        self.pixel_shape().iter().product()
    }

    pub(super) fn taps(&self) -> usize {
        self.channels * self.sweeps[0].taps * self.sweeps[1].taps
    }

    #[inline]
    fn element(&self, [image, channel, row, col]: [usize; 4]) -> Span {
        self.start.at(image * self.steps[0] + channel * self.steps[1] + row * self.steps[2] + col * self.steps[3])
    }

    /// Converts a part, whose batch entry is the group.
    ///
    /// # Safety
    ///
    /// The part lies in the matrix, and nothing writes the image.
    pub(super) unsafe fn read(&self, part: &Part, out: &mut [f32], stride: usize) {
        for (run, values) in part.split(out, stride) {
            // SAFETY: passed on to the caller.
            unsafe {
                if self.channels_last {
                    self.read_patch(part.batch, run, part.along.start, values);
                } else {
                    self.read_tap(part.batch, run, part.along.start, values);
                }
            }
        }
    }

    unsafe fn read_patch(&self, group: usize, pixel: usize, first_tap: usize, values: &mut [f32]) {
        let ([image, p, q], [down, across]) = (unravel(pixel, self.pixel_shape()), &self.sweeps);
        for ([r, s, channel], values) in segments(first_tap, [down.taps, across.taps, self.channels], values) {
            match (down.inside(p, r, self.size[0]), across.inside(q, s, self.size[1])) {
                // SAFETY: the pixel is on the image, and its channels are contiguous.
                (Some(row), Some(col)) => unsafe {
                    self.element([image, group * self.channels + channel, row, col]).read(values);
                },
                _ => values.fill(0.0),
            }
        }
    }

    unsafe fn read_tap(&self, group: usize, tap: usize, first_pixel: usize, values: &mut [f32]) {
        let [down, across] = &self.sweeps;
        let [channel, r, s] = unravel(tap, [self.channels, down.taps, across.taps]);
        let (covering, step) = (across.covering(s, self.size[1]), across.stride.wrapping_mul(self.steps[3]));
        values.fill(0.0);
        for ([image, p, q], values) in segments(first_pixel, self.pixel_shape(), values) {
            let inside = covering.start.max(q)..covering.end.min(q + values.len());
            let Some(row) = down.inside(p, r, self.size[0]).filter(|_| !inside.is_empty()) else { continue };
            let from = self.element([image, group * self.channels + channel, row, across.at(inside.start, s) as usize]);
            let values = &mut values[inside.start - q..inside.end - q];
            // SAFETY: these pixels are on the image.
            unsafe {
                match (step, from.dtype) {
                    (1, _) => from.read(values),
                    (_, DType::F32) => {
                        values.iter_mut().enumerate().for_each(|(i, value)| *value = from.at(i * step).float());
                    }
                    _ => Grid::line(from, values.len(), step).read(values),
                }
            }
        }
    }
}
