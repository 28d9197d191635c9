//! A vector as one AVX-512 register.

use std::arch::x86_64::*;

use super::{Floats, LANES, Level, Words, avx2, intrinsics, read, write};

#[derive(Clone, Copy)]
pub(in crate::backends::cpu) struct Vector(__m512);

#[derive(Clone, Copy)]
pub(in crate::backends::cpu) struct Integers(__m512i);

impl Floats for Vector {
    type Words = Integers;
    const LEVEL: Level = Level::Avx512;

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        fn splat_f16(bits: u16) -> Self { Self(_mm512_cvtph_ps(_mm256_set1_epi16(bits as i16))) }
        fn from_words(words: Integers) -> Self { Self(_mm512_cvtepi32_ps(words.0)) }
        unsafe fn load(from: *const f32) -> Self { Self(read(from)) }
        unsafe fn load_f16(from: *const u16) -> Self { Self(_mm512_cvtph_ps(read(from))) }
        unsafe fn load_bf16(from: *const u16) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(read(from)))))
        }
        unsafe fn load_f16_twice(from: *const u16) -> Self {
            let once = _mm256_cvtepu16_epi32(read(from));
            Self(_mm512_cvtph_ps(_mm256_or_si256(once, _mm256_slli_epi32::<16>(once))))
        }
        unsafe fn store(self, to: *mut f32) { write(to, self.0) }
        unsafe fn store_f16(self, to: *mut u16) {
            write(to, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
        fn add(self, other: Self) -> Self { Self(_mm512_add_ps(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm512_mul_ps(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn sum(self) -> f32 { avx2::sum_halves(_mm512_castps512_ps256(self.0), _mm512_extractf32x8_ps::<1>(self.0)) }
        unsafe fn transpose_square(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
            avx2::Vector::transpose_square(from, from_stride, to, to_stride)
        }
    }
}

impl Words for Integers {
    intrinsics! {
        fn splat(value: u32) -> Self { Self(_mm512_set1_epi32(value as i32)) }
        unsafe fn load(from: *const u8) -> Self { Self(read(from)) }
        unsafe fn load_i8(from: *const u8) -> Self { Self(_mm512_cvtepi8_epi32(read(from))) }
        unsafe fn load_u8_twice(from: *const u8) -> Self {
            let once = _mm_cvtsi64_si128(read(from));
            Self(_mm512_cvtepu8_epi32(_mm_unpacklo_epi8(once, once)))
        }
        unsafe fn load_nibbles(from: *const u8) -> Self {
            let twice = _mm512_broadcast_i64x4(read(from));
            Self(_mm512_mask_srli_epi32::<4>(twice, 0xff00, twice))
        }
        fn to_array(self) -> [u32; LANES] { std::mem::transmute::<__m512i, [u32; LANES]>(self.0) }
        fn and(self, other: Self) -> Self { Self(_mm512_and_si512(self.0, other.0)) }
        fn or(self, other: Self) -> Self { Self(_mm512_or_si512(self.0, other.0)) }
        fn shift(self, bits: i32) -> Self {
            let count = _mm_cvtsi32_si128(bits.abs());
            Self(if bits < 0 { _mm512_srl_epi32(self.0, count) } else { _mm512_sll_epi32(self.0, count) })
        }
        fn look_up(self, table: [u8; 16]) -> Self {
            Self(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(read(table.as_ptr())), self.0))
        }
        fn add_products(self, unsigned: [Self; 4], _bits: u32, signed: [Self; 4]) -> Self {
            let mut sum = self.0;
            for i in 0..4 {
                sum = _mm512_dpbusd_epi32(sum, unsigned[i].0, signed[i].0);
            }
            Self(sum)
        }
    }
}
