//! The circular functions and their inverses.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use super::{Real, SIGN, Word, copysign, flipped, is_nan, polynomial};

/// What the f32 leaves of π / 2.
const FRAC_PI_2_REST: f32 = (std::f64::consts::FRAC_PI_2 - FRAC_PI_2 as f64) as f32;

/// The bits of 2 / π, from 32 places before the point.
const TWO_OVER_PI: [u32; 8] =
    [0, 0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041, 0xfe51_63ab];

/// Word `word + skip` of [`TWO_OVER_PI`], for a `word` up to 4.
#[inline(always)]
fn table_word<W: Word>(word: W, skip: usize) -> W {
    let pair = W::choose(word.has(1), TWO_OVER_PI[skip + 1], TWO_OVER_PI[skip]);
    let next_pair = W::choose(word.has(1), TWO_OVER_PI[skip + 3], TWO_OVER_PI[skip + 2]);
    W::choose(word.has(4), TWO_OVER_PI[skip + 4], W::choose(word.has(2), next_pair, pair))
}

/// The high word of two that are shifted left together, by less than 32.
#[inline(always)]
fn funnel<W: Word>(high: W, low: W, count: W) -> W {
    high.left(count) | low.right(1u32).right(count ^ 31)
}

/// |x| as a number of quarter turns, of which two bits count, and an angle within ±π / 4. By Payne and Hanek's method:
/// of 2 / π, only the 96 bits matter that the exponent brings near the point.
#[inline(always)]
fn reduce<R: Real>(x: R) -> (R::Word, R) {
    const WORD: f32 = 1.0 / 4_294_967_296.0;
    let bits = x.abs().bits();
    let (digits, start) = (bits & 0x7f_ffff | 0x80_0000, bits.right(23u32).minus(120u32));
    let (word, count) = (start.right(5u32), start & 31);
    let words = [table_word(word, 0), table_word(word, 1), table_word(word, 2), table_word(word, 3)];
    let [top, _] = digits.times(funnel(words[0], words[1], count));
    let [middle, middle_carry] = digits.times(funnel(words[1], words[2], count));
    let [_, bottom_carry] = digits.times(funnel(words[2], words[3], count));
    let low = middle.plus(bottom_carry);
    let high = top.plus(middle_carry).plus(R::Word::choose(low.below(middle), 1u32, 0u32));

    // The top two bits count quarter turns, and the rest is a signed fraction of one.
    let fraction = high.left(2u32) | low.right(30u32);
    let negative = R::Word::choose(fraction.has(SIGN), u32::MAX, 0u32);
    let (coarse, fine) = (R::of_unsigned(fraction ^ negative), R::of_unsigned(low.left(2u32) ^ negative));
    let size = coarse.fma(FRAC_PI_2 * WORD, fine.fma(FRAC_PI_2 * WORD * WORD, coarse * (FRAC_PI_2_REST * WORD)));
    let is_small = x.abs().less(FRAC_PI_4);
    let angle = R::select(x.abs().less(f32::INFINITY), flipped(size, negative), f32::NAN);
    (R::Word::choose(is_small, 0u32, high.plus(1u32 << 29).right(30u32)), R::select(is_small, x.abs(), angle))
}

/// By Taylor's series, within ±π / 4.
#[inline(always)]
fn sin_cos_near_zero<R: Real>(angle: R) -> (R, R) {
    let square = angle * angle;
    let sin = polynomial(square, [-1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0]);
    let cos = polynomial(square, [1.0, -0.5, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0, -1.0 / 3_628_800.0]);
    ((angle * square).fma(sin, angle), cos)
}

/// The sine of some quarter turns and an angle within ±π / 4.
#[inline(always)]
pub(super) fn sin_of_turns<R: Real>(quarters: R::Word, angle: R) -> R {
    let (sin, cos) = sin_cos_near_zero(angle);
    flipped(R::select(quarters.has(1), cos, sin), quarters.left(30u32))
}

#[inline(always)]
pub(super) fn sin<R: Real>(x: R) -> R {
    let (quarters, angle) = reduce(x);
    flipped(sin_of_turns(quarters, angle), x.bits())
}

#[inline(always)]
pub(super) fn cos<R: Real>(x: R) -> R {
    let (quarters, angle) = reduce(x);
    sin_of_turns(quarters.plus(1u32), angle)
}

#[inline(always)]
pub(super) fn tan<R: Real>(x: R) -> R {
    let (quarters, angle) = reduce(x);
    let ((sin, cos), is_odd) = (sin_cos_near_zero(angle), quarters.has(1));
    flipped(R::select(is_odd, -cos, sin) / R::select(is_odd, sin, cos), x.bits())
}

/// Whether |x| is up to a half. If so, also asin |x|, and if not, half of acos |x|. The polynomial is a minimax fit.
#[inline(always)]
fn asin_part<R: Real>(x: R) -> (R::Mask, R) {
    let is_near = x.abs().at_most(0.5);
    let square = R::select(is_near, x * x, x.abs().fma(-0.5, 0.5));
    let root = R::select(is_near, x.abs(), square.sqrt());
    let fit = [0.166_667_54, 0.074_952_416, 0.045_477_096, 0.024_147_611, 0.042_218_547];
    (is_near, (root * square).fma(polynomial(square, fit), root))
}

#[inline(always)]
pub(super) fn asin<R: Real>(x: R) -> R {
    let (is_near, part) = asin_part(x);
    copysign(R::select(is_near, part, part.fma(-2.0, FRAC_PI_2_REST) + FRAC_PI_2), x)
}

#[inline(always)]
pub(super) fn acos<R: Real>(x: R) -> R {
    let (is_near, part) = asin_part(x);
    let far = R::select(x.less(0.0), part.fma(-2.0, PI), part + part);
    R::select(is_near, -copysign(part, x) + FRAC_PI_2, far)
}

/// The inverse tangent of a ratio from 0 to 1, by a minimax fit, or that of its reciprocal.
#[inline(always)]
fn atan_part<R: Real>(ratio: R, is_inverted: R::Mask) -> R {
    let fit = [
        -0.333_331_67,
        0.199_941_37,
        -0.142_142_06,
        0.106_789_29,
        -0.075_805_53,
        0.043_553_24,
        -0.016_580_997,
        0.002_974_543_3,
    ];
    let square = ratio * ratio;
    let angle = (ratio * square).fma(polynomial(square, fit), ratio);
    R::select(is_inverted, -angle + FRAC_PI_2, angle)
}

#[inline(always)]
pub(super) fn atan<R: Real>(x: R) -> R {
    let is_steep = R::from(1.0).less(x.abs());
    copysign(atan_part(R::select(is_steep, x.abs().fast_reciprocal(), x.abs()), is_steep), x)
}

#[inline(always)]
pub(super) fn atan2<R: Real>(y: R, x: R) -> R {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = run.less(rise);
    let ratio = R::select(is_steep, run, rise) / R::select(is_steep, rise, run);
    // Two zeros lie along the axis, and two infinities along the diagonal.
    let ratio = R::select(is_nan(ratio) & rise.equals(run), R::select(run.equals(0.0), 0.0, 1.0), ratio);
    let angle = atan_part(ratio, is_steep);
    copysign(R::select(x.bits().has(SIGN), -angle + PI, angle), y)
}
