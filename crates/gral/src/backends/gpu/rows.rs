//! Which form of a kernel over `tile.h` serves some rows.

use gral_kernels::Module;

use super::slices::{Plan, Tiled};
use super::{Arg, GROUP, Launch, Queue, type_code};
use crate::backend::{Memory, Outcome};
use crate::{DType, Result};

/// The largest group that the kernels for rows allow.
const WIDEST: u32 = 1024;
/// A shorter row would leave most of a team that takes edges idle.
const SHORTEST_WITH_EDGES_BYTES: usize = 512;
/// The values that a thread holds in the forms with the fewest.
const SMALL_TILE: usize = 16;
/// `MOST_GROUPS` of `cluster_rows.h`.
const CLUSTER: usize = 8;
/// Rows up to this length are a team's, and segments up to it leave room for twice as many groups of half the size.
const TEAM_BYTES: usize = 32 << 10;
/// What a group of a cluster holds, unless the row is too long for that. Four such fit a multiprocessor.
const SEGMENT_BYTES: usize = 54 << 10;
/// Room for a cluster kernel's static shared memory, and for the driver's.
const STATIC_SHARED_BYTES: usize = 4 << 10;

/// How the rows of an op's tensors lie within chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// Every row is whole, aligned chunks.
    Whole,
    /// A row starts at the same place in a chunk in every tensor.
    Alike,
    Unlike,
}

/// Rows of one type and length.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub dtype: DType,
    pub count: usize,
    pub len: usize,
    pub fit: Fit,
}

impl Fit {
    /// Of rows of `len` elements, `stride` apart from each `memory` on.
    pub fn of(queue: &Queue<'_>, dtype: DType, len: usize, rows: impl IntoIterator<Item = (Memory, usize)>) -> Self {
        let mut places =
            rows.into_iter().map(|(memory, stride)| (queue.address(memory) % 16, stride * dtype.size() % 16));
        let first = places.next().unwrap_or_default();
        match places.all(|place| place == first) {
            true if first == (0, 0) && (len * dtype.size()).is_multiple_of(16) => Self::Whole,
            true => Self::Alike,
            false => Self::Unlike,
        }
    }
}

/// One form of a kernel, with what its module's defines say that it takes.
#[derive(Clone, Copy)]
pub(super) struct Form {
    tiled: Tiled,
    /// It moves chunks of this type, or else single elements of any.
    dtype: Option<DType>,
    one_tile: bool,
}

/// The kernel `name` of each module.
pub(super) const fn forms<const N: usize>(modules: [&'static Module; N], name: &str) -> [Form; N] {
    let mut forms = [Form::new(modules[0], name); N];
    let mut position = 1;
    while position < N {
        forms[position] = Form::new(modules[position], name);
        position += 1;
    }
    forms
}

impl Form {
    const fn new(module: &'static Module, name: &str) -> Self {
        let dtype = match module.define("TYPE") {
            None => None,
            Some(name) if name.eq_ignore_ascii_case("GRAL_F32") => Some(DType::F32),
            Some(name) if name.eq_ignore_ascii_case("GRAL_F16") => Some(DType::F16),
            Some(_) => Some(DType::BF16),
        };
        Self { tiled: Tiled::new(module, name), dtype, one_tile: module.define("ONE_TILE").is_some() }
    }

    fn plan(&self, queue: &Queue<'_>, Rows { dtype, count, len, fit }: Rows, widest: u32) -> Result<Option<Plan>> {
        // This saves loading a module only to find that its tile is too short.
        let too_long = self.one_tile && len > (self.tiled.values + 1) * widest as usize;
        // Edges ask for a team of some width. Where that leaves half of a large tile empty, a later form has a smaller.
        let too_short =
            self.one_tile && self.tiled.values > SMALL_TILE && 2 * len < self.tiled.edges(dtype) * self.tiled.values;
        let plan = match self.dtype {
            Some(own) if own != dtype || too_long || too_short => None,
            Some(_)
                if fit == Fit::Alike
                    && self.tiled.edge_chunks > 0
                    && len * dtype.size() > SHORTEST_WITH_EDGES_BYTES =>
            {
                Plan::rows_with_edges(queue, self.tiled, dtype, [count, len], widest)?
            }
            Some(_) if fit != Fit::Whole => None,
            _ => Some(Plan::rows(queue, self.tiled, dtype, [count, len], widest)?),
        };
        Ok(plan.filter(|plan| !self.one_tile || plan.tiles() == 1))
    }
}

impl Rows {
    /// The plan of the first of `forms` that takes these rows, with teams of at most `widest` threads.
    pub fn plan(self, queue: &Queue<'_>, forms: &[Form], widest: u32) -> Result<Plan> {
        Ok(self.first_plan(queue, forms, widest)?.expect("the last form takes any rows"))
    }

    /// A plan with teams of any width, if one of `forms` takes these rows.
    pub fn plan_if_taken(self, queue: &Queue<'_>, forms: &[Form]) -> Result<Option<Plan>> {
        self.first_plan(queue, forms, WIDEST)
    }

    fn first_plan(self, queue: &Queue<'_>, forms: &[Form], widest: u32) -> Result<Option<Plan>> {
        forms.iter().find_map(|form| form.plan(queue, self, widest).transpose()).transpose()
    }

    /// For an op that writes whole rows: a plan that reads a row once, if a team's registers can hold it.
    pub fn plan_to_write(self, queue: &Queue<'_>, forms: &[Form]) -> Result<Plan> {
        let plan = self.plan(queue, forms, WIDEST)?;
        if plan.tiles() == 1 { Ok(plan) } else { self.plan(queue, forms, GROUP) }
    }

    /// A plan for one of `kernels` of `cluster_rows.h`, which are by type, if the rows are long and shared memory holds
    /// them, for two groups a multiprocessor.
    pub fn in_clusters(self, queue: &Queue<'_>, kernels: &[Form; 3]) -> Result<Option<Clusters>> {
        let Self { dtype, count, len, fit } = self;
        let bytes = len * dtype.size();
        if !queue.tuned || queue.limits.capability < 90 || fit == Fit::Unlike || bytes <= TEAM_BYTES {
            return Ok(None);
        }
        let groups = bytes.div_ceil(SEGMENT_BYTES).min(CLUSTER);
        let segment_len = len.div_ceil(groups).next_multiple_of(128 / dtype.size());
        let shared_bytes = segment_len * dtype.size();
        if shared_bytes + STATIC_SHARED_BYTES > queue.limits.max_shared_bytes / 2 {
            return Ok(None);
        }
        let width = if shared_bytes > TEAM_BYTES { GROUP } else { GROUP / 2 };
        let tiled = kernels[type_code(dtype) as usize].tiled;
        let plan = Plan::segments_of_rows(tiled, dtype, [count, len], segment_len, width as usize).passing(queue);
        let cluster = plan.segments as u32;
        let one = Launch { cluster, shared_bytes: shared_bytes as u32, ..Launch::new([cluster, 1, 1], width) };
        let resident = queue.resident_clusters(tiled.kernel, &one)? as usize;
        if resident == 0 {
            return Ok(None);
        }
        // As few as need no more turns, so that all end together.
        let clusters = count.div_ceil(count.div_ceil(resident)) as u32;
        Ok(Some(Clusters { tiled, plan, launch: Launch { groups: [clusters * cluster, 1, 1], ..one } }))
    }
}

/// A launch of `cluster_rows.h`.
pub(super) struct Clusters {
    tiled: Tiled,
    pub plan: Plan,
    launch: Launch,
}

impl Clusters {
    /// Queues the kernel, whose last argument is the plan's [`slices`](Plan::slices).
    pub unsafe fn launch(&self, queue: &Queue<'_>, args: &[Arg<'_>]) -> Result<Outcome> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch(self.tiled.kernel, &self.launch, args) }
    }
}
