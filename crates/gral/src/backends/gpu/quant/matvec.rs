//! The tuned product of a weight matrix and a few tokens, in one launch.

use gral_kernels::{Kernel, Module, index};

use super::layout::{GROUP_VALUES, format_code};
use super::product::Args;
use crate::Result;
use crate::backend::{Outcome, QuantMatmulOp};
use crate::backends::gpu::{Arg, Launch, Queue};

const fn kernels(module: &'static Module) -> [Kernel; 2] {
    [module.kernel("matvec_1"), module.kernel("matvec_4")]
}

/// By format code.
const KERNELS: [[Kernel; 2]; 10] = [
    kernels(&index::MATVEC_F32),
    kernels(&index::MATVEC_F16),
    kernels(&index::MATVEC_BF16),
    kernels(&index::MATVEC_Q8_0),
    kernels(&index::MATVEC_Q8_0_F32),
    kernels(&index::MATVEC_Q4_0),
    kernels(&index::MATVEC_Q5_0),
    kernels(&index::MATVEC_Q4_K),
    kernels(&index::MATVEC_Q5_K),
    kernels(&index::MATVEC_Q6_K),
];

/// The tokens that each of a format's kernels takes in a pass over the weights.
const PASS_TOKENS: [usize; 2] = [1, 4];
const GROUP: u32 = 512;
/// Room for the kernels' static shared memory.
const STATIC_SHARED_BYTES: usize = 1024;

/// Declines where another way is faster, or where the kernel's conditions do not hold.
pub(super) unsafe fn matvec(queue: &Queue<'_>, op: &QuantMatmulOp, args: &Args) -> Result<Outcome> {
    let (weights, [tokens, cols]) = (&op.weights, op.x.dims());
    let plain = weights.format.block_values() == 1;
    if op.precise && !plain {
        return Ok(Outcome::Declined);
    }
    let token_bytes = if plain { 4 * cols } else { cols + 8 * (cols / GROUP_VALUES) };
    let fits =
        |variant: &usize| PASS_TOKENS[*variant] * token_bytes + STATIC_SHARED_BYTES <= queue.limits.max_shared_bytes;
    let Some(variant) = (0..=usize::from(tokens > 1)).rfind(fits) else { return Ok(Outcome::Declined) };
    // A GEMM reads plain weights once, and dequantizing for it moves as many bytes as about six passes do.
    let passes = tokens.div_ceil(PASS_TOKENS[variant]);
    if passes > if plain && !op.precise { 1 } else { 6 } {
        return Ok(Outcome::Declined);
    }

    let kernel = KERNELS[format_code(weights.format) as usize][variant];
    let groups = queue.limits.multiprocessors.min(weights.rows.div_ceil(2) as u32);
    let shared_bytes = (PASS_TOKENS[variant] * token_bytes) as u32;
    let launch = Launch { shared_bytes, ..Launch::new([groups, passes as u32, 1], queue.group(kernel, GROUP)?) };
    // SAFETY: the inputs are aligned, the tokens fit shared memory, and the kernel keeps to the op's rows and columns.
    unsafe { queue.launch(kernel, &launch, &[Arg::of(args)]) }
}
