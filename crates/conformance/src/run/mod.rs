//! Runs one case on a device, and judges what it did.

pub(crate) mod arguments;

use std::collections::BTreeMap;

use gral::{ErrorKind, Stream};

use self::arguments::{Resident, Slot};
use crate::case::{Case, Malformed};
use crate::compare::compare_in_ranges;
use crate::ops;
use crate::tensor::{Tensor, offsets};

/// Bytes on each side of a tensor. It is a multiple of every alignment that a kernel may want.
const GUARD: usize = 256;
/// Around an input: NaN as any float and out of range as any index, so that a stray read shows.
const INPUT_GUARD: [u8; 2] = [0xFF, 0xFF];
/// Around an output: a finite number, so that a stray update changes it.
const OUTPUT_GUARD: [u8; 2] = [0x5A, 0x4B];
/// In an output that is not yet written: NaN as any float.
const POISON: [u8; 2] = [0xC5, 0x7F];

/// Why a case did not pass.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}: {}", .0.kind(), .0)]
    Device(#[from] gral::Error),
    #[error("the case is malformed: {0}")]
    Malformed(#[from] Malformed),
    #[error("{0}")]
    Wrong(String),
}

impl Failure {
    pub fn kind(&self) -> Option<ErrorKind> {
        if let Self::Device(error) = self { Some(error.kind()) } else { None }
    }
}

pub(crate) type Checked<T = ()> = Result<T, Failure>;

/// A tensor's whole buffer before the op, guards and gaps included.
struct Image {
    bytes: Vec<u8>,
    /// Where each run of neighbouring elements starts, and the bytes in a run.
    starts: Vec<usize>,
    size: usize,
}

impl Image {
    fn new(case: &Case, key: &str, tensor: &Tensor, guard: [u8; 2]) -> Self {
        let (placement, size) = (case.placement(key, &tensor.shape), tensor.dtype.size());
        let mut bytes = guard.repeat((2 * GUARD + placement.extent(&tensor.shape) * size).div_ceil(2));
        let (mut outer, mut run) = (tensor.shape.len(), 1);
        while outer > 0 && tensor.shape[outer - 1] > 0 && placement.strides[outer - 1] == run {
            outer -= 1;
            run *= tensor.shape[outer];
        }
        let mut starts = offsets(&tensor.shape[..outer], &placement.strides[..outer]);
        for (start, elements) in starts.iter_mut().zip(tensor.bytes.chunks(run * size)) {
            *start = GUARD + (placement.offset + *start) * size;
            bytes[*start..][..elements.len()].copy_from_slice(elements);
        }
        Self { bytes, starts, size: run * size }
    }

    /// Takes the elements out of `after`, and puts the old ones back, so that only stray writes remain.
    fn extract(&self, after: &mut [u8]) -> Vec<u8> {
        let mut elements = Vec::with_capacity(self.starts.len() * self.size);
        for &start in &self.starts {
            let run = start..start + self.size;
            elements.extend_from_slice(&after[run.clone()]);
            after[run.clone()].copy_from_slice(&self.bytes[run]);
        }
        elements
    }

    fn check_untouched(&self, key: &str, after: &[u8]) -> Checked {
        if self.bytes == after {
            return Ok(());
        }
        let changed: Vec<_> = (0..after.len()).filter(|&at| after[at] != self.bytes[at]).collect();
        let (at, first) = (changed[0], self.starts.first().copied().unwrap_or(GUARD));
        let end = self.starts.last().map_or(first, |last| last + self.size);
        let place = match at {
            _ if at < first => format!("{} bytes before the start", first - at),
            _ if at >= end => format!("{} bytes past the end", at - end),
            _ => format!("{} bytes after the start", at - first),
        };
        Err(Failure::Wrong(format!("a stray write changed {} bytes, the first {place} of {key}", changed.len())))
    }
}

/// A case's tensors on the device, and what they held at first.
struct Trial<'a> {
    stream: &'a Stream,
    case: &'a Case,
    images: BTreeMap<&'a str, Image>,
    resident: Resident,
}

impl<'a> Trial<'a> {
    fn new(stream: &'a Stream, case: &'a Case) -> Checked<Self> {
        let mut trial = Self { stream, case, images: BTreeMap::new(), resident: Resident::default() };
        for (key, want) in &case.outputs {
            match case.inputs.get(case.call.in_place.get(key).unwrap_or(key)) {
                Some(before) => trial.place(key, before, true)?,
                None => {
                    let mut bytes = POISON.repeat(want.bytes.len().div_ceil(2));
                    bytes.truncate(want.bytes.len());
                    trial.place(key, &Tensor { dtype: want.dtype, shape: want.shape.clone(), bytes }, true)?;
                }
            }
        }
        for (key, tensor) in &case.inputs {
            if !case.outputs.contains_key(key) && !case.call.in_place.values().any(|source| source == key) {
                trial.place(key, tensor, false)?;
            }
        }
        Ok(trial)
    }

    fn place(&mut self, key: &'a str, tensor: &Tensor, written: bool) -> Checked {
        if arguments::is_matrix(&self.case.call, key) {
            return Ok(());
        }
        let image = Image::new(self.case, key, tensor, if written { OUTPUT_GUARD } else { INPUT_GUARD });
        let mut placement = self.case.placement(key, &tensor.shape);
        placement.offset += GUARD / tensor.dtype.size();
        let buffer = self.stream.upload(&image.bytes)?.into();
        let slot = Slot { buffer, dtype: tensor.dtype, shape: tensor.shape.clone(), placement, written };
        self.resident.slots.insert(key.into(), slot);
        self.images.insert(key, image);
        Ok(())
    }

    fn reset(&mut self) -> Checked {
        for (key, slot) in self.resident.slots.iter_mut().filter(|(_, slot)| slot.written) {
            self.stream.upload_into(&self.images[&**key].bytes, slot.buffer.bytes_mut(), 0)?;
        }
        Ok(())
    }

    /// Waits, checks how the op ended and that it wrote only what it may, and gives the outputs' bytes.
    fn finish(&self, queued: Checked) -> Checked<BTreeMap<&str, Vec<u8>>> {
        let waited = self.stream.synchronize();
        let ended = queued.and(waited.map_err(Failure::from));
        let expected = self.case.call.error.as_deref();
        match (ended, expected) {
            (Ok(()), None) => {}
            (Ok(()), Some(kind)) => return Err(Failure::Wrong(format!("it succeeded, and must fail with {kind}"))),
            (Err(Failure::Device(error)), Some(kind)) if error.kind().name() == kind => self.check_blame(&error)?,
            (Err(failure), _) => return Err(failure),
        }
        // An error that is reported a second time fails the first of these downloads.
        let mut outputs = BTreeMap::new();
        for (key, slot) in &self.resident.slots {
            let (image, mut after) = (&self.images[&**key], self.stream.download(slot.buffer.bytes())?);
            if slot.written && expected != Some(ErrorKind::InvalidArgument.name()) {
                outputs.insert(&**key, image.extract(&mut after));
            }
            image.check_untouched(key, &after)?;
        }
        Ok(outputs)
    }

    fn check_blame(&self, error: &gral::Error) -> Checked {
        let bad = &self.case.call.bad_sequences;
        // A third party's backend may be of contract version 1, which names no sequence.
        let must_name = matches!(self.stream.device().backend(), "cpu" | "cuda" | "rocm" | "opencl");
        if bad.is_empty() || error.sequence().map_or(!must_name, |sequence| bad.contains(&sequence)) {
            return Ok(());
        }
        Err(Failure::Wrong(format!("the error must name one of the sequences {bad:?}, and is: {error}")))
    }

    fn judge(&self, outputs: &BTreeMap<&str, Vec<u8>>) -> Checked {
        for (&key, bytes) in outputs {
            if let (Some(want), Some(&tolerance)) = (self.case.outputs.get(key), self.case.call.tolerance.get(key)) {
                let got = Tensor { dtype: want.dtype, shape: want.shape.clone(), bytes: bytes.clone() };
                let ranges = self.case.ranges.get(key).map_or(&[][..], Vec::as_slice);
                compare_in_ranges(key, &got, want, tolerance, ranges).map_err(Failure::Wrong)?;
            }
        }
        Ok(())
    }

    fn replay(&mut self, first: &BTreeMap<String, Vec<u8>>) -> Checked {
        // The call has been made once, so only the device can fail it now.
        let graph = self.stream.capture(|stream| match ops::call(stream, &self.case.call, &mut self.resident) {
            Err(Failure::Device(error)) => Err(error),
            _ => Ok(()),
        })?;
        // The second replay meets whatever the first left in scratch memory.
        for _ in 0..2 {
            self.reset()?;
            let outputs = self.finish(self.stream.replay(&graph).map_err(Failure::from))?;
            if let Some((key, _)) = outputs.iter().find(|&(&key, bytes)| first[key] != *bytes) {
                self.judge(&outputs)?;
                return Err(Failure::Wrong(format!("{key} has other bits than after the direct call")));
            }
        }
        Ok(())
    }
}

pub(crate) fn check(stream: &Stream, case: &Case) -> Checked {
    let mut trial = Trial::new(stream, case)?;
    let queued = trial.resident.upload_matrix(stream, &case.call, &case.inputs);
    let queued = queued.and_then(|()| ops::call(stream, &case.call, &mut trial.resident));
    let refused = queued.is_err();
    let outputs = trial.finish(queued)?;
    trial.judge(&outputs)?;
    if !case.call.replay || refused {
        return Ok(());
    }
    let first = outputs.into_iter().map(|(key, bytes)| (key.into(), bytes)).collect();
    trial.replay(&first).map_err(|failure| match failure {
        Failure::Wrong(reason) => Failure::Wrong(format!("replayed in a graph, {reason}")),
        other => other,
    })
}
