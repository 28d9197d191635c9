//! Plans pooling and its gradient.

use bytemuck::{Pod, Zeroable};
use gral_kernels::Kernel;
use gral_kernels::index::POOL;

use super::{Arg, Divisor, GROUP, Queue, args, type_code};
use crate::backend::{Outcome, PoolBackwardOp, PoolOp, Tensor, Window};
use crate::{PoolMode, Result};

const BY_THREAD: Kernel = POOL.kernel("pool");
const BY_TEAM: Kernel = POOL.kernel("pool_by_team");
const BACKWARD: Kernel = POOL.kernel("pool_backward");

/// The channels that one thread takes.
const QUAD: usize = 4;
/// A window is shared by a team if it has work for this many threads: each takes a row, or a few columns.
const SMALLEST_TEAM: usize = 6;
const FEWEST_COLUMNS: usize = 6;
const LARGEST_TEAM: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ImageSteps {
    steps: [u64; 4],
    packed: u64,
}

impl ImageSteps {
    fn new(queue: &Queue<'_>, image: &Tensor) -> Self {
        let aligned =
            image.shape()[1].is_multiple_of(QUAD) && queue.is_aligned(image.memory, QUAD * image.dtype.size());
        Self { steps: image.steps().map(|step| step as u64), packed: (aligned && image.is_channels_last()).into() }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct WindowAxis {
    stride: Divisor,
    size: u64,
    pad: u64,
    input_len: u64,
    output_len: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Plan {
    axes: [WindowAxis; 2],
    /// Outer quads, height, width and inner quads.
    shape: [Divisor; 4],
    items: u64,
    channels: u64,
    mode: u32,
    dtype: u32,
}

impl Plan {
    /// The pooling of `x` into `y`, with a thread for each four channels of a pixel of `written`.
    fn new(mode: PoolMode, window: &Window, x: &Tensor, y: &Tensor, written: &Tensor) -> Self {
        let [images, channels, height, width] = written.dims();
        let quads = channels.div_ceil(QUAD);
        let shape = if written.is_channels_last() { [1, height, width, quads] } else { [quads, height, width, 1] };
        Self {
            axes: [0, 1].map(|axis| WindowAxis {
                stride: Divisor::new(window.strides[axis]),
                size: window.size[axis] as u64,
                pad: window.pads[axis] as u64,
                input_len: x.shape()[2 + axis] as u64,
                output_len: y.shape()[2 + axis] as u64,
            }),
            shape: shape.map(Divisor::new),
            items: (images * quads * height * width) as u64,
            channels: channels as u64,
            mode: match mode {
                PoolMode::Max => 0,
                PoolMode::AverageIncludePad => 1,
                PoolMode::AverageExcludePad => 2,
            },
            dtype: type_code(x.dtype),
        }
    }
}

/// # Safety
///
/// As for `Kernels::execute`.
pub(super) unsafe fn forward(queue: &Queue<'_>, op: &PoolOp) -> Result<Outcome> {
    let plan = Plan::new(op.mode, &op.window, &op.x, &op.y, &op.y);
    let steps = [&op.x, &op.y].map(|image| ImageSteps::new(queue, image));
    let (items, plan, [x_steps, y_steps]) = (plan.items as usize, Arg::of(&plan), steps.each_ref().map(Arg::of));
    let [rows, column_pieces] = [op.window.size[0], op.window.size[1] / FEWEST_COLUMNS];
    let (pieces, shares_columns) = (rows.max(column_pieces), column_pieces > rows);
    if pieces < SMALLEST_TEAM {
        // SAFETY: the plan and the steps are those of the tensors.
        return unsafe { queue.launch_each(BY_THREAD, items, args![plan, op.x, x_steps, op.y, y_steps]) };
    }
    let group = queue.group(BY_TEAM, GROUP)?;
    let team = group.min(pieces.next_power_of_two().min(LARGEST_TEAM) as u32);
    let groups = items.div_ceil((group / team) as usize);
    // SAFETY: as above, and the team divides the group.
    unsafe {
        queue.launch_flat(BY_TEAM, groups, group, args![plan, op.x, x_steps, op.y, y_steps, team, shares_columns])
    }
}

/// # Safety
///
/// As for `Kernels::execute`.
pub(super) unsafe fn backward(queue: &Queue<'_>, op: &PoolBackwardOp) -> Result<Outcome> {
    let plan = Plan::new(op.mode, &op.window, &op.x, &op.y, &op.dx);
    let steps = [&op.x, &op.y, &op.dy, &op.dx].map(|image| ImageSteps::new(queue, image));
    let [x_steps, y_steps, dy_steps, dx_steps] = steps.each_ref().map(Arg::of);
    let args = args![Arg::of(&plan), op.x, x_steps, op.y, y_steps, op.dy, dy_steps, op.dx, dx_steps];
    // SAFETY: the plan and the steps are those of the tensors.
    unsafe { queue.launch_each(BACKWARD, plan.items as usize, args) }
}
