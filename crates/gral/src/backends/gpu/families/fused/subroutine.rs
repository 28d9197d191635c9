//! One copy of each long operator, for an expression that would compile slowly with one for each use.

use super::code::{Code, Node, Primitive, Register, weight};
use super::operators::{apply, register_of};
use crate::backend::{Expression, Instruction};
use crate::operator::{Operator, ValueType};

/// About what a call costs to compile, in primitives.
const CALL_WEIGHT: usize = 16;

pub(super) struct Subroutine {
    pub operator: Operator,
    pub value_type: ValueType,
    /// Of each of its three arguments.
    pub takes: Register,
    pub gives: Register,
    pub nodes: Vec<Node>,
}

/// Those that are worth calling.
pub(super) fn subroutines(expression: &Expression) -> Vec<Subroutine> {
    let mut all: Vec<Subroutine> = Vec::new();
    for &instruction in expression.instructions() {
        let Instruction::Apply(operator, value_type, _) = instruction else { continue };
        if operator != Operator::Select && !all.iter().any(|it| (it.operator, it.value_type) == (operator, value_type))
        {
            let (code, takes) = (Code::default(), register_of(value_type));
            let result =
                apply(operator, value_type, [0, 1, 2].map(|it| code.push(Primitive::Argument(it), takes, &[])));
            result.to(Register::Nothing, Primitive::Return);
            all.push(Subroutine { operator, value_type, takes, gives: result.register(), nodes: code.finish() });
        }
    }
    all.retain(|subroutine| weight(&subroutine.nodes) > CALL_WEIGHT);
    all
}
