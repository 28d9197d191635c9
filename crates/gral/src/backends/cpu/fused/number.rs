//! The operations of the shared formulas, on the processor's own numbers.

use std::f32::consts::LN_2;

use crate::backends::formulas::{Real, Word, polynomial};

macro_rules! inlined {
    ($(fn $name:ident($($parameters:tt)*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $output $body
    )*};
}

impl Real for f32 {
    type Mask = bool;
    type Word = u32;

    inlined! {
        fn select(mask: bool, then: impl Into<f32>, otherwise: impl Into<f32>) -> f32 {
            std::hint::select_unpredictable(mask, then.into(), otherwise.into())
        }
        fn less(self, other: impl Into<f32>) -> bool { self < other.into() }
        fn at_most(self, other: impl Into<f32>) -> bool { self <= other.into() }
        fn equals(self, other: impl Into<f32>) -> bool { self == other.into() }
        fn fma(self, factor: impl Into<f32>, addend: impl Into<f32>) -> f32 { self.mul_add(factor.into(), addend.into()) }
        fn abs(self) -> f32 { self.abs() }
        fn sqrt(self) -> f32 { self.sqrt() }
        fn floor(self) -> f32 { self.floor() }
        fn trunc(self) -> f32 { self.trunc() }
        fn rint(self) -> f32 { self.round_ties_even() }
        fn fmod(self, divisor: f32) -> f32 { self % divisor }
        fn fast_exp2(self) -> f32 { exp2(self) }
        fn fast_reciprocal(self) -> f32 { self.recip() }
        fn bits(self) -> u32 { self.to_bits() }
        fn of_bits(bits: u32) -> f32 { f32::from_bits(bits) }
        fn of_unsigned(word: u32) -> f32 { word as f32 }
    }
}

impl Word for u32 {
    type Mask = bool;

    inlined! {
        fn choose(mask: bool, then: impl Into<u32>, otherwise: impl Into<u32>) -> u32 {
            std::hint::select_unpredictable(mask, then.into(), otherwise.into())
        }
        fn below(self, other: impl Into<u32>) -> bool { self < other.into() }
        fn has(self, bits: u32) -> bool { self & bits != 0 }
        fn plus(self, other: impl Into<u32>) -> u32 { self.wrapping_add(other.into()) }
        fn minus(self, other: impl Into<u32>) -> u32 { self.wrapping_sub(other.into()) }
        fn times(self, other: impl Into<u32>) -> [u32; 2] { self.carrying_mul(other.into(), 0).into() }
        fn left(self, count: impl Into<u32>) -> u32 { self.wrapping_shl(count.into()) }
        fn right(self, count: impl Into<u32>) -> u32 { self.wrapping_shr(count.into()) }
    }
}

/// The polynomial is a minimax fit within ±½. Like a GPU's, it gives 0 for a subnormal result, which would be slow.
#[inline(always)]
fn exp2(x: f32) -> f32 {
    // Adding this rounds to an integer, which is then in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let vanishes = x < -126.0;
    let x = f32::select(vanishes, 0.0, f32::select(x > 128.0, 128.0, x));
    let rounded = x + ROUNDER;
    let fit = [1.0, LN_2, 0.240_226_5, 0.055_503_28, 0.009_618_006, 0.001_340_028_4, 0.000_154_758_98];
    // Two factors reach infinity.
    let n = rounded.to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed();
    let [first, second] = [n >> 1, n.wrapping_sub(n >> 1)].map(|n| f32::from_bits((n.wrapping_add(127) as u32) << 23));
    f32::select(vanishes, 0.0, polynomial(x - (rounded - ROUNDER), fit) * first * second)
}
