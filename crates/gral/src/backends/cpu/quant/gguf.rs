//! Takes GGUF's blocks apart.

use super::layout::GROUP;
use crate::QuantFormat;

/// Turns the blocks of one group into an unsigned code for each value, and their [scales](super::layout::Scales).
pub(super) fn unpack(format: QuantFormat, blocks: &[u8], codes: &mut [u8; GROUP], scales: &mut [u8]) {
    match format {
        QuantFormat::Q4K | QuantFormat::Q5K => with_minimums(blocks, codes, scales),
        QuantFormat::Q6K => six_bits(blocks, codes, scales),
        _ => {
            let scale_bytes = if format == QuantFormat::Q8_0F32 { 4 } else { 2 };
            let outputs = codes.as_chunks_mut().0.iter_mut().zip(scales.chunks_exact_mut(scale_bytes));
            for (block, (codes, scale)) in blocks.chunks_exact(format.block_bytes()).zip(outputs) {
                scale.copy_from_slice(&block[..scale_bytes]);
                small_block(&block[scale_bytes..], codes);
            }
        }
    }
}

/// What follows the scale of a 32-value block: signed bytes, or nibbles after any fifth bits.
fn small_block(data: &[u8], codes: &mut [u8; 32]) {
    if let Ok(bytes) = <[u8; 32]>::try_from(data) {
        *codes = bytes.map(|byte| byte ^ 0x80);
        return;
    }
    let (fifth, nibbles) = data.split_at(data.len() - 16);
    for (i, byte) in nibbles.iter().enumerate() {
        (codes[i], codes[i + 16]) = (byte & 15, byte >> 4);
    }
    for (codes, bits) in codes.as_chunks_mut::<8>().0.iter_mut().zip(fifth) {
        codes.iter_mut().enumerate().for_each(|(i, code)| *code |= (bits >> i & 1) << 4);
    }
}

/// Q4_K and Q5_K: two factors, eight 6-bit scales and minimums in 12 bytes, any fifth bits, and the nibbles.
fn with_minimums(block: &[u8], codes: &mut [u8; GROUP], scales: &mut [u8]) {
    let (packed, (fifth, nibbles)) = (&block[4..16], block[16..].split_at(block.len() - 16 - GROUP / 2));
    scales[..4].copy_from_slice(&block[..4]);
    for i in 0..4 {
        let (scale, minimum, late) = (packed[i], packed[i + 4], packed[i + 8]);
        (scales[4 + i], scales[8 + i]) = (scale & 63, late & 15 | scale >> 6 << 4);
        (scales[12 + i], scales[16 + i]) = (minimum & 63, late >> 4 | minimum >> 6 << 4);
    }
    for (part, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
        let top = if fifth.is_empty() { [0; 4] } else { field(fifth, part, 1) };
        *codes = join(field(&nibbles[part / 2 * 32..], part % 2 * 4, 15), top);
    }
}

/// The bits from `shift` on and within `mask` of each of 32 bytes, eight to a word.
#[inline(always)]
fn field(bytes: &[u8], shift: usize, mask: u8) -> [u64; 4] {
    let words = &bytes.as_chunks().0[..4];
    std::array::from_fn(|i| u64::from_ne_bytes(words[i]) >> shift & u64::from_ne_bytes([mask; 8]))
}

/// Codes from their low nibbles and the bits above.
#[inline(always)]
fn join(low: [u64; 4], top: [u64; 4]) -> [u8; 32] {
    bytemuck::cast::<[u64; 4], _>(std::array::from_fn(|i| low[i] | top[i] << 4))
}

/// Q6_K: the low nibbles, the top two bits, and the scales.
fn six_bits(block: &[u8], codes: &mut [u8; GROUP], scales: &mut [u8]) {
    scales.copy_from_slice(&block[192..]);
    for (part, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
        let (half, quarter) = (part / 4, part % 4);
        let low = field(&block[half * 64 + quarter % 2 * 32..], quarter / 2 * 4, 15);
        *codes = join(low, field(&block[128 + half * 32..], 2 * quarter, 3));
    }
}
