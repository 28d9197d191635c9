//! Batch norm.
//!
//! A task owns a strip of channels. It reads their values in runs, and spreads each channel's parameters over the
//! places of a run, so that one elementwise loop serves both layouts. Sums are f64, which a large mean cannot spoil.

use std::ops::Range;

use crate::backend::{Axis, BatchNormBackwardOp, BatchNormOp, BatchNormTrainingOp, Tensor};
use crate::backends::cpu::simd::multiversion;
use crate::backends::cpu::span::Span;
use crate::backends::cpu::threads;
use crate::backends::cpu::tile::{piece, pieces};

/// The most values in a run.
const RUN: usize = 256;

type Places<T> = [T; RUN];

/// Some neighbouring channels. The tensors that its unsafe methods get are the op's, and the strip is one thread's.
struct Strip {
    axis: Axis,
    channels: Range<usize>,
}

fn for_strips(axis: Axis, body: &(dyn Fn(&Strip) + Sync)) {
    let channels = (RUN / axis.inner).min(axis.len.div_ceil(threads::count()).next_multiple_of(16)).max(1);
    threads::for_ranges(axis.len.div_ceil(channels), 2 * axis.outer * channels * axis.inner, &|strips| {
        strips.for_each(|strip| body(&Strip { axis, channels: piece(strip, channels, axis.len) }));
    });
}

multiversion! {
    /// Adds each term to the first totals, and its product with `x − center` to the second.
    /// Without terms, they are `x − center`.
    fn accumulate(x: &[f32], terms: Option<&Places<f32>>, centers: &Places<f32>, totals: &mut [Places<f64>; 2]) {
        let [sums, moments] = totals;
        for (i, &x) in x.iter().enumerate().take(RUN) {
            let deviation = f64::from(x) - f64::from(centers[i]);
            let term = terms.map_or(deviation, |terms| terms[i].into());
            sums[i] += term;
            moments[i] += term * deviation;
        }
    }
}

multiversion! {
    /// Makes each value `(value − center) · factor + shift`.
    fn transform(values: &mut [f32], parameters: &[Places<f32>; 3]) {
        let [centers, factors, shifts] = parameters;
        for (((value, center), factor), shift) in values.iter_mut().zip(centers).zip(factors).zip(shifts) {
            *value = (*value - center) * factor + shift;
        }
    }
}

impl Strip {
    /// The places of a run that one channel has.
    fn share(&self) -> usize {
        self.axis.inner.min(RUN)
    }

    fn count(&self) -> f64 {
        (self.axis.outer * self.axis.inner) as f64
    }

    /// The strip's runs, as elements of a tensor.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let (Axis { outer, len, inner }, Range { start, end }) = (self.axis, self.channels.clone());
        (0..outer).flat_map(move |o| pieces((o * len + start) * inner..(o * len + end) * inner, RUN))
    }

    /// Gives `N` parameters of each channel to its places. `parameters` gets the channel, and those places.
    fn spread<const N: usize>(&self, mut parameters: impl FnMut(usize, Range<usize>) -> [f32; N]) -> [Places<f32>; N] {
        let mut spread = [[0.0; RUN]; N];
        for (channel, places) in self.channels.clone().zip(pieces(0..RUN, self.share())) {
            let values = parameters(channel, places.clone());
            spread.iter_mut().zip(values).for_each(|(spread, value)| spread[places.clone()].fill(value));
        }
        spread
    }

    /// What [`accumulate`] gives over all runs.
    unsafe fn totals(&self, x: Tensor, terms: Option<Tensor>, centers: &Places<f32>) -> [Places<f64>; 2] {
        let (mut values, mut others, mut totals) = ([0.0; RUN], [0.0; RUN], [[0.0; RUN]; 2]);
        for run in self.runs() {
            // SAFETY: passed on to the caller.
            unsafe {
                Span::from(x).at(run.start).read(&mut values[..run.len()]);
                if let Some(terms) = terms {
                    Span::from(terms).at(run.start).read(&mut others[..run.len()]);
                }
            }
            accumulate(&values[..run.len()], terms.map(|_| &others), centers, &mut totals);
        }
        totals
    }

    unsafe fn normalize(&self, x: Tensor, y: Tensor, parameters: &[Places<f32>; 3]) {
        let mut values = [0.0; RUN];
        for run in self.runs() {
            let values = &mut values[..run.len()];
            // SAFETY: passed on to the caller.
            unsafe {
                Span::from(x).at(run.start).read(values);
                transform(values, parameters);
                Span::from(y).at(run.start).write(values);
            }
        }
    }
}

/// # Safety
///
/// The tensor is one of the op's parameters, and the channel is this thread's alone.
unsafe fn get(parameter: Tensor, channel: usize) -> f64 {
    // SAFETY: passed on to the caller.
    unsafe { Span::from(parameter).at(channel).float().into() }
}

/// # Safety
///
/// As for [`get`].
unsafe fn set(parameter: Tensor, channel: usize, value: f64) {
    // SAFETY: passed on to the caller.
    unsafe { Span::from(parameter).at(channel).write(&[value as f32]) }
}

pub(in crate::backends::cpu) unsafe fn batch_norm(op: &BatchNormOp) {
    // SAFETY: passed on to the caller, and each strip is one thread's.
    for_strips(op.channels, &|strip| unsafe {
        let parameters = strip.spread(|channel, _| {
            let factor = get(op.scale, channel) / (get(op.variance, channel) + f64::from(op.eps)).sqrt();
            [get(op.mean, channel), factor, get(op.bias, channel)].map(|value| value as f32)
        });
        strip.normalize(op.x, op.y, &parameters);
    });
}

pub(in crate::backends::cpu) unsafe fn batch_norm_training(op: &BatchNormTrainingOp) {
    let momentum = f64::from(op.momentum);
    // SAFETY: passed on to the caller, and each strip is one thread's.
    for_strips(op.channels, &|strip| unsafe {
        let [firsts] = strip.spread(|channel, _| {
            let first = Span::from(op.x).at(channel * op.channels.inner).float();
            [if first.is_finite() { first } else { 0.0 }]
        });
        let (totals, count) = (strip.totals(op.x, None, &firsts), strip.count());
        let parameters = strip.spread(|channel, places| {
            let [drift, square] = totals.each_ref().map(|total| total[places.clone()].iter().sum::<f64>() / count);
            let (mean, variance) = (f64::from(firsts[places.start]) + drift, (square - drift * drift).abs());
            let inv_std = (variance + f64::from(op.eps)).sqrt().recip();
            set(op.saved_mean, channel, mean);
            set(op.saved_inv_std, channel, inv_std);
            for (running, value) in [(op.running_mean, mean), (op.running_variance, variance * count / (count - 1.0))] {
                if let Some(running) = running {
                    set(running, channel, (1.0 - momentum) * get(running, channel) + momentum * value);
                }
            }
            // What the mean loses to rounding goes into the shift.
            let (center, factor) = (mean as f32, get(op.scale, channel) * inv_std);
            [center, factor as f32, (get(op.bias, channel) - (mean - f64::from(center)) * factor) as f32]
        });
        strip.normalize(op.x, op.y, &parameters);
    });
}

pub(in crate::backends::cpu) unsafe fn batch_norm_backward(op: &BatchNormBackwardOp) {
    // SAFETY: passed on to the caller, and each strip is one thread's.
    for_strips(op.channels, &|strip| unsafe {
        let [means] = strip.spread(|channel, _| [get(op.saved_mean, channel) as f32]);
        let (totals, count) = (strip.totals(op.x, Some(op.dy), &means), strip.count());
        // dx = dy · gain + (x − mean) · slope + shift.
        let [gains, slopes, shifts] = strip.spread(|channel, places| {
            let [dbias, moment] = totals.each_ref().map(|total| total[places.clone()].iter().sum::<f64>());
            let inv_std = get(op.saved_inv_std, channel);
            let (dscale, gain) = (moment * inv_std, get(op.scale, channel) * inv_std);
            set(op.dscale, channel, dscale);
            set(op.dbias, channel, dbias);
            [gain, -gain * inv_std * dscale / count, -gain * dbias / count].map(|value| value as f32)
        });
        let (parameters, mut values, mut dy) = ([means, slopes, shifts], [0.0; RUN], [0.0; RUN]);
        for run in strip.runs() {
            let values = &mut values[..run.len()];
            Span::from(op.x).at(run.start).read(values);
            Span::from(op.dy).at(run.start).read(&mut dy[..run.len()]);
            transform(values, &parameters);
            values.iter_mut().zip(&dy).zip(&gains).for_each(|((value, dy), gain)| *value += dy * gain);
            Span::from(op.dx).at(run.start).write(values);
        }
    });
}
