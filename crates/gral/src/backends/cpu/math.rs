//! Functions of one f32 with no branch or call in them, so that a loop over them is vectorized.
//!
//! They pass NaN on, and use no fused product, so every instruction set gives the same bits.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

/// Coefficients are in rising order.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut value = coefficients[N - 1];
    for i in (0..N - 1).rev() {
        value = value * x + coefficients[i];
    }
    value
}

/// The n and p for which eˣ = 2ⁿ · (1 + p), with |p| below a half. |x| is at most a few hundred.
#[inline(always)]
fn split_exp(x: f32) -> (i32, f32) {
    // Adding this rounds to an integer, which is then in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // The high part is short enough for its product with n to be exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let rounded = x * LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * LN_2_HIGH - n * LN_2_LOW;
    let series = polynomial(r, [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    (rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, r + r * r * series)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if x > limit { limit } else { x }
}

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Computing a result that underflows is slow on some processors, and masks are full of −inf.
    let vanishes = x < -104.0;
    let (n, p) = split_exp(if vanishes { 0.0 } else { at_most(x, 89.0) });
    // Two factors reach the subnormals and infinity.
    let value = (1.0 + p) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1));
    if vanishes { 0.0 } else { value }
}

/// eˣ − 1, for x up to 88.
#[inline(always)]
pub(super) fn exp_m1(x: f32) -> f32 {
    let (n, p) = split_exp(-at_most(-x, 20.0));
    let power = power_of_two(n);
    power * p + (power - 1.0)
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let grown = exp_m1(2.0 * at_most(x.abs(), 10.0));
    (grown / (grown + 2.0)).copysign(x)
}

/// 1 − tanh(x)², without the cancellation.
#[inline(always)]
pub(super) fn tanh_slope(x: f32) -> f32 {
    let small = exp(-2.0 * x.abs());
    4.0 * small / ((1.0 + small) * (1.0 + small))
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub(super) fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

/// 1 − erf(x), for x ≥ 0. The polynomial is a Chebyshev interpolant for x up to 10.2, past which the result is 0.
#[inline(always)]
fn erfc(x: f32) -> f32 {
    let t = 2.0 / (2.0 + x);
    let fit = [
        0.282_056,
        0.283_050_72,
        0.236_789_23,
        0.235_352_59,
        -0.129_949_36,
        0.486_002_03,
        -0.754_415,
        0.496_798_72,
        -0.153_920_56,
        0.018_235_64,
    ];
    exp(-x * x) * t * polynomial(t, fit)
}

/// Below 1 it is a Chebyshev interpolant of erf(x) / x in x².
#[inline(always)]
pub(super) fn erf(x: f32) -> f32 {
    let fit =
        [FRAC_2_SQRT_PI, -0.376_126_26, 0.112_835_94, -0.026_854_211, 0.005_189_087, -0.000_801_686_4, 7.875_875e-5];
    let (near, far) = (x * polynomial(x * x, fit), (1.0 - erfc(x.abs())).copysign(x));
    if x.abs() < 1.0 { near } else { far }
}

#[inline(always)]
pub(super) fn gelu(x: f32) -> f32 {
    let tail = 0.5 * erfc(x.abs() * FRAC_1_SQRT_2);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// By (1 + tanh z) / 2 = sigmoid(2z).
#[inline(always)]
pub(super) fn gelu_tanh(x: f32) -> f32 {
    x * sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044_715 * x * x * x))
}

#[inline(always)]
pub(super) fn relu(x: f32) -> f32 {
    if x <= 0.0 { 0.0 } else { x }
}

#[inline(always)]
pub(super) fn maximum(a: f32, b: f32) -> f32 {
    if (a > b) | a.is_nan() { a } else { b }
}

#[inline(always)]
pub(super) fn minimum(a: f32, b: f32) -> f32 {
    if (a < b) | a.is_nan() { a } else { b }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a function on a sweep of both signs and all exponents, to `ulps` units in the last place.
    fn check(name: &str, function: fn(f32) -> f32, exact: fn(f64) -> f64, ulps: f64) {
        assert!(function(f32::NAN).is_nan(), "{name}(NaN)");
        for x in (0..f32::INFINITY.to_bits()).step_by(40_009).map(f32::from_bits).flat_map(|x| [x, -x]) {
            let (got, want) = (function(x), exact(x.into()));
            let allowed = ulps * f64::from(f32::EPSILON) * want.abs().max(f32::MIN_POSITIVE.into());
            assert!(got == want as f32 || (f64::from(got) - want).abs() <= allowed, "{name}({x}) = {got}, not {want}");
        }
    }

    /// By the series whose terms are all positive.
    fn exact_erf(x: f64) -> f64 {
        let x = x.clamp(-6.0, 6.0);
        let terms = (1..200).scan(x, |term, n| {
            *term *= 2.0 * x * x / f64::from(2 * n + 1);
            Some(*term)
        });
        (x + terms.sum::<f64>()) * (-x * x).exp() * std::f64::consts::FRAC_2_SQRT_PI
    }

    #[test]
    fn functions_are_within_a_few_units_in_the_last_place() {
        check("exp", exp, f64::exp, 1.5);
        check("exp_m1", |x| exp_m1(-x.abs()), |x| (-x.abs()).exp_m1(), 1.5);
        check("tanh", tanh, f64::tanh, 3.0);
        check("tanh_slope", tanh_slope, |x| x.cosh().powi(-2), 4.0);
        check("sigmoid", sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 3.0);
        check("erf", erf, exact_erf, 3.0);
    }

    #[test]
    fn infinities_give_the_limits() {
        let limits = |function: fn(f32) -> f32| [f32::NEG_INFINITY, f32::INFINITY].map(function);
        assert_eq!(limits(exp), [0.0, f32::INFINITY]);
        assert_eq!(limits(tanh), [-1.0, 1.0]);
        assert_eq!(limits(erf), [-1.0, 1.0]);
        assert_eq!(limits(sigmoid), [0.0, 1.0]);
        assert_eq!(limits(tanh_slope), [0.0, 0.0]);
    }
}
