//! Weight matrices: their values, and their products with activations.

mod experts;
mod kernel;
mod layout;
mod quantize;

use std::ops::Range;

pub(super) use experts::expert_matmul;
use kernel::{Packed, Rounded};
use layout::{GROUP, Layout};
pub(super) use quantize::quantize;

use super::gemm::blocked::{COLS, Factor, Part, product};
use super::gemm::{self, CHUNK, FEW, STRETCH};
use super::norm::normalize;
use super::span::{Fault, Span, pointer};
use super::tile::{Grid, piece, runs};
use super::{functions, row, threads};
use crate::backend::{Call, DequantizeOp, QuantMatmulOp, Weights};
use crate::format::Encoding;
use crate::{Binary, DType, QuantFormat, Result};

/// The tokens and the weights that meet in one go should each be about this large, to share the second cache.
const BLOCK_BYTES: usize = 256 << 10;

pub(super) fn packed_row_bytes(format: QuantFormat, cols: usize) -> usize {
    Layout::of(format).map_or(cols.saturating_mul(format.block_bytes()), |layout| layout.row_bytes(cols))
}

pub(super) fn pack_row(format: QuantFormat, row: &[u8], packed: &mut [u8]) {
    match Layout::of(format) {
        Some(layout) => layout.pack(format, row, packed),
        None => packed.copy_from_slice(row),
    }
}

/// Some rows of a weight matrix.
enum Rows {
    Quantized(Packed),
    Plain(Grid),
}

impl Rows {
    fn new(weights: &Weights, rows: Range<usize>) -> Self {
        let Weights { format, cols, row_bytes, .. } = *weights;
        let address = pointer(weights.memory.advance(rows.start * row_bytes));
        let dtype = match format.encoding() {
            Encoding::Plain(dtype) => dtype,
            Encoding::Blocks { bits, scales, .. } => {
                let layout = Layout { bits, scales };
                return Self::Quantized(Packed { layout, start: address, rows: rows.len(), cols, row_bytes });
            }
        };
        let steps = [row_bytes / dtype.size(), 1];
        Self::Plain(Grid { start: Span { address, dtype }, shape: [rows.len(), cols], steps })
    }
}

/// The values of one row, from a column that starts a group on.
///
/// # Safety
///
/// The matrix has those values.
unsafe fn read_row(weights: &Weights, row: usize, col: usize, values: &mut [f32]) {
    // SAFETY: passed on to the caller, and weights never change.
    unsafe {
        match Rows::new(weights, row..row + 1) {
            Rows::Quantized(packed) => kernel::expand(&packed, col..col + values.len(), values),
            Rows::Plain(grid) => grid.start.at(col).read(values),
        }
    }
}

pub(super) unsafe fn dequantize(op: &DequantizeOp, call: &Call<'_>) -> Result<()> {
    let Weights { rows, cols, .. } = op.weights;
    // SAFETY: the call is this op's.
    let fault = unsafe { Fault::of(call) };
    threads::for_ranges_with(call, op.y.len() / cols, cols, cols, &|items, values| {
        for item in items {
            // SAFETY: the index is checked, and this row of `y` is this thread's alone.
            unsafe {
                match op.indices.map_or(Some(item), |indices| fault.check(Span::from(indices).at(item).integer(), rows))
                {
                    Some(row) => read_row(&op.weights, row, 0, values),
                    None => values.fill(0.0),
                }
                Span::from(op.y).at(item * cols).write(values);
            }
        }
    })
}

/// The tokens of a product, normalized, in scratch memory: as f32, or as [`Rounded`] groups.
struct Tokens {
    start: Span,
    count: usize,
    /// The size of one, in floats.
    stride: usize,
}

impl Tokens {
    /// Makes `count` tokens, each from the row of `x` that `source` gives for it.
    unsafe fn prepare(
        op: &QuantMatmulOp,
        count: usize,
        source: &(dyn Fn(usize) -> usize + Sync),
        rounding: Option<Layout>,
        call: &Call<'_>,
    ) -> Result<Self> {
        let cols = op.weights.cols;
        let stride = rounding.map_or(cols, |_| cols.div_ceil(GROUP) * size_of::<Rounded>() / size_of::<f32>());
        let start = Span::from(call.scratch_tensor(DType::F32, &[count, stride])?);
        threads::for_ranges_with(call, count, 2 * cols, cols, &|tokens, values| {
            for token in tokens {
                // SAFETY: nothing writes the inputs, and this token's scratch memory is this thread's alone.
                unsafe {
                    Span::row(&op.x, source(token)).read(values);
                    if let Some(weight) = op.norm {
                        normalize(values, weight.into(), op.eps);
                    }
                    let out = start.at(token * stride).floats_mut(stride);
                    match rounding {
                        Some(layout) => kernel::round(values, layout, bytemuck::cast_slice_mut(out)),
                        None => out.copy_from_slice(values),
                    }
                }
            }
        })?;
        Ok(Self { start, count, stride })
    }

    /// The most that meet the weights in one go.
    fn at_once(&self) -> usize {
        (BLOCK_BYTES / (self.stride * size_of::<f32>())).clamp(FEW, 64).next_multiple_of(4).min(self.count)
    }

    fn get(&self, tokens: Range<usize>) -> &[f32] {
        // SAFETY: they have all been written, and the scratch memory lasts for the op.
        let all = unsafe { self.start.floats(self.count * self.stride) };
        &all[tokens.start * self.stride..tokens.end * self.stride]
    }
}

/// Adds any bias to a token's products with the rows from `row` on.
///
/// # Safety
///
/// The matrix has those rows.
unsafe fn add_bias(op: &QuantMatmulOp, row: usize, values: &mut [f32]) {
    if let Some(bias) = op.bias {
        // SAFETY: passed on to the caller.
        unsafe { Span::from(bias).at(row).merge_into(values, row::add) };
    }
}

/// Adds any residual to a token's values from a column on, and writes them.
///
/// # Safety
///
/// No other thread has these elements of `y`.
unsafe fn finish(op: &QuantMatmulOp, token: usize, col: usize, values: &mut [f32]) {
    // SAFETY: passed on to the caller, and the residual is read before `y` is written.
    unsafe {
        if let Some(residual) = &op.residual {
            Span::row(residual, token).at(col).merge_into(values, row::add);
        }
        Span::row(&op.y, token).at(col).write(values);
    }
}

pub(super) unsafe fn matmul(op: &QuantMatmulOp, call: &Call<'_>) -> Result<()> {
    let rounding = Layout::of(op.weights.format).filter(|_| !op.precise);
    // SAFETY: passed on to the caller.
    unsafe {
        let x = Tokens::prepare(op, op.x.len() / op.weights.cols, &|token| token, rounding, call)?;
        if rounding.is_none() && x.count > FEW {
            return blocked(op, &x, call);
        }
        let block = |block| Block { tokens: piece(block, x.at_once(), x.count), first_row: 0 };
        streamed(op, &x, x.count.div_ceil(x.at_once()), &block, call)
    }
}

/// Up to [`Tokens::at_once`] tokens, and the row where their matrix starts among the weights.
#[derive(Clone)]
struct Block {
    tokens: Range<usize>,
    first_row: usize,
}

/// Reads the weights where they lie, once for each block of tokens.
unsafe fn streamed(
    op: &QuantMatmulOp,
    x: &Tokens,
    blocks: usize,
    block: &(dyn Fn(usize) -> Block + Sync),
    call: &Call<'_>,
) -> Result<()> {
    let ([width], cols) = (op.y.dims(), op.weights.cols);
    let (at_once, usual) = (x.at_once(), x.count.div_ceil(blocks));
    let grid = [blocks, width.div_ceil(CHUNK)];
    let expands = op.precise && Layout::of(op.weights.format).is_some();
    let chunks = match usual {
        _ if expands => 1,
        1 => STRETCH / CHUNK,
        _ => (BLOCK_BYTES / (CHUNK * op.weights.row_bytes)).clamp(1, STRETCH / CHUNK),
    };
    let sizes = [at_once * chunks * CHUNK, at_once * chunks * CHUNK, if expands { CHUNK * cols } else { 0 }];
    let cost = (CHUNK << usize::from(op.swiglu)) * op.weights.row_bytes * (usual + 1) / 8;
    threads::for_ranges_with(call, grid[0] * grid[1], cost, sizes.iter().sum(), &|items, scratch| {
        let [gates, ups, expanded] = threads::carve(scratch, sizes);
        for (index, run) in runs(items, grid[1], chunks) {
            let (Block { tokens, first_row }, some) = (block(index), run.start * CHUNK..width.min(run.end * CHUNK));
            let (vectors, len) = (x.get(tokens.clone()), tokens.len() * some.len());
            // SAFETY: the rows are the matrix's, and `x` is rounded exactly if they are quantized and it may be.
            let mut multiply = |rows: Range<usize>, out: &mut [f32]| unsafe {
                let matrix = match Rows::new(&op.weights, rows.clone()) {
                    Rows::Quantized(packed) if !expands => {
                        return kernel::dots(&packed, bytemuck::cast_slice(vectors), out);
                    }
                    Rows::Quantized(_) => {
                        let lines = rows.zip(expanded.chunks_exact_mut(cols));
                        lines.for_each(|(row, values)| read_row(&op.weights, row, 0, values));
                        Grid::dense(Span::of(expanded), [some.len(), cols])
                    }
                    Rows::Plain(grid) => grid,
                };
                gemm::kernel::dots(&matrix, &Grid::dense(Span::of(vectors), [tokens.len(), cols]), out, some.len());
            };
            let mut biased = |row: usize, out: &mut [f32]| {
                multiply(first_row + row..first_row + row + some.len(), out);
                // SAFETY: the rows are the matrix's.
                out[..len].chunks_exact_mut(some.len()).for_each(|values| unsafe { add_bias(op, row, values) });
            };
            biased(some.start, gates);
            if op.swiglu {
                biased(some.start + width, ups);
                functions::binary(Binary::Swiglu, &mut gates[..len], ups);
            }
            for (token, values) in tokens.zip(gates.chunks_exact_mut(some.len())) {
                // SAFETY: each element of `y` has one item.
                unsafe { finish(op, token, some.start, values) };
            }
        }
    })
}

/// Converts the weights in blocks. Under SwiGLU the two halves' rows alternate, so that a block has whole pairs.
unsafe fn blocked(op: &QuantMatmulOp, x: &Tokens, call: &Call<'_>) -> Result<()> {
    const { assert!(gemm::kernel::DEPTH.is_multiple_of(GROUP)) };
    let [width] = op.y.dims();
    let read_tokens = |part: &Part, out: &mut [f32], stride: usize| {
        for (token, values) in part.split(out, stride) {
            values.copy_from_slice(&x.get(token..token + 1)[part.along.clone()]);
        }
    };
    let read_weights = |part: &Part, out: &mut [f32], stride: usize| {
        for (line, values) in part.split(out, stride) {
            let row = if op.swiglu { line / 2 + line % 2 * width } else { line };
            // SAFETY: the part lies in the matrix, and starts with a group.
            unsafe { read_row(&op.weights, row, part.along.start, values) };
        }
    };
    let factors = [
        Factor { lines: x.count, runs_are_lines: true, read: &read_tokens },
        Factor { lines: op.weights.rows, runs_are_lines: true, read: &read_weights },
    ];
    // SAFETY: each element of the product comes here once.
    product(call, [1, op.weights.cols], factors, &|[_, token, line], values| unsafe {
        if !op.swiglu {
            add_bias(op, line, values);
            return finish(op, token, line, values);
        }
        let (mut gates, mut ups) = ([0.0; COLS / 2], [0.0; COLS / 2]);
        for (i, pair) in values.as_chunks().0.iter().enumerate() {
            [gates[i], ups[i]] = *pair;
        }
        let gates = &mut gates[..values.len() / 2];
        add_bias(op, line / 2, gates);
        add_bias(op, line / 2 + width, &mut ups[..gates.len()]);
        functions::binary(Binary::Swiglu, gates, &ups);
        finish(op, token, line / 2, gates);
    })
}
