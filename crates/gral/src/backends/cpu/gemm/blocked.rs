//! The general matrix product, which GEMM, convolution and prefill share.
//!
//! A task is one block of the result, which stays in the second cache as f32. For each stretch of the depth, it
//! converts its parts of both factors to f32 and multiplies them. So a factor can be anything that can be read in runs:
//! 16-bit floats, quantized weights, or the patches of an image.

use std::ops::Range;

use super::kernel::{BAND, DEPTH, LEFT_STRIDE, PANEL, multiply};
use crate::Result;
use crate::backend::Call;
use crate::backends::cpu::simd::LANES;
use crate::backends::cpu::tile::{piece, pieces, transpose, unravel};
use crate::backends::cpu::{row, threads};

/// The most rows and columns of a block.
const ROWS: usize = 22 * BAND;
pub(in crate::backends::cpu) const COLS: usize = 8 * PANEL;
/// The runs that are read at a time to be transposed.
const STRIP: usize = 16;
/// A longer sum is cut into stretches of this many terms, which are added up apart.
const LONGEST: usize = 256 * DEPTH;

/// A part of one factor: some runs, and the same stretch of each.
pub(in crate::backends::cpu) struct Part {
    pub(in crate::backends::cpu) batch: usize,
    pub(in crate::backends::cpu) runs: Range<usize>,
    pub(in crate::backends::cpu) along: Range<usize>,
}

impl Part {
    /// Each run's number, and its place in `values`, where runs are `stride` apart.
    pub(in crate::backends::cpu) fn split<'a>(
        &self,
        values: &'a mut [f32],
        stride: usize,
    ) -> impl Iterator<Item = (usize, &'a mut [f32])> + use<'a> {
        let len = self.along.len();
        self.runs.clone().zip(values.chunks_mut(stride).map(move |values| &mut values[..len]))
    }
}

/// Converts a part into a buffer whose runs are the given stride apart.
pub(in crate::backends::cpu) type Reader<'a> = &'a (dyn Fn(&Part, &mut [f32], usize) + Sync);

/// Gets final values for a batch entry, from a row and a column on. The column is a multiple of [`PANEL`].
pub(in crate::backends::cpu) type Writer<'a> = &'a (dyn Fn([usize; 3], &mut [f32]) + Sync);

/// A factor, as lines that each meet every line of the other factor over the whole depth.
#[derive(Clone, Copy)]
pub(in crate::backends::cpu) struct Factor<'a> {
    pub(in crate::backends::cpu) lines: usize,
    /// Whether a run is a line. If not, it is one step of the depth across the lines.
    pub(in crate::backends::cpu) runs_are_lines: bool,
    pub(in crate::backends::cpu) read: Reader<'a>,
}

impl Factor<'_> {
    /// Converts a part into `out`, transposing it if `across`: if the factor's own runs go the other way.
    fn pack(&self, part: Part, across: bool, out: &mut [f32], stride: usize, strip: &mut [f32]) {
        if !across {
            return (self.read)(&part, out, stride);
        }
        for runs in pieces(part.along.clone(), STRIP) {
            let (shape, first) = ([runs.len(), part.runs.len()], runs.start - part.along.start);
            (self.read)(&Part { batch: part.batch, runs, along: part.runs.clone() }, strip, LEFT_STRIDE);
            transpose(strip, &mut out[first..], shape, [LEFT_STRIDE, stride]);
        }
    }
}

/// Even blocks, which are smaller than the largest if the threads would lack tasks.
fn block_shape(batches: usize, rows: usize, cols: usize) -> [usize; 2] {
    let mut counts = [rows.div_ceil(ROWS), cols.div_ceil(COLS)];
    let threads = threads::count();
    loop {
        let shape = [rows.div_ceil(counts[0]).next_multiple_of(BAND), cols.div_ceil(counts[1]).next_multiple_of(PANEL)];
        let tasks = batches * rows.div_ceil(shape[0]) * cols.div_ceil(shape[1]);
        let balanced = tasks >= 4 * threads || tasks.is_multiple_of(threads);
        if balanced || shape[0].max(shape[1]) <= 2 * PANEL {
            return [shape[0].min(rows), shape[1]];
        }
        counts[usize::from(shape[1] > shape[0])] += 1;
    }
}

/// Gives `write` each element of `batches` products once: the rows are `left`'s lines, and the columns `right`'s.
pub(in crate::backends::cpu) fn product(
    call: &Call<'_>,
    [batches, depth]: [usize; 2],
    [left, right]: [Factor<'_>; 2],
    write: Writer<'_>,
) -> Result<()> {
    const { assert!(ROWS <= LEFT_STRIDE && COLS <= LEFT_STRIDE) };
    let [height, width] = block_shape(batches, left.lines, right.lines);
    let grid = [batches, left.lines.div_ceil(height), right.lines.div_ceil(width)];
    let stride = width + LANES;
    let long = if depth > LONGEST { height * stride } else { 0 };
    let sizes = [height * LEFT_STRIDE, depth.min(DEPTH) * stride, height * stride, STRIP * LEFT_STRIDE, long, long];
    let cost = (height + 8) * width * depth / 32;
    threads::for_ranges_with(call, grid.iter().product(), cost, sizes.iter().sum(), &|blocks, scratch| {
        let [a, b, c, strip, totals, carries] = threads::carve(scratch, sizes);
        for [batch, row, col] in blocks.map(|block| unravel(block, grid)) {
            let (rows, cols) = (piece(row, height, left.lines), piece(col, width, right.lines));
            // What is left in the padding could be subnormal, which is slow.
            b.chunks_exact_mut(stride).for_each(|row| row[cols.len()..cols.len().next_multiple_of(PANEL)].fill(0.0));
            totals.fill(0.0);
            carries.fill(0.0);
            for terms in pieces(0..depth, DEPTH) {
                let part = |runs: &Range<_>, along: &Range<_>| Part { batch, runs: runs.clone(), along: along.clone() };
                left.pack(part(&rows, &terms), !left.runs_are_lines, a, LEFT_STRIDE, strip);
                right.pack(part(&terms, &cols), right.runs_are_lines, b, stride, strip);
                multiply(a, b, c, [rows.len(), cols.len(), terms.len()], stride, terms.start % LONGEST > 0);
                if depth > LONGEST && (terms.end % LONGEST == 0 || terms.end == depth) {
                    row::add_compensated(totals, carries, c);
                }
            }
            let results = if depth > LONGEST { &mut *totals } else { &mut *c };
            for (row, values) in rows.zip(results.chunks_exact_mut(stride)) {
                write([batch, row, cols.start], &mut values[..cols.len()]);
            }
        }
    })
}
