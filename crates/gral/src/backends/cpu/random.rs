//! Random floats, by Philox 4x32-10.

use std::f32::consts::TAU;

use super::span::Span;
use super::threads;
use super::tile::{Room, TILE, pieces};
use crate::backend::RandomOp;
use crate::backends::formulas::random::philox;
use crate::{DType, Distribution};

/// A word's top bits, as a fraction of 1.
fn fraction(word: u32, bits: u32) -> f32 {
    (word >> (32 - bits)) as f32 / (1 << bits) as f32
}

fn box_muller(first: u32, second: u32) -> [f32; 2] {
    let radius = (-2.0 * (fraction(first, 24) + fraction(1 << 8, 24)).ln()).sqrt();
    let (sin, cos) = (TAU * fraction(second, 24)).sin_cos();
    [radius * cos, radius * sin]
}

pub(super) unsafe fn random(op: &RandomOp) {
    // SAFETY: the offset is one integer.
    let offset = unsafe { Span::from(op.offset).integer() } as u64;
    let (len, key) = (op.y.len(), [op.seed as u32, (op.seed >> 32) as u32]);
    let bits = match op.y.dtype {
        DType::F16 => 11,
        DType::BF16 => 8,
        _ => 24,
    };
    threads::for_ranges(len.div_ceil(4), 32, &|draws| {
        let mut room = Room::<f32>::new();
        let values = room.zeros(4 * draws.len());
        for draws in pieces(draws, TILE / 4) {
            for (draw, four) in draws.clone().zip(values.as_chunks_mut().0) {
                let count = offset.wrapping_add(draw as u64);
                let words = philox([count as u32, (count >> 32) as u32, 0, 0], key);
                *four = match op.distribution {
                    Distribution::Uniform => words.map(|word| fraction(word, bits)),
                    Distribution::Normal => {
                        bytemuck::cast([box_muller(words[0], words[1]), box_muller(words[2], words[3])])
                    }
                };
            }
            let first = 4 * draws.start;
            // SAFETY: these elements are this thread's alone.
            unsafe { Span::from(op.y).at(first).write(&values[..len.min(4 * draws.end) - first]) };
        }
    });
}

#[cfg(test)]
mod tests {
    /// The known answers that Random123 publishes.
    #[test]
    fn philox_gives_the_published_answers() {
        assert_eq!(super::philox::<u32>([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(super::philox::<u32>([!0; 4], [!0; 2]), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    }
}
