//! Products of 16-bit floats or FP8 on tensor cores. `gemm/tiles.h` explains the terms.

use gral_kernels::families::gemm::*;
use gral_kernels::{Entry, Kernel};

use super::finish::{finish, is_quads, matrix_steps};
use super::{Ending, repack};
use crate::backend::{GemmOp, Tensor};
use crate::backends::gpu::{Card, Field, Launch, Queue, params};
use crate::{DType, Result};

/// A smaller product, in multiply-adds, would fill next to nothing of a tile.
const LEAST_WORK: usize = 1 << 14;
/// The kernels count the bytes of a line, and their tasks, in 32 bits.
const LONGEST: usize = 1 << 30;
/// What the start and the end of a task cost, and a further launch, in steps of the depth.
const TASK_STEPS: usize = 4;
/// About the f32 sums that a multiprocessor writes and reads again in the time of a step of 256 columns.
const SUMS_A_STEP: usize = 4096;
/// The depth is split only so far that the tasks take this many turns, which bounds their scratch memory.
const MOST_SPLIT_TURNS: usize = 4;
/// From so many rows of tiles on, an idle one costs less than two groups gain by sharing b.
const MANY_ROW_TILES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum TensorCores {
    Mma(Kernel<GemmMmaArgs>),
    Wgmma(Kernel<GemmWgmmaArgs>),
}

impl TensorCores {
    pub fn choose(card: &Card, op: &GemmOp) -> Option<Self> {
        let ([outer, inner, m, n], [k], dtype) = (op.c.dims(), op.a.dims(), Field::of(op.a.dtype));
        let mma = card.runs(mma::GEMM_MMA.get(dtype))?;
        let tiles = outer * inner * m.div_ceil(TILE_ROWS) * n.div_ceil(MMA_COLUMNS);
        let is_too_large = m.max(n).max(k).max(tiles) > LONGEST || tiles > card.max_groups[0] as usize;
        if (m * n).saturating_mul(k) < LEAST_WORK || is_too_large {
            return None;
        }
        let wide = card.runs(wgmma::GEMM_WGMMA.get(dtype)).filter(|_| n > MMA_COLUMNS);
        Some(wide.map_or(Self::Mma(mma), Self::Wgmma))
    }

    pub fn kernel(&self) -> Entry {
        match self {
            Self::Mma(kernel) => kernel.entry,
            Self::Wgmma(kernel) => kernel.entry,
        }
    }

    /// # Safety
    ///
    /// As for `Kernels::execute`, and neither factor [needs a copy](repack::is_needed).
    pub unsafe fn launch(&self, queue: &Queue<'_>, op: &GemmOp) -> Result<()> {
        let (card, [outer, inner, m, n]) = (&queue.card, op.c.dims());
        let row_tiles = m.div_ceil(TILE_ROWS);
        let (width, stacked) = match self {
            Self::Mma(_) => (MMA_COLUMNS, 1),
            Self::Wgmma(_) => (WGMMA_COLUMNS, if row_tiles % 2 == 0 || row_tiles >= MANY_ROW_TILES { 2 } else { 1 }),
        };
        let (stacks, column_tiles) = (row_tiles.div_ceil(stacked), n.div_ceil(width));
        let steps = (op.a.dims::<1>()[0] * op.a.dtype.size()).div_ceil(LINE_BYTES);
        let tiles = outer * inner * stacks * column_tiles;
        let span = span(card, tiles * stacked, width, steps, op.c.len());
        let parts = steps.div_ceil(span);
        let sums = (parts > 1).then(|| partial_sums(queue, parts, &op.c)).transpose()?;
        let first = sums.map(|sums| sums.select(0, 0)).transpose()?.map_or(*op, |c| GemmOp::plain([op.a, op.b, c]));

        let Ending { epilogue, scale_a, scale_b, bias } = Ending::of(&first);
        let [rows, columns, steps, span, stacks, column_tiles, parts, inners, tasks] =
            [m, n, steps, span, stacks, column_tiles, parts, inner, tiles * parts].map(|count| count as u32);
        let plan = params! { TiledGemm {
            a: factor(&op.a), b: factor(&op.b.t()), scale_a, scale_b, bias, c: first.c, c_steps: matrix_steps(&first.c),
            part_step: op.c.len(), epilogue, rows, columns, steps, span, stacks, column_tiles, parts, inners, tasks,
            are_quads: is_quads(card, &first.c),
        } };
        // SAFETY: the tasks cover `c`, or each part's sums, once, and both kernels read nothing outside the factors.
        unsafe {
            match *self {
                Self::Mma(kernel) => launch_mma(queue, kernel, plan)?,
                Self::Wgmma(kernel) => launch_wgmma(queue, kernel, op, plan, stacked as u32)?,
            }
            sums.map_or(Ok(()), |sums| finish(queue, op, sums))
        }
    }
}

/// The steps of each part that the depth is split into, so that few tiles still keep the device busy.
fn span(card: &Card, tiles: usize, width: usize, steps: usize, outputs: usize) -> usize {
    // Two narrow tiles share a multiprocessor, and take as long as a wide one.
    let slots = card.multiprocessors as usize * WGMMA_COLUMNS / width;
    let cost = |&span: &usize| {
        let parts = steps.div_ceil(span);
        let adding = TASK_STEPS + parts * outputs / SUMS_A_STEP / card.multiprocessors as usize;
        (tiles * parts).div_ceil(slots) * (span + TASK_STEPS) + if parts > 1 { adding } else { 0 }
    };
    let most_parts = (MOST_SPLIT_TURNS * slots / tiles).min(steps / TASK_STEPS).min(slots).max(1);
    (1..=most_parts).map(|parts| steps.div_ceil(parts)).min_by_key(cost).unwrap_or(steps)
}

/// Room for each part's sums, which the pieces of one op share.
fn partial_sums(queue: &Queue<'_>, parts: usize, c: &Tensor) -> Result<Tensor> {
    let [outer, inner, m, n] = c.dims();
    let memory = queue.call.workspace(parts * c.len() * size_of::<f32>())?;
    Tensor::contiguous(memory, DType::F32, &[parts, outer, inner, m, n])
}

/// Of matrices whose last axis is the depth.
fn factor(matrices: &Tensor) -> Factor {
    let (lines, size) = (repack::lines(matrices), matrices.dtype.size());
    let ([count, len], [outer, inner, row, _]) = (lines.dims(), lines.steps().map(|step| step * size));
    params! { Factor {
        data: lines, steps: params! { MatrixSteps { outer, inner, row } }, lines: count as u32,
        line_bytes: (len * size) as u32, is_across: repack::is_transposed(matrices), unused: 0u32,
    } }
}

unsafe fn launch_mma(queue: &Queue<'_>, kernel: Kernel<GemmMmaArgs>, op: TiledGemm) -> Result<()> {
    // An A100 has room for two groups only with two stages each, and AMD's cards for one.
    let stages = if queue.card.max_shared_bytes / MMA_STAGE_BYTES == 5 || queue.card.is_amd() { 2 } else { 3 };
    let launch = Launch {
        shared_bytes: stages * MMA_STAGE_BYTES as u32,
        ..Launch::new([op.tasks, 1, 1], queue.card.in_own_warps(MMA_GROUP))
    };
    // SAFETY: passed on to the caller.
    unsafe { queue.launch(kernel, &launch, &GemmMmaArgs { op, stages }) }
}

unsafe fn launch_wgmma(
    queue: &Queue<'_>,
    kernel: Kernel<GemmWgmmaArgs>,
    product: &GemmOp,
    op: TiledGemm,
    cluster: u32,
) -> Result<()> {
    let panel = [PANEL_LINES, LINE_BYTES / product.a.dtype.size()];
    let map = |factor: Tensor| queue.tensor_map(kernel, &repack::lines(&factor), panel);
    let args = GemmWgmmaArgs { a_map: map(product.a)?, b_map: map(product.b.t())?, op };
    let mut launch =
        Launch { shared_bytes: WGMMA_SHARED_BYTES as u32, cluster, ..Launch::new([cluster, 1, 1], WGMMA_GROUP as u32) };
    let resident = if cluster > 1 { queue.resident_clusters(kernel, &launch)? } else { queue.card.multiprocessors };
    launch.groups[0] = cluster * op.tasks.min(resident.max(1));
    // SAFETY: passed on to the caller.
    unsafe { queue.launch(kernel, &launch, &args) }
}
