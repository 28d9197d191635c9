//! The gradients of attention.

use super::{Attention, check};
use crate::backend::{AttentionBackwardOp, AttentionOp};
use crate::error::ensure;
use crate::{DType, Result, Stream, View, ViewMut};

impl Stream {
    /// The gradients of `q`, `k` and `v`, from `dy` and what [`attention_with_lse`](Self::attention_with_lse) gave.
    /// The weights are worked out anew, so memory is linear in the tokens, and a call always gives the same bits.
    ///
    /// All tensors but `lse` have one float type, and each gradient has its tensor's shape. They are used where they
    /// lie if their last stride is 1, so the gradients may be [parts](ViewMut::split_at) of one buffer. Rows of padding
    /// get zeros, and so do keys that no query sees, those past a length among them.
    ///
    /// The options are those of the forward call, which must have had no mask, soft cap or page table. Its
    /// [sinks](Attention::sinks) count as constants.
    pub fn attention_backward<'a>(
        &'a self,
        q: View<'a>,
        (k, v): (View<'a>, View<'a>),
        (y, lse): (View<'a>, View<'a>),
        dy: View<'a>,
        (dq, dk, dv): (ViewMut<'a>, ViewMut<'a>, ViewMut<'a>),
        options: Attention<'a>,
    ) -> Result<()> {
        self.job("attention_backward", |job| {
            ensure!(options.rope.is_none(), "it takes no rope: give it q and k as they were turned");
            ensure!(options.mask.is_none(), "it takes no mask");
            ensure!(options.soft_cap.is_none(), "it takes no soft cap");
            ensure!(options.page_table.is_none(), "it takes no page table");
            let tensors = [job.read(q)?, job.read(k)?, job.read(v)?, job.read(y)?];
            let forward = options.resolve(job, tensors, None)?;
            let AttentionOp { scale, causal, window, q, k, v, y, lengths, query_starts, .. } = forward;
            check::dtype("k", &k, q.dtype)?;
            let lse = options.by_sequence("lse", job.read(lse)?, &["heads"])?;
            check::is("lse", &lse, DType::F32, &q.shape()[..3])?;
            let dy = options.by_sequence("dy", job.read(dy)?, &["heads", "dim"])?;
            let dq = options.by_sequence("dq", job.write(dq)?, &["heads", "dim"])?;
            let (dk, dv) = (job.write(dk)?, job.write(dv)?);
            for (name, gradient, tensor) in [("dy", dy, y), ("dq", dq, q), ("dk", dk, k), ("dv", dv, v)] {
                check::like(name, &gradient, &tensor)?;
            }
            #[rustfmt::skip]
            let op = AttentionBackwardOp { scale, causal, window, q, k, v, lengths, query_starts, y, lse, dy, dq, dk, dv };
            // SAFETY: the shapes and types are checked, and the gradients came from `write`.
            unsafe {
                if y.is_empty() || k.is_empty() {
                    return [dq, dk, dv].into_iter().try_for_each(|gradient| check::fill(job, 0, gradient));
                }
                job.submit(op)
            }
        })
    }
}
