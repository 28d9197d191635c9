//! The parameter `program`: a list of steps such as `"y = mul_add x 0.5 bias"` or `"y = f16 x"`.
//!
//! A step names a value, and makes it by an operator's name or by a cast. An argument is an earlier value, a tensor, a
//! number, `index`, or a coordinate such as `axis0`. Each output gets the last value of its name.

use std::collections::BTreeSet;

use gral::expr::Operator;
use gral::{DType, Scalar};

use crate::case::{Malformed, Params};

#[derive(Clone, Copy)]
pub(super) enum Argument<'a> {
    Name(&'a str),
    Number(Scalar),
    Index,
    Coordinate(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Apply(Operator),
    Cast(DType),
}

pub(super) struct Step<'a> {
    pub name: &'a str,
    pub action: Action,
    pub arguments: Vec<Argument<'a>>,
}

pub(super) struct Program<'a> {
    pub steps: Vec<Step<'a>>,
    /// Of all its values and tensors.
    pub names: BTreeSet<&'a str>,
    /// Those that it reads before any step has made them.
    pub sources: BTreeSet<&'a str>,
}

impl<'a> Argument<'a> {
    fn parse(word: &'a str) -> Self {
        let number = word.parse().map(Scalar::Int).or_else(|_| word.parse().map(Scalar::Float));
        match (number, word.strip_prefix("axis").and_then(|axis| axis.parse().ok())) {
            (Ok(number), _) => Self::Number(number),
            (_, Some(axis)) => Self::Coordinate(axis),
            _ if word == "index" => Self::Index,
            _ => Self::Name(word),
        }
    }
}

impl<'a> Step<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let words: Vec<_> = text.split_whitespace().collect();
        let [name, "=", action, ref arguments @ ..] = words[..] else { return None };
        let operator = Operator::ALL.iter().find(|it| it.name() == action && it.arity() == arguments.len());
        let dtype = DType::ALL.iter().find(|it| it.name() == action && arguments.len() == 1);
        let action = operator.copied().map(Action::Apply).or(dtype.copied().map(Action::Cast))?;
        Some(Self { name, action, arguments: arguments.iter().map(|word| Argument::parse(word)).collect() })
    }
}

impl<'a> Program<'a> {
    pub fn parse(params: &'a Params) -> Result<Self, Malformed> {
        let lines = params.0.get("program").and_then(|program| program.as_array());
        let lines = lines.ok_or_else(|| Malformed("parameter `program` must be a list of steps".into()))?;
        let mut program = Self { steps: Vec::new(), names: BTreeSet::new(), sources: BTreeSet::new() };
        for line in lines {
            let step = line.as_str().and_then(Step::parse).ok_or_else(|| Malformed(format!("{line} is no step")))?;
            for argument in &step.arguments {
                if let Argument::Name(name) = *argument
                    && program.names.insert(name)
                {
                    program.sources.insert(name);
                }
            }
            program.names.insert(step.name);
            program.steps.push(step);
        }
        Ok(program)
    }

    pub fn check_sources(&self, is_tensor: impl Fn(&str) -> bool) -> Result<(), Malformed> {
        self.sources.iter().find(|name| !is_tensor(name)).map_or(Ok(()), |name| Err(Malformed::missing(name)))
    }
}
