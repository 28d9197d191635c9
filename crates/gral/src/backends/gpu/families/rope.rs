//! The ops that take each token's position: rotary embeddings, and writes to a cache.

use gral_kernels::Kernel;
use gral_kernels::families::rope::*;

use super::copy::conversion;
use super::sort::sort_indices;
use crate::backend::{self, AppendOp, RopeOp, Tensor};
use crate::backends::gpu::{Card, GROUP, Planned, Queue, params};
use crate::{DType, Pairing, Result};

/// The search for repeated positions is quadratic in the tokens of a sequence, so longer ones are sorted.
const MOST_TOKENS_TO_SEARCH: usize = 2048;

fn positions(backend::Positions { base, start, step }: backend::Positions, limit: usize) -> Positions {
    let ([batch_stride, token_stride], dtype) = base.map_or(([0; 2], DType::I64), |base| (base.steps(), base.dtype));
    params! { Positions { start: start as u64, step: step as u64, limit, batch_stride, token_stride, dtype, unused: 0 } }
}

/// For `teams` teams that each have `steps` of work: the logarithm of a team's threads, the groups, and their size.
fn spread<A>(queue: &Queue<'_>, kernel: Kernel<A>, teams: usize, steps: usize) -> Result<(u32, usize, u32)> {
    let group = queue.group(kernel, GROUP)?;
    let width = steps.next_power_of_two().min(group as usize);
    Ok((width.ilog2(), teams.div_ceil(group as usize / width), group))
}

impl Planned for RopeOp {
    type Route = Kernel<RopeArgs>;

    fn choose(&self, card: &Card) -> Self::Route {
        let run = quads::ROPE.entry.module.numbers.run;
        let in_quads = |tensor: &Tensor| {
            card.is_aligned(tensor.memory, run * tensor.dtype.size())
                && tensor.steps::<4>()[..3].iter().all(|step| step % run == 0)
        };
        let mut tensors =
            [&self.x, &self.y, &self.cos, &self.sin].into_iter().chain(&self.weight_q).chain(&self.weight_k);
        let is_whole = [self.x.dims::<1>()[0], self.rotation.half].iter().all(|len| len.is_multiple_of(run));
        if is_whole && tensors.all(in_quads) { quads::ROPE } else { generic::ROPE }
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { x, y, cos, sin, weight_q, weight_k, rotation, q_heads, eps, .. } = *self;
        let ([batch, tokens, heads, dim], run) = (x.dims(), kernel.entry.module.numbers.run);
        let count = batch * tokens * heads;
        // Single elements are too little work for a thread to pay for finding its head.
        let (width_bits, groups, group) = spread(queue, kernel, count, dim.div_ceil(8))?;
        let in_runs = |tensor: Tensor| tensor.steps::<4>().map(|step| step / run);
        let op = params! { Rope {
            count, dim: dim / run, turning: rotation.half / run, q_heads, cos_stride: in_runs(cos)[2],
            sin_stride: in_runs(sin)[2], heads, tokens, x: in_runs(x), y: in_runs(y), eps, dtype: x.dtype,
            adjacent: rotation.pairing == Pairing::Adjacent, width_bits,
        } };
        let args = params! { RopeArgs {
            y, x, cosines: cos, sines: sin, weight_q, weight_k, base: self.positions.base, fault: queue.call.fault(), op,
            positions: positions(self.positions, cos.dims::<2>()[0].min(sin.dims::<2>()[0])),
        } };
        // SAFETY: the parameters describe the op's tensors, and the kernel checks each position.
        unsafe { queue.launch_flat(kernel, groups, group, &args) }
    }
}

impl Planned for AppendOp {
    type Route = Kernel<AppendArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        append::APPEND
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let (Self { x, cache, .. }, base, [batch, tokens, heads, dim]) = (*self, self.positions.base, self.x.dims());
        let (count, elements) = (batch * tokens, heads * dim);
        let (width_bits, groups, group) = spread(queue, kernel, count, elements.div_ceil(APPEND_ITEMS))?;
        let positions = positions(self.positions, cache.dims::<4>()[1]);
        let may_repeat = positions.token_stride != 0 || positions.step == 0;
        let op = params! { Append {
            count, elements, dim, tokens, x: x.steps::<4>(), cache: cache.steps::<4>(), may_repeat, width_bits,
        } };
        let mut sorted = None;
        if may_repeat && tokens > MOST_TOKENS_TO_SEARCH {
            let slots = queue.call.scratch_tensor(DType::I64, &[count])?;
            // SAFETY: the kernel reads each token's position and writes its slot, which is what the sort reads.
            unsafe {
                queue.launch_each(
                    append::FIND_SLOTS,
                    count,
                    &params! { FindSlotsArgs { slots, base, op, positions } },
                )?;
                sorted = Some(sort_indices(queue, slots, [1, count, 1], batch as u64 * positions.limit)?);
            }
        }
        let (conversion, fault) = (conversion(x.dtype, cache.dtype), queue.call.fault());
        let args = params! { AppendArgs { cache, x, base, sorted, fault, conversion, op, positions } };
        // SAFETY: the parameters describe the op's tensors, and the kernel checks each position.
        unsafe { queue.launch_flat(kernel, groups, group, &args) }
    }
}
