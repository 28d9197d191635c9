//! Activations and their gradients.

use gral::Activation;
use gral::DType::{self, F32};

use super::{Op, only};
use crate::case::{Params, number};
use crate::element::Element;
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::{Spec, rtol};
use crate::generate::{FLOATS, SPECIAL};
use crate::reference::bounded::Bounded;
use crate::reference::{Job, Solved, maximum, sigmoid};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "activation_forward",
        run: |stream, args| Ok(stream.activation(chosen(args.params)?, args.operand("x")?, args.output("y")?)?),
        reference: solve_forward,
        cases,
        random,
        weight: 2,
    },
    Op {
        name: "activation_backward",
        run: |stream, args| {
            let (x, y, dy) = (args.operand("x")?, args.operand("y")?, args.operand("dy")?);
            Ok(stream.activation_backward(chosen(args.params)?, x, y, dy, args.output("dx")?)?)
        },
        reference: solve_backward,
        cases,
        random,
        weight: 2,
    },
];

#[derive(Clone, Copy)]
struct Curve {
    /// Each function takes the ceiling or the alpha, and `value` and `slope` take x first.
    make: fn(f32) -> Activation,
    value: fn(f64, f64) -> Bounded,
    slope: fn(f64, f64) -> Slope,
}

enum Slope {
    /// The gradient passes, or is 0 whatever it was.
    Gate(bool),
    /// A slope that a backend may work out from y.
    Smooth(f64),
}

const CURVES: &[(&str, Curve)] = &[
    (
        "sigmoid",
        Curve {
            make: |_| Activation::Sigmoid,
            value: |x, _| Bounded::function(sigmoid(x)),
            slope: |x, _| Slope::Smooth(sigmoid(x) * sigmoid(-x)),
        },
    ),
    (
        "relu",
        Curve { make: |_| Activation::Relu, value: |x, _| maximum(x, 0.0).into(), slope: |x, _| Slope::Gate(x > 0.0) },
    ),
    (
        "tanh",
        Curve {
            make: |_| Activation::Tanh,
            value: |x, _| Bounded::function(x.tanh()),
            slope: |x, _| Slope::Smooth(x.cosh().powi(-2)),
        },
    ),
    (
        "clipped_relu",
        Curve {
            make: Activation::ClippedRelu,
            value: |x, ceiling| x.clamp(0.0, ceiling).into(),
            slope: |x, ceiling| Slope::Gate(x > 0.0 && x < ceiling),
        },
    ),
    (
        "elu",
        Curve {
            make: Activation::Elu,
            value: |x, alpha| if x > 0.0 { x.into() } else { Bounded::function(x.exp_m1()) * alpha },
            slope: |x, alpha| if x > 0.0 { Slope::Gate(true) } else { Slope::Smooth(alpha * x.exp()) },
        },
    ),
];

fn curve(params: &Params) -> Solved<(Curve, f64)> {
    let parameter = match &*params.get::<String>("fn")? {
        "clipped_relu" => params.float("ceiling")?,
        "elu" => params.float("alpha")?,
        _ => 0.0,
    };
    Ok((params.choose("fn", CURVES)?, parameter))
}

fn chosen(params: &Params) -> Solved<Activation> {
    curve(params).map(|(curve, parameter)| (curve.make)(parameter as f32))
}

fn solve_forward(job: &mut Job) -> Solved {
    let (curve, parameter) = curve(job.params)?;
    job.put("y", job.floats("x")?.into_iter().map(|x| (curve.value)(x, parameter)))
}

fn solve_backward(job: &mut Job) -> Solved {
    let ((curve, parameter), element) = (curve(job.params)?, Element::of(job.output("dx")?.dtype));
    let gradient = |(x, dy): (f64, f64)| match (curve.slope)(x, parameter) {
        Slope::Gate(passes) => if passes { dy } else { 0.0 }.into(),
        // No slope changes more than twice as fast as y, which has been rounded.
        Slope::Smooth(slope) => {
            Bounded::function(slope).loosen(2.0 * (curve.value)(x, parameter).maybe_rounded(element).error) * dy
        }
    };
    job.put("dx", job.floats("x")?.into_iter().zip(job.floats("dy")?).map(gradient))
}

/// The forward and the backward op.
pub(super) fn activation(function: &str, dtype: DType, shape: &[usize]) -> [Spec; 2] {
    let start = |op| {
        let spec = Spec::new(op).named("fn", function).input("x", dtype, shape, Data::Random(2.0));
        match function {
            "clipped_relu" => spec.param("ceiling", 1.5),
            "elu" => spec.param("alpha", 0.7),
            _ => spec,
        }
    };
    let backward = start("activation_backward").input("y", dtype, shape, Data::OutputOf("activation_forward"));
    [
        start("activation_forward").output("y", dtype, shape).spread(2e-5, 0.5),
        backward.input("dy", dtype, shape, NORMAL).output("dx", dtype, shape).spread(2.0 * rtol(dtype), 0.7),
    ]
}

fn cases(specs: &mut Vec<Spec>) {
    for (function, _) in CURVES {
        specs.extend(FLOATS.into_iter().flat_map(|dtype| activation(function, dtype, &[2, 3, 5, 9])));
        let [forward, backward] = activation(function, F32, &[1, 2, 2, 4]);
        specs.push(forward.holding("x", Data::Floats(SPECIAL.to_vec())).tag("special"));
        specs.push(backward.holding("x", Data::Floats(vec![0.0, 1.5, -0.0, 30.0, -30.0])).tag("at_the_bends"));
    }
    let [_, backward] = activation("elu", F32, &[4]);
    let far_left = backward.named("alpha", 1.5).holding("x", Data::Floats(vec![-200.0]));
    specs.push(far_left.holding("dy", Data::Floats(vec![3e38])).tag("huge_dy"));
    for spec in activation("clipped_relu", F32, &[SPECIAL.len()]) {
        let with =
            |ceiling| spec.clone().holding("x", Data::Floats(SPECIAL.to_vec())).named("ceiling", number(ceiling));
        specs.extend([with(0.0), with(f64::INFINITY), with(-1.0).refused("it"), with(f64::NAN).refused("it")]);
    }
}

fn random(draw: &mut Draw, op: &str) -> Spec {
    let mut spec = only(op, activation(draw.name(CURVES), draw.float(), &draw.shape(0)));
    for (key, values) in [("ceiling", [6.0, 0.1, 0.0, f64::INFINITY]), ("alpha", [1.0, 0.7, 0.0, -1.5])] {
        if spec.call.params.0.contains_key(key) {
            spec = spec.param(key, number(draw.pick(&values)));
        }
    }
    let spec = draw.with_any(spec, &["x", "dy"]);
    match op {
        "activation_forward" => draw.maybe_in_place(spec, "y", &["x"]),
        _ => draw.maybe_in_place(spec, "dx", &["x", "y", "dy"]),
    }
}
