//! The product of a weight matrix and more than a few tokens, on NVIDIA's matrix units.

use gral_kernels::{Kernel, Module, index};

use super::layout::format_code;
use super::product::Args;
use crate::Result;
use crate::backend::{Outcome, QuantMatmulOp};
use crate::backends::gpu::{Arg, GROUP, Launch, Queue, args};

/// The kernels of one format.
struct Kernels {
    stage: Kernel,
    /// One for each of [`THIN_SHAPES`].
    thin: [Kernel; 3],
    wide: Kernel,
}

const fn kernels(module: &'static Module) -> Option<Kernels> {
    let thin = [module.kernel("thin_8"), module.kernel("thin_16"), module.kernel("thin_32")];
    Some(Kernels { stage: module.kernel("stage"), thin, wide: module.kernel("wide") })
}

/// By format code.
static KERNELS: [Option<Kernels>; 10] = [
    None,
    kernels(&index::UNITS_F16),
    kernels(&index::UNITS_BF16),
    kernels(&index::UNITS_Q8_0),
    kernels(&index::UNITS_Q8_0_F32),
    kernels(&index::UNITS_Q4_0),
    kernels(&index::UNITS_Q5_0),
    kernels(&index::UNITS_Q4_K),
    kernels(&index::UNITS_Q5_K),
    kernels(&index::UNITS_Q6_K),
];

/// Fewer are one pass of the matrix-vector kernel.
const FEWEST_TOKENS: usize = 5;
/// For plain weights the vendor's GEMM is faster, but only once its arithmetic takes longer than reading the weights,
/// and than the two launches around it.
const PLAIN_TOKENS: usize = 64;
const PLAIN_MULTIPLY_ADDS: usize = 1 << 31;
/// The columns that a warp takes at a time, or half as many if the weights have 8 bits or more.
const STEP_COLUMNS: usize = 256;

/// For each thin kernel, the tokens of a pass, the rows of a group, and the warps that a multiprocessor holds.
const THIN_SHAPES: [(usize, usize, usize); 3] = [(8, 16, 32), (16, 32, 16), (32, 32, 12)];
/// Groups of fewer measure slower.
const FEWEST_WARPS: usize = 4;

/// The tokens and the rows of a group of the wide kernel, its threads, and its shared memory.
const WIDE_SHAPE: [usize; 2] = [64, 128];
const WIDE_GROUP: u32 = 128;
const WIDE_SHARED_BYTES: usize = 64 << 10;

/// Declines where another way is faster, or where the kernels' conditions do not hold.
pub(super) unsafe fn multiply(queue: &Queue<'_>, op: &QuantMatmulOp, args: &Args) -> Result<Outcome> {
    let (rows, [tokens, cols]) = (op.weights.rows, op.x.dims());
    let is_for_gemm = op.weights.format.block_values() == 1
        && tokens > PLAIN_TOKENS
        && (rows * cols).saturating_mul(tokens) > PLAIN_MULTIPLY_ADDS;
    let applies = queue.limits.capability >= 80 && !op.precise && tokens >= FEWEST_TOKENS && !is_for_gemm;
    let Some(kernels) = KERNELS[format_code(op.weights.format) as usize].as_ref().filter(|_| applies) else {
        return Ok(Outcome::Declined);
    };
    let staged = queue.call.scratch(2 * tokens.next_multiple_of(8) * cols.next_multiple_of(STEP_COLUMNS))?;
    let factors = queue.call.scratch(tokens * size_of::<f32>())?;
    let args = args![Arg::of(args), staged, factors];
    let stage_group = if tokens < queue.limits.multiprocessors as usize { 1024 } else { GROUP };
    let stage = Launch::new([tokens as u32, 1, 1], queue.group(kernels.stage, stage_group)?);
    let (kernel, product) = match wide(queue, [tokens, rows, cols]) {
        Some(launch) => (kernels.wide, launch),
        None => thin(queue, kernels, [tokens, rows, cols])?,
    };
    // SAFETY: the inputs are aligned, the scratch memory holds whole tiles of tokens and whole steps, and the kernels
    // keep to the op's rows and columns.
    unsafe {
        let _ = queue.launch(kernels.stage, &stage, args)?;
        queue.launch(kernel, &product, args)
    }
}

/// `None` if the thin kernels are faster, which they are where sharing out the columns keeps more of the device busy.
fn wide(queue: &Queue<'_>, [tokens, rows, cols]: [usize; 3]) -> Option<Launch> {
    let groups = tokens.div_ceil(WIDE_SHAPE[0]) * rows.div_ceil(WIDE_SHAPE[1]);
    let multiprocessors = queue.limits.multiprocessors as usize;
    if tokens <= WIDE_SHAPE[0] / 2 || 3 * groups < 2 * multiprocessors && cols > 3 * STEP_COLUMNS {
        return None;
    }
    // Groups that start early go wherever there is room. Too much memory for two keeps them a multiprocessor each.
    let apart = if groups <= multiprocessors { queue.limits.max_shared_bytes / 2 + 1024 } else { 0 };
    let shared_bytes = WIDE_SHARED_BYTES.max(apart) as u32;
    Some(Launch { shared_bytes, ..Launch::new([groups as u32, 1, 1], WIDE_GROUP) })
}

fn thin(queue: &Queue<'_>, kernels: &Kernels, [tokens, rows, cols]: [usize; 3]) -> Result<(Kernel, Launch)> {
    let variant = THIN_SHAPES.iter().position(|&(most, ..)| tokens <= most).unwrap_or(THIN_SHAPES.len() - 1);
    let (kernel, (pass_tokens, group_rows, resident_warps)) = (kernels.thin[variant], THIN_SHAPES[variant]);
    let groups = rows.div_ceil(group_rows) * tokens.div_ceil(pass_tokens);
    // A warp's start and end cost as much as a few steps, so there are only as many as it takes to fill the device.
    let warps = (resident_warps / groups.div_ceil(queue.limits.multiprocessors as usize)).max(FEWEST_WARPS);
    let group = queue.widest_group(kernel, 32 * warps.min(cols.div_ceil(STEP_COLUMNS)) as u32)?;
    let shared_bytes = (group as usize / 32 * pass_tokens * (group_rows + 4) * size_of::<f32>()) as u32;
    Ok((kernel, Launch { shared_bytes, ..Launch::new([groups as u32, 1, 1], group) }))
}
