//! The inner loops over quantized rows.
//!
//! With one token the product is bound by memory: rows are read as a few streams, behind a prefetch. With more,
//! a few rows and tokens meet in registers, so that unpacking and loading are shared. The sums are the same either way.

use std::mem::offset_of;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::layout::{GROUP, Group, LANE, Layout, Scales, specialize};
use crate::backends::cpu::gemm::kernel::{AHEAD, abreast};
use crate::backends::cpu::simd::{Floats, LANES, Level, Words, multiversion, prefetch};

/// A group of activations, rounded to 8 bits with a scale for each lane, and laid out as the weights' codes are.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Rounded {
    codes: [[[i8; 4]; LANES]; 4],
    scales: [f32; LANES],
    /// Each lane's sum: negated, as the bits of an f32, for weights with minimums, else of its codes times −offset.
    sums: [u32; LANES],
}

// SAFETY: its fields are plain numbers, with no padding between them.
unsafe impl Zeroable for Rounded {}
// SAFETY: as above.
unsafe impl Pod for Rounded {}

multiversion! {
    /// Rounds a token's values, which are whole lanes, for weights of this layout.
    pub(super) fn round(values: &[f32], layout: Layout, groups: &mut [Rounded]) {
        // Adding this rounds to an integer, which is then in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        for (values, group) in values.chunks(GROUP).zip(groups) {
            *group = Rounded::zeroed();
            for (lane, values) in values.as_chunks::<LANE>().0.iter().enumerate() {
                // Compared as integers, a NaN is the largest, and so spoils the scale.
                let largest = f32::from_bits(values.iter().fold(0, |bits, value| value.abs().to_bits().max(bits)));
                let factor = if largest > 127.0 / f32::MAX { 127.0 / largest } else { 0.0 };
                let mut codes = [0i8; LANE];
                for (code, value) in codes.iter_mut().zip(values) {
                    *code = (value * factor + ROUNDER).to_bits() as i8;
                }
                for (vector, four) in group.codes.iter_mut().zip(codes.as_chunks().0) {
                    vector[lane] = *four;
                }
                let sum = codes.iter().fold(0i32, |sum, &code| sum.wrapping_add(code.into()));
                let scale = largest / 127.0;
                group.scales[lane] = scale;
                group.sums[lane] =
                    if layout.has_minimums() { (-scale * sum as f32).to_bits() } else { (-layout.offset() * sum) as u32 };
            }
        }
    }
}

/// Adds the products of one group of each row with that of each token.
///
/// # Safety
///
/// Each row has a group of `lanes` lanes `at[0]` bytes on, and each token has a group number `at[1]`.
#[inline(always)]
unsafe fn add_group<V: Floats, const ROWS: usize, const TOKENS: usize>(
    layout: Layout,
    (rows, tokens): ([*const u8; ROWS], [*const Rounded; TOKENS]),
    at: [usize; 2],
    lanes: usize,
    sums: &mut [[V; TOKENS]; ROWS],
) {
    for (row, sums) in rows.into_iter().zip(sums) {
        let row = row.wrapping_add(at[0]);
        for line in 0..layout.group_bytes(LANES).div_ceil(64) {
            prefetch(row.wrapping_add(AHEAD + 64 * line));
        }
        // SAFETY: passed on to the caller.
        unsafe {
            let Group { codes, scales, minimums } = layout.load::<V>(row, lanes);
            for (token, sum) in tokens.into_iter().zip(&mut *sums) {
                let x = token.wrapping_add(at[1]).cast::<u8>();
                let (x_scales, x_sums) =
                    (x.wrapping_add(offset_of!(Rounded, scales)), x.wrapping_add(offset_of!(Rounded, sums)));
                let mut vectors = codes;
                for (j, vector) in vectors.iter_mut().enumerate() {
                    *vector = Words::load(x.wrapping_add(offset_of!(Rounded, codes) + 4 * LANES * j));
                }
                let has_minimums = layout.has_minimums();
                let start = if has_minimums { V::Words::splat(0) } else { Words::load(x_sums) };
                let products = V::from_words(start.add_products(codes, layout.code_bits(), vectors));
                *sum = products.mul_add(scales.mul(V::load(x_scales.cast())), *sum);
                if has_minimums {
                    *sum = minimums.mul_add(V::load(x_sums.cast()), *sum);
                }
            }
        }
    }
}

/// Packed rows that follow each other.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub(super) layout: Layout,
    pub(super) start: *const u8,
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) row_bytes: usize,
}

/// [`dots`] for exactly `TOKENS` tokens.
#[inline(always)]
unsafe fn dot_tokens<V: Floats, const ROWS: usize, const TOKENS: usize>(
    layout: Layout,
    weights: &Packed,
    x: &[Rounded],
    out: &mut [f32],
) {
    let (whole, rest, group_bytes) = (weights.cols / GROUP, weights.cols % GROUP / LANE, layout.group_bytes(LANES));
    let tokens = std::array::from_fn(|token| x[token * weights.cols.div_ceil(GROUP)..].as_ptr());
    for rows in abreast::<ROWS>(weights.rows) {
        let operands = (std::array::from_fn(|i| weights.start.wrapping_add(rows[i] * weights.row_bytes)), tokens);
        let mut sums = [[V::zero(); TOKENS]; ROWS];
        // SAFETY: passed on to the caller.
        unsafe {
            for group in 0..whole {
                add_group(layout, operands, [group.wrapping_mul(group_bytes), group], LANES, &mut sums);
            }
            if rest > 0 && layout.has_small_blocks() {
                add_group(layout, operands, [whole * group_bytes, whole], rest, &mut sums);
            }
        }
        for (row, sums) in rows.into_iter().zip(sums) {
            for (token, sum) in sums.into_iter().enumerate() {
                out[token * weights.rows + row] = sum.sum();
            }
        }
    }
}

multiversion! {
    /// Sets `out[token · rows + row]` to the product of a row with a token of `x`.
    ///
    /// # Safety
    ///
    /// The weights can be read, and `x` is whole tokens of their length.
    pub(super) unsafe fn dots(weights: &Packed, x: &[Rounded], out: &mut [f32]) {
        const ROWS: usize = if matches!(V::LEVEL, Level::Avx512) { 2 } else { 1 };
        const STREAMS: usize = if matches!(V::LEVEL, Level::Portable) { 1 } else { 2 * ROWS };
        const TOKENS: usize = 4;
        let (layout, groups) = (weights.layout, weights.cols.div_ceil(GROUP));
        let (count, mut token) = (x.len() / groups, 0);
        while token < count {
            let (x, out) = (&x[token * groups..], &mut out[token * weights.rows..]);
            // SAFETY: passed on to the caller.
            unsafe {
                if count - token >= TOKENS && !matches!(V::LEVEL, Level::Portable) {
                    specialize!(layout => dot_tokens::<V, ROWS, TOKENS>(layout, weights, x, out));
                    token += TOKENS;
                } else {
                    specialize!(layout => dot_tokens::<V, STREAMS, 1>(layout, weights, x, out));
                    token += 1;
                }
            }
        }
    }
}

multiversion! {
    /// The values of some columns of the first row, which start with a group.
    ///
    /// # Safety
    ///
    /// The row can be read, and has these columns.
    pub(super) unsafe fn expand(weights: &Packed, cols: Range<usize>, out: &mut [f32]) {
        let layout = weights.layout;
        for (group, out) in (cols.start / GROUP..).zip(out[..cols.len()].chunks_mut(GROUP)) {
            let lanes = LANES.min((weights.cols - group * GROUP) / LANE);
            // SAFETY: passed on to the caller.
            let group = unsafe { layout.load::<V>(weights.start.add(group * layout.group_bytes(LANES)), lanes) };
            let [a, b, c, d] = group.codes;
            let codes = [a.to_array(), b.to_array(), c.to_array(), d.to_array()];
            let (scales, minimums) = (group.scales.to_array(), group.minimums.to_array());
            let mut in_order = [[0u32; 4]; LANES];
            for (lane, words) in in_order.iter_mut().enumerate() {
                *words = [codes[0][lane], codes[1][lane], codes[2][lane], codes[3][lane]];
            }
            let in_order: [[u8; LANE]; LANES] = bytemuck::cast(in_order);
            for (lane, (out, codes)) in out.as_chunks_mut::<LANE>().0.iter_mut().zip(in_order).enumerate() {
                let centered = codes.map(|code| code.wrapping_sub(layout.offset() as u8));
                // SAFETY: there is a byte for each lane.
                let codes = V::from_words(unsafe { Words::load_i8(centered.as_ptr()) });
                *out = codes.mul(V::splat(scales[lane])).add(V::splat(-minimums[lane])).to_array();
            }
        }
    }
}
