//! Matrix products through cuBLAS and cuBLASLt, or rocBLAS and hipBLASLt.

use super::blas_api::{Epilogue, Factors, Gemm, Layout};
use super::stream::VendorStream;
use crate::backend::{Blas, Call, GemmOp, Outcome, Tensor};
use crate::backends::cuda_like::{float_type, optional};
use crate::backends::gpu::gemm::finish::around_library;
use crate::backends::gpu::gemm::{goes_before_libraries, goes_before_plain_libraries};
use crate::{DType, GemmActivation, Result};

// SAFETY: the libraries touch only the elements of the op's tensors, and the workspace.
unsafe impl Blas for VendorStream {
    unsafe fn gemm(&self, op: &GemmOp, call: &Call<'_>) -> Result<Outcome> {
        let queue = self.shared.kernels.queue(call);
        if goes_before_libraries(&queue.card, op) {
            return Ok(Outcome::Declined);
        }
        // SAFETY: passed on to the caller, and each plain product is a part of the op.
        unsafe {
            if op.has_epilogue() && self.fused_gemm(op, call)? == Outcome::Done {
                return Ok(Outcome::Done);
            }
            if goes_before_plain_libraries(&queue.card, op) || optional(self.queue.open_blas())?.is_none() {
                return Ok(Outcome::Declined);
            }
            around_library(&queue, op, &|plain| self.plain_gemm(plain, call))
        }
    }
}

impl VendorStream {
    /// All of the op in one kernel of the Lt library, if that has one.
    ///
    /// # Safety
    ///
    /// As for [`Blas::gemm`].
    unsafe fn fused_gemm(&self, op: &GemmOp, call: &Call<'_>) -> Result<Outcome> {
        let ([outer, inner, m, k], [n]) = (op.a.dims(), op.b.dims());
        // Its tanh is the hardware's, of 11 bits, which is too coarse for an f32 result.
        let gelu_tanh = op.activation == GemmActivation::GeluTanh && op.c.dtype != DType::F32;
        let fits = outer * inner == 1
            && (gelu_tanh || op.activation == GemmActivation::Identity)
            && op.bias.is_none_or(|bias| bias.dtype == op.c.dtype);
        let scales =
            op.scale_a.zip(op.scale_b).map(|(a, b)| [a, b].map(|scales| (scales.memory.address(), scales.len())));
        let factors = scales.map(Factors::Fp8).or(float_type(op.a.dtype).map(Factors::Floats));
        let (true, Some(factors), Some(output), [Some(a), Some(b), Some(c)]) =
            (fits, factors, float_type(op.c.dtype), [op.a, op.b, op.c].map(|matrix| layout(&matrix, 1)))
        else {
            return Ok(Outcome::Declined);
        };
        if optional(self.queue.open_lt())?.is_none() {
            return Ok(Outcome::Declined);
        }
        let gemm = Gemm::new(m, n, k).layouts(a, b, c).alpha(op.alpha).beta(op.beta).tf32(op.tf32);
        let epilogue = Epilogue::default().bias(op.bias.map(|bias| bias.memory.address())).gelu_tanh(gelu_tanh);
        let (addresses, bytes) =
            ([op.a, op.b, op.c].map(|matrix| matrix.memory.address()), self.shared.blas_workspace_bytes);
        let workspace = Some((call.workspace(bytes)?.address(), bytes));
        // SAFETY: the caller vouches for the tensors, and the workspace is this op's own.
        let queued = self
            .queue
            .lt
            .with(self.raw(), |lt| unsafe { lt.gemm_raw(&gemm, addresses, factors, output, epilogue, workspace) });
        if optional(queued)?.is_none() {
            return Ok(Outcome::Declined);
        }
        call.note_route(super::LIBRARIES[2]);
        Ok(Outcome::Done)
    }

    /// # Safety
    ///
    /// As for [`Blas::gemm`], and the op has no epilogue.
    unsafe fn plain_gemm(&self, op: &GemmOp, call: &Call<'_>) -> Result<Outcome> {
        let ([outer, inner, m, k], [n]) = (op.a.dims(), op.b.dims());
        // The library takes one batch axis, so it gets the longer one, and a loop takes the other.
        let (batch_axis, batch, repeats) = if outer > inner { (0, outer, inner) } else { (1, inner, outer) };
        let (Some(a), Some(b), Some(c)) =
            (layout(&op.a, batch_axis), layout(&op.b, batch_axis), layout(&op.c, batch_axis))
        else {
            return Ok(Outcome::Declined);
        };
        let (Some(input), Some(output)) = (float_type(op.a.dtype), float_type(op.c.dtype)) else {
            return Ok(Outcome::Declined);
        };
        let gemm = Gemm::new(m, n, k).batch(batch).layouts(a, b, c).alpha(op.alpha).beta(op.beta).tf32(op.tf32);
        let bytes = self.shared.blas_workspace_bytes;
        let workspace = Some((call.workspace(bytes)?.address(), bytes));

        for repeat in 0..repeats {
            let at = |x: &Tensor| x.memory.advance(repeat * x.steps::<4>()[1 - batch_axis] * x.dtype.size()).address();
            let matrices = [(at(&op.a), input), (at(&op.b), input), (at(&op.c), output)];
            // SAFETY: the caller vouches for the tensors, and the workspace is this op's own.
            let queued = self.queue.blas.with(self.raw(), |blas| unsafe { blas.gemm_raw(&gemm, matrices, workspace) });
            // Once a part of c has changed, it is too late to decline.
            if repeat > 0 {
                queued?;
            } else if optional(queued)?.is_none() {
                return Ok(Outcome::Declined);
            }
        }
        call.note_route(super::LIBRARIES[0]);
        Ok(Outcome::Done)
    }
}

fn layout(tensor: &Tensor, batch_axis: usize) -> Option<Layout> {
    let matrix = tensor.matrix()?;
    let layout =
        if matrix.transposed { Layout::column_major(matrix.leading) } else { Layout::row_major(matrix.leading) };
    Some(layout.batch_stride(tensor.steps::<4>()[batch_axis]))
}
