//! The ops that place tokens: rotary embeddings, and appending to a cache.

use super::norm::normalize;
use super::simd::multiversion;
use super::span::{Fault, Span};
use super::threads;
use super::tile::unravel;
use crate::backend::{AppendOp, Call, Positions, RopeOp};
use crate::{Pairing, Result};

/// # Safety
///
/// The token is one of the op's.
unsafe fn position(positions: &Positions, sequence: usize, token: usize) -> i64 {
    // SAFETY: passed on to the caller.
    let base = positions.base.as_ref().map_or(0, |base| unsafe { Span::element(base, [sequence, token]).integer() });
    base.wrapping_add(positions.start).wrapping_add(positions.step.wrapping_mul(token as i64))
}

multiversion! {
    fn rotate(head: &mut [f32], pairing: Pairing, cos: &[f32], sin: &[f32]) {
        let turn = |a: f32, b: f32, (cos, sin): (&f32, &f32)| [a * cos - b * sin, b * cos + a * sin];
        let angles = cos.iter().zip(sin);
        match pairing {
            Pairing::Half => {
                let (first, second) = head.split_at_mut(cos.len());
                for ((a, b), angle) in first.iter_mut().zip(second).zip(angles) {
                    [*a, *b] = turn(*a, *b, angle);
                }
            }
            Pairing::Adjacent => {
                for (pair, angle) in head.as_chunks_mut::<2>().0.iter_mut().zip(angles) {
                    *pair = turn(pair[0], pair[1], angle);
                }
            }
        }
    }
}

pub(super) unsafe fn rope(op: &RopeOp, call: &Call<'_>) -> Result<()> {
    // SAFETY: the call is this op's, `turn` asks only for its tokens, and each position is checked.
    unsafe {
        let ([table_rows, _], fault) = (op.cos.dims(), Fault::of(call));
        turn(op, call, &|[sequence, token]| fault.check(position(&op.positions, sequence, token), table_rows))
    }
}

/// A rope that takes each token's row of the tables from `row_of`, or zeros if that gives none.
///
/// # Safety
///
/// The op is running, and the tables have those rows.
pub(super) unsafe fn turn(
    op: &RopeOp,
    call: &Call<'_>,
    row_of: &(dyn Fn([usize; 2]) -> Option<usize> + Sync),
) -> Result<()> {
    let ([batch, tokens, heads, dim], half) = (op.x.dims(), op.rotation.half);
    threads::for_ranges_with(call, batch * tokens, heads * dim, dim + half, &|items, scratch| {
        let (values, zeros) = scratch.split_at_mut(dim);
        zeros.fill(0.0);
        for [sequence, token] in items.map(|item| unravel(item, [batch, tokens])) {
            // SAFETY: the position is checked, the tables are only read, and the token is this thread's alone.
            unsafe {
                let row = row_of([sequence, token]).filter(|_| half > 0);
                let [cos, sin] = [&op.cos, &op.sin]
                    .map(|table| row.map_or(&*zeros, |row| Span::element(table, [row, 0]).floats(half)));
                for head in 0..heads {
                    Span::element(&op.x, [sequence, token, head, 0]).read(values);
                    if let Some(weight) = if head < op.q_heads { &op.weight_q } else { &op.weight_k } {
                        normalize(values, Span::from(*weight), op.eps);
                    }
                    rotate(values, op.rotation.pairing, cos, sin);
                    Span::element(&op.y, [sequence, token, head, 0]).write(values);
                }
            }
        }
    })
}

/// Casts one head into a cache, by way of `values`, which is as wide. Unless `scale` is 0, it is divided by that first.
///
/// # Safety
///
/// As for [`Span`].
#[inline]
pub(super) unsafe fn store(from: Span, to: Span, scale: f32, values: &mut [f32]) {
    // SAFETY: passed on to the caller.
    unsafe {
        if from.dtype == to.dtype {
            return from.copy_to(to, values.len());
        }
        from.read(values);
        if scale != 0.0 {
            values.iter_mut().for_each(|value| *value /= scale);
        }
        to.write(values);
    }
}

/// One thread takes a head's tokens in order, so the later of two with one position wins.
pub(super) unsafe fn append(op: &AppendOp, call: &Call<'_>) -> Result<()> {
    let ([batch, tokens, heads, dim], [_, capacity, _, _]) = (op.x.dims(), op.cache.dims());
    // SAFETY: the call is this op's.
    let fault = unsafe { Fault::of(call) };
    threads::for_ranges_with(call, batch * heads, tokens * dim, dim, &|items, values| {
        for [sequence, head] in items.map(|item| unravel(item, [batch, heads])) {
            for token in 0..tokens {
                // SAFETY: the position is checked, and this head of the cache is this thread's alone.
                unsafe {
                    let Some(row) = fault.check(position(&op.positions, sequence, token), capacity) else { continue };
                    let from = Span::element(&op.x, [sequence, token, head, 0]);
                    let to = Span::element(&op.cache, [sequence, row, head, 0]);
                    store(from, to, 0.0, values);
                }
            }
        }
    })
}
