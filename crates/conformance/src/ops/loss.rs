//! Cross-entropy.

use gral::DType::{self, BF16, F16, F32, I32, I64};
use gral::{CrossEntropy, Stream};

use super::softmax::{below_the_top, logarithms, probabilities};
use super::{Op, with};
use crate::generate::data::{Data, POSITIVE};
use crate::generate::draw::Draw;
use crate::generate::spec::{Layout, Spec};
use crate::generate::{FLOATS, INDICES, LAYOUTS, MANY, nth, stray_indices};
use crate::reference::bounded::Bounded;
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;

pub(super) const OPS: &[Op] = &[Op { name: "cross_entropy", run, reference, cases, random, weight: 7 }];

const MINUS_INF: f64 = f64::NEG_INFINITY;

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let mut options = with(CrossEntropy::default(), args.params.optional("ignore")?, CrossEntropy::ignore);
    if let Some(dloss) = args.maybe_view("dloss")? {
        options = options.gradient(dloss, args.output("dlogits")?);
    }
    Ok(stream.cross_entropy(args.operand("logits")?, args.view("targets")?, args.output("loss")?, options)?)
}

fn reference(job: &mut Job) -> Solved {
    let (logits, classes) = (job.bounded("logits")?, job.shape("logits")?.last().copied().unwrap_or(0));
    let (ignore, zero) = (job.params.optional::<i64>("ignore")?, Bounded::from(0.0));
    let dloss = job.inputs.contains_key("dloss").then(|| job.broadcast("dloss", "loss")).transpose()?;
    let (mut loss, mut dlogits) = (Vec::new(), Vec::new());
    for (row, target) in job.input("targets")?.integers().into_iter().enumerate() {
        let counted = if Some(target) == ignore { None } else { job.checked(target, classes) };
        let Some(target) = counted else {
            loss.push(zero);
            dlogits.extend(vec![zero; classes]);
            continue;
        };
        let gaps = below_the_top(&logits[row * classes..][..classes]);
        let spoil = |value: Bounded| if gaps.iter().any(|gap| gap.value.is_nan()) { value * f64::NAN } else { value };
        loss.push(spoil(zero - logarithms(&gaps)[target]));
        let factor = spoil(dloss.as_ref().map_or(0.0, |dloss| dloss.float(row)).into());
        let mut errors = probabilities(&gaps);
        errors[target] = errors[target] - 1.0;
        dlogits.extend(errors.into_iter().map(|error| error * factor));
    }
    job.put("loss", loss)?;
    job.put("dlogits", dlogits)
}

/// With its gradient.
pub fn cross_entropy(dtype: DType, shape: &[usize]) -> Spec {
    let (rows, classes) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
    let spec = Spec::new("cross_entropy").input("logits", dtype, shape, Data::Random(3.0));
    let spec = spec.input("targets", I64, rows, Data::Below(classes)).input("dloss", F32, rows, POSITIVE);
    spec.output("loss", F32, rows).output("dlogits", dtype, shape).spread(1e-5, 0.0)
}

fn loss_alone(spec: Spec) -> Spec {
    spec.without("dloss").without("dlogits").tag("loss_alone")
}

fn cases(specs: &mut Vec<Spec>) {
    let mut own = Vec::new();
    for (turn, classes) in [2, 10, 1000, 1031, 20_001].into_iter().enumerate() {
        let of = |step, rows| cross_entropy(nth(&FLOATS, turn + step), &[rows, classes]);
        // In a row's unaligned head and tail, in its chunks, and ignored.
        let last = classes as i64 - 1;
        let ends = Data::Integers(vec![0, last, last / 2, 1, 0, last]);
        let ignoring = of(0, 6).input("targets", nth(&INDICES, turn), &[6], ends.clone()).named("ignore", 1);
        let peaked = (0..classes).map(|class| if class == 1 { 5.0 } else { -22.0 - (class % 7) as f64 }).collect();
        let masked = [vec![MINUS_INF; classes + classes / 2], vec![0.5, -1.0, 2.0]].concat();
        let spoiled = of(2, 4).holding("logits", Data::Sprinkled(classes, f64::NAN)).tag("nan");
        own.extend([
            ignoring.in_place("dlogits", "logits").replayed(),
            loss_alone(of(1, 3)),
            of(1, 3).holding("logits", Data::Floats(masked)).holding("targets", ends).tag("masked"),
            of(2, 2)
                .holding("logits", Data::Floats(peaked))
                .holding("targets", Data::Integers(vec![1, 0]))
                .tag("near_zero"),
            spoiled.holding("targets", Data::Integers(vec![-7, 0])).named("ignore", -7),
        ]);
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        own.push(cross_entropy(nth(&FLOATS, turn), &[2, 3, 520]).lay_all(layout));
    }
    for (dtype, classes) in [(I32, 7), (I64, 17_000)] {
        for (name, targets) in stray_indices(dtype, classes) {
            own.push(
                cross_entropy(F16, &[5, classes])
                    .input("targets", dtype, &[5], targets)
                    .named("ignore", -100)
                    .tag(name),
            );
        }
    }
    let small = || cross_entropy(F32, &[2, 8]);
    own.extend([
        cross_entropy(BF16, &[3, 50_257]).lay(&["logits", "dlogits"], Layout::Padded(47)).in_place("dlogits", "logits"),
        cross_entropy(F32, &[2, 20_000]).lay(&["dlogits"], Layout::Padded(8)),
        cross_entropy(F32, &[1, 140_003]).in_place("dlogits", "logits"),
        cross_entropy(F16, &[MANY, 2]),
        cross_entropy(F32, &[3, 1]),
        cross_entropy(F32, &[0, 8]),
        small().input("dloss", F32, &[], POSITIVE).tag("one_dloss"),
        small().holding("targets", Data::Integers(vec![0, -100])).tag("ignoring_nothing"),
        cross_entropy(F32, &[2, 0]).refused("no_class"),
        small().retyped("loss", F16).refused("a_narrow_loss"),
        small().retyped("dlogits", F16).refused("another_type"),
        small().input("targets", I64, &[3], Data::Below(8)).refused("more_targets"),
    ]);
    specs.extend(own.into_iter().map(Spec::ranged));
}

fn random(draw: &mut Draw, _: &str) -> Spec {
    let (dtype, mut shape) = (draw.float(), draw.shape(1));
    let last = shape.len() - 1;
    shape[last] = shape[last].max(1);
    let (rows, classes) = (&shape[..last], shape[last]);
    let mut spec = draw.with_indices(cross_entropy(dtype, &shape), "targets", rows, classes);
    if draw.one_in(2) {
        let ignore = draw.pick(&[-100, -1, 0, classes as i64]);
        spec = spec.param("ignore", ignore).holding("targets", Data::Strays(classes, 3, ignore));
    }
    let spec = match draw.between(0..=7) {
        0 => spec.holding("logits", Data::Sprinkled(classes, draw.pick(&[20.0, 35.0]))),
        1 => spec.holding("logits", Data::Sprinkled(draw.between(1..=3), draw.pick(&[MINUS_INF, -1e4]))),
        _ => draw.with_extreme(spec, &["logits"]),
    };
    if draw.one_in(5) { loss_alone(spec) } else { draw.maybe_in_place(spec, "dlogits", &["logits"]) }
}
