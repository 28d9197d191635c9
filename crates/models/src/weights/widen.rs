//! GGUF's Q4_1 and Q5_1. gral has no kernels for them, so they are widened to f32, which keeps every value.

use half::f16;

pub(super) const BLOCK_VALUES: usize = 32;

/// A block holds an f16 scale, an f16 minimum, in Q5_1 each value's fifth bit, and then the low four bits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Widened {
    Q4_1,
    Q5_1,
}

impl Widened {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Q4_1 => "Q4_1",
            Self::Q5_1 => "Q5_1",
        }
    }

    pub(super) fn block_bytes(self) -> usize {
        match self {
            Self::Q4_1 => 20,
            Self::Q5_1 => 24,
        }
    }

    /// The values of whole blocks, as little-endian f32.
    pub(super) fn widen(self, blocks: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(blocks.len() / self.block_bytes() * BLOCK_VALUES * size_of::<f32>());
        for block in blocks.chunks_exact(self.block_bytes()) {
            let [scale, minimum] = [0, 2].map(|at| f16::from_le_bytes([block[at], block[at + 1]]).to_f32());
            let (fifth_bits, nibbles) = block[4..].split_at(block.len() - 4 - BLOCK_VALUES / 2);
            for index in 0..BLOCK_VALUES {
                let low = (nibbles[index % 16] >> (index / 16 * 4)) & 15;
                let high = fifth_bits.get(index / 8).map_or(0, |bits| (bits >> (index % 8)) & 1);
                bytes.extend((f32::from(low | (high << 4)) * scale + minimum).to_le_bytes());
            }
        }
        bytes
    }
}
