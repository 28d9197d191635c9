//! One call of one op, with its inputs and the answer that it must give.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::tensor::{Tensor, count, dense_strides};

/// One call of one op, with its inputs and the answer that it must give.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Case {
    pub(crate) name: String,
    pub(crate) call: Call,
    pub(crate) inputs: BTreeMap<String, Tensor>,
    pub(crate) outputs: BTreeMap<String, Tensor>,
    /// For some outputs, what else each element may hold.
    pub(crate) ranges: BTreeMap<String, Vec<Range>>,
}

/// The values from `low` to `high`, and perhaps NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range {
    pub low: f32,
    pub high: f32,
    pub nan: bool,
}

impl Range {
    pub fn contains(self, value: f32) -> bool {
        if value.is_nan() { self.nan } else { self.low <= value && value <= self.high }
    }
}

/// All of a case but its tensors: a case file's metadata entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Call {
    pub op: String,
    #[serde(default)]
    pub params: Params,
    /// The kind of error that the op, or the wait after it, must return.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The sequences that are out of range, of which the error must name one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub bad_sequences: BTreeSet<usize>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tolerance: BTreeMap<String, Tolerance>,
    /// Where tensors lie on the device. The rest are dense and aligned.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub placement: BTreeMap<String, Placement>,
    /// Outputs that overwrite an input of another name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub in_place: BTreeMap<String, String>,
    /// Whether the call is also captured and replayed, which must give the same bits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replay: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
}

/// An element passes if |got − want| ≤ `atol` + `rtol` · |want|.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tolerance {
    pub atol: f64,
    pub rtol: f64,
}

/// A view's offset from an aligned address, and its strides, in elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub offset: usize,
    pub strides: Vec<usize>,
}

impl Placement {
    pub fn dense(shape: &[usize]) -> Self {
        Self { offset: 0, strides: dense_strides(shape) }
    }

    /// How many elements reach from the aligned address to the view's end.
    pub fn extent(&self, shape: &[usize]) -> usize {
        if count(shape) == 0 {
            return self.offset;
        }
        let steps = shape.iter().zip(&self.strides).map(|(size, &stride)| (size - 1).saturating_mul(stride));
        steps.fold(self.offset, usize::saturating_add).saturating_add(1)
    }
}

/// An op's parameters, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Params(pub Map<String, Value>);

/// A case that does not describe a call: it lacks a tensor, say, or names an unknown function.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub String);

impl Malformed {
    pub fn missing(key: &str) -> Self {
        Self(format!("tensor `{key}` is missing"))
    }
}

/// A number as a parameter. JSON has none that is not finite, so those are the words `inf`, `-inf` and `NaN`.
pub(crate) fn number(value: f64) -> Value {
    if value.is_finite() { value.into() } else { value.to_string().into() }
}

impl Params {
    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Malformed> {
        let value = self.0.get(key).map(T::deserialize).transpose();
        value.map_err(|error| Malformed(format!("parameter `{key}`: {error}")))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T, Malformed> {
        self.optional(key)?.ok_or_else(|| Malformed(format!("parameter `{key}` is missing")))
    }

    /// A number, or one of the words that [`number`] writes.
    pub fn number(&self, key: &str) -> Result<f64, Malformed> {
        let spelled = self.0.get(key).and_then(Value::as_str).and_then(|word| word.parse().ok());
        spelled.map_or_else(|| self.get(key), Ok)
    }

    /// A number that ops take as an f32.
    pub fn float(&self, key: &str) -> Result<f64, Malformed> {
        Ok((self.number(key)? as f32).into())
    }

    pub fn float_or(&self, key: &str, default: f64) -> Result<f64, Malformed> {
        if self.0.contains_key(key) { self.float(key) } else { Ok(default) }
    }

    pub fn flag(&self, key: &str) -> Result<bool, Malformed> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    /// The entry of `choices` that a parameter names.
    pub fn choose<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<T, Malformed> {
        let given: String = self.get(key)?;
        choices.iter().find(|(name, _)| *name == given).map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            Malformed(format!("parameter `{key}` is `{given}`, not one of {}", names.join(", ")))
        })
    }
}

impl Case {
    /// The case's name, which is unique in its file.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn placement(&self, key: &str, shape: &[usize]) -> Placement {
        self.call.placement.get(key).cloned().unwrap_or_else(|| Placement::dense(shape))
    }
}

/// The op, its parameters, each tensor's type and shape, and the seed.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.call.op, Value::Object(self.call.params.0.clone()))?;
        for (side, tensors) in [("of", &self.inputs), ("into", &self.outputs)] {
            if !tensors.is_empty() {
                write!(f, " {side}")?;
            }
            for (key, tensor) in tensors {
                write!(f, " {key}: {}{:?}", tensor.dtype, tensor.shape)?;
                if let Some(input) = self.call.in_place.get(key) {
                    write!(f, " (over {input})")?;
                } else if let Some(Placement { offset, strides }) = self.call.placement.get(key) {
                    write!(f, " (offset {offset}, strides {strides:?})")?;
                }
            }
        }
        self.call.seed.map_or(Ok(()), |seed| write!(f, ", seed {seed}"))
    }
}
