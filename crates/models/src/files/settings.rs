//! JSON as Python writes it, and files of settings whose keys are each applied or refused by name.

use std::path::Path;

use anyhow::{Context, Result, bail};
use jiter::{JsonErrorType, JsonValue};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{cannot_read, read_text};

/// Reads JSON that may hold `Infinity` and `NaN`.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text(path)?;
    let parse = || match JsonValue::parse(text.as_bytes(), true) {
        Ok(value) => Ok(serde_json::from_value(plain(&value))?),
        Err(error) => match error.error_type {
            JsonErrorType::EofWhileParsingList
            | JsonErrorType::EofWhileParsingObject
            | JsonErrorType::EofWhileParsingString
            | JsonErrorType::EofWhileParsingValue => bail!("the file is truncated"),
            _ => bail!("{error}"),
        },
    };
    parse().with_context(|| cannot_read(path))
}

/// serde_json has only finite numbers. An infinity becomes the largest, and NaN a string, which no number accepts.
fn plain(value: &JsonValue) -> Value {
    let float = |number: f64| if number.is_nan() { "NaN".into() } else { number.clamp(f64::MIN, f64::MAX).into() };
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(flag) => (*flag).into(),
        JsonValue::Int(number) => (*number).into(),
        JsonValue::BigInt(number) => float(number.to_string().parse().unwrap_or(f64::NAN)),
        JsonValue::Float(number) => float(*number),
        JsonValue::Str(text) => text.as_ref().into(),
        JsonValue::Array(values) => values.iter().map(plain).collect(),
        JsonValue::Object(entries) => entries.iter().map(|(key, value)| (key.as_ref(), plain(value))).collect(),
    }
}

/// A JSON object. A key that is null counts as absent.
#[derive(Clone)]
pub(crate) struct Settings {
    /// What errors call it.
    pub(super) name: String,
    pub(super) values: Map<String, Value>,
}

impl Settings {
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.values.get(key).filter(|value| !value.is_null());
        value.map(T::deserialize).transpose().with_context(|| format!("cannot read {key} in {}", self.name))
    }

    pub(crate) fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.with_context(|| format!("{} has no {key}", self.name))
    }

    /// Adds the keys of an object that it lacks. As in Python, a null stays.
    pub(crate) fn with_defaults(mut self, defaults: Value) -> Self {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.values.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    /// Adds the keys of `other` that it lacks.
    pub(crate) fn or(self, other: Self) -> Self {
        self.with_defaults(other.values.into())
    }

    /// Takes `key` from `other`, if that has it.
    pub(crate) fn overridden_by(mut self, other: &Self, key: &str) -> Self {
        self.values.extend(other.values.get(key).filter(|value| !value.is_null()).map(|it| (key.into(), it.clone())));
        self
    }

    /// The object under `key`, which is empty if there is none.
    pub(crate) fn section(&self, key: &str) -> Result<Self> {
        Ok(Self { name: format!("{key} of {}", self.name), values: self.get(key)?.unwrap_or_default() })
    }

    /// Refuses each of these keys, unless it is absent, empty, or has the value beside it, which changes nothing.
    pub(crate) fn refuse(&self, unsupported: &[(&str, Value)]) -> Result<()> {
        for (key, neutral) in unsupported {
            let Some(value) = self.values.get(*key) else { continue };
            let changes_nothing = match value {
                Value::Null => true,
                Value::Number(number) => number.as_f64() == neutral.as_f64(),
                Value::Array(values) if values.is_empty() => true,
                Value::Object(values) if values.is_empty() => true,
                _ => value == neutral,
            };
            if !changes_nothing {
                bail!("{} sets {key} to {:.200}, which is not supported", self.name, value.to_string());
            }
        }
        Ok(())
    }

    /// Refuses every key that is not `known`.
    pub(crate) fn refuse_others(&self, known: &[&str]) -> Result<()> {
        let mut others = self.entries().filter(|(key, _)| !known.contains(key));
        others.try_for_each(|(key, _)| self.refuse(&[(key, Value::Null)]))
    }
}
