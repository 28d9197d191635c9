//! The product of a quantized matrix and some tens of tokens, on NVIDIA's matrix units.

use gral_kernels::{Kernel, Module, index};

use super::layout::format_code;
use super::product::Args;
use crate::Result;
use crate::backend::{Outcome, QuantMatmulOp};
use crate::gpu::{Arg, Launch, Queue, args};

/// The one that stages the tokens, and then one for each of [`SHAPES`].
const fn kernels(module: &'static Module) -> (Kernel, [Kernel; 3]) {
    (module.kernel("thin_stage"), [module.kernel("thin_8"), module.kernel("thin_16"), module.kernel("thin_32")])
}

/// By format code, from that of the first quantized format on.
const KERNELS: [(Kernel, [Kernel; 3]); 7] = [
    kernels(&index::THIN_Q8_0),
    kernels(&index::THIN_Q8_0_F32),
    kernels(&index::THIN_Q4_0),
    kernels(&index::THIN_Q5_0),
    kernels(&index::THIN_Q4_K),
    kernels(&index::THIN_Q5_K),
    kernels(&index::THIN_Q6_K),
];
const FIRST_QUANTIZED: u32 = 3;

/// For each kernel, the tokens of a pass, the rows of a group, and the warps that a multiprocessor holds.
const SHAPES: [(usize, usize, usize); 3] = [(8, 16, 32), (16, 32, 16), (32, 32, 12)];
/// Fewer are one pass of the matrix-vector kernel. For more, a dequantized copy and a GEMM are faster.
const TOKENS: std::ops::RangeInclusive<usize> = 5..=128;
/// Groups of fewer measure slower.
const FEWEST_WARPS: usize = 4;
/// The columns that a warp takes at a time, or half as many if the numbers are whole bytes.
const STEP_COLUMNS: usize = 256;

/// Declines where another way is faster, or where the kernels' conditions do not hold.
pub(super) unsafe fn thin(queue: &Queue<'_>, op: &QuantMatmulOp, args: &Args) -> Result<Outcome> {
    let ([tokens, cols], format) = (op.x.dims(), format_code(op.weights.format));
    if queue.limits.capability < 80 || op.precise || format < FIRST_QUANTIZED || !TOKENS.contains(&tokens) {
        return Ok(Outcome::Declined);
    }
    let (stage, products) = KERNELS[(format - FIRST_QUANTIZED) as usize];
    let variant = SHAPES.iter().position(|&(most, ..)| tokens <= most).unwrap_or(SHAPES.len() - 1);
    let staged = queue.call.scratch(2 * tokens.next_multiple_of(8) * cols.next_multiple_of(STEP_COLUMNS))?;
    let factors = queue.call.scratch(tokens * size_of::<f32>())?;
    let args = args![Arg::of(args), staged, factors];
    let (pass_tokens, rows, resident_warps) = SHAPES[variant];
    let groups = op.weights.rows.div_ceil(rows) * tokens.div_ceil(pass_tokens);
    // A warp's start and end cost as much as a few steps, so there are only as many as it takes to fill the device.
    let warps = (resident_warps / groups.div_ceil(queue.limits.multiprocessors as usize)).max(FEWEST_WARPS);
    let group = queue.widest_group(products[variant], 32 * warps.min(cols.div_ceil(STEP_COLUMNS)) as u32)?;
    let shared_bytes = (group as usize / 32 * pass_tokens * (rows + 4) * size_of::<f32>()) as u32;
    let product = Launch { shared_bytes, ..Launch::new([groups as u32, 1, 1], group) };
    // SAFETY: the inputs are aligned, the scratch memory holds whole tiles of tokens and whole steps, and the kernels
    // keep to the op's rows and columns.
    unsafe {
        let _ = queue.launch(stage, &Launch::new([tokens as u32, 1, 1], queue.group(stage, 1024)?), args)?;
        queue.launch(products[variant], &product, args)
    }
}
