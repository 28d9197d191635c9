//! A vector as an array, for the compiler to map to whatever the target has.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{Floats, LANES, Level, Words, read, write};

#[derive(Clone, Copy)]
pub(in crate::backends::cpu) struct Vector([f32; LANES]);

#[derive(Clone, Copy)]
pub(in crate::backends::cpu) struct Integers([u32; LANES]);

/// Like `std::array::from_fn`, but always inlined.
#[inline(always)]
fn from_fn<T: Copy + Default, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::default(); N];
    for (i, slot) in values.iter_mut().enumerate() {
        *slot = value(i);
    }
    values
}

/// The value of an f16, with no branch or call, so that it is vectorized.
#[inline(always)]
fn widen(bits: u16) -> f32 {
    const REBIAS: u32 = (127 - 15) << 23;
    const SMALLEST_NORMAL: u32 = REBIAS + (1 << 23);
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff) << 13);
    let normal = magnitude.wrapping_add(if bits & 0x7c00 == 0x7c00 { 2 * REBIAS } else { REBIAS });
    let subnormal = f32::from_bits(magnitude | SMALLEST_NORMAL) - f32::from_bits(SMALLEST_NORMAL);
    f32::from_bits(sign | if bits & 0x7c00 == 0 { subnormal.to_bits() } else { normal })
}

impl Floats for Vector {
    type Words = Integers;
    const LEVEL: Level = Level::Portable;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    fn splat_f16(bits: u16) -> Self {
        Self::splat(widen(bits))
    }

    #[inline(always)]
    fn from_words(words: Integers) -> Self {
        Self(words.0.map(|word| word as i32 as f32))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for the pointer.
        Self(unsafe { read(from) })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for the pointer.
        let bits: [u16; LANES] = unsafe { read(from) };
        Self(from_fn(|lane| widen(bits[lane])))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for the pointer.
        Self(unsafe { read::<[u16; LANES]>(from) }.map(|bits| f32::from_bits(u32::from(bits) << 16)))
    }

    #[inline(always)]
    unsafe fn load_f16_twice(from: *const u16) -> Self {
        // SAFETY: the caller vouches for the pointer.
        let once: [u16; LANES / 2] = unsafe { read(from) };
        let values: [f32; LANES / 2] = from_fn(|i| widen(once[i]));
        Self(from_fn(|lane| values[lane / 2]))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { write(to, self.0) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16) {
        let mut narrow = [f16::ZERO; LANES];
        narrow.convert_from_f32_slice(&self.0);
        // SAFETY: the caller vouches for the pointer.
        unsafe { write(to, narrow) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] * other.0[lane]))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // Without the instruction, a fused product is a slow call.
        if cfg!(any(target_arch = "aarch64", target_feature = "fma")) {
            Self(from_fn(|lane| self.0[lane].mul_add(factor.0[lane], addend.0[lane])))
        } else {
            self.mul(factor).add(addend)
        }
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        let eight: [f32; 8] = from_fn(|lane| self.0[lane] + self.0[lane + 8]);
        let four: [f32; 4] = from_fn(|lane| eight[lane] + eight[lane + 4]);
        (four[0] + four[2]) + (four[1] + four[3])
    }

    #[inline(always)]
    unsafe fn transpose_square(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            let rows: [[f32; 8]; 8] = from_fn(|row| read(from.add(row * from_stride)));
            for col in 0..8 {
                write(to.add(col * to_stride), rows.map(|row| row[col]));
            }
        }
    }
}

impl Words for Integers {
    #[inline(always)]
    fn splat(value: u32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the pointer.
        Self(unsafe { read(from) })
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the pointer.
        Self(unsafe { read::<[i8; LANES]>(from) }.map(|byte| byte as u32))
    }

    #[inline(always)]
    unsafe fn load_u8_twice(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the pointer.
        let once: [u8; LANES / 2] = unsafe { read(from) };
        Self(from_fn(|lane| once[lane / 2].into()))
    }

    #[inline(always)]
    unsafe fn load_nibbles(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the pointer.
        let once: [u32; 8] = unsafe { read(from) };
        Self(from_fn(|lane| once[lane % 8] >> (lane / 8 * 4)))
    }

    #[inline(always)]
    fn to_array(self) -> [u32; LANES] {
        self.0
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] & other.0[lane]))
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] | other.0[lane]))
    }

    #[inline(always)]
    fn shift(self, bits: i32) -> Self {
        Self(self.0.map(|word| if bits < 0 { word >> -bits } else { word << bits }))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16]) -> Self {
        Self(self.0.map(|word| u32::from_ne_bytes(word.to_ne_bytes().map(|code| table[usize::from(code & 15)]))))
    }

    // Every vector unit multiplies 16-bit numbers well, so products add up in those for as long as they fit.
    #[inline(always)]
    fn add_products(mut self, unsigned: [Self; 4], bits: u32, signed: [Self; 4]) -> Self {
        let fitting = 1 << (8 - bits.max(5));
        let mut partial = [0i16; 2 * LANES];
        for term in 0..8 {
            let unsigned: [u16; 2 * LANES] = bytemuck::cast(unsigned[term / 2].0);
            let signed: [i16; 2 * LANES] = bytemuck::cast(signed[term / 2].0);
            let up = term % 2 * 8;
            let product = |i: usize| ((unsigned[i] << up >> 8) as i16).wrapping_mul(signed[i] << up >> 8);
            partial = from_fn(|i| partial[i].wrapping_add(product(i)));
            if (term + 1) % fitting == 0 {
                let pairs: [i32; LANES] = bytemuck::cast(std::mem::take(&mut partial));
                let sum = |pair: i32| (pair >> 16).wrapping_add(pair << 16 >> 16);
                self = Self(from_fn(|lane| self.0[lane].wrapping_add_signed(sum(pairs[lane]))));
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_f16_is_widened_exactly() {
        for bits in 0..=u16::MAX {
            let (got, want) = (super::widen(bits), half::f16::from_bits(bits).to_f32());
            assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{bits:#x}");
        }
    }
}
