//! Exponentials, logarithms, powers and the hyperbolic functions.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{Real, SIGN, Word, copysign, polynomial};

/// What the f32 constants leave of the exact ones.
const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;
const LOG2_E_REST: f32 = (std::f64::consts::LOG2_E - LOG2_E as f64) as f32;

/// 2ᵗ · eʳ, for an r that is only the rounding error of t. Where 2ᵗ is 0 or infinite, r may be anything.
#[inline(always)]
fn corrected_exp2<R: Real>(t: R, r: R) -> R {
    let power = t.fast_exp2();
    R::select(t.abs().less(128.0), power.fma(r, power), power)
}

/// x as t · ln 2 + r.
#[inline(always)]
fn to_base_two<R: Real>(x: R) -> (R, R) {
    let t = x * LOG2_E;
    (t, t.fma(-LN_2_REST, t.fma(-LN_2, x)))
}

#[inline(always)]
pub(super) fn exp<R: Real>(x: R) -> R {
    let (t, r) = to_base_two(x);
    corrected_exp2(t, r)
}

#[inline(always)]
pub(super) fn expm1<R: Real>(x: R) -> R {
    const TAYLOR: [f32; 11] = {
        let (mut coefficients, mut factorial, mut n) = ([0.0; 11], 1.0f64, 0);
        while n < coefficients.len() {
            factorial *= (n + 1) as f64;
            coefficients[n] = (1.0 / factorial) as f32;
            n += 1;
        }
        coefficients
    };
    R::select(x.abs().less(1.0), x * polynomial(x, TAYLOR), exp(x) - 1.0)
}

/// The k and f for which a positive, finite x is 2ᵏ · (1 + f), with 1 + f between √½ and √2.
#[inline(always)]
fn split<R: Real>(x: R) -> (R, R) {
    const FRACTION: u32 = (1 << 23) - 1;
    const LEAST: u32 = FRAC_1_SQRT_2.to_bits();
    let is_subnormal = x.less(f32::MIN_POSITIVE);
    let bits = R::select(is_subnormal, x * 8_388_608.0, x).bits().plus(1f32.to_bits() - LEAST);
    // In the low bits of 2²³, the exponent becomes a float with no conversion.
    let biased = R::of_bits(bits.right(23u32) | 8_388_608f32.to_bits());
    let k = biased - R::select(is_subnormal, 8_388_608.0 + 150.0, 8_388_608.0 + 127.0);
    (k, R::of_bits((bits & FRACTION).plus(LEAST)) - 1.0)
}

/// log(1 + f), which is 2 atanh s for s = f / (2 + f). Since 2s = f − s · f, an error in s hardly shows.
#[inline(always)]
fn log_near_one<R: Real>(f: R, s: R) -> R {
    let square = s * s;
    s.fma(square.fma(polynomial(square, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]), -f), f)
}

/// `value` if x is positive and finite, and else the logarithm of x to any base.
#[inline(always)]
fn or_log_limit<R: Real>(x: R, value: R) -> R {
    let limit = R::select(x.equals(0.0), f32::NEG_INFINITY, f32::NAN);
    R::select(R::from(0.0).less(x), R::select(x.less(f32::INFINITY), value, x), limit)
}

#[inline(always)]
pub(super) fn log<R: Real>(x: R) -> R {
    let (k, f) = split(x);
    or_log_limit(x, k.fma(LN_2, log_near_one(f, f * (f + 2.0).fast_reciprocal())))
}

/// The logarithm of a positive, finite x, with the same bits on every backend.
#[inline(always)]
pub(super) fn repeatable_log<R: Real>(x: R) -> R {
    let (k, f) = split(x);
    k.fma(LN_2, log_near_one(f, f / (f + 2.0)))
}

#[inline(always)]
pub(super) fn log2<R: Real>(x: R) -> R {
    let (k, f) = split(x);
    or_log_limit(x, log_near_one(f, f * (f + 2.0).fast_reciprocal()).fma(LOG2_E, k))
}

/// The logarithm of 1 + x as it rounds, plus what the rounding lost times the slope.
#[inline(always)]
pub(super) fn log1p<R: Real>(x: R) -> R {
    let sum = x + 1.0;
    let value = or_log_limit(sum, (x - (sum - 1.0)).fma(sum.fast_reciprocal(), log(sum)));
    R::select(sum.equals(1.0), x, value)
}

/// The logarithm to base 2 of a positive, finite x, as the sum of two floats, since a power multiplies its error.
#[inline(always)]
fn long_log2<R: Real>(x: R) -> (R, R) {
    const FACTOR: f32 = 2.0 * LOG2_E;
    let (k, f) = split(x);
    let inverse = (f + 2.0).fast_reciprocal();
    let s = f * inverse;
    let (square, s_rest) = (s * s, s.fma(-f, s.fma(-2.0, f)) * inverse);
    let series = polynomial(square, [1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0]);
    let tail = (s * square).fma(series, s_rest.fma(square, s_rest));
    let head = s * FACTOR;
    let head_rest = tail.fma(FACTOR, s.fma(2.0 * LOG2_E_REST, s.fma(FACTOR, -head)));
    let sum = k + head;
    let sum_rest = k - sum + head + head_rest;
    let high = sum + sum_rest;
    (high, sum - high + sum_rest)
}

#[inline(always)]
pub(super) fn pow<R: Real>(base: R, exponent: R) -> R {
    let size = base.abs();
    let (high, low) = long_log2(size);
    let t = exponent * or_log_limit(size, high);
    let value = corrected_exp2(t, exponent.fma(low, exponent.fma(high, -t)) * LN_2);
    let (half, is_whole) = (exponent * 0.5, exponent.rint().equals(exponent));
    let value = R::select(base.bits().has(SIGN) & is_whole & !half.rint().equals(half), -value, value);
    let value = R::select(base.less(0.0) & size.less(f32::INFINITY) & !is_whole, f32::NAN, value);
    let is_one = exponent.equals(0.0) | base.equals(1.0) | size.equals(1.0) & exponent.abs().equals(f32::INFINITY);
    R::select(is_one, 1.0, value)
}

/// e^|x| / 2, which is finite for longer than e^|x|, and e^−|x| / 2.
#[inline(always)]
fn halves<R: Real>(x: R) -> (R, R) {
    let (t, r) = to_base_two(x.abs());
    let large = corrected_exp2(t - 1.0, r);
    (large, large.fast_reciprocal() * 0.25)
}

#[inline(always)]
pub(super) fn sinh<R: Real>(x: R) -> R {
    let (large, small) = halves(x);
    let near = x * polynomial(x * x, [1.0, 1.0 / 6.0, 1.0 / 120.0, 1.0 / 5040.0, 1.0 / 362_880.0, 1.0 / 39_916_800.0]);
    R::select(x.abs().less(1.0), near, copysign(large - small, x))
}

#[inline(always)]
pub(super) fn cosh<R: Real>(x: R) -> R {
    let (large, small) = halves(x);
    large + small
}

/// Below 0.6 it is a minimax fit of tanh(x) / x in x². Above, the error of the exponential's argument fades with its weight.
#[inline(always)]
pub(super) fn tanh<R: Real>(x: R) -> R {
    let near = x * polynomial(x * x, [1.0, -0.333_326_22, 0.133_135_2, -0.052_231_092, 0.015_640_462]);
    let far = ((x.abs() * (2.0 * LOG2_E)).fast_exp2() + 1.0).fast_reciprocal().fma(-2.0, 1.0);
    R::select(x.abs().less(0.6), near, copysign(far, x))
}

/// log1p(`small`), or from 2²⁶ on, where that equals it and may overflow, log(2 · size).
#[inline(always)]
fn inverse_hyperbolic<R: Real>(size: R, small: R) -> R {
    let is_small = size.less(67_108_864.0);
    log1p(R::select(is_small, small, size)) + R::select(is_small, 0.0, LN_2)
}

#[inline(always)]
pub(super) fn asinh<R: Real>(x: R) -> R {
    let size = x.abs();
    copysign(inverse_hyperbolic(size, size.fma(size * (x.fma(x, 1.0).sqrt() + 1.0).fast_reciprocal(), size)), x)
}

#[inline(always)]
pub(super) fn acosh<R: Real>(x: R) -> R {
    let excess = x - 1.0;
    R::select(x.less(1.0), f32::NAN, inverse_hyperbolic(x, excess + excess.fma(excess, excess + excess).sqrt()))
}

#[inline(always)]
pub(super) fn atanh<R: Real>(x: R) -> R {
    let size = x.abs();
    copysign(log1p((size + size) / (-size + 1.0)) * 0.5, x)
}
