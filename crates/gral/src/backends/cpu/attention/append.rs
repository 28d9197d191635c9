//! Turns a step's new tokens and writes them into the caches, before they are attended to.

use super::batch::{Sequence, sequences};
use crate::Result;
use crate::backend::{AppendAttentionOp, AttentionOp, Call, Positions, RopeOp, Tensor};
use crate::backends::cpu::span::Fault;
use crate::backends::cpu::tile::unravel;
use crate::backends::cpu::{position, threads};

pub(in crate::backends::cpu) unsafe fn append_attention(op: &AppendAttentionOp, call: &Call<'_>) -> Result<()> {
    let mut attention = op.attention();
    // SAFETY: each step touches only scratch memory and the op's tensors, in the ways that the op may.
    unsafe {
        let sequences = sequences(&attention, true, call)?;
        attention.q = turned(op, op.q, op.weight_q, sequences, call)?;
        let new_k = turned(op, op.new_k, op.weight_k, sequences, call)?;
        let parts = [(&new_k, &op.k, op.k_scale), (&op.new_v, &op.v, op.v_scale)];
        append(&attention, &parts[..if op.v_in_k { 1 } else { 2 }], sequences, call)?;
        super::attend(&attention, sequences, call)
    }
}

/// `x` after the op's norm and rope, if it has one.
///
/// # Safety
///
/// `x` is the running op's `q` or `new_k`, and the sequences are its own.
unsafe fn turned(
    op: &AppendAttentionOp,
    x: Tensor,
    weight: Option<Tensor>,
    sequences: &[Sequence],
    call: &Call<'_>,
) -> Result<Tensor> {
    let (Some(cos), Some(sin)) = (op.cos, op.sin) else { return Ok(x) };
    let (y, positions) = (call.scratch_tensor(x.dtype, x.shape())?, Positions { base: None, start: 0, step: 0 });
    let (rotation, eps, weight_q, weight_k) = (op.rotation, op.eps, weight, weight);
    let rope = RopeOp { rotation, q_heads: 0, eps, x, cos, sin, positions, weight_q, weight_k, y };
    // SAFETY: passed on to the caller, and each row of the tables is checked.
    unsafe {
        let fault = Fault::of(call);
        position::turn(&rope, call, &|row| {
            let sequence = sequences[..sequences.partition_point(|it| it.first_row <= row)].last()?;
            let token = Some(row[1] - sequence.first_row[1]).filter(|&token| token < sequence.tokens)?;
            let position = sequence.length.checked_sub(sequence.tokens)? + token;
            fault.check_of(sequence.index, position as i64, cos.shape()[0])
        })?;
    }
    Ok(y)
}

/// Writes each of `parts`, which are new tokens, their cache and its scale.
///
/// # Safety
///
/// The caches are the running op's, the tokens are laid out as its `q`, and the sequences are its own.
unsafe fn append(
    op: &AttentionOp,
    parts: &[(&Tensor, &Tensor, f32)],
    sequences: &[Sequence],
    call: &Call<'_>,
) -> Result<()> {
    let ([kv_heads, dim], [v_dim]) = (op.k.dims(), op.v.dims());
    // Two sequences may name one page, so one thread takes a head of all of them.
    let together = if op.page_table.is_some() { sequences.len().max(1) } else { 1 };
    let grid = [sequences.len() / together, kv_heads];
    let cost = op.q.len() / op.q.shape()[2] / grid[0].max(1) * parts.len();
    // SAFETY: the call is this op's.
    let fault = unsafe { Fault::of(call) };
    let store = |sequence: &Sequence, head: usize, values: &mut [f32]| {
        let Some(first) = sequence.length.checked_sub(sequence.tokens) else { return };
        for &(x, cache, scale) in parts {
            // SAFETY: the entries are checked, and this head of them is this thread's alone.
            unsafe {
                for (tokens, entries) in sequence.entries(op, (cache, head), first..sequence.length, fault) {
                    let Some(entries) = entries else { continue };
                    for (entry, token) in tokens.enumerate() {
                        let (from, to) = (sequence.head(x, token, head), entries.start.at(entry * entries.steps[0]));
                        position::store(from, to, scale, &mut values[..entries.shape[1]]);
                    }
                }
            }
        }
    };
    threads::for_ranges_with(call, grid[0] * kv_heads, cost, dim.max(v_dim), &|items, values| {
        for [first, head] in items.map(|item| unravel(item, grid)) {
            sequences[first..first + together].iter().for_each(|sequence| store(sequence, head, values));
        }
    })
}
