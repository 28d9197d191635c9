//! Random numbers, by Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

use std::f64::consts::TAU;

use gral::DType::{self, I64};
use gral::Distribution;

use super::Op;
use crate::element::Element;
use crate::generate::data::Data;
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{FLOATS, LAYOUTS, nth};
use crate::reference::bounded::Bounded;
use crate::reference::{Job, Solved};

pub(super) const OPS: &[Op] = &[Op {
    name: "random",
    run: |stream, args| {
        let (distribution, seed) = (args.params.choose("distribution", DISTRIBUTIONS)?, args.params.get("seed")?);
        Ok(stream.random(distribution, seed, args.output("offset")?, args.output("y")?)?)
    },
    reference: solve,
    cases,
    random: draw_random,
    weight: 1,
}];

const DISTRIBUTIONS: &[(&str, Distribution)] = &[("uniform", Distribution::Uniform), ("normal", Distribution::Normal)];

pub(super) fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let (first, second) = (u64::from(counter[0]) * 0xD251_1F53, u64::from(counter[2]) * 0xCD9E_8D57);
        let high = |product: u64| (product >> 32) as u32;
        counter = [high(second) ^ counter[1] ^ key[0], second as u32, high(first) ^ counter[3] ^ key[1], first as u32];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    counter
}

/// A word's top `bits` bits, as a fraction.
pub(super) fn fraction(word: u32, bits: u32) -> f64 {
    f64::from(word >> (32 - bits)) / f64::from(1 << bits)
}

pub(super) fn box_muller(first: u32, second: u32) -> [f64; 2] {
    let radius = (-2.0 * (fraction(first, 24) + fraction(1 << 8, 24)).ln()).sqrt();
    let (sin, cos) = (TAU * fraction(second, 24)).sin_cos();
    [radius * cos, radius * sin]
}

fn solve(job: &mut Job) -> Solved {
    let normal = job.params.choose("distribution", DISTRIBUTIONS)? == Distribution::Normal;
    let (seed, offset, y) = (job.params.get::<u64>("seed")?, job.input("offset")?.integer(0), job.output("y")?);
    // A window of a large output starts after this many groups of four.
    let skipped = job.params.optional::<i64>("first_element")?.unwrap_or(0) / 4;
    let (draws, bits) = (y.len().div_ceil(4) as i64, Element::of(y.dtype).bits);
    let values = (0..draws).flat_map(|draw| {
        let counter = offset.wrapping_add(skipped + draw);
        let words = philox([counter as u32, (counter >> 32) as u32, 0, 0], [seed as u32, (seed >> 32) as u32]);
        let ([a, b], [c, d]) = (box_muller(words[0], words[1]), box_muller(words[2], words[3]));
        // The angle is rounded, so a normal value's error is absolute.
        if normal {
            [a, b, c, d].map(|value| Bounded::function(value).loosen(1e-5))
        } else {
            words.map(|word| fraction(word, bits).into())
        }
    });
    job.put("y", values.take(y.len()))?;
    job.put_integers("offset", [offset.wrapping_add(draws)])
}

pub fn random(distribution: &str, dtype: DType, shape: &[usize], offset: i64) -> Spec {
    let spec = Spec::new("random").updated("offset", I64, &[1], Data::Integers(vec![offset])).output("y", dtype, shape);
    let spec = spec.named("distribution", distribution).tag(format!("from{offset}"));
    let spec = spec.param("seed", 0x1234_5678_9ABC_DEF1u64);
    if distribution == "uniform" { spec.exact() } else { spec.spread(1e-5, 1.0) }
}

fn cases(specs: &mut Vec<Spec>) {
    for (turn, dtype) in FLOATS.into_iter().enumerate() {
        for (distribution, _) in DISTRIBUTIONS {
            for (length, offset) in [(0, 5), (1, 0), (6, -1), (1024, 3), (4099, (1 << 32) - 9)] {
                specs.push(random(distribution, dtype, &[length], offset));
            }
            specs.push(random(distribution, dtype, &[5, 27], 11).lay(&["y"], nth(&LAYOUTS, 2 * turn)).replayed());
        }
    }
}

fn draw_random(draw: &mut Draw, _: &str) -> Spec {
    let offsets = [0, -3, (1 << 32) - 9, i64::MAX, draw.bits() as i64];
    random(draw.name(DISTRIBUTIONS), draw.float(), &draw.shape(0), draw.pick(&offsets)).param("seed", draw.bits())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers of the authors' Random123 library.
    #[test]
    fn philox_gives_its_published_answers() {
        assert_eq!(philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
        assert_eq!(philox([u32::MAX; 4], [u32::MAX; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
        assert_eq!(
            philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0]),
            [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]
        );
    }

    /// Kolmogorov and Smirnov's test at the 0.1% level. Generated cases hold every backend to these values.
    #[test]
    fn normal_values_follow_the_normal_distribution() {
        let draws = (0..25_000).map(|counter| philox([counter, 0, 0, 0], [7, 0]));
        let mut values: Vec<_> =
            draws.flat_map(|[a, b, c, d]| [box_muller(a, b), box_muller(c, d)]).flatten().collect();
        values.sort_by(f64::total_cmp);
        let count = values.len() as f64;
        let gap = |(rank, value): (usize, &f64)| (0.5 * libm::erfc(-value / 2f64.sqrt()) - rank as f64 / count).abs();
        let widest = values.iter().enumerate().map(gap).fold(0.0, f64::max);
        assert!(widest < 1.95 / count.sqrt(), "{widest}");
    }
}
