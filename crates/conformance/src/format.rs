//! The table of weight matrices' formats, each decoded one value at a time.

use gral::DType::{self, BF16, F16, F32, U8};
use gral::QuantFormat;
use half::{bf16, f16};

use crate::case::{Malformed, Params};

/// How a matrix is stored.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub id: QuantFormat,
    pub values: usize,
    pub bytes: usize,
    /// Whether all blocks' scales come before all their data.
    pub split: bool,
    /// Where a block's scales lie, each with the size that gives values of about 0.1, and their type. A `U8` is an
    /// exponent.
    pub scales: &'static [(usize, f64)],
    pub scale_type: DType,
    decode: Decode,
}

type Decode = fn(block: &[u8], index: usize) -> f64;

/// A row of the table. The name and the sizes are gral's, which the stored cases check.
const fn row(
    id: QuantFormat,
    scale_type: DType,
    scales: &'static [(usize, f64)],
    decode: Decode,
) -> (&'static str, Format) {
    let (values, bytes, split) = (id.block_values(), id.block_bytes(), matches!(id, QuantFormat::Q4_0Split));
    (id.name(), Format { id, values, bytes, split, scales, scale_type, decode })
}

/// A format that gral gains fails the build until it has a row. A plain value is a block that holds only its scale.
pub(crate) const FORMATS: &[(&str, Format); QuantFormat::ALL.len()] = &[
    row(QuantFormat::Q4_0, F16, &[(0, 0.02)], q4_0),
    row(QuantFormat::Q5_0, F16, &[(0, 0.01)], q5_0),
    row(QuantFormat::Q8_0, F16, &[(0, 0.0015)], q8_0),
    row(QuantFormat::Q4K, F16, &[(0, 2e-4), (2, 1.5e-3)], q4_k),
    row(QuantFormat::Q5K, F16, &[(0, 1e-4), (2, 1.5e-3)], q5_k),
    row(QuantFormat::Q6K, F16, &[(208, 8e-5)], q6_k),
    row(QuantFormat::Q4_0Split, F16, &[(0, 0.02)], q4_0),
    row(QuantFormat::Q8_0F32, F32, &[(0, 0.0015)], q8_0_f32),
    row(QuantFormat::F32, F32, &[(0, 0.1)], |block, _| single(block)),
    row(QuantFormat::F16, F16, &[(0, 0.1)], |block, _| half_at(block, 0)),
    row(QuantFormat::BF16, BF16, &[(0, 0.1)], |block, _| bf16::from_le_bytes([block[0], block[1]]).to_f64()),
    row(QuantFormat::Q4_1, F16, &[(0, 0.008), (2, 0.05)], q4_1),
    row(QuantFormat::Q5_1, F16, &[(0, 0.004), (2, 0.05)], q5_1),
    row(QuantFormat::Q2K, F16, &[(80, 0.004), (82, 0.006)], q2_k),
    row(QuantFormat::Q3K, F16, &[(108, 0.002)], q3_k),
    row(QuantFormat::IQ4NL, F16, &[(0, 0.0013)], iq4_nl),
    row(QuantFormat::IQ4XS, F16, &[(0, 7e-5)], iq4_xs),
    row(QuantFormat::MXFP4, U8, &[(0, 0.014)], mxfp4),
];

impl Format {
    pub fn of(params: &Params) -> Result<Self, Malformed> {
        params.choose("format", FORMATS)
    }

    pub fn named(name: &str) -> Self {
        FORMATS.iter().find(|(known, _)| *known == name).expect("the generators name only known formats").1
    }

    /// The bytes that hold `count` values.
    pub fn size(self, count: usize) -> usize {
        let blocks = count / self.values;
        if self.split { (2 * blocks).next_multiple_of(16) + 16 * blocks } else { blocks * self.bytes }
    }

    /// The `count` values that `bytes` stand for.
    pub fn decode(self, bytes: &[u8], count: usize) -> Vec<f64> {
        let blocks = count / self.values;
        let mut values = Vec::with_capacity(count);
        let mut decode = |block: &[u8]| values.extend((0..self.values).map(|i| (self.decode)(block, i)));
        if self.split {
            let (scales, data) = bytes.split_at(bytes.len() - 16 * blocks);
            scales.chunks(2).zip(data.chunks(16)).for_each(|(scale, data)| decode(&[scale, data].concat()));
        } else {
            bytes.chunks(self.bytes).for_each(decode);
        }
        values
    }
}

fn half_at(block: &[u8], at: usize) -> f64 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f64()
}

fn single(block: &[u8]) -> f64 {
    f32::from_le_bytes([block[0], block[1], block[2], block[3]]).into()
}

/// Of 16 bytes, the low halves hold values 0 to 15 and the high halves the rest.
fn nibble(data: &[u8], i: usize) -> u8 {
    data[i % 16] >> (i / 16 * 4) & 15
}

fn q4_0(block: &[u8], i: usize) -> f64 {
    half_at(block, 0) * (f64::from(nibble(&block[2..], i)) - 8.0)
}

fn q5_0(block: &[u8], i: usize) -> f64 {
    let high = block[2 + i / 8] >> (i % 8) & 1;
    half_at(block, 0) * (f64::from(high << 4 | nibble(&block[6..], i)) - 16.0)
}

fn q8_0(block: &[u8], i: usize) -> f64 {
    half_at(block, 0) * f64::from(block[2 + i] as i8)
}

fn q8_0_f32(block: &[u8], i: usize) -> f64 {
    single(block) * f64::from(block[4 + i] as i8)
}

/// Each 32 bytes hold 64 values: first the low halves, then the high.
fn k_nibble(data: &[u8], i: usize) -> u8 {
    data[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15
}

/// Each 32 values have a 6-bit scale and a 6-bit minimum, packed into the 12 bytes after the two f16 factors.
fn k_value(block: &[u8], i: usize, quant: u8) -> f64 {
    let (packed, group) = (&block[4..16], i / 32);
    let (scale, minimum) = if group < 4 {
        (packed[group] & 63, packed[group + 4] & 63)
    } else {
        (packed[group + 4] & 15 | (packed[group - 4] >> 6) << 4, packed[group + 4] >> 4 | (packed[group] >> 6) << 4)
    };
    half_at(block, 0) * f64::from(scale) * f64::from(quant) - half_at(block, 2) * f64::from(minimum)
}

fn q4_k(block: &[u8], i: usize) -> f64 {
    k_value(block, i, k_nibble(&block[16..], i))
}

fn q5_k(block: &[u8], i: usize) -> f64 {
    let high = block[16 + i % 32] >> (i / 32) & 1;
    k_value(block, i, high << 4 | k_nibble(&block[48..], i))
}

/// Each half of the block has 64 bytes of low bits and 32 of high bits. Each 16 values have an i8 scale.
fn q6_k(block: &[u8], i: usize) -> f64 {
    let (half, within) = (i / 128, i % 128);
    let low = block[half * 64 + within % 64] >> (within / 64 * 4) & 15;
    let high = block[128 + half * 32 + within % 32] >> (within / 32 * 2) & 3;
    half_at(block, 208) * f64::from(block[192 + i / 16] as i8) * (f64::from(high << 4 | low) - 32.0)
}

fn q4_1(block: &[u8], i: usize) -> f64 {
    half_at(block, 0) * f64::from(nibble(&block[4..], i)) + half_at(block, 2)
}

fn q5_1(block: &[u8], i: usize) -> f64 {
    half_at(block, 0) * (16.0 * bits_at(&block[4..], i, 1) + f64::from(nibble(&block[8..], i))) + half_at(block, 2)
}

/// The number in `count` bits of one byte, from bit `first` of `data` on.
fn bits_at(data: &[u8], first: usize, count: u32) -> f64 {
    f64::from((data[first / 8] >> (first % 8)) % 2u8.pow(count))
}

/// Each 32 bytes hold 128 values: first the lowest two bits of each, and so on up.
fn k_pair(data: &[u8], i: usize) -> f64 {
    bits_at(&data[i / 128 * 32 + i % 32..], i % 128 / 32 * 2, 2)
}

/// Each 16 values have a 4-bit scale and a 4-bit minimum.
fn q2_k(block: &[u8], i: usize) -> f64 {
    let (scale, minimum) = (block[i / 16] % 16, block[i / 16] / 16);
    half_at(block, 80) * f64::from(scale) * k_pair(&block[16..], i) - half_at(block, 82) * f64::from(minimum)
}

/// A clear bit of the first 32 bytes takes 4 from a value. Each 16 values have a 6-bit scale, less 32.
fn q3_k(block: &[u8], i: usize) -> f64 {
    let run = i / 16;
    let scale =
        bits_at(&block[96 + run % 8..], run / 8 * 4, 4) + 16.0 * bits_at(&block[104 + run % 4..], run / 4 * 2, 2);
    let taken = if bits_at(&block[i % 32..], i / 32, 1) == 0.0 { 4.0 } else { 0.0 };
    half_at(block, 108) * (scale - 32.0) * (k_pair(&block[32..], i) - taken)
}

fn iq4_level(data: &[u8], i: usize) -> f64 {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    LEVELS[usize::from(nibble(data, i))].into()
}

fn iq4_nl(block: &[u8], i: usize) -> f64 {
    half_at(block, 0) * iq4_level(&block[2..], i)
}

/// Each 32 values have a 6-bit scale, less 32.
fn iq4_xs(block: &[u8], i: usize) -> f64 {
    let run = i / 32;
    let scale = bits_at(&block[4..], 4 * run, 4) + 16.0 * bits_at(&block[2..], 2 * run, 2);
    half_at(block, 0) * (scale - 32.0) * iq4_level(&block[8 + 16 * run..], i % 32)
}

/// Floats of a sign, two bits of exponent and one of fraction, times a power of two.
fn mxfp4(block: &[u8], i: usize) -> f64 {
    let code = nibble(&block[1..], i);
    let (exponent, fraction) = (i32::from(code >> 1 & 3), f64::from(code & 1) / 2.0);
    let size = if exponent == 0 { fraction } else { (1.0 + fraction) * 2f64.powi(exponent - 1) };
    2f64.powi(i32::from(block[0]) - 127) * if code < 8 { size } else { 0.0 - size }
}
