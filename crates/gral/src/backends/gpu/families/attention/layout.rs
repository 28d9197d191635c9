//! Describes an attention to its kernels.

use gral_kernels::families::attention::*;

use super::Attend;
use super::schedule::is_in_runs;
use crate::backend::{AttentionOp, Tensor};
use crate::backends::gpu::{Card, params};
use crate::{DType, Pairing};

fn steps<const N: usize>(tensor: Option<Tensor>) -> [usize; N] {
    tensor.map_or([0; N], |tensor| tensor.steps())
}

fn index_type(tensor: Option<Tensor>) -> DType {
    tensor.map_or(DType::I32, |tensor| tensor.dtype)
}

impl Attend<'_> {
    /// What q and the cache are multiplied as. Every FP8 value is an f16.
    pub(super) fn tensor_core_type(&self) -> DType {
        if self.op.k.dtype == DType::BF16 { DType::BF16 } else { DType::F16 }
    }

    /// The new keys and values, the weights of the two norms, and the cosines and sines.
    pub(super) fn appended_tensors(&self) -> [Option<Tensor>; 6] {
        self.appended.map_or([None; 6], |it| [Some(it.new_k), Some(it.new_v), it.weight_q, it.weight_k, it.cos, it.sin])
    }

    /// With `q` in place of the op's own.
    pub(super) fn layout(&self, q: Tensor, card: &Card) -> Attention {
        let AttentionOp { scale, causal, k, v, y, lengths, mask, query_starts, page_table, window, .. } = self.op;
        let ([_, tokens, heads, dim], [pages, page_size, kv_heads, v_dim]) = (q.dims(), v.dims());
        let ([mask_batch, mask_head, mask_token, mask_key], [table_batch, table_entry]) =
            (steps(mask), steps(page_table));
        let [k_scale, v_scale] = if k.dtype.is_float() { [1.0; 2] } else { [self.op.k_scale, self.op.v_scale] };
        let capacity = self.op.capacity();
        let cache = params! { Cache {
            k: k.steps::<4>(), v: v.steps::<4>(), table_batch, table_entry, page_size: page_size.max(1), pages, capacity,
            dtype: k.dtype, table_type: index_type(page_table), k_scale, v_scale,
        } };
        // The kernels multiply the factor by log2(e), and hidden keys' scores of minus infinity by that.
        let (sign, factor) =
            if scale == 0.0 { (0.0, 1.0) } else { (scale.signum(), (scale.abs() * k_scale).clamp(1e-37, 1e38)) };
        params! { Attention {
            batch: self.op.batch(), tokens, heads, dim, v_dim, window: if window == 0 { capacity + tokens + 1 } else { window },
            sharing: heads / kv_heads, q: q.steps::<4>(), y: y.steps::<4>(), mask: [mask_batch, mask_token, mask_head, 0],
            mask_key, length_stride: steps::<1>(lengths)[0], start_stride: steps::<1>(query_starts)[0], cache, q_type: q.dtype,
            y_type: y.dtype, mask_type: mask.unwrap_or(q).dtype, length_type: index_type(lengths),
            start_type: index_type(query_starts), is_packed: query_starts.is_some(), causal, appends: self.appended.is_some(),
            sign, factor, cap: self.op.soft_cap, in_octets: is_in_runs(card, k, 8) && is_in_runs(card, v, 8),
        } }
    }

    pub(super) fn preparation(&self, prepared_type: DType) -> Preparation {
        let ([new_k, new_v, _, _, cos, sin], it) = (self.appended_tensors(), self.appended);
        params! { Preparation {
            new_k: steps::<4>(new_k), new_v: steps::<4>(new_v), cos_stride: steps::<2>(cos)[0], sin_stride: steps::<2>(sin)[0],
            table_rows: cos.iter().chain(&sin).map(|table| table.shape()[0]).min().unwrap_or(0),
            turning: it.map_or(0, |it| it.rotation.half), adjacent: it.is_some_and(|it| it.rotation.pairing == Pairing::Adjacent),
            v_in_k: it.is_some_and(|it| it.v_in_k), eps: it.map_or(0.0, |it| it.eps), prepared_type,
        } }
    }
}
