//! Reductions.

use gral::DType::{self, BF16, F16, F32, I32, I64, U32};
use gral::{Reduce, Stream};

use super::Op;
use crate::case::{Malformed, Params};
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{FLOATS, INDICES, INTEGERS, nth};
use crate::reference::bounded::{SHALLOW, Sum};
use crate::reference::{Job, Solved, maximum, minimum};
use crate::run::Checked;
use crate::run::arguments::Arguments;
use crate::tensor::Tensor;

pub(super) const OPS: &[Op] = &[
    Op { name: "reduce", run, reference, cases, random, weight: 10 },
    Op { name: "sum", run, reference, cases, random, weight: 1 },
    Op { name: "argmax", run, reference, cases, random, weight: 1 },
];

const FOLDS: &[(&str, Reduce)] = &[
    ("sum", Reduce::Sum),
    ("mean", Reduce::Mean),
    ("max", Reduce::Max),
    ("min", Reduce::Min),
    ("argmax", Reduce::ArgMax),
    ("argmin", Reduce::ArgMin),
];

/// The function and the axes, for an input of this rank.
fn folding(op: &str, params: &Params, rank: usize) -> Solved<(Reduce, Vec<usize>)> {
    Ok(match op {
        "sum" => (Reduce::Sum, vec![params.get("axis")?]),
        "argmax" => (Reduce::ArgMax, vec![rank.saturating_sub(1)]),
        _ => (params.choose("fn", FOLDS)?, params.get("axes")?),
    })
}

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let x = args.view("x")?;
    let (function, axes) = folding(args.op, args.params, x.shape().len())?;
    Ok(stream.reduce(function, x, axes, args.output("y")?)?)
}

/// One row for each output element, holding the elements along `axes`; and the rows' length.
fn rows_along(x: &Tensor, axes: &[usize]) -> (Tensor, usize) {
    let order: Vec<_> = (0..x.shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    (x.permute(&order), axes.iter().map(|&axis| x.shape[axis]).product())
}

fn reference(job: &mut Job) -> Solved {
    let (function, axes) = folding(job.op, job.params, job.shape("x")?.len())?;
    let (x, length) = rows_along(job.input("x")?, &axes);
    let rows = (0..job.output("y")?.len()).map(|row| row * length..(row + 1) * length);
    let is_float = x.dtype.is_float();
    let (float, integer) = (|i| x.float(i), |i| x.integer(i));
    let below = |i, j| if is_float { float(i) < float(j) } else { integer(i) < integer(j) };
    let sums = rows.clone().map(|row| Sum::of(row.map(float)).finish(SHALLOW));
    match function {
        Reduce::Sum if is_float => job.put("y", sums),
        Reduce::Mean if is_float => job.put("y", sums.map(|sum| sum / length as f64)),
        Reduce::Max if is_float => job.put("y", rows.map(|row| row.map(float).fold(f64::NEG_INFINITY, maximum))),
        Reduce::Min if is_float => job.put("y", rows.map(|row| row.map(float).fold(f64::INFINITY, minimum))),
        Reduce::Sum => job.put_integers("y", rows.map(|row| row.map(integer).fold(0, i64::wrapping_add))),
        Reduce::Max => job.put_integers("y", rows.map(|row| row.map(integer).fold(i64::MIN, i64::max))),
        Reduce::Min => job.put_integers("y", rows.map(|row| row.map(integer).fold(i64::MAX, i64::min))),
        Reduce::ArgMax | Reduce::ArgMin => {
            let beats = |next, best| if function == Reduce::ArgMax { below(best, next) } else { below(next, best) };
            let winner = |row: std::ops::Range<usize>| {
                let best = row.clone().fold(row.start, |best, next| if beats(next, best) { next } else { best });
                (row.clone().find(|&i| float(i).is_nan()).unwrap_or(best) - row.start) as i64
            };
            job.put_integers("y", rows.map(winner))
        }
        _ => Err(Malformed(format!("no reduction {function:?} of {}", x.dtype))),
    }
}

pub fn reduce(function: &str, dtype: DType, shape: &[usize], axes: &[usize]) -> Spec {
    let kept: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
    let length = axes.iter().map(|&axis| shape[axis] as f64).product::<f64>().max(1.0);
    let spec = Spec::new("reduce").named("fn", function).named("axes", axes).input("x", dtype, shape, NORMAL);
    match function {
        "sum" => spec.output("y", dtype, &kept).spread(2e-5, length.sqrt()),
        "mean" => spec.output("y", dtype, &kept).spread(2e-5, 1.0 / length.sqrt()),
        "max" | "min" => spec.output("y", dtype, &kept).exact(),
        _ => spec.output("y", I64, &kept),
    }
}

fn cases(specs: &mut Vec<Spec>) {
    let shapes = [[5, 9, 1], [3, 700, 1], [1, 40_001, 1], [2, 40, 36], [1, 3000, 4]];
    for (turn, &(function, _)) in FOLDS.iter().enumerate() {
        for (step, shape) in shapes.iter().enumerate() {
            let plain = |dtype| reduce(function, dtype, shape, &[1]);
            let dtype = nth(&FLOATS, turn + step);
            specs.push(plain(dtype).holding("x", Data::Sprinkled(shape[1] / 2, f64::NAN)).tag("nan"));
            if turn >= 2 {
                specs.push(plain(dtype).holding("x", Data::Ties).tag("ties"));
            }
            if function != "mean" {
                specs.push(plain(nth(&INTEGERS, turn + step)));
            }
        }
        for value in [f64::NEG_INFINITY, f64::INFINITY] {
            specs.push(reduce(function, F32, &[2, 300], &[1]).holding("x", Data::Floats(vec![value])).tag(value));
        }
    }
    for (turn, dtype) in INDICES.into_iter().enumerate() {
        for shape in &shapes[1..4] {
            let spec = reduce(nth(&FOLDS[4..], turn).0, F32, shape, &[1]).output("y", dtype, &[shape[0], shape[2]]);
            specs.push(spec.tag(format!("into_{dtype}")));
        }
    }
    for (turn, shape) in shapes.iter().enumerate() {
        for (step, (function, _)) in FOLDS[..3].iter().enumerate() {
            let (from, to) = (nth(&FLOATS, turn + step), nth(&FLOATS, turn + step + 1 + turn % 2));
            let spec = reduce(function, from, shape, &[1]).output("y", to, &[shape[0], shape[2]]);
            specs.push(spec.ranged().tag(format!("into_{to}")));
        }
    }
    for (turn, axes) in
        [&[0, 1][..], &[2, 3], &[0, 2], &[1, 3], &[0, 3], &[0, 1, 2, 3], &[3, 1]].into_iter().enumerate()
    {
        specs.extend(FOLDS[..4].iter().map(|(function, _)| reduce(function, nth(&FLOATS, turn), &[3, 4, 5, 18], axes)));
    }
    specs.extend([
        reduce("sum", I32, &[2, 0, 3], &[1]),
        reduce("sum", BF16, &[2, 5000], &[1]).holding("x", Data::Floats(vec![1.0])).tag("of_ones"),
        reduce("mean", F16, &[2, 5000], &[1]).holding("x", Data::Around(1000.0)).tag("whose_sum_overflows"),
        reduce("sum", I32, &[2, 3], &[1]).output("y", F32, &[2]).refused("floats_of_integers"),
        reduce("max", F32, &[2, 0], &[1]).refused("an_empty_axis"),
        reduce("mean", U32, &[2, 3], &[1]).refused("integers"),
        reduce("sum", F32, &[2, 3], &[1]).param("axes", [1, 1]).refused("a_repeated_axis"),
        reduce("sum", F32, &[2, 3], &[1]).output("y", F32, &[3]).refused("a_wrong_output"),
    ]);
}

fn random(draw: &mut Draw, op: &str) -> Spec {
    let function = if op == "reduce" { draw.name(FOLDS) } else { op };
    let (dtype, mut shape) = (if function == "mean" { draw.float() } else { draw.dtype() }, draw.shape(1));
    let (finds, last) = (function.starts_with("arg"), shape.len() - 1);
    let axes = match draw.between(0..=3) {
        0 | 1 if op != "argmax" => vec![draw.between(0..=last)],
        2 if op == "reduce" && !finds => draw.order(last + 1)[..draw.between(0..=last + 1)].to_vec(),
        _ => vec![last],
    };
    if !matches!(function, "sum" | "mean") {
        axes.iter().for_each(|&axis| shape[axis] = shape[axis].max(1));
    }
    let mut spec = reduce(function, dtype, &shape, &axes);
    if op != "reduce" {
        (spec.call.op, spec.call.params) = (op.into(), Params::default());
        spec = if op == "sum" { spec.param("axis", axes[0]) } else { spec };
    }
    axes.iter().for_each(|&axis| shape[axis] = 1);
    let kept = if draw.one_in(4) { shape } else { spec.operand("y").shape };
    let spec = spec.output("y", if finds { draw.index() } else { dtype }, &kept);
    let spec = draw.maybe_retyped(spec, &["y"]);
    draw.with_extreme(spec, &["x"])
}
