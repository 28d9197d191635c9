//! The elementwise functions, applied in place to a buffer.

use super::math::{erf, exp, exp_m1, gelu, gelu_tanh, maximum, minimum, relu, sigmoid, silu, tanh, tanh_slope};
use super::simd::multiversion;
use crate::{Activation, Binary, Unary};

#[inline(always)]
pub(super) fn each<T: Copy>(values: &mut [T], function: impl Fn(T) -> T) {
    for value in values {
        *value = function(*value);
    }
}

#[inline(always)]
pub(super) fn zip<T: Copy>(values: &mut [T], others: &[T], function: impl Fn(T, T) -> T) {
    for (value, &other) in values.iter_mut().zip(others) {
        *value = function(*value, other);
    }
}

multiversion! {
    pub(super) fn unary(function: Unary, x: &mut [f32]) {
        match function {
            Unary::Exp => each(x, exp),
            Unary::Log => each(x, f32::ln),
            Unary::Sqrt => each(x, f32::sqrt),
            Unary::Rsqrt => each(x, |x| x.sqrt().recip()),
            Unary::Sin => each(x, f32::sin),
            Unary::Cos => each(x, f32::cos),
            Unary::Tanh => each(x, tanh),
            Unary::Abs => each(x, f32::abs),
            Unary::Neg => each(x, |x| -x),
            Unary::Reciprocal => each(x, f32::recip),
            Unary::Square => each(x, |x| x * x),
            Unary::Sign => each(x, |x| if x.abs() > 0.0 { 1f32.copysign(x) } else { x.abs() }),
            Unary::Floor => each(x, f32::floor),
            Unary::Ceil => each(x, f32::ceil),
            Unary::Round => each(x, f32::round_ties_even),
            Unary::Erf => each(x, erf),
            Unary::Silu => each(x, silu),
            Unary::Gelu => each(x, gelu),
            Unary::GeluTanh => each(x, gelu_tanh),
        }
    }
}

multiversion! {
    pub(super) fn binary(function: Binary, a: &mut [f32], b: &[f32]) {
        match function {
            Binary::Add => zip(a, b, |a, b| a + b),
            Binary::Sub => zip(a, b, |a, b| a - b),
            Binary::Mul => zip(a, b, |a, b| a * b),
            Binary::Div => zip(a, b, |a, b| a / b),
            Binary::Pow => zip(a, b, f32::powf),
            Binary::Maximum => zip(a, b, maximum),
            Binary::Minimum => zip(a, b, minimum),
            Binary::Swiglu => zip(a, b, #[inline(always)] |a, b| silu(a) * b),
            Binary::TanhPrime => zip(a, b, #[inline(always)] |a, b| tanh_slope(a) * b),
        }
    }
}

/// Narrower integers wrap when the result is written.
pub(super) fn integer_binary(function: Binary, a: &mut [i64], b: &[i64]) {
    match function {
        Binary::Add => zip(a, b, i64::wrapping_add),
        Binary::Sub => zip(a, b, i64::wrapping_sub),
        Binary::Mul => zip(a, b, i64::wrapping_mul),
        Binary::Div => zip(a, b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
        Binary::Maximum => zip(a, b, i64::max),
        Binary::Minimum => zip(a, b, i64::min),
        Binary::Pow | Binary::Swiglu | Binary::TanhPrime => unreachable!("{function:?} takes only floats"),
    }
}

multiversion! {
    pub(super) fn activation(function: Activation, x: &mut [f32]) {
        match function {
            Activation::Sigmoid => each(x, sigmoid),
            Activation::Relu => each(x, relu),
            Activation::Tanh => unary(Unary::Tanh, x),
            Activation::ClippedRelu(ceiling) => each(x, |x| minimum(relu(x), ceiling)),
            Activation::Elu(alpha) => each(x, #[inline(always)] |x| if x > 0.0 { x } else { alpha * exp_m1(x) }),
        }
    }
}

/// Turns the gradient of `y` into that of `x`.
pub(super) fn activation_backward(function: Activation, dy: &mut [f32], x: &[f32], y: &[f32]) {
    match function {
        Activation::Sigmoid => zip(dy, y, |dy, y| dy * y * (1.0 - y)),
        Activation::Relu => zip(dy, x, |dy, x| if x > 0.0 { dy } else { 0.0 }),
        Activation::Tanh => zip(dy, y, |dy, y| dy * (1.0 - y * y)),
        Activation::ClippedRelu(ceiling) => zip(dy, x, |dy, x| if x > 0.0 && x < ceiling { dy } else { 0.0 }),
        Activation::Elu(alpha) => {
            for ((dy, &x), &y) in dy.iter_mut().zip(x).zip(y) {
                *dy *= if x > 0.0 { 1.0 } else { y + alpha };
            }
        }
    }
}
