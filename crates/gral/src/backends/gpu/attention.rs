//! Chooses among the attention kernels.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Kernel, index};

use super::{Arg, Launch, Queue, args, type_code};
use crate::backend::{AppendAttentionOp, AttentionOp, Call, Outcome, Tensor};
use crate::{DType, Pairing, Result};

const GENERAL: Kernel = index::ATTENTION.kernel("attention");
const GENERAL_GROUP: u32 = 128;

/// By the cache's type code.
const SPLIT: [Kernel; 3] = [
    index::ATTENTION_SPLIT_F32.kernel("attention_split"),
    index::ATTENTION_SPLIT_F16.kernel("attention_split"),
    index::ATTENTION_SPLIT_BF16.kernel("attention_split"),
];
// These four are the kernel's constants of the same names.
const SPLIT_GROUP: u32 = 256;
const SPLIT_MAX_DIM: usize = 256;
const SPLIT_HEADS: usize = 4;
const SPLIT_MIN_KEYS: usize = 64;
/// Merging more parts than this takes longer than they save.
const MOST_PARTS: usize = 32;

/// By the cache's type, f16 then bf16, and by the head's size, up to 64 then up to 128.
const TILED: [[Kernel; 2]; 2] = [
    [index::ATTENTION_TILED_F16.kernel("attention_64"), index::ATTENTION_TILED_F16.kernel("attention_128")],
    [index::ATTENTION_TILED_BF16.kernel("attention_64"), index::ATTENTION_TILED_BF16.kernel("attention_128")],
];
// These two are the kernel's constants of the same names.
const TILED_GROUP: u32 = 128;
const TILED_QUERIES: usize = 64;
/// With fewer queries than this a tile is mostly empty, and too few groups share a long cache.
const TILED_MIN_TOKENS: usize = 17;

/// `attention_strides`.
type Strides = [u64; 3];

fn strides(tensor: &Tensor) -> Strides {
    let [batch, token, head, _] = tensor.steps();
    [batch, token, head].map(|step| step as u64)
}

/// `attention_layout`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layout {
    /// Batch, tokens, heads, key heads, dim and capacity.
    sizes: [u64; 6],
    /// Of q, k, v, y and the mask.
    strides: [Strides; 5],
    mask_key: u64,
    length_stride: u64,
    /// Of q, the cache, the mask and the lengths.
    types: [u32; 4],
    masked: u32,
    has_lengths: u32,
    causal: u32,
    scale: f32,
}

impl Layout {
    fn of(op: &AttentionOp) -> Self {
        let ([batch, tokens, heads, dim], [capacity, kv_heads, _]) = (op.q.dims(), op.k.dims());
        let [mask_batch, mask_head, mask_token, mask_key] =
            op.mask.map_or([0; 4], |mask| mask.steps().map(|step| step as u64));
        let dtype = |tensor: Option<Tensor>| tensor.map_or(DType::F32, |tensor| tensor.dtype);
        Self {
            sizes: [batch, tokens, heads, kv_heads, dim, capacity].map(|size| size as u64),
            strides: [
                strides(&op.q),
                strides(&op.k),
                strides(&op.v),
                strides(&op.y),
                [mask_batch, mask_token, mask_head],
            ],
            mask_key,
            length_stride: op.lengths.map_or(0, |lengths| lengths.steps::<1>()[0] as u64),
            types: [op.q.dtype, op.k.dtype, dtype(op.mask), dtype(op.lengths)].map(type_code),
            masked: op.mask.is_some().into(),
            has_lengths: op.lengths.is_some().into(),
            causal: op.causal.into(),
            scale: op.scale,
        }
    }
}

/// `split_args`. Addresses of absent tensors are 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SplitArgs {
    layout: Layout,
    tensors: [u64; 6],
    /// The new key and value, and the cosines and sines.
    appended: [u64; 4],
    fault: u64,
    counters: u64,
    parts: u64,
    new_strides: [Strides; 2],
    table_strides: [u64; 2],
    table_rows: u64,
    half: u32,
    adjacent: u32,
    slots: u32,
    max_parts: u32,
}

/// `tiled_args`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TiledArgs {
    layout: Layout,
    tensors: [u64; 6],
    fault: u64,
}

/// Of q, the lengths, the mask, k, v and y.
fn addresses(op: &AttentionOp) -> [u64; 6] {
    [Some(op.q), op.lengths, op.mask, Some(op.k), Some(op.v), Some(op.y)].map(address)
}

fn address(tensor: Option<Tensor>) -> u64 {
    tensor.map_or(0, |tensor| tensor.memory.address())
}

/// Whether every head of a tensor starts at a multiple of 16 bytes.
fn is_chunked(queue: &Queue<'_>, tensor: &Tensor) -> bool {
    let aligned = |step: &u64| (step * tensor.dtype.size() as u64).is_multiple_of(16);
    queue.is_aligned(tensor.memory, 16) && strides(tensor).iter().all(aligned)
}

/// # Safety
///
/// As for [`Kernels::execute`](crate::backend::Kernels::execute).
pub(super) unsafe fn attention(queue: &Queue<'_>, op: &AttentionOp) -> Result<Outcome> {
    // SAFETY: passed on to the caller.
    if unsafe { tiled(queue, op)? == Outcome::Done || split(queue, op, SplitArgs::zeroed())? == Outcome::Done } {
        return Ok(Outcome::Done);
    }
    let (layout, group, [dim]) = (Layout::of(op), queue.group(GENERAL, GENERAL_GROUP)?, op.q.dims());
    let slabs = dim.div_ceil(group as usize);
    let (groups, most) = (op.q.len() / dim * slabs, queue.limits.max_groups[0] as usize);
    for first in (0..groups).step_by(most) {
        let launch = Launch::new([most.min(groups - first) as u32, 1, 1], group);
        let args =
            args![Arg::of(&layout), first, slabs, op.q, op.k, op.v, op.lengths, op.mask, op.y, queue.call.fault()];
        // SAFETY: each group has one query of the op, and the kernel checks the lengths.
        let _ = unsafe { queue.launch(GENERAL, &launch, args)? };
    }
    Ok(Outcome::Done)
}

/// Fuses the step of one token a sequence. More tokens would read each other's keys, so those are declined.
///
/// # Safety
///
/// As for [`Kernels::execute`](crate::backend::Kernels::execute).
pub(super) unsafe fn append_attention(queue: &Queue<'_>, op: &AppendAttentionOp) -> Result<Outcome> {
    let AppendAttentionOp { scale, rotation, q, new_k, new_v, cos, sin, lengths, k, v, y } = *op;
    if q.shape()[1] > 1 {
        return Ok(Outcome::Declined);
    }
    let fused = SplitArgs {
        appended: [Some(new_k), Some(new_v), cos, sin].map(address),
        new_strides: [strides(&new_k), strides(&new_v)],
        table_strides: [cos, sin].map(|table| table.map_or(0, |table| table.steps::<2>()[0] as u64)),
        table_rows: cos.map_or(0, |table| table.shape()[0] as u64),
        half: rotation.half as u32,
        adjacent: (rotation.pairing == Pairing::Adjacent).into(),
        ..SplitArgs::zeroed()
    };
    // SAFETY: passed on to the caller. The kernel writes the caches only when it is given a new token, as here.
    unsafe { split(queue, &AttentionOp { scale, causal: true, q, k, v, lengths: Some(lengths), mask: None, y }, fused) }
}

/// Whether the caches can be read 16 bytes at a time, and keys and queries can be counted in 32 bits.
fn suits_tuned(queue: &Queue<'_>, op: &AttentionOp) -> bool {
    let [capacity, _, dim] = op.k.dims();
    let counted = capacity < 1 << 30 && op.q.len() / dim <= queue.limits.max_groups[0] as usize;
    queue.tuned && counted && dim % 8 == 0 && is_chunked(queue, &op.k) && is_chunked(queue, &op.v)
}

/// Runs the tiled kernel, if its conditions hold.
unsafe fn tiled(queue: &Queue<'_>, op: &AttentionOp) -> Result<Outcome> {
    let [batch, tokens, heads, dim] = op.q.dims();
    let has_matrix_units = queue.limits.capability >= 80 && op.k.dtype != DType::F32;
    if !(has_matrix_units && tokens >= TILED_MIN_TOKENS && dim <= 128 && suits_tuned(queue, op)) {
        return Ok(Outcome::Declined);
    }
    let kernel = TILED[usize::from(op.k.dtype == DType::BF16)][usize::from(dim > 64)];
    let args = TiledArgs { layout: Layout::of(op), tensors: addresses(op), fault: queue.call.fault().address() };
    let launch = Launch::new([(batch * tokens.div_ceil(TILED_QUERIES) * heads) as u32, 1, 1], TILED_GROUP);
    // SAFETY: the caches are aligned, and the kernel checks the lengths and keeps to the op's queries.
    unsafe { queue.launch(kernel, &launch, &[Arg::of(&args)]) }
}

/// Runs the split kernel, if its conditions hold. `fused` has what it needs to append a token, or zeros.
unsafe fn split(queue: &Queue<'_>, op: &AttentionOp, fused: SplitArgs) -> Result<Outcome> {
    let ([batch, tokens, heads, dim], [capacity, kv_heads, _]) = (op.q.dims(), op.k.dims());
    if !suits_tuned(queue, op) || dim > SPLIT_MAX_DIM {
        return Ok(Outcome::Declined);
    }

    let (units, sharing) = (batch * tokens * kv_heads, heads / kv_heads);
    let bundles = sharing.div_ceil(SPLIT_HEADS);
    let room = queue.limits.multiprocessors as usize / units;
    let max_parts = match units * bundles <= Call::COUNTERS {
        true => (room / bundles).min(capacity / SPLIT_MIN_KEYS).clamp(1, MOST_PARTS),
        false => 1,
    };
    let slots = (bundles * max_parts).max(if room >= sharing { sharing } else { 0 });
    let part_bytes = SPLIT_HEADS * (dim + 2) * size_of::<f32>();
    let parts = (max_parts > 1).then(|| queue.call.scratch(units * bundles * max_parts * part_bytes)).transpose()?;
    let args = SplitArgs {
        layout: Layout::of(op),
        tensors: addresses(op),
        fault: queue.call.fault().address(),
        counters: queue.call.counters().address(),
        parts: parts.map_or(0, |parts| parts.address()),
        slots: slots as u32,
        max_parts: max_parts as u32,
        ..fused
    };
    let launch = Launch::new([(units * slots) as u32, 1, 1], SPLIT_GROUP);
    // SAFETY: the caches are aligned, each bundle has a counter and room for its parts, and the kernel checks lengths.
    unsafe { queue.launch(SPLIT[type_code(op.k.dtype) as usize], &launch, &[Arg::of(&args)]) }
}
