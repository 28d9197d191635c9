//! The gradients of attention, in two passes that mirror each other.
//!
//! A task owns some lines of one side, the queries or the keys, and goes through the other side a block at a time. It
//! works out their weights anew and adds up its own gradients alone, so no sum depends on the threads.

use std::ops::Range;

use super::batch::{Sequence, sequences};
use super::split_factor;
use crate::Result;
use crate::backend::{AttentionBackwardOp, AttentionOp, Call, Tensor};
use crate::backends::cpu::gemm::kernel::{BAND, DEPTH, LEFT_STRIDE, PANEL, multiply};
use crate::backends::cpu::simd::multiversion;
use crate::backends::cpu::span::Span;
use crate::backends::cpu::tile::{piece, pieces, transpose, unravel};
use crate::backends::cpu::{math, row, threads};

/// The lines that a task owns, and those of the other side in a block.
const OWN: usize = 8 * BAND;
const BLOCK: usize = 128;

/// A line of the queries is a head of `q` and of `dy`, numbered by the heads of a group and then by the tokens. A line of
/// the keys is a head of `k` and of `v`.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Queries,
    Keys,
}

struct Plan<'a> {
    op: &'a AttentionBackwardOp,
    batch: AttentionOp,
    /// Query heads for each key head.
    group: usize,
    /// Of the two heads of a line.
    widths: [usize; 2],
    /// Laid out as `lse`: each query's `y · dy`. The pass over the queries writes them.
    deltas: Tensor,
}

struct Task {
    sequence: Sequence,
    kv_head: usize,
    side: Side,
    lines: Range<usize>,
}

pub(in crate::backends::cpu) unsafe fn attention_backward(op: &AttentionBackwardOp, call: &Call<'_>) -> Result<()> {
    let ([heads, dim], [batch, capacity, kv_heads, v_dim]) = (op.q.dims(), op.v.dims());
    let (deltas, group) = (call.scratch_tensor(op.lse.dtype, op.lse.shape())?, heads / kv_heads);
    let plan = Plan { op, batch: op.batch_of_queries(), group, widths: [dim, v_dim], deltas };
    // SAFETY: the op is running.
    let sequences = unsafe { sequences(&plan.batch, false, call)? };
    let parts = |sequence: &Sequence| (group * sequence.tokens).div_ceil(OWN);
    let mut tasks = 0;
    for sequence in &mut *sequences {
        sequence.first_task = tasks;
        tasks += kv_heads * parts(sequence);
    }
    let (sequences, floats) = (&*sequences, plan.sizes().iter().sum());
    let cost = (capacity.max(op.q.shape()[1]) + 4) * (dim + v_dim) * OWN / 8;

    threads::for_ranges_with(call, tasks, cost, floats, &|tasks, scratch| {
        for task in tasks {
            let sequence = sequences[sequences.partition_point(|sequence| sequence.first_task <= task) - 1];
            let [kv_head, part] = unravel(task - sequence.first_task, [kv_heads, parts(&sequence)]);
            let lines = piece(part, OWN, group * sequence.tokens);
            // SAFETY: the sequence is checked, and these queries are this thread's alone.
            unsafe { plan.run(&Task { sequence, kv_head, side: Side::Queries, lines }, scratch) };
        }
    })?;
    let shape = [batch, kv_heads, capacity.div_ceil(OWN)];
    threads::for_ranges_with(call, shape.iter().product(), cost, floats, &|tasks, scratch| {
        for [index, kv_head, part] in tasks.map(|task| unravel(task, shape)) {
            let idle = Sequence { index, first_row: [0, 0], tokens: 0, length: 0, first_task: 0 };
            let sequence = sequences.binary_search_by_key(&index, |it| it.index).map_or(idle, |at| sequences[at]);
            // SAFETY: as above, and the deltas are complete.
            unsafe {
                plan.run(&Task { sequence, kv_head, side: Side::Keys, lines: piece(part, OWN, capacity) }, scratch)
            };
        }
    })
}

impl Plan<'_> {
    /// Of converted lines of the other side, and of the sums.
    fn strides(&self) -> [usize; 2] {
        self.widths.map(|width| width.next_multiple_of(PANEL))
    }

    /// The lengths of a task's buffers. The own lines lie in pieces of [`DEPTH`] columns, one piece after the other.
    fn sizes(&self) -> [usize; 11] {
        let ([first, second], left) = (self.strides(), OWN * LEFT_STRIDE);
        let [own_first, own_second] = self.widths.map(|width| width.div_ceil(DEPTH) * left);
        let transposed = first.max(second).min(DEPTH) * LEFT_STRIDE;
        let [blocks, sums] = [BLOCK, OWN].map(|lines| [lines * first, lines * second]);
        [own_first, own_second, blocks[0], blocks[1], sums[0], sums[1], left, left, transposed, BLOCK, BLOCK]
    }

    fn inputs(&self, side: Side) -> [&Tensor; 2] {
        if side == Side::Queries { [&self.op.q, &self.op.dy] } else { [&self.op.k, &self.op.v] }
    }

    /// A query's place in the first three axes of `q`.
    fn query(&self, task: &Task, line: usize) -> [usize; 3] {
        let [outer, first] = task.sequence.first_row;
        [outer, first + line / self.group, task.kv_head * self.group + line % self.group]
    }

    fn head(&self, task: &Task, side: Side, tensor: &Tensor, line: usize) -> Span {
        let [outer, token, head] =
            if side == Side::Queries { self.query(task, line) } else { [task.sequence.index, line, task.kv_head] };
        Span::element(tensor, [outer, token, head, 0])
    }

    /// The lines of the other side that an own line has a weight with.
    fn partners(&self, task: &Task, line: usize) -> Range<usize> {
        if task.side == Side::Queries {
            return task.sequence.visible(&self.batch, line / self.group);
        }
        let tokens = task.sequence.viewers(&self.batch, line);
        tokens.start * self.group..tokens.end * self.group
    }

    /// # Safety
    ///
    /// The task is part of the op, and no other thread has its lines.
    unsafe fn run(&self, task: &Task, scratch: &mut [f32]) {
        let (&Self { op, widths, .. }, &Task { side, .. }, strides) = (self, task, self.strides());
        let [own_a, own_b, block_a, block_b, sums_a, sums_b, weights, slopes, transposed, lses, deltas] =
            threads::carve(scratch, self.sizes());
        let (own, blocks, sums) = ([own_a, own_b], [block_a, block_b], [sums_a, sums_b]);
        let (other, end) = match side {
            Side::Queries => (Side::Keys, task.lines.end),
            Side::Keys => (Side::Queries, task.lines.end.min(task.sequence.length)),
        };
        let (lines, [early, late]) = (task.lines.start..end, split_factor(op.scale));
        let own_at = |i: usize, column: usize| (column / DEPTH * OWN + i) * LEFT_STRIDE;

        // SAFETY: the lines are those of a checked sequence, nothing writes the inputs, and the own lines' gradients and
        // deltas are this thread's alone.
        unsafe {
            for (i, line) in lines.clone().enumerate() {
                for (at, tensor) in self.inputs(side).into_iter().enumerate() {
                    for columns in pieces(0..widths[at], DEPTH) {
                        let values = &mut own[at][own_at(i, columns.start)..][..columns.len()];
                        self.head(task, side, tensor, line).at(columns.start).read(values);
                        row::rescale(values, 0.0, [early, 1.0][at]);
                    }
                }
                if side == Side::Queries {
                    let products = &mut blocks[1][..widths[1]];
                    self.head(task, side, &op.y, line).read(products);
                    self.head(task, side, &op.dy, line).merge_into(products, row::multiply);
                    Span::element(&self.deltas, self.query(task, line)).write(&[row::sum(products)]);
                }
            }
            (0..2).for_each(|at| sums[at].fill(0.0));
            let all = if lines.is_empty() {
                0..0
            } else {
                self.partners(task, lines.start).start..self.partners(task, end - 1).end
            };

            for others in pieces(all, BLOCK) {
                let (count, len) = (lines.len(), others.len());
                for (at, products) in [&mut *weights, &mut *slopes].into_iter().enumerate() {
                    for (line, values) in others.clone().zip(blocks[at].chunks_exact_mut(strides[at])) {
                        self.head(task, other, self.inputs(other)[at], line).read(&mut values[..widths[at]]);
                        values[widths[at]..].fill(0.0);
                    }
                    for Range { start, end } in pieces(0..widths[at], DEPTH) {
                        transpose(&blocks[at][start..], transposed, [len, end - start], [strides[at], LEFT_STRIDE]);
                        let padding = len..len.next_multiple_of(PANEL);
                        transposed.chunks_exact_mut(LEFT_STRIDE).for_each(|row| row[padding.clone()].fill(0.0));
                        let left = &own[at][own_at(0, start)..];
                        multiply(left, transposed, products, [count, len, end - start], LEFT_STRIDE, start > 0);
                    }
                }
                let saved = |line| [&op.lse, &self.deltas].map(|it| Span::element(it, self.query(task, line)).float());
                if side == Side::Keys {
                    others.clone().enumerate().for_each(|(i, line)| [lses[i], deltas[i]] = saved(line));
                }
                for (i, line) in lines.clone().enumerate() {
                    if side == Side::Queries {
                        let [lse, delta] = saved(line);
                        lses.fill(lse);
                        deltas.fill(delta);
                    }
                    let Range { start, end } = self.partners(task, line);
                    let [start, end] = [start, end].map(|line| line.clamp(others.start, others.end) - others.start);
                    let [weights, slopes] = [&mut *weights, &mut *slopes].map(|all| {
                        let all = &mut all[i * LEFT_STRIDE..][..len];
                        all[..start].fill(0.0);
                        all[end..].fill(0.0);
                        &mut all[start..end]
                    });
                    differentiate(weights, slopes, &lses[start..end], &deltas[start..end], late);
                }
                multiply(slopes, blocks[0], sums[0], [count, widths[0], len], strides[0], true);
                if side == Side::Keys {
                    multiply(weights, blocks[1], sums[1], [count, widths[1], len], strides[1], true);
                }
            }

            row::rescale(sums[0], 0.0, op.scale);
            let gradients: &[&Tensor] = if side == Side::Queries { &[&op.dq] } else { &[&op.dk, &op.dv] };
            for (at, gradient) in gradients.iter().enumerate() {
                for (line, sums) in task.lines.clone().zip(sums[at].chunks_exact(strides[at])) {
                    self.head(task, side, gradient, line).write(&sums[..widths[at]]);
                }
            }
        }
    }
}

multiversion! {
    /// Turns products of `q` and `k` into weights, and products of `dy` and `v` into the gradients of the scores.
    fn differentiate(weights: &mut [f32], slopes: &mut [f32], lses: &[f32], deltas: &[f32], factor: f32) {
        for (((weight, slope), lse), delta) in weights.iter_mut().zip(slopes).zip(lses).zip(deltas) {
            *weight = math::exp(*weight * factor - lse);
            *slope = *weight * (*slope - delta);
        }
    }
}
