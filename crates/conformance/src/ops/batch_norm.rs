//! Batch normalization.

use gral::DType::{self, F32};
use gral::{BatchNorm, Stream};

use super::norm::{mean, mean_square};
use super::{Op, only};
use crate::generate::data::{Data, NORMAL, POSITIVE};
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{FLOATS, IMAGES, LAYOUTS, MANY, nth};
use crate::reference::bounded::{Bounded, DEEP, ROUNDOFF, Sum};
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;
use crate::tensor::count;

pub(super) const OPS: &[Op] = &[
    Op {
        name: "batch_norm_inference",
        run: run_inference,
        reference: |job| normalize(job, &job.bounded("mean")?, &job.bounded("variance")?),
        cases,
        random,
        weight: 2,
    },
    Op { name: "batch_norm_training", run: run_training, reference: solve_training, cases, random, weight: 3 },
    Op { name: "batch_norm_backward", run: run_backward, reference: solve_backward, cases, random, weight: 3 },
];

fn options<'a>(args: &mut Arguments<'a>) -> Checked<BatchNorm<'a>> {
    let per_activation = args.params.choose("mode", &[("spatial", false), ("per_activation", true)])?;
    let options = BatchNorm::new(args.params.get("eps")?).per_activation(per_activation);
    Ok(match args.maybe_output("running_mean") {
        Some(mean) => options.running(mean, args.output("running_variance")?, args.params.get("momentum")?),
        None => options,
    })
}

fn run_inference<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let (affine, statistics) =
        ((args.view("scale")?, args.view("bias")?), (args.view("mean")?, args.view("variance")?));
    Ok(stream.batch_norm(args.operand("x")?, affine, statistics, args.output("y")?, options(args)?)?)
}

fn run_training<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let affine = (args.view("scale")?, args.view("bias")?);
    let saved = (args.output("saved_mean")?, args.output("saved_inv_std")?);
    Ok(stream.batch_norm_training(args.operand("x")?, affine, saved, args.output("y")?, options(args)?)?)
}

fn run_backward<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let (images, saved) =
        ((args.view("x")?, args.view("dy")?), (args.view("saved_mean")?, args.view("saved_inv_std")?));
    let gradients = (args.output("dscale")?, args.output("dbias")?);
    Ok(stream.batch_norm_backward(images, args.view("scale")?, saved, gradients, args.output("dx")?, options(args)?)?)
}

/// Which parameter each element of `x` uses.
struct Channels {
    count: usize,
    inner: usize,
}

impl Channels {
    fn new(job: &Job) -> Solved<Self> {
        let shape = &job.input("x")?.shape;
        let first_shared = job.params.choose("mode", &[("spatial", 2), ("per_activation", shape.len())])?;
        Ok(Self { count: count(&shape[1..first_shared]), inner: count(&shape[first_shared..]) })
    }

    fn of(&self, index: usize) -> usize {
        index / self.inner % self.count
    }

    fn split<T: Clone>(&self, values: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
        let mut channels = vec![Vec::new(); self.count];
        for (index, value) in values.into_iter().enumerate() {
            channels[self.of(index)].push(value);
        }
        channels
    }

    fn standardize(&self, x: &[f64], mean: &[Bounded], inv_std: &[Bounded]) -> Vec<Bounded> {
        let standard = |(i, &x): (usize, &f64)| (Bounded::from(x) - mean[self.of(i)]) * inv_std[self.of(i)];
        x.iter().enumerate().map(standard).collect()
    }
}

fn inverse_deviations(job: &Job, variance: &[Bounded]) -> Solved<Vec<Bounded>> {
    let eps = job.params.float("eps")?;
    Ok(variance.iter().map(|&variance| (variance + eps).inverse_sqrt()).collect())
}

fn normalize(job: &mut Job, mean: &[Bounded], variance: &[Bounded]) -> Solved {
    let (channels, scale, bias) = (Channels::new(job)?, job.floats("scale")?, job.floats("bias")?);
    let standard = channels.standardize(&job.floats("x")?, mean, &inverse_deviations(job, variance)?);
    job.put("y", standard.iter().enumerate().map(|(i, &x)| x * scale[channels.of(i)] + bias[channels.of(i)]))
}

/// Asked only for what it saves, it needs neither a bias nor a momentum.
fn solve_training(job: &mut Job) -> Solved {
    let statistics = |x: Vec<f64>| {
        let mean = mean(&x);
        (mean, mean_square(&x.iter().map(|&x| Bounded::from(x) - mean).collect::<Vec<_>>()))
    };
    let (mean, variance): (Vec<_>, Vec<_>) =
        Channels::new(job)?.split(job.floats("x")?).into_iter().map(statistics).unzip();
    job.put("saved_mean", mean.clone())?;
    job.put("saved_inv_std", inverse_deviations(job, &variance)?)?;
    let samples = job.input("x")?.len() as f64 / mean.len() as f64;
    let unbiased = variance.iter().map(|&variance| variance * (Bounded::from(samples) / (samples - 1.0))).collect();
    for (key, batch) in [("running_mean", &mean), ("running_variance", &unbiased)] {
        if let Some(old) = job.optional(key) {
            let momentum = job.params.float("momentum")?;
            // It may also be written as old + momentum · (new − old).
            let moved = |(&old, &new): (&f64, &Bounded)| {
                (new * momentum + (1.0 - momentum) * old)
                    .loosen(4.0 * ROUNDOFF * (old.abs() + momentum * new.value.abs()))
            };
            job.put(key, old.iter().zip(batch).map(moved))?;
        }
    }
    if job.wanted.contains_key("y") { normalize(job, &mean, &variance) } else { Ok(()) }
}

fn solve_backward(job: &mut Job) -> Solved {
    let (channels, dy, scale) = (Channels::new(job)?, job.bounded("dy")?, job.floats("scale")?);
    let inv_std = job.bounded("saved_inv_std")?;
    let standard = channels.standardize(&job.floats("x")?, &job.bounded("saved_mean")?, &inv_std);
    let totals =
        |terms: Vec<Vec<Bounded>>| terms.into_iter().map(|terms| Sum::of(terms).finish(DEEP)).collect::<Vec<_>>();
    let dbias = totals(channels.split(dy.iter().copied()));
    let dscale = totals(channels.split(dy.iter().zip(&standard).map(|(&dy, &x)| dy * x)));
    let samples = dy.len() as f64 / channels.count as f64;
    let dx = (0..dy.len()).map(|i| {
        let c = channels.of(i);
        (dy[i] - dbias[c] / samples - standard[i] * (dscale[c] / samples)) * inv_std[c] * scale[c]
    });
    job.put("dx", dx)?;
    job.put("dscale", dscale)?;
    job.put("dbias", dbias)
}

/// Inference, training and the backward op.
pub fn batch_norm(dtype: DType, shape: [usize; 4], mode: &str) -> [Spec; 3] {
    let each = &[if mode == "spatial" { shape[1] } else { count(&shape[1..]) }];
    let start = |op| {
        let spec = Spec::new(op).named("mode", mode).param("eps", 0.01).spread(1e-4, 1.0);
        spec.input("x", dtype, &shape, Data::Around(0.5)).input("scale", F32, each, NORMAL)
    };
    let forward = |op| start(op).input("bias", F32, each, NORMAL).output("y", dtype, &shape);
    let saved = Data::OutputOf("batch_norm_training");
    [
        forward("batch_norm_inference").input("mean", F32, each, NORMAL).input("variance", F32, each, POSITIVE),
        forward("batch_norm_training")
            .param("momentum", 0.3)
            .updated("running_mean", F32, each, NORMAL)
            .updated("running_variance", F32, each, POSITIVE)
            .output("saved_mean", F32, each)
            .output("saved_inv_std", F32, each),
        start("batch_norm_backward")
            .input("dy", dtype, &shape, NORMAL)
            .input("saved_mean", F32, each, saved.clone())
            .input("saved_inv_std", F32, each, saved)
            .output("dx", dtype, &shape)
            .output("dscale", F32, each)
            .output("dbias", F32, each),
    ]
}

fn cases(specs: &mut Vec<Spec>) {
    let shapes =
        [[4, 1, 1, 1], [3, 5, 4, 3], [2, 8, 8, 8], [9, 33, 1, 1], [2, 260, 2, 2], [2, 3, 33, 32], [8, 4, 40, 40]];
    for (turn, shape) in shapes.into_iter().enumerate() {
        for (step, layout) in IMAGES.into_iter().enumerate() {
            specs.extend(batch_norm(nth(&FLOATS, turn + step), shape, "spatial").map(|spec| spec.lay_all(layout)));
        }
    }
    for (turn, dtype) in FLOATS.into_iter().enumerate() {
        let layout = nth(&IMAGES, turn);
        specs.extend(batch_norm(dtype, [7, 3, 4, 5], "per_activation").map(|spec| spec.lay_all(layout).replayed()));
        specs.extend(batch_norm(dtype, [3, 4, 4, 4], "spatial").map(|spec| spec.lay_all(nth(&LAYOUTS, 2 * turn))));
        let [inference, training, _] = batch_norm(dtype, [3, 5, 6, 6], "spatial");
        specs.push(training.clone().without("running_mean").without("running_variance").tag("no_running_values"));
        specs.extend([inference, training].map(|spec| spec.in_place("y", "x").lay_all(layout)));
    }
    for layout in IMAGES {
        let large_mean = batch_norm(F32, [4, 3, 30, 30], "spatial").map(|spec| spec.holding("x", Data::Around(1000.0)));
        specs.extend(large_mean.map(|spec| spec.spread(2e-3, 1.0).tag("large_mean").lay_all(layout).replayed()));
        let [_, constant, _] = batch_norm(F32, [4, 3, 30, 31], "spatial");
        let constant = constant.holding("x", Data::Floats(vec![777.7])).param("eps", 1e-12);
        specs.push(constant.ranged().tag("constant").lay_all(layout));
    }
    specs.extend(batch_norm(F32, [MANY, 2, 1, 1], "spatial"));
    let [empty, ..] = batch_norm(F32, [0, 2, 3, 3], "spatial");
    let [_, single, _] = batch_norm(F32, [1, 2, 1, 1], "spatial");
    specs.extend([empty, single.refused("one_value_a_channel")]);
}

fn random(draw: &mut Draw, op: &str) -> Spec {
    let (mode, [mut images, height, width, channels]) =
        (draw.pick(&["spatial", "spatial", "per_activation"]), draw.sizes(draw.room));
    if op != "batch_norm_inference" && (mode != "spatial" || height * width == 1) {
        images = images.max(2);
    }
    let mut spec = only(op, batch_norm(draw.float(), [images, channels, height, width], mode)).param("eps", draw.eps());
    if op == "batch_norm_training" {
        spec = spec.param("momentum", draw.pick(&[0.1, 0.1, 0.5, 0.0, 1.0]));
        spec = if draw.one_in(3) { spec.without("running_mean").without("running_variance") } else { spec };
    }
    // The same values with fewer axes, or more.
    let shapes =
        [vec![images, channels, height * width], vec![images, channels, 1, height, width], vec![images, channels]];
    if let Some(shape) = shapes[..if height * width == 1 { 3 } else { 2 }].get(draw.between(0..=7)) {
        let operands = spec.inputs.iter_mut().map(|(input, _)| input).chain(&mut spec.outputs);
        operands.filter(|operand| operand.shape.len() == 4).for_each(|operand| operand.shape = shape.clone());
    }
    let spec = spec.lay_all(draw.pick(&IMAGES));
    if op == "batch_norm_backward" {
        return draw.with_special(spec, &["x", "dy"]);
    }
    let spec = draw.with_extreme(spec, &["x"]);
    draw.maybe_in_place(spec, "y", &["x"])
}
