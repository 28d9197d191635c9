//! The float functions of fused expressions, written once for every backend.
//!
//! Each is a formula with no branch, over the operations of [`Real`] and [`Word`]. So the CPU vectorizes it, a GPU's code
//! generator records it, and the backends differ only in the two operations that are approximate.
//!
//! Every function is inlined, so that the CPU compiles it for each instruction set.

mod activation;
mod exponential;
mod number;
pub(crate) mod random;
mod trigonometric;

use std::f32::consts::LOG10_E;

use self::activation::*;
use self::exponential::*;
pub(crate) use self::number::{Real, Word};
use self::trigonometric::*;
use crate::operator::Operator;

const SIGN: u32 = 1 << 31;

/// What is done with a formula, whose type differs from one operator to the next.
pub(crate) trait Evaluator<R> {
    type Output;

    fn evaluate<const N: usize>(self, formula: impl Fn([R; N]) -> R) -> Self::Output;
}

/// Hands on the formula of an operator that makes a float of floats.
#[inline(always)]
pub(crate) fn with_formula<R: Real, E: Evaluator<R>>(operator: Operator, evaluator: E) -> E::Output {
    macro_rules! formulas {
        ($($name:ident($($argument:ident),*) => $formula:expr,)*) => {
            match operator {
                $(Operator::$name => evaluator.evaluate(#[inline(always)] |[$($argument),*]| $formula),)*
                _ => unreachable!("{operator:?} does not make a float of floats"),
            }
        };
    }
    formulas! {
        Add(a, b) => a + b,
        Sub(a, b) => a - b,
        Mul(a, b) => a * b,
        Div(a, b) => a / b,
        Rem(a, b) => a.fmod(b),
        Modulo(a, b) => modulo(a, b),
        Neg(x) => -x,
        Abs(x) => x.abs(),
        Sign(x) => R::select(x.less(0.0), -1.0, R::select(x.equals(0.0) | is_nan(x), x.abs(), 1.0)),
        Square(x) => x * x,
        Maximum(a, b) => maximum(a, b),
        Minimum(a, b) => minimum(a, b),
        Clamp(x, low, high) => minimum(maximum(x, low), high),
        Relu(x) => relu(x),
        MulAdd(x, factor, addend) => x.fma(factor, addend),
        Copysign(x, sign) => copysign(x, sign),
        Reciprocal(x) => R::from(1.0) / x,
        Sqrt(x) => x.sqrt(),
        Rsqrt(x) => x.sqrt().fast_reciprocal(),
        Floor(x) => x.floor(),
        Ceil(x) => -(-x).floor(),
        Trunc(x) => x.trunc(),
        Round(x) => x.rint(),
        // A half itself would carry the float just below it up to 1.
        RoundAway(x) => copysign((x.abs() + 0.5f32.next_down()).trunc(), x),
        Exp(x) => exp(x),
        Exp2(x) => x.fast_exp2(),
        Expm1(x) => expm1(x),
        Log(x) => log(x),
        Log2(x) => log2(x),
        Log10(x) => log(x) * LOG10_E,
        Log1p(x) => log1p(x),
        Pow(base, exponent) => pow(base, exponent),
        Sin(x) => sin(x),
        Cos(x) => cos(x),
        Tan(x) => tan(x),
        Asin(x) => asin(x),
        Acos(x) => acos(x),
        Atan(x) => atan(x),
        Atan2(y, x) => atan2(y, x),
        Sinh(x) => sinh(x),
        Cosh(x) => cosh(x),
        Tanh(x) => tanh(x),
        Asinh(x) => asinh(x),
        Acosh(x) => acosh(x),
        Atanh(x) => atanh(x),
        Erf(x) => erf(x),
        Sigmoid(x) => sigmoid(x),
        Silu(x) => x * sigmoid(x),
        Gelu(x) => gelu(x),
        GeluTanh(x) => gelu_tanh(x),
        Elu(x, alpha) => R::select(x.at_most(0.0), alpha * expm1(x), x),
        Softplus(x) => relu(x) + log1p(exp(-x.abs())),
        TanhSlope(x) => tanh_slope(x),
    }
}

/// Coefficients are in rising order.
#[inline(always)]
pub(crate) fn polynomial<R: Real, const N: usize>(x: R, coefficients: [f32; N]) -> R {
    let mut value = R::from(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        value = value.fma(x, coefficients[i]);
    }
    value
}

#[inline(always)]
fn is_nan<R: Real>(x: R) -> R::Mask {
    !x.equals(x)
}

#[inline(always)]
fn copysign<R: Real>(x: R, sign: R) -> R {
    R::of_bits(x.bits() & !SIGN | sign.bits() & SIGN)
}

/// `x`, negated where the top bit of `sign` is set.
#[inline(always)]
fn flipped<R: Real>(x: R, sign: R::Word) -> R {
    R::of_bits(x.bits() ^ sign & SIGN)
}

#[inline(always)]
fn maximum<R: Real>(a: R, b: R) -> R {
    R::select(b.less(a) | is_nan(a), a, b)
}

#[inline(always)]
fn minimum<R: Real>(a: R, b: R) -> R {
    R::select(a.less(b) | is_nan(a), a, b)
}

#[inline(always)]
fn relu<R: Real>(x: R) -> R {
    R::select(x.at_most(0.0), 0.0, x)
}

#[inline(always)]
fn modulo<R: Real>(a: R, b: R) -> R {
    let rest = a.fmod(b);
    R::select((rest.bits() ^ b.bits()).has(SIGN), R::select(rest.equals(0.0), -rest, rest + b), rest)
}
