//! Comparisons, and choosing by them.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use gral::Compare;
use gral::DType::{self, F16, U8};

use super::Op;
use super::arithmetic::{draw_operands, on_special_pairs, two_inputs};
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{ALL, FLOATS, RAGGED, SPECIAL};
use crate::reference::{Job, Solved};
use crate::tensor::{Tensor, broadcast_shape};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "compare",
        run: |stream, args| {
            let (function, _) = args.params.choose("fn", COMPARISONS)?;
            Ok(stream.compare(function, args.operand("a")?, args.operand("b")?, args.output("y")?)?)
        },
        reference: solve_compare,
        cases: compare_cases,
        random: draw_compare,
        weight: 2,
    },
    Op {
        name: "select",
        run: |stream, args| {
            Ok(stream.select(args.view("condition")?, args.operand("a")?, args.operand("b")?, args.output("y")?)?)
        },
        reference: solve_select,
        cases: select_cases,
        random: draw_select,
        weight: 2,
    },
];

/// The orders for which a comparison holds. A NaN has none.
type Orders = &'static [Option<Ordering>];

pub(super) const COMPARISONS: &[(&str, (Compare, Orders))] = &[
    ("eq", (Compare::Eq, &[Some(Equal)])),
    ("ne", (Compare::Ne, &[Some(Less), Some(Greater), None])),
    ("lt", (Compare::Lt, &[Some(Less)])),
    ("le", (Compare::Le, &[Some(Less), Some(Equal)])),
    ("gt", (Compare::Gt, &[Some(Greater)])),
    ("ge", (Compare::Ge, &[Some(Greater), Some(Equal)])),
];

fn solve_compare(job: &mut Job) -> Solved {
    let (_, accepted) = job.params.choose("fn", COMPARISONS)?;
    let (a, b) = (job.broadcast("a", "y")?, job.broadcast("b", "y")?);
    let dtype = job.input("a").or_else(|_| job.input("b"))?.dtype;
    let orders: Vec<_> = if dtype.is_float() {
        // A number is rounded to the tensor's type.
        let [a, b] = [a, b].map(|side| Tensor::from_floats(dtype, &side.shape, side.floats()).floats());
        a.iter().zip(b).map(|(a, b)| a.partial_cmp(&b)).collect()
    } else {
        a.integers().iter().zip(b.integers()).map(|(a, b)| a.partial_cmp(&b)).collect()
    };
    job.put_integers("y", orders.iter().map(|order| accepted.contains(order).into()))
}

fn solve_select(job: &mut Job) -> Solved {
    let (condition, a, b) = (job.broadcast("condition", "y")?, job.broadcast("a", "y")?, job.broadcast("b", "y")?);
    let chosen = |i| if condition.integer(i) != 0 { &a } else { &b };
    if job.output("y")?.dtype.is_float() {
        job.put("y", (0..a.len()).map(|i| chosen(i).float(i)))
    } else {
        job.put_integers("y", (0..a.len()).map(|i| chosen(i).integer(i)))
    }
}

pub fn compare(function: &str, dtype: DType, a: &[usize], b: &[usize]) -> Spec {
    two_inputs("compare", dtype, [a, b], U8).named("fn", function).holding("a", Data::Ties).holding("b", Data::Ties)
}

pub fn select(dtype: DType, condition: &[usize], a: &[usize], b: &[usize]) -> Spec {
    let shape = broadcast_shape(condition, &broadcast_shape(a, b));
    two_inputs("select", dtype, [a, b], dtype)
        .input("condition", U8, condition, Data::Ties)
        .output("y", dtype, &shape)
        .exact()
}

fn compare_cases(specs: &mut Vec<Spec>) {
    for dtype in ALL {
        let of = |function| compare(function, dtype, RAGGED, RAGGED);
        specs.extend(COMPARISONS.iter().map(|(function, _)| of(function)));
        specs.extend([
            of("lt").holding("a", NORMAL).holding("b", NORMAL).tag("wide"),
            of("ge").without("b").named("b", 1),
            of("gt").without("a").named("a", 1),
        ]);
    }
    let square = &[SPECIAL.len(); 2];
    for (function, _) in COMPARISONS {
        specs.push(on_special_pairs(compare(function, F16, square, square), ["a", "b"]));
        // No float holds 0.1, and an f16 of 70,000 is infinite.
        for (turn, dtype) in FLOATS.into_iter().enumerate() {
            let values = Data::Floats(vec![0.1, 0.0999, 0.101, 7e4, 6e4]);
            let [number, tensor] = if turn == 2 { ["a", "b"] } else { ["b", "a"] };
            let spec = compare(function, dtype, &[10], &[10]).without(number).holding(tensor, values);
            specs.extend([0.1, 7e4].map(|value| spec.clone().named(number, value)));
        }
    }
}

fn select_cases(specs: &mut Vec<Spec>) {
    for dtype in ALL {
        let plain = || select(dtype, RAGGED, RAGGED, RAGGED);
        specs.extend([
            plain(),
            plain().without("a").named("a", 7),
            plain().without("b").named("b", 9),
            plain().without("a").without("b").named("a", 1).named("b", 0).tag(dtype),
        ]);
    }
}

fn draw_compare(draw: &mut Draw, _: &str) -> Spec {
    let shape = draw.shape(0);
    let spec = compare(draw.name(COMPARISONS), draw.dtype(), &shape, &shape);
    let mut spec = draw_operands(draw, spec);
    // Values that are drawn blind are never equal to the number.
    let number = ["a", "b"].into_iter().find_map(|key| spec.call.params.number(key).ok());
    if let (Some(number), (_, data), true) = (number, &mut spec.inputs[0], draw.one_in(2)) {
        *data = Data::Planted(data.clone().into(), 3, vec![number]);
    }
    spec
}

fn draw_select(draw: &mut Draw, _: &str) -> Spec {
    let (dtype, shape) = (draw.dtype(), draw.shape(0));
    let spec = select(dtype, &draw.broadcast(&shape), &shape, &shape);
    if draw.one_in(8) {
        let numbers = spec.without("a").without("b").param("a", draw.number(dtype)).param("b", draw.number(dtype));
        return numbers.tag(dtype);
    }
    draw_operands(draw, spec)
}
