//! Draws expressions that are well typed, and whose results the reference can pin down.

use gral::DType;
use gral::expr::Operator::{self, Normal, Select, Uniform};
use gral::expr::ValueType::{self, Bool, F32, I64, U8};

use super::cases::fused;
use super::reference::{needs_sure_arguments, ulps};
use crate::generate::data::NORMAL;
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;

const INPUTS: [&str; 5] = ["a", "b", "c", "d", "e"];
const OUTPUTS: [&str; 3] = ["y", "z", "w"];
/// The reference takes a while for each element of each step.
const MOST_ELEMENTS: usize = 1 << 16;

#[derive(Clone)]
struct Known {
    name: String,
    value_type: ValueType,
    /// Whether it has one right answer. A rough one spoils integers, and the operators that jump.
    is_sure: bool,
}

struct Writer<'a> {
    draw: &'a mut Draw,
    known: Vec<Known>,
    steps: Vec<String>,
}

impl Writer<'_> {
    /// One of the values that fit. Late ones are likelier, so that steps form chains.
    fn pick(&mut self, fits: impl Fn(&Known) -> bool) -> Option<Known> {
        let fitting: Vec<_> = self.known.iter().filter(|known| fits(known)).collect();
        let last = fitting.len().checked_sub(1)?;
        Some(fitting[self.draw.between(0..=last).max(self.draw.between(0..=last))].clone())
    }

    fn push(&mut self, action: &str, arguments: &[Known], value_type: ValueType, is_sure: bool) {
        let (name, names) =
            (format!("t{}", self.steps.len()), arguments.iter().map(|it| &*it.name).collect::<Vec<_>>());
        self.steps.push(format!("{name} = {action} {}", names.join(" ")));
        self.known.push(Known { name, value_type, is_sure: is_sure && arguments.iter().all(|it| it.is_sure) });
    }

    fn number(&mut self, value_type: ValueType) -> Known {
        let dtype = DType::ALL.iter().find(|&&dtype| ValueType::of(dtype) == value_type);
        let number = if let Some(&dtype) = dtype { self.draw.number(dtype) } else { self.draw.between(0..=1).into() };
        Known { name: number.to_string().replace('"', ""), value_type, is_sure: true }
    }

    fn cast(&mut self) -> Option<()> {
        let dtype = self.draw.stored();
        let from = self.pick(|it| it.is_sure || it.value_type == F32 && ValueType::of(dtype) == F32)?;
        self.push(dtype.name(), &[from], ValueType::of(dtype), true);
        Some(())
    }

    fn apply(&mut self) -> Option<()> {
        // Most operators take only floats, and come last.
        let general = Operator::ALL.iter().take_while(|it| it.result_type(I64).is_some()).count();
        let count = self.draw.pick(&[general, Operator::ALL.len(), Operator::ALL.len()]);
        let operator = self.draw.pick(&Operator::ALL[..count]);
        let usable = |it: &Known| it.is_sure || it.value_type == F32 && !needs_sure_arguments(operator);
        let mut arguments = Vec::new();
        if operator == Select {
            arguments.push(self.pick(|it| it.value_type == Bool || it.value_type == U8)?);
        }
        let first = self.pick(|it| usable(it) && operator.result_type(it.value_type).is_some())?;
        let value_type = first.value_type;
        arguments.push(first);
        while arguments.len() < operator.arity() {
            let other = self.pick(|it| usable(it) && it.value_type == value_type)?;
            arguments.push(if self.draw.one_in(3) { self.number(value_type) } else { other });
        }
        if matches!(operator, Uniform | Normal) && !self.draw.one_in(4) {
            arguments[0] = self.number(I64);
            arguments[2].name = "index".into();
        }
        let result = operator.result_type(value_type)?;
        // A NaN has any bits.
        let is_exact = if result == F32 { ulps(operator) == 0.0 } else { operator != Operator::ToBits };
        self.push(operator.name(), &arguments, result, is_exact && operator != Operator::Copysign);
        Some(())
    }
}

pub(super) fn draw(draw: &mut Draw, _: &str) -> Spec {
    draw.room = draw.room.min(MOST_ELEMENTS);
    let (shape, inputs) = (draw.shape(0), &INPUTS[..draw.between(1..=INPUTS.len())]);
    let outputs: Vec<_> = OUTPUTS[..draw.pick(&[1, 1, 2, 3])].iter().map(|&key| (key, draw.stored())).collect();
    let mut tensors: Vec<_> = inputs.iter().map(|&key| (key, draw.stored(), draw.broadcast(&shape))).collect();
    tensors.extend(outputs.iter().filter(|_| draw.one_in(3)).map(|&(key, dtype)| (key, dtype, shape.clone())));

    let source = |name: &str, value_type| Known { name: name.into(), value_type, is_sure: true };
    let mut writer = Writer { draw, known: vec![source("index", I64)], steps: Vec::new() };
    if !shape.is_empty() && writer.draw.one_in(3) {
        writer.known.push(source(&format!("axis{}", writer.draw.between(0..=shape.len() - 1)), I64));
    }
    // A case may not ignore a tensor.
    for &(key, dtype, _) in &tensors {
        let dtype_then = if writer.draw.one_in(4) { DType::F32 } else { dtype };
        writer.push(dtype_then.name(), &[source(key, ValueType::of(dtype))], ValueType::of(dtype_then), true);
    }
    let steps = writer.steps.len() + writer.draw.pick(&[1, 2, 4, 8, 8, 16, 40]);
    while writer.steps.len() < steps {
        let _ = if writer.draw.one_in(8) { writer.cast() } else { writer.apply() };
    }
    let mut unused = writer.known.clone();
    for &(key, dtype) in &outputs {
        let fits = |it: &Known| it.is_sure || it.value_type == F32 && ValueType::of(dtype) == F32;
        let value = unused.iter().rposition(fits).map_or("index".into(), |place| unused.remove(place).name);
        writer.steps.push(format!("{key} = {} {value}", dtype.name()));
    }

    let spec = outputs.iter().fold(fused(&writer.steps), |spec, &(key, dtype)| spec.output(key, dtype, &shape));
    let spec = tensors.iter().fold(spec, |spec, (key, dtype, shape)| spec.input(key, *dtype, shape, NORMAL));
    let work = [shape.iter().product(), 8 * steps];
    draw.with_any(spec, &[&INPUTS[..], &OUTPUTS].concat()).work(&work)
}
