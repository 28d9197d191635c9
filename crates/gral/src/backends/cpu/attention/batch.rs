//! Which rows and keys each sequence of a batch has, and where its keys lie. All that the device's indices say is
//! checked here.

use std::ops::Range;

use crate::Result;
use crate::backend::{AttentionOp, Call, Tensor};
use crate::backends::cpu::span::{Fault, Span, pointer};
use crate::backends::cpu::tile::{Grid, runs};

/// A sequence that has queries.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    /// Its place in the batch.
    pub index: usize,
    /// Where its tokens start, in the first two axes of `q`.
    pub first_row: [usize; 2],
    pub tokens: usize,
    /// Its keys, or 0 if that was out of range.
    pub length: usize,
    /// The tasks of the sequences before it, once the work is planned.
    pub first_task: usize,
}

impl Sequence {
    /// The start of one head of a token, in a tensor that is laid out as `q`.
    pub(super) fn head(&self, tensor: &Tensor, token: usize, head: usize) -> Span {
        Span::element(tensor, [self.first_row[0], self.first_row[1] + token, head, 0])
    }

    /// The keys that a token's queries see. Neither end falls from one token to the next.
    pub(super) fn visible(&self, op: &AttentionOp, token: usize) -> Range<usize> {
        // Positions count from `-tokens`, so these sums are all `tokens` too high.
        let own = self.length + token;
        let (start, end) = match (op.window, op.causal) {
            (0, true) => (0, own + 1),
            (0, false) => (0, usize::MAX),
            (window, causal) => ((own + 1).saturating_sub(window), own + if causal { 1 } else { window }),
        };
        start.saturating_sub(self.tokens)..end.saturating_sub(self.tokens).min(self.length)
    }

    /// The tokens whose queries see a key. Below the length, neither end falls from one key to the next.
    pub(super) fn viewers(&self, op: &AttentionOp, key: usize) -> Range<usize> {
        // These sums are all `length` too high.
        let (own, reach) = (self.tokens + key, if op.window == 0 { self.tokens + self.length } else { op.window });
        let start = if op.causal { own } else { (own + 1).saturating_sub(reach) };
        let token = |sum: usize| sum.saturating_sub(self.length).min(self.tokens);
        token(start)..token(own + reach)
    }

    /// Cuts keys below the length into runs within a page. Each comes with its place among `keys`, and with one head of
    /// its entries, unless its page is out of range.
    ///
    /// # Safety
    ///
    /// `cache` is the `k` or the `v` of the op that is running.
    pub(super) unsafe fn entries<'a>(
        &'a self,
        op: &'a AttentionOp,
        (cache, head): (&'a Tensor, usize),
        keys: Range<usize>,
        fault: Fault<'a>,
    ) -> impl Iterator<Item = (Range<usize>, Option<Grid>)> {
        let ([pages, page_size, _, width], [step, _, _], first) = (cache.dims(), cache.steps(), keys.start);
        runs(keys, page_size, page_size).map(move |(slot, run)| {
            let page = op.page_table.as_ref().map_or(Some(self.index), |table| {
                // SAFETY: the keys are below the capacity, so the table has this entry.
                fault.check_of(self.index, unsafe { Span::element(table, [self.index, slot]).integer() }, pages)
            });
            let start = page.map(|page| Span::element(cache, [page, run.start, head, 0]));
            let place = slot * page_size + run.start - first;
            (place..place + run.len(), start.map(|start| Grid { start, shape: [run.len(), width], steps: [step, 1] }))
        })
    }
}

/// The sequences that have queries, in the order of their rows. It also writes the outputs of the rows that are padding.
///
/// # Safety
///
/// The op is running, and the result is not used after it.
pub(super) unsafe fn sequences<'a>(op: &AttentionOp, appends: bool, call: &Call<'_>) -> Result<&'a mut [Sequence]> {
    let ([_, total, _, _], batch) = (op.q.dims(), op.batch());
    let most = if op.query_starts.is_some() { batch.min(total) } else { batch };
    let list = pointer(call.scratch(most.saturating_mul(size_of::<Sequence>()))?).cast::<Sequence>();
    let (mut count, mut highest_start, mut next_row) = (0, 0, 0);
    // SAFETY: the starts and the lengths have these entries. Packed sequences that pass have rows of their own, so
    // they fit the list, which is aligned and this op's alone.
    unsafe {
        let fault = Fault::of(call);
        for index in 0..batch {
            let (mut first_row, mut tokens) = ([index, 0], total);
            if let Some(starts) = &op.query_starts {
                let start = |at| fault.check_of(index, Span::element(starts, [at]).integer(), total + 1);
                let (first, end) = (start(index), start(index + 1));
                highest_start = highest_start.max(first.unwrap_or(0));
                let Some((first, end)) = first.zip(end).filter(|&(first, end)| highest_start <= first && first <= end)
                else {
                    fault.blame(index);
                    continue;
                };
                if first == end {
                    continue;
                }
                pad(op, next_row..first);
                (first_row, tokens, next_row) = ([0, first], end - first, end);
            }
            let mut length = op.capacity();
            if let Some(lengths) = &op.lengths {
                length = fault.check_of(index, Span::element(lengths, [index]).integer(), length + 1).unwrap_or(0);
            }
            if appends && length < tokens {
                fault.blame(index);
                length = 0;
            }
            list.add(count).write(Sequence { index, first_row, tokens, length, first_task: 0 });
            count += 1;
        }
        if op.query_starts.is_some() {
            pad(op, next_row..total);
        }
        Ok(std::slice::from_raw_parts_mut(list, count))
    }
}

/// # Safety
///
/// The rows are those of the running op's packed batch.
unsafe fn pad(op: &AttentionOp, rows: Range<usize>) {
    let [heads, width] = op.y.dims();
    for row in rows {
        // SAFETY: passed on to the caller.
        unsafe {
            (0..heads).for_each(|head| Span::element(&op.y, [row, head, 0]).clear(width));
            op.lse.iter().for_each(|lse| Span::element(lse, [row, 0]).floats_mut(heads).fill(f32::NEG_INFINITY));
        }
    }
}
