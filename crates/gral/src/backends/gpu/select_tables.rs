//! Lookups in many small tables go to `select_tables.h`, which explains the terms.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Kernel, index};

use super::{Arg, Divisor, GROUP, Launch, Queue, args};
use crate::Result;
use crate::backend::{Axis, Outcome, Tensor};

const KERNEL: Kernel = index::SELECT_TABLES.kernel("select_tables");
const BAND: u32 = index::SELECT_TABLES.number("BAND") as u32;
const ITEMS: usize = index::SELECT_TABLES.number("ITEMS");

/// Fewer would leave much of a GPU idle.
const FEWEST_TABLES: usize = 128;
/// Tables are spread over this many groups before any takes a second.
const FEWEST_GROUPS: usize = 512;
/// What a group stages, or writes, unless one table has more.
const USUAL_BYTES: usize = 32 << 10;
/// With more, a multiprocessor holds so few groups that they must be wider to keep it busy.
const CROWDING_BYTES: usize = 44 << 10;
/// Room for the tables to start anywhere in a chunk.
const SLACK_BYTES: usize = 16;
/// About what a scattered read fetches beyond its own bytes.
const WASTED_BYTES: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tables {
    count: u64,
    result: Divisor,
    run: Divisor,
    len: u32,
    height: u32,
    abreast: u32,
    is_along: u32,
    skew: u32,
    size: u32,
    index_size: u32,
    unused: u32,
}

/// Looks `indices` up along `axis` of `x`, moving elements of `size` bytes. `is_along` is for `take_along`.
///
/// It declines tables that are few or large, or of which so little is wanted that scattered reads fetch less.
pub(super) unsafe fn select(
    queue: &Queue<'_>,
    [y, x, indices]: [Tensor; 3],
    axis: Axis,
    size: usize,
    is_along: bool,
) -> Result<Outcome> {
    let run_bytes = axis.inner * x.dtype.size();
    let (table_bytes, result_bytes) = (axis.len * run_bytes, y.len() / axis.outer * x.dtype.size());
    let (larger, read_bytes) = (table_bytes.max(result_bytes), if is_along { size } else { run_bytes });
    // A multiprocessor needs two groups, so that one can load while the other writes.
    let most = queue.limits.max_shared_bytes / 2;
    if axis.outer < FEWEST_TABLES
        || size > 4
        || larger > most
        || result_bytes / read_bytes * (read_bytes + WASTED_BYTES) < table_bytes
    {
        return Ok(Outcome::Declined);
    }

    let height = (USUAL_BYTES.min(most) / larger).min(axis.outer / FEWEST_GROUPS).max(1);
    let (staged_bytes, result) = (height * table_bytes, result_bytes / size);
    let group = queue.group(KERNEL, if staged_bytes > CROWDING_BYTES { 2 * GROUP } else { GROUP })?;
    if group < BAND {
        return Ok(Outcome::Declined);
    }
    let tables = Tables {
        count: axis.outer as u64,
        result: Divisor::new(result),
        run: Divisor::new(run_bytes / size),
        len: axis.len as u32,
        height: height as u32,
        abreast: if is_along { height } else { (group as usize * ITEMS / result).clamp(1, height) } as u32,
        is_along: is_along.into(),
        skew: (queue.address(x.memory) % 16) as u32,
        size: size as u32,
        index_size: indices.dtype.size() as u32,
        unused: 0,
    };
    let shared_bytes = (staged_bytes + SLACK_BYTES) as u32;
    let launch = Launch { shared_bytes, ..queue.flat(axis.outer.div_ceil(height), group)? };
    // SAFETY: the groups cover the tables, shared memory holds those of one, and the kernel checks each index.
    unsafe { queue.launch(KERNEL, &launch, args![y, x, indices, queue.call.fault(), Arg::of(&tables)]) }
}
