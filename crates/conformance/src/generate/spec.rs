//! A case described by its shapes, before any value is drawn. Checks and benchmarks both start from one.

use std::fmt::Display;

use gral::DType;
use serde_json::Value;

use super::data::{Data, Rng};
use crate::case::{Call, Case, Malformed, Placement, Tolerance};
use crate::element::{Element, is_real};
use crate::ops;
use crate::reference::Rounding;
use crate::run::arguments::is_matrix;
use crate::tensor::{Tensor, count};

/// How a tensor lies on the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    Dense,
    /// This many elements past an aligned address.
    Offset(usize),
    /// With this many unused elements after each row, and after each plane.
    Padded(usize),
    /// In every other element.
    Stepped,
    /// With the first axis innermost.
    Reversed,
    /// With the last two axes exchanged.
    Transposed,
    /// With the second of four axes innermost.
    Nhwc,
}

impl Layout {
    fn place(self, shape: &[usize]) -> Placement {
        let rank = shape.len();
        let mut inner_first: Vec<_> = (0..rank).rev().collect();
        match self {
            Self::Reversed => inner_first.reverse(),
            Self::Transposed if rank >= 2 => inner_first.swap(0, 1),
            Self::Nhwc if rank == 4 => inner_first = vec![1, 3, 2, 0],
            _ => {}
        }
        let mut strides = vec![0; rank];
        let mut stride = if self == Self::Stepped { 2 } else { 1 };
        for axis in inner_first {
            strides[axis] = stride;
            stride = stride * shape[axis].max(1) + if let Self::Padded(gap) = self { gap } else { 0 };
        }
        Placement { offset: if let Self::Offset(offset) = self { offset } else { 0 }, strides }
    }

    fn label(self) -> String {
        format!("{self:?}").to_lowercase().replace(['(', ')'], "")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub key: &'static str,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Spec {
    pub call: Call,
    pub inputs: Vec<(Operand, Data)>,
    pub outputs: Vec<Operand>,
    tags: Vec<String>,
    exact: Vec<&'static str>,
    /// The absolute tolerance, as a share of an output's root mean square.
    spread: f64,
    /// The least root mean square to assume, since a few sums may all happen to be small.
    typical: f64,
    least_rtol: f64,
    /// An output whose absolute tolerance does not grow with its values, such as a logarithm.
    atol: Option<(&'static str, f64)>,
    /// Whether each element gets the range that the reference works out for it, in place of a tolerance.
    ranged: bool,
    /// Multiply-adds.
    pub work: u64,
    adjust: Option<fn(&mut Case)>,
}

pub(crate) fn rtol(dtype: DType) -> f64 {
    Element::of(dtype).rtol
}

fn shape_label(shape: &[usize]) -> String {
    if shape.is_empty() { "scalar".into() } else { shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x") }
}

impl Spec {
    pub fn new(op: &str) -> Self {
        Self { call: Call { op: op.into(), ..Call::default() }, ..Self::default() }
    }

    /// Adds a word to the name.
    pub fn tag(mut self, tag: impl ToString) -> Self {
        self.tags.push(tag.to_string());
        self
    }

    pub fn tag_shape(self, label: impl Display, shape: &[usize]) -> Self {
        self.tag(format!("{label}_{}", shape_label(shape)))
    }

    pub fn param(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.call.params.0.insert(key.into(), value.into());
        self
    }

    /// A parameter that also shows in the name.
    pub fn named(self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        let tag = match &value {
            Value::String(word) => word.clone(),
            Value::Bool(true) => key.into(),
            other => format!("{key}{other}").replace(['[', ']'], "").replace(',', "_"),
        };
        self.tag(tag).param(key, value)
    }

    /// Adds an input, or replaces the one of that name.
    pub fn input(mut self, key: &'static str, dtype: DType, shape: &[usize], data: Data) -> Self {
        let input = (Operand { key, dtype, shape: shape.to_vec() }, data);
        match self.inputs.iter_mut().find(|(known, _)| known.key == key) {
            Some(known) => *known = input,
            None => self.inputs.push(input),
        }
        self
    }

    /// Adds an output, or replaces the one of that name.
    pub fn output(mut self, key: &'static str, dtype: DType, shape: &[usize]) -> Self {
        let output = Operand { key, dtype, shape: shape.to_vec() };
        match self.outputs.iter_mut().find(|known| known.key == key) {
            Some(known) => *known = output,
            None => self.outputs.push(output),
        }
        self
    }

    /// Adds a tensor that is read and then overwritten.
    pub fn updated(self, key: &'static str, dtype: DType, shape: &[usize], data: Data) -> Self {
        self.input(key, dtype, shape, data).output(key, dtype, shape)
    }

    pub fn without(mut self, key: &str) -> Self {
        self.inputs.retain(|(input, _)| input.key != key);
        self.outputs.retain(|output| output.key != key);
        self
    }

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().map(|(operand, _)| operand).chain(&self.outputs)
    }

    pub fn operand(&self, key: &str) -> Operand {
        self.operands().find(|operand| operand.key == key).expect("a generator names its own tensors").clone()
    }

    /// Changes what an input holds.
    pub fn holding(self, key: &'static str, data: Data) -> Self {
        let Operand { dtype, shape, .. } = self.operand(key);
        self.input(key, dtype, &shape, data)
    }

    /// Changes a tensor's type.
    pub fn retyped(mut self, key: &str, dtype: DType) -> Self {
        let operands = self.inputs.iter_mut().map(|(operand, _)| operand).chain(&mut self.outputs);
        operands.filter(|operand| operand.key == key).for_each(|operand| operand.dtype = dtype);
        self.tag(format!("{key}_{dtype}"))
    }

    /// Lays out the named tensors.
    pub fn lay(self, keys: &[&str], layout: Layout) -> Self {
        if layout == Layout::Dense {
            return self;
        }
        self.place(keys, layout).tag(format!("{}_{}", keys.join("_"), layout.label()))
    }

    /// Lays out every tensor that has been added so far.
    pub fn lay_all(self, layout: Layout) -> Self {
        if layout == Layout::Dense {
            return self;
        }
        let keys: Vec<_> = self.operands().map(|operand| operand.key).collect();
        self.place(&keys, layout).tag(layout.label())
    }

    fn place(mut self, keys: &[&str], layout: Layout) -> Self {
        for &key in keys {
            let placement = layout.place(&self.operand(key).shape);
            self.call.placement.insert(key.into(), placement);
        }
        self
    }

    pub fn in_place(mut self, output: &str, input: &str) -> Self {
        self.call.in_place.insert(output.into(), input.into());
        self.tag(format!("{output}_over_{input}"))
    }

    pub fn replayed(mut self) -> Self {
        self.call.replay = true;
        self
    }

    pub fn replay_if_repeatable(&mut self) {
        // A timed search is the one way to other bits, and making a matrix waits, which a graph cannot.
        self.call.replay |= !self.call.params.0.contains_key("search") && self.call.op != "quantize_matrix";
    }

    /// The op must be refused as an invalid argument.
    pub fn refused(mut self, why: &str) -> Self {
        self.call.error = Some("invalid_argument".into());
        self.tag(format!("refuses_{why}"))
    }

    /// The outputs that have been added so far must match exactly.
    pub fn exact(self) -> Self {
        Self { exact: self.outputs.iter().map(|output| output.key).collect(), ..self }
    }

    /// Each element must be within the error that the manual's rules allow it, given these inputs.
    pub fn ranged(self) -> Self {
        Self { ranged: true, ..self }
    }

    /// Whether a tensor may have a stride of 0: it is only read, and holds just what was drawn for it.
    pub fn may_repeat(&self, key: &str) -> bool {
        let is_derived = self.adjust.is_some() || self.inputs.iter().any(|(_, data)| matches!(data, Data::OutputOf(_)));
        let is_written = self.outputs.iter().any(|output| output.key == key);
        !is_derived
            && !is_written
            && !self.call.in_place.values().any(|input| input == key)
            && !is_matrix(&self.call, key)
    }

    pub fn spread(self, spread: f64, typical: f64) -> Self {
        Self { spread, typical, ..self }
    }

    pub fn atol(self, key: &'static str, atol: f64) -> Self {
        Self { atol: Some((key, atol)), ..self }
    }

    pub fn least_rtol(self, least_rtol: f64) -> Self {
        Self { least_rtol, ..self }
    }

    pub fn work(self, factors: &[usize]) -> Self {
        Self { work: factors.iter().map(|&factor| factor as u64).product(), ..self }
    }

    /// Edits the inputs once they are drawn.
    pub fn adjust(self, adjust: fn(&mut Case)) -> Self {
        Self { adjust: Some(adjust), ..self }
    }

    /// The op, the type and shape of the first tensor that is not a mere accessory, and the tags.
    pub fn name(&self) -> String {
        let first = self.operands().find(|operand| !matches!(operand.key, "w" | "offset"));
        let first = first.map(|operand| format!("{}.{}", operand.dtype, shape_label(&operand.shape)));
        [self.call.op.clone()].into_iter().chain(first).chain(self.tags.clone()).collect::<Vec<_>>().join(".")
    }

    /// The elements of all tensors, plus an eighth of the multiply-adds.
    pub fn cost(&self) -> u64 {
        self.operands().map(|operand| count(&operand.shape) as u64).sum::<u64>() + self.work / 8
    }

    pub fn build(&self, name: &str, seed: u64, rounding: Rounding) -> Result<Case, Malformed> {
        let mut rng = Rng::new(seed, name);
        let inputs = self.inputs.iter().map(|(Operand { key, dtype, shape }, data)| {
            // Along a stride of 0, all elements are one.
            let strides = self.call.placement.get(*key).map(|placement| &placement.strides);
            let repeats = |axis: usize| strides.is_some_and(|strides| strides[axis] == 0);
            let own: Vec<_> =
                (0..shape.len()).map(|axis| if repeats(axis) { shape[axis].min(1) } else { shape[axis] }).collect();
            let drawn = data.draw(*dtype, &own, &mut rng);
            (key.to_string(), if own == *shape { drawn } else { drawn.broadcast(shape) })
        });
        let outputs = self.outputs.iter().map(|output| (output.key.into(), Tensor::zeros(output.dtype, &output.shape)));
        let call = Call { seed: Some(seed), ..self.call.clone() };
        let (inputs, outputs) = (inputs.collect(), outputs.collect());
        let mut case = Case { name: name.into(), call, inputs, outputs, ..Case::default() };
        if let Some(adjust) = self.adjust {
            adjust(&mut case);
        }
        if case.call.error.is_none() {
            self.answer_for(&mut case, rounding)?;
        }
        Ok(case)
    }

    /// Gives `case` the reference's outputs, and this spec's tolerances for them.
    pub fn answer(&self, case: &mut Case) -> Result<(), Malformed> {
        self.answer_for(case, Rounding::Libraries)
    }

    fn answer_for(&self, case: &mut Case, rounding: Rounding) -> Result<(), Malformed> {
        for (Operand { key, .. }, data) in &self.inputs {
            if let Data::OutputOf(op) = data {
                let answer = ops::solve(op, &case.call.params, &case.inputs, &case.inputs, None)?;
                case.inputs.extend(answer.outputs.into_iter().filter(|(known, _)| known == key));
            }
        }
        let answer =
            ops::solve(&case.call.op, &case.call.params, &case.inputs, &case.outputs, self.ranged.then_some(rounding))?;
        case.call.error = answer.out_of_range.then(|| "out_of_range".into());
        case.call.bad_sequences = answer.bad_sequences;
        case.call.tolerance =
            answer.outputs.iter().map(|(key, want)| (key.clone(), self.tolerance(key, want))).collect();
        (case.outputs, case.ranges) = (answer.outputs, answer.ranges);
        Ok(())
    }

    fn tolerance(&self, key: &str, want: &Tensor) -> Tolerance {
        if self.ranged || self.exact.contains(&key) || !is_real(want.dtype) {
            return Tolerance::default();
        }
        let squares: Vec<_> =
            want.floats().iter().filter(|value| value.is_finite()).map(|value| value * value).collect();
        let rms = (squares.iter().sum::<f64>() / squares.len().max(1) as f64).sqrt();
        let scaled = self.spread * rms.max(self.typical) + Element::of(want.dtype).atol;
        let atol = self.atol.filter(|&(own, _)| own == key).map_or(scaled, |(_, atol)| atol);
        Tolerance { atol, rtol: rtol(want.dtype).max(self.least_rtol) }
    }
}
