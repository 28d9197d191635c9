//! Attention's gradients.

use gral::DType::{self, BF16, F16, F32};
use gral::Stream;

use super::batch::Batch;
use super::reference::Narrowing;
use super::spec::{Options, attention, shape_the_cache};
use super::{from_last, options};
use crate::case::Case;
use crate::generate::data::{Data, NORMAL};
use crate::generate::nth;
use crate::generate::spec::{Layout, Spec};
use crate::reference::bounded::{Bounded, DEEP, ROUNDOFF, Sum};
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;
use crate::tensor::Tensor;

/// A call that has `y` and `lse` as outputs runs the forward pass first.
pub(super) fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let (q, kv, dy, options) = (args.view("q")?, (args.view("k")?, args.view("v")?), args.view("dy")?, options(args)?);
    let gradients = (args.output("dq")?, args.output("dk")?, args.output("dv")?);
    let Some((mut y, mut lse)) = args.maybe_output("y").zip(args.maybe_output("lse")) else {
        return Ok(stream.attention_backward(q, kv, (args.view("y")?, args.view("lse")?), dy, gradients, options)?);
    };
    stream.attention_with_lse(q, kv, (y.reborrow(), lse.reborrow()), options)?;
    Ok(stream.attention_backward(q, kv, (y.as_view(), lse.as_view()), dy, gradients, options)?)
}

/// Adds a head of `values`, times `factor`, to a head of `sums`.
fn add_scaled(sums: &mut [Sum], factor: Bounded, values: &[f64]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        sum.add(Bounded::from(factor.value * value).loosen(factor.error * value.abs()));
    }
}

pub(super) fn reference(job: &mut Job) -> Solved {
    let batch = Batch::of(job.params, job.inputs)?;
    let (Batch { total, heads, kv_heads, dim, capacity, .. }, width) = (&batch, from_last(job.shape("v")?, 0));
    let (q, k, v) = (job.floats("q")?, job.floats("k")?, job.floats("v")?);
    let (y, dy, lse) = (job.floats("y")?, job.floats("dy")?, job.floats("lse")?);
    let scale = job.params.float_or("scale", (*dim as f64).sqrt().recip())?;
    let narrowing = Narrowing::over(job.input("q")?.dtype);
    let mut sums = [&q, &k, &v].map(|tensor| vec![Sum::default(); tensor.len()]);
    let mut may_be_nan = [&q, &k, &v].map(|tensor| vec![false; tensor.len()]);

    for (index, sequence) in batch.sequences.iter().enumerate().filter(|_| *total > 0) {
        if sequence.is_bad {
            job.blame(index);
        }
        let queries = sequence.rows.start * heads..sequence.rows.end * heads;
        for query in queries.clone() {
            let (of_q, of_y) = (query * dim..(query + 1) * dim, query * width..(query + 1) * width);
            let (q, dy) = (&q[of_q.clone()], &dy[of_y.clone()]);
            let delta = Sum::dot(&y[of_y], dy).finish(DEEP);
            for position in batch.seen(sequence, query / heads) {
                let key = (index * capacity + position) * kv_heads + query % heads / (heads / kv_heads);
                let (of_k, of_v) = (key * dim..(key + 1) * dim, key * width..(key + 1) * width);
                let score = Sum::dot(q, &k[of_k.clone()]).finish(DEEP) * scale;
                // Both terms may be multiplied by log₂ e first.
                let weight = (score - lse[query]).loosen(4.0 * ROUNDOFF * (score.value.abs() + lse[query].abs())).exp();
                let slope = weight * (Sum::dot(dy, &v[of_v.clone()]).finish(DEEP) - delta);
                let [weight, slope] = [weight, slope].map(|factor| narrowing.round(factor, 1.0));
                add_scaled(&mut sums[0][of_q.clone()], slope, &k[of_k.clone()]);
                add_scaled(&mut sums[1][of_k], slope, q);
                add_scaled(&mut sums[2][of_v], weight, dy);
            }
        }
        // A NaN may reach any gradient of its own sequence, through a weight of zero.
        let keys = index * capacity * kv_heads..(index * capacity + sequence.length) * kv_heads;
        let [of_q, of_k, of_v, of_y] = [(&queries, *dim), (&keys, *dim), (&keys, width), (&queries, width)]
            .map(|(heads, width)| heads.start * width..heads.end * width);
        let inputs = [&q[of_q.clone()], &k[of_k.clone()], &v[of_v.clone()], &dy[of_y]];
        let has_nan = inputs.into_iter().flatten().any(|value| value.is_nan());
        may_be_nan.iter_mut().zip([of_q, of_k, of_v]).for_each(|(flags, own)| flags[own].fill(has_nan));
    }
    for (at, (key, factor)) in [("dq", scale), ("dk", scale), ("dv", 1.0)].into_iter().enumerate() {
        let gradient = sums[at].iter().zip(&may_be_nan[at]);
        job.put(key, gradient.map(|(sum, &may_be_nan)| (sum.finish(DEEP) * factor).or_nan_if(may_be_nan)))?;
    }
    Ok(())
}

/// The backward pass of a call of attention.
pub(crate) fn gradients(forward: Spec) -> Spec {
    let (y, saved) = (forward.operand("y"), Data::OutputOf("attention"));
    let mut spec = forward.without("y").input("y", y.dtype, &y.shape, saved.clone());
    spec = spec.input("lse", F32, &y.shape[..y.shape.len() - 1], saved).input("dy", y.dtype, &y.shape, NORMAL);
    for (gradient, key) in [("dq", "q"), ("dk", "k"), ("dv", "v")] {
        let shape = spec.operand(key).shape;
        spec = spec.output(gradient, y.dtype, &shape);
    }
    spec.call.op = "attention_backward".into();
    // Five products, where the forward pass has two.
    spec.work = spec.work / 2 * 5;
    spec.adjust(spoil_the_padding)
}

/// Beside what is done to any cache, puts NaN in the rows of no sequence.
fn spoil_the_padding(case: &mut Case) {
    shape_the_cache(case);
    let batch = Batch::of(&case.call.params, &case.inputs).expect("a generated case has its tensors");
    let mut is_used = vec![false; batch.total];
    batch.sequences.iter().for_each(|sequence| is_used[sequence.rows.clone()].fill(true));
    for (_, tensor) in case.inputs.iter_mut().filter(|(key, _)| matches!(key.as_str(), "q" | "dy")) {
        let row = batch.heads * from_last(&tensor.shape, 0);
        let values = (0..tensor.len()).map(|i| if is_used[i / row] { tensor.float(i) } else { f64::NAN });
        *tensor = Tensor::from_floats(tensor.dtype, &tensor.shape, values);
    }
}

pub(super) fn cases(specs: &mut Vec<Spec>) {
    let of = |dtype: DType, sizes, capacity, lengths: &[i64]| attention([dtype; 2], sizes, capacity, lengths);
    let mut forward = Vec::new();
    // Each kernel, in both of its types, with more than one tile and block.
    for (turn, dim) in [64, 40, 128, 72, 256, 136].into_iter().enumerate() {
        forward.push(of(nth(&[BF16, F16], turn), [70, 2, 1, dim], 140, &[135]));
    }
    for (turn, dtype) in [F32, F16, BF16].into_iter().enumerate() {
        let batch =
            of(dtype, [1, 3, 1, nth(&[12, 16, 80], turn)], 90, &[90, 7, 30, 11]).packed(&[50, 0, 1, 11], [2, 3]);
        forward.extend([
            batch.clone(),
            batch.clone().stray("query_starts", 2, 9),
            batch.stray("length", 2, 91),
            // The first queries see no key, and the second sequence has none.
            of(dtype, [20, 4, 2, 16], 12, &[9, 0]).tag("no_keys"),
            of(dtype, [150, 1, 1, 8], 300, &[300, 170]).named("window", 9).named("causal", turn == 1),
            of(dtype, [17, 2, 2, 24], 20, &[20]).values(nth(&[5, 136, 16], turn)).without("length").sinks(),
        ]);
    }
    forward.extend([of(F32, [5, 2, 1, 300], 9, &[9]), of(BF16, [0, 2, 1, 8], 9, &[9])]);
    let mut all: Vec<_> = forward.into_iter().map(gradients).collect();
    let plain = gradients(of(F16, [33, 4, 2, 32], 40, &[40, 35]));
    all.extend([Layout::Padded(8), Layout::Offset(1), Layout::Reversed].map(|layout| plain.clone().lay_all(layout)));
    all.extend([
        plain.clone().param("scale", -0.2).tag("negative").replayed(),
        // Loss scaling counts on an overflow showing in the gradients.
        plain.clone().holding("dy", Data::Sprinkled(3000, f64::NAN)).tag("nan"),
        plain.clone().param("soft_cap", 30.0).refused("a_soft_cap"),
        plain.clone().input("mask", F32, &[40], NORMAL).refused("a_mask"),
        plain.clone().output("dk", F32, &[2, 40, 2, 32]).refused("another_type"),
        plain.input("lse", F32, &[2, 4, 33], NORMAL).refused("heads_before_tokens"),
    ]);
    specs.extend(all.into_iter().map(Spec::ranged));
}
