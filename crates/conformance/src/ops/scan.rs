//! Running sums.

use gral::DType::{self, BF16, F8E4M3, F16, F32, I64};

use super::Op;
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{ALL, LAYOUTS, MANY, WIDTHS, nth};
use crate::reference::bounded::{ROUNDOFF, Sum};
use crate::reference::{Job, Solved};
use crate::tensor::count;

/// The most roundings that may pile up in a running sum, however long it is.
const DEPTH: usize = 64;

pub(super) const OPS: &[Op] = &[Op {
    name: "cumsum",
    run: |stream, args| Ok(stream.cumsum(args.operand("x")?, args.params.get("axis")?, args.output("y")?)?),
    reference: solve,
    cases,
    random,
    weight: 3,
}];

fn solve(job: &mut Job) -> Solved {
    let (x, axis) = (job.input("x")?, job.params.get::<usize>("axis")?);
    let (length, inner) = (x.shape[axis], count(&x.shape[axis + 1..]));
    // The sums that go side by side, each of which starts anew with each entry of the outer axes.
    let line = |i: usize| (i % inner, (i / inner).is_multiple_of(length));
    if !x.dtype.is_float() {
        let mut sums = vec![0i64; inner];
        let running = x.integers().into_iter().enumerate().map(|(i, term)| {
            let (column, starts) = line(i);
            sums[column] = term.wrapping_add(if starts { 0 } else { sums[column] });
            sums[column]
        });
        return job.put_integers("y", running);
    }
    let mut sums = vec![(Sum::default(), 0.0f64); inner];
    let running = x.floats().into_iter().enumerate().map(|(i, term)| {
        let (column, starts) = line(i);
        let (sum, greatest) = &mut sums[column];
        if starts {
            (*sum, *greatest) = Default::default();
        }
        sum.add(term);
        // The sum of any stretch of the line may be rounded, and it is at most twice the greatest running sum.
        let finished = sum.finish(0);
        *greatest = greatest.max(finished.value.abs());
        finished.loosen(DEPTH as f64 * ROUNDOFF * *greatest)
    });
    job.put("y", running)
}

fn cumsum(dtype: DType, shape: &[usize], axis: usize) -> Spec {
    Spec::new("cumsum").named("axis", axis).input("x", dtype, shape, NORMAL).output("y", dtype, shape).ranged()
}

fn cases(specs: &mut Vec<Spec>) {
    for (turn, length) in [1, 8, 9, 63, 64, 65, 513, 2048, 2049, 5000].into_iter().enumerate() {
        specs.push(cumsum(nth(&ALL, turn), &[if length < 100 { 70 } else { 3 }, length], 1));
        specs.push(cumsum(nth(&ALL, turn + 3), &[2, length, 3], 1));
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        specs.push(cumsum(nth(&WIDTHS, turn), &[4, 6, 19], turn % 3).lay_all(layout));
    }
    // A 16-bit sum would stop growing at 256 or 2,048, and an f32 one that goes term by term would drift.
    let constant = |dtype, shape: &[usize], term| cumsum(dtype, shape, 0).holding("x", Data::Floats(vec![term]));
    let spoiled = |value| cumsum(F32, &[4, 3000], 1).holding("x", Data::Sprinkled(2000, value));
    specs.extend([
        constant(BF16, &[70_000], 1.0).tag("long_sum"),
        constant(F16, &[20_000, 2], 1.0).tag("long_sum"),
        constant(F32, &[200_000], 0.1).tag("long_sum").replayed(),
        cumsum(I64, &[70_000], 0).holding("x", Data::AnyBits).tag("wraps"),
        cumsum(I64, &[9000, 2], 0).holding("x", Data::Integers(vec![(1 << 40) + 1])).tag("past_53_bits"),
        spoiled(f64::NAN).tag("nan"),
        spoiled(f64::INFINITY).tag("infinity"),
        cumsum(F32, &[2, 4500], 1).in_place("y", "x"),
        cumsum(BF16, &[300, 5], 0).in_place("y", "x"),
        cumsum(F16, &[MANY, 3], 1),
        cumsum(F32, &[3, 0], 1),
        cumsum(F8E4M3, &[3, 5], 1).refused("fp8"),
        cumsum(F32, &[3, 5], 2).refused("a_missing_axis"),
    ]);
}

fn random(draw: &mut Draw, _: &str) -> Spec {
    let shape = draw.shape(1);
    let spec = cumsum(draw.dtype(), &shape, draw.between(0..=shape.len() - 1));
    let spec = draw.with_extreme(spec, &["x"]);
    draw.maybe_in_place(spec, "y", &["x"])
}
