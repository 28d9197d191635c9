//! The ops that take each token's position: rotary embeddings, and writes to a cache.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Kernel, index};

use super::copy::Conversion;
use super::indexing::sort;
use super::layout::Batched;
use super::{Arg, Divisor, GROUP, Queue, args, type_code};
use crate::backend::{AppendOp, Outcome, Positions, RopeOp, Tensor};
use crate::{DType, Pairing, Result};

const ROPE_QUADS: Kernel = index::ROPE_QUADS.kernel("rope");
const ROPE: Kernel = index::ROPE.kernel("rope");
const APPEND: Batched = Batched::new(&index::APPEND, "append", "ITEMS");
const FIND_SLOTS: Kernel = index::APPEND.kernel("find_slots");

/// The search for repeated positions is quadratic in the tokens of a sequence, so longer ones are sorted.
const MOST_TOKENS_TO_SEARCH: usize = 2048;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PositionParams {
    start: i64,
    step: i64,
    limit: u64,
    strides: [u64; 2],
    dtype: u32,
    unused: u32,
}

impl PositionParams {
    fn new(&Positions { base, start, step }: &Positions, limit: usize) -> Self {
        let (strides, dtype) =
            base.map_or(([0; 2], 0), |base| (base.steps().map(|step| step as u64), type_code(base.dtype)));
        Self { start, step, limit: limit as u64, strides, dtype, unused: 0 }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Rope {
    count: u64,
    dim: u64,
    turning: u64,
    q_heads: u64,
    table_strides: [u64; 2],
    heads: Divisor,
    tokens: Divisor,
    x: [u64; 3],
    y: [u64; 3],
    eps: f32,
    dtype: u32,
    adjacent: u32,
    width_bits: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Append {
    count: u64,
    elements: u64,
    dim: Divisor,
    tokens: Divisor,
    x: [u64; 3],
    cache: [u64; 3],
    may_repeat: u32,
    width_bits: u32,
}

/// The strides of the batch, the tokens and the heads, in runs of `run` elements.
fn strides(tensor: &Tensor, run: usize) -> [u64; 3] {
    let [batch, token, head, _] = tensor.steps();
    [batch, token, head].map(|stride| (stride / run) as u64)
}

/// For `teams` teams that each have `steps` of work: the logarithm of a team's threads, the groups, and their size.
fn spread(queue: &Queue<'_>, kernel: Kernel, teams: usize, steps: usize) -> Result<(u32, usize, u32)> {
    let group = queue.group(kernel, GROUP)?;
    let width = steps.next_power_of_two().min(group as usize);
    Ok((width.ilog2(), teams.div_ceil(group as usize / width), group))
}

pub(super) unsafe fn rope(queue: &Queue<'_>, op: &RopeOp) -> Result<Outcome> {
    let ([batch, tokens, heads, dim], half) = (op.x.dims(), op.rotation.half);
    let in_quads = |tensor: &Tensor| {
        queue.is_aligned(tensor.memory, 4 * tensor.dtype.size())
            && tensor.steps::<4>()[..3].iter().all(|step| step % 4 == 0)
    };
    let mut tensors = [&op.x, &op.y, &op.cos, &op.sin].into_iter().chain(&op.weight_q).chain(&op.weight_k);
    let (kernel, run) =
        if dim % 4 == 0 && half % 4 == 0 && tensors.all(in_quads) { (ROPE_QUADS, 4) } else { (ROPE, 1) };
    let count = batch * tokens * heads;
    // Single elements are too little work for a thread to pay for finding its head.
    let (width_bits, groups, group) = spread(queue, kernel, count, dim.div_ceil(8))?;

    let params = Rope {
        count: count as u64,
        dim: (dim / run) as u64,
        turning: (half / run) as u64,
        q_heads: op.q_heads as u64,
        table_strides: [&op.cos, &op.sin].map(|table| (table.steps::<2>()[0] / run) as u64),
        heads: Divisor::new(heads),
        tokens: Divisor::new(tokens),
        x: strides(&op.x, run),
        y: strides(&op.y, run),
        eps: op.eps,
        dtype: type_code(op.x.dtype),
        adjacent: (op.rotation.pairing == Pairing::Adjacent).into(),
        width_bits,
    };
    let (base, fault) = (op.positions.base, queue.call.fault());
    let positions = PositionParams::new(&op.positions, op.cos.dims::<2>()[0].min(op.sin.dims::<2>()[0]));
    let args =
        args![op.y, op.x, op.cos, op.sin, op.weight_q, op.weight_k, base, fault, Arg::of(&params), Arg::of(&positions)];
    // SAFETY: the parameters describe the op's tensors, and the kernel checks each position.
    unsafe { queue.launch_flat(kernel, groups, group, args) }
}

pub(super) unsafe fn append(queue: &Queue<'_>, op: &AppendOp) -> Result<Outcome> {
    let [batch, tokens, heads, dim] = op.x.dims();
    let (count, elements) = (batch * tokens, heads * dim);
    let (width_bits, groups, group) = spread(queue, APPEND.kernel, count, elements.div_ceil(APPEND.items))?;
    let positions = PositionParams::new(&op.positions, op.cache.dims::<4>()[1]);
    let consecutive = positions.strides[1] == 0 && positions.step != 0;
    let params = Append {
        count: count as u64,
        elements: elements as u64,
        dim: Divisor::new(dim),
        tokens: Divisor::new(tokens),
        x: strides(&op.x, 1),
        cache: strides(&op.cache, 1),
        may_repeat: (!consecutive).into(),
        width_bits,
    };
    let (base, params, positions) = (op.positions.base, Arg::of(&params), Arg::of(&positions));
    let mut sorted = None;
    if !consecutive && tokens > MOST_TOKENS_TO_SEARCH {
        let slots = queue.call.scratch_tensor(DType::I64, &[count])?;
        // SAFETY: the kernel reads each token's position and writes its slot, which is what the sort reads.
        unsafe {
            let _ = queue.launch_each(FIND_SLOTS, count, args![slots, base, params, positions])?;
            sorted = Some(sort(queue, &slots)?);
        }
    }
    let (conversion, fault) = (Conversion::new(op.x.dtype, op.cache.dtype), queue.call.fault());
    let args = args![op.cache, op.x, base, sorted, fault, Arg::of(&conversion), params, positions];
    // SAFETY: the parameters describe the op's tensors, and the kernel checks each position.
    unsafe { queue.launch_flat(APPEND.kernel, groups, group, args) }
}
