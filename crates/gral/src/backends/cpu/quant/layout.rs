//! How quantized rows lie in memory here, and how GGUF's blocks are brought there.
//!
//! A row is cut into groups of 256 values, and a group into 16 lanes of 16 values. Vector j of a group holds values
//! 4j to 4j + 3 of every lane, as unsigned codes. So four byte products give each lane's sum, and one multiplication
//! applies all the scales. A group has, in this order:
//!
//! - Planes of four bytes a lane. For 8 bits they are the vectors. Otherwise plane p has the low nibbles of vectors
//!   2p and 2p + 1, and for 6 bits a third has the top bits of vector j in bits 2j and 2j + 1 of each byte. For 2 and 3
//!   bits one plane has the low two bits in that way.
//! - For 3 and 5 bits, 32 bytes with the top bit of vector j in bit j of a nibble: low nibbles for the first eight lanes.
//! - The scales, as [`Unpack`](crate::format::Unpack) gives them.
//!
//! A row's last group may have fewer lanes, and then shorter planes. It is padded so that a whole vector can be loaded
//! from each. The lanes that it lacks have a scale of zero, or of 1 where scales are exponents.

use crate::QuantFormat;
use crate::backends::cpu::simd::{Floats, LANES, Words, read};
pub(super) use crate::format::Scales;
use crate::format::{Encoding, levels};

/// The values in a lane.
pub(super) const LANE: usize = 16;
/// The values in a whole group.
pub(super) const GROUP: usize = LANES * LANE;
const ODD_BITS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Layout {
    pub(super) bits: u32,
    pub(super) scales: Scales,
}

/// One group in registers.
#[derive(Clone, Copy)]
pub(super) struct Group<V: Floats> {
    pub(super) codes: [V::Words; 4],
    pub(super) scales: V,
    pub(super) minimums: V,
}

macro_rules! with_each_format {
    ($($(#[$doc:meta])* $variant:ident $name:literal $values:literal in $bytes:literal
        $(Plain($dtype:ident))? $(Blocks($bits:literal, $scales:ident, $unpack:ident))?;)*) => {
        /// Runs `$body` with `$layout` as a constant, so that what it inlines is compiled for that layout alone.
        macro_rules! specialize {
            ($layout:ident => $body:expr) => {
                // Two formats may have one layout.
                #[allow(unreachable_patterns)]
                match ($layout.bits, $layout.scales) {
                    $($(($bits, Scales::$scales) => {
                        let $layout = Layout { bits: $bits, scales: Scales::$scales };
                        $body
                    })?)*
                    _ => unreachable!("no format has this layout"),
                }
            };
        }

        #[allow(clippy::single_component_path_imports, reason = "it gives the macro a path")]
        pub(super) use specialize;
    };
}

gral_kernels::quant_formats!(with_each_format);

impl Layout {
    /// The layout of a format, unless its rows are plain floats.
    pub(super) fn of(format: QuantFormat) -> Option<Self> {
        let Encoding::Blocks { bits, scales, .. } = format.encoding() else { return None };
        Some(Self { bits, scales })
    }

    #[inline(always)]
    pub(super) fn has_minimums(self) -> bool {
        matches!(self.scales, Scales::WithMinimums | Scales::WithBias | Scales::Nibbles)
    }

    /// Whether a row may end inside a group.
    #[inline(always)]
    pub(super) fn has_small_blocks(self) -> bool {
        matches!(self.scales, Scales::F16 | Scales::F32 | Scales::WithBias | Scales::LevelsF16 | Scales::Exponents)
    }

    /// The bits of a code in a [`Group`], where any level has replaced the bits that name it.
    #[inline(always)]
    pub(super) fn code_bits(self) -> u32 {
        match self.scales {
            Scales::LevelsF16 | Scales::LevelsBytes => 8,
            Scales::Exponents => 5,
            _ => self.bits,
        }
    }

    /// The code that stands for zero.
    #[inline(always)]
    pub(super) fn offset(self) -> i32 {
        if self.has_minimums() { 0 } else { 1 << (self.code_bits() - 1) }
    }

    #[inline(always)]
    fn plane_bytes(self, lanes: usize) -> usize {
        self.bits as usize / 2 * 4 * lanes
    }

    #[inline(always)]
    fn scales_start(self, lanes: usize) -> usize {
        self.plane_bytes(lanes) + if self.bits % 2 == 1 { ODD_BITS } else { 0 }
    }

    #[inline(always)]
    pub(super) fn group_bytes(self, lanes: usize) -> usize {
        let scale_bytes = match self.scales {
            Scales::F16 | Scales::LevelsF16 => 16,
            Scales::F32 | Scales::WithBias => 32,
            Scales::WithMinimums | Scales::Nibbles => 20,
            Scales::Bytes => 18,
            Scales::LevelsBytes => 10,
            Scales::Exponents => 8,
        };
        (self.scales_start(lanes) + scale_bytes).max(self.plane_bytes(lanes) + 4 * (LANES - lanes))
    }

    pub(super) fn row_bytes(self, cols: usize) -> usize {
        let rest = if cols.is_multiple_of(GROUP) { 0 } else { self.group_bytes(cols % GROUP / LANE) };
        (cols / GROUP).saturating_mul(self.group_bytes(LANES)).saturating_add(rest)
    }

    /// # Safety
    ///
    /// A group of `lanes` lanes can be read at `from`.
    #[inline(always)]
    pub(super) unsafe fn load<V: Floats>(self, from: *const u8, lanes: usize) -> Group<V> {
        let (plane, scales) = (4 * lanes, from.wrapping_add(self.scales_start(lanes)));
        let each_byte = |byte: u32| byte * 0x0101_0101;
        let mut codes = [V::Words::splat(0); 4];
        // SAFETY: passed on to the caller. Loads from short planes end in the group's padding at the latest.
        unsafe {
            for (j, codes) in codes.iter_mut().enumerate() {
                if self.bits == 8 {
                    *codes = V::Words::load(from.wrapping_add(j * plane));
                    continue;
                }
                if self.bits < 4 {
                    *codes = V::Words::load(from).shift(-2 * j as i32).and(Words::splat(each_byte(3)));
                    if self.bits == 3 {
                        let top = V::Words::load_nibbles(from.wrapping_add(plane));
                        *codes = codes.or(top.shift(2 - j as i32).and(Words::splat(each_byte(4))));
                    }
                    continue;
                }
                let nibbles = V::Words::load(from.wrapping_add(j / 2 * plane)).shift(j as i32 % 2 * -4);
                *codes = nibbles.and(V::Words::splat(each_byte(0x0f)));
                let top = from.wrapping_add(2 * plane);
                if self.bits == 5 {
                    *codes =
                        codes.or(V::Words::load_nibbles(top).shift(4 - j as i32).and(Words::splat(each_byte(0x10))));
                } else if self.bits == 6 {
                    *codes = codes.or(V::Words::load(top).shift(4 - 2 * j as i32).and(Words::splat(each_byte(0x30))));
                } else if let Some(levels) = levels(self.scales) {
                    let mut table: [u8; 16] = bytemuck::cast(levels);
                    for level in &mut table {
                        *level = level.wrapping_add(self.offset() as u8);
                    }
                    *codes = codes.look_up(table);
                }
            }
            let half = |at: usize| read::<u16>(scales.wrapping_add(at));
            let mut minimums = V::zero();
            let scales = match self.scales {
                Scales::F16 | Scales::LevelsF16 => V::load_f16_twice(scales.cast()),
                Scales::WithBias => {
                    minimums = V::load_f16_twice(scales.wrapping_add(16).cast()).mul(V::splat(-1.0));
                    V::load_f16_twice(scales.cast())
                }
                Scales::Nibbles => {
                    let (both, nibble) = (V::Words::load_i8(scales), V::Words::splat(15));
                    minimums = V::from_words(both.shift(-4).and(nibble)).mul(V::splat_f16(half(18)));
                    V::from_words(both.and(nibble)).mul(V::splat_f16(half(16)))
                }
                Scales::LevelsBytes => {
                    V::from_words(Words::load_u8_twice(scales)).add(V::splat(-32.0)).mul(V::splat_f16(half(8)))
                }
                Scales::Exponents => {
                    let mut powers = [0.0; LANES];
                    for (power, exponent) in powers.iter_mut().zip(V::Words::load_u8_twice(scales).to_array()) {
                        // The two lowest are subnormal.
                        *power = f32::from_bits(if exponent < 2 { (exponent + 1) << 21 } else { (exponent - 1) << 23 });
                    }
                    V::from_array(&powers)
                }
                Scales::F32 => {
                    let once = read::<[f32; 8]>(scales);
                    V::from_array(&std::array::from_fn(|lane| once[lane / 2]))
                }
                Scales::WithMinimums => {
                    minimums = V::from_words(Words::load_u8_twice(scales.wrapping_add(12))).mul(V::splat_f16(half(2)));
                    V::from_words(Words::load_u8_twice(scales.wrapping_add(4))).mul(V::splat_f16(half(0)))
                }
                Scales::Bytes => V::from_words(Words::load_i8(scales)).mul(V::splat_f16(half(16))),
            };
            Group { codes, scales, minimums }
        }
    }

    /// Rearranges a row of `format`, whose layout this is.
    pub(super) fn pack(self, format: QuantFormat, row: &[u8], mut packed: &mut [u8]) {
        let Encoding::Blocks { unpack, .. } = format.encoding() else { return };
        packed.fill(0);
        for blocks in row.chunks(GROUP / format.block_values() * format.block_bytes()) {
            let lanes = blocks.len() / format.block_bytes() * format.block_values() / LANE;
            let Some(group) = packed.split_off_mut(..self.group_bytes(lanes)) else { return };
            let (planes, scales) = group.split_at_mut(self.scales_start(lanes));
            let mut codes = [0; GROUP];
            if self.scales == Scales::Exponents {
                // A zero would be a subnormal scale, which is slow to multiply by.
                scales[..LANES / 2].fill(128);
            }
            unpack(format, blocks, &mut codes, scales);
            self.pack_codes(&bytemuck::cast::<_, [[u32; 4]; LANES]>(codes)[..lanes], planes);
        }
    }

    fn pack_codes(self, lanes: &[[u32; 4]], planes: &mut [u8]) {
        let (words, count) = (planes.as_chunks_mut::<4>().0, lanes.len());
        for (lane, &codes) in lanes.iter().enumerate() {
            let mut put = |at: usize, word: u32| words[at] = (u32::from_ne_bytes(words[at]) | word).to_ne_bytes();
            if self.bits == 8 {
                (0..4).for_each(|j| put(j * count + lane, codes[j]));
                continue;
            }
            if self.bits < 4 {
                (0..4).for_each(|j| put(lane, (codes[j] & 0x0303_0303) << (2 * j)));
                if self.bits == 3 {
                    (0..4).for_each(|j| put(count + lane % 8, (codes[j] >> 2 & 0x0101_0101) << (j + lane / 8 * 4)));
                }
                continue;
            }
            let (low, top) = (codes.map(|word| word & 0x0f0f_0f0f), codes.map(|word| word >> 4 & 0x0303_0303));
            put(lane, low[0] | low[1] << 4);
            put(count + lane, low[2] | low[3] << 4);
            if self.bits == 5 {
                put(2 * count + lane % 8, (top[0] | top[1] << 1 | top[2] << 2 | top[3] << 3) << (lane / 8 * 4));
            } else if self.bits == 6 {
                put(2 * count + lane, top[0] | top[1] << 2 | top[2] << 4 | top[3] << 6);
            }
        }
    }
}
