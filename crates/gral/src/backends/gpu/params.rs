//! The host's side of the dialect's types.

use bytemuck::{Pod, Zeroable};

use crate::DType;

/// `GRAL_F32` and the rest. The float types come first, so a code also indexes a table of their kernels.
pub(crate) const fn type_code(dtype: DType) -> u32 {
    match dtype {
        DType::F32 => 0,
        DType::F16 => 1,
        DType::BF16 => 2,
        DType::U8 => 3,
        DType::U32 => 4,
        DType::I32 => 5,
        DType::I64 => 6,
    }
}

/// `gral_divisor`: division as a multiplication, after Granlund and Montgomery.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Divisor {
    value: u64,
    pub multiplier: u32,
    pub shift: u32,
}

impl Divisor {
    /// Prepares division by `value`, which is not 0.
    #[inline]
    pub fn new(value: usize) -> Self {
        // The multiplier serves only dividends below 2³¹, and those give 0 for every divisor from 2³¹ on.
        let small = (value as u64).min(1 << 31);
        let shift = small.next_power_of_two().trailing_zeros();
        let multiplier = (((1 << shift) - small) << 32) / small + 1;
        Self { value: value as u64, multiplier: multiplier as u32, shift }
    }
}

/// 2³¹ over `value`, rounded up. A kernel divides by `value` with `gral_mul_hi(2 * dividend, reciprocal)`, which is exact
/// while the dividend times `value` is below 2³¹.
pub(crate) fn reciprocal_of(value: usize) -> u32 {
    (1u32 << 31).div_ceil(value as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_is_exact_for_dividends_of_31_bits() {
        const LARGEST: u64 = (1 << 31) - 1;
        for value in [1, 2, 3, 7, 641, 4097, 50257, (1 << 30) + 1, LARGEST, 1 << 31, 5 << 32] {
            let Divisor { multiplier, shift, .. } = Divisor::new(value as usize);
            let last_multiple = LARGEST / value * value;
            for n in [0, 1, value - 1, value, last_multiple.saturating_sub(1), last_multiple, LARGEST] {
                let n = n.min(LARGEST);
                let high = ((n * u64::from(multiplier)) >> 32) as u32;
                assert_eq!(u64::from((high + n as u32) >> shift), n / value, "{n} / {value}");
            }
        }
    }
}
