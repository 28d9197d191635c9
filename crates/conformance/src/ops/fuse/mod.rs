//! Fused expressions. A case holds one as a [`program`] in text.

mod cases;
mod program;
mod random;
mod reference;

use std::collections::BTreeMap;

use gral::Stream;
use gral::expr::Term;

pub(crate) use self::cases::{adamw, dropout, gelu_backward};
use self::program::{Action, Argument, Program};
use super::Op;
use crate::run::Checked;
use crate::run::arguments::Arguments;

pub(super) const OPS: &[Op] =
    &[Op { name: "fuse", run, reference: reference::solve, cases: cases::cases, random: random::draw, weight: 4 }];

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let program = Program::parse(args.params)?;
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for &key in &program.names {
        outputs.extend(args.maybe_output(key).map(|view| (key, view)));
        inputs.extend(args.maybe_view(key)?.map(|view| (key, view)));
    }
    program.check_sources(|key| inputs.iter().any(|it| it.0 == key) || outputs.iter().any(|it| it.0 == key))?;
    Ok(stream.fuse(|e| {
        let outputs: BTreeMap<_, _> = outputs.into_iter().map(|(key, view)| (key, e.output(view))).collect();
        let mut values: BTreeMap<_, _> = inputs.into_iter().map(|(key, view)| (key, e.read(view))).collect();
        for step in &program.steps {
            let terms = step.arguments.iter().map(|&argument| match argument {
                Argument::Name(name) => values.get(name).copied().unwrap_or_else(|| outputs[name].old()).into(),
                Argument::Number(number) => Term::from(number),
                Argument::Index => e.index().into(),
                Argument::Coordinate(axis) => e.coordinate(axis).into(),
            });
            let terms: Vec<_> = terms.collect();
            let value = match step.action {
                Action::Apply(operator) => e.apply(operator, terms),
                Action::Cast(dtype) => e.constant(terms[0]).to(dtype),
            };
            values.insert(step.name, value);
        }
        outputs.into_iter().try_for_each(|(key, output)| values.get(key).map_or(Ok(()), |&value| output.write(value)))
    })?)
}
