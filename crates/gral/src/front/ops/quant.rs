//! Weight matrices, quantized or not, and the ops on them.

use std::borrow::Cow;
use std::fmt;

use super::check;
use crate::backend::version::Versioned;
use crate::backend::{DequantizeOp, Kernels, QuantMatmulOp, QuantizeOp, Tensor, Weights};
use crate::error::{ensure, invalid, unsupported};
use crate::front::memory::{Allocation, GRAIN, SharedAllocation, bytes_of};
use crate::front::stream::Job;
use crate::host::threads;
use crate::{Arena, DType, Device, Error, ErrorKind, MemoryKind, Operand, QuantFormat, Result, Stream, View, ViewMut};

/// About how many bytes are repacked on the host at a time.
const CHUNK_BYTES: usize = 32 << 20;
/// The rows that one thread takes at a time, at the least.
const PIECE_ROWS: usize = 16;

/// A matrix of weights that never changes, in the layout that its device reads fastest. Clones share the memory.
///
/// [`Stream::upload_matrix`] and [`Stream::quantize_matrix`] make one.
#[derive(Clone)]
pub struct QuantMatrix {
    allocation: SharedAllocation,
    weights: Weights,
    format: QuantFormat,
}

impl QuantMatrix {
    /// The format that it was uploaded in.
    pub fn format(&self) -> QuantFormat {
        self.format
    }

    /// The number of rows: the outputs of a product.
    pub fn rows(&self) -> usize {
        self.weights.rows
    }

    /// The number of columns: the inputs of a product.
    pub fn cols(&self) -> usize {
        self.weights.cols
    }

    /// The memory that it takes on the device.
    pub fn bytes(&self) -> usize {
        self.allocation.bytes
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.allocation.device
    }

    pub(super) fn read<'a>(&'a self, job: &mut Job<'a>) -> Result<Weights> {
        job.declare(&self.allocation, false).map(|()| self.weights)
    }
}

impl fmt::Debug for QuantMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}, {}]", self.format.name(), self.rows(), self.cols())
    }
}

/// Options of [`Stream::quant_matmul`]. The fused steps run in the order norm, product, bias, SwiGLU, residual.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct QuantMatmul<'a> {
    norm: Option<(View<'a>, f32)>,
    bias: Option<View<'a>>,
    swiglu: bool,
    residual: Option<Operand<'a>>,
    precise: bool,
}

impl<'a> QuantMatmul<'a> {
    /// Gives each row of `x` an [RMS norm](Stream::rms_norm) first. `weight` has `x`'s type.
    pub fn rms_norm(self, weight: impl Into<View<'a>>, eps: f32) -> Self {
        Self { norm: Some((weight.into(), eps)), ..self }
    }

    /// Adds `[rows]` values, of any float type, to each token's product.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Takes the matrix's first half of rows as gate and its second as up, and gives their SwiGLU, half as wide.
    pub fn swiglu(self, swiglu: bool) -> Self {
        Self { swiglu, ..self }
    }

    /// Adds a tensor of `y`'s shape and type to the result.
    pub fn residual(self, residual: impl Into<Operand<'a>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// Computes in f32 throughout. By default `x` may be rounded to 8 or 16 bits and the weights to 16, for speed.
    pub fn precise(self, precise: bool) -> Self {
        Self { precise, ..self }
    }
}

impl Arena {
    /// As [`Stream::upload_matrix`], into the arena. A matrix that does not fit counts as a [fallback](Self::fallbacks).
    ///
    /// Drivers round each allocation up, NVIDIA's to 2 MiB, so a model's matrices take less memory in one arena.
    /// [`Stream::matrix_bytes`] gives their sizes.
    pub fn upload_matrix(
        &self,
        stream: &Stream,
        format: QuantFormat,
        [rows, cols]: [usize; 2],
        bytes: &[u8],
    ) -> Result<QuantMatrix> {
        self.upload_stacked(stream, format, cols, &[(rows, bytes)])
    }

    /// As [`Stream::upload_stacked`], into the arena.
    pub fn upload_stacked(
        &self,
        stream: &Stream,
        format: QuantFormat,
        cols: usize,
        parts: &[(usize, &[u8])],
    ) -> Result<QuantMatrix> {
        stream.stack(Some(self), format, cols, parts).map_err(while_uploading(format))
    }
}

fn while_uploading(format: QuantFormat) -> impl FnOnce(Error) -> Error {
    move |error| error.during(format_args!("uploading {}", format.name()))
}

impl Stream {
    /// Uploads a `[rows, cols]` matrix from its bytes in `format`, and waits until it is there.
    pub fn upload_matrix(&self, format: QuantFormat, [rows, cols]: [usize; 2], bytes: &[u8]) -> Result<QuantMatrix> {
        self.upload_stacked(format, cols, &[(rows, bytes)])
    }

    /// As [`upload_matrix`](Self::upload_matrix), for several matrices, each its rows and its bytes, one below another.
    pub fn upload_stacked(&self, format: QuantFormat, cols: usize, parts: &[(usize, &[u8])]) -> Result<QuantMatrix> {
        self.stack(None, format, cols, parts).map_err(while_uploading(format))
    }

    /// Makes a matrix of `x`, which is `[rows, cols]` and of any float type, without a trip through the host. Like an
    /// upload, it waits until the matrix is there, so a graph cannot hold it.
    ///
    /// `format` is `F32`, `F16`, `BF16`, `Q8_0`, `Q4_0` or `Q4K`. Any other is [`Unsupported`](ErrorKind::Unsupported).
    pub fn quantize_matrix<'a>(&self, format: QuantFormat, x: impl Into<View<'a>>) -> Result<QuantMatrix> {
        self.quantize(format, x.into()).map_err(|error| error.during("quantize_matrix"))
    }

    fn quantize(&self, format: QuantFormat, x: View<'_>) -> Result<QuantMatrix> {
        use QuantFormat::{BF16, F16, F32, Q4_0, Q4K, Q8_0};
        if !matches!(format, F32 | F16 | BF16 | Q8_0 | Q4_0 | Q4K) {
            return Err(unsupported!("only f32, f16, bf16, q8_0, q4_0 and q4_k can be made, not {}", format.name()));
        }
        ensure!(!self.is_capturing(), "a graph cannot hold this, so do it before or after the capture");
        check::float("x", &x.tensor)?;
        let [rows, cols] = check::dims("x", &x.tensor, "[rows, cols]")?;
        let (_, _, row_bytes) = self.packing(format, cols)?;
        let allocation = Allocation::unpooled(self.device(), MemoryKind::Device, rows.saturating_mul(row_bytes))?;
        self.job("quantize", |job| {
            let (x, packed) = (job.read(x)?, Tensor::contiguous(allocation.memory(), DType::U8, &[rows, row_bytes])?);
            job.declare(&allocation, true)?;
            // SAFETY: the shapes and types are checked, and the new memory is declared as written.
            if x.is_empty() { Ok(()) } else { unsafe { job.submit(QuantizeOp { format, x, packed }) } }
        })?;
        // As after an upload, since kernels may fetch weights early.
        self.queue().timeline.finish()?;
        let weights = Weights { memory: allocation.memory(), format, rows, cols, row_bytes };
        Ok(QuantMatrix { allocation, weights, format })
    }

    /// The memory that a `[rows, cols]` matrix would take on the device, which is what an [`Arena`] needs for it.
    pub fn matrix_bytes(&self, format: QuantFormat, [rows, cols]: [usize; 2]) -> Result<usize> {
        let (_, _, row_bytes) = self.packing(format, cols).map_err(|error| error.during("matrix_bytes"))?;
        let bytes = rows.checked_mul(row_bytes).and_then(|bytes| bytes.max(1).checked_next_multiple_of(GRAIN));
        bytes.ok_or_else(|| invalid!("matrix_bytes: {rows} rows of {row_bytes} bytes overflow"))
    }

    /// Who packs a row of `cols` values, in what format, and into how many bytes.
    fn packing(&self, given: QuantFormat, cols: usize) -> Result<(&dyn Kernels, QuantFormat, usize)> {
        let block = given.block_values();
        ensure!(cols.is_multiple_of(block), "a row of {cols} values is no whole number of blocks of {block}");
        bytes_of::<u64>(cols)?;
        let kernels =
            self.queue().raw.kernels().ok_or_else(|| Error::new(ErrorKind::Unsupported, "the backend has no ops"))?;
        let format = if given == QuantFormat::Q4_0Split { QuantFormat::Q4_0 } else { given };
        format.check_version("format", self.device().contract())?;
        Ok((kernels, format, if cols == 0 { 0 } else { kernels.packed_row_bytes(format, cols) }))
    }

    fn stack(
        &self,
        arena: Option<&Arena>,
        given: QuantFormat,
        cols: usize,
        parts: &[(usize, &[u8])],
    ) -> Result<QuantMatrix> {
        let (kernels, format, packed_bytes) = self.packing(given, cols)?;
        let row_bytes = cols / given.block_values() * given.block_bytes();
        let rows = parts.iter().try_fold(0usize, |rows, part| rows.checked_add(part.0));
        let rows = rows.ok_or_else(|| invalid!("there are too many rows"))?;
        let parts = parts.iter().map(|&(rows, bytes)| plain_rows(given, rows, row_bytes, bytes));
        let parts = parts.collect::<Result<Vec<_>>>()?;

        let (queue, bytes) = (self.queue(), rows.saturating_mul(packed_bytes));
        let allocation = arena.map_or(Ok(None), |arena| arena.take(self, bytes))?;
        let allocation =
            allocation.map_or_else(|| Allocation::unpooled(self.device(), MemoryKind::Device, bytes), Ok)?;

        let chunk_bytes = (CHUNK_BYTES / row_bytes.max(1)).max(1) * row_bytes.max(1);
        let (mut packed, mut offset) = (Vec::new(), 0);
        for chunk in parts.iter().flat_map(|part| part.chunks(chunk_bytes)) {
            packed.resize(chunk.len() / row_bytes * packed_bytes, 0);
            let pieces = chunk.chunks(PIECE_ROWS * row_bytes).zip(packed.chunks_mut(PIECE_ROWS * packed_bytes));
            threads::for_each(pieces, PIECE_ROWS * row_bytes, |(rows, packed)| {
                let pairs = rows.chunks(row_bytes).zip(packed.chunks_mut(packed_bytes));
                pairs.for_each(|(row, packed)| kernels.pack_row(format, row, packed));
            });
            queue.write(&allocation, offset, &packed)?;
            offset += packed.len();
        }
        // Kernels may fetch weights before the work ahead of them is over, so the upload must not be among that work.
        queue.timeline.finish()?;
        let weights = Weights { memory: allocation.memory(), format, rows, cols, row_bytes: packed_bytes };
        Ok(QuantMatrix { allocation, weights, format: given })
    }

    /// Writes a matrix's values to `y`, which is `[rows, cols]`, of any float type.
    pub fn dequantize<'a>(&'a self, matrix: &'a QuantMatrix, y: impl Into<ViewMut<'a>>) -> Result<()> {
        self.job("dequantize", |job| dequantize(job, matrix, None, y.into()))
    }

    /// Looks up a matrix's rows, as an embedding does. `y` has the axes of `indices`, and then `cols`.
    ///
    /// An index out of range gives zeros, and [`OutOfRange`](ErrorKind::OutOfRange) from the next wait.
    pub fn dequantize_rows<'a>(
        &'a self,
        matrix: &'a QuantMatrix,
        indices: impl Into<View<'a>>,
        y: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.job("dequantize_rows", |job| dequantize(job, matrix, Some(indices.into()), y.into()))
    }

    /// `y = x · Wᵀ`, with `x` `[.., cols]` and `y` `[.., rows]`, each of any float type.
    ///
    /// For W · x, with x `[cols, n]`, pass `x.t()` and `y.t()`.
    pub fn quant_matmul<'a>(
        &'a self,
        x: impl Into<View<'a>>,
        matrix: &'a QuantMatrix,
        y: impl Into<ViewMut<'a>>,
        options: QuantMatmul<'a>,
    ) -> Result<()> {
        self.job("quant_matmul", |job| quant_matmul(job, x.into(), matrix, y.into(), options))
    }
}

/// Checks a matrix's size, and gives its bytes as whole blocks in row order.
fn plain_rows(format: QuantFormat, rows: usize, row_bytes: usize, bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let plain = rows.saturating_mul(row_bytes);
    let blocks = plain / format.block_bytes();
    let split = format == QuantFormat::Q4_0Split;
    let padding = if split { (2 * blocks).wrapping_neg() % 16 } else { 0 };
    let wanted = plain.saturating_add(padding);
    ensure!(bytes.len() == wanted, "{rows} rows take {wanted} bytes, and {} were given", bytes.len());
    if !split {
        return Ok(bytes.into());
    }
    let (scales, data) = bytes.split_at(2 * blocks + padding);
    Ok(scales.chunks(2).zip(data.chunks(16)).flat_map(|(scale, data)| scale.iter().chain(data)).copied().collect())
}

fn dequantize<'a>(job: &mut Job<'a>, matrix: &'a QuantMatrix, indices: Option<View<'a>>, y: ViewMut<'a>) -> Result<()> {
    let (weights, indices, y) = (matrix.read(job)?, job.read_optional(indices)?, job.write(y)?);
    check::float("y", &y)?;
    indices.as_ref().map_or(Ok(()), |indices| check::index("indices", indices))?;
    let all = [weights.rows];
    let rows = indices.as_ref().map_or(&all[..], Tensor::shape);
    let fits = y.shape().split_last() == Some((&weights.cols, rows));
    ensure!(fits, "y is {y}, and must have the axes {rows:?} and then the columns of {matrix:?}");
    // SAFETY: the shapes and types are checked.
    if y.is_empty() { Ok(()) } else { unsafe { job.submit(DequantizeOp { weights, indices, y }) } }
}

fn quant_matmul<'a>(
    job: &mut Job<'a>,
    x: View<'a>,
    matrix: &'a QuantMatrix,
    y: ViewMut<'a>,
    options: QuantMatmul<'a>,
) -> Result<()> {
    let QuantMatmul { swiglu, precise, .. } = options;
    let (x, weights, y) = (job.read(x)?, matrix.read(job)?, job.write(y)?);
    let residual = options.residual.map(|residual| job.operand(residual, &y)).transpose()?;
    let norm = job.read_optional(options.norm.map(|(weight, _)| weight))?;
    let bias = job.read_optional(options.bias)?;
    check::float("x", &x)?;
    check::float("y", &y)?;
    ensure!(!swiglu || weights.rows.is_multiple_of(2), "SwiGLU needs an even number of rows, not {matrix:?}");
    ensure!(x.shape().last() == Some(&weights.cols), "x is {x}, and must end in the columns of {matrix:?}");
    let (tokens, width) = (&x.shape()[..x.rank() - 1], weights.rows >> usize::from(swiglu));
    ensure!(y.shape().split_last() == Some((&width, tokens)), "y is {y}, and must be {tokens:?} and then {width}");
    residual.as_ref().map_or(Ok(()), |residual| check::like("the residual", residual, &y))?;
    norm.as_ref().map_or(Ok(()), |weight| check::is("the norm's weight", weight, x.dtype, &[weights.cols]))?;
    if let Some(bias) = &bias {
        check::float("the bias", bias)?;
        check::is("the bias", bias, bias.dtype, &[weights.rows])?;
        ensure!(weights.cols > 0, "{matrix:?} has no columns, and so cannot take a bias");
    }

    let eps = options.norm.map_or(0.0, |(_, eps)| eps);
    // SAFETY: the shapes and types are checked, and the residual is `y` or apart from it.
    unsafe {
        if x.is_empty() || y.is_empty() {
            return check::residual_alone(job, residual, y);
        }
        submit_matrices(job, QuantMatmulOp { weights, precise, swiglu, eps, x, norm, residual, y, bias })
    }
}

/// Submits the op with its leading axes as one, or where strides forbid that, once for each entry of the first.
unsafe fn submit_matrices(job: &Job<'_>, op: QuantMatmulOp) -> Result<()> {
    let mapped = |change: &dyn Fn(Tensor) -> Result<Tensor>| -> Result<QuantMatmulOp> {
        Ok(QuantMatmulOp { x: change(op.x)?, y: change(op.y)?, residual: op.residual.map(change).transpose()?, ..op })
    };
    let tokens = op.x.len() / op.weights.cols;
    // SAFETY: all three tensors change alike, so the caller's guarantee carries over.
    unsafe {
        match mapped(&|tensor| tensor.reshape(&[tokens, tensor.dims::<1>()[0]])) {
            Ok(flat) => job.submit(flat),
            Err(_) => (0..op.x.shape[0]).try_for_each(|i| submit_matrices(job, mapped(&|tensor| tensor.select(0, i))?)),
        }
    }
}
