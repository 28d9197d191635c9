//! Checks parts of a workload's output, each of which is the op on parts of its inputs.

use std::collections::BTreeMap;
use std::ops::Range;

use gral::UntypedBuffer;

use super::Prepared;
use crate::case::Case;
use crate::compare::compare;
use crate::run::{Checked, Failure};
use crate::tensor::{Tensor, dense_strides, offsets};

/// About how many elements a window has, in its largest tensor.
const WINDOW: usize = 16_384;

impl Prepared<'_> {
    pub(super) fn download(&self, key: &str, ranges: &[Range<usize>]) -> Checked<Tensor> {
        let slot = &self.resident.slots[key];
        let mut view = slot.view()?;
        for (axis, range) in ranges.iter().enumerate() {
            view = view.narrow(axis, range.start, range.len())?;
        }
        let mut window = UntypedBuffer::from(self.stream.alloc::<u8>(view.len() * slot.dtype.size())?);
        self.stream.copy(view, window.view_mut(slot.dtype, view.shape())?)?;
        Ok(Tensor { dtype: slot.dtype, shape: view.shape().to_vec(), bytes: self.stream.download(window.bytes())? })
    }

    /// Checks the window that lies `at` thousandths of the way along each axis that is cut.
    pub(super) fn check_window(&self, axes: &str, at: usize) -> Checked {
        let spec = &self.workload.spec;
        let cuts: BTreeMap<_, _> = axes.split(' ').filter_map(|cut| cut.split_once(':')).collect();
        let uncut = |(key, axes): (&&str, &&str)| {
            spec.operand(key)
                .shape
                .iter()
                .zip(axes.chars())
                .filter(|(_, axis)| *axis == '.')
                .map(|(size, _)| size)
                .product()
        };
        let room = WINDOW / cuts.iter().map(uncut).max().unwrap_or(1usize);
        let several = cuts.values().any(|axes| axes.replace('.', "").len() > 1);
        let length = if several { room.isqrt().max(8) } else { room.max(2) };
        let cut = |(&size, axis): (&usize, char)| placed(size, if axis == '.' { size } else { length }, at);
        let ranges = |key: &str| {
            cuts.get(key).map(|axes| spec.operand(key).shape.iter().zip(axes.chars()).map(cut).collect::<Vec<_>>())
        };
        self.check_part(ranges)
    }

    /// Compares the outputs' `ranges` with the reference on the inputs' `ranges`. An input that has none is taken whole.
    fn check_part(&self, ranges: impl Fn(&str) -> Option<Vec<Range<usize>>>) -> Checked {
        let spec = &self.workload.spec;
        let inputs = self.inputs.keys().map(|key| (key.clone(), self.input(key, ranges(key)))).collect();
        let mut case = Case { call: spec.call.clone(), inputs, ..Case::default() };
        for output in &spec.outputs {
            let Some(ranges) = ranges(output.key) else { continue };
            let first = ranges.iter().zip(dense_strides(&output.shape)).map(|(range, stride)| range.start * stride);
            case.call.params.0.insert("first_element".into(), first.sum::<usize>().into());
            case.outputs.insert(output.key.into(), self.download(output.key, &ranges)?);
        }
        let got = case.outputs.clone();
        spec.answer(&mut case)?;
        got.iter().try_for_each(|(key, got)| {
            let wrong =
                |reason| Failure::Wrong(format!("in the window {:?}, {reason}", ranges(key).unwrap_or_default()));
            compare(key, got, &case.outputs[key], case.call.tolerance[key]).map_err(wrong)
        })
    }

    /// A part of an input, or all of it. The values that were drawn are in the order of the device's memory.
    fn input(&self, key: &str, ranges: Option<Vec<Range<usize>>>) -> Tensor {
        let drawn = &self.inputs[key];
        let Some(placement) = self.workload.spec.call.placement.get(key) else {
            return ranges.map_or_else(|| drawn.clone(), |ranges| drawn.window(&ranges));
        };
        let ranges = ranges.unwrap_or_else(|| drawn.shape.iter().map(|&size| 0..size).collect());
        let first: usize = ranges.iter().zip(&placement.strides).map(|(range, stride)| range.start * stride).sum();
        let shape: Vec<_> = ranges.iter().map(Range::len).collect();
        drawn.pick(&shape, offsets(&shape, &placement.strides).into_iter().map(|offset| Some(first + offset)))
    }
}

/// Up to `length` of `size` places, `at` thousandths of the way along.
pub(super) fn placed(size: usize, length: usize, at: usize) -> Range<usize> {
    let start = size.saturating_sub(length) * at / 1000;
    start..size.min(start + length)
}
