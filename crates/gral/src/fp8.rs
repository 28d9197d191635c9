//! The 8-bit float that caches and weights are stored in.

use std::fmt;

/// OCP's E4M3: a sign, 4 bits of exponent and 3 of fraction. It reaches ±448, and has NaN but no infinity.
///
/// It is PyTorch's `float8_e4m3fn` and safetensors' `F8_E4M3`. It only stores values: cast them to compute on them.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
#[allow(non_camel_case_types, reason = "it stands beside f16 and bf16")]
pub struct f8e4m3(u8);

// SAFETY: it is a byte, and every byte is a value.
unsafe impl bytemuck::Zeroable for f8e4m3 {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for f8e4m3 {}

/// The bits of an f32's fraction that are dropped.
const DROPPED: u32 = 20;
/// The difference of the two exponents' biases, in the exponent's place.
const REBIAS: u32 = (127 - 7) << 3;
const LEAST_NORMAL: f32 = 1.0 / 64.0;
/// The f32 whose last place is worth the least subnormal, 2⁻⁹.
const SUBNORMAL_ANCHOR: f32 = 16384.0;

impl f8e4m3 {
    /// The greatest value, 448.
    pub const MAX: Self = Self(0x7e);
    /// Not a number.
    pub const NAN: Self = Self(0x7f);

    /// The value with these bits.
    #[inline]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// Its bits.
    #[inline]
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// The nearest value, with ties to even. Anything past ±448 gives that, infinities too, and NaN stays NaN.
    #[inline(always)]
    pub const fn from_f32(value: f32) -> Self {
        let size = value.abs().min(Self::MAX.to_f32());
        let bits = size.to_bits();
        let normal = ((bits + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED).wrapping_sub(REBIAS);
        let finite = if size < LEAST_NORMAL { (size + SUBNORMAL_ANCHOR).to_bits() } else { normal };
        Self((value.to_bits() >> 24) as u8 & 0x80 | if value.is_nan() { Self::NAN.0 } else { finite as u8 })
    }

    /// The value, exactly.
    #[inline(always)]
    pub const fn to_f32(self) -> f32 {
        let code = self.0 as u32 & 0x7f;
        let normal = if code == Self::NAN.0 as u32 { f32::NAN } else { f32::from_bits((code + REBIAS) << DROPPED) };
        let size = if code < 8 { code as i32 as f32 * (LEAST_NORMAL / 8.0) } else { normal };
        f32::from_bits(size.to_bits() | (self.0 as u32 & 0x80) << 24)
    }
}

impl From<f8e4m3> for f32 {
    fn from(value: f8e4m3) -> Self {
        value.to_f32()
    }
}

impl From<f8e4m3> for f64 {
    fn from(value: f8e4m3) -> Self {
        value.to_f32().into()
    }
}

/// As for other floats: NaN equals nothing, and −0 equals 0.
impl PartialEq for f8e4m3 {
    fn eq(&self, other: &Self) -> bool {
        self.to_f32() == other.to_f32()
    }
}

impl fmt::Debug for f8e4m3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_f32(), f)
    }
}

impl fmt::Display for f8e4m3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_f32(), f)
    }
}

#[cfg(test)]
mod tests {
    use super::f8e4m3;

    /// The format's definition.
    fn value(code: u8) -> f32 {
        let (exponent, fraction) = (i32::from(code >> 3), f32::from(code & 7) / 8.0);
        if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2f32.powi(exponent - 7) }
    }

    #[test]
    fn every_value_and_every_tie_converts() {
        for (sign, bit) in [(1.0, 0), (-1.0, 0x80)] {
            let cast = |size: f32| f8e4m3::from_f32(size.copysign(sign)).to_bits() ^ bit;
            for code in 0..0x7e {
                assert_eq!(f8e4m3::from_bits(code | bit).to_f32().to_bits(), (sign * value(code)).to_bits());
                let tie = (value(code) + value(code + 1)) / 2.0;
                let sizes = [value(code), tie.next_down(), tie, tie.next_up()];
                assert_eq!(sizes.map(cast), [code, code, code + (code & 1), code + 1]);
            }
            assert_eq!([448.0, 464.0, 480.0, f32::MAX, f32::INFINITY].map(cast), [0x7e; 5]);
            assert_eq!([f32::NAN, f32::MIN_POSITIVE, 1e-45].map(cast), [0x7f, 0, 0]);
            assert!(f8e4m3::from_bits(0x7f | bit).to_f32().is_nan());
        }
        assert_eq!(f8e4m3::MAX.to_f32(), 448.0);
    }
}
