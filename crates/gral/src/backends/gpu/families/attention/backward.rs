//! Attention's backward pass: a launch for each row's delta, a sweep that owns the keys, and one that owns the queries.

use gral_kernels::families::attention::*;
use gral_kernels::shared::HeadStrides;
use gral_kernels::{Entry, Kernel};

use super::Attend;
use super::schedule::{has_few_octets, is_in_runs, is_small};
use crate::backend::{AttentionBackwardOp, Memory, Tensor};
use crate::backends::gpu::{Card, Field, Launch, Planned, Queue, Route, params};
use crate::{DType, Result};

/// A band has about so many tiles for each multiprocessor. With fewer, the last band's longest tiles would end late, and
/// with more, the groups would not find each other's blocks in the cache.
const TILES_A_BAND: usize = 4;

/// A kernel for each sweep: that of the queries, then that of the keys.
#[derive(Clone, Copy)]
enum Body {
    Mma([Kernel<Dq64Args>; 2]),
    /// Its groups stay, and draw their tiles from a counter.
    Hopper([Kernel<Dq64Args>; 2]),
    Generic,
}

pub(crate) struct BackwardRoute {
    body: Body,
    group: u32,
    shared_bytes: usize,
    /// A tile's lines, and a slab's columns.
    lines: usize,
    slab: usize,
}

impl Route for BackwardRoute {
    fn kernel(&self) -> Entry {
        match self.body {
            Body::Mma([_, keys]) | Body::Hopper([_, keys]) => keys.entry,
            Body::Generic => backward::BACKWARD.entry,
        }
    }

    fn group(&self) -> u32 {
        self.group
    }
}

/// The tensors of a sweep: those of the own lines, those of the other side's, and the gradients.
fn sides(op: &AttentionBackwardOp, owns_keys: bool) -> [[Tensor; 2]; 3] {
    let (queries, keys) = ([op.q, op.dy], [op.k, op.v]);
    if owns_keys { [keys, queries, [op.dk, op.dv]] } else { [queries, keys, [op.dq; 2]] }
}

impl BackwardRoute {
    fn sweep(&self, op: &AttentionBackwardOp, owns_keys: bool, card: &Card) -> Sweep {
        let ([outer, tokens, heads, dim], [batch, capacity, kv_heads, v_dim]) = (op.q.dims(), op.v.dims());
        let rows = tokens * (heads / kv_heads);
        let (sequences, tiles, width) = match (owns_keys, op.query_starts) {
            (true, _) => (batch, capacity.div_ceil(self.lines), dim.max(v_dim)),
            (false, None) => (batch, rows.div_ceil(self.lines), dim),
            (false, Some(_)) => (1, rows / self.lines + batch, dim),
        };
        let slabs = width.div_ceil(self.slab);
        let strands = sequences * kv_heads * slabs;
        let bands = (strands * tiles / (TILES_A_BAND * card.multiprocessors as usize)).clamp(1, strands);
        let band = strands.div_ceil(bands);
        let [own, other, gradients] = sides(op, owns_keys).map(|two| two.map(|it| HeadStrides::of(it.steps::<4>())));
        params! { Sweep {
            own, other, gradients, slabs, kv_heads, tiles, band, strands, tasks: strands.next_multiple_of(band) * tiles,
            rows: outer * rows, owns_keys, tile_lines: self.lines as u32, slab: self.slab as u32, scale: op.scale,
        } }
    }
}

fn on_tensor_cores(op: &AttentionBackwardOp, card: &Card) -> Option<BackwardRoute> {
    use {backward_hopper::*, backward_mma::*};
    let ([_, tokens, heads, dim], [batch, capacity, _, v_dim]) = (op.q.dims(), op.v.dims());
    let tensors = [op.q, op.k, op.v, op.dy, op.dq, op.dk, op.dv];
    if !tensors.into_iter().all(|tensor| is_in_runs(card, tensor, 8) && has_few_octets(tensor))
        || ![capacity + tokens, tokens * heads, batch].into_iter().all(is_small)
    {
        return None;
    }
    let (width, lines, block, plain, hopper) = match dim.max(v_dim) {
        ..=64 => (64, BACKWARD_LINES_64, BACKWARD_BLOCK_64, [DQ_64, DKV_64], Some([HOPPER_DQ_64, HOPPER_DKV_64])),
        65..=128 => {
            (128, BACKWARD_LINES_128, BACKWARD_BLOCK_128, [DQ_128, DKV_128], Some([HOPPER_DQ_128, HOPPER_DKV_128]))
        }
        129..=256 => (256, BACKWARD_LINES_256, BACKWARD_BLOCK_256, [DQ_256, DKV_256], None),
        _ => return None,
    };
    // As `SWEEP` of backward_mma.h.
    let (lines, block) = match width {
        _ if !card.is_amd() => (lines, block),
        64 => (PREFILL_ROWS, 32),
        128 => (PREFILL_ROWS, 16),
        _ => return None,
    };
    let runs = |kernels: [gral_kernels::Product<_, _>; 2]| {
        let [queries, keys] = kernels.map(|kernel| card.runs(kernel.get(Field::of(op.q.dtype))));
        Some([queries?, keys?])
    };
    let (body, group, shared_bytes, lines) = match hopper.and_then(runs) {
        Some(kernels) => (Body::Hopper(kernels), HOPPER_GROUP as u32, BACKWARD_HOPPER_SHARED_BYTES, HOPPER_ROWS),
        None => (Body::Mma(runs(plain)?), card.in_own_warps(PREFILL_GROUP), 4 * width * (lines + 2 * block), lines),
    };
    let route = BackwardRoute { body, group, shared_bytes, lines, slab: BACKWARD_SLAB };
    [false, true]
        .into_iter()
        .map(|owns_keys| route.sweep(op, owns_keys, card).tasks as usize)
        .all(|tasks| is_small(tasks) && tasks <= card.max_groups[0] as usize)
        .then_some(route)
}

/// Gives `saved`, as the sweeps read it.
///
/// # Safety
///
/// As for [`Planned::launch`].
unsafe fn save_rows(op: &AttentionBackwardOp, queue: &Queue<'_>) -> Result<Memory> {
    let &AttentionBackwardOp { y, dy, lse, .. } = op;
    let ([outer, tokens, heads, v_dim], lanes) = (y.dims(), 16 / y.dtype.size());
    let saved = queue.call.scratch(2 * lse.len() * size_of::<f32>())?;
    let in_chunks = is_in_runs(&queue.card, y, lanes) && is_in_runs(&queue.card, dy, lanes);
    let group = queue.group(deltas::DELTAS, DELTAS_GROUP as u32)?;
    let width = v_dim.div_ceil(2 * lanes).next_power_of_two().min(group.min(32) as usize);
    let args = params! { DeltasArgs {
        saved, y, dy, lse, y_strides: y.steps::<4>(), dy_strides: dy.steps::<4>(), heads, tokens,
        sharing: heads / op.k.shape()[2], all_tokens: outer * tokens, v_dim, dtype: y.dtype, in_chunks, width: width as u32,
    } };
    // SAFETY: each team has one row of the op, and two entries of `saved`.
    unsafe { queue.launch_flat(deltas::DELTAS, lse.len().div_ceil(group as usize / width), group, &args)? };
    Ok(saved)
}

impl Planned for AttentionBackwardOp {
    type Route = BackwardRoute;

    fn choose(&self, card: &Card) -> BackwardRoute {
        (self.q.dtype != DType::F32).then(|| on_tensor_cores(self, card)).flatten().unwrap_or_else(|| {
            let across = 1 << (card.group((BACKWARD_SIDE / 4).pow(2) as u32).ilog2() / 2);
            let (group, lines) = (across * across, 4 * across as usize);
            BackwardRoute { body: Body::Generic, group, shared_bytes: 0, lines, slab: BACKWARD_PIECES * lines }
        })
    }

    unsafe fn launch(&self, route: &BackwardRoute, queue: &Queue<'_>) -> Result<()> {
        let (batch, lengths, fault) = (Attend::of(&self.batch_of_queries()), self.lengths, queue.call.fault());
        let layout = batch.layout(self.q, &queue.card);
        let op = Attention { v_dim: self.v.shape()[3] as u64, ..layout };
        // SAFETY: the sweeps were made for the op and their kernels, which check the lengths, or take the checked
        // sequences of a packed batch.
        unsafe {
            let sequences = self.query_starts.map(|_| batch.plan([None; 2], layout, queue)).transpose()?;
            let (sequences, saved) = (sequences.and_then(|plans| plans.sequences), save_rows(self, queue)?);
            for owns_keys in [true, false] {
                let (sweep, [own, other, gradients]) =
                    (route.sweep(self, owns_keys, &queue.card), sides(self, owns_keys));
                let (kernels, groups) = match route.body {
                    Body::Mma(kernels) => (kernels, sweep.tasks as u32),
                    Body::Hopper(kernels) => (kernels, queue.card.multiprocessors.min(sweep.tasks as u32)),
                    Body::Generic => {
                        let args = params! { BackwardArgs {
                            first_gradient: gradients[0], second_gradient: gradients[1], first_own: own[0], second_own: own[1],
                            first_other: other[0], second_other: other[1], saved, lengths, sequences, fault, op, sweep,
                        } };
                        queue.launch_flat(backward::BACKWARD, sweep.tasks as usize, route.group, &args)?;
                        continue;
                    }
                };
                let [own, other, gradients] = [own, other, gradients].map(|two| two.map(gral_kernels::Address::of));
                let t = params! { Operands { own, other, gradients, saved, lengths, sequences, counter: queue.counters(1)?, fault } };
                let launch =
                    Launch { shared_bytes: route.shared_bytes as u32, ..Launch::new([groups, 1, 1], route.group) };
                queue.launch(kernels[usize::from(owns_keys)], &launch, &Dq64Args { t, op, sweep })?;
            }
        }
        Ok(())
    }
}
