//! Attention, with the softmax kept running over blocks of keys.
//!
//! A task takes some of the queries that share a key head, so that each key and value is converted once for them all.

mod append;
mod backward;
mod batch;

use std::ops::Range;

pub(super) use self::append::append_attention;
pub(super) use self::backward::attention_backward;
use self::batch::{Sequence, sequences};
use super::functions::each;
use super::gemm::FEW;
use super::gemm::kernel::{BAND, DEPTH, LEFT_STRIDE, PANEL, dots, multiply};
use super::simd::{LANES, multiversion};
use super::span::{Fault, Span};
use super::tile::{Grid, piece, runs, transpose};
use super::{math, row, threads};
use crate::Result;
use crate::backend::{AttentionOp, Call, Tensor};

/// The keys in a block. Blocks start at its multiples, so that no sum depends on how the queries are dealt out.
const KEYS: usize = 128;
/// The most queries in a task.
const QUERIES: usize = 8 * BAND;
/// The keys of smaller pages are gathered first, since a product goes through several side by side.
const SMALLEST_PAGE: usize = 8;

/// What all tasks of an op share.
struct Plan<'a> {
    op: &'a AttentionOp,
    fault: Fault<'a>,
    /// Query heads for each key head.
    group: usize,
    dim: usize,
    v_dim: usize,
    /// From [`split_factor`].
    factors: [f32; 2],
    /// Whether [`dots`] can read the keys where they lie.
    keys_in_place: bool,
}

/// A query's number counts the heads of a group, then the tokens.
struct Task<'a> {
    sequence: &'a Sequence,
    kv_head: usize,
    queries: Range<usize>,
}

/// The factor of the scores, as that of one side of the products and that of the products themselves. Only a factor that
/// shrinks goes first, so nothing overflows unless the score does.
fn split_factor(factor: f32) -> [f32; 2] {
    if factor.abs() > 1.0 { [1.0, factor] } else { [factor, 1.0] }
}

pub(super) unsafe fn attention(op: &AttentionOp, call: &Call<'_>) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { attend(op, sequences(op, false, call)?, call) }
}

/// # Safety
///
/// The op is running, and the sequences are its own.
unsafe fn attend(op: &AttentionOp, sequences: &mut [Sequence], call: &Call<'_>) -> Result<()> {
    let ([heads, dim], [page_size, kv_heads, v_dim]) = (op.q.dims(), op.v.dims());
    let Some(most_tokens) = sequences.iter().map(|sequence| sequence.tokens).max() else { return Ok(()) };
    let (group, factor) = (heads / kv_heads, op.scale * if op.k_scale == 0.0 { 1.0 } else { op.k_scale });
    let factors = split_factor(factor);
    let keys_in_place = op.k.dtype.is_float() && (op.page_table.is_none() || page_size >= SMALLEST_PAGE);
    // SAFETY: the call is this op's.
    let plan = Plan { op, fault: unsafe { Fault::of(call) }, group, dim, v_dim, factors, keys_in_place };

    let at_once = (group * most_tokens).div_ceil(threads::count().div_ceil(sequences.len() * kv_heads)).min(QUERIES);
    let parts = |sequence: &Sequence| (group * sequence.tokens).div_ceil(at_once);
    let (mut tasks, mut longest) = (0, 0);
    for sequence in &mut *sequences {
        sequence.first_task = tasks;
        tasks += kv_heads * parts(sequence);
        longest = longest.max(sequence.visible(op, sequence.tokens - 1).len());
    }
    let (sequences, cost) = (&*sequences, (longest + 4) * (dim + v_dim) * (at_once + 8) / 16);
    let floats = plan.sizes(at_once, plan.is_blocked(most_tokens)).iter().sum();
    threads::for_ranges_with(call, tasks, cost, floats, &|tasks, scratch| {
        for task in tasks {
            let sequence = &sequences[sequences.partition_point(|sequence| sequence.first_task <= task) - 1];
            let (task, parts) = (task - sequence.first_task, parts(sequence));
            // Late queries see the most keys, so they go first.
            let queries = piece(parts - 1 - task % parts, at_once, group * sequence.tokens);
            // SAFETY: the sequence is checked, and these queries are this thread's alone.
            unsafe { plan.run(&Task { sequence, kv_head: task / parts, queries }, scratch) };
        }
    })
}

impl Plan<'_> {
    /// Whether a sequence's keys are transposed for a blocked product.
    fn is_blocked(&self, tokens: usize) -> bool {
        self.group * tokens > FEW && self.dim <= DEPTH
    }

    /// Of the queries, of converted keys, and of the values and the sums.
    fn strides(&self, blocked: bool) -> [usize; 3] {
        let query_stride = if blocked { LEFT_STRIDE } else { self.dim.next_multiple_of(LANES) };
        [query_stride, self.dim.next_multiple_of(PANEL), self.v_dim.next_multiple_of(PANEL)]
    }

    /// The lengths of a task's buffers.
    fn sizes(&self, count: usize, blocked: bool) -> [usize; 7] {
        let [query_stride, key_stride, value_stride] = self.strides(blocked);
        let transposed = if blocked { self.dim * LEFT_STRIDE } else { 0 };
        let (block, sums) = (KEYS * key_stride.max(value_stride), count * value_stride);
        [count * query_stride, count * LEFT_STRIDE, transposed, block, sums, KEYS, 2 * count]
    }

    /// Converts the task's head of some entries of a cache into rows of `stride` values.
    ///
    /// # Safety
    ///
    /// The cache is the op's, and the keys are below the sequence's length.
    unsafe fn convert(&self, task: &Task<'_>, cache: &Tensor, keys: Range<usize>, out: &mut [f32], stride: usize) {
        // SAFETY: passed on to the caller, and nothing writes the caches.
        unsafe {
            for (rows, entries) in task.sequence.entries(self.op, (cache, task.kv_head), keys, self.fault) {
                let out = &mut out[rows.start * stride..rows.end * stride];
                let Some(Grid { start, shape: [_, width], steps: [step, _] }) = entries else {
                    out.fill(0.0);
                    continue;
                };
                for (key, out) in out.chunks_exact_mut(stride).enumerate() {
                    start.at(key * step).read(&mut out[..width]);
                    out[width..].fill(0.0);
                }
            }
        }
    }

    /// Sets a row of `scores` for each query to its products with a block of keys.
    ///
    /// # Safety
    ///
    /// The keys are below the sequence's length.
    unsafe fn products(&self, task: &Task<'_>, keys: Range<usize>, queries: &[f32], buffers: [&mut [f32]; 3]) {
        let (&Self { op, dim, .. }, [scores, transposed, block]) = (self, buffers);
        let (count, len, blocked) = (task.queries.len(), keys.len(), self.is_blocked(task.sequence.tokens));
        let [query_stride, key_stride, _] = self.strides(blocked);
        let vectors = Grid { start: Span::of(queries), shape: [count, dim], steps: [query_stride, 1] };
        // SAFETY: passed on to the caller, and nothing writes the cache.
        unsafe {
            if self.keys_in_place && !blocked {
                for (run, entries) in task.sequence.entries(op, (&op.k, task.kv_head), keys, self.fault) {
                    match entries {
                        Some(entries) => dots(&entries, &vectors, &mut scores[run.start..], LEFT_STRIDE),
                        None => scores.chunks_exact_mut(LEFT_STRIDE).for_each(|row| row[run.clone()].fill(0.0)),
                    }
                }
                return;
            }
            self.convert(task, &op.k, keys, block, key_stride);
            if !blocked {
                let converted = Grid { start: Span::of(block), shape: [len, dim], steps: [key_stride, 1] };
                return dots(&converted, &vectors, scores, LEFT_STRIDE);
            }
        }
        transpose(block, transposed, [len, dim], [key_stride, LEFT_STRIDE]);
        transposed.chunks_exact_mut(LEFT_STRIDE).for_each(|row| row[len..len.next_multiple_of(PANEL)].fill(0.0));
        multiply(queries, transposed, scores, [count, len, dim], LEFT_STRIDE, false);
    }

    /// # Safety
    ///
    /// The task is part of the op, and no other thread has its queries.
    unsafe fn run(&self, task: &Task<'_>, scratch: &mut [f32]) {
        let (&Self { op, group, dim, v_dim, factors, .. }, sequence) = (self, task.sequence);
        let (count, blocked) = (task.queries.len(), self.is_blocked(sequence.tokens));
        let [query_stride, _, stride] = self.strides(blocked);
        let [queries, scores, transposed, block, sums, mask, running] =
            threads::carve(scratch, self.sizes(count, blocked));
        let running = running.as_chunks_mut::<2>().0;
        let tokens_and_heads =
            || task.queries.clone().map(|query| (query / group, task.kv_head * group + query % group));

        for (i, (token, head)) in tokens_and_heads().enumerate() {
            let query = &mut queries[i * query_stride..][..dim];
            // SAFETY: nothing writes `q` or the sinks.
            let sink = unsafe {
                sequence.head(&op.q, token, head).read(query);
                op.sinks.as_ref().map_or(f32::NEG_INFINITY, |sinks| Span::element(sinks, [head]).float())
            };
            row::rescale(query, 0.0, factors[0]);
            running[i] = [sink, if sink == f32::NEG_INFINITY { 0.0 } else { 1.0 }];
        }
        sums.fill(0.0);

        let [first, last] = [task.queries.start, task.queries.end - 1].map(|query| sequence.visible(op, query / group));
        for (index, run) in runs(first.start..last.end, KEYS, KEYS) {
            let keys = index * KEYS + run.start..index * KEYS + run.end;
            let place = |key: usize| key.clamp(keys.start, keys.end) - keys.start;
            let seen = |token: usize| {
                let visible = sequence.visible(op, token);
                place(visible.start)..place(visible.end)
            };
            // SAFETY: queries see only keys below the length.
            unsafe { self.products(task, keys.clone(), queries, [scores, transposed, block]) };
            for (i, (token, head)) in tokens_and_heads().enumerate() {
                let (seen, all) = (seen(token), &mut scores[i * LEFT_STRIDE..][..keys.len()]);
                all[..seen.start].fill(0.0);
                all[seen.end..].fill(0.0);
                let scores = &mut all[seen.clone()];
                if factors[1] != 1.0 {
                    row::rescale(scores, 0.0, factors[1]);
                }
                if op.soft_cap != 0.0 {
                    soft_cap(scores, op.soft_cap);
                }
                if let Some(tensor) = op.mask.as_ref().filter(|_| !seen.is_empty()) {
                    let start = Span::element(tensor, [sequence.index, head, token, keys.start + seen.start]);
                    // SAFETY: the mask has an entry for each key of the capacity.
                    unsafe { Grid::line(start, seen.len(), tensor.steps::<1>()[0]).read(&mut mask[..seen.len()]) };
                    row::add(scores, mask);
                }
                weigh(scores, &mut running[i], &mut sums[i * stride..][..v_dim]);
            }
            // SAFETY: as for the keys.
            unsafe { self.convert(task, &op.v, keys.clone(), block, stride) };
            let hidden_from_some = [0..place(last.start), place(first.end)..keys.len()];
            if hidden_from_some.into_iter().all(|it| row::sum(&block[it.start * stride..it.end * stride]).is_finite()) {
                multiply(scores, block, sums, [count, v_dim, keys.len()], stride, true);
                continue;
            }
            // A weight of zero does not hide an infinity or a NaN from the queries that must not see it.
            for (i, (token, _)) in tokens_and_heads().enumerate() {
                let (seen, weights, sums) = (seen(token), &mut scores[i * LEFT_STRIDE..], &mut sums[i * stride..]);
                weights.copy_within(seen.clone(), 0);
                multiply(weights, &block[seen.start * stride..], sums, [1, v_dim, seen.len()], stride, true);
            }
        }

        for (i, (token, head)) in tokens_and_heads().enumerate() {
            let (sums, [peak, total]) = (&mut sums[i * stride..][..v_dim], running[i]);
            if total == 0.0 {
                sums.fill(0.0);
            }
            row::rescale(sums, 0.0, if op.v_scale == 0.0 { 1.0 } else { op.v_scale } / row::divisor_for(total));
            // SAFETY: the query is this thread's alone.
            unsafe {
                sequence.head(&op.y, token, head).write(sums);
                if let Some(lse) = &op.lse {
                    let [outer, first] = sequence.first_row;
                    Span::element(lse, [outer, first + token, head]).write(&[peak + total.ln()]);
                }
            }
        }
    }
}

multiversion! {
    fn soft_cap(scores: &mut [f32], cap: f32) {
        each(scores, #[inline(always)] |score| cap * math::tanh(score / cap));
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
