//! Case files: safetensors files with one metadata entry a case.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gral::DType;
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;

use crate::case::{Call, Case, Range};
use crate::element::{ELEMENTS, Element, is_real};
use crate::tensor::Tensor;

/// The most bytes in a file, and in the memory that one of its tensors spans on the device.
const MAX_BYTES: usize = 1 << 30;
const MAX_HEADER_BYTES: u64 = 16 << 20;
const MAX_RANK: usize = 8;

/// A case file that cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {reason}", path.display())]
pub struct FileError {
    path: PathBuf,
    reason: String,
}

/// Reads the cases of a file, in the order of their names.
///
/// # Errors
///
/// If the file is unreadable, malformed, empty of cases or larger than 1 GiB.
pub fn read_cases(path: impl AsRef<Path>) -> Result<Vec<Case>, FileError> {
    let path = path.as_ref();
    let cases = read_bounded(path).map_err(|error| error.to_string()).and_then(|bytes| parse(&bytes));
    cases.map_err(|reason| FileError { path: path.into(), reason })
}

/// Writes cases to a file that [`read_cases`] and `gral check` read.
///
/// # Errors
///
/// If two cases share a name, or the file cannot be written.
pub fn write_cases(path: impl AsRef<Path>, cases: &[Case]) -> Result<(), FileError> {
    let path = path.as_ref();
    let written = serialize(cases).and_then(|bytes| std::fs::write(path, bytes).map_err(|error| error.to_string()));
    written.map_err(|reason| FileError { path: path.into(), reason })
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other("a case file holds at most 1 GiB");
    let mut file = File::open(path)?;
    if file.metadata()?.len() > MAX_BYTES as u64 {
        return Err(too_large());
    }
    // A pipe has no length, so its first bytes decide whether the rest is worth reading.
    let mut bytes = Vec::new();
    file.by_ref().take(9).read_to_end(&mut bytes)?;
    header_length(&bytes).map_err(io::Error::other)?;
    file.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES { Err(too_large()) } else { Ok(bytes) }
}

fn header_length(bytes: &[u8]) -> Result<u64, String> {
    let Some((length, [b'{', ..])) = bytes.split_first_chunk() else {
        return Err("not a safetensors file: it does not start with a length and a JSON header".into());
    };
    match u64::from_le_bytes(*length) {
        length @ ..=MAX_HEADER_BYTES => Ok(length),
        length => Err(format!("the header claims {length} bytes, and the limit is 16 MiB")),
    }
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<Case>, String> {
    if header_length(bytes)? + 8 > bytes.len() as u64 {
        return Err("the file is cut short, inside its header".into());
    }
    let (header_bytes, header) =
        SafeTensors::read_metadata(bytes).map_err(|error| format!("the file is cut short or damaged: {error}"))?;
    let data = &bytes[8 + header_bytes..];

    let mut cases = BTreeMap::new();
    let tensors = header.tensors();
    let owners: HashSet<_> = tensors.keys().filter_map(|path| path.rsplitn(3, '/').nth(2)).collect();
    for (name, entry) in header.metadata().iter().flatten() {
        let call: Call = match serde_json::from_str(entry) {
            Ok(call) => call,
            Err(error) if owners.contains(&**name) => {
                return Err(format!("metadata entry `{name}` is not a case: {error}"));
            }
            // Other programs add entries of their own, such as `format`.
            Err(_) => continue,
        };
        cases.insert(&**name, Case { name: name.clone(), call, ..Case::default() });
    }
    if cases.is_empty() {
        return Err("the file holds no cases: each needs a metadata entry".into());
    }
    for (path, info) in &tensors {
        let [key, side @ ("in" | "out" | "range"), name] = path.rsplitn(3, '/').collect::<Vec<_>>()[..] else {
            return Err(format!("tensor `{path}` is not named NAME/in/KEY or NAME/out/KEY"));
        };
        let case = cases.get_mut(name).ok_or_else(|| format!("tensor `{path}` has no metadata entry `{name}`"))?;
        let Some(&Element { dtype, .. }) = ELEMENTS.iter().find(|element| element.stored == info.dtype) else {
            return Err(format!("tensor `{path}` has type {}, which no op takes", info.dtype));
        };
        let (start, end) = info.data_offsets;
        let tensor = Tensor { dtype, shape: info.shape.clone(), bytes: data[start..end].to_vec() };
        match side {
            "in" => drop(case.inputs.insert(key.into(), tensor)),
            "out" => drop(case.outputs.insert(key.into(), tensor)),
            _ if dtype != DType::F32 || !matches!(tensor.shape[..], [_, 3]) => {
                return Err(format!("tensor `{path}` is not f32[elements, 3]"));
            }
            _ => drop(case.ranges.insert(key.into(), ranges_from(&tensor))),
        }
    }
    for case in cases.values() {
        validate(case).map_err(|reason| format!("case `{}`: {reason}", case.name))?;
    }
    Ok(cases.into_values().collect())
}

fn ranges_from(tensor: &Tensor) -> Vec<Range> {
    let range = |row: &[f64]| Range { low: row[0] as f32, high: row[1] as f32, nan: row[2] != 0.0 };
    tensor.floats().chunks(3).map(range).collect()
}

fn ranges_as_tensor(ranges: &[Range]) -> Tensor {
    let rows = ranges.iter().flat_map(|range| [range.low.into(), range.high.into(), range.nan.into()]);
    Tensor::from_floats(DType::F32, &[ranges.len(), 3], rows)
}

/// Checks what the runner relies on. Whether the tensors suit the op is for gral to say.
fn validate(case: &Case) -> Result<(), String> {
    let call = &case.call;
    if case.outputs.is_empty() {
        return Err("it has no outputs".into());
    }
    for (key, tensor) in case.inputs.iter().chain(&case.outputs) {
        let shape = &tensor.shape;
        let volume = shape.iter().fold(1usize, |volume, &size| volume.saturating_mul(size.max(1)));
        if shape.len() > MAX_RANK || volume > MAX_BYTES {
            return Err(format!("`{key}` has shape {shape:?}; the limits are {MAX_RANK} axes and 2^30 elements"));
        }
        let placement = case.placement(key, shape);
        if placement.strides.len() != shape.len() {
            return Err(format!("`{key}` has {} axes but {} strides", shape.len(), placement.strides.len()));
        }
        if placement.extent(shape) > MAX_BYTES / tensor.dtype.size() {
            return Err(format!("the placement of `{key}` spans more than 1 GiB"));
        }
    }
    for (key, output) in &case.outputs {
        match call.tolerance.get(key) {
            None if call.error.is_none() => return Err(format!("output `{key}` has no tolerance")),
            Some(tolerance) if tolerance.atol < 0.0 || tolerance.rtol < 0.0 => {
                return Err(format!("output `{key}` has a negative tolerance"));
            }
            _ => {}
        }
        let source = call.in_place.get(key).unwrap_or(key);
        match case.inputs.get(source) {
            Some(input) if (input.dtype, &input.shape) != (output.dtype, &output.shape) => {
                return Err(format!("output `{key}` overwrites input `{source}`, whose type or shape differs"));
            }
            None if source != key => return Err(format!("output `{key}` overwrites `{source}`, which is no input")),
            _ => {}
        }
    }
    for (key, ranges) in &case.ranges {
        if !case.outputs.get(key).is_some_and(|output| is_real(output.dtype) && output.len() == ranges.len()) {
            return Err(format!("`{key}` has {} ranges, and is no output of as many floats", ranges.len()));
        }
    }
    let stray_output = call.tolerance.keys().chain(call.in_place.keys()).find(|key| !case.outputs.contains_key(*key));
    let stray_tensor =
        call.placement.keys().find(|key| !case.inputs.contains_key(*key) && !case.outputs.contains_key(*key));
    stray_output.or(stray_tensor).map_or(Ok(()), |key| Err(format!("it mentions `{key}`, but has no such tensor")))
}

fn serialize(cases: &[Case]) -> Result<Vec<u8>, String> {
    let mut metadata = HashMap::new();
    let mut tensors = Vec::new();
    let stored =
        |case: &Case| case.ranges.iter().map(|(key, ranges)| (key.clone(), ranges_as_tensor(ranges))).collect();
    let ranges: Vec<BTreeMap<_, _>> = cases.iter().map(stored).collect();
    for (case, ranges) in cases.iter().zip(&ranges) {
        let entry = serde_json::to_string(&case.call).map_err(|error| error.to_string())?;
        if metadata.insert(case.name.clone(), entry).is_some() {
            return Err(format!("two cases are named `{}`", case.name));
        }
        for (side, group) in [("in", &case.inputs), ("out", &case.outputs), ("range", ranges)] {
            for (key, tensor) in group {
                let view = TensorView::new(Element::of(tensor.dtype).stored, tensor.shape.clone(), &tensor.bytes);
                tensors.push((format!("{}/{side}/{key}", case.name), view.map_err(|error| error.to_string())?));
            }
        }
    }
    safetensors::serialize(tensors, Some(metadata)).map_err(|error| error.to_string())
}
