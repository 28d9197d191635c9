//! Attention, with the softmax kept running over blocks of keys.
//!
//! A task takes some of the queries that share a key head, so that each key and value is converted once for them all.

use std::ops::Range;

use super::gemm::FEW;
use super::gemm::kernel::{BAND, DEPTH, LEFT_STRIDE, PANEL, dots, multiply};
use super::simd::LANES;
use super::span::{Fault, Span};
use super::tile::{Grid, piece, pieces, transpose, unravel};
use super::{math, position, row, threads};
use crate::Result;
use crate::backend::{AppendAttentionOp, AppendOp, AttentionOp, Call, Positions, RopeOp, Tensor};

/// The keys in a block.
const KEYS: usize = 128;
/// The most queries in a task.
const QUERIES: usize = 8 * BAND;

/// What all tasks of an op share. A query's number counts the heads of a group, then the tokens.
struct Plan<'a> {
    op: &'a AttentionOp,
    tokens: usize,
    /// Query heads for each key head.
    group: usize,
    dim: usize,
    /// Whether keys are transposed for a blocked product, or else read where they lie.
    blocked: bool,
    query_stride: usize,
    /// Of the values and the sums.
    value_stride: usize,
}

struct Task {
    sequence: usize,
    kv_head: usize,
    queries: Range<usize>,
    length: usize,
}

pub(super) unsafe fn attention(op: &AttentionOp, call: &Call<'_>) -> Result<()> {
    let ([batch, tokens, heads, dim], [_, capacity, kv_heads, _]) = (op.q.dims(), op.k.dims());
    let (group, queries) = (heads / kv_heads, heads / kv_heads * tokens);
    let blocked = queries > FEW && dim <= DEPTH;
    let query_stride = if blocked { LEFT_STRIDE } else { dim.next_multiple_of(LANES) };
    let plan = Plan { op, tokens, group, dim, blocked, query_stride, value_stride: dim.next_multiple_of(PANEL) };

    // SAFETY: the call is this op's.
    let fault = unsafe { Fault::of(call) };
    let length = |sequence: usize| {
        let Some(lengths) = &op.lengths else { return capacity };
        // SAFETY: there is a length for each sequence.
        fault.check(unsafe { Span::element(lengths, [sequence]).integer() }, capacity + 1).unwrap_or(0)
    };
    let longest = (0..batch).map(length).max().unwrap_or(0);
    let at_once = queries.div_ceil(threads::count().div_ceil(batch * kv_heads)).min(QUERIES);
    let grid = [batch, kv_heads, queries.div_ceil(at_once)];
    let cost = (longest + 4) * dim * (at_once + 8) / 8;
    threads::for_ranges_with(call, grid.iter().product(), cost, plan.sizes(at_once).iter().sum(), &|tasks, scratch| {
        for [sequence, kv_head, part] in tasks.map(|task| unravel(task, grid)) {
            // Late queries see the most keys, so they go first.
            let queries = piece(grid[2] - 1 - part, at_once, queries);
            // SAFETY: the length is within the capacity, and these queries are this thread's alone.
            unsafe { plan.run(&Task { sequence, kv_head, queries, length: length(sequence) }, scratch) };
        }
    })
}

impl Plan<'_> {
    /// The lengths of a task's buffers.
    fn sizes(&self, count: usize) -> [usize; 7] {
        let transposed = if self.blocked { self.dim * LEFT_STRIDE } else { 0 };
        let (values, sums) = (KEYS * self.value_stride, count * self.value_stride);
        [count * self.query_stride, count * LEFT_STRIDE, transposed, values, sums, KEYS, 2 * count]
    }

    /// The keys that a query sees, from the first on.
    fn visible(&self, task: &Task, query: usize) -> usize {
        if self.op.causal { (task.length + query / self.group + 1).saturating_sub(self.tokens) } else { task.length }
    }

    /// # Safety
    ///
    /// The task is part of the op, and no other thread has its queries.
    unsafe fn run(&self, task: &Task, scratch: &mut [f32]) {
        let Self { op, dim, query_stride, value_stride, .. } = *self;
        let count = task.queries.len();
        let [queries, scores, transposed, values, sums, mask, running] = threads::carve(scratch, self.sizes(count));
        let running = running.as_chunks_mut::<2>().0;
        let token_and_head = |query: usize| (query / self.group, task.kv_head * self.group + query % self.group);
        let place = |tensor: &Tensor, query: usize| {
            let (token, head) = token_and_head(query);
            Span::element(tensor, [task.sequence, token, head, 0])
        };
        let block = |cache: &Tensor, keys: &Range<usize>| Grid {
            start: Span::element(cache, [task.sequence, keys.start, task.kv_head, 0]),
            shape: [keys.len(), dim],
            steps: [cache.steps::<3>()[0], 1],
        };
        let convert = |block: Grid, out: &mut [f32]| {
            for (key, out) in out.chunks_exact_mut(value_stride).take(block.shape[0]).enumerate() {
                // SAFETY: the key is below the length, and nothing writes the caches.
                unsafe { block.start.at(key * block.steps[0]).read(&mut out[..dim]) };
                out[dim..].fill(0.0);
            }
        };

        for (query, values) in task.queries.clone().zip(queries.chunks_exact_mut(query_stride)) {
            // SAFETY: nothing writes `q`.
            unsafe { place(&op.q, query).read(&mut values[..dim]) };
            row::rescale(&mut values[..dim], 0.0, op.scale);
        }
        sums.fill(0.0);
        running.fill([f32::NEG_INFINITY, 0.0]);

        for keys in pieces(0..self.visible(task, task.queries.end - 1), KEYS) {
            let seen = |query: usize| self.visible(task, query).saturating_sub(keys.start).min(keys.len());
            if self.blocked {
                convert(block(&op.k, &keys), values);
                transpose(values, transposed, [keys.len(), dim], [value_stride, LEFT_STRIDE]);
                let padding = keys.len()..keys.len().next_multiple_of(PANEL);
                transposed.chunks_exact_mut(LEFT_STRIDE).for_each(|row| row[padding.clone()].fill(0.0));
                multiply(queries, transposed, scores, [count, keys.len(), dim], LEFT_STRIDE, false);
            } else {
                let queries = Grid { start: Span::of(queries), shape: [count, dim], steps: [query_stride, 1] };
                // SAFETY: the keys are below the length, and nothing writes the cache.
                unsafe { dots(&block(&op.k, &keys), &queries, scores, LEFT_STRIDE) };
            }
            for (i, query) in task.queries.clone().enumerate() {
                let seen = seen(query);
                let (scores, hidden) = scores[i * LEFT_STRIDE..][..keys.len()].split_at_mut(seen);
                hidden.fill(0.0);
                if let Some(tensor) = op.mask.as_ref().filter(|_| seen > 0) {
                    let (token, head) = token_and_head(query);
                    let start = Span::element(tensor, [task.sequence, head, token, keys.start]);
                    // SAFETY: the mask has an entry for each key of the capacity.
                    unsafe { Grid::line(start, seen, tensor.steps::<1>()[0]).read(&mut mask[..seen]) };
                    row::add(scores, mask);
                }
                weigh(scores, &mut running[i], &mut sums[i * value_stride..][..dim]);
            }
            convert(block(&op.v, &keys), values);
            let seen_by_all = seen(task.queries.start);
            if row::sum(&values[seen_by_all * value_stride..keys.len() * value_stride]).is_finite() {
                multiply(scores, values, sums, [count, dim, keys.len()], value_stride, true);
                continue;
            }
            // A weight of zero does not hide an infinity or a NaN from the queries that must not see it.
            for (i, query) in task.queries.clone().enumerate() {
                let (weights, sums) = (&scores[i * LEFT_STRIDE..], &mut sums[i * value_stride..]);
                multiply(weights, values, sums, [1, dim, seen(query)], value_stride, true);
            }
        }

        for ((query, sums), [_, total]) in task.queries.clone().zip(sums.chunks_exact_mut(value_stride)).zip(running) {
            if *total == 0.0 {
                sums.fill(0.0);
            }
            row::rescale(&mut sums[..dim], 0.0, row::divisor_for(*total).recip());
            // SAFETY: the query is this thread's alone.
            unsafe { place(&op.y, query).write(&sums[..dim]) };
        }
    }
}

/// Turns scores into weights, and brings what a query has added up so far to the same scale.
fn weigh(scores: &mut [f32], [peak, total]: &mut [f32; 2], sums: &mut [f32]) {
    let highest = row::peak(scores);
    if highest > *peak {
        let shrink = math::exp(*peak - highest);
        row::rescale(sums, 0.0, shrink);
        (*peak, *total) = (highest, *total * shrink);
    }
    row::exponentiate(scores, row::shift_for(*peak), 1.0);
    *total += row::sum(scores);
}

pub(super) unsafe fn append_attention(op: &AppendAttentionOp, call: &Call<'_>) -> Result<()> {
    let AppendAttentionOp { rotation, k, v, lengths, .. } = *op;
    let [batch, tokens, _, _] = op.q.dims();
    let base = Some(lengths.unsqueeze(1)?.broadcast(&[batch, tokens])?);
    let positions = Positions { base, start: -(tokens as i64), step: 1 };
    // SAFETY: each step touches only scratch memory and the op's tensors, in the ways that the op may.
    unsafe {
        let turned = |x: Tensor| -> Result<Tensor> {
            let (Some(cos), Some(sin)) = (op.cos, op.sin) else { return Ok(x) };
            let (y, weight_q, weight_k) = (call.scratch_tensor(x.dtype, x.shape())?, None, None);
            position::rope(
                &RopeOp { rotation, q_heads: 0, eps: 0.0, x, cos, sin, positions, weight_q, weight_k, y },
                call,
            )?;
            Ok(y)
        };
        let (q, new_k) = (turned(op.q)?, turned(op.new_k)?);
        position::append(&AppendOp { x: new_k, positions, cache: k }, call)?;
        position::append(&AppendOp { x: op.new_v, positions, cache: v }, call)?;
        attention(&AttentionOp { q, ..op.attention() }, call)
    }
}
