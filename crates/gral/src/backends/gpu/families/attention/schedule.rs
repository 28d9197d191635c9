//! Which kernels take an attention's sequences, and how they cut them into tasks.

use gral_kernels::families::attention::*;
use gral_kernels::{Entry, Kernel};

use super::Attend;
use crate::DType;
use crate::backend::{AttentionOp, Tensor};
use crate::backends::gpu::{Card, Field, Route, params};

/// With more rows for a key head, reading the keys once for each 16 costs more than a large tile's empty rows.
const MOST_DECODE_ROWS: usize = 2 * DECODE_ROWS;
/// With more keys, one long sequence among short ones would take longer than a launch that plans the tasks.
const MOST_UNPLANNED_KEYS: usize = 4096;
/// In the decoding kernel each task appends every new token that it reads. With more, a launch of their own costs less.
const MOST_FUSED_TOKENS: usize = 16;
/// The groups that the decoding kernel's warps are divided among, and the most that a multiprocessor has registers for.
const MOST_SHARERS: usize = 4;
const MOST_HELD: usize = 6;

#[derive(Clone, Copy)]
pub(super) enum Body {
    Decode(Kernel<Decode64Args>),
    Prefill(Kernel<Prefill64Args>),
    /// Its groups stay, and draw their tasks from a counter.
    Hopper(Kernel<Prefill64Args>),
    Generic(Kernel<AttentionArgs>),
}

impl Body {
    /// Whether it norms, turns and casts q itself. It can then append the new tokens too.
    pub fn prepares_q(self) -> bool {
        matches!(self, Self::Decode(_))
    }
}

/// The schedule of a pass that is not launched.
pub(super) fn idle() -> Schedule {
    let (none, one) = (0usize, 1usize);
    params! { Schedule {
        fewest_rows: one, most_rows: none, items: none, groups: one, slabs: one, max_parts: one, tiles: one, band: one,
        tile_rows: 1u32, slab: 1u32, part_keys: 1u32, target: 1u32, counters: none,
    } }
}

/// One launch of an attention kernel.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub body: Body,
    pub schedule: Schedule,
    pub group: u32,
    pub shared_bytes: usize,
    /// How many results of parts it may write, for each group of an item.
    pub slots: usize,
}

impl Pass {
    /// The bytes of a plan's list of items.
    pub fn list_bytes(&self) -> usize {
        size_of::<List>() + self.schedule.items as usize * size_of::<Item>()
    }

    pub fn tasks(&self) -> usize {
        (self.schedule.items * self.schedule.groups.value) as usize
    }
}

/// The sequences with few rows, and those with many. Only a packed batch can have both, and there is always one.
pub(crate) struct AttentionRoute {
    pub(super) few: Option<Pass>,
    pub(super) many: Option<Pass>,
    /// Whether a launch before them lists their tasks.
    pub(super) is_planned: bool,
    /// Whether the attention kernel appends the new tokens, so that no launch prepares anything.
    pub(super) is_fused: bool,
    /// What a launch before them turns q into, unless they can take it as it is.
    pub(super) prepared_type: Option<DType>,
}

impl AttentionRoute {
    fn main(&self) -> &Pass {
        self.many.as_ref().or(self.few.as_ref()).expect("every sequence is in a pass")
    }
}

impl Route for AttentionRoute {
    fn kernel(&self) -> Entry {
        match self.main().body {
            Body::Decode(kernel) => kernel.entry,
            Body::Prefill(kernel) | Body::Hopper(kernel) => kernel.entry,
            Body::Generic(kernel) => kernel.entry,
        }
    }

    fn group(&self) -> u32 {
        self.main().group
    }
}

/// Whether each head of `tensor` starts at a multiple of `count` elements, or of 16 bytes.
pub(super) fn is_in_runs(card: &Card, tensor: Tensor, count: usize) -> bool {
    card.is_aligned(tensor.memory, (count * tensor.dtype.size()).min(16))
        && tensor.steps::<4>()[..3].iter().chain(&tensor.dims::<1>()).all(|step| step.is_multiple_of(count))
}

/// Whether one word can count the octets of `tensor`, with a value to spare.
pub(super) fn has_few_octets(tensor: Tensor) -> bool {
    tensor.span().is_some_and(|span| span / 8 < u32::MAX as usize)
}

/// The kernels on tensor cores count keys, rows and tasks in 30 bits.
pub(super) fn is_small(count: usize) -> bool {
    count < 1 << 29
}

/// The decoding groups that a multiprocessor should hold at once, among those counts that `fit`. A last wave of few
/// groups cannot keep the memory busy, so this is the count that leaves the fewest places empty.
fn held_groups(groups: usize, multiprocessors: usize, sharers: usize, fit: impl Fn(usize) -> bool) -> Option<usize> {
    let most = if sharers == MOST_SHARERS { MOST_HELD } else { sharers };
    (sharers..=most).filter(|&held| fit(held)).min_by_key(|held| groups.next_multiple_of(held * multiprocessors))
}

/// What a kernel does with a group, and how many it wants.
struct Tiling {
    rows: usize,
    slab: usize,
    /// The groups that fill the device.
    resident: usize,
    /// The fewest keys that pay for a part, and the most parts that pay for their merging.
    part_keys: usize,
    most_parts: usize,
}

/// The sizes that the choice depends on.
struct Sizes<'a> {
    work: &'a Attend<'a>,
    op: &'a AttentionOp,
    card: &'a Card,
    kv_heads: usize,
    v_dim: usize,
    /// For one key head: those of a sequence, or of a whole packed batch.
    rows: usize,
    /// The most that a query can see.
    keys: usize,
    is_planned: bool,
}

impl Sizes<'_> {
    /// The most tiles that the sequences with from `fewest` to `most` rows can have.
    fn tiles(&self, tile_rows: usize, [fewest, most]: [usize; 2]) -> usize {
        if self.op.query_starts.is_none() {
            return self.op.batch() * self.rows.div_ceil(tile_rows);
        }
        let sequences = self.op.batch().min(self.op.q.shape()[1]).min(self.rows / fewest);
        (sequences + (self.rows - sequences) / tile_rows).min(sequences.saturating_mul(most.div_ceil(tile_rows)))
    }

    fn pass(&self, body: Body, tiling: Tiling, rows: [usize; 2], group: u32, shared_bytes: usize) -> Pass {
        let Tiling { rows: tile_rows, slab, resident, part_keys, most_parts } = tiling;
        let (tiles, slabs) = (self.tiles(tile_rows, rows), self.v_dim.div_ceil(slab));
        let (groups, most_parts) = (self.kv_heads * slabs, most_parts.min(self.keys / part_keys).max(1));
        // A plan's parts are up to twice as long as they should be, and the groups that end early take more.
        let target = (2 * resident / groups).max(1);
        let max_parts = if self.is_planned { most_parts } else { (resident / (tiles * groups)).clamp(1, most_parts) };
        let (items, slots) = match (max_parts, self.is_planned) {
            (1, _) => (tiles, 0),
            (_, true) => ((tiles + target).min(tiles * max_parts), target.min(tiles * max_parts)),
            (_, false) => (tiles * max_parts, tiles * max_parts),
        };
        // Taking turns starts every sequence's longest tiles first, which is worth it while all keys stay in the cache.
        let bytes = self.op.k.len().saturating_mul(2 * self.op.k.dtype.size());
        let band = if self.card.exceeds_cache(bytes.saturating_mul(2)) { 1 } else { self.op.batch() };
        // A tile that is split has two slots or more, and a byte of a counter for each group.
        let counters = if let Body::Decode(_) = body { (slots / 2 * groups).div_ceil(size_of::<u32>()) } else { 0 };
        let schedule = params! { Schedule {
            fewest_rows: rows[0], most_rows: rows[1], items, groups, slabs, max_parts, band, tiles: self.rows.div_ceil(tile_rows),
            tile_rows: tile_rows as u32, slab: slab as u32, part_keys: part_keys as u32, target: target as u32, counters,
        } };
        Pass { body, schedule, group, shared_bytes, slots }
    }

    fn few_rows(&self, rows: [usize; 2]) -> Option<Pass> {
        let (kernel, group) = (few_rows::ATTENTION, self.card.group(GENERIC_GROUP as u32));
        // A thread sums an octet of each row.
        let slab = self.v_dim.next_power_of_two().clamp(8, GENERIC_SLAB.min(8 * group as usize));
        Some(self.generic(kernel, [slab, GENERIC_GROUP], rows, group))
    }

    fn many_rows(&self, rows: [usize; 2]) -> Option<Pass> {
        let kernel = if self.v_dim <= 64 { many_rows_64::ATTENTION_TILED } else { many_rows_128::ATTENTION_TILED };
        let (slab, group) = (kernel.entry.module.numbers.slab, GENERIC_GROUP as u32);
        if self.card.max_group < group {
            return self.few_rows(rows);
        }
        // Parts are cut at multiples of 128 keys, and a second is worth its merging once it has a whole block of 64.
        Some(self.generic(kernel, [slab, (128 + 64) / 2], rows, group))
    }

    fn generic(
        &self,
        kernel: Kernel<AttentionArgs>,
        [slab, part_keys]: [usize; 2],
        rows: [usize; 2],
        group: u32,
    ) -> Pass {
        // Their registers let three groups share a multiprocessor.
        let (tile_rows, resident) = (kernel.entry.module.numbers.rows, 3 * self.card.multiprocessors as usize);
        let tiling = Tiling { rows: tile_rows, slab, resident, part_keys, most_parts: 64 };
        self.pass(Body::Generic(kernel), tiling, rows, group, 0)
    }

    fn decode(&self, rows: [usize; 2]) -> Option<Pass> {
        let (slab, [dim]) = (if self.v_dim <= 64 { 64 } else { 128 }, self.op.k.dims());
        let pieces = dim.div_ceil(slab);
        let (query_bytes, block_bytes) =
            (DECODE_ROWS * (2 * pieces * slab + DECODE_PADDING), (1 + pieces) * DECODE_BLOCK_BYTES);
        let shared_bytes = |warps: usize| query_bytes + warps * block_bytes;
        // The kernel and the driver each take a little shared memory of their own.
        let fit = |sharers: usize, warps: usize| sharers * (shared_bytes(warps) + 2048) <= self.card.max_shared_bytes;
        // A multiprocessor holds about as many warps in groups of any size. Large groups need the fewest parts.
        let units = self.tiles(DECODE_ROWS, rows) * self.kv_heads * self.v_dim.div_ceil(slab);
        let wanted = units.div_ceil(self.card.multiprocessors as usize).min(MOST_SHARERS);
        // AMD's cards have room for only one warp's share of latent attention's keys.
        let sharers = (1..=wanted).rfind(|&sharers| fit(sharers, 2)).or(self.card.is_amd().then_some(1))?;
        // Half the warps keep enough bytes in flight, and more only lengthen the memory's queues. A lone group with narrow
        // slabs keeps all, since it would leave room for a second to land on its multiprocessor.
        let (kernels, all_warps) = match (slab, sharers) {
            (64, 1) => (decode::DECODE_64, DECODE_WARPS),
            (64, _) => (decode::DECODE_64, DECODE_WARPS / 2),
            _ => (decode::DECODE_128, DECODE_WARPS / 2),
        };
        let kernel = self.card.runs(kernels.get(Field::of(self.op.k.dtype)))?;
        // The kernels bound their groups in warps of 32.
        let all_warps = all_warps * 32 / self.card.warp as usize;
        let warps = (1..=all_warps.div_ceil(sharers)).rfind(|&warps| fit(sharers, warps))?;
        let resident = sharers * self.card.multiprocessors as usize;
        let tiling = Tiling { rows: DECODE_ROWS, slab, resident, part_keys: 256, most_parts: 64 };
        // Each group takes enough shared memory to keep one more out. A lone one's registers do that.
        let held = held_groups(units, self.card.multiprocessors as usize, sharers, |held| held > 1 && fit(held, warps));
        let least_bytes = held.map_or(0, |held| (self.card.max_shared_bytes / (held + 1)).next_multiple_of(128));
        let group = warps as u32 * self.card.warp;
        Some(self.pass(Body::Decode(kernel), tiling, rows, group, shared_bytes(warps).max(least_bytes)))
    }

    /// Whether the kernels with large tiles can address q, and write y from their fragments.
    fn takes_large_tiles(&self) -> bool {
        is_in_runs(self.card, self.op.y, 4) && self.op.q.len() / 8 < u32::MAX as usize
    }

    fn latent(&self, rows: [usize; 2]) -> Option<Pass> {
        let (AttentionOp { k, v, mask, .. }, [dim]) = (*self.op, self.op.k.dims());
        let v_is_in_k = v.memory == k.memory && v.steps::<4>() == k.steps::<4>() && self.v_dim <= dim.min(LATENT_V_DIM);
        let is_latent = v_is_in_k && (257..=LATENT_DIM).contains(&dim) && k.dtype.is_float() && mask.is_none();
        if !is_latent || !self.takes_large_tiles() {
            return None;
        }
        let (kernel, resident) =
            (self.card.runs(latent::LATENT.get(Field::of(k.dtype)))?, self.card.multiprocessors as usize);
        let tiling = Tiling { rows: LATENT_ROWS, slab: self.v_dim, resident, part_keys: 128, most_parts: 64 };
        Some(self.pass(Body::Hopper(kernel), tiling, rows, HOPPER_GROUP as u32, LATENT_SHARED_BYTES))
    }

    fn prefill(&self, rows: [usize; 2]) -> Option<Pass> {
        let AttentionOp { k, mask, .. } = *self.op;
        let (width, plain, hopper) = match k.dims::<1>()[0].max(self.v_dim) {
            ..=64 => (64, prefill::PREFILL_64, hopper::HOPPER_64),
            65..=128 => (128, prefill::PREFILL_128, hopper::HOPPER_128),
            129..=256 => (256, prefill::PREFILL_256, hopper::HOPPER_256),
            _ => return None,
        };
        if !self.takes_large_tiles() {
            return None;
        }
        let tiling = |rows, sharers: usize| {
            let resident = sharers * self.card.multiprocessors as usize;
            Tiling { rows, slab: self.v_dim, resident, part_keys: 512, most_parts: 32 }
        };
        let is_wide = width > 128;
        let takes_hopper = k.dtype.is_float() && mask.is_none();
        if let Some(kernel) = takes_hopper.then(|| self.card.runs(hopper.get(Field::of(k.dtype)))).flatten() {
            let bytes = if is_wide { HOPPER_WIDE_SHARED_BYTES } else { HOPPER_SHARED_BYTES };
            return Some(self.pass(Body::Hopper(kernel), tiling(HOPPER_ROWS, 1), rows, HOPPER_GROUP as u32, bytes));
        }
        let kernel = self.card.runs(plain.get(Field::of(k.dtype)))?;
        // As `stack_for` and `keys_for` of prefill.h.
        let (is_stacked, keys) = match self.card.is_amd() {
            true => (width <= 2 * self.card.warp as usize, PREFILL_KEYS * 64 / width),
            false => (!is_wide, PREFILL_KEYS),
        };
        let tile_rows = if is_stacked { 2 * PREFILL_ROWS } else { PREFILL_ROWS };
        let (group, shared_bytes) = (self.card.in_own_warps(PREFILL_GROUP), 2 * width * (tile_rows + 2 * keys));
        Some(self.pass(Body::Prefill(kernel), tiling(tile_rows, 2), rows, group, shared_bytes))
    }

    /// The sequences with up to `boundary` rows go to `few`, and the others to `many`.
    fn route(
        &mut self,
        boundary: usize,
        few: impl Fn(&Self, [usize; 2]) -> Option<Pass>,
        many: impl Fn(&Self, [usize; 2]) -> Option<Pass>,
    ) -> Option<AttentionRoute> {
        let (is_packed, batch) = (self.op.query_starts.is_some(), self.op.batch());
        // A packed batch with no more tokens than sequences is as a rule one of single tokens.
        let usual_rows =
            if is_packed && self.op.q.shape()[1] <= batch { self.rows / self.op.q.shape()[1] } else { self.rows };
        let is_uneven = self.op.lengths.is_some() && batch > 1 && self.keys > MOST_UNPLANNED_KEYS;
        self.is_planned = is_packed || is_uneven && usual_rows <= boundary;
        let (few, many) = if usual_rows <= boundary {
            (Some(few(self, [1, usize::MAX])?), None)
        } else if is_packed {
            (Some(few(self, [1, boundary])?), Some(many(self, [boundary + 1, usize::MAX])?))
        } else {
            (None, Some(many(self, [1, usize::MAX])?))
        };
        let body = many.or(few)?.body;
        let is_fused = body.prepares_q() && self.op.q.shape()[1] <= MOST_FUSED_TOKENS;
        Some(AttentionRoute {
            few,
            many,
            is_planned: self.is_planned,
            is_fused,
            prepared_type: self.prepared_type(body),
        })
    }

    fn prepared_type(&self, body: Body) -> Option<DType> {
        let (q, is_plain) = (self.op.q, self.work.appended.is_none_or(|it| it.cos.is_none() && it.weight_q.is_none()));
        match body {
            Body::Decode(_) => None,
            Body::Generic(_) => (!is_plain).then_some(DType::F32),
            Body::Prefill(_) | Body::Hopper(_) => {
                let (dtype, is_aligned) =
                    (self.work.tensor_core_type(), is_in_runs(self.card, q, 8) && has_few_octets(q));
                let is_ready = is_plain && q.dtype == dtype && self.op.scale > 0.0 && is_aligned;
                (!is_ready).then_some(dtype)
            }
        }
    }
}

pub(super) fn choose(work: &Attend<'_>, card: &Card) -> AttentionRoute {
    let op = &work.op;
    let ([_, tokens, heads, _], [kv_heads, v_dim], capacity) = (op.q.dims(), op.v.dims(), op.capacity());
    let keys = if op.window == 0 { capacity } else { capacity.min(op.window * if op.causal { 1 } else { 2 }) };
    let mut sizes =
        Sizes { work, op, card, kv_heads, v_dim, rows: tokens * (heads / kv_heads), keys, is_planned: false };
    // The kernels on tensor cores read the caches in octets.
    let is_tuned = [op.k, op.v].into_iter().all(|cache| is_in_runs(card, cache, 8) && has_few_octets(cache))
        && [capacity + tokens, tokens * heads, op.batch()].into_iter().all(is_small);
    let fits = |pass: &Pass| is_small(pass.tasks()) && pass.tasks() <= card.max_groups[0] as usize;
    let tuned = is_tuned.then(|| {
        let latent = sizes.route(usize::MAX, Sizes::latent, Sizes::latent);
        let both = latent.or_else(|| sizes.route(MOST_DECODE_ROWS, Sizes::decode, Sizes::prefill));
        both.or_else(|| sizes.route(usize::MAX, Sizes::decode, Sizes::prefill))
    });
    tuned.flatten().filter(|route| route.few.iter().chain(&route.many).all(fits)).unwrap_or_else(|| {
        let boundary = 2 * few_rows::ATTENTION.entry.module.numbers.rows;
        sizes.route(boundary, Sizes::few_rows, Sizes::many_rows).expect("the generic kernels take everything")
    })
}

#[test]
fn decoding_fills_its_last_wave() {
    let on_h200 = |groups| held_groups(groups, 132, MOST_SHARERS, |_| true).unwrap();
    assert_eq!([512, 640, 768, 960, 1024, 1152, 1536, 2048].map(on_h200), [4, 5, 6, 4, 4, 5, 4, 4]);
    assert_eq!(held_groups(768, 132, MOST_SHARERS, |held| held < 6), Some(4));
    assert_eq!(held_groups(256, 132, 2, |_| true), Some(2));
}
