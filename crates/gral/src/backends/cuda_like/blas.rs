//! Matrix products through cuBLAS or rocBLAS.

use super::blas_api::{Gemm, Layout};
use super::stream::VendorStream;
use crate::Result;
use crate::backend::{Blas, Call, GemmOp, Outcome, Tensor};
use crate::backends::cuda_like::{float_type, optional};
use crate::backends::gpu::gemm::finish::around_library;

// SAFETY: the library touches only the elements of the three matrices, and the workspace.
unsafe impl Blas for VendorStream {
    unsafe fn gemm(&self, op: &GemmOp, call: &Call<'_>) -> Result<Outcome> {
        if !op.a.dtype.is_float() || optional(self.queue.open_blas())?.is_none() {
            return Ok(Outcome::Declined);
        }
        // SAFETY: passed on to the caller, and each plain product is a part of the op.
        unsafe { around_library(&self.shared.kernels.queue(call), op, &|plain| self.plain_gemm(plain, call)) }
    }
}

impl VendorStream {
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
