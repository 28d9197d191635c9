//! Matrix products.

use super::check;
use crate::backend::{GemmOp, GemvOp, MAX_RANK, QuantizeFp8Op, Tensor};
use crate::error::{ensure, invalid};
use crate::front::stream::Job;
use crate::{DType, GemmActivation, Result, Stream, View, ViewMut};

/// Options of [`Stream::gemm`].
#[derive(Debug)]
#[must_use]
pub struct Gemm<'a> {
    alpha: f32,
    beta: f32,
    tf32: bool,
    bias: Option<View<'a>>,
    activation: GemmActivation,
    scales: Option<[View<'a>; 2]>,
}

impl Default for Gemm<'_> {
    fn default() -> Self {
        Self { alpha: 1.0, beta: 0.0, tf32: false, bias: None, activation: GemmActivation::Identity, scales: None }
    }
}

impl<'a> Gemm<'a> {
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

    /// Adds a vector of any float type, as long as the last axis of `c`, to each row.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Applies a function to each result last, before it is rounded to the type of `c`.
    pub fn activation(self, activation: GemmActivation) -> Self {
        Self { activation, ..self }
    }

    /// The factors of FP8 inputs, as f32: one for each row of `a`, and one for each column of `b`. Either may instead
    /// be a single value. [`Stream::quantize_fp8`] gives them.
    pub fn scales(self, a: impl Into<View<'a>>, b: impl Into<View<'a>>) -> Self {
        Self { scales: Some([a.into(), b.into()]), ..self }
    }
}

impl Stream {
    /// `c = activation(alpha · a · b + beta · c + bias)`, with `a` `[.., m, k]`, `b` `[.., k, n]` and `c` `[.., m, n]`.
    ///
    /// Pass [`View::t`] for a transposed side. The leading axes of `a` and `b` broadcast to those of `c`. One of `a`
    /// and `b` may be a vector, and `c` then lacks that axis too.
    ///
    /// `a` and `b` have one float type, and `c` has that type or f32. A single 16-bit matrix may also meet an f32
    /// vector, into f32. Sums are in f32.
    ///
    /// FP8 inputs need [scales](Gemm::scales), and `c` has any float type. Up to 128 of their terms may be summed with
    /// fewer bits. They are fastest with `k` innermost in both, as in `x · wᵀ`.
    #[doc(alias = "matmul", alias = "gemv", alias = "linear")]
    pub fn gemm<'a>(
        &'a self,
        a: impl Into<View<'a>>,
        b: impl Into<View<'a>>,
        c: impl Into<ViewMut<'a>>,
        options: Gemm<'a>,
    ) -> Result<()> {
        let (a, b) = (a.into(), b.into());
        // With no term to sum, an epilogue still needs a product to end: that of two zeros.
        let has_epilogue = options.bias.is_some() || options.activation != GemmActivation::Identity;
        let mut zero = None;
        if has_epilogue && (options.alpha == 0.0 || a.shape().last() == Some(&0)) {
            self.memset(zero.insert(self.alloc::<f32>(1)?), 0)?;
        }
        self.job("gemm", |job| {
            let Gemm { alpha, beta, tf32, bias, activation, scales } = options;
            let (a, b, c, bias) = (job.read(a)?, job.read(b)?, job.write(c.into())?, job.read_optional(bias)?);
            let [scale_a, scale_b] = match scales {
                Some([of_a, of_b]) => [Some(job.read(of_a)?), Some(job.read(of_b)?)],
                None => [None; 2],
            };
            let zero = job.read_optional(zero.as_ref().map(|zero| zero.as_view()))?;
            let op = GemmOp { alpha, beta, tf32, a, b, c, bias, activation, scale_a, scale_b };
            // SAFETY: `c` came from `write`.
            unsafe { gemm(job, op, zero) }.map_err(|error| error.during(format_args!("{a} · {b} into {c}")))
        })
    }

    /// Casts each row of `x` to FP8, after dividing it by its scale: its largest magnitude over 448, or 1 if that is 0.
    ///
    /// `x` has any float type, `y` its shape, and `scales` is f32 with that shape but for the last axis. A row with a NaN
    /// or an infinity gets that as its scale, so its products are NaN.
    pub fn quantize_fp8<'a>(
        &'a self,
        x: impl Into<View<'a>>,
        y: impl Into<ViewMut<'a>>,
        scales: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.job("quantize_fp8", |job| {
            let (x, y, scales) = (job.read(x)?, job.write(y)?, job.write(scales)?);
            check::float("x", &x)?;
            ensure!(x.rank() > 0, "x has no axis to scale");
            check::is("y", &y, DType::F8E4M3, x.shape())?;
            check::is("scales", &scales, DType::F32, &x.shape()[..x.rank() - 1])?;
            // SAFETY: the shapes and types are checked, and both outputs came from `write`.
            unsafe {
                if x.is_empty() { check::fill(job, 1, scales) } else { job.submit(QuantizeFp8Op { x, y, scales }) }
            }
        })
    }
}

/// Checks the types of a product of matrices, and its bias and scales, which become vectors.
fn check_types(op: &mut GemmOp) -> Result<()> {
    let (GemmOp { a, b, c, .. }, [m, n]) = (*op, op.c.dims());
    if let Some(bias) = &op.bias {
        check::float("the bias", bias)?;
        check::is("the bias", bias, bias.dtype, &[n])?;
    }
    if a.dtype != DType::F8E4M3 || b.dtype != DType::F8E4M3 {
        let (are_floats, types) = (a.dtype.is_float() && b.dtype.is_float(), [a.dtype, b.dtype]);
        ensure!(are_floats, "the inputs are {} and {}, and must be f32, f16 or bf16, or both f8e4m3", a.dtype, b.dtype);
        ensure!(c.dtype == DType::F32 || types == [c.dtype; 2], "c must be f32 or the inputs' type");
        ensure!(op.scale_a.is_none(), "only f8e4m3 inputs have scales");
        return Ok(());
    }
    for (scale, len) in [(&mut op.scale_a, m), (&mut op.scale_b, n)] {
        let scale = scale.as_mut().ok_or_else(|| invalid!("f8e4m3 inputs need scales"))?;
        let fits = scale.dtype == DType::F32 && (scale.len() == 1 || scale.shape() == [len]);
        ensure!(fits, "a scale is {scale}, and must be f32[{len}] or one f32");
        *scale = scale.reshape(&[scale.len()])?;
    }
    check::float("c", &c)
}

/// The product of the transposes in the other order, without a change to `c`.
fn exchanged(op: GemmOp) -> GemmOp {
    let turned = |side: Tensor| if side.rank() > 1 { side.t() } else { side };
    GemmOp { a: turned(op.b), b: turned(op.a), scale_a: op.scale_b, scale_b: op.scale_a, ..op }
}

/// `op` has the caller's tensors, of any ranks. `zero` is four bytes of 0, if it has an epilogue and no term.
///
/// # Safety
///
/// `c` came from [`Job::write`].
unsafe fn gemm(job: &Job<'_>, mut op: GemmOp, zero: Option<Tensor>) -> Result<()> {
    // The last axis of `c`, which the bias goes along, is then that of the columns.
    if op.bias.is_some() && op.b.rank() == 1 && op.a.rank() > 1 {
        op = exchanged(op);
    }
    [op.a, op.b, op.c] = matrices(op.a, op.b, op.c)?;
    check_types(&mut op)?;
    let GemmOp { alpha, beta, a, b, c, bias, activation, .. } = op;
    let ([m, k], [n]) = (a.dims(), b.dims());

    let mixed = a.dtype != b.dtype;
    let by_vector = |[a, x, y]: [Tensor; 3]| {
        let wanted =
            if mixed { x.dtype == DType::F32 } else { a.dtype.is_float() && a.matrix().is_some_and(|a| !a.transposed) };
        (wanted && y.len() == y.dims::<2>()[0] && y.dims() == [1]).then_some([a, x, y])
    };
    let vector = by_vector([a, b, c]).or_else(|| by_vector([b.t(), a.t(), c.t()]));
    ensure!(!mixed || vector.is_some() || c.is_empty(), "the inputs may differ in type only if one is an f32 vector");

    // SAFETY: the shapes and types are checked, and each op gets parts of `a`, `b` and `c` that fit each other.
    unsafe {
        if let Some(zero) = zero.filter(|_| !c.is_empty()) {
            let batch = &c.shape()[..c.rank() - 2];
            let zero = Tensor::flat(zero.memory, c.dtype, 1);
            let (a, b) = (zero.broadcast(&[batch, &[m, 1]].concat())?, zero.broadcast(&[batch, &[1, n]].concat())?);
            return submit(job, GemmOp { beta, bias, activation, ..GemmOp::plain([a, b, c]) });
        }
        if c.is_empty() || k == 0 || alpha == 0.0 {
            return check::scale(job, beta, c);
        }
        if let Some([a, x, y]) = vector {
            let (a, x, y) = (a.reshape(&a.dims::<2>())?, x.reshape(&[k])?, y.reshape(&[m * n])?);
            let bias = bias.map(|bias| bias.broadcast(&[m * n])).transpose()?;
            return job.submit(GemvOp { alpha, beta, a, x, y, bias, activation });
        }
        let swap = bias.is_none() && c.matrix().is_some_and(|c| c.transposed);
        submit(job, if swap { GemmOp { c: c.t(), ..exchanged(op) } } else { op })
    }
}

/// # Safety
///
/// As for [`Job::submit`], except that the matrices may have any number of batch axes.
unsafe fn submit(job: &Job<'_>, op: GemmOp) -> Result<()> {
    let product = merge_batches([op.a, op.b, op.c], op.scale_a.is_none_or(|scale| scale.len() == 1));
    // SAFETY: passed on to the caller. Each op gets the same batches of all three.
    each_two_batch_axes(product, &|[a, b, c]| unsafe { job.submit(GemmOp { a, b, c, ..op }) })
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

/// Joins neighbouring batch axes where all three allow it, and if it `may_grow_rows`, makes one tall product of a
/// batch that shares `b`.
fn merge_batches(mut product: [Tensor; 3], may_grow_rows: bool) -> [Tensor; 3] {
    let joined = |tensor: Tensor, axis: usize| {
        let mut shape: [usize; MAX_RANK] = tensor.shape;
        shape[axis + 1] *= shape[axis];
        shape.copy_within(axis + 1.., axis);
        tensor.reshape(&shape[..tensor.rank() - 1]).ok()
    };
    for axis in (0..product[2].rank() - 2).rev() {
        let [a, b, c] = product;
        let into_rows = axis + 3 == c.rank();
        let shared =
            || b.select(axis, 0).ok().filter(|_| may_grow_rows && (b.shape[axis] == 1 || b.strides[axis] == 0));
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
