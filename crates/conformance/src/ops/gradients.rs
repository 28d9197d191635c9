//! The gradients of the norms and of softmax.

use gral::DType::{self, BF16, F16, F32};
use gral::{NormBackward, Softmax, Stream};

use super::{Op, with};
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{FLOATS, LAYOUTS, MANY, nth};
use crate::reference::bounded::{Bounded, SHALLOW, Sum};
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;
use crate::tensor::count;

const RMS: &str = "rms_norm_backward";
const LAYER: &str = "layer_norm_backward";

pub(super) const OPS: &[Op] = &[
    Op { name: RMS, run: run_norm, reference: norm_reference, cases: norm_cases, random: random_norm, weight: 4 },
    Op { name: LAYER, run: run_norm, reference: norm_reference, cases: norm_cases, random: random_norm, weight: 5 },
    Op {
        name: "softmax_backward",
        run: run_softmax,
        reference: softmax_reference,
        cases: softmax_cases,
        random: random_softmax,
        weight: 4,
    },
];

fn run_norm<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let options = with(NormBackward::default(), args.maybe_operand("dresidual"), NormBackward::add_residual);
    let options = with(options, args.maybe_output("dweight"), NormBackward::dweight);
    let options = with(options, args.maybe_output("dbias"), NormBackward::dbias);
    let (x, dy, weight) = (args.view("x")?, args.operand("dy")?, args.view("weight")?);
    let (scales, dx) = (args.view("scales")?, args.output("dx")?);
    Ok(match args.op {
        RMS => stream.rms_norm_backward(x, dy, weight, scales, dx, options),
        _ => stream.layer_norm_backward(x, dy, weight, (args.view("means")?, scales), dx, options),
    }?)
}

fn norm_reference(job: &mut Job) -> Solved {
    let (x, dy, weight) = (job.bounded("x")?, job.bounded("dy")?, job.floats("weight")?);
    let (means, scales, len) = (job.optional("means"), job.floats("scales")?, weight.len());
    let (mut dx, mut dweight, mut dbias) = (Vec::new(), vec![Sum::default(); len], vec![Sum::default(); len]);
    for (row, &scale) in scales.iter().enumerate() {
        let (x, dy) = (&x[row * len..][..len], &dy[row * len..][..len]);
        let mean = means.as_ref().map_or(0.0, |means| means[row]);
        let normalized: Vec<_> = x.iter().map(|&x| (x - mean) * scale).collect();
        let weighted: Vec<_> = dy.iter().zip(&weight).map(|(&dy, &weight)| dy * weight).collect();
        let average = |sum: Sum| sum.finish(SHALLOW) / len as f64;
        let shift = if means.is_some() { average(Sum::of(weighted.iter().copied())) } else { 0.0.into() };
        let slope = average(Sum::of((0..len).map(|i| weighted[i] * normalized[i])));
        for i in 0..len {
            dx.push((weighted[i] - shift - normalized[i] * slope) * scale);
            dweight[i].add(dy[i] * normalized[i]);
            dbias[i].add(dy[i]);
        }
    }
    super::norm::add(&mut dx, job.optional("dresidual").as_deref());
    job.put("dweight", dweight.iter().map(|sum| sum.finish(SHALLOW)))?;
    job.put("dbias", dbias.iter().map(|sum| sum.finish(SHALLOW)))?;
    job.put("dx", dx)
}

/// With every gradient, and f32 weights.
pub fn norm_backward(centered: bool, dtype: DType, shape: &[usize]) -> Spec {
    let (rows, row) = shape.split_at(shape.len() - 1);
    // The epsilon is that of the forward op, which makes the statistics.
    let (op, saved) = if centered { (LAYER, "layer_norm") } else { (RMS, "rms_norm") };
    let spec = Spec::new(op).param("eps", 1e-5).input("x", dtype, shape, Data::Around(0.5));
    let spec = spec.input("dy", dtype, shape, NORMAL).input("weight", F32, row, NORMAL);
    let spec = spec.input("scales", F32, rows, Data::OutputOf(saved)).output("dx", dtype, shape);
    let spec = spec.output("dweight", F32, row).spread(5e-5, 1.0);
    if centered { spec.input("means", F32, rows, Data::OutputOf(saved)).output("dbias", F32, row) } else { spec }
}

fn norm_cases(specs: &mut Vec<Spec>) {
    let shapes = [[1, 1], [700, 8], [300, 128], [37, 577], [53, 768], [11, 1600], [7, 4096], [3, 8192], [2, 40_000]];
    let mut own = Vec::new();
    for (turn, shape) in shapes.iter().enumerate() {
        for (step, centered) in [false, true].into_iter().enumerate() {
            let dtype = nth(&FLOATS, turn + step);
            let plain = norm_backward(centered, dtype, shape);
            let summing = plain.clone().input("dresidual", dtype, shape, NORMAL).tag("residual");
            own.push(summing.in_place("dx", nth(&["dresidual", "dy"], turn)).replayed());
            own.push(match (turn + step) % 4 {
                0 => plain.retyped("dy", nth(&FLOATS, turn + step + 1 + turn % 2)),
                1 => plain.without("dweight").tag("no_dweight"),
                2 => plain.retyped("weight", BF16).retyped("dweight", BF16).without("dbias"),
                _ => plain.holding("dy", Data::Sprinkled(count(shape) / 2 + 1, f64::NAN)).tag("nan"),
            });
        }
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        own.push(norm_backward(turn % 2 == 0, nth(&FLOATS, turn), &[2, 5, 72]).lay_all(layout));
    }
    own.extend([
        norm_backward(true, F32, &[21, 768]).retyped("dy", BF16),
        norm_backward(true, F32, &[5, 768]).holding("x", Data::Around(1000.0)).tag("large_mean"),
        norm_backward(true, BF16, &[5, 24]).holding("x", Data::Floats(vec![1e37])).tag("huge_constant_rows"),
        norm_backward(true, F16, &[MANY, 3]).holding("dy", Data::Floats(vec![0.1])).tag("long_sums"),
        norm_backward(true, F32, &[0, 8]),
        norm_backward(false, F32, &[3, 0]),
        norm_backward(false, F32, &[2, 8]).output("dbias", F32, &[8]).refused("a_bias"),
        norm_backward(true, F32, &[2, 8]).retyped("scales", F16).refused("narrow_scales"),
        norm_backward(true, F32, &[2, 8]).output("dweight", F32, &[7]).refused("a_short_dweight"),
    ]);
    specs.extend(own.into_iter().map(Spec::ranged));
}

fn random_norm(draw: &mut Draw, op: &str) -> Spec {
    let (dtype, shape) = (draw.float(), draw.shape(1));
    let mut spec = norm_backward(op == LAYER, dtype, &shape).param("eps", draw.eps());
    if draw.one_in(2) {
        spec = spec.input("dresidual", dtype, &shape, NORMAL);
    }
    for key in ["dweight", "dbias"] {
        spec = if draw.one_in(4) { spec.without(key) } else { spec };
    }
    let spec = draw.maybe_retyped(spec, &["dy", "weight", "dweight", "dbias"]);
    let spec = draw.with_special(spec, &["x", "weight", "dresidual"]);
    let spec = draw.with_extreme(spec, &["dy"]);
    draw.maybe_in_place(spec, "dx", &["dy", "dresidual"])
}

fn run_softmax<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let options = Softmax::default().scale(args.params.optional("scale")?.unwrap_or(1.0));
    let (y, dy) = (args.operand("y")?, args.operand("dy")?);
    Ok(stream.softmax_backward(y, dy, args.params.get("axis")?, args.output("dx")?, options)?)
}

fn softmax_reference(job: &mut Job) -> Solved {
    let (y, dy, shape) = (job.bounded("y")?, job.bounded("dy")?, job.shape("y")?);
    let (axis, scale) = (job.params.get::<usize>("axis")?, job.params.float_or("scale", 1.0)?);
    let (length, inner) = (shape[axis], count(&shape[axis + 1..]));
    let mut dx = vec![Bounded::from(0.0); y.len()];
    for slice in 0..count(&shape[..axis]) * inner {
        let places = || (0..length).map(|i| (slice / inner * length + i) * inner + slice % inner);
        let total = Sum::of(places().map(|at| y[at] * dy[at])).finish(SHALLOW);
        places().for_each(|at| dx[at] = y[at] * (dy[at] - total) * scale);
    }
    job.put("dx", dx)
}

pub fn softmax_backward(dtype: DType, shape: &[usize], axis: usize) -> Spec {
    let probabilities = Data::Between(0.0, 2.0 / shape[axis].max(1) as f64);
    let spec = Spec::new("softmax_backward").named("axis", axis).input("y", dtype, shape, probabilities);
    spec.input("dy", dtype, shape, Data::Around(0.5)).output("dx", dtype, shape).spread(2e-5, 0.0)
}

fn softmax_cases(specs: &mut Vec<Spec>) {
    let shapes = [[70, 8, 1], [5, 197, 1], [3, 1024, 1], [1, 40_000, 1], [2, 33, 7], [2, 3, 1100], [1, 9001, 8]];
    for (turn, shape) in shapes.iter().enumerate() {
        let of = |step| softmax_backward(nth(&FLOATS, turn + step), shape, 1).ranged();
        specs.extend([
            of(0).in_place("dx", nth(&["dy", "y"], turn)).replayed(),
            of(1).named("scale", -0.125),
            of(2).retyped("dx", nth(&FLOATS, turn)).lay_all(nth(&LAYOUTS, turn)),
        ]);
    }
    specs.push(softmax_backward(F32, &[3, 0], 1));
    specs.push(softmax_backward(F32, &[3, 4], 1).retyped("dy", F16).refused("two_input_types"));
}

fn random_softmax(draw: &mut Draw, _: &str) -> Spec {
    let (dtype, shape) = (draw.float(), draw.shape(1));
    let axis = if draw.one_in(3) { draw.between(0..=shape.len() - 1) } else { shape.len() - 1 };
    let spec = softmax_backward(dtype, &shape, axis).param("scale", draw.factor());
    let spec = draw.maybe_retyped(spec, &["dx"]);
    let spec = draw.with_extreme(spec, &["dy"]);
    draw.maybe_in_place(spec, "dx", &["y", "dy"])
}
