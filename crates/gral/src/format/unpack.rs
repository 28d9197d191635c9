//! Takes GGUF's blocks apart. Each function is an [`Unpack`](super::Unpack).

use super::{QuantFormat, SUPER_VALUES};

/// Blocks of 32 values: a scale, then signed bytes.
pub(super) fn scale_and_bytes(format: QuantFormat, blocks: &[u8], codes: &mut [u8; SUPER_VALUES], scales: &mut [u8]) {
    let scale_bytes = format.block_bytes() - 32;
    let outputs = codes.as_chunks_mut::<32>().0.iter_mut().zip(scales.chunks_exact_mut(scale_bytes));
    for (block, (codes, scale)) in blocks.chunks_exact(format.block_bytes()).zip(outputs) {
        scale.copy_from_slice(&block[..scale_bytes]);
        codes.iter_mut().zip(&block[scale_bytes..]).for_each(|(code, byte)| *code = byte ^ 0x80);
    }
}

/// Blocks of 32 values: an f16 scale, any fifth bits, then nibbles.
pub(super) fn scale_and_nibbles(format: QuantFormat, blocks: &[u8], codes: &mut [u8; SUPER_VALUES], scales: &mut [u8]) {
    let outputs = codes.as_chunks_mut::<32>().0.iter_mut().zip(scales.as_chunks_mut().0);
    for (block, (codes, scale)) in blocks.chunks_exact(format.block_bytes()).zip(outputs) {
        *scale = [block[0], block[1]];
        spread(&block[2..], codes);
    }
}

/// Blocks of 32 values: an f16 scale, an f16 bias, any fifth bits, then nibbles.
pub(super) fn scale_bias_and_nibbles(
    format: QuantFormat,
    blocks: &[u8],
    codes: &mut [u8; SUPER_VALUES],
    scales: &mut [u8],
) {
    for (i, (block, codes)) in blocks.chunks_exact(format.block_bytes()).zip(codes.as_chunks_mut().0).enumerate() {
        scales[2 * i..][..2].copy_from_slice(&block[..2]);
        scales[16 + 2 * i..][..2].copy_from_slice(&block[2..4]);
        spread(&block[4..], codes);
    }
}

/// MXFP4: an exponent, then nibbles.
pub(super) fn exponent_and_nibbles(
    format: QuantFormat,
    blocks: &[u8],
    codes: &mut [u8; SUPER_VALUES],
    scales: &mut [u8],
) {
    for (i, (block, codes)) in blocks.chunks_exact(format.block_bytes()).zip(codes.as_chunks_mut().0).enumerate() {
        scales[i] = block[0];
        spread(&block[1..], codes);
    }
}

/// The codes of any fifth bits and then 16 bytes, whose low nibbles come before their high ones.
#[inline(always)]
fn spread(bytes: &[u8], codes: &mut [u8; 32]) {
    let (fifth, nibbles) = bytes.split_at(bytes.len() - 16);
    for (i, byte) in nibbles[..16].iter().enumerate() {
        (codes[i], codes[i + 16]) = (byte & 15, byte >> 4);
    }
    for (codes, bits) in codes.as_chunks_mut::<8>().0.iter_mut().zip(fifth) {
        codes.iter_mut().enumerate().for_each(|(i, code)| *code |= (bits >> i & 1) << 4);
    }
}

/// Q4_K and Q5_K: two factors, eight 6-bit scales and minimums in 12 bytes, any fifth bits, and the nibbles.
pub(super) fn with_minimums(_: QuantFormat, block: &[u8], codes: &mut [u8; SUPER_VALUES], scales: &mut [u8]) {
    let (packed, (fifth, nibbles)) = (&block[4..16], block[16..].split_at(block.len() - 16 - SUPER_VALUES / 2));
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
pub(super) fn six_bits(_: QuantFormat, block: &[u8], codes: &mut [u8; SUPER_VALUES], scales: &mut [u8]) {
    scales[..18].copy_from_slice(&block[192..]);
    for (part, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
        let (half, quarter) = (part / 4, part % 4);
        let low = field(&block[half * 64 + quarter % 2 * 32..], quarter / 2 * 4, 15);
        *codes = join(low, field(&block[128 + half * 32..], 2 * quarter, 3));
    }
}

/// Q2_K: the scales and minimums, the codes, and two factors.
pub(super) fn two_bits(_: QuantFormat, block: &[u8], codes: &mut [u8; SUPER_VALUES], scales: &mut [u8]) {
    scales[..16].copy_from_slice(&block[..16]);
    scales[16..20].copy_from_slice(&block[80..]);
    for (part, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
        *codes = join(field(&block[16 + part / 4 * 32..], part % 4 * 2, 3), [0; 4]);
    }
}

/// Q3_K: the top bits, the low two, sixteen 6-bit scales in 12 bytes, and their factor.
pub(super) fn three_bits(_: QuantFormat, block: &[u8], codes: &mut [u8; SUPER_VALUES], scales: &mut [u8]) {
    for (i, scale) in scales[..16].iter_mut().enumerate() {
        let (low, top) = (block[96 + i % 8] >> (i / 8 * 4) & 15, block[104 + i % 4] >> (i / 4 * 2) & 3);
        *scale = (top << 4 | low).wrapping_sub(32);
    }
    scales[16..18].copy_from_slice(&block[108..]);
    for (part, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
        let (low, top) = (field(&block[32 + part / 4 * 32..], part % 4 * 2, 3), field(block, part, 1));
        *codes = join(std::array::from_fn(|i| low[i] | top[i] << 2), [0; 4]);
    }
}

/// IQ4_XS: a factor, the top two bits of eight scales, their low four, and the nibbles.
pub(super) fn six_bit_scales(_: QuantFormat, block: &[u8], codes: &mut [u8; SUPER_VALUES], scales: &mut [u8]) {
    scales[8..10].copy_from_slice(&block[..2]);
    for (i, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
        scales[i] = (block[2 + i / 4] >> (i % 4 * 2) & 3) << 4 | block[4 + i / 2] >> (i % 2 * 4) & 15;
        spread(&block[8 + 16 * i..][..16], codes);
    }
}
