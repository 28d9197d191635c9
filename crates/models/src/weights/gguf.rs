//! GGUF files, versions 2 and 3. Every count is held to a limit and to the bytes that are left before it is used.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gral::QuantFormat;

use super::{Entry, MAX_TENSORS, Weights};
use crate::files::cannot_read;
use crate::mapping::Mapping;

const MAX_KEYS: usize = 1 << 16;
/// In all arrays together. Llama 3's vocabulary, token types and merges have 540,000.
const MAX_ARRAY_VALUES: usize = 1 << 22;
const MAX_STRING_BYTES: usize = 16 << 20;
/// The header is copied out of the file, so this and `MAX_ARRAY_VALUES` bound the memory that it takes.
const MAX_HEADER_BYTES: usize = 128 << 20;
const MAX_RANK: usize = 4;
const DEFAULT_ALIGNMENT: usize = 32;

/// A value of the metadata.
#[derive(Debug)]
enum Value {
    Integer(i128),
    Float(f64),
    Bool(bool),
    Text(String),
    Array(Vec<Value>),
}

/// What a value of the metadata can be read as.
trait FromValue<'a>: Sized {
    const EXPECTED: &'static str;
    fn from_value(value: &'a Value) -> Option<Self>;
}

impl FromValue<'_> for usize {
    const EXPECTED: &'static str = "a count";
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Integer(number) = value { Self::try_from(*number).ok() } else { None }
    }
}

impl FromValue<'_> for i64 {
    const EXPECTED: &'static str = "an integer";
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Integer(number) = value { Self::try_from(*number).ok() } else { None }
    }
}

impl FromValue<'_> for f32 {
    const EXPECTED: &'static str = "a float";
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Float(number) = value { Some(*number as f32) } else { None }
    }
}

impl<'a> FromValue<'a> for &'a str {
    const EXPECTED: &'static str = "a string";
    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::Text(text) = value { Some(text) } else { None }
    }
}

impl FromValue<'_> for bool {
    const EXPECTED: &'static str = "a boolean";
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Bool(flag) = value { Some(*flag) } else { None }
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Vec<T> {
    const EXPECTED: &'static str = "an array of the right type";
    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::Array(values) = value { values.iter().map(T::from_value).collect() } else { None }
    }
}

/// A file's keys and values.
pub struct Metadata(HashMap<String, Value>);

#[allow(private_bounds, reason = "callers name the types, never the trait")]
impl Metadata {
    pub(crate) fn optional<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let convert = |value| T::from_value(value).with_context(|| format!("{key} is not {}", T::EXPECTED));
        self.0.get(key).map(convert).transpose()
    }

    pub(crate) fn section<'a>(&'a self, prefix: &'a str) -> Section<'a> {
        Section { metadata: self, prefix }
    }

    pub(crate) fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.optional(key)?.with_context(|| format!("the file has no {key}"))
    }
}

/// The keys that start alike, such as an architecture's.
pub(crate) struct Section<'a> {
    metadata: &'a Metadata,
    prefix: &'a str,
}

#[allow(private_bounds, reason = "callers name the types, never the trait")]
impl<'a> Section<'a> {
    pub(crate) fn optional<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>> {
        self.metadata.optional(&format!("{}.{key}", self.prefix))
    }

    pub(crate) fn get<T: FromValue<'a>>(&self, key: &str) -> Result<T> {
        self.metadata.get(&format!("{}.{key}", self.prefix))
    }

    /// Refuses a key, unless it is absent or has one of the values that change nothing.
    pub(crate) fn refuse<T: FromValue<'a> + PartialEq + Display>(&self, key: &str, neutral: &[T]) -> Result<()> {
        match self.optional::<T>(key)?.filter(|value| !neutral.contains(value)) {
            Some(value) => bail!("it sets {}.{key} to {value}, which is not supported", self.prefix),
            None => Ok(()),
        }
    }
}

/// Maps a file, and reads its header. Any part of a split model stands for all of them.
pub fn open(path: &Path) -> Result<(Metadata, Weights)> {
    let mut weights = Weights::default();
    let metadata = add_file(path, &mut weights)?;
    let count = metadata.optional::<usize>("split.count")?.unwrap_or(1);
    if count <= 1 {
        return Ok((metadata, weights));
    }
    let names = path.file_name().and_then(|name| part_names(name.to_str()?)).filter(|names| names.len() == count);
    let names = names.with_context(|| {
        format!("{} is one of {count} parts, whose names must end like -00001-of-{count:05}.gguf", path.display())
    })?;
    let mut weights = Weights::default();
    let mut add_part = |index: usize| {
        let path = path.with_file_name(&names[index]);
        let metadata = add_file(&path, &mut weights)?;
        let place = [metadata.optional("split.no")?, metadata.optional("split.count")?];
        ensure!(place == [Some(index), Some(count)], "{} is not part {} of {count}", path.display(), index + 1);
        Ok(metadata)
    };
    // Only the first part has the model's keys.
    let metadata = add_part(0)?;
    (1..count).try_for_each(|index| add_part(index).map(drop))?;
    let (found, wanted) = (weights.entries.len(), metadata.get::<usize>("split.tensors.count")?);
    ensure!(found == wanted, "the parts of {} have {found} tensors, and should have {wanted}", path.display());
    Ok((metadata, weights))
}

/// The names of all the parts, if `name` ends as a part's does, like `-00002-of-00003.gguf`.
pub(crate) fn part_names(name: &str) -> Option<Vec<String>> {
    let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let parse = |digits: &str| digits.parse::<u16>().ok().filter(|_| digits.len() == 5);
    let (number, count) = (parse(number)?, parse(count)?);
    let name = |number| format!("{stem}-{number:05}-of-{count:05}.gguf");
    (1..=count).contains(&number).then(|| (1..=count).map(name).collect())
}

fn add_file(path: &Path, weights: &mut Weights) -> Result<Metadata> {
    let mut read = || -> Result<_> {
        let file = Mapping::open(path)?;
        let (metadata, entries) = parse(&file)?;
        weights.add(file, entries)?;
        Ok(metadata)
    };
    read().with_context(|| cannot_read(path))
}

fn parse(file: &[u8]) -> Result<(Metadata, Vec<(String, Entry)>)> {
    let mut reader = Reader { file, position: 0, values_left: MAX_ARRAY_VALUES };
    ensure!(&reader.bytes()? == b"GGUF", "it is not a GGUF file (for safetensors, name the model's folder)");
    let version = reader.u32()?;
    ensure!(matches!(version, 2 | 3), "it is GGUF version {version}, and only little-endian 2 and 3 are supported");
    let tensor_count = reader.count("tensors", MAX_TENSORS)?;
    let key_count = reader.count("metadata keys", MAX_KEYS)?;

    let mut metadata = Metadata(HashMap::new());
    for _ in 0..key_count {
        let key = reader.string()?;
        let kind = reader.u32()?;
        let value = reader.value(kind).with_context(|| format!("in the value of {key:.100}"))?;
        metadata.0.insert(key, value);
    }
    let alignment = metadata.optional("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
    ensure!(alignment.is_power_of_two(), "its alignment, {alignment}, is not a power of two");

    let mut entries = Vec::new();
    for _ in 0..tensor_count {
        let name = reader.string()?;
        let entry = reader.tensor().with_context(|| format!("in tensor {name:.100}"))?;
        entries.push((name, entry));
    }
    place(&mut entries, reader.position.next_multiple_of(alignment), file.len())?;
    Ok((metadata, entries))
}

/// Makes the tensors' ranges count from the start of the file, and checks them.
fn place(entries: &mut [(String, Entry)], data_start: usize, file_length: usize) -> Result<()> {
    entries.sort_by_key(|(_, entry)| (entry.bytes.start, entry.bytes.end));
    let mut used = 0;
    for (name, entry) in entries {
        // Tensors that shared bytes would let a small file ask for any amount of device memory.
        ensure!(entry.bytes.start >= used, "tensor {name} overlaps another");
        used = entry.bytes.end;
        let end = data_start.saturating_add(used);
        ensure!(end <= file_length, "the file is truncated: it has {file_length} bytes, and {name} ends at {end}");
        entry.bytes = data_start + entry.bytes.start..end;
    }
    Ok(())
}

struct Reader<'a> {
    file: &'a [u8],
    position: usize,
    values_left: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let bytes = self.file[self.position..].get(..length).context("the file is truncated inside its header")?;
        self.position += length;
        ensure!(self.position <= MAX_HEADER_BYTES, "its header is over the limit of {MAX_HEADER_BYTES} bytes");
        Ok(bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn count(&mut self, what: &str, limit: usize) -> Result<usize> {
        let count = u64::from_le_bytes(self.bytes()?);
        ensure!(count <= limit as u64, "it claims {count} {what}, and the limit is {limit}");
        Ok(count as usize)
    }

    fn string(&mut self) -> Result<String> {
        let length = self.count("bytes in a string", MAX_STRING_BYTES)?;
        Ok(String::from_utf8_lossy(self.take(length)?).into_owned())
    }

    fn value(&mut self, kind: u32) -> Result<Value> {
        const ARRAY: u32 = 9;
        Ok(match kind {
            0 => Value::Integer(u8::from_le_bytes(self.bytes()?).into()),
            1 => Value::Integer(i8::from_le_bytes(self.bytes()?).into()),
            2 => Value::Integer(u16::from_le_bytes(self.bytes()?).into()),
            3 => Value::Integer(i16::from_le_bytes(self.bytes()?).into()),
            4 => Value::Integer(u32::from_le_bytes(self.bytes()?).into()),
            5 => Value::Integer(i32::from_le_bytes(self.bytes()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.bytes()?).into()),
            7 => Value::Bool(self.bytes()? != [0]),
            8 => Value::Text(self.string()?),
            ARRAY => {
                let kind = self.u32()?;
                ensure!(kind != ARRAY, "arrays of arrays are not supported");
                let count = self.count("values in an array", self.values_left)?;
                self.values_left -= count;
                Value::Array((0..count).map(|_| self.value(kind)).collect::<Result<_>>()?)
            }
            10 => Value::Integer(u64::from_le_bytes(self.bytes()?).into()),
            11 => Value::Integer(i64::from_le_bytes(self.bytes()?).into()),
            12 => Value::Float(f64::from_le_bytes(self.bytes()?)),
            _ => bail!("{kind} is not a type of value"),
        })
    }

    /// The range counts from the start of the data, and is empty if the type is not supported.
    fn tensor(&mut self) -> Result<Entry> {
        let rank = self.u32()? as usize;
        ensure!(rank <= MAX_RANK, "it claims {rank} axes, and the limit is {MAX_RANK}");
        let mut shape = (0..rank).map(|_| self.count("values on an axis", usize::MAX)).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let format = format_of(self.u32()?);
        let start = self.count("bytes of offset", usize::MAX)?;

        let mut end = Some(start);
        if let Ok(format) = format {
            let (block_values, block_bytes) = (format.block_values(), format.block_bytes());
            let name = format.name().to_uppercase();
            let columns = shape.last().copied().unwrap_or(1);
            ensure!(columns.is_multiple_of(block_values), "rows of {columns} are not whole blocks of {name}");
            let values = shape.iter().try_fold(1usize, |values, &axis| values.checked_mul(axis));
            end = values.and_then(|values| (values / block_values).checked_mul(block_bytes)?.checked_add(start));
        }
        let end = end.ok_or_else(|| anyhow!("the shape {shape:?} at offset {start} is larger than any file"))?;
        Ok(Entry { format, shape, bytes: start..end })
    }
}

fn format_of(id: u32) -> Result<QuantFormat, String> {
    let name = match id {
        0 => return Ok(QuantFormat::F32),
        1 => return Ok(QuantFormat::F16),
        2 => return Ok(QuantFormat::Q4_0),
        3 => return Ok(QuantFormat::Q4_1),
        6 => return Ok(QuantFormat::Q5_0),
        7 => return Ok(QuantFormat::Q5_1),
        8 => return Ok(QuantFormat::Q8_0),
        10 => return Ok(QuantFormat::Q2K),
        11 => return Ok(QuantFormat::Q3K),
        12 => return Ok(QuantFormat::Q4K),
        13 => return Ok(QuantFormat::Q5K),
        14 => return Ok(QuantFormat::Q6K),
        20 => return Ok(QuantFormat::IQ4NL),
        23 => return Ok(QuantFormat::IQ4XS),
        30 => return Ok(QuantFormat::BF16),
        39 => return Ok(QuantFormat::MXFP4),
        16 => "IQ2_XXS",
        17 => "IQ2_XS",
        18 => "IQ3_XXS",
        19 => "IQ1_S",
        21 => "IQ3_S",
        22 => "IQ2_S",
        29 => "IQ1_M",
        _ => "unknown",
    };
    Err(format!("{id} ({name})"))
}
