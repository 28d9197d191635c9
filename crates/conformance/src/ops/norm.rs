//! RMS and layer norms.

use gral::DType::{self, BF16, F16, F32};
use gral::{Norm, Stream};

use super::{Op, with};
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::{Layout, Spec};
use crate::generate::{FLOATS, MANY, nth};
use crate::reference::bounded::{Bounded, ROUNDOFF, SHALLOW, Sum};
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;

pub(super) const OPS: &[Op] = &[
    Op { name: "rms_norm", run, reference, cases, random, weight: 3 },
    Op { name: "add_rms_norm", run, reference, cases, random, weight: 3 },
    Op { name: "rms_norm_add", run, reference, cases, random, weight: 2 },
    Op { name: "layer_norm", run, reference, cases, random, weight: 7 },
];

pub(super) const NORMS: [&str; 4] = [OPS[0].name, OPS[1].name, OPS[2].name, OPS[3].name];

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let add = if args.op == "rms_norm_add" { Norm::add_after } else { Norm::add_before };
    let options = with(Norm::new(args.params.get("eps")?), args.maybe_operand("residual"), add);
    let options = with(options, args.maybe_operand("after"), Norm::add_after);
    let options = with(options, args.maybe_view("bias")?, Norm::bias);
    let options = with(options, args.maybe_output("sum"), Norm::save_sum);
    let options = with(options, args.maybe_output("means"), Norm::save_means);
    let options = with(options, args.maybe_output("scales"), Norm::save_scales);
    let method = if args.op == "layer_norm" { Stream::layer_norm } else { Stream::rms_norm };
    Ok(method(stream, args.operand("x")?, args.view("weight")?, args.output("y")?, options)?)
}

/// A mean whose error follows the values' spread, but for its own rounding. That of equal values is exact.
pub(super) fn mean(values: &[f64]) -> Bounded {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    if !mean.is_finite() {
        // Taking a first estimate off an infinite value gives NaN.
        return Bounded::from(mean).or_nan_if(true);
    }
    if values.iter().all(|&value| value == values[0]) {
        return values[0].into();
    }
    let farthest = values.iter().map(|value| (value - mean).abs()).fold(0.0, f64::max);
    let deviation = (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
    let roundings = 8.0 * mean.abs() + 32.0 * farthest + count.min(SHALLOW as f64) * deviation;
    Bounded::from(mean).loosen(ROUNDOFF * roundings)
}

pub(super) fn mean_square(values: &[Bounded]) -> Bounded {
    Sum::of(values.iter().map(|&value| value * value)).finish(SHALLOW) / values.len() as f64
}

/// Scales a row by its weights and its inverse root mean square, which it returns.
pub(super) fn rms_normalize(row: &mut [Bounded], weight: &[f64], eps: f64) -> Bounded {
    let scale = (mean_square(row) + eps).inverse_sqrt();
    row.iter_mut().zip(weight).for_each(|(value, &weight)| *value = *value * scale * weight);
    scale
}

pub(super) fn add(values: &mut [Bounded], other: Option<&[f64]>) {
    values.iter_mut().zip(other.unwrap_or_default()).for_each(|(value, &other)| *value = *value + other);
}

fn reference(job: &mut Job) -> Solved {
    let (mut x, weight, bias) = (job.floats("x")?, job.floats("weight")?, job.optional("bias"));
    let (before, after) = match job.op {
        "rms_norm_add" => (None, job.optional("residual")),
        _ => (job.optional("residual"), job.optional("after")),
    };
    // One addition in f32 has one answer.
    x.iter_mut().zip(before.unwrap_or_default()).for_each(|(x, other)| *x = f64::from((*x + other) as f32));
    job.put("sum", x.iter().copied())?;
    let (mut y, mut means, mut scales) = (Vec::new(), Vec::new(), Vec::new());
    for row in x.chunks(weight.len().max(1)) {
        let (start, mean) = (y.len(), if job.op == "layer_norm" { mean(row) } else { 0.0.into() });
        y.extend(row.iter().map(|&value| Bounded::from(value) - mean));
        means.push(mean);
        scales.push(rms_normalize(&mut y[start..], &weight, job.params.float("eps")?));
        add(&mut y[start..], bias.as_deref());
    }
    add(&mut y, after.as_deref());
    // Empty rows have no statistics.
    let rows = job.shape("x")?.iter().rev().skip(1).product();
    for (key, mut saved) in [("means", means), ("scales", scales)] {
        saved.resize(rows, f64::NAN.into());
        job.put(key, saved)?;
    }
    job.put("y", y)
}

/// One of [`NORMS`], with the tensors that it cannot do without.
pub fn norm(op: &str, dtype: DType, shape: &[usize]) -> Spec {
    let row = &shape[shape.len() - 1..];
    // In a short row the values may be almost equal, and then only the epsilon keeps rounding errors small.
    let spec = Spec::new(op).param("eps", if row[0] < 16 { 0.05 } else { 1e-5 }).spread(1e-5, 1.0);
    let spec = spec.input("x", dtype, shape, NORMAL).input("weight", dtype, row, NORMAL).output("y", dtype, shape);
    match op {
        "add_rms_norm" => spec.input("residual", dtype, shape, NORMAL).output("sum", dtype, shape),
        "rms_norm_add" => spec.input("residual", dtype, shape, NORMAL),
        "layer_norm" => spec.holding("x", Data::Around(0.5)).input("bias", dtype, row, NORMAL),
        _ => spec,
    }
}

fn cases(specs: &mut Vec<Spec>) {
    options(specs);
    mixed_types(specs);
    // A constant row gives exactly the bias, however large the row and small the epsilon.
    for (turn, length) in [3, 7, 100, 384, 577, 1000, 4096, 4099, 20_000, 33_001].into_iter().enumerate() {
        let shape = &[3, length];
        let rows = Data::Floats([3.3, 777.7, -0.1].into_iter().flat_map(|value| vec![value; length]).collect());
        for dtype in [F32, nth(&[F16, BF16], turn)] {
            let spec = norm("layer_norm", dtype, shape).holding("x", rows.clone()).output("means", F32, &[3]);
            let spec = spec.param("eps", 1e-12).ranged().tag("constant_rows");
            let with_residual = spec.clone().input("residual", dtype, shape, Data::Floats(vec![1.7])).tag("residual");
            specs.extend([spec, with_residual.lay_all(nth(&[Layout::Dense, Layout::Offset(1)], turn))]);
        }
    }
}

fn mixed_types(specs: &mut Vec<Spec>) {
    for (turn, length) in [768, 577, 4096, 40_000].into_iter().enumerate() {
        let (shape, half) = (&[3, length], nth(&[BF16, F16], turn / 2));
        let summing = norm("layer_norm", half, shape).input("residual", half, shape, NORMAL).output("sum", half, shape);
        let all = ["weight", "bias", "residual", "sum", "after", "y"].into_iter().enumerate();
        let every = summing.clone().input("after", half, shape, NORMAL).retyped("x", nth(&FLOATS, turn));
        let mixed = [
            summing.retyped("weight", F32).retyped("bias", F32).in_place("sum", "residual"),
            norm("rms_norm", F32, shape).retyped("y", half),
            all.fold(every, |spec, (place, key)| spec.retyped(key, nth(&FLOATS, turn + place + place / 3))),
        ];
        specs.extend(mixed.map(Spec::ranged));
    }
}

fn options(specs: &mut Vec<Spec>) {
    for (turn, length) in [5, 64, 577, 4096, 20_000].into_iter().enumerate() {
        let shape = &[3, length];
        for dtype in [F32, nth(&[F16, BF16], turn)] {
            let saving = |op| norm(op, dtype, shape).output("scales", F32, &[3]).tag("saving");
            let with_residual =
                norm("layer_norm", dtype, shape).input("residual", dtype, shape, NORMAL).tag("residual");
            specs.extend([
                saving("rms_norm").in_place("y", "x"),
                saving("layer_norm").output("means", F32, &[3]).without("bias").replayed(),
                saving("add_rms_norm").in_place("sum", "residual").in_place("y", "x").replayed(),
                norm("add_rms_norm", dtype, shape).without("sum").in_place("y", "residual"),
                norm("add_rms_norm", dtype, shape).input("after", dtype, shape, NORMAL).tag("after"),
                norm("rms_norm_add", dtype, shape).in_place("y", "residual"),
                with_residual.in_place("y", "x"),
            ]);
        }
        let large_mean = norm("layer_norm", F32, shape).holding("x", Data::Around(1000.0));
        specs.push(large_mean.spread(2e-3, 1.0).tag("large_mean"));
    }
    specs.extend(NORMS.map(|op| norm(op, F32, &[0, 8])));
    specs.extend([
        norm("rms_norm", F16, &[MANY, 2]),
        norm("layer_norm", F32, &[MANY, 3]),
        norm("rms_norm", F32, &[2, 8]).input("weight", F32, &[7], NORMAL).refused("a_short_weight"),
    ]);
}

fn random(draw: &mut Draw, op: &str) -> Spec {
    let (dtype, shape) = (draw.float(), draw.shape(1));
    let (mut spec, rows) = (norm(op, dtype, &shape).param("eps", draw.eps()), &shape[..shape.len() - 1]);
    if op == "layer_norm" {
        if draw.one_in(3) {
            spec = spec.input("residual", dtype, &shape, NORMAL).output("sum", dtype, &shape);
        }
        spec = if draw.one_in(3) { spec.without("bias") } else { spec };
        spec = if draw.one_in(3) { spec.output("means", F32, rows) } else { spec };
    }
    spec = if draw.one_in(3) { spec.without("sum") } else { spec };
    spec = if draw.one_in(3) { spec.output("scales", F32, rows) } else { spec };
    if op != "rms_norm_add" && draw.one_in(5) {
        spec = spec.input("after", dtype, &shape, NORMAL);
    }
    let spec = draw.maybe_retyped(spec, &["weight", "bias", "residual", "sum", "after", "y"]);
    let spec = draw.with_special(spec, &["weight", "bias", "after"]);
    let spec = draw.with_extreme(spec, &["x", "residual"]);
    if !spec.outputs.iter().any(|output| output.key == "sum") {
        return draw.maybe_in_place(spec, "y", &["x", "residual", "after"]);
    }
    let spec = draw.maybe_in_place(spec, "sum", &["residual"]);
    draw.maybe_in_place(spec, "y", &["x", "after"])
}
