//! Repacks GGUF rows into the planes that `kernels/portable/quant_layout.h` describes.

use bytemuck::{Pod, Zeroable};

use crate::QuantFormat::{self, BF16, F16, F32, Q4_0, Q4_0Split, Q4K, Q5_0, Q5K, Q6K, Q8_0, Q8_0F32};
use crate::backend::Weights;

/// Numbers that share a scale.
pub(super) const GROUP_VALUES: usize = 32;

/// The kernels' `QUANT_` code of a format.
pub(super) fn format_code(format: QuantFormat) -> u32 {
    match format {
        F32 => 0,
        F16 => 1,
        BF16 => 2,
        Q8_0 => 3,
        Q8_0F32 => 4,
        Q4_0 | Q4_0Split => 5,
        Q5_0 => 6,
        Q4K => 7,
        Q5K => 8,
        Q6K => 9,
    }
}

/// The bytes of a K block's factors, the bytes of a group's scale, and the bits of a number.
fn parts(format: QuantFormat) -> (usize, usize, usize) {
    match format {
        F32 => (0, 0, 32),
        F16 | BF16 => (0, 0, 16),
        Q8_0 => (0, 2, 8),
        Q8_0F32 => (0, 4, 8),
        Q4_0 | Q4_0Split => (0, 2, 4),
        Q5_0 => (0, 2, 5),
        Q4K => (4, 2, 4),
        Q5K => (4, 2, 5),
        Q6K => (2, 2, 6),
    }
}

/// `quant_layout`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Layout {
    rows: u64,
    cols: u64,
    row_bytes: u64,
    scales: u64,
    extras: u64,
    numbers: u64,
}

impl Layout {
    fn new(format: QuantFormat, rows: usize, cols: usize) -> Self {
        let (super_bytes, scale_bytes, bits) = parts(format);
        let (extra_bits, main_bits) = if bits < 8 { (bits - 4, 4) } else { (0, bits) };
        let scales = (cols / 256 * super_bytes).next_multiple_of(4);
        let extras = (scales + cols / GROUP_VALUES * scale_bytes).next_multiple_of(8 * extra_bits.max(1));
        let numbers = (extras + cols / 8 * extra_bits).next_multiple_of(16);
        let row_bytes = numbers + cols.div_ceil(8) * main_bits;
        let [rows, cols, row_bytes, scales, extras, numbers] =
            [rows, cols, row_bytes, scales, extras, numbers].map(|size| size as u64);
        Self { rows, cols, row_bytes, scales, extras, numbers }
    }

    pub(super) fn of(weights: &Weights) -> Self {
        Self::new(weights.format, weights.rows, weights.cols)
    }
}

pub(in crate::backends::gpu) fn packed_row_bytes(format: QuantFormat, cols: usize) -> usize {
    Layout::new(format, 1, cols).row_bytes as usize
}

pub(in crate::backends::gpu) fn pack_row(format: QuantFormat, row: &[u8], packed: &mut [u8]) {
    if format.block_values() == 1 {
        let (values, padding) = packed.split_at_mut(row.len());
        values.copy_from_slice(row);
        return padding.fill(0);
    }
    let layout = Layout::new(format, 1, row.len() / format.block_bytes() * format.block_values());
    let (super_bytes, scale_bytes, bits) = parts(format);
    let groups = format.block_values() / GROUP_VALUES;
    packed[..layout.numbers as usize].fill(0);
    let mut put = |plane: u64, index: usize, bytes: &[u8]| {
        packed[plane as usize + index * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
    };
    for (index, block) in row.chunks_exact(format.block_bytes()).enumerate() {
        put(0, index, if format == Q6K { &block[208..] } else { &block[..super_bytes] });
        if bits == 8 {
            put(layout.scales, index, &block[..scale_bytes]);
            put(layout.numbers, index, &block[scale_bytes..]);
            continue;
        }
        for group in 0..groups {
            let (scale, numbers) = read_group(format, block, group);
            let (nibbles, extras) = split_bits(numbers, bits as u32);
            put(layout.scales, index * groups + group, &scale);
            put(layout.numbers, index * groups + group, nibbles.map(u32::to_le_bytes).as_flattened());
            put(layout.extras, index * groups + group, extras.map(u32::to_le_bytes)[..bits - 4].as_flattened());
        }
    }
}

/// The lowest bit of each byte of a word.
const ONES: u32 = 0x0101_0101;

/// One group of a block of 4 to 6 bits: its two scale bytes, and its unsigned numbers, four to a word.
#[inline]
fn read_group(format: QuantFormat, block: &[u8], group: usize) -> ([u8; 2], [u32; 8]) {
    let word = |at: usize| u32::from_le_bytes([block[at], block[at + 1], block[at + 2], block[at + 3]]);
    let field = |at: usize, shift: usize, mask: u32| (word(at) >> shift) & (mask * ONES);
    match format {
        Q4K | Q5K => {
            let packed = &block[4..16];
            let six_bits = |min: usize| match group {
                0..4 => packed[group + 4 * min] & 63,
                _ => (packed[group + 4] >> (4 * min)) & 15 | (packed[group - 4 + 4 * min] >> 6) << 4,
            };
            let low = block.len() - 128 + group / 2 * 32;
            let fifth = |quad: usize| if format == Q5K { field(16 + 4 * quad, group, 1) << 4 } else { 0 };
            let quad = |quad: usize| field(low + 4 * quad, group % 2 * 4, 15) | fifth(quad);
            ([six_bits(0), six_bits(1)], std::array::from_fn(quad))
        }
        Q6K => {
            let (half, quarter) = (group / 4, group % 4);
            let (low, high) = (64 * half + quarter % 2 * 32, 128 + 32 * half);
            let quad = |i: usize| field(low + 4 * i, quarter / 2 * 4, 15) | field(high + 4 * i, 2 * quarter, 3) << 4;
            ([block[192 + 2 * group], block[193 + 2 * group]], std::array::from_fn(quad))
        }
        _ => {
            // The product spreads four neighbouring bits over the four bytes.
            let spread = |quad: usize| (((word(2) >> (4 * quad)) & 15) * 0x0020_4081) & ONES;
            let fifth = |quad: usize| if format == Q5_0 { spread(quad) << 4 } else { 0 };
            let quad = |quad: usize| field(block.len() - 16 + quad % 4 * 4, quad / 4 * 4, 15) | fifth(quad);
            ([block[0], block[1]], std::array::from_fn(quad))
        }
    }
}

/// Makes unsigned numbers of `bits` bits signed, less half their range, and parts their top four bits from the rest.
#[inline]
fn split_bits(quads: [u32; 8], bits: u32) -> ([u32; 4], [u32; 2]) {
    let extra = bits - 4;
    let top = |quad: usize| ((quads[quad] >> extra) & (15 * ONES)) ^ (8 * ONES);
    let mut extras = [0; 2];
    for (quad, numbers) in (0..).zip(quads) {
        extras[(quad * extra / 8) as usize] |= (numbers & (((1 << extra) - 1) * ONES)) << (quad * extra % 8);
    }
    (std::array::from_fn(|word| top(2 * word) << 4 | top(2 * word + 1)), extras)
}
