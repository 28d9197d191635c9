//! Functions of one or two elements.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use gral::DType::{self, BF16, F16, F32, I32};
use gral::{Binary, InPlace, Stream, Unary};

use super::Op;
use crate::generate::data::{Data, NORMAL, POSITIVE};
use crate::generate::draw::Draw;
use crate::generate::spec::{Layout, Spec};
use crate::generate::{ALL, FLOATS, INTEGERS, RAGGED, SPECIAL, nth};
use crate::reference::bounded::Bounded;
use crate::reference::{Job, Solved, maximum, minimum, sigmoid};
use crate::run::Checked;
use crate::run::arguments::Arguments;
use crate::tensor::broadcast_shape;

pub(super) const OPS: &[Op] = &[
    Op {
        name: "unary",
        run: |stream, args| {
            Ok(stream.unary(args.params.choose("fn", UNARY)?.0, args.operand("x")?, args.output("y")?)?)
        },
        reference: |job| job.put("y", job.floats("x")?.into_iter().map(job.params.choose("fn", UNARY)?.1)),
        cases: unary_cases,
        random: draw_unary,
        weight: 6,
    },
    Op {
        name: "binary",
        run: |stream, args| run_binary(stream, args, args.params.choose("fn", BINARY)?.0, ["a", "b"]),
        reference: |job| solve_binary(job, ["a", "b"]),
        cases: binary_cases,
        random: draw_binary,
        weight: 6,
    },
    Op {
        name: "scalar",
        run: |stream, args| run_binary(stream, args, args.params.choose("fn", BINARY)?.0, ["x", "value"]),
        reference: |job| solve_binary(job, ["x", "value"]),
        cases: binary_cases,
        random: draw_scalar,
        weight: 1,
    },
    Op {
        name: "swiglu",
        run: |stream, args| run_binary(stream, args, Binary::Swiglu, ["gate", "up"]),
        reference: |job| solve_pairs(job, ["gate", "up"], |gate, up| silu(gate) * up),
        cases: |specs| specs.push(on_special_pairs(swiglu(F32, &[SPECIAL.len(); 2]), ["gate", "up"]).ranged()),
        random: |draw, _| draw_pairs(draw, swiglu, ["gate", "up"]),
        weight: 2,
    },
    Op {
        name: "tanh_prime",
        run: |stream, args| run_binary(stream, args, Binary::TanhPrime, ["x", "upstream"]),
        reference: |job| solve_pairs(job, ["x", "upstream"], |x, dy| Bounded::function(x.cosh().powi(-2)) * dy),
        cases: |specs| specs.push(on_special_pairs(tanh_prime(F32, &[SPECIAL.len(); 2]), ["x", "upstream"]).ranged()),
        random: |draw, _| draw_pairs(draw, tanh_prime, ["x", "upstream"]),
        weight: 1,
    },
    Op {
        name: "add_tensor",
        run: |stream, args| {
            let (alpha, beta) = (args.params.get("alpha")?, args.params.get("beta")?);
            Ok(stream.add_tensor(alpha, args.view("b")?, beta, args.output("y")?)?)
        },
        reference: |job| {
            let (alpha, beta) = (job.params.float("alpha")?, job.params.float("beta")?);
            solve_pairs(job, ["b", "y"], |b, y| blend(alpha, b.into(), beta, y))
        },
        cases: add_tensor_cases,
        random: draw_add_tensor,
        weight: 2,
    },
    Op {
        name: "counter",
        run: run_counter,
        reference: solve_counter,
        cases: counter_cases,
        random: draw_counter,
        weight: 1,
    },
];

pub(super) type Function = fn(f64) -> Bounded;

const UNARY: &[(&str, (Unary, Function))] = &[
    ("exp", (Unary::Exp, |x| Bounded::function(x.exp()))),
    ("log", (Unary::Log, |x| Bounded::function(x.ln()))),
    ("sqrt", (Unary::Sqrt, |x| Bounded::function(x.sqrt()))),
    ("rsqrt", (Unary::Rsqrt, |x| Bounded::function(1.0 / x.sqrt()))),
    ("sin", (Unary::Sin, |x| Bounded::function(x.sin()))),
    ("cos", (Unary::Cos, |x| Bounded::function(x.cos()))),
    ("tanh", (Unary::Tanh, |x| Bounded::function(x.tanh()))),
    ("abs", (Unary::Abs, |x| x.abs().into())),
    ("neg", (Unary::Neg, |x| (-x).into())),
    ("reciprocal", (Unary::Reciprocal, |x| Bounded::function(x.recip()))),
    ("square", (Unary::Square, |x| (x * x).into())),
    ("sign", (Unary::Sign, |x| if x == 0.0 { 0.0 } else { x.signum() }.into())),
    ("floor", (Unary::Floor, |x| x.floor().into())),
    ("ceil", (Unary::Ceil, |x| x.ceil().into())),
    ("round", (Unary::Round, |x| x.round_ties_even().into())),
    ("erf", (Unary::Erf, |x| Bounded::function(libm::erf(x)))),
    ("silu", (Unary::Silu, silu)),
    ("gelu", (Unary::Gelu, gelu_erf)),
    ("gelu_tanh", (Unary::GeluTanh, gelu_tanh)),
];

/// A function of floats, and the same of integers if it takes them. Those fit an i64, and wrap when they are stored.
type Functions = (Binary, fn(f64, f64) -> Bounded, Option<fn(i64, i64) -> i64>);

pub(super) const BINARY: &[(&str, Functions)] = &[
    ("add", (Binary::Add, |a, b| (a + b).into(), Some(i64::wrapping_add))),
    ("sub", (Binary::Sub, |a, b| (a - b).into(), Some(i64::wrapping_sub))),
    ("mul", (Binary::Mul, |a, b| (a * b).into(), Some(i64::wrapping_mul))),
    ("div", (Binary::Div, |a, b| Bounded::function(a / b), Some(|a, b| if b == 0 { 0 } else { a.wrapping_div(b) }))),
    ("maximum", (Binary::Maximum, |a, b| maximum(a, b).into(), Some(i64::max))),
    ("minimum", (Binary::Minimum, |a, b| minimum(a, b).into(), Some(i64::min))),
    ("pow", (Binary::Pow, |a, b| Bounded::function(a.powf(b)), None)),
];

/// The names of the functions that take `dtype`.
fn binary_functions(dtype: DType) -> Vec<&'static str> {
    BINARY.iter().filter(|(_, (.., whole))| dtype.is_float() || whole.is_some()).map(|&(name, _)| name).collect()
}

fn run_binary<'a>(stream: &'a Stream, args: &mut Arguments<'a>, function: Binary, [a, b]: [&str; 2]) -> Checked {
    Ok(stream.binary(function, args.operand(a)?, args.operand(b)?, args.output("y")?)?)
}

fn run_counter<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let mut counter = args.output("counter")?;
    if let Some(value) = args.params.optional::<i32>("set")? {
        stream.fill(value, counter.reborrow())?;
    }
    if let Some(step) = args.params.optional::<i32>("add")? {
        stream.binary(Binary::Add, InPlace, step, counter)?;
    }
    Ok(())
}

/// x times a share from 0 to 1, which may underflow. At −inf that is the limit, 0, or else NaN.
fn gated(x: f64, share: f64) -> Bounded {
    if x == f64::NEG_INFINITY {
        return Bounded::from(0.0).or_nan_if(true);
    }
    Bounded::function(x * share).loosen(x.abs() * f64::from(f32::MIN_POSITIVE))
}

pub(super) fn silu(x: f64) -> Bounded {
    gated(x, sigmoid(x))
}

/// The formula cancels below 0, so the error there is absolute.
fn gelu(x: f64, curve: f64) -> Bounded {
    gated(x, 0.5 * (1.0 + curve)).loosen(4e-7 * x.abs().min(1.0))
}

pub(super) fn gelu_erf(x: f64) -> Bounded {
    gelu(x, libm::erf(x * FRAC_1_SQRT_2))
}

pub(super) fn gelu_tanh(x: f64) -> Bounded {
    gelu(x, (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
}

/// alpha · x + beta · y. A term whose factor is 0 is not read.
pub(super) fn blend(alpha: f64, x: Bounded, beta: f64, y: f64) -> Bounded {
    let term = |factor: f64, value: Bounded| if factor == 0.0 { 0.0.into() } else { value * factor };
    term(alpha, x) + term(beta, y.into())
}

fn solve_pairs(job: &mut Job, [a, b]: [&str; 2], function: impl Fn(f64, f64) -> Bounded) -> Solved {
    let (a, b) = (job.broadcast(a, "y")?, job.broadcast(b, "y")?);
    job.put("y", (0..a.len()).map(|i| function(a.float(i), b.float(i))))
}

fn solve_binary(job: &mut Job, keys @ [a, b]: [&str; 2]) -> Solved {
    let (_, of_floats, of_integers) = job.params.choose("fn", BINARY)?;
    let is_float = job.output("y")?.dtype.is_float();
    let Some(function) = of_integers.filter(|_| !is_float) else { return solve_pairs(job, keys, of_floats) };
    let (a, b) = (job.broadcast(a, "y")?, job.broadcast(b, "y")?);
    job.put_integers("y", (0..a.len()).map(|i| function(a.integer(i), b.integer(i))))
}

fn solve_counter(job: &mut Job) -> Solved {
    let (set, add) = (job.params.optional::<i64>("set")?, job.params.optional("add")?.unwrap_or(0));
    job.put_integers("counter", job.input("counter")?.integers().into_iter().map(|old| set.unwrap_or(old) + add))
}

pub fn unary(function: &str, dtype: DType, shape: &[usize]) -> Spec {
    let data = if matches!(function, "log" | "sqrt" | "rsqrt") { POSITIVE } else { Data::Random(2.0) };
    let spec = Spec::new("unary").named("fn", function).input("x", dtype, shape, data).output("y", dtype, shape);
    match function {
        "abs" | "neg" | "sign" | "floor" | "ceil" | "round" | "square" => spec.exact(),
        "sin" | "cos" | "log" | "tanh" | "gelu" | "gelu_tanh" => spec.spread(2e-6, 1.0),
        _ => spec,
    }
}

/// All but a quotient or a power of floats is one f32 operation and one rounding, and so is exact.
fn arithmetic(spec: Spec, function: &str) -> Spec {
    let spec = spec.named("fn", function);
    if matches!(function, "div" | "pow") { spec } else { spec.exact() }
}

pub(super) fn two_inputs(op: &str, dtype: DType, [a, b]: [&[usize]; 2], output: DType) -> Spec {
    let spec = Spec::new(op).input("a", dtype, a, NORMAL).input("b", dtype, b, NORMAL);
    let spec = spec.output("y", output, &broadcast_shape(a, b));
    if a == b { spec } else { spec.tag_shape("by", b) }
}

pub fn binary(function: &str, dtype: DType, a: &[usize], b: &[usize]) -> Spec {
    let spec = arithmetic(two_inputs("binary", dtype, [a, b], dtype), function);
    if function == "pow" { spec.holding("a", POSITIVE) } else { spec }
}

pub(super) fn scalar(function: &str, dtype: DType, shape: &[usize]) -> Spec {
    let spec = Spec::new("scalar").output("y", dtype, shape);
    if dtype.is_float() {
        arithmetic(spec.input("x", dtype, shape, POSITIVE).param("value", 1.7371), function)
    } else {
        arithmetic(spec.input("x", dtype, shape, NORMAL).param("value", 201), function)
    }
}

pub fn swiglu(dtype: DType, shape: &[usize]) -> Spec {
    let spec = Spec::new("swiglu").input("gate", dtype, shape, Data::Random(3.0)).input("up", dtype, shape, NORMAL);
    spec.output("y", dtype, shape).spread(1e-6, 1.0)
}

pub(super) fn tanh_prime(dtype: DType, shape: &[usize]) -> Spec {
    let spec = Spec::new("tanh_prime").input("x", dtype, shape, NORMAL).input("upstream", dtype, shape, NORMAL);
    spec.output("y", dtype, shape).spread(1e-5, 0.5)
}

pub(super) fn add_tensor(dtype: DType, y: &[usize], b: &[usize], beta: f64) -> Spec {
    let old = if beta == 0.0 { Data::Floats(vec![f64::NAN]) } else { NORMAL };
    let spec = Spec::new("add_tensor").updated("y", dtype, y, old).input("b", dtype, b, NORMAL).tag_shape("by", b);
    spec.param("alpha", 0.7).named("beta", beta).spread(1e-6, 1.0)
}

fn counter(value: i64) -> Spec {
    Spec::new("counter").updated("counter", I32, &[1], Data::Integers(vec![value]))
}

/// Makes two inputs that broadcast to a square hold every pair of special values.
pub(super) fn on_special_pairs(spec: Spec, [a, b]: [&'static str; 2]) -> Spec {
    let (dtype, values) = (spec.operand(a).dtype, Data::Floats(SPECIAL.to_vec()));
    spec.input(a, dtype, &[SPECIAL.len(), 1], values.clone()).input(b, dtype, &[SPECIAL.len()], values).tag("special")
}

fn unary_cases(specs: &mut Vec<Spec>) {
    for (turn, &(function, _)) in UNARY.iter().enumerate() {
        specs.extend(FLOATS.map(|dtype| unary(function, dtype, RAGGED)));
        // At −inf these three are 0 · inf, which has no one answer.
        let length = SPECIAL.len() - usize::from(matches!(function, "silu" | "gelu" | "gelu_tanh"));
        for dtype in [F32, nth(&[F16, BF16], turn)] {
            specs.push(unary(function, dtype, &[length]).holding("x", Data::Floats(SPECIAL.to_vec())).tag("special"));
        }
    }
    for function in ["sin", "cos"] {
        specs.push(unary(function, F32, &[300]).holding("x", Data::Random(1e6)).tag("large"));
    }
}

fn binary_cases(specs: &mut Vec<Spec>) {
    for dtype in ALL {
        for function in binary_functions(dtype) {
            let plain = binary(function, dtype, RAGGED, RAGGED);
            specs.extend([plain.clone(), scalar(function, dtype, RAGGED), plain.without("a").named("a", 3)]);
        }
    }
    let square = &[SPECIAL.len(); 2];
    specs
        .extend(BINARY.iter().map(|(function, _)| on_special_pairs(binary(function, F32, square, square), ["a", "b"])));
    for dtype in INTEGERS {
        let ends = Data::Integers(vec![0, 1, -1, 2, i32::MIN.into(), i32::MAX.into(), i64::MIN, i64::MAX]);
        specs.push(binary("div", dtype, &[8, 1], &[8]).holding("a", ends.clone()).holding("b", ends).tag("extremes"));
    }
}

fn add_tensor_cases(specs: &mut Vec<Spec>) {
    specs.extend(FLOATS.map(|dtype| add_tensor(dtype, RAGGED, RAGGED, 0.0)));
    for beta in [0.0, -2.0] {
        specs
            .push(add_tensor(F32, RAGGED, RAGGED, beta).holding("b", Data::Floats(SPECIAL.to_vec())).named("alpha", 0));
    }
}

fn counter_cases(specs: &mut Vec<Spec>) {
    specs.push(counter(41).named("add", 1).replayed());
    specs.push(counter(41).named("set", -7).lay_all(Layout::Offset(1)).replayed());
}

fn draw_unary(draw: &mut Draw, _: &str) -> Spec {
    let spec = unary(draw.name(UNARY), draw.float(), &draw.shape(0));
    let spec = draw.with_any(spec, &["x"]);
    draw.maybe_in_place(spec, "y", &["x"])
}

/// Makes each input of an elementwise op hold any values, in a shape that broadcasts to `y`, or be `y` itself.
fn draw_inputs(draw: &mut Draw, mut spec: Spec, keys: &[&'static str]) -> Spec {
    for &key in keys {
        let (dtype, shape) = (spec.operand(key).dtype, draw.broadcast(&spec.operand("y").shape));
        spec = spec.input(key, dtype, &shape, NORMAL);
    }
    let spec = draw.with_any(spec, keys);
    draw.maybe_in_place(spec, "y", keys)
}

/// As [`draw_inputs`] for `a` and `b`, of which one may be a number.
pub(super) fn draw_operands(draw: &mut Draw, spec: Spec) -> Spec {
    if !draw.one_in(4) {
        return draw_inputs(draw, spec, &["a", "b"]);
    }
    let [number, tensor] = draw.pick(&[["a", "b"], ["b", "a"]]);
    let value = draw.number(spec.operand(number).dtype);
    draw_inputs(draw, spec.without(number).param(number, value), &[tensor])
}

fn draw_binary(draw: &mut Draw, _: &str) -> Spec {
    let (dtype, shape) = (draw.dtype(), draw.shape(0));
    let spec = binary(draw.pick(&binary_functions(dtype)), dtype, &shape, &shape);
    draw_operands(draw, spec)
}

fn draw_scalar(draw: &mut Draw, _: &str) -> Spec {
    let dtype = draw.dtype();
    let spec = scalar(draw.pick(&binary_functions(dtype)), dtype, &draw.shape(0)).param("value", draw.number(dtype));
    draw_inputs(draw, spec, &["x"])
}

fn draw_pairs(draw: &mut Draw, describe: fn(DType, &[usize]) -> Spec, keys: [&'static str; 2]) -> Spec {
    let spec = describe(draw.float(), &draw.shape(0));
    draw_inputs(draw, spec, &keys)
}

fn draw_add_tensor(draw: &mut Draw, _: &str) -> Spec {
    let shape = draw.shape(0);
    let spec = add_tensor(draw.float(), &shape, &draw.broadcast(&shape), draw.factor()).param("alpha", draw.factor());
    draw.with_any(spec, &["b", "y"])
}

fn draw_counter(draw: &mut Draw, _: &str) -> Spec {
    let spec = counter(draw.bits() as i64).param("add", draw.number(I32));
    if draw.one_in(2) { spec.param("set", draw.number(I32)) } else { spec }
}
