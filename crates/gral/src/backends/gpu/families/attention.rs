//! Attention: many queries on tensor cores, few with their keys split among groups, or any a query at a time.

use gral_kernels::families::attention::*;
use gral_kernels::{Entry, Kernel};

use crate::backend::{AppendAttentionOp, AttentionOp, Tensor};
use crate::backends::gpu::{Card, Launch, Planned, Queue, Route, float_type, params};
use crate::{DType, Pairing, Result};

const GENERIC_GROUP: u32 = 128;
/// Merging more parts than this takes longer than they save.
const MOST_PARTS: usize = 32;
/// With fewer queries than this a tile is mostly empty, and too few groups share a long cache.
const FEWEST_PREFILL_TOKENS: usize = 17;

/// Attention, after any rope and append of one new token a sequence.
pub(super) struct Attend<'a> {
    op: AttentionOp,
    appended: Option<&'a AppendAttentionOp>,
}

impl<'a> Attend<'a> {
    pub fn of(&op: &AttentionOp) -> Self {
        Self { op, appended: None }
    }

    /// Only the decoding kernel appends, and only one token: more would read each other's keys.
    pub fn fused(appended: &'a AppendAttentionOp, card: &Card) -> Option<Self> {
        let (op, q) = (appended.attention(), appended.q);
        let work = Self { op, appended: Some(appended) };
        (q.shape()[1] == 1 && matches!(work.choose(card), AttentionRoute::Decode { .. })).then_some(work)
    }

    fn layout(&self) -> Attention {
        let AttentionOp { scale, causal, q, k, v, lengths, mask, y, .. } = self.op;
        let ([batch, tokens, heads, dim], [capacity, kv_heads, _]) = (q.dims(), k.dims());
        let [mask_batch, mask_head, mask_token, mask_key] = mask.map_or([0; 4], |mask| mask.steps());
        params! { Attention {
            batch, tokens, heads, kv_heads, dim, capacity, q: q.steps::<4>(), k: k.steps::<4>(), v: v.steps::<4>(),
            y: y.steps::<4>(), mask: [mask_batch, mask_token, mask_head, 0], mask_key,
            length_stride: lengths.map_or(0, |lengths| lengths.steps::<1>()[0]), dtype: q.dtype, cache_type: k.dtype,
            mask_type: mask.unwrap_or(q).dtype, length_type: lengths.map_or(DType::I32, |lengths| lengths.dtype),
            masked: mask.is_some(), has_lengths: lengths.is_some(), causal, scale,
        } }
    }

    /// The pairs of a query and a key head, and the groups that the heads which share one take over a long cache.
    fn units_and_bundles(&self) -> (usize, usize) {
        let ([batch, tokens, heads, _], [kv_heads, _]) = (self.op.q.dims(), self.op.k.dims());
        (batch * tokens * kv_heads, (heads / kv_heads).div_ceil(DECODE_HEADS))
    }

    fn decode_args(&self, queue: &Queue<'_>, slots: usize, max_parts: usize) -> Result<DecodeArgs> {
        let (AttentionOp { q, k, v, lengths, mask, y, .. }, (units, bundles)) = (self.op, self.units_and_bundles());
        let part_bytes = DECODE_HEADS * (q.dims::<1>()[0] + PARTIAL_EXTRAS) * size_of::<f32>();
        let parts =
            (max_parts > 1).then(|| queue.call.scratch(units * bundles * max_parts * part_bytes)).transpose()?;
        let counters = parts.map(|_| queue.counters(units * bundles)).transpose()?;
        let [new_k, new_v, cos, sin] =
            self.appended.map_or([None; 4], |it| [Some(it.new_k), Some(it.new_v), it.cos, it.sin]);
        let steps = |tensor: Option<Tensor>| tensor.map_or([0; 4], |tensor| tensor.steps());
        let (half, pairing) = self.appended.map_or((0, Pairing::Half), |it| (it.rotation.half, it.rotation.pairing));
        let args = params! { Decode {
            layout: self.layout(), q, lengths, mask, k, v, y, new_k, new_v, cos, sin, fault: queue.call.fault(), counters,
            parts, new_k_strides: steps(new_k), new_v_strides: steps(new_v), cos_stride: steps(cos)[2],
            sin_stride: steps(sin)[2], table_rows: cos.map_or(0, |table| table.shape()[0]), turning: half as u32,
            adjacent: pairing == Pairing::Adjacent, slots: slots as u32, max_parts: max_parts as u32,
        } };
        Ok(DecodeArgs { args })
    }
}

pub(super) enum AttentionRoute {
    Prefill(Kernel<Prefill64Args>),
    Decode { kernel: Kernel<DecodeArgs>, slots: usize, max_parts: usize },
    Generic,
}

impl Route for AttentionRoute {
    fn kernel(&self) -> Entry {
        match self {
            Self::Prefill(kernel) => kernel.entry,
            Self::Decode { kernel, .. } => kernel.entry,
            Self::Generic => generic::ATTENTION.entry,
        }
    }
}

impl Planned for Attend<'_> {
    type Route = AttentionRoute;

    fn choose(&self, card: &Card) -> AttentionRoute {
        let AttentionOp { q, k, v, .. } = self.op;
        let ([_, tokens, heads, dim], [capacity, kv_heads, _], cache) = (q.dims(), k.dims(), float_type(k.dtype));
        // The tuned kernels read the caches 16 bytes at a time, and count keys and queries in 32 bits.
        let in_chunks = |tensor: Tensor| {
            card.is_aligned(tensor.memory, 16)
                && tensor.steps::<4>()[..3].iter().all(|step| step * k.dtype.size() % 16 == 0)
        };
        if !(dim % 8 == 0
            && in_chunks(k)
            && in_chunks(v)
            && capacity < 1 << 30
            && q.len() / dim <= card.max_groups[0] as usize)
        {
            return AttentionRoute::Generic;
        }
        let prefill = card.runs(if dim <= 64 { prefill::PREFILL_64 } else { prefill::PREFILL_128 }.get(cache));
        match (prefill, card.runs(decode::DECODE.get(cache))) {
            (Some(kernel), _) if tokens >= FEWEST_PREFILL_TOKENS && dim <= 128 => AttentionRoute::Prefill(kernel),
            (_, Some(kernel)) if dim <= DECODE_MAX_DIM => {
                let ((units, bundles), sharing) = (self.units_and_bundles(), heads / kv_heads);
                let room = card.multiprocessors as usize / units;
                let max_parts = (room / bundles).min(capacity / DECODE_MIN_KEYS).clamp(1, MOST_PARTS);
                let slots = (bundles * max_parts).max(if room >= sharing { sharing } else { 0 });
                AttentionRoute::Decode { kernel, slots, max_parts }
            }
            _ => AttentionRoute::Generic,
        }
    }

    unsafe fn launch(&self, route: &AttentionRoute, queue: &Queue<'_>) -> Result<()> {
        let AttentionOp { q, k, v, lengths, mask, y, .. } = self.op;
        let ([batch, tokens, heads, dim], fault) = (q.dims(), queue.call.fault());
        let grid = |groups: usize, group: usize| Launch::new([groups as u32, 1, 1], group as u32);
        match *route {
            AttentionRoute::Prefill(kernel) => {
                let args = params! { Prefill { layout: self.layout(), q, lengths, mask, k, v, y, fault } };
                let launch = grid(batch * tokens.div_ceil(PREFILL_QUERIES) * heads, PREFILL_GROUP);
                // SAFETY: the caches are aligned, and the kernel checks the lengths and keeps to the op's queries.
                unsafe { queue.launch(kernel, &launch, &Prefill64Args { args }) }
            }
            AttentionRoute::Decode { kernel, slots, max_parts } => {
                let launch = grid(self.units_and_bundles().0 * slots, DECODE_GROUP);
                // SAFETY: the caches are aligned, each bundle has a counter and room for its parts, and the kernel checks
                // the lengths. It writes the caches only when it is given a new token.
                unsafe { queue.launch(kernel, &launch, &self.decode_args(queue, slots, max_parts)?) }
            }
            AttentionRoute::Generic => {
                let (layout, group) = (self.layout(), queue.group(generic::ATTENTION, GENERIC_GROUP)? as usize);
                let (slabs, most) = (dim.div_ceil(group), queue.card.max_groups[0] as usize);
                let groups = batch * tokens * heads * slabs;
                (0..groups).step_by(most).try_for_each(|first_group| {
                    let args =
                        params! { AttentionArgs { layout, first_group, slabs, q, k, v, lengths, mask, y, fault } };
                    // SAFETY: each group has one query of the op, and the kernel checks the lengths.
                    unsafe { queue.launch(generic::ATTENTION, &grid(most.min(groups - first_group), group), &args) }
                })
            }
        }
    }
}
