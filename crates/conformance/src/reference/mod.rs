//! What each op must return, computed in f64 as plainly as possible. It shares no code with any backend.
//!
//! The reference is given only well-formed calls, so it checks no shapes.

pub(crate) mod bounded;

use std::collections::{BTreeMap, BTreeSet};

use self::bounded::Bounded;
use crate::case::{Malformed, Params, Range};
use crate::element::{Element, is_real};
use crate::tensor::Tensor;

pub(crate) type Solved<T = ()> = Result<T, Malformed>;
pub(crate) type Tensors = BTreeMap<String, Tensor>;

#[derive(Default)]
pub(crate) struct Answer {
    pub outputs: Tensors,
    /// If they were asked for, the ranges of the outputs that need not be exact.
    pub ranges: BTreeMap<String, Vec<Range>>,
    /// Whether an index or position was out of range.
    pub out_of_range: bool,
    /// The sequences that it was out of range for, if the op names one.
    pub bad_sequences: BTreeSet<usize>,
}

/// Whose rounding the ranges of an answer allow for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rounding {
    /// That of gral's own kernels.
    Own,
    /// Also what the manual permits vendors' libraries, in products and convolutions.
    Libraries,
}

/// One call for a reference to answer.
pub(crate) struct Job<'a> {
    pub op: &'a str,
    pub params: &'a Params,
    pub inputs: &'a Tensors,
    /// The outputs to compute. Only their types and shapes count.
    pub wanted: &'a Tensors,
    /// `None` if no ranges are wanted.
    pub rounding: Option<Rounding>,
    pub answer: Answer,
}

impl<'a> Job<'a> {
    pub fn input(&self, key: &str) -> Solved<&'a Tensor> {
        self.inputs.get(key).ok_or_else(|| Malformed::missing(key))
    }

    pub fn output(&self, key: &str) -> Solved<&'a Tensor> {
        self.wanted.get(key).ok_or_else(|| Malformed::missing(key))
    }

    pub fn allows_for_libraries(&self) -> bool {
        self.rounding == Some(Rounding::Libraries)
    }

    pub fn shape(&self, key: &str) -> Solved<&'a [usize]> {
        Ok(&self.input(key).or_else(|_| self.output(key))?.shape)
    }

    pub fn floats(&self, key: &str) -> Solved<Vec<f64>> {
        self.input(key).map(Tensor::floats)
    }

    /// An input's values, to compute on.
    pub fn bounded(&self, key: &str) -> Solved<Vec<Bounded>> {
        Ok(self.floats(key)?.into_iter().map(Bounded::from).collect())
    }

    pub fn optional(&self, key: &str) -> Option<Vec<f64>> {
        self.inputs.get(key).map(Tensor::floats)
    }

    /// An input, or the number in the parameter of that name, stretched to an output's shape.
    pub fn broadcast(&self, key: &str, output: &str) -> Solved<Tensor> {
        let shape = &self.output(output)?.shape;
        match (self.inputs.get(key), self.params.get::<i64>(key)) {
            (Some(tensor), _) => Ok(tensor.broadcast(shape)),
            (None, Ok(whole)) => Ok(Tensor::from_integers(gral::DType::I64, &[], [whole]).repeating(shape)),
            (None, Err(_)) => {
                Ok(Tensor::from_floats(gral::DType::F32, &[], [self.params.float(key)?]).repeating(shape))
            }
        }
    }

    /// The index, if it is below `limit`. If not, the op fails.
    pub fn checked(&mut self, index: i64, limit: usize) -> Option<usize> {
        let index = usize::try_from(index).ok().filter(|&index| index < limit);
        self.answer.out_of_range |= index.is_none();
        index
    }

    /// The op fails, and its error may name this sequence.
    pub fn blame(&mut self, sequence: usize) {
        self.answer.out_of_range = true;
        self.answer.bad_sequences.insert(sequence);
    }

    pub fn indices(&mut self, key: &str, limit: usize) -> Solved<Vec<Option<usize>>> {
        Ok(self.input(key)?.integers().into_iter().map(|index| self.checked(index, limit)).collect())
    }

    /// Makes an output from its type and shape, if it is wanted.
    pub fn put_with(&mut self, key: &str, make: impl FnOnce(gral::DType, &[usize]) -> Tensor) -> Solved {
        let Some(wanted) = self.wanted.get(key) else { return Ok(()) };
        let tensor = make(wanted.dtype, &wanted.shape);
        if tensor.bytes.len() != wanted.len() * wanted.dtype.size() {
            return Err(Malformed(format!("the answer for `{key}` does not fit its shape {:?}", wanted.shape)));
        }
        self.answer.outputs.insert(key.into(), tensor);
        Ok(())
    }

    pub fn put(&mut self, key: &str, values: impl IntoIterator<Item: Into<Bounded>>) -> Solved {
        let values: Vec<Bounded> = values.into_iter().map(Into::into).collect();
        let is_needed = self.rounding.is_some() && values.iter().any(|value| value.error > 0.0 || value.or_nan);
        if let Some(element) = self.wanted.get(key).filter(|_| is_needed).map(|wanted| Element::of(wanted.dtype)) {
            self.answer.ranges.insert(key.into(), values.iter().map(|value| value.range(element)).collect());
        }
        self.put_with(key, |dtype, shape| Tensor::from_floats(dtype, shape, values.iter().map(|value| value.value)))
    }

    pub fn put_integers(&mut self, key: &str, values: impl IntoIterator<Item = i64>) -> Solved {
        self.put_with(key, |dtype, shape| Tensor::from_integers(dtype, shape, values))
    }

    pub fn put_converted(&mut self, key: &str, tensor: &Tensor) -> Solved {
        if is_real(tensor.dtype) { self.put(key, tensor.floats()) } else { self.put_integers(key, tensor.integers()) }
    }
}

pub(crate) fn maximum(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

pub(crate) fn minimum(a: f64, b: f64) -> f64 {
    -maximum(-a, -b)
}

pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}
