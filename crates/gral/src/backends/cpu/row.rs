//! Arithmetic on a row of f32 values that an op has to itself.

use super::functions::{self, each};
use super::math::exp;
use super::simd::{Floats, LANES, multiversion};
use crate::Binary;

pub(super) fn add(values: &mut [f32], others: &[f32]) {
    functions::binary(Binary::Add, values, others);
}

pub(super) fn multiply(values: &mut [f32], others: &[f32]) {
    functions::binary(Binary::Mul, values, others);
}

multiversion! {
    /// Makes each value `(value − shift) · factor`.
    pub(super) fn rescale(values: &mut [f32], shift: f32, factor: f32) {
        each(values, |value| (value - shift) * factor);
    }
}

multiversion! {
    /// Makes each value `exp((value − shift) · factor)`.
    pub(super) fn exponentiate(values: &mut [f32], shift: f32, factor: f32) {
        each(values, #[inline(always)] |value| exp((value - shift) * factor));
    }
}

multiversion! {
    /// The sum of the values, or of their squares. Long rows go by halves, which keeps the error small.
    fn total(values: &[f32], squared: bool) -> f32 {
        if values.len() > 64 * LANES {
            let (left, right) = values.split_at((values.len() / 2).next_multiple_of(LANES));
            return total(left, squared) + total(right, squared);
        }
        let (vectors, rest) = values.as_chunks::<LANES>();
        let mut sums = V::zero();
        for vector in vectors {
            let vector = V::from_array(vector);
            sums = sums.add(if squared { vector.mul(vector) } else { vector });
        }
        sums.sum() + rest.iter().map(|&value| if squared { value * value } else { value }).sum::<f32>()
    }
}

pub(super) fn sum(values: &[f32]) -> f32 {
    total(values, false)
}

multiversion! {
    /// Adds each term to its sum, and carries what that loses to the next addition, as Kahan does. However many terms
    /// follow each other, the error stays that of a few.
    pub(super) fn add_compensated(sums: &mut [f32], carries: &mut [f32], terms: &[f32]) {
        for ((sum, carry), term) in sums.iter_mut().zip(carries).zip(terms) {
            let (old, term) = (*sum, term + *carry);
            *sum = old + term;
            *carry = if sum.is_finite() { term - (*sum - old) } else { 0.0 };
        }
    }
}

/// The factor that gives the values a root mean square of 1.
pub(super) fn inverse_rms(values: &[f32], eps: f32) -> f32 {
    (total(values, true) / values.len() as f32 + eps).sqrt().recip()
}

multiversion! {
    /// The greatest value that is not NaN, or −inf.
    pub(super) fn peak(values: &[f32]) -> f32 {
        let higher = |peak: f32, value: f32| if value > peak { value } else { peak };
        let (vectors, rest) = values.as_chunks::<LANES>();
        let mut peaks = [f32::NEG_INFINITY; LANES];
        for vector in vectors {
            functions::zip(&mut peaks, vector, higher);
        }
        functions::zip(&mut peaks, rest, higher);
        for half in [8, 4, 2, 1] {
            let (kept, others) = peaks.split_at_mut(half);
            functions::zip(kept, others, higher);
        }
        peaks[0]
    }
}

/// What to take off before exponentiating values with this [`peak`]. Values that are all −inf then give zeros.
#[inline(always)]
pub(super) fn shift_for(peak: f32) -> f32 {
    if peak == f32::NEG_INFINITY { 0.0 } else { peak }
}

/// What to divide exponentials with this sum by. Zeros then stay zeros.
#[inline(always)]
pub(super) fn divisor_for(sum: f32) -> f32 {
    if sum == 0.0 { 1.0 } else { sum }
}
