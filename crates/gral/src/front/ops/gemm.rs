//! Matrix products.

use super::{Borrows, check};
use crate::backend::{GemmOp, GemvOp, MAX_RANK, Tensor};
use crate::error::ensure;
use crate::front::stream::Job;
use crate::{DType, Result, Stream, View, ViewMut};

/// Options of [`Stream::gemm`].
#[derive(Debug)]
#[must_use]
pub struct Gemm<'a> {
    alpha: f32,
    beta: f32,
    tf32: bool,
    borrows: Borrows<'a>,
}

impl Default for Gemm<'_> {
    fn default() -> Self {
        Self { alpha: 1.0, beta: 0.0, tf32: false, borrows: Borrows::default() }
    }
}

impl Gemm<'_> {
    /// The factor of the product. The default is 1. With 0, as in BLAS, `a` and `b` are not read.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// The factor of what `c` held. With the default, 0, `c` is not read.
    pub fn beta(self, beta: f32) -> Self {
        Self { beta, ..self }
    }

    /// Lets a device that has TF32 round f32 inputs to it, which is faster and keeps 11 bits. The default is not to.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }
}

impl Stream {
    /// `c = alpha · a · b + beta · c`, with `a` `[.., m, k]`, `b` `[.., k, n]` and `c` `[.., m, n]`.
    ///
    /// Pass [`View::t`] for a transposed side. The leading axes of `a` and `b` broadcast to those of `c`. One of `a`
    /// and `b` may be a vector, and `c` then lacks that axis too.
    ///
    /// `a` and `b` have one float type, and `c` has that type or f32. A single 16-bit matrix may also meet an f32
    /// vector, into f32. Sums are in f32.
    #[doc(alias = "matmul", alias = "gemv")]
    pub fn gemm<'a>(
        &'a self,
        a: impl Into<View<'a>>,
        b: impl Into<View<'a>>,
        c: impl Into<ViewMut<'a>>,
        options: Gemm<'a>,
    ) -> Result<()> {
        self.job("gemm", |job| {
            let (a, b, c) = (job.read(a)?, job.read(b)?, job.write(c)?);
            // SAFETY: `c` came from `write`.
            unsafe { gemm(job, a, b, c, &options) }.map_err(|error| error.during(format_args!("{a} · {b} into {c}")))
        })
    }
}

/// # Safety
///
/// `c` came from [`Job::write`].
unsafe fn gemm(job: &Job<'_>, a: Tensor, b: Tensor, c: Tensor, options: &Gemm<'_>) -> Result<()> {
    let Gemm { alpha, beta, tf32, .. } = *options;
    let [a, b, c] = matrices(a, b, c)?;
    let ([m, k], [n]) = (a.dims(), b.dims());
    ensure!(
        a.dtype.is_float() && b.dtype.is_float(),
        "the inputs are {} and {}, and must be f32, f16 or bf16",
        a.dtype,
        b.dtype
    );
    ensure!(c.dtype == DType::F32 || (c.dtype == a.dtype && c.dtype == b.dtype), "c must be f32 or the inputs' type");

    let mixed = a.dtype != b.dtype;
    let by_vector = |[a, x, y]: [Tensor; 3]| {
        let wanted = if mixed { x.dtype == DType::F32 } else { a.matrix().is_some_and(|a| !a.transposed) };
        (wanted && y.len() == y.dims::<2>()[0] && y.dims() == [1]).then_some([a, x, y])
    };
    let vector = by_vector([a, b, c]).or_else(|| by_vector([b.t(), a.t(), c.t()]));
    ensure!(!mixed || vector.is_some() || c.is_empty(), "the inputs may differ in type only if one is an f32 vector");

    // SAFETY: the shapes and types are checked, and each op gets parts of `a`, `b` and `c` that fit each other.
    unsafe {
        if c.is_empty() || k == 0 || alpha == 0.0 {
            return check::scale(job, beta, c);
        }
        if let Some([a, x, y]) = vector {
            let (a, x, y) = (a.reshape(&a.dims::<2>())?, x.reshape(&[k])?, y.reshape(&[m * n])?);
            return job.submit(GemvOp { alpha, beta, a, x, y });
        }
        let swap = c.matrix().is_some_and(|c| c.transposed);
        let product = merge_batches(if swap { [b.t(), a.t(), c.t()] } else { [a, b, c] });
        each_two_batch_axes(product, &|[a, b, c]| job.submit(GemmOp { alpha, beta, tf32, a, b, c }))
    }
}

/// The three as matrices with the same batch axes.
fn matrices(mut a: Tensor, mut b: Tensor, mut c: Tensor) -> Result<[Tensor; 3]> {
    ensure!(a.rank() > 0 && b.rank() > 0, "the inputs must be vectors or matrices");
    if b.rank() == 1 {
        (b, c) = (b.unsqueeze(1)?, c.unsqueeze(c.rank())?);
    }
    if a.rank() == 1 {
        (a, c) = (a.unsqueeze(0)?, c.unsqueeze(c.rank().saturating_sub(1))?);
    }
    let ([m, k], [inner, n]) = (a.dims(), b.dims());
    ensure!(k == inner, "the inner lengths differ");
    ensure!(c.rank() >= 2 && c.dims() == [m, n], "the product is {m} by {n}");
    let batched = |tensor: Tensor| {
        let mut shape = c.shape;
        shape[c.rank() - 2..c.rank()].copy_from_slice(&tensor.dims::<2>());
        tensor.broadcast(&shape[..c.rank()])
    };
    Ok([batched(a)?, batched(b)?, c])
}

/// Joins neighbouring batch axes where all three allow it, and makes one tall product of a batch that shares `b`.
fn merge_batches(mut product: [Tensor; 3]) -> [Tensor; 3] {
    let joined = |tensor: Tensor, axis: usize| {
        let mut shape: [usize; MAX_RANK] = tensor.shape;
        shape[axis + 1] *= shape[axis];
        shape.copy_within(axis + 1.., axis);
        tensor.reshape(&shape[..tensor.rank() - 1]).ok()
    };
    for axis in (0..product[2].rank() - 2).rev() {
        let [a, b, c] = product;
        let into_rows = axis + 3 == c.rank();
        let shared = || b.select(axis, 0).ok().filter(|_| b.shape[axis] == 1 || b.strides[axis] == 0);
        let b = if into_rows { shared() } else { joined(b, axis) };
        if let (Some(a), Some(b), Some(c)) = (joined(a, axis), b, joined(c, axis)) {
            product = [a, b, c];
        }
    }
    product
}

fn each_two_batch_axes(product: [Tensor; 3], submit: &dyn Fn([Tensor; 3]) -> Result<()>) -> Result<()> {
    let [a, b, c] = product;
    if c.rank() <= 4 {
        return submit(product.map(|tensor| tensor.with_rank(4)));
    }
    (0..c.shape[0]).try_for_each(|i| each_two_batch_axes([a.select(0, i)?, b.select(0, i)?, c.select(0, i)?], submit))
}
