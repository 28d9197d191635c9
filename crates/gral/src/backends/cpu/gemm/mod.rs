//! Matrix products of floats.

pub(super) mod blocked;
pub(super) mod kernel;

use blocked::{Factor, Part, product};

use super::functions::{each, zip};
use super::span::Span;
use super::threads;
use super::tile::{Grid, Room, TILE, runs};
use crate::Result;
use crate::backend::{Call, GemmOp, GemvOp, Tensor};

/// Up to this many vectors meet a matrix where it lies. With more, converting it in blocks pays.
pub(super) const FEW: usize = 8;
/// Threads share out the rows of such a matrix in multiples of this.
pub(super) const CHUNK: usize = 16;
/// The most of its rows that are read in one go.
pub(super) const STRETCH: usize = 1024;

pub(super) unsafe fn gemv(op: &GemvOp, call: &Call<'_>) -> Result<()> {
    let (a, b, c) = (op.x.with_rank(4), op.a.t().with_rank(4), op.y.with_rank(4));
    // SAFETY: passed on to the caller. `run` takes factors of two types, and rows that overlap.
    unsafe { run(&GemmOp { alpha: op.alpha, beta: op.beta, tf32: false, a, b, c }, call) }
}

pub(super) unsafe fn gemm(op: &GemmOp, call: &Call<'_>) -> Result<()> {
    let [rows, cols] = op.c.dims();
    // SAFETY: passed on to the caller. The transposed product has the same elements.
    unsafe {
        if cols <= FEW && cols < rows {
            run(&GemmOp { a: op.b.t(), b: op.a.t(), c: op.c.t(), ..*op }, call)
        } else {
            run(op, call)
        }
    }
}

fn has_contiguous_rows(matrix: &Tensor) -> bool {
    matrix.dims() == [1] || matrix.steps() == [1]
}

/// # Safety
///
/// As for the op, except that the factors may differ in type, and `c` may have any strides.
unsafe fn run(op: &GemmOp, call: &Call<'_>) -> Result<()> {
    let ([outer, inner, rows, cols], [depth]) = (op.c.dims(), op.a.dims());
    let at = |matrix: &Tensor, [batch, row, col]: [usize; 3]| {
        Span::element(matrix, [batch / inner, batch % inner, row, col])
    };
    let write = |place: [usize; 3], values: &mut [f32]| {
        let c = Grid::line(at(&op.c, place), values.len(), op.c.steps::<1>()[0]);
        // SAFETY: each element of `c` comes here once.
        unsafe {
            if op.beta != 0.0 {
                let mut room = Room::new();
                let old = room.zeros(values.len());
                c.read(old);
                zip(values, old, |product, old| op.alpha * product + op.beta * old);
            } else if op.alpha != 1.0 {
                each(values, |product| op.alpha * product);
            }
            c.write(values);
        }
    };

    let lines = [op.a, op.b.t()];
    if rows <= FEW && has_contiguous_rows(&lines[1]) {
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
