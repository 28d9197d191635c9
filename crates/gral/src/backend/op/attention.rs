//! What follows from the fields of the attention ops.

use super::{AppendAttentionOp, AttentionBackwardOp, AttentionOp};
use crate::backend::Tensor;

impl AttentionOp {
    /// With none of the options.
    pub(crate) fn plain(scale: f32, causal: bool, [q, k, v, y]: [Tensor; 4]) -> Self {
        let (lengths, mask, query_starts, page_table, sinks, lse) = (None, None, None, None, None, None);
        let (window, soft_cap, k_scale, v_scale, v_dim) = (0, 0.0, 0.0, 0.0, 0);
        #[rustfmt::skip]
        let op = Self {
            scale, causal, q, k, v, lengths, mask, y, query_starts, page_table, window, soft_cap, sinks, lse, k_scale,
            v_scale, v_dim,
        };
        op
    }

    /// The number of sequences.
    #[inline]
    pub fn batch(&self) -> usize {
        self.query_starts.as_ref().map_or(self.q.shape[0], |starts| starts.shape[0] - 1)
    }

    /// The most keys that a sequence can have.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.page_table.as_ref().map_or(1, |table| table.shape[1]) * self.k.shape[1]
    }
}

impl AppendAttentionOp {
    /// What is left to do once `q` is turned and the new tokens are in the caches.
    #[inline]
    pub fn attention(&self) -> AttentionOp {
        let Self { scale, q, k, v, y, query_starts, page_table, window, soft_cap, sinks, lse, .. } = *self;
        let (Self { k_scale, v_scale, v_dim, .. }, causal, lengths, mask) = (*self, true, Some(self.lengths), None);
        #[rustfmt::skip]
        let op = AttentionOp {
            scale, causal, q, k, v, lengths, mask, y, query_starts, page_table, window, soft_cap, sinks, lse, k_scale,
            v_scale, v_dim,
        };
        op
    }

    /// Under `v_in_k`, makes the values the first `width` numbers of the keys, wherever those now lie.
    pub(crate) fn take_values_from_keys(&mut self, width: usize) {
        (self.v, self.new_v) = (self.k, self.new_k);
        (self.v.shape[3], self.new_v.shape[3]) = (width, width);
    }
}

impl AttentionBackwardOp {
    /// An op with the same sequences, whose queries see the same keys. Its only output is `dq`, so that whatever checks
    /// its sequences also clears the padding there.
    #[allow(dead_code, reason = "a build may have no backend of its own")]
    pub(crate) fn batch_of_queries(&self) -> AttentionOp {
        let Self { scale, causal, window, q, k, lengths, query_starts, dq, .. } = *self;
        AttentionOp { window, lengths, query_starts, ..AttentionOp::plain(scale, causal, [q, k, k, dq]) }
    }
}
