//! The formats of weight matrices, from their records in `gral_kernels::quant_formats`.

// A build with no GPU backend uses only a part of this.
#![cfg_attr(not(feature = "gpu-kernels"), allow(dead_code))]

mod unpack;

pub(crate) use gral_kernels::families::quant::{SUPER_VALUES, Scales};

use crate::DType;

/// The most bytes that the scales of [`SUPER_VALUES`] values take.
pub(crate) const MOST_SCALE_BYTES: usize = 32;

/// Turns the blocks of up to [`SUPER_VALUES`] values into an unsigned code for each, and their scales:
///
/// | Kind | Bytes |
/// |---|---|
/// | `F16`, `F32` | One float for each 32 values |
/// | `WithMinimums` | An f16 factor of the scales and one of the minimums, then eight bytes of each |
/// | `Bytes` | Sixteen signed bytes, then their f16 factor |
/// | `WithBias` | Eight f16 scales, then eight f16 biases, which are negated minimums |
/// | `Nibbles` | Sixteen bytes, each a scale below a minimum, then the f16 factor of each |
/// | `LevelsF16` | One f16 for each 32 values |
/// | `LevelsBytes` | Eight bytes that are 32 more than the scales, then their f16 factor |
/// | `Exponents` | For each 32 values a byte e, which stands for 2^(e − 128) |
///
/// A value is `scale · code − minimum`. Without minimums, the code is first replaced by the one of [`levels`] that it
/// names, or else half the codes' range is taken from it.
pub(crate) type Unpack = fn(QuantFormat, &[u8], &mut [u8; SUPER_VALUES], &mut [u8]);

/// The signed bytes that 4-bit codes name, four to a word, under the kinds of scale that have such.
#[inline(always)]
pub(crate) const fn levels(scales: Scales) -> Option<[u32; 4]> {
    use gral_kernels::families::quant::*;
    let words = match scales {
        Scales::LevelsF16 | Scales::LevelsBytes => [IQ4_LEVELS_0, IQ4_LEVELS_1, IQ4_LEVELS_2, IQ4_LEVELS_3],
        Scales::Exponents => [FP4_LEVELS_0, FP4_LEVELS_1, FP4_LEVELS_2, FP4_LEVELS_3],
        _ => return None,
    };
    Some([words[0] as u32, words[1] as u32, words[2] as u32, words[3] as u32])
}

/// What a format's bytes are.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Plain(DType),
    Blocks { bits: u32, scales: Scales, unpack: Unpack },
}

macro_rules! formats {
    ($($(#[doc = $doc:literal])* $(#[since = $since:literal])?
        $variant:ident $name:literal $values:literal in $bytes:literal $kind:ident $details:tt;)*) => {
        /// How the bytes of a weight matrix stand for its values. Rows are whole blocks, and follow each other.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum QuantFormat {
            $($(#[doc = $doc])* $variant,)*
        }

        impl QuantFormat {
            /// Every format. Later releases add to its end.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Values in a block. A row's length is a multiple of this.
            pub const fn block_values(self) -> usize {
                match self { $(Self::$variant => $values),* }
            }

            /// Bytes in a block.
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$variant => $bytes),* }
            }

            /// The format's name in lower case, as case files spell it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            #[inline]
            pub(crate) const fn encoding(self) -> Encoding {
                match self { $(Self::$variant => formats!($kind $details)),* }
            }
        }
    };
    (Plain($dtype:ident)) => { Encoding::Plain(DType::$dtype) };
    (Blocks($bits:literal, $scales:ident, $unpack:ident)) => {
        Encoding::Blocks { bits: $bits, scales: Scales::$scales, unpack: unpack::$unpack }
    };
}

gral_kernels::quant_formats!(formats);
