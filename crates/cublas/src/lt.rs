//! Products with a bias and GELU, and products of FP8, through cuBLASLt.

use std::ptr::null_mut;

use gral_common::lt::{ALIGNMENT, Arguments};
pub use gral_common::lt::{Epilogue, Factors};
use gral_cuda::{FloatType, Stream};

use crate::sys::lt::{
    self as sys, cublasComputeType_t, cublasLtEpilogue_t, cublasLtMatmulDescAttributes_t as Attribute,
    cublasLtMatmulMatrixScale_t, cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtReductionScheme_t,
    cublasOperation_t, cudaDataType,
};
use crate::{Error, ErrorKind, Gemm, Result};

/// Calls cuBLASLt, whose statuses are cuBLAS's.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let status = sys::$function($($argument),*).map(|status| crate::sys::cublasStatus_t(status.0));
        crate::error::check(stringify!($function), status)
    }};
}

/// A cuBLASLt handle that queues its work on one stream.
#[derive(Debug)]
pub struct LtHandle {
    handle: sys::cublasLtHandle_t,
    stream: Stream,
}

// SAFETY: cuBLASLt lets any thread use a handle.
unsafe impl Send for LtHandle {}
// SAFETY: as above.
unsafe impl Sync for LtHandle {}

gral_common::lt_methods!(gral_cuda);
gral_common::lt_multiply! {
    library: "cuBLASLt",
    product: [cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy],
    preference: [cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy],
    layout: [cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy],
    heuristic: cublasLtMatmulAlgoGetHeuristic,
    matmul: cublasLtMatmul,
    compute: [cublasComputeType_t::CUBLAS_COMPUTE_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32],
    fp8: cudaDataType::CUDA_R_8F_E4M3,
}

impl LtHandle {
    /// Makes a handle. It is `Unavailable` without cuBLAS too.
    pub fn new(stream: &Stream) -> Result<Self> {
        crate::sys::LIBRARY.load()?;
        let mut handle = null_mut();
        // SAFETY: the context is current, and the call only stores a handle.
        stream.with_current(|| unsafe { call!(cublasLtCreate(&mut handle)) })?;
        Ok(Self { handle, stream: stream.clone() })
    }

    /// The version of cuBLASLt, as major, minor and patch.
    pub fn version(&self) -> Result<(u32, u32, u32)> {
        // SAFETY: the call takes no pointer.
        let number = unsafe { sys::cublasLtGetVersion() }? as u32;
        Ok((number / 10_000, number / 100 % 100, number % 100))
    }

    /// Queues a product of the matrices a, b and c at raw `addresses`, by the first algorithm of cuBLASLt's heuristics
    /// that adds in f32 and in a fixed order, FP8's short sums too. It is `Unsupported` if that splits a sum into 16 bits,
    /// which would be rounded twice.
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
        // SAFETY: passed on to the caller.
        unsafe { self.multiply(&arguments, workspace.unwrap_or_default()) }
    }
}

impl Drop for LtHandle {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and the call waits for the device.
        let _ = self.stream.context().with_current(|| unsafe { call!(cublasLtDestroy(self.handle)) });
    }
}

/// cuBLASLt calls an attribute that is newer than it invalid, and some mixes of types too.
fn lacking(error: Error) -> Error {
    if error.kind() == ErrorKind::InvalidArgument {
        Error::new(ErrorKind::Unsupported, error.to_string())
    } else {
        error
    }
}

fn data_type(float: FloatType) -> Result<cudaDataType> {
    match float {
        FloatType::F32 => Ok(cudaDataType::CUDA_R_32F),
        FloatType::F16 => Ok(cudaDataType::CUDA_R_16F),
        FloatType::BF16 => Ok(cudaDataType::CUDA_R_16BF),
        other => Err(Error::new(ErrorKind::Unsupported, format!("gemm: cuBLASLt has no {other:?}"))),
    }
}

/// The descriptor must be alive, and `value` of the attribute's type.
unsafe fn set<T>(product: sys::cublasLtMatmulDesc_t, attribute: Attribute, value: T) -> Result<()> {
    // SAFETY: by the caller's word. The value is copied.
    unsafe { call!(cublasLtMatmulDescSetAttribute(product, attribute, (&raw const value).cast(), size_of::<T>())) }
}

/// The descriptor must be alive.
unsafe fn describe(product: sys::cublasLtMatmulDesc_t, arguments: &Arguments) -> Result<()> {
    let [a, b, c] = arguments.blas.operands;
    let operation =
        |transposed| if transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N };
    let epilogue = match (arguments.bias.is_some(), arguments.gelu_tanh) {
        (false, false) => cublasLtEpilogue_t::CUBLASLT_EPILOGUE_DEFAULT,
        (true, false) => cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS,
        (false, true) => cublasLtEpilogue_t::CUBLASLT_EPILOGUE_GELU,
        (true, true) => cublasLtEpilogue_t::CUBLASLT_EPILOGUE_GELU_BIAS,
    };
    // SAFETY: by the caller's word, and each value has its attribute's type.
    unsafe {
        set(product, Attribute::CUBLASLT_MATMUL_DESC_TRANSA, operation(a.transposed))?;
        set(product, Attribute::CUBLASLT_MATMUL_DESC_TRANSB, operation(b.transposed))?;
        set(product, Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
        if let Some(bias) = arguments.bias {
            set(product, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            // Under FP8 and an f32 output it would be taken for bf16.
            set(product, Attribute::CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, data_type(c.float)?)?;
        }
        let Some(([of_a, of_b], are_vectors)) = arguments.scales else { return Ok(()) };
        set(product, Attribute::CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, of_a)?;
        set(product, Attribute::CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, of_b)?;
        if are_vectors {
            let mode = cublasLtMatmulMatrixScale_t::CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
            set(product, Attribute::CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode)?;
            set(product, Attribute::CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode)?;
        }
        set(product, Attribute::CUBLASLT_MATMUL_DESC_FAST_ACCUM, 0i8)
    }
}

/// The descriptor must be alive.
unsafe fn prefer(preference: sys::cublasLtMatmulPreference_t, workspace_bytes: usize) -> Result<()> {
    // SAFETY: by the caller's word. Each value has its attribute's size, and is copied.
    let set = |attribute, value: &[u8]| unsafe {
        call!(cublasLtMatmulPreferenceSetAttribute(preference, attribute, value.as_ptr().cast(), value.len()))
    };
    set(Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &(workspace_bytes as u64).to_ne_bytes())?;
    let scheme = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    set(Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &scheme.0.to_ne_bytes())?;
    let alignments = [
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    ];
    alignments.into_iter().try_for_each(|attribute| set(attribute, &ALIGNMENT.to_ne_bytes()))
}

/// The kernel that adds up a split sum rounds it to the output's type before it adds the bias. Asking the heuristics for no
/// split is no cure: where all their best algorithms have one, they then give one that takes ten times as long.
fn accept(found: &sys::cublasLtMatmulHeuristicResult_t, arguments: &Arguments) -> Result<()> {
    if arguments.blas.operands[2].float == FloatType::F32 {
        return Ok(());
    }
    let attribute = sys::cublasLtMatmulAlgoConfigAttributes_t::CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME;
    let (mut scheme, mut written) = (0u32, 0);
    let (value, bytes) = ((&raw mut scheme).cast(), size_of::<u32>());
    // SAFETY: the call writes only the attribute, which is a `u32`, and its size.
    unsafe { call!(cublasLtMatmulAlgoConfigGetAttribute(&found.algo, attribute, value, bytes, &mut written))? };
    if cublasLtReductionScheme_t(scheme as _) != cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_NONE {
        return Err(Error::new(ErrorKind::Unsupported, "gemm: cuBLASLt would split this sum, and round it twice"));
    }
    Ok(())
}
