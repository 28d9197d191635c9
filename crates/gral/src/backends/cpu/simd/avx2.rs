//! A vector as two AVX2 registers.

use std::arch::x86_64::*;

use super::{Floats, LANES, Level, Words, intrinsics, read, write};

#[derive(Clone, Copy)]
pub(in crate::backends::cpu) struct Vector([__m256; 2]);

#[derive(Clone, Copy)]
pub(in crate::backends::cpu) struct Integers([__m256i; 2]);

/// The vector whose half `$half` is `$value`.
macro_rules! halves {
    (|$half:ident| $value:expr) => {
        Self([
            {
                let $half = 0usize;
                $value
            },
            {
                let $half = 1usize;
                $value
            },
        ])
    };
}

impl Floats for Vector {
    type Words = Integers;
    const LEVEL: Level = Level::Avx2;

    intrinsics! {
        fn splat(value: f32) -> Self { Self([_mm256_set1_ps(value); 2]) }
        fn splat_f16(bits: u16) -> Self { Self([_mm256_cvtph_ps(_mm_set1_epi16(bits as i16)); 2]) }
        fn from_words(words: Integers) -> Self { halves!(|h| _mm256_cvtepi32_ps(words.0[h])) }
        unsafe fn load(from: *const f32) -> Self { halves!(|h| read(from.wrapping_add(8 * h))) }
        unsafe fn load_f16(from: *const u16) -> Self { halves!(|h| _mm256_cvtph_ps(read(from.wrapping_add(8 * h)))) }
        unsafe fn load_bf16(from: *const u16) -> Self {
            halves!(|h| {
                _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(read(from.wrapping_add(8 * h)))))
            })
        }
        unsafe fn load_f16_twice(from: *const u16) -> Self {
            let once = read(from);
            Self([_mm256_cvtph_ps(_mm_unpacklo_epi16(once, once)), _mm256_cvtph_ps(_mm_unpackhi_epi16(once, once))])
        }
        unsafe fn store(self, to: *mut f32) { write(to, self.0) }
        unsafe fn store_f16(self, to: *mut u16) {
            for h in 0..2 {
                write(to.wrapping_add(8 * h), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0[h]));
            }
        }
        fn add(self, other: Self) -> Self { halves!(|h| _mm256_add_ps(self.0[h], other.0[h])) }
        fn mul(self, other: Self) -> Self { halves!(|h| _mm256_mul_ps(self.0[h], other.0[h])) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            halves!(|h| _mm256_fmadd_ps(self.0[h], factor.0[h], addend.0[h]))
        }
        fn sum(self) -> f32 { sum_halves(self.0[0], self.0[1]) }
        // Each register takes four values of rows i and i + 4, so no shuffle has to cross its middle.
        unsafe fn transpose_square(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
            for col in [0, 4] {
                let mut rows = [_mm256_setzero_ps(); 4];
                for (i, row) in rows.iter_mut().enumerate() {
                    let upper = from.wrapping_add(from_stride.wrapping_mul(i)).wrapping_add(col);
                    *row = _mm256_set_m128(read(upper.wrapping_add(from_stride.wrapping_mul(4))), read(upper));
                }
                let low = [_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])];
                let high = [_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])];
                for (i, [first, second]) in [(col, low), (col + 2, high)] {
                    let to = to.wrapping_add(to_stride.wrapping_mul(i));
                    write(to, _mm256_shuffle_ps::<0b01_00_01_00>(first, second));
                    write(to.wrapping_add(to_stride), _mm256_shuffle_ps::<0b11_10_11_10>(first, second));
                }
            }
        }
    }
}

impl Words for Integers {
    intrinsics! {
        fn splat(value: u32) -> Self { Self([_mm256_set1_epi32(value as i32); 2]) }
        unsafe fn load(from: *const u8) -> Self { Self(read(from)) }
        unsafe fn load_i8(from: *const u8) -> Self {
            halves!(|h| _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read(from.wrapping_add(8 * h)))))
        }
        unsafe fn load_u8_twice(from: *const u8) -> Self {
            let once = _mm_cvtsi64_si128(read(from));
            let twice = _mm_unpacklo_epi8(once, once);
            Self([_mm256_cvtepu8_epi32(twice), _mm256_cvtepu8_epi32(_mm_srli_si128::<8>(twice))])
        }
        unsafe fn load_nibbles(from: *const u8) -> Self {
            let once = read(from);
            Self([once, _mm256_srli_epi32::<4>(once)])
        }
        fn to_array(self) -> [u32; LANES] { std::mem::transmute::<[__m256i; 2], [u32; LANES]>(self.0) }
        fn and(self, other: Self) -> Self { halves!(|h| _mm256_and_si256(self.0[h], other.0[h])) }
        fn or(self, other: Self) -> Self { halves!(|h| _mm256_or_si256(self.0[h], other.0[h])) }
        fn shift(self, bits: i32) -> Self {
            let count = _mm_cvtsi32_si128(bits.abs());
            halves!(|h| if bits < 0 { _mm256_srl_epi32(self.0[h], count) } else { _mm256_sll_epi32(self.0[h], count) })
        }
        fn look_up(self, table: [u8; 16]) -> Self {
            let table = _mm256_broadcastsi128_si256(read(table.as_ptr()));
            halves!(|h| _mm256_shuffle_epi8(table, self.0[h]))
        }
        // Products add up in 16 bits for as long as they fit. Two of whole bytes would not, so those go by nibbles.
        fn add_products(self, unsigned: [Self; 4], bits: u32, signed: [Self; 4]) -> Self {
            halves!(|h| {
                let (mut low, mut high) = (_mm256_setzero_si256(), _mm256_setzero_si256());
                for i in 0..4 {
                    let (unsigned, signed) = (unsigned[i].0[h], signed[i].0[h]);
                    if bits > 6 {
                        let nibble = _mm256_set1_epi8(15);
                        let upper = _mm256_and_si256(_mm256_srli_epi16::<4>(unsigned), nibble);
                        low = _mm256_add_epi16(low, _mm256_maddubs_epi16(_mm256_and_si256(unsigned, nibble), signed));
                        high = _mm256_add_epi16(high, _mm256_maddubs_epi16(upper, signed));
                    } else if bits == 6 && i >= 2 {
                        high = _mm256_add_epi16(high, _mm256_maddubs_epi16(unsigned, signed));
                    } else {
                        low = _mm256_add_epi16(low, _mm256_maddubs_epi16(unsigned, signed));
                    }
                }
                let sum = _mm256_add_epi32(self.0[h], _mm256_madd_epi16(low, _mm256_set1_epi16(1)));
                let weight = _mm256_set1_epi16(if bits > 6 { 16 } else { 1 });
                if bits < 6 { sum } else { _mm256_add_epi32(sum, _mm256_madd_epi16(high, weight)) }
            })
        }
    }
}

/// The sum of all sixteen lanes, by halving.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn sum_halves(low: __m256, high: __m256) -> f32 {
    let eight = _mm256_add_ps(low, high);
    let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}
