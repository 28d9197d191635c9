//! Matrix products of floats.

pub(super) mod blocked;
pub(super) mod kernel;

use blocked::{Factor, Part, product};

use super::functions::{activation, each, unary, zip};
use super::span::Span;
use super::threads;
use super::tile::{Grid, Room, TILE, runs};
use crate::backend::{Call, GemmOp, GemvOp, QuantizeFp8Op, Tensor};
use crate::{Activation, GemmActivation, Result, f8e4m3};

/// Up to this many vectors meet a matrix where it lies. With more, converting it in blocks pays.
pub(super) const FEW: usize = 8;
/// Threads share out the rows of such a matrix in multiples of this.
pub(super) const CHUNK: usize = 16;
/// The most of its rows that are read in one go.
pub(super) const STRETCH: usize = 1024;

pub(super) unsafe fn gemv(op: &GemvOp, call: &Call<'_>) -> Result<()> {
    // SAFETY: passed on to the caller. `run` takes factors of two types, and rows that overlap.
    unsafe { run(&spread(&op.as_row())?, call) }
}

pub(super) unsafe fn gemm(op: &GemmOp, call: &Call<'_>) -> Result<()> {
    let ([rows, cols], mut op) = (op.c.dims(), spread(op)?);
    if cols <= FEW && cols < rows {
        let [bias, scale_a, scale_b] = [op.bias, op.scale_a, op.scale_b].map(|terms| terms.map(Tensor::t));
        op = GemmOp { a: op.b.t(), b: op.a.t(), c: op.c.t(), bias, scale_a, scale_b, ..op };
    }
    // SAFETY: passed on to the caller. The transposed product has the same elements.
    unsafe { run(&op, call) }
}

/// The op with its bias and scales broadcast to the shape of `c`.
fn spread(op: &GemmOp) -> Result<GemmOp> {
    let spread = |terms: Option<Tensor>| terms.map(|terms| terms.broadcast(op.c.shape())).transpose();
    let scale_a = op.scale_a.map(|scale| scale.unsqueeze(1)).transpose()?;
    Ok(GemmOp { bias: spread(op.bias)?, scale_a: spread(scale_a)?, scale_b: spread(op.scale_b)?, ..*op })
}

pub(super) unsafe fn quantize_fp8(op: &QuantizeFp8Op, call: &Call<'_>) -> Result<()> {
    let [len] = op.x.dims();
    threads::for_ranges_with(call, op.scales.len(), len, len, &|rows, values| {
        let values = &mut values[..len];
        for row in rows {
            // SAFETY: the row and its scale are this thread's alone.
            unsafe {
                Span::row(&op.x, row).read(values);
                // The bits of magnitudes are in their order, and those of NaN are above all.
                let largest = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
                let scale = f32::from_bits(largest) / f8e4m3::MAX.to_f32();
                let scale = if scale == 0.0 { 1.0 } else { scale };
                each(values, |value| value / scale);
                Span::row(&op.y, row).write(values);
                Span::from(op.scales).at(row).write(&[scale]);
            }
        }
    })
}

fn has_contiguous_rows(matrix: &Tensor) -> bool {
    matrix.dims() == [1] || matrix.steps() == [1]
}

/// # Safety
///
/// As for the op, except that the factors may differ in type, `c` may have any strides, and the op is [`spread`].
unsafe fn run(op: &GemmOp, call: &Call<'_>) -> Result<()> {
    let ([outer, inner, rows, cols], [depth]) = (op.c.dims(), op.a.dims());
    let at = |matrix: &Tensor, [batch, row, col]: [usize; 3]| {
        Span::element(matrix, [batch / inner, batch % inner, row, col])
    };
    let write = |place: [usize; 3], values: &mut [f32]| {
        let (len, mut room) = (values.len(), Room::new());
        let line = |matrix: &Tensor| Grid::line(at(matrix, place), len, matrix.steps::<1>()[0]);
        let others = room.zeros(if op.beta != 0.0 || op.has_epilogue() { len } else { 0 });
        // SAFETY: each element of `c` comes here once, and the other tensors have its shape.
        unsafe {
            for scale in [&op.scale_a, &op.scale_b].into_iter().flatten() {
                line(scale).read(others);
                zip(values, others, |product, scale| product * scale);
            }
            if op.beta != 0.0 {
                line(&op.c).read(others);
                zip(values, others, |product, old| op.alpha * product + op.beta * old);
            } else if op.alpha != 1.0 {
                each(values, |product| op.alpha * product);
            }
            if let Some(bias) = &op.bias {
                line(bias).read(others);
                zip(values, others, |value, bias| value + bias);
            }
            match op.activation.as_unary() {
                Some(function) => unary(function, values),
                None if op.activation == GemmActivation::Relu => activation(Activation::Relu, values),
                None => {}
            }
            line(&op.c).write(values);
        }
    };

    let lines = [op.a, op.b.t()];
    if rows <= FEW && op.b.dtype.is_float() && has_contiguous_rows(&lines[1]) {
        const { assert!(STRETCH <= TILE) };
        let (chunks, sizes) = (cols.div_ceil(CHUNK), [rows * depth, rows * cols.min(STRETCH)]);
        let cost = cols.min(CHUNK) * depth * (rows + 3) / 16;
        return threads::for_ranges_with(call, outer * inner * chunks, cost, sizes.iter().sum(), &|items, scratch| {
            let [vectors, out] = threads::carve(scratch, sizes);
            let mut loaded = None;
            for (batch, chunks) in runs(items, chunks, STRETCH / CHUNK) {
                let some = chunks.start * CHUNK..cols.min(chunks.end * CHUNK);
                let start = at(&lines[1], [batch, some.start, 0]);
                let matrix = Grid { start, shape: [some.len(), depth], steps: lines[1].steps() };
                // SAFETY: both grids lie in the factors, which nothing writes.
                unsafe {
                    if loaded.replace(batch) != Some(batch) {
                        Grid { start: at(&op.a, [batch, 0, 0]), shape: [rows, depth], steps: op.a.steps() }
                            .read(vectors);
                    }
                    kernel::dots(&matrix, &Grid::dense(Span::of(vectors), [rows, depth]), out, some.len());
                }
                for (row, values) in out.chunks_exact_mut(some.len()).take(rows).enumerate() {
                    write([batch, row, some.start], values);
                }
            }
        });
    }

    let runs_are_lines = lines.each_ref().map(has_contiguous_rows);
    let readers = [0, 1].map(|side| {
        let matrix = if runs_are_lines[side] { lines[side] } else { lines[side].t() };
        move |part: &Part, out: &mut [f32], stride: usize| {
            let (start, [step, _]) = (at(&matrix, [part.batch, 0, part.along.start]), matrix.steps());
            for (run, values) in part.split(out, stride) {
                // The processor does not see where the next runs are.
                if run + 4 < part.runs.end {
                    start.at((run + 4) * step).prefetch(values.len());
                }
                // SAFETY: a factor's rows or columns are contiguous, and nothing writes it.
                unsafe { start.at(run * step).read(values) };
            }
        }
    });
    let factor = |side: usize, lines| Factor { lines, runs_are_lines: runs_are_lines[side], read: &readers[side] };
    product(call, [outer * inner, depth], [factor(0, rows), factor(1, cols)], &write)
}
