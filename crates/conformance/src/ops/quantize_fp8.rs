//! Rows of floats as FP8, with a scale each.

use gral::DType::{self, F8E4M3, F32, I32};

use super::Op;
use crate::generate::data::Data;
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{FLOATS, LAYOUTS, MANY, nth};
use crate::reference::bounded::{Bounded, ROUNDOFF};
use crate::reference::{Job, Solved, maximum};

pub(super) const OPS: &[Op] = &[Op {
    name: "quantize_fp8",
    run: |stream, args| Ok(stream.quantize_fp8(args.view("x")?, args.output("y")?, args.output("scales")?)?),
    reference,
    cases,
    random,
    weight: 2,
}];

fn reference(job: &mut Job) -> Solved {
    let (x, rows) = (job.floats("x")?, job.output("scales")?.len());
    let len = x.len() / rows.max(1);
    let scale = |row: usize| match x[row * len..][..len].iter().fold(0.0, |largest, x| maximum(largest, x.abs())) {
        0.0 => Bounded::from(1.0),
        // A device may flush a subnormal scale, which then counts as 0.
        largest => (Bounded::from(largest) / 448.0).open_if(largest / 448.0 < f32::MIN_POSITIVE.into()),
    };
    let scales: Vec<_> = (0..rows).map(scale).collect();
    let quotient = |(place, x): (usize, &f64)| {
        let scale = scales[place / len];
        let value = x / scale.value;
        Bounded::from(value).loosen(16.0 * ROUNDOFF * value.abs()).open_if(scale.is_open())
    };
    job.put("y", x.iter().enumerate().map(quotient))?;
    job.put("scales", scales)
}

fn quantize(dtype: DType, shape: &[usize]) -> Spec {
    let spec = Spec::new("quantize_fp8").input("x", dtype, shape, Data::Spiked).output("y", F8E4M3, shape);
    spec.output("scales", F32, &shape[..shape.len() - 1]).ranged()
}

fn cases(specs: &mut Vec<Spec>) {
    let shapes: [&[usize]; 8] = [&[7], &[MANY, 1], &[2, 3, 128], &[37, 50], &[3, 4096], &[2, 14_339], &[0, 4], &[4, 0]];
    specs.extend(shapes.into_iter().enumerate().map(|(turn, shape)| quantize(nth(&FLOATS, turn), shape)));
    specs.extend(LAYOUTS.into_iter().enumerate().map(|(turn, it)| quantize(nth(&FLOATS, turn), &[5, 72]).lay_all(it)));
    let plain = quantize(F32, &[9, 40]);
    specs.extend([
        plain.clone().holding("x", Data::Floats(vec![0.0, -0.0])).tag("zeros"),
        plain.clone().holding("x", Data::Sprinkled(60, f64::NAN)).tag("nan"),
        plain.clone().holding("x", Data::Sprinkled(60, f64::NEG_INFINITY)).tag("infinite"),
        plain.clone().output("y", F32, &[9, 40]).refused("a_float_output"),
        plain.output("scales", F32, &[40]).refused("scales_of_columns"),
        quantize(I32, &[9, 40]).refused("integers"),
    ]);
}

fn random(draw: &mut Draw, _: &str) -> Spec {
    let (dtype, shape) = (draw.float(), draw.shape(1));
    draw.with_special(quantize(dtype, &shape), &["x"])
}
