//! Attention: launches that plan its tasks, prepare its heads, attend, and merge the parts, each only where needed.

mod backward;
mod layout;
mod schedule;

use gral_kernels::families::attention::*;

use self::schedule::{AttentionRoute, Body, Pass};
use crate::backend::{AppendAttentionOp, AttentionOp, Memory, Tensor};
use crate::backends::gpu::{Card, GROUP, Launch, Planned, Queue, params};
use crate::{DType, Result};

/// Attention, after any norm, rope and append of the new tokens.
#[derive(Clone, Copy)]
pub(super) struct Attend<'a> {
    op: AttentionOp,
    appended: Option<&'a AppendAttentionOp>,
}

/// What the planning launch leaves in scratch memory.
#[derive(Default)]
struct Plans {
    sequences: Option<Memory>,
    few: Option<Memory>,
    many: Option<Memory>,
}

/// `q` as a kernel reads it.
#[derive(Clone, Copy)]
struct Queries {
    q: Tensor,
    factors: Option<Memory>,
    layout: Attention,
}

impl<'a> Attend<'a> {
    pub fn of(&op: &AttentionOp) -> Self {
        Self { op, appended: None }
    }

    pub fn appending(appended: &'a AppendAttentionOp) -> Self {
        Self { op: appended.attention(), appended: Some(appended) }
    }

    /// Checks the sequences, clears the padding, and lists the tasks of the passes for few rows and for many.
    ///
    /// # Safety
    ///
    /// As for [`Planned::launch`], here and in the other steps.
    unsafe fn plan(&self, [few, many]: [Option<Pass>; 2], op: Attention, queue: &Queue<'_>) -> Result<Plans> {
        let AttentionOp { query_starts: starts, lengths, y, lse, .. } = self.op;
        let list = |pass: Option<Pass>| {
            let bytes = pass.map(|pass| pass.list_bytes() + pass.schedule.counters as usize * size_of::<u32>());
            bytes.map(|bytes| queue.call.scratch(bytes)).transpose()
        };
        let (few_plan, many_plan) = (list(few)?, list(many)?);
        let sequences = Some(queue.call.scratch(self.op.batch() * size_of::<Sequence>())?);
        let [few, many] = [few, many].map(|pass| pass.map_or_else(schedule::idle, |pass| pass.schedule));
        let fault = queue.call.fault();
        let args =
            params! { PlanTasksArgs { few_plan, many_plan, sequences, y, lse, starts, lengths, fault, op, few, many } };
        // Any row of a packed batch may be padding.
        let groups = starts.map_or(1, |_| y.len().div_ceil(1 << 16).min(queue.card.multiprocessors as usize));
        let launch = Launch::new([groups as u32, 1, 1], queue.group(steps::PLAN_TASKS, PLAN_GROUP as u32)?);
        // SAFETY: each list has room for its schedule's items, and the kernel checks the starts.
        unsafe { queue.launch(steps::PLAN_TASKS, &launch, &args)? };
        Ok(Plans { sequences, few: few_plan, many: many_plan })
    }

    /// Appends the new tokens, and gives q, as `prepared_type` if there is one.
    unsafe fn prepare(
        &self,
        prepared_type: Option<DType>,
        given: Queries,
        plans: &Plans,
        queue: &Queue<'_>,
    ) -> Result<Queries> {
        let (AttentionOp { q, k, v, lengths, page_table: table, .. }, op) = (self.op, given.layout);
        let [new_k, new_v, weight_q, weight_k, cosines, sines] = self.appended_tensors();
        let ([batch, tokens, q_heads, dim], [kv_heads, v_dim]) = (q.dims(), v.dims());
        let heads = prepared_type.map_or(0, |_| q_heads)
            + self.appended.map_or(0, |it| kv_heads * if it.v_in_k { 1 } else { 2 });
        if heads == 0 {
            return Ok(given);
        }
        let prepared = prepared_type.map(|dtype| queue.call.scratch_tensor(dtype, q.shape())).transpose()?;
        let factors = prepared.map(|_| queue.call.scratch(q.len() / dim * size_of::<f32>())).transpose()?;
        let group = queue.group(steps::PREPARE, PREPARE_GROUP as u32)?;
        let width = dim.max(v_dim).div_ceil(4).next_power_of_two().min(group.min(32) as usize);
        let args = params! { PrepareArgs {
            prepared, factors, k, v, q, new_k, new_v, weight_q, weight_k, cosines, sines, lengths, table,
            sequences: plans.sequences, fault: queue.call.fault(), op, how: self.preparation(prepared_type.unwrap_or(DType::F32)), heads, tokens, kv_heads,
            width: width as u32,
        } };
        let groups = (batch * tokens * heads).div_ceil(group as usize / width);
        // SAFETY: each team has one head of the op, and the kernel checks the lengths, the pages and the positions.
        unsafe { queue.launch_flat(steps::PREPARE, groups, group, &args)? };
        Ok(prepared.map_or(given, |q| Queries {
            q,
            factors,
            layout: Attention { sign: 1.0, ..self.layout(q, &queue.card) },
        }))
    }

    unsafe fn attend(
        &self,
        pass: &Pass,
        [given, prepared]: [Queries; 2],
        plan: Option<Memory>,
        is_fused: bool,
        queue: &Queue<'_>,
    ) -> Result<()> {
        let AttentionOp { k, v, y, lse, lengths, query_starts: starts, page_table: table, mask, sinks, .. } = self.op;
        let Queries { q, factors, layout: op } = if pass.body.prepares_q() { given } else { prepared };
        let Pass { schedule, group, slots, .. } = *pass;
        let (groups, fault) = (schedule.groups.value as usize, queue.call.fault());
        let slot_floats = groups * schedule.tile_rows as usize * (schedule.slab as usize + PARTIAL_EXTRAS);
        let partials = (slots > 0).then(|| queue.call.scratch(slots * slot_floats * size_of::<f32>())).transpose()?;
        let [new_k, new_v, weight_q, weight_k, cosines, sines] = self.appended_tensors();
        let new_k = new_k.filter(|_| is_fused);
        let tensors = |counters: Memory| {
            params! { Tensors {
                q, lengths, starts, table, mask, sinks, k, v, y, lse, new_k, new_v, weight_q, weight_k, cosines, sines, factors,
                plan, partials, counters, fault,
            } }
        };
        let grid = |groups: usize| Launch {
            shared_bytes: pass.shared_bytes as u32,
            ..Launch::new([groups as u32, 1, 1], group)
        };
        // SAFETY: the schedule was made for the op and its kernel, the parts have room, and the kernels check whatever
        // they read of the lengths and the pages. Only the decoding kernel writes to the caches, and only to append.
        unsafe {
            match pass.body {
                Body::Decode(kernel) => {
                    let t = tensors(match plan {
                        Some(plan) => plan.advance(pass.list_bytes()),
                        None => queue.counters(schedule.counters as usize)?,
                    });
                    let how = self.preparation(self.tensor_core_type());
                    return queue.launch(kernel, &grid(pass.tasks()), &Decode64Args { t, op, how, schedule });
                }
                Body::Prefill(kernel) => {
                    queue.launch(
                        kernel,
                        &grid(pass.tasks()),
                        &Prefill64Args { t: tensors(queue.counters(0)?), op, schedule },
                    )?;
                }
                Body::Hopper(kernel) => {
                    let launch = grid(pass.tasks().min(queue.card.multiprocessors as usize));
                    queue.launch(kernel, &launch, &Prefill64Args { t: tensors(queue.counters(1)?), op, schedule })?;
                }
                Body::Generic(kernel) => {
                    let args = params! { AttentionArgs { y, lse, partials, q, k, v, lengths, table, mask, sinks, plan, fault, op, schedule } };
                    queue.launch_flat(kernel, pass.tasks(), group, &args)?;
                }
            }
        }
        if slots == 0 {
            return Ok(());
        }
        let args = params! { MergeArgs { y, lse, partials, lengths, sinks, plan, fault, op, schedule } };
        // SAFETY: it finds the same tasks, and reads only the parts that those wrote.
        unsafe { queue.launch_flat(steps::MERGE, pass.tasks(), queue.group(steps::MERGE, GROUP)?, &args) }
    }
}

impl Planned for Attend<'_> {
    type Route = AttentionRoute;

    fn choose(&self, card: &Card) -> AttentionRoute {
        schedule::choose(self, card)
    }

    unsafe fn launch(&self, route: &AttentionRoute, queue: &Queue<'_>) -> Result<()> {
        let given = Queries { q: self.op.q, factors: None, layout: self.layout(self.op.q, &queue.card) };
        // SAFETY: passed on to the caller.
        unsafe {
            let passes = [route.few, route.many];
            let plans = if route.is_planned { self.plan(passes, given.layout, queue)? } else { Plans::default() };
            let prepared =
                if route.is_fused { given } else { self.prepare(route.prepared_type, given, &plans, queue)? };
            for (pass, plan) in [(&route.many, plans.many), (&route.few, plans.few)] {
                let Some(pass) = pass else { continue };
                self.attend(pass, [given, prepared], plan, route.is_fused, queue)?;
            }
        }
        Ok(())
    }
}
