//! The few operations that the formulas are made of. The CPU does them, and a GPU's code generator writes them down.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

/// An f32. Its arithmetic is IEEE's, with no product fused unasked.
pub(crate) trait Real:
    Copy
    + From<f32>
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f32, Output = Self>
    + Sub<f32, Output = Self>
    + Mul<f32, Output = Self>
{
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;
    type Word: Word<Mask = Self::Mask>;

    fn select(mask: Self::Mask, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self;
    fn less(self, other: impl Into<Self>) -> Self::Mask;
    fn at_most(self, other: impl Into<Self>) -> Self::Mask;
    fn equals(self, other: impl Into<Self>) -> Self::Mask;
    fn fma(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn trunc(self) -> Self;
    /// Rounds with ties to even.
    fn rint(self) -> Self;
    /// As C's `fmodf`.
    fn fmod(self, divisor: Self) -> Self;
    /// 2ˣ to 2 ulp. A subnormal result may be 0.
    fn fast_exp2(self) -> Self;
    /// 1 / x to 1 ulp, for x that is not subnormal. A subnormal result may be 0.
    fn fast_reciprocal(self) -> Self;
    fn bits(self) -> Self::Word;
    fn of_bits(bits: Self::Word) -> Self;
    /// The nearest f32 to an unsigned word.
    fn of_unsigned(word: Self::Word) -> Self;
}

/// A u32 that wraps.
pub(crate) trait Word:
    Copy
    + From<u32>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + BitAnd<u32, Output = Self>
    + BitOr<u32, Output = Self>
    + BitXor<u32, Output = Self>
{
    type Mask: Copy;

    fn choose(mask: Self::Mask, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self;
    fn below(self, other: impl Into<Self>) -> Self::Mask;
    /// Whether any of these bits is set.
    fn has(self, bits: u32) -> Self::Mask;
    fn plus(self, other: impl Into<Self>) -> Self;
    fn minus(self, other: impl Into<Self>) -> Self;
    /// The low and the high word of the product.
    fn times(self, other: impl Into<Self>) -> [Self; 2];
    /// Shifts by less than 32.
    fn left(self, count: impl Into<Self>) -> Self;
    /// Likewise, with zeros coming in.
    fn right(self, count: impl Into<Self>) -> Self;
}
