//! Repacks a file's rows into the planes that `quant/params.h` describes.

use gral_kernels::families::quant::{Format, GROUP_VALUES, Planes, SUPER_VALUES, Scales};
use gral_kernels::shared::FloatType;

use crate::QuantFormat;
use crate::backends::gpu::params;
use crate::format::{Encoding, MOST_SCALE_BYTES, levels};

/// The lowest bit of each byte of a word.
const ONES: u32 = 0x0101_0101;
const SUPER_GROUPS: usize = SUPER_VALUES / GROUP_VALUES;

/// A format as the kernels know it.
pub(super) fn kernel_format(format: QuantFormat) -> Format {
    match format.encoding() {
        Encoding::Plain(dtype) => {
            params! { Format { scales: Scales::F32, bits: 8 * dtype.size() as u32, plain_type: dtype } }
        }
        Encoding::Blocks { bits, scales, .. } => Format { scales, bits, plain_type: FloatType::F32 },
    }
}

pub(super) fn planes(format: QuantFormat, rows: usize, cols: usize) -> Planes {
    // The bytes of a K block's factors, and of a group's scale.
    let (super_bytes, scale_bytes) = match format.encoding() {
        Encoding::Plain(_) => (0, 0),
        Encoding::Blocks { scales: Scales::F16 | Scales::LevelsF16, .. } => (0, 2),
        Encoding::Blocks { scales: Scales::F32 | Scales::WithBias, .. } => (0, 4),
        Encoding::Blocks { scales: Scales::WithMinimums | Scales::Nibbles, .. } => (4, 2),
        Encoding::Blocks { scales: Scales::Bytes, .. } => (2, 2),
        Encoding::Blocks { scales: Scales::LevelsBytes, .. } => (2, 1),
        Encoding::Blocks { scales: Scales::Exponents, .. } => (0, 1),
    };
    let bits = kernel_format(format).bits as usize;
    let (extra_bits, main_bits) = match bits {
        ..4 => (bits - 2, 2),
        4..8 => (bits - 4, 4),
        _ => (0, bits),
    };
    let scales = (cols / SUPER_VALUES * super_bytes).next_multiple_of(4);
    let extras = (scales + cols / GROUP_VALUES * scale_bytes).next_multiple_of(8 * extra_bits.max(1));
    let numbers = (extras + cols / 8 * extra_bits).next_multiple_of(16);
    params! { Planes { rows, cols, row_bytes: numbers + cols.div_ceil(8) * main_bits, scales, extras, numbers } }
}

pub(crate) fn packed_row_bytes(format: QuantFormat, cols: usize) -> usize {
    planes(format, 1, cols).row_bytes as usize
}

pub(crate) fn pack_row(format: QuantFormat, row: &[u8], packed: &mut [u8]) {
    let Encoding::Blocks { bits, scales: kind, unpack } = format.encoding() else {
        let (values, padding) = packed.split_at_mut(row.len());
        values.copy_from_slice(row);
        return padding.fill(0);
    };
    let values_of = |bytes: &[u8]| bytes.len() / format.block_bytes() * format.block_values();
    let planes = planes(format, 1, values_of(row));
    packed[..planes.numbers as usize].fill(0);
    let mut put = |plane: u64, index: usize, bytes: &[u8]| {
        packed[plane as usize + index * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
    };
    let (mut codes, mut scales) = ([0; SUPER_VALUES], [0; MOST_SCALE_BYTES]);
    for (index, blocks) in row.chunks(SUPER_VALUES / format.block_values() * format.block_bytes()).enumerate() {
        unpack(format, blocks, &mut codes, &mut scales);
        match kind {
            Scales::F16 | Scales::F32 | Scales::WithBias | Scales::LevelsF16 | Scales::Exponents => {}
            Scales::WithMinimums => put(0, index, &scales[..4]),
            Scales::Bytes => put(0, index, &scales[16..18]),
            Scales::Nibbles => put(0, index, &scales[16..20]),
            Scales::LevelsBytes => put(0, index, &scales[8..10]),
        }
        let groups = &bytemuck::cast::<_, [[u32; 8]; SUPER_GROUPS]>(codes)[..values_of(blocks) / GROUP_VALUES];
        for (own, &quads) in groups.iter().enumerate() {
            let group = index * SUPER_GROUPS + own;
            match kind {
                Scales::F16 | Scales::Bytes | Scales::Nibbles | Scales::LevelsF16 => {
                    put(planes.scales, group, &scales[2 * own..][..2])
                }
                Scales::F32 => put(planes.scales, group, &scales[4 * own..][..4]),
                Scales::WithMinimums => put(planes.scales, group, &[scales[4 + own], scales[12 + own]]),
                Scales::WithBias => put(planes.scales, group, &[0, 1, 16, 17].map(|at| scales[2 * own + at])),
                Scales::LevelsBytes | Scales::Exponents => put(planes.scales, group, &[scales[own]]),
            }
            if bits == 8 {
                put(planes.numbers, group, bytemuck::bytes_of(&quads.map(|quad| quad ^ (0x80 * ONES))));
            } else if levels(kind).is_some() {
                let pairs: [[u8; 2]; 16] = bytemuck::cast(quads);
                put(planes.numbers, group, &pairs.map(|[first, second]| first | second << 4));
            } else {
                let main = if bits < 4 { 2 } else { 4 };
                let (numbers, extras) =
                    if bits < 4 { split_bits::<2>(quads, bits) } else { split_bits::<4>(quads, bits) };
                put(planes.numbers, group, bytemuck::cast_slice(&numbers[..main]));
                put(planes.extras, group, bytemuck::cast_slice(&extras[..bits as usize - main]));
            }
        }
    }
}

/// Makes unsigned numbers of `bits` bits signed, less half their range, and parts their top `MAIN` bits from the rest.
#[inline]
fn split_bits<const MAIN: u32>(quads: [u32; 8], bits: u32) -> ([u32; 4], [u32; 2]) {
    let extra = bits - MAIN;
    let (mut tops, mut extras) = ([0; 4], [0; 2]);
    for (quad, numbers) in (0..).zip(quads) {
        let top = ((numbers >> extra) & (((1 << MAIN) - 1) * ONES)) ^ (ONES << (MAIN - 1));
        tops[(quad * MAIN / 8) as usize] |= top << (8 - MAIN - quad * MAIN % 8);
        extras[(quad * extra / 8) as usize] |= (numbers & (((1 << extra) - 1) * ONES)) << (quad * extra % 8);
    }
    (tops, extras)
}
