//! Products with a bias and GELU, and products of FP8, through hipBLASLt.

use std::ptr::null_mut;

use gral_common::lt::Arguments;
pub use gral_common::lt::{Epilogue, Factors};
use gral_hip::{FloatType, Stream};

use crate::sys::lt::{
    self as sys, hipDataType, hipblasComputeType_t, hipblasLtEpilogue_t, hipblasLtMatmulDescAttributes_t as Attribute,
    hipblasLtMatmulMatrixScale_t, hipblasLtMatmulPreferenceAttributes_t as Preference, hipblasOperation_t,
    hipblasStatus_t as Status,
};
use crate::{Error, ErrorKind, Gemm, Result};

/// The architectures whose matrix cores take OCP's FP8. Those of gfx942 take a format with another bias.
const WITH_FP8: [&str; 3] = ["gfx950", "gfx1200", "gfx1201"];

/// Calls hipBLASLt, and turns a missing symbol or a bad status into an [`Error`].
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

fn check(function: &str, status: Result<Status, crate::sys::LoadError>) -> Result<()> {
    let status = status?;
    let kind = match status {
        Status::HIPBLAS_STATUS_SUCCESS => return Ok(()),
        Status::HIPBLAS_STATUS_NOT_INITIALIZED => ErrorKind::Unavailable,
        Status::HIPBLAS_STATUS_ALLOC_FAILED => ErrorKind::OutOfMemory,
        Status::HIPBLAS_STATUS_INVALID_VALUE => ErrorKind::InvalidArgument,
        Status::HIPBLAS_STATUS_NOT_SUPPORTED | Status::HIPBLAS_STATUS_ARCH_MISMATCH => ErrorKind::Unsupported,
        _ => ErrorKind::Other,
    };
    Err(Error::new(kind, format!("{function} failed with status {}", status.0)).with_vendor_code(status.0))
}

/// A hipBLASLt handle that queues its work on one stream.
///
/// Its kernels use memory inside it, so graphs that hold its work must not run beside each other, or beside its stream.
#[derive(Debug)]
pub struct LtHandle {
    handle: sys::hipblasLtHandle_t,
    stream: Stream,
    has_fp8: bool,
}

// SAFETY: hipBLASLt lets any one thread use a handle, and every product takes `&mut self`.
unsafe impl Send for LtHandle {}
// SAFETY: as above.
unsafe impl Sync for LtHandle {}

gral_common::lt_methods!(gral_hip);
gral_common::lt_multiply! {
    library: "hipBLASLt",
    product: [hipblasLtMatmulDescCreate, hipblasLtMatmulDescDestroy],
    preference: [hipblasLtMatmulPreferenceCreate, hipblasLtMatmulPreferenceDestroy],
    layout: [hipblasLtMatrixLayoutCreate, hipblasLtMatrixLayoutDestroy],
    heuristic: hipblasLtMatmulAlgoGetHeuristic,
    matmul: hipblasLtMatmul,
    compute: [hipblasComputeType_t::HIPBLAS_COMPUTE_32F, hipblasComputeType_t::HIPBLAS_COMPUTE_32F_FAST_TF32],
    fp8: hipDataType::HIP_R_8F_E4M3,
}

impl LtHandle {
    /// Makes a handle. It waits for other threads' captures to end, and fails inside one. It is `Unavailable` without
    /// rocBLAS too, and `Unsupported` where the library has no kernels for the device.
    pub fn new(stream: &Stream) -> Result<Self> {
        crate::sys::LIBRARY.load()?;
        let architecture = stream.context().device().properties()?.architecture;
        crate::support::check_lt_support(&architecture)?;
        let mut handle = null_mut();
        // SAFETY: the device is current, and the call only stores a handle.
        gral_hip::outside_captures("hipBLASLt", stream, || unsafe { call!(hipblasLtCreate(&mut handle)) })?;
        Ok(Self { handle, stream: stream.clone(), has_fp8: WITH_FP8.contains(&&*architecture) })
    }

    /// The version of hipBLASLt, as major, minor and patch.
    pub fn version(&self) -> Result<(u32, u32, u32)> {
        let mut number = 0;
        // SAFETY: the handle is alive, and the call only stores an integer.
        unsafe { call!(hipblasLtGetVersion(self.handle, &mut number)) }?;
        let number = number as u32;
        Ok((number / 100_000, number / 100 % 1000, number % 100))
    }

    /// Queues a product of the matrices a, b and c at raw `addresses`, by the first algorithm of hipBLASLt's heuristics.
    ///
    /// # Safety
    ///
    /// As for [`Handle::gemm_raw`](crate::Handle::gemm_raw), for the bias and the scales too.
    pub unsafe fn gemm_raw(
        &mut self,
        gemm: &Gemm,
        addresses: [u64; 3],
        factors: Factors,
        output: FloatType,
        epilogue: Epilogue<u64>,
        workspace: Option<(u64, usize)>,
    ) -> Result<()> {
        let Some(arguments) = Arguments::new(gemm, addresses, factors, output, epilogue)? else { return Ok(()) };
        if arguments.scales.is_some() && !self.has_fp8 {
            return Err(Error::new(ErrorKind::Unsupported, "gemm: this device has no products of OCP's FP8"));
        }
        // SAFETY: passed on to the caller.
        unsafe { self.multiply(&arguments, workspace.unwrap_or_default()) }
    }
}

impl Drop for LtHandle {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and the handle's memory is freed after the work that uses it.
        let _ = self.stream.context().with_current(|| unsafe { call!(hipblasLtDestroy(self.handle)) });
    }
}

/// Where hipBLASLt has no kernel, it gives any of several statuses.
fn lacking(error: Error) -> Error {
    if error.kind() == ErrorKind::OutOfMemory { error } else { Error::new(ErrorKind::Unsupported, error.to_string()) }
}

fn data_type(float: FloatType) -> Result<hipDataType> {
    match float {
        FloatType::F32 => Ok(hipDataType::HIP_R_32F),
        FloatType::F16 => Ok(hipDataType::HIP_R_16F),
        FloatType::BF16 => Ok(hipDataType::HIP_R_16BF),
        other => Err(Error::new(ErrorKind::Unsupported, format!("gemm: hipBLASLt has no {other:?}"))),
    }
}

/// The descriptor must be alive, and `value` of the attribute's type.
unsafe fn set<T>(product: sys::hipblasLtMatmulDesc_t, attribute: Attribute, value: T) -> Result<()> {
    // SAFETY: by the caller's word. The value is copied.
    unsafe { call!(hipblasLtMatmulDescSetAttribute(product, attribute, (&raw const value).cast(), size_of::<T>())) }
}

/// The descriptor must be alive.
unsafe fn describe(product: sys::hipblasLtMatmulDesc_t, arguments: &Arguments) -> Result<()> {
    let [a, b, c] = arguments.blas.operands;
    let operation =
        |transposed| if transposed { hipblasOperation_t::HIPBLAS_OP_T } else { hipblasOperation_t::HIPBLAS_OP_N };
    let epilogue = match (arguments.bias.is_some(), arguments.gelu_tanh) {
        (false, false) => hipblasLtEpilogue_t::HIPBLASLT_EPILOGUE_DEFAULT,
        (true, false) => hipblasLtEpilogue_t::HIPBLASLT_EPILOGUE_BIAS,
        (false, true) => hipblasLtEpilogue_t::HIPBLASLT_EPILOGUE_GELU,
        (true, true) => hipblasLtEpilogue_t::HIPBLASLT_EPILOGUE_GELU_BIAS,
    };
    // SAFETY: by the caller's word, and each value has its attribute's type.
    unsafe {
        set(product, Attribute::HIPBLASLT_MATMUL_DESC_TRANSA, operation(a.transposed))?;
        set(product, Attribute::HIPBLASLT_MATMUL_DESC_TRANSB, operation(b.transposed))?;
        set(product, Attribute::HIPBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
        if let Some(bias) = arguments.bias {
            set(product, Attribute::HIPBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            set(product, Attribute::HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, data_type(c.float)?)?;
        }
        let Some(([of_a, of_b], are_vectors)) = arguments.scales else { return Ok(()) };
        set(product, Attribute::HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER, of_a)?;
        set(product, Attribute::HIPBLASLT_MATMUL_DESC_B_SCALE_POINTER, of_b)?;
        if are_vectors {
            let mode = hipblasLtMatmulMatrixScale_t::HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
            set(product, Attribute::HIPBLASLT_MATMUL_DESC_A_SCALE_MODE, mode)?;
            set(product, Attribute::HIPBLASLT_MATMUL_DESC_B_SCALE_MODE, mode)?;
        }
        Ok(())
    }
}

/// The descriptor must be alive.
unsafe fn prefer(preference: sys::hipblasLtMatmulPreference_t, workspace_bytes: usize) -> Result<()> {
    let (limit, bytes) = (Preference::HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes as u64);
    // SAFETY: by the caller's word. The value has its attribute's size, and is copied.
    unsafe {
        call!(hipblasLtMatmulPreferenceSetAttribute(preference, limit, (&raw const bytes).cast(), size_of::<u64>()))
    }
}

/// No algorithm of hipBLASLt is known to round twice.
fn accept(_: &sys::hipblasLtMatmulHeuristicResult_t, _: &Arguments) -> Result<()> {
    Ok(())
}
