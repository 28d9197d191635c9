//! f32 products by CLBlast. It has no mixed or bf16 product, and its f16 one sums in f16.

use std::sync::atomic::Ordering::Relaxed;

use gral_clblast::{ErrorKind, Gemm, Matrix};
use gral_opencl as cl;

use super::memory::buffer_of;
use super::stream::OpenClStream;
use crate::backend::{Blas, Call, GemmOp, Outcome, Tensor};
use crate::backends::gpu::gemm::finish::around_library;
use crate::{DType, Result};

fn matrices<'a>(buffer: &'a cl::Buffer, tensor: &Tensor) -> Option<Matrix<'a>> {
    let (layout, [inner_step, _, _]) = (tensor.matrix()?, tensor.steps());
    let offset = tensor.memory.offset / size_of::<f32>();
    Some(Matrix::new(buffer, layout.leading).transposed(layout.transposed).offset(offset).batch_stride(inner_step))
}

// SAFETY: CLBlast touches only the matrices' elements, and temporary buffers of its own.
unsafe impl Blas for OpenClStream {
    unsafe fn gemm(&self, op: &GemmOp, call: &Call<'_>) -> Result<Outcome> {
        if op.a.dtype != DType::F32 {
            return Ok(Outcome::Declined);
        }
        // SAFETY: passed on to the caller, and the plain product has the op's matrices.
        unsafe { around_library(&self.kernels.queue(call), op, &|plain| self.plain_gemm(plain, call)) }
    }
}

impl OpenClStream {
    /// # Safety
    ///
    /// As for [`Blas::gemm`], and the op is of f32 and has no epilogue.
    unsafe fn plain_gemm(&self, op: &GemmOp, call: &Call<'_>) -> Result<Outcome> {
        let ([outer, inner, m, k], [n]) = (op.a.dims(), op.b.dims());
        // CLBlast has one batch axis. The portable kernel takes both in one launch.
        if outer != 1 || self.beyond_clblast.load(Relaxed) || gral_clblast::load().is_err() {
            return Ok(Outcome::Declined);
        }
        // SAFETY: the caller vouches for the memory.
        let [a, b, c] = [op.a, op.b, op.c].map(|tensor| unsafe { buffer_of(&self.queue, tensor.memory) });
        let (a, b, c) = (a?, b?, c?);
        let (Some(a), Some(b), Some(c)) = (matrices(&a, &op.a), matrices(&b, &op.b), matrices(&c, &op.c)) else {
            return Ok(Outcome::Declined);
        };
        match Gemm::new(m, n, k).alpha(op.alpha).beta(op.beta).batch(inner).run(&self.queue, a, b, c) {
            Ok(()) => {
                call.note_route("CLBlast");
                Ok(Outcome::Done)
            }
            // CLBlast finds that a product is beyond it, or beyond the device, before it writes to `c`.
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Unavailable) => {
                self.beyond_clblast.fetch_or(error.vendor_code().is_some(), Relaxed);
                Ok(Outcome::Declined)
            }
            Err(error) => Err(error.into()),
        }
    }
}
