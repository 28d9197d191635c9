//! The choices that make up a random case: sizes, types, values and layouts.

use std::ops::RangeInclusive;

use gral::DType::{self, F8E4M3, F16, I8, I64, U8, U32};
use serde_json::Value;

use super::data::{Data, NORMAL, Rng};
use super::spec::Spec;
use super::{ALL, FLOATS, INDICES};
use crate::case::{Placement, number};
use crate::element::{Element, is_real};

/// Widths of heads, layers and vocabularies in real models, for which kernels are tuned.
const WIDTHS: [usize; 22] = [
    64, 96, 128, 256, 384, 512, 576, 768, 896, 1024, 1536, 2048, 3072, 4096, 5120, 8192, 11_008, 14_336, 32_000,
    50_257, 128_256, 151_936,
];
const SPECIAL: [f64; 5] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];

pub(crate) struct Draw {
    rng: Rng,
    /// About how many elements the case's largest tensor may have.
    pub room: usize,
    /// Whether inputs may hold special values. Most cases have none, since one NaN hides all else in its sum.
    pub wild: bool,
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        let mut draw = Self { rng: Rng::new(seed, "shapes"), room: 0, wild: false };
        let power = if draw.one_in(60) { 21..=22 } else { 5..=20 };
        draw.room = 1 << draw.between(power);
        draw.wild = draw.between(1..=5) <= 2;
        draw
    }

    pub fn bits(&mut self) -> u64 {
        self.rng.bits()
    }

    pub fn between(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.rng.below((range.end() + 1).saturating_sub(*range.start()))
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.rng.below(times) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.below(choices.len())].clone()
    }

    /// The name of one entry of a table.
    pub fn name<T>(&mut self, table: &[(&'static str, T)]) -> &'static str {
        table[self.rng.below(table.len())].0
    }

    pub fn float(&mut self) -> DType {
        self.pick(&FLOATS)
    }

    pub fn index(&mut self) -> DType {
        self.pick(&INDICES)
    }

    pub fn dtype(&mut self) -> DType {
        if self.one_in(2) { self.float() } else { self.pick(&ALL) }
    }

    /// A type for an op that only moves elements.
    pub fn stored(&mut self) -> DType {
        if self.one_in(8) { F8E4M3 } else { self.convertible() }
    }

    /// A type that casts to and from all that ops compute on.
    pub fn convertible(&mut self) -> DType {
        if self.one_in(10) { I8 } else { self.dtype() }
    }

    /// The types of a conversion: these, or sometimes FP8 on one side or both, and then a float on the other.
    pub fn maybe_fp8(&mut self, types: [DType; 2]) -> [DType; 2] {
        let float = self.float();
        if self.one_in(6) {
            self.pick(&[[float, F8E4M3], [float, F8E4M3], [F8E4M3, float], [F8E4M3; 2]])
        } else {
            types
        }
    }

    /// The numbers below `count`, in any order.
    pub fn order(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        (1..count).for_each(|last| order.swap(last, self.between(0..=last)));
        order
    }

    /// A length from 1 to `limit`: any, aligned, next to a power of two, or that of a real model.
    pub fn size(&mut self, limit: usize) -> usize {
        let limit = limit.max(1);
        let most = limit.ilog2() as usize;
        let power = 1 << self.between(0..=most).max(self.between(0..=most));
        let rough = self.between(power..=limit.min(2 * power - 1));
        let widths = &WIDTHS[..WIDTHS.partition_point(|&width| width <= limit)];
        let size = match self.between(0..=7) {
            0 => power,
            1 => power + self.pick(&[0, 2]) - 1,
            2 | 3 => rough.next_multiple_of(self.pick(&[4, 8, 8, 32, 64])),
            4 | 5 if !widths.is_empty() => self.pick(widths),
            _ => rough,
        };
        if (1..=limit).contains(&size) { size } else { rough }
    }

    /// The length, or seldom 0.
    pub fn or_empty(&mut self, length: usize) -> usize {
        if self.one_in(80) { 0 } else { length }
    }

    /// A shape with no empty axis and at most `room` elements.
    pub fn filled(&mut self, rank: usize, mut room: usize) -> Vec<usize> {
        let (mut shape, mut order) = (vec![1; rank], self.order(rank));
        if !self.one_in(3) {
            order.sort_by_key(|&axis| axis + 1 != rank);
        }
        for (turn, &axis) in order.iter().enumerate() {
            // Of many axes, the first would leave the others no room.
            shape[axis] = self.size(if rank - turn > 2 && rank > 3 { 2 * room.isqrt() } else { room });
            room /= shape[axis];
        }
        shape
    }

    /// As [`filled`](Self::filled), for a rank that is known.
    pub fn sizes<const RANK: usize>(&mut self, room: usize) -> [usize; RANK] {
        let shape = self.filled(RANK, room);
        std::array::from_fn(|axis| shape[axis])
    }

    /// A shape of at least `least` axes that fits the case's room.
    pub fn shape(&mut self, least: usize) -> Vec<usize> {
        let rank = if self.one_in(8) { self.between(least..=7) } else { self.pick(&[1, 2, 2, 2, 3, 3, 4]).max(least) };
        let mut shape = self.filled(rank, self.room);
        shape.iter_mut().for_each(|size| *size = self.or_empty(*size));
        shape
    }

    /// A shape that broadcasts to `shape`: mostly that itself.
    pub fn broadcast(&mut self, shape: &[usize]) -> Vec<usize> {
        if !self.one_in(3) {
            return shape.to_vec();
        }
        let first = if self.one_in(2) { 0 } else { self.between(0..=shape.len()) };
        shape[first..].iter().map(|&size| self.pick(&[1, size])).collect()
    }

    /// A factor, such as `alpha`.
    pub fn factor(&mut self) -> f64 {
        self.pick(&[1.0, 1.0, 0.0, -1.0, 0.5, 0.125, 1.7371, -2.3, 30.0])
    }

    pub fn eps(&mut self) -> f64 {
        self.pick(&[1e-5, 1e-5, 1e-6, 1e-12, 0.01, 0.0])
    }

    /// A number to use in place of a tensor of `dtype`.
    pub fn number(&mut self, dtype: DType) -> Value {
        if !is_real(dtype) {
            let whole = self.bits() as i64 >> self.pick(&[0, 40, 61, 61]);
            let element = Element::of(dtype);
            return if dtype == I64 { whole } else { (element.decode)(whole as u64) as i64 }.into();
        }
        let unusual = [self.pick(&SPECIAL), 1e30, -1e-30, 65_520.0, 1e-7];
        number(if self.one_in(4) { self.pick(&unusual) } else { self.pick(&[0.1, 1.0, -1.0, 2.0, 0.5, 3.0, -1.7371]) })
    }

    /// Ordinary values.
    pub fn tame(&mut self) -> Data {
        match self.between(0..=11) {
            0 => Data::Spiked,
            1 => Data::Ties,
            2 => Data::Between(0.25, 3.0),
            3 => Data::Random(self.pick(&[0.05, 4.0, 12.0])),
            _ => NORMAL,
        }
    }

    /// Values for `count` elements, which in a wild case may be special, constant along rows or far from 0.
    pub fn special(&mut self, count: usize) -> Data {
        let mut data = self.tame();
        if self.wild && self.one_in(5) {
            data = Data::Around(self.pick(&[30.0, -300.0, 1000.0]));
        }
        if self.wild && self.one_in(4) {
            data = Data::ConstantRows(data.into());
        }
        if self.wild && self.one_in(3) {
            let values = if self.one_in(4) { SPECIAL.to_vec() } else { vec![self.pick(&SPECIAL)] };
            data = Data::Planted(data.into(), self.period(count), values);
        }
        data
    }

    /// As [`special`](Self::special), and huge or tiny too.
    pub fn extreme(&mut self, dtype: DType, count: usize) -> Data {
        let data = self.special(count);
        let sizes: &[f64] = match dtype {
            F8E4M3 => &[0.01, 100.0],
            F16 => &[1e-6, 1e-3, 50.0, 4e3],
            _ => &[1e-28, 1e-12, 1e-4, 1e5, 1e12, 1e26],
        };
        match self.between(0..=7) {
            0 | 1 if self.wild => Data::Scaled(data.into(), self.pick(sizes)),
            2 if self.wild => Data::Planted(data.into(), self.period(count), vec![self.pick(sizes), -self.pick(sizes)]),
            _ => data,
        }
    }

    /// How many elements there are for each planted value. Mostly, a tensor gets a few.
    fn period(&mut self, count: usize) -> usize {
        if self.one_in(3) { self.size(count) } else { count / self.between(1..=4) + 1 }
    }

    /// Makes the named inputs, of those that `spec` has, hold what `data` draws for a type and a number of elements.
    fn fill(&mut self, mut spec: Spec, keys: &[&str], data: fn(&mut Self, DType, usize) -> Data) -> Spec {
        for (input, held) in spec.inputs.iter_mut().filter(|(input, _)| keys.contains(&input.key)) {
            *held = match is_real(input.dtype) {
                true => data(self, input.dtype, input.shape.iter().product()),
                false => self.pick(&[NORMAL, NORMAL, Data::Ties, Data::AnyBits]),
            };
        }
        spec
    }

    /// Gives the named inputs [`special`](Self::special) values.
    pub fn with_special(&mut self, spec: Spec, keys: &[&str]) -> Spec {
        self.fill(spec, keys, |draw, _, count| draw.special(count))
    }

    /// Gives the named inputs [`extreme`](Self::extreme) values.
    pub fn with_extreme(&mut self, spec: Spec, keys: &[&str]) -> Spec {
        self.fill(spec, keys, Self::extreme)
    }

    /// Gives the named inputs any values at all, subnormal ones and the greatest too.
    pub fn with_any(&mut self, spec: Spec, keys: &[&str]) -> Spec {
        self.fill(spec, keys, |draw, dtype, count| match draw.wild && draw.one_in(2) {
            true => Data::Planted(Data::AnyBits.into(), 16, SPECIAL.to_vec()),
            false => draw.extreme(dtype, count),
        })
    }

    /// An index of `dtype` that is not below `limit`.
    pub fn stray(&mut self, dtype: DType, limit: usize) -> i64 {
        let strays =
            [limit as i64, limit as i64 + 1, -1, i32::MIN.into(), i32::MAX.into(), 1 << 32, i64::MIN, i64::MAX];
        self.pick(&strays[..if matches!(dtype, U8 | U32 | DType::I32) { 5 } else { 8 }])
    }

    /// Adds an input of indices below `limit`, which may crowd together. In a wild case some may be out of range.
    pub fn with_indices(&mut self, spec: Spec, key: &'static str, shape: &[usize], limit: usize) -> Spec {
        let (dtype, used) = (self.index(), if self.one_in(4) { self.size(limit) } else { limit });
        let data = match self.wild && self.one_in(2) {
            true => Data::Strays(used, self.period(shape.iter().product()), self.stray(dtype, limit)),
            false => Data::Below(used),
        };
        spec.input(key, dtype, shape, data)
    }

    /// Sometimes gives some of the named tensors, of those that `spec` has as floats, float types of their own.
    pub fn maybe_retyped(&mut self, mut spec: Spec, keys: &[&str]) -> Spec {
        let mixes = self.one_in(4);
        for key in keys {
            let is_float = spec.operands().any(|operand| operand.key == *key && operand.dtype.is_float());
            if mixes && is_float && !self.one_in(3) {
                spec = spec.retyped(key, self.float());
            }
        }
        spec
    }

    /// Sometimes has `output` overwrite one of `inputs` that has its type and shape.
    pub fn maybe_in_place(&mut self, spec: Spec, output: &str, inputs: &[&str]) -> Spec {
        let (key, written) = (self.pick(inputs), spec.operand(output));
        let fits = spec.inputs.iter().any(|(x, _)| (x.key, x.dtype, &x.shape) == (key, written.dtype, &written.shape));
        let is_free = !spec.call.in_place.values().any(|taken| taken == key);
        if fits && is_free && self.one_in(3) { spec.in_place(output, key) } else { spec }
    }

    /// Lays out the tensors: as the op chose, all alike, or each in its own way.
    pub fn scatter(&mut self, mut spec: Spec) -> Spec {
        let (manner, shared) = (self.between(0..=7), self.bits());
        for operand in spec.operands().cloned().collect::<Vec<_>>() {
            let mut placement = match manner {
                0 | 1 => Self { rng: Rng::new(shared, "layout"), ..*self }.placement(&operand.shape),
                2 | 3 if self.one_in(manner) => self.placement(&operand.shape),
                _ => continue,
            };
            if spec.may_repeat(operand.key) && !operand.shape.is_empty() && self.one_in(10) {
                placement.strides[self.rng.below(operand.shape.len())] = 0;
            }
            spec.call.placement.insert(operand.key.into(), placement);
        }
        spec
    }

    fn placement(&mut self, shape: &[usize]) -> Placement {
        // Multiples of 8 keep what is aligned so, and tuned kernels then take the view.
        let unit = self.pick(&[1, 8]);
        let offset = unit * self.pick(&[0, 0, 1, 1, 2, 3, 4, 7]);
        let (permuted, gapped, mut stride) = (self.one_in(3), self.one_in(2), self.pick(&[1, 1, 1, 1, 1, 1, 2, 3]));
        let inner_first = if permuted { self.order(shape.len()) } else { (0..shape.len()).rev().collect() };
        let mut strides = vec![0; shape.len()];
        for axis in inner_first {
            strides[axis] = stride;
            stride *= shape[axis].max(1);
            // A gap after a short run would multiply the memory that the tensor spans.
            if gapped && 2 * stride >= unit && self.one_in(2) {
                stride += unit * self.between(1..=3).min(2 * stride / unit);
            }
        }
        Placement { offset, strides }
    }
}
