//! The inner loops of matrix products. No sum depends on where in a block its element lies.

use crate::DType;
use crate::backends::cpu::row;
use crate::backends::cpu::simd::{Floats, LANES, Level, multiversion, prefetch};
use crate::backends::cpu::span::Span;
use crate::backends::cpu::tile::{Grid, pieces};

/// The most terms that [`multiply`] adds up at once.
pub(in crate::backends::cpu) const DEPTH: usize = 256;
/// Values from one row of its left factor to the next. The padding spreads the rows over the cache's sets.
pub(in crate::backends::cpu) const LEFT_STRIDE: usize = DEPTH + LANES;
/// It computes columns in multiples of this.
pub(in crate::backends::cpu) const PANEL: usize = 2 * LANES;
/// It is fastest on multiples of this many rows.
pub(in crate::backends::cpu) const BAND: usize = 12;

/// Sets `ROWS` rows of `c` to the product, or adds it. Each `ROWS` × `VECTORS` tile stays in registers.
///
/// # Safety
///
/// The pointers are to the matrices that [`multiply`] describes, with `ROWS` rows in `a` and `c`.
#[inline(always)]
unsafe fn band<V: Floats, const ROWS: usize, const VECTORS: usize>(
    (a, b, c): (*const f32, *const f32, *mut f32),
    [cols, depth, stride]: [usize; 3],
    add: bool,
) {
    // SAFETY: passed on to the caller.
    unsafe {
        for col in (0..cols).step_by(VECTORS * LANES) {
            let mut sums = [[V::zero(); VECTORS]; ROWS];
            let (mut a, mut b) = (a, b.add(col));
            for _ in 0..depth {
                let mut right = [V::zero(); VECTORS];
                for (i, right) in right.iter_mut().enumerate() {
                    *right = V::load(b.wrapping_add(i * LANES));
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let left = V::splat(a.wrapping_add(row * LEFT_STRIDE).read());
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = left.mul_add(right, *sum);
                    }
                }
                (a, b) = (a.wrapping_add(1), b.wrapping_add(stride));
            }
            let mut c = c.add(col);
            for sums in sums {
                for (i, sum) in sums.into_iter().enumerate() {
                    let c = c.wrapping_add(i * LANES);
                    (if add { sum.add(V::load(c)) } else { sum }).store(c);
                }
                c = c.wrapping_add(stride);
            }
        }
    }
}

multiversion! {
    /// Sets `c` to `a · b`, or adds that. `b` and `c` have rows `stride` apart, with room for whole panels.
    pub(in crate::backends::cpu) fn multiply(a: &[f32], b: &[f32], c: &mut [f32], shape: [usize; 3], stride: usize, add: bool) {
        const VECTORS: usize = if matches!(V::LEVEL, Level::Avx512) { 2 } else { 1 };
        const TALLEST: usize = match V::LEVEL {
            Level::Avx512 => BAND,
            Level::Avx2 => BAND / 2,
            Level::Portable => BAND / 4,
        };
        let [rows, cols, depth] = shape;
        assert!(depth <= DEPTH && cols.next_multiple_of(PANEL) <= stride);
        assert!(rows * LEFT_STRIDE <= a.len() && depth * stride <= b.len() && rows * stride <= c.len());
        let mut row = 0;
        while row < rows {
            let matrices = (a[row * LEFT_STRIDE..].as_ptr(), b.as_ptr(), c[row * stride..].as_mut_ptr());
            let (sizes, left) = ([cols, depth, stride], rows - row);
            let height = if left >= TALLEST { TALLEST } else { left.min(4) };
            // SAFETY: the lengths have been checked.
            unsafe {
                match height {
                    TALLEST => band::<V, TALLEST, VECTORS>(matrices, sizes, add),
                    1 => band::<V, 1, 2>(matrices, sizes, add),
                    2 => band::<V, 2, VECTORS>(matrices, sizes, add),
                    _ if height == 3 => band::<V, 3, VECTORS>(matrices, sizes, add),
                    _ => band::<V, 4, VECTORS>(matrices, sizes, add),
                }
            }
            row += height;
        }
    }
}

/// The rows of the matrix that [`dots`] reads side by side.
const ABREAST: usize = 4;
/// How far ahead of a stream of rows its bytes are fetched.
pub(in crate::backends::cpu) const AHEAD: usize = 640;

/// Deals `0..count` into `N` stretches, and goes through them side by side. One that runs out repeats the last row.
///
/// Memory is about twice as fast for a few long streams as for one, or for neighbouring rows read in turns.
#[inline(always)]
pub(in crate::backends::cpu) fn abreast<const N: usize>(count: usize) -> impl Iterator<Item = [usize; N]> {
    let stretch = count.div_ceil(N);
    (0..stretch).map(move |row| std::array::from_fn(|i| (i * stretch + row).min(count - 1)))
}

/// # Safety
///
/// A vector of floats of this type can be read at `from`.
#[inline(always)]
unsafe fn load<V: Floats>(from: *const u8, dtype: DType) -> V {
    // SAFETY: passed on to the caller.
    unsafe {
        match dtype {
            DType::F16 => V::load_f16(from.cast()),
            DType::BF16 => V::load_bf16(from.cast()),
            _ => V::load(from.cast()),
        }
    }
}

/// The products of each of `rows` with each of `vectors`, over `len` values. It prefetches `ahead` bytes on.
///
/// # Safety
///
/// Each pointer is to `len` values.
#[inline(always)]
unsafe fn dot_tile<V: Floats, const VECTORS: usize>(
    rows: [*const u8; ABREAST],
    dtype: DType,
    vectors: [*const f32; VECTORS],
    [len, ahead]: [usize; 2],
) -> [[f32; ABREAST]; VECTORS] {
    let mut sums = [[V::zero(); ABREAST]; VECTORS];
    let whole = len / LANES * LANES;
    for at in (0..whole).step_by(LANES) {
        for (i, row) in rows.into_iter().enumerate() {
            let row = row.wrapping_add(at.wrapping_mul(dtype.size()));
            prefetch(row.wrapping_add(ahead));
            // SAFETY: passed on to the caller.
            unsafe {
                let weights = load::<V>(row, dtype);
                for (sums, vector) in sums.iter_mut().zip(vectors) {
                    sums[i] = weights.mul_add(V::load(vector.wrapping_add(at)), sums[i]);
                }
            }
        }
    }
    let mut totals = [[0.0; ABREAST]; VECTORS];
    for (totals, sums) in totals.iter_mut().zip(sums) {
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total = sum.sum();
        }
    }
    totals
}

/// Longer rows go by halves, which keeps the error small.
const LONGEST_DOT: usize = 2048 * LANES;

/// # Safety
///
/// As for [`dots`].
#[cold]
unsafe fn dots_by_halves(matrix: &Grid, vectors: &Grid, out: &mut [f32], out_stride: usize) {
    let [count, len] = matrix.shape;
    let (middle, mut rest) = ((len / 2).next_multiple_of(LANES), vec![0.0; vectors.shape[0] * count]);
    let part = |grid: &Grid, first, len| Grid { start: grid.start.at(first), shape: [grid.shape[0], len], ..*grid };
    // SAFETY: both halves lie in the grids.
    unsafe {
        dots(&part(matrix, 0, middle), &part(vectors, 0, middle), out, out_stride);
        dots(&part(matrix, middle, len - middle), &part(vectors, middle, len - middle), &mut rest, count);
    }
    out.chunks_mut(out_stride).zip(rest.chunks(count)).for_each(|(out, rest)| row::add(out, rest));
}

multiversion! {
    /// Sets `out[v · out_stride + r]` to the product of vector v with the matrix's row r, which is read where it lies.
    /// With few vectors it is bound by memory.
    ///
    /// # Safety
    ///
    /// Both grids can be read, and have contiguous rows of one length. The vectors are f32, and the matrix floats.
    pub(in crate::backends::cpu) unsafe fn dots(matrix: &Grid, vectors: &Grid, out: &mut [f32], out_stride: usize) {
        const MANY: usize = if matches!(V::LEVEL, Level::Avx512) { 4 } else { 1 };
        let ([count, len], dtype) = (matrix.shape, matrix.start.dtype);
        if len > LONGEST_DOT {
            // SAFETY: passed on to the caller.
            return unsafe { dots_by_halves(matrix, vectors, out, out_stride) };
        }
        let gaps = matrix.steps[0] > len;
        let sizes = [len, if gaps { (2 * dtype.size()).wrapping_mul(matrix.steps[0]) } else { AHEAD }];
        let row = |row: usize| matrix.start.at(row * matrix.steps[0]);
        let vector = |vector: usize| vectors.start.at(vector * vectors.steps[0]);
        for rows in abreast::<ABREAST>(count) {
            let starts = std::array::from_fn(|i| row(rows[i]).address.cast_const());
            for some in pieces(0..vectors.shape[0], MANY) {
                let mut totals = [[0.0; ABREAST]; MANY];
                // A tile that sticks out repeats its last vector.
                let start = |i: usize| vector((some.start + i).min(some.end - 1)).address.cast_const().cast();
                let (one, many) = ([start(0)], std::array::from_fn(start));
                // SAFETY: passed on to the caller.
                unsafe {
                    match (dtype, some.len() > 1 && MANY > 1) {
                        (DType::F16, false) => [totals[0]] = dot_tile::<V, 1>(starts, DType::F16, one, sizes),
                        (DType::BF16, false) => [totals[0]] = dot_tile::<V, 1>(starts, DType::BF16, one, sizes),
                        (_, false) => [totals[0]] = dot_tile::<V, 1>(starts, DType::F32, one, sizes),
                        (DType::F16, true) => totals = dot_tile::<V, MANY>(starts, DType::F16, many, sizes),
                        (DType::BF16, true) => totals = dot_tile::<V, MANY>(starts, DType::BF16, many, sizes),
                        (_, true) => totals = dot_tile::<V, MANY>(starts, DType::F32, many, sizes),
                    }
                }
                for (v, totals) in some.zip(totals) {
                    for (r, total) in rows.into_iter().zip(totals) {
                        out[v * out_stride + r] = total;
                    }
                }
            }
        }
        let (whole, rest) = (len / LANES * LANES, len % LANES);
        for r in (0..count).take_while(|_| rest > 0) {
            let mut weights = [0.0; LANES];
            // SAFETY: passed on to the caller.
            unsafe {
                row(r).at(whole).read(&mut weights[..rest]);
                for v in 0..vectors.shape[0] {
                    let values = Span::floats(vector(v).at(whole), rest);
                    out[v * out_stride + r] += values.iter().zip(weights).map(|(x, w)| x * w).sum::<f32>();
                }
            }
        }
    }
}
