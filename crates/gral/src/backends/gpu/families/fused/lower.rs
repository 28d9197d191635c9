//! Turns an expression and its kind of layout into a whole kernel: addresses, loads, arithmetic and stores.
//!
//! Memory bounds its speed. In the body, a thread loads a few runs of neighbouring elements before it computes on any.
//! The tail has a thread for each element that is left over, so one kernel serves every size.

use std::cell::RefCell;

use super::Language;
use super::code::{Code, Node, Primitive, Register, Transfer, Value, weight};
use super::layout::{LayoutKind, Reach};
use super::operators::{apply, cast, decode, draw, encode, register_of};
use super::subroutine::{Subroutine, subroutines};
use crate::backend::{Expression, Instruction};
use crate::backends::formulas::{Real, Word};
use crate::operator::Operator;

/// A thread's runs are this many apart, so that each access of a warp is to neighbours.
const SPACING: usize = 32;
/// What a thread should have in flight to keep memory busy.
const LOADED_BYTES: usize = 64;
const MOST_RUNS: usize = 4;
/// The most primitives in a body. An expression that long is bound by arithmetic, and more would only compile slower.
const MOST_NODES: usize = 3072;

/// What a word of a kernel's parameters holds. A 64-bit number comes as halves 0 and 1.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parameter {
    /// The threads that run the body. It is word 0.
    BodyThreads,
    /// Those, and the threads of the tail. It is word 1.
    Threads,
    /// What a thread of the tail adds to its number to get its element's.
    TailShift,
    Len(u8),
    /// With the shift, the axis's length as a [`divisor`](crate::backends::gpu::divisor).
    Multiplier(u8),
    Shift(u8),
    Stride {
        axis: u8,
        operand: u8,
    },
    /// Where an index starts in this piece.
    FirstIndex(u8, u8),
    Constant(u8, u8),
}

/// A thread's share of the elements.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    runs: usize,
    lanes: usize,
}

impl Tiling {
    const SINGLE: Self = Self { runs: 1, lanes: 1 };

    /// Runs go before lanes, which make the accesses wide.
    fn halved(self) -> Self {
        Self { runs: self.runs.div_ceil(2), lanes: if self.runs > 1 { self.lanes } else { self.lanes.div_ceil(2) } }
    }

    /// The threads and the elements of the body, out of `count` elements.
    pub fn body(self, count: usize) -> (usize, usize) {
        let share = self.runs * self.lanes;
        let threads = if self == Self::SINGLE { 0 } else { count / (share * SPACING) * SPACING };
        (threads, threads * share)
    }
}

pub(super) struct Kernel {
    pub tiling: Tiling,
    pub parameters: Vec<Parameter>,
    /// The operands that have memory. Their buffers follow the parameters.
    pub buffers: Vec<u8>,
    pub subroutines: Vec<Subroutine>,
    pub body: Vec<Node>,
    pub tail: Vec<Node>,
}

pub(super) fn lower(expression: &Expression, kind: &LayoutKind, language: Language) -> Kernel {
    let parameters = &RefCell::new(vec![Parameter::BodyThreads, Parameter::Threads]);
    let section = |tiling, subroutines: &[Subroutine]| {
        let code = Code::default();
        Section { expression, kind, language, tiling, parameters, subroutines, code: &code }.write();
        code.finish()
    };
    let tail = section(Tiling::SINGLE, &[]);
    let loaded = expression.instructions().iter().filter_map(|instruction| match *instruction {
        Instruction::Load(operand) => Some(kind.operands[usize::from(operand)]),
        _ => None,
    });
    let streamed = loaded.filter(|(_, reach)| !matches!(reach, Reach::Scalar | Reach::Repeated));
    let run_bytes = kind.lanes * streamed.map(|(dtype, _)| dtype.size()).sum::<usize>();
    let runs = (LOADED_BYTES / run_bytes.max(1)).clamp(1, MOST_RUNS);
    let tilings = std::iter::successors(Some(Tiling { runs, lanes: kind.lanes }), |tiling| Some(tiling.halved()));
    // Lanes share some of their work, so only writing a body tells its size. One that is far too large is not written.
    let (tiling, body) = tilings
        .take_while(|&tiling| tiling != Tiling::SINGLE)
        .filter(|tiling| tiling.runs * tiling.lanes * weight(&tail) <= 4 * MOST_NODES)
        .map(|tiling| (tiling, section(tiling, &[])))
        .find(|(_, body)| weight(body) <= MOST_NODES)
        .unwrap_or((Tiling::SINGLE, Vec::new()));
    let subroutines = if weight(&tail) > MOST_NODES { subroutines(expression) } else { Vec::new() };
    let tail = if subroutines.is_empty() { tail } else { section(Tiling::SINGLE, &subroutines) };
    let buffers = (0..).zip(expression.accesses()).filter_map(|(operand, access)| access.map(|_| operand)).collect();
    Kernel { tiling, parameters: parameters.take(), buffers, subroutines, body, tail }
}

/// Writes the body or the tail.
struct Section<'c> {
    expression: &'c Expression,
    kind: &'c LayoutKind,
    language: Language,
    tiling: Tiling,
    parameters: &'c RefCell<Vec<Parameter>>,
    subroutines: &'c [Subroutine],
    code: &'c Code,
}

impl<'c> Section<'c> {
    fn parameter(&self, parameter: Parameter) -> Value<'c> {
        let parameters = &mut self.parameters.borrow_mut();
        let word = parameters.iter().position(|&known| known == parameter).unwrap_or_else(|| {
            parameters.push(parameter);
            parameters.len() - 1
        });
        self.code.push(Primitive::Parameter(word), Register::Word, &[])
    }

    fn word(&self, number: usize) -> Value<'c> {
        self.code.push(Primitive::Literal(number as u64), Register::Word, &[])
    }

    /// The number of each run's first element.
    fn starts(&self) -> Vec<Value<'c>> {
        let (thread, Tiling { runs, lanes }) = (self.code.push(Primitive::Thread, Register::Word, &[]), self.tiling);
        if self.tiling == Tiling::SINGLE {
            return vec![thread + self.parameter(Parameter::TailShift)];
        }
        let within = thread & (SPACING as u32 - 1);
        let first = ((thread - within) * runs as u32 + within) * lanes as u32;
        (0..runs).map(|run| first + (run * SPACING * lanes) as u32).collect()
    }

    /// Where an element lies in an operand, by its coordinates. The slowest axis needs no division.
    fn locate(&self, operand: u8, element: Value<'c>) -> Value<'c> {
        let (mut rest, mut offset, last) = (element, self.word(0), self.kind.rank as u8 - 1);
        for axis in 0..last {
            let high = rest.binary(Primitive::MulHigh, self.parameter(Parameter::Multiplier(axis)));
            let outer = (high + rest).right(self.parameter(Parameter::Shift(axis)));
            let coordinate = rest - outer * self.parameter(Parameter::Len(axis));
            (rest, offset) = (outer, coordinate * self.parameter(Parameter::Stride { axis, operand }) + offset);
        }
        rest * self.parameter(Parameter::Stride { axis: last, operand }) + offset
    }

    /// The access that reaches a lane of the run at `start`, its offset, and the lane's place in it.
    fn access(&self, operand: u8, start: Value<'c>, lane: usize) -> (Transfer, Value<'c>, usize) {
        let (dtype, reach) = self.kind.operands[usize::from(operand)];
        let offset = match reach {
            Reach::Scalar => self.word(0),
            Reach::Dense => start,
            Reach::Rows | Reach::Repeated => self.locate(operand, start),
            Reach::Scattered => self.locate(operand, start + lane as u32),
        };
        let (size, lanes) = (dtype.size(), if reach.is_wide() { self.tiling.lanes } else { 1 });
        (Transfer { operand, size, bytes: size * lanes }, offset, lane % lanes)
    }

    fn load(&self, operand: u8, start: Value<'c>, lane: usize) -> (Vec<Value<'c>>, usize) {
        let (transfer, offset, place) = self.access(operand, start, lane);
        let chunk = offset.to(Register::Chunk, Primitive::Load(transfer));
        ((0..transfer.bytes.div_ceil(4)).map(|word| chunk.to(Register::Word, Primitive::Part(word))).collect(), place)
    }

    /// An index's value at the start of a lane's access, and how far past that the lane is.
    fn index(&self, operand: u8, start: Value<'c>, lane: usize) -> (Value<'c>, usize) {
        let (_, offset, place) = self.access(operand, start, lane);
        let first = Value::joined([0, 1].map(|half| self.parameter(Parameter::FirstIndex(operand, half))));
        (first + offset.resized(Register::Long, false), place)
    }

    /// The operand of a value that is an index, if each run of it starts at a multiple of 4.
    fn index_in_fours(&self, value: u8) -> Option<u8> {
        let Instruction::Index(operand) = self.expression.instructions()[usize::from(value)] else { return None };
        (self.tiling.lanes >= 4 && self.kind.operands[usize::from(operand)].1.is_wide()).then_some(operand)
    }

    /// The value of each instruction for one element. That of a store is what it stores.
    fn compute(&self, start: Value<'c>, lane: usize) -> Vec<Value<'c>> {
        let mut values: Vec<Value<'c>> = Vec::new();
        for &instruction in self.expression.instructions() {
            let value = |place: u8| values[usize::from(place)];
            values.push(match instruction {
                Instruction::Load(operand) => {
                    let (words, place) = self.load(operand, start, lane);
                    decode(&words, self.kind.operands[usize::from(operand)].0, place)
                }
                Instruction::Index(operand) => {
                    let (first, place) = self.index(operand, start, lane);
                    first + first.like(place as i64)
                }
                Instruction::Constant(constant, value_type) => {
                    let half = |half| self.parameter(Parameter::Constant(constant, half));
                    match register_of(value_type) {
                        Register::Mask => half(0).has(1),
                        Register::Float => Value::of_bits(half(0)),
                        Register::Long => Value::joined([half(0), half(1)]),
                        _ => half(0),
                    }
                }
                Instruction::Cast(x, dtype) => cast(value(x), self.expression.value_type(x), dtype, self.language),
                // Four lanes have one counter, and so share the ten rounds.
                Instruction::Apply(operator @ (Operator::Uniform | Operator::Normal), _, [seed, offset, index])
                    if let Some(operand) = self.index_in_fours(index) =>
                {
                    let (first, place) = self.index(operand, start, lane);
                    let counter = first.right(2u32) + first.like(place as i64 / 4);
                    draw(operator, value(seed), value(offset), counter, self.word(place % 4))
                }
                Instruction::Apply(operator, value_type, arguments) => {
                    let arguments = arguments.map(value);
                    match self.subroutines.iter().position(|it| (it.operator, it.value_type) == (operator, value_type))
                    {
                        Some(called) => Value::of(Primitive::Call(called), self.subroutines[called].gives, &arguments),
                        None => apply(operator, value_type, arguments),
                    }
                }
                Instruction::Store(_, stored) => value(stored),
            });
        }
        values
    }

    fn write(&self) {
        let (starts, lanes, instructions) = (self.starts(), self.tiling.lanes, self.expression.instructions());
        for &start in &starts {
            for &instruction in instructions {
                if let Instruction::Load(operand) = instruction {
                    (0..lanes).for_each(|lane| _ = self.load(operand, start, lane));
                }
            }
        }
        if self.tiling != Tiling::SINGLE {
            self.code.push(Primitive::LoadsAreIssued, Register::Nothing, &[]);
        }
        for &start in &starts {
            let values: Vec<_> = (0..lanes).map(|lane| self.compute(start, lane)).collect();
            for (place, &instruction) in instructions.iter().enumerate() {
                // An output is wide wherever a run has more than one lane.
                let Instruction::Store(operand, _) = instruction else { continue };
                let (transfer, offset, _) = self.access(operand, start, 0);
                let run: Vec<_> = values.iter().map(|values| values[place]).collect();
                let words = encode(&run, self.kind.operands[usize::from(operand)].0, self.language);
                self.code.push(Primitive::Store(transfer), Register::Nothing, &[&[offset], &words[..]].concat());
            }
        }
    }
}
