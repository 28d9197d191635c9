//! Seeded values for inputs.

use gral::DType;

use crate::element::{Element, is_real};
use crate::format::Format;
use crate::tensor::{Tensor, count};

/// SplitMix64, with no call to the platform's math library, so that a seed gives the same values everywhere.
pub(crate) struct Rng(u64);

impl Rng {
    pub fn new(seed: u64, name: &str) -> Self {
        name.bytes().fold(Self(seed), |mut rng, byte| Self(rng.bits() ^ u64::from(byte)))
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit.max(1) as u64) as usize
    }

    fn uniform(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Close to a standard normal: the sum of three uniform values.
    fn normal(&mut self) -> f64 {
        let bits = self.bits();
        let part = |shift: u32| (bits >> shift & 0x1F_FFFF) as f64;
        (part(0) + part(21) + part(42)) / f64::from(1 << 20) - 3.0
    }
}

/// What an input holds.
#[derive(Clone, Debug)]
pub(crate) enum Data {
    /// Normal values of this deviation, or integers from the type's whole range.
    Random(f64),
    /// Standard normal values around this mean.
    Around(f64),
    Between(f64, f64),
    /// Random, with each row's last value much the largest, so that a dropped tail shows.
    Spiked,
    /// Whole numbers from −2 to 2, so that there are many ties.
    Ties,
    /// Random, with one value in this many replaced by the given one.
    Sprinkled(usize, f64),
    /// Indices below this limit.
    Below(usize),
    /// Indices below a limit, with one in this many replaced by the given one.
    Strays(usize, usize, i64),
    /// Every pattern of bits.
    AnyBits,
    /// Other floats, or a matrix, times this.
    Scaled(Box<Data>, f64),
    /// Other floats, of which about every other row, or run of rows, holds its first value throughout.
    ConstantRows(Box<Data>),
    /// Other floats, with one in this many replaced by one of the given ones.
    Planted(Box<Data>, usize, Vec<f64>),
    /// These values, over and over.
    Floats(Vec<f64>),
    Integers(Vec<i64>),
    /// The bytes of values of about 0.1, in the named format.
    Matrix(&'static str),
    /// The output of the same name of another op, given the other inputs.
    OutputOf(&'static str),
}

pub(crate) const NORMAL: Data = Data::Random(1.0);
pub(crate) const POSITIVE: Data = Data::Between(0.25, 3.0);

impl Data {
    pub fn draw(&self, dtype: DType, shape: &[usize], rng: &mut Rng) -> Tensor {
        let (length, row) = (count(shape), shape.last().copied().unwrap_or(1));
        let floats = |value: &mut dyn FnMut(usize) -> f64| Tensor::from_floats(dtype, shape, (0..length).map(value));
        let integers =
            |value: &mut dyn FnMut(usize) -> i64| Tensor::from_integers(dtype, shape, (0..length).map(value));
        match *self {
            // Small values too, or no quotient and no comparison would be of interest.
            Self::Random(_) if !is_real(dtype) => integers(&mut |_| rng.bits() as i64 >> [0, 40, 60][rng.below(3)]),
            Self::Random(deviation) => floats(&mut |_| rng.normal() * deviation),
            Self::Around(mean) => floats(&mut |_| rng.normal() + mean),
            Self::Between(low, high) => floats(&mut |_| low + rng.uniform() * (high - low)),
            Self::Spiked => floats(&mut |i| rng.normal() + if i % row == row - 1 { 8.0 } else { 0.0 }),
            Self::Ties => floats(&mut |_| rng.below(5) as f64 - 2.0),
            Self::Sprinkled(period, value) => {
                floats(&mut |_| if rng.below(period) == 0 { value } else { rng.normal() })
            }
            Self::Below(limit) => integers(&mut |_| rng.below(limit) as i64),
            Self::Strays(limit, period, stray) => {
                integers(&mut |_| if rng.below(period) == 0 { stray } else { rng.below(limit) as i64 })
            }
            Self::AnyBits => Tensor::from_bits(dtype, shape, (0..length).map(|_| rng.bits())),
            Self::Scaled(ref other, factor) => {
                if let Self::Matrix(format) = **other {
                    return Tensor { dtype, shape: shape.to_vec(), bytes: matrix(format, factor, length, rng) };
                }
                let other = other.draw(dtype, shape, rng);
                floats(&mut |i| other.float(i) * factor)
            }
            Self::ConstantRows(ref other) => {
                let (other, run) = (other.draw(dtype, shape, rng), count(&shape[rng.below(shape.len())..]));
                let run = if rng.below(2) == 0 { row } else { run };
                floats(&mut |i| other.float(if (i / run).count_ones() % 2 == 0 { i - i % run } else { i }))
            }
            Self::Planted(ref other, period, ref values) => {
                let other = other.draw(dtype, shape, rng);
                floats(&mut |i| if rng.below(period) == 0 { values[rng.below(values.len())] } else { other.float(i) })
            }
            Self::Floats(ref values) => floats(&mut |i| values[i % values.len()]),
            Self::Integers(ref values) => integers(&mut |i| values[i % values.len()]),
            Self::Matrix(format) => Tensor { dtype, shape: shape.to_vec(), bytes: matrix(format, 1.0, length, rng) },
            Self::OutputOf(_) => Tensor::zeros(dtype, shape),
        }
    }
}

/// Random bytes, but for the scales, which would otherwise be huge or NaN.
fn matrix(name: &str, factor: f64, length: usize, rng: &mut Rng) -> Vec<u8> {
    let format = Format::named(name);
    let (encode, size) = (Element::of(format.scale_type).encode, format.scale_type.size());
    let mut bytes = vec![0; length];
    for chunk in bytes.chunks_mut(8) {
        chunk.copy_from_slice(&rng.bits().to_le_bytes()[..chunk.len()]);
    }
    let (blocks, pitch) = (length / format.bytes, if format.split { 2 } else { format.bytes });
    for block in 0..blocks {
        for &(offset, typical) in format.scales {
            let signed = rng.uniform() * 2.0 - 1.0;
            let scale = (signed + 0.5f64.copysign(signed)) * typical * factor;
            let scale = if format.scale_type == DType::U8 {
                (scale.abs().log2().round() + 128.0) as u64
            } else {
                encode(scale)
            };
            bytes[block * pitch + offset..][..size].copy_from_slice(&scale.to_le_bytes()[..size]);
        }
    }
    if format.split {
        bytes[2 * blocks..(2 * blocks).next_multiple_of(16)].fill(0);
    }
    bytes
}
