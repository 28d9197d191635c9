//! Random values, by Philox 4x32-10 of Salmon, Moraes, Dror and Shaw.

use std::f32::consts::FRAC_PI_2;

use super::exponential::repeatable_log;
use super::trigonometric::sin_of_turns;
use super::{Real, Word};

/// What the lowest of the 24 bits of a uniform value is worth.
const STEP: f32 = 1.0 / (1 << 24) as f32;

#[inline(always)]
pub(crate) fn philox<W: Word>(mut counter: [W; 4], mut key: [W; 2]) -> [W; 4] {
    for _ in 0..10 {
        let ([low_0, high_0], [low_2, high_2]) = (counter[0].times(0xd251_1f53u32), counter[2].times(0xcd9e_8d57u32));
        counter = [high_2 ^ counter[1] ^ key[0], low_2, high_0 ^ counter[3] ^ key[1], low_0];
        key = [key[0].plus(0x9e37_79b9u32), key[1].plus(0xbb67_ae85u32)];
    }
    counter
}

/// The two of a counter's words that the low bits of `place` choose from.
#[inline(always)]
fn pair<W: Word>(words: [W; 4], place: W) -> [W; 2] {
    [W::choose(place.has(2), words[2], words[0]), W::choose(place.has(2), words[3], words[1])]
}

/// The one of a counter's four values that the low bits of `place` name.
#[inline(always)]
pub(crate) fn uniform<R: Real>(words: [R::Word; 4], place: R::Word) -> R {
    let [first, second] = pair(words, place);
    R::of_unsigned(R::Word::choose(place.has(1), second, first).right(8u32)) * STEP
}

/// Likewise, by Box and Muller's method: the first word of a pair gives a radius, and the second an angle.
#[inline(always)]
pub(crate) fn normal<R: Real>(words: [R::Word; 4], place: R::Word) -> R {
    let [first, second] = pair(words, place);
    let radius = (repeatable_log(R::of_unsigned(first.right(8u32)).fma(STEP, STEP)) * -2.0).abs().sqrt();
    // An eighth of a turn on, the top two bits are the nearest quarter turn.
    let turned = second.plus(1u32 << 29);
    let angle = R::of_unsigned(turned.right(8u32) & 0x3f_ffff).fma(4.0 * STEP, -0.5) * FRAC_PI_2;
    radius * sin_of_turns(turned.right(30u32).plus(place & 1 ^ 1), angle)
}
