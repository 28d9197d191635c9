//! Exact values, each with a bound on how far a correct f32 computation of it may be off.
//!
//! A reference that is written in these numbers gets its tolerance from the data, by running error analysis.

use std::ops::{Add, Div, Mul, Sub};

use crate::case::Range;
use crate::element::Element;

/// The most that one rounding to f32 moves a number, as a share of it.
pub(crate) const ROUNDOFF: f64 = f32::EPSILON as f64 / 2.0;
/// What a result may lose by underflow.
const TINY: f64 = f32::MIN_POSITIVE as f64;
const HUGE: f64 = f32::MAX as f64;

/// The most roundings that may pile up in a sum along an axis, however long it is.
pub(crate) const SHALLOW: usize = 1024;
/// The same for products, windows and scattered sums, which may add up many terms one after another.
pub(crate) const DEEP: usize = 16_384;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounded {
    pub value: f64,
    /// Infinite where the manual leaves the result open, as after an intermediate value that may overflow.
    pub error: f64,
    /// Whether NaN is a permitted result too.
    pub or_nan: bool,
}

impl From<f64> for Bounded {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self { value, error: 0.0, or_nan: false }
    }
}

impl Bounded {
    /// The result of a library function: within 16 units in the last place, which is what OpenCL asks of the worst.
    pub fn function(value: f64) -> Self {
        Self::from(value).loosen(32.0 * ROUNDOFF * value.abs() + 4.0 * TINY)
    }

    /// Allows more error in a finite value.
    #[inline(always)]
    pub fn loosen(self, error: f64) -> Self {
        match error {
            _ if !self.value.is_finite() => self,
            _ if error.is_nan() => self.open_if(true),
            _ => Self { error: self.error + error, ..self },
        }
    }

    #[inline(always)]
    pub fn or_nan_if(self, condition: bool) -> Self {
        Self { or_nan: self.or_nan || condition, ..self }
    }

    #[inline(always)]
    pub fn open_if(self, condition: bool) -> Self {
        if condition { Self { error: f64::INFINITY, ..self } } else { self }
    }

    #[inline(always)]
    pub fn is_open(self) -> bool {
        self.error == f64::INFINITY
    }

    #[inline(always)]
    fn is_surely_nan(self) -> bool {
        self.value.is_nan() && !self.is_open()
    }

    #[inline(always)]
    fn has_unsure_sign(self) -> bool {
        self.error > 0.0 && self.value.abs() <= self.error
    }

    /// A value that may be rounded to a narrower type on the way.
    pub fn maybe_rounded(self, element: &Element) -> Self {
        let reach = self.value.abs() + self.error;
        let rounded = self.loosen(element.roundoff() * reach.max(element.least_normal));
        rounded.open_if(self.value.is_finite() && reach > element.most)
    }

    /// The f32 operation on `self` and `other` that gives `value`, into which their errors carry `carried`.
    #[inline(always)]
    fn step(self, other: Self, value: f64, carried: f64) -> Self {
        if self.is_surely_nan() || other.is_surely_nan() {
            return f64::NAN.into();
        }
        let (reach, result) = (value.abs() + carried, Self::from(value).or_nan_if(self.or_nan || other.or_nan));
        let result = result.loosen(if reach == 0.0 { 0.0 } else { carried + ROUNDOFF * reach + TINY });
        result.open_if(self.is_open() || other.is_open() || value.is_finite() && reach > HUGE)
    }

    /// A function whose slope is at most `slope`, and which adds no error to what `function` says of itself.
    pub fn map(self, slope: f64, function: impl Fn(f64) -> Self) -> Self {
        function(self.value).loosen(slope * self.error).or_nan_if(self.or_nan).open_if(self.is_open())
    }

    pub fn inverse_sqrt(self) -> Self {
        let value = self.value.sqrt().recip();
        let carried = (self.value - self.error).sqrt().recip() - value + 8.0 * ROUNDOFF * value;
        self.step(self, value, carried).open_if(self.has_unsure_sign())
    }

    pub fn exp(self) -> Self {
        let value = self.value.exp();
        let carried = (self.value + self.error).exp() - value + 8.0 * ROUNDOFF * value;
        self.step(self, value, carried + if self.value == f64::NEG_INFINITY { 0.0 } else { TINY })
    }

    /// What an element of this type may hold, once the result is rounded to it.
    pub fn range(self, element: &Element) -> Range {
        let (low, high, nan) = match self {
            _ if self.is_open() => (f64::NEG_INFINITY, f64::INFINITY, true),
            _ if self.value.is_nan() => (f64::INFINITY, f64::NEG_INFINITY, true),
            Self { value, error, or_nan } => (element.round(value - error), element.round(value + error), or_nan),
        };
        Range { low: low as f32, high: high as f32, nan }
    }
}

impl<T: Into<Bounded>> Add<T> for Bounded {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: T) -> Self {
        let other = other.into();
        if self.value == 0.0 && self.error == 0.0 {
            return other.or_nan_if(self.or_nan);
        }
        self.step(other, self.value + other.value, self.error + other.error)
    }
}

impl<T: Into<Bounded>> Sub<T> for Bounded {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: T) -> Self {
        let other = other.into();
        self.add(Self { value: -other.value, ..other })
    }
}

impl<T: Into<Bounded>> Mul<T> for Bounded {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: T) -> Self {
        let (a, b) = (self, other.into());
        let product = a.step(b, a.value * b.value, a.value.abs() * b.error + (b.value.abs() + b.error) * a.error);
        product.open_if(a.value.is_infinite() && b.has_unsure_sign() || b.value.is_infinite() && a.has_unsure_sign())
    }
}

impl<T: Into<Bounded>> Div<T> for Bounded {
    type Output = Self;

    /// It may be a product by the reciprocal, and neither step need be correctly rounded.
    #[inline(always)]
    fn div(self, other: T) -> Self {
        let (a, b) = (self, other.into());
        let value = a.value / b.value;
        let carried = (a.error + value.abs() * b.error) / (b.value.abs() - b.error) + 6.0 * ROUNDOFF * value.abs();
        a.step(b, value, carried).open_if(b.has_unsure_sign())
    }
}

/// A sum whose terms may be added in any order.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sum {
    total: f64,
    /// The sum of the finite terms' squares.
    squares: f64,
    /// The sum of the terms' own errors.
    carried: f64,
    count: usize,
}

impl Sum {
    pub fn of(terms: impl IntoIterator<Item: Into<Bounded>>) -> Self {
        let mut sum = Self::default();
        terms.into_iter().for_each(|term| sum.add(term));
        sum
    }

    pub fn dot(a: &[f64], b: &[f64]) -> Self {
        Self::dot_of_at_least(a, b, 0.0)
    }

    /// See [`add_product`](Self::add_product).
    pub fn dot_of_at_least(a: &[f64], b: &[f64], least: f64) -> Self {
        let mut sum = Self::default();
        for (&a, &b) in a.iter().zip(b) {
            sum.add_product(a, b, least);
        }
        sum
    }

    /// Adds a · b. For the sum's rounding, a factor that is not 0 counts as at least `least`: tensor cores align terms by
    /// their factors' exponent fields, in which a subnormal number is as large as the least normal one.
    #[inline(always)]
    pub fn add_product(&mut self, a: f64, b: f64, least: f64) {
        let product = a * b;
        let size = if product.is_finite() && product != 0.0 { a.abs().max(least) * b.abs().max(least) } else { 0.0 };
        self.total += product;
        self.squares += size * size;
        self.count += 1;
    }

    #[inline(always)]
    pub fn add(&mut self, term: impl Into<Bounded>) {
        let Bounded { value, error, .. } = term.into();
        self.total += value;
        self.squares += if value.is_finite() { value * value } else { 0.0 };
        self.carried += error;
        self.count += 1;
    }

    /// How far the sum moves if each term moves by up to its own size: all alike, or each at random.
    pub fn sway(&self) -> f64 {
        self.total.abs() + 4.0 * self.squares.sqrt()
    }

    /// The sum, where at most `depth` roundings pile up.
    ///
    /// Each rounding is relative to a partial sum. Those stay near the total plus a random walk of the terms, so this
    /// is far below the worst case for terms of both signs.
    pub fn finish(&self, depth: usize) -> Bounded {
        let (walk, count) = (self.squares.sqrt(), self.count as f64);
        let roundings = (self.count.min(depth) + 8) as f64;
        let underflow = if walk == 0.0 { 0.0 } else { count * TINY };
        let error = self.carried + roundings * ROUNDOFF * (self.total.abs() + walk) + underflow;
        let may_overflow = walk * count.sqrt() + error.min(self.carried) > HUGE;
        let sum = Bounded::from(self.total).loosen(error).or_nan_if(may_overflow);
        sum.open_if(self.carried == f64::INFINITY || may_overflow && self.total.is_finite())
    }

    /// Widens `finished`, which is this sum, for partial sums that are stored in a narrower type a few times.
    pub fn stored_in_parts(&self, finished: Bounded, element: &Element) -> Bounded {
        // No less than the sum of the finite terms' sizes.
        let sizes = (self.squares * self.count as f64).sqrt();
        if !self.total.is_finite() {
            return finished.or_nan_if(sizes > element.most);
        }
        let reach = self.sway().min(sizes);
        let sum = finished.loosen(3.0 * element.roundoff() * reach.max(element.least_normal));
        // The whole may overflow beyond doubt, with too little of the other sign for a part to overflow that way.
        let size = self.total.abs();
        let surely_overflows = size - sum.error > element.most && (sizes - size) / 2.0 < element.most;
        sum.open_if(reach + sum.error > element.most && !surely_overflows)
    }
}

#[cfg(test)]
mod tests {
    use gral::DType;

    use super::*;

    fn admits(bounded: Bounded, dtype: DType, value: f32) -> bool {
        bounded.range(Element::of(dtype)).contains(value)
    }

    #[test]
    fn a_long_sum_may_go_in_runs_but_not_in_one() {
        let terms = vec![0.1f32; 1 << 22];
        let sum = Sum::of(terms.iter().map(|&term| f64::from(term))).finish(DEEP);
        assert!(admits(sum, DType::F32, terms.chunks(2048).map(|run| run.iter().sum::<f32>()).sum()));
        assert!(!admits(sum, DType::F32, terms.iter().sum()));
    }

    #[test]
    fn only_a_subnormal_factor_counts_as_larger() {
        let error = |a: f64, least: f64| Sum::dot_of_at_least(&[a, -a, 0.0], &[3.0; 3], least).finish(DEEP).error;
        assert_eq!(error(1e-6, 1e-4), error(1e-4, 0.0));
        assert_eq!(error(1e-3, 1e-4), error(1e-3, 0.0));
    }

    #[test]
    fn a_result_is_rounded_once() {
        let product = Bounded::from(1.0007) * 1.0;
        assert!(admits(product, DType::F16, 1.0 + 1.0 / 1024.0) && !admits(product, DType::F16, 1.0));
    }

    #[test]
    fn a_sum_that_is_stored_in_parts_still_overflows_with_its_sign() {
        let stored = |terms: [f64; 3]| {
            let sum = Sum::of(terms);
            sum.stored_in_parts(sum.finish(DEEP), Element::of(DType::F16))
        };
        assert!(stored([7e4, -7e4, 1.0]).is_open());
        let beyond = stored([-5e4; 3]);
        assert!(admits(beyond, DType::F16, f32::NEG_INFINITY) && !admits(beyond, DType::F16, 0.0));
    }

    #[test]
    fn only_an_overflow_on_the_way_leaves_a_result_open() {
        assert!(Sum::of([3e38, 3e38, -3e38]).finish(DEEP).is_open());
        let infinite = Sum::of([1.0, f64::NEG_INFINITY]).finish(DEEP) * 2.0;
        assert!(admits(infinite, DType::F32, f32::NEG_INFINITY));
        assert!([0.0, f32::INFINITY, f32::NAN].iter().all(|&wrong| !admits(infinite, DType::F32, wrong)));
    }
}
