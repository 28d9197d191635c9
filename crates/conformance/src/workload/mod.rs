//! Calls that are too large for the host to hold or compute: the benchmarks and the large tier.
//!
//! Each input but indices is a short random run that the device repeats. Its length is a prime, so an index that wraps
//! reads another value. The host then knows every input, and checks windows of the output against the reference.

mod lists;

use std::collections::BTreeMap;
use std::ops::Range;

use gral::{Device, Error, ErrorKind, Stream, UntypedBuffer};

pub(crate) use self::lists::large;
use crate::case::{Case, Placement};
use crate::compare::compare;
use crate::generate::data::{Data, Rng};
use crate::generate::spec::{Operand, Spec};
use crate::run::arguments::{Resident, Slot, is_matrix};
use crate::run::{Checked, Failure, ops};
use crate::tensor::{Tensor, count, dense_strides};

const PERIOD: usize = 131_071;
const MATRIX_ROW_PERIOD: usize = 509;
/// About how many elements a window has, in its largest tensor.
const WINDOW: usize = 16_384;
/// The value that is hidden near the end of the input, where the whole of it folds into one number.
const NEEDLE: f32 = 100.0;

/// One call of one op on large random tensors, to be timed.
#[derive(Debug)]
pub struct Workload {
    name: String,
    pub(crate) spec: Spec,
    sampling: Sampling,
}

#[derive(Debug)]
enum Sampling {
    /// `key:axes` for each tensor that is cut, with a letter for an axis that is cut and a dot for one that is not.
    /// Axes with the same letter are cut alike, and the op on the windows of the inputs gives those of the outputs.
    Windows(&'static str),
    /// `x` holds [`NEEDLE`] at a flat index, and `y` is one known number.
    Needle { index: usize, answer: f64 },
}

/// A workload whose tensors are on a device, and whose result has been checked.
pub struct Prepared<'a> {
    workload: &'a Workload,
    stream: &'a Stream,
    inputs: BTreeMap<String, Tensor>,
    resident: Resident,
}

impl Workload {
    /// The memory-bound and GEMM rows of `gral bench`, with about a `shrink`-th of their elements.
    pub fn standard(shrink: usize) -> Vec<Self> {
        lists::standard(shrink.max(1))
    }

    /// Odd row lengths, few and many rows, unaligned offsets, and quantized products of 1 to 16 tokens.
    pub fn sweep(shrink: usize) -> Vec<Self> {
        lists::sweep(shrink.max(1))
    }

    /// Its name, such as `softmax_long`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The least that the op must read and write.
    pub fn bytes(&self) -> u64 {
        // A lookup reads only as much of its table as it writes.
        let table = |operand: &Operand| self.spec.call.op == "index_select" && operand.key == "x";
        self.spec
            .operands()
            .map(|operand| if table(operand) { size(&self.spec.operand("y")) } else { size(operand) })
            .sum()
    }

    /// The floating-point operations of a GEMM, or `None` where memory sets the pace.
    pub fn flops(&self) -> Option<u64> {
        (self.spec.call.op == "gemm").then_some(2 * self.spec.work)
    }

    /// Makes the tensors, runs the op once, and checks the result.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) if the tensors do not fit the device, and
    /// [`Backend`](ErrorKind::Backend) with the worst element if the result is wrong.
    pub fn prepare<'a>(&'a self, stream: &'a Stream) -> gral::Result<Prepared<'a>> {
        self.check(stream, 0).map_err(into_error)
    }

    pub(crate) fn check<'a>(&'a self, stream: &'a Stream, seed: u64) -> Checked<Prepared<'a>> {
        self.check_fits(stream.device())?;
        let mut rng = Rng::new(seed, &self.name);
        let inputs =
            self.spec.inputs.iter().map(|(input, data)| (input.key.into(), draw(input, data, &mut rng))).collect();
        let mut prepared = Prepared { workload: self, stream, inputs, resident: Resident::default() };
        prepared.upload()?;
        ops::call(stream, &self.spec.call, &mut prepared.resident)?;
        stream.synchronize()?;
        match self.sampling {
            // The start, the end, and two places between.
            Sampling::Windows(axes) => {
                [0, 1000, rng.below(1000), rng.below(1000)]
                    .into_iter()
                    .try_for_each(|at| prepared.check_window(axes, at))?;
            }
            Sampling::Needle { answer, .. } => {
                let got = prepared.download("y", &[])?;
                compare("y", &got, &Tensor::from_floats(got.dtype, &[], [answer]), Default::default())
                    .map_err(Failure::Wrong)?;
            }
        }
        Ok(prepared)
    }

    fn check_fits(&self, device: &Device) -> gral::Result<()> {
        let sizes: BTreeMap<_, _> = self.spec.operands().map(|operand| (operand.key, size(operand))).collect();
        let (largest, total) = (sizes.values().copied().max().unwrap_or(0), sizes.values().sum::<u64>());
        let gb = |bytes: u64| bytes as f64 / 1e9;
        let (limit, memory) = (device.properties().max_allocation_bytes, device.properties().memory_bytes);
        let reason = if largest > limit {
            format!("a tensor takes {:.1} GB, and the device allocates at most {:.1} GB", gb(largest), gb(limit))
        } else if total > memory / 3 * 2 {
            format!("the tensors take {:.1} GB, over two thirds of the device's {:.1} GB", gb(total), gb(memory))
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, reason))
    }
}

fn size(operand: &Operand) -> u64 {
    (count(&operand.shape) * operand.dtype.size()) as u64
}

fn into_error(failure: Failure) -> Error {
    match failure {
        Failure::Device(error) => error,
        other => Error::new(ErrorKind::Backend, other.to_string()),
    }
}

fn draw(input: &Operand, data: &Data, rng: &mut Rng) -> Tensor {
    let period = match data {
        Data::Matrix(_) => MATRIX_ROW_PERIOD * input.shape[1],
        // Indices that came round again would find their rows in the cache.
        Data::Below(_) => usize::MAX,
        _ => PERIOD,
    };
    data.draw(input.dtype, &[period.min(count(&input.shape))], rng).repeating(&input.shape)
}

impl Prepared<'_> {
    /// Queues the op once more.
    pub fn launch(&mut self) -> gral::Result<()> {
        ops::call(self.stream, &self.workload.spec.call, &mut self.resident).map_err(into_error)
    }

    fn upload(&mut self) -> Checked {
        let (stream, spec) = (self.stream, &self.workload.spec);
        self.resident.upload_matrix(stream, &spec.call, &self.inputs)?;
        for &Operand { key, dtype, ref shape } in spec.operands() {
            if is_matrix(&spec.call, key) || self.resident.slots.contains_key(key) {
                continue;
            }
            let placement = spec.call.placement.get(key).cloned().unwrap_or_else(|| Placement::dense(shape));
            let mut buffer = stream.alloc::<u8>(placement.extent(shape) * dtype.size())?;
            let start = placement.offset * dtype.size();
            match self.inputs.get(key) {
                Some(input) => repeat(stream, &input.bytes, &mut buffer, start)?,
                None => stream.memset(&mut buffer, 0xFF)?,
            }
            if let (&Sampling::Needle { index, .. }, "x") = (&self.workload.sampling, key) {
                let needle = Tensor::from_floats(dtype, &[], [NEEDLE.into()]);
                stream.upload_into(&needle.bytes, &mut buffer, start + index * dtype.size())?;
            }
            let written = spec.outputs.iter().any(|output| output.key == key);
            self.resident
                .slots
                .insert(key.into(), Slot { buffer: buffer.into(), dtype, shape: shape.clone(), placement, written });
        }
        Ok(())
    }

    fn download(&self, key: &str, ranges: &[Range<usize>]) -> Checked<Tensor> {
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
    fn check_window(&self, axes: &str, at: usize) -> Checked {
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
        let cut = |(&size, axis): (&usize, char)| {
            let length = if axis == '.' { size } else { length.min(size) };
            let start = (size - length) * at / 1000;
            start..start + length
        };
        let ranges = |key: &str| {
            cuts.get(key).map(|axes| spec.operand(key).shape.iter().zip(axes.chars()).map(cut).collect::<Vec<_>>())
        };

        let window = |(key, input): (&String, &Tensor)| {
            (key.clone(), ranges(key).map_or_else(|| input.clone(), |ranges| input.window(&ranges)))
        };
        let inputs = self.inputs.iter().map(window).collect();
        let mut case = Case { name: String::new(), call: spec.call.clone(), inputs, outputs: BTreeMap::new() };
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
}

/// Fills a buffer from `start` on with `bytes`, over and over, by copies that double what is there.
fn repeat(stream: &Stream, bytes: &[u8], buffer: &mut gral::Buffer<u8>, start: usize) -> gral::Result<()> {
    stream.upload_into(bytes, buffer, start)?;
    let (mut filled, total) = (bytes.len(), buffer.len() - start);
    while filled < total {
        let (head, tail) = buffer.view_at_mut(start, [total])?.split_at(0, filled)?;
        let step = filled.min(total - filled);
        stream.copy(head.as_view().narrow(0, 0, step)?, tail.narrow(0, 0, step)?)?;
        filled += step;
    }
    Ok(())
}
