//! Rounds floats to GGUF's blocks.
//!
//! Every scale is rounded up, so that a block's levels reach all of its values, and each value then takes the nearest.
//! A block with a value that is not finite, or whose scale is beyond f16, gets a scale of NaN.

use half::f16;

use super::pack_row;
use crate::backend::{Call, QuantizeOp, Tensor};
use crate::backends::cpu::span::Span;
use crate::backends::cpu::threads;
use crate::format::Encoding;
use crate::{QuantFormat, Result};

const GROUP: usize = 32;

pub(in crate::backends::cpu) unsafe fn quantize(op: &QuantizeOp, call: &Call<'_>) -> Result<()> {
    let (QuantizeOp { format, x, packed }, [rows, cols]) = (*op, op.x.dims());
    if let Encoding::Plain(dtype) = format.encoding() {
        // SAFETY: plain rows are packed as they are.
        return unsafe { call.copy(x, Tensor::contiguous(packed.memory, dtype, &[rows, cols])?) };
    }
    threads::for_ranges_with(call, rows, 4 * cols, cols, &|rows, values| {
        let mut blocks = vec![0; cols / format.block_values() * format.block_bytes()];
        for row in rows {
            // SAFETY: nothing writes `x`, and this row of `packed` is this thread's alone.
            let out = unsafe {
                Span::row(&x, row).read(values);
                std::slice::from_raw_parts_mut(Span::row(&packed, row).address, packed.shape()[1])
            };
            for (values, block) in values.chunks(format.block_values()).zip(blocks.chunks_mut(format.block_bytes())) {
                if format == QuantFormat::Q4K { with_minimums(values, block) } else { with_one_scale(values, block) }
            }
            pack_row(format, &blocks, out);
        }
    })
}

/// The least f16 that is no less than `value`, which is not negative, or NaN if there is none.
fn f16_above(value: f32) -> f16 {
    let nearest = f16::from_f32(value);
    let above = f16::from_bits(nearest.to_bits() + u16::from(nearest.to_f32() < value));
    if above.is_finite() { above } else { f16::NAN }
}

fn in_steps(value: f32, step: f32) -> f32 {
    if step.abs() > 0.0 { value / step } else { 0.0 }
}

/// How far values reach below 0 and above it. A NaN makes both infinite.
fn reach(values: &[f32]) -> [f32; 2] {
    let further = |reach: f32, value: f32| if value.is_nan() { f32::INFINITY } else { reach.max(value) };
    values.iter().fold([0.0; 2], |[below, above], &value| [further(below, -value), further(above, value)])
}

/// Q8_0 or Q4_0. Q4_0 has one more negative number than positive ones, which its scale's sign gives to the largest value.
fn with_one_scale(values: &[f32], block: &mut [u8]) {
    let ((scale_bytes, codes), [below, above]) = (block.split_at_mut(2), reach(values));
    let has_bytes = codes.len() == GROUP;
    let scale = f16_above(below.max(above) / if has_bytes { 127.0 } else { 8.0 });
    let scale = if !has_bytes && above > below { -scale } else { scale };
    scale_bytes.copy_from_slice(&scale.to_le_bytes());
    let number = |i: usize| in_steps(values[i], scale.to_f32()).round_ties_even() as i8;
    let nibble = |i: usize| (number(i).clamp(-8, 7) + 8) as u8;
    for (i, code) in codes.iter_mut().enumerate() {
        *code = if has_bytes { number(i) as u8 } else { nibble(i) | nibble(i + GROUP / 2) << 4 };
    }
}

/// Q4_K. The minimums come first, since a scale must span from its group's rounded minimum.
fn with_minimums(values: &[f32], block: &mut [u8]) {
    let reaches: [_; 8] = std::array::from_fn(|group| reach(&values[group * GROUP..][..GROUP]));
    // Each as a 6-bit multiple of one f16.
    let share_a_unit = |sizes: [f32; 8]| {
        let unit = f16_above(sizes.into_iter().fold(0.0, f32::max) / 63.0);
        (unit, sizes.map(|size| (in_steps(size, unit.to_f32()).ceil() as u8).min(63)))
    };
    let (minimum_unit, minimums) = share_a_unit(reaches.map(|[below, _]| below));
    let minimum = |group: usize| minimum_unit.to_f32() * f32::from(minimums[group]);
    let (scale_unit, scales) = share_a_unit(std::array::from_fn(|group| (reaches[group][1] + minimum(group)) / 15.0));

    block[..4].copy_from_slice([scale_unit.to_le_bytes(), minimum_unit.to_le_bytes()].as_flattened());
    for i in 0..4 {
        block[4 + i] = scales[i] | scales[i + 4] >> 4 << 6;
        block[8 + i] = minimums[i] | minimums[i + 4] >> 4 << 6;
        block[12 + i] = scales[i + 4] & 15 | minimums[i + 4] << 4;
    }
    let nibble = |at: usize| {
        let step = scale_unit.to_f32() * f32::from(scales[at / GROUP]);
        (in_steps(values[at] + minimum(at / GROUP), step).round_ties_even() as u8).min(15)
    };
    for (i, code) in block[16..].iter_mut().enumerate() {
        let at = i + i / GROUP * GROUP;
        *code = nibble(at) | nibble(at + GROUP) << 4;
    }
}
