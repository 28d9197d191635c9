//! Loads gral's PTX, and launches its kernels.

use std::io;

use gral_cuda::sys::{
    CUfunction_attribute as Attribute, CUtensorMapDataType, CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use gral_cuda::{Context, Tiling};
use gral_kernels::shared::TensorMap;
use parking_lot::Mutex;

use super::stream::VendorStream;
use crate::backend::{Stream, Tensor};
use crate::backends::cuda_like::{own, with_parameters};
use crate::backends::gpu::{Arg, Function, Launch, Limits, LoadedModule, Loader};
use crate::{Error, ErrorKind, Result};

/// Turns dependent launch off if it is `0`, so that a profiler sees each kernel's own time.
const DEPENDENT_LAUNCH_VARIABLE: &str = "GRAL_CUDA_DEPENDENT_LAUNCH";

#[derive(Clone)]
pub(super) struct PtxLoader {
    context: Context,
    limits: Limits,
    dependent_launch: bool,
}

impl PtxLoader {
    pub fn new(context: &Context, limits: Limits, driver: (u32, u32)) -> Self {
        let wanted = std::env::var_os(DEPENDENT_LAUNCH_VARIABLE).is_none_or(|value| value != "0");
        // Graphs cannot hold a dependent launch before CUDA 12.3.
        let dependent_launch = wanted && limits.is_cuda_from(90) && driver >= (12, 3);
        Self { context: context.clone(), limits, dependent_launch }
    }
}

impl Loader for PtxLoader {
    fn load(&self, module: &'static gral_kernels::Module) -> Result<Box<dyn LoadedModule>> {
        let ptx = gral_kernels::ptx::load(module, self.limits.architecture).map_err(|error| {
            let too_old = error.kind() == io::ErrorKind::Unsupported;
            Error::new(if too_old { ErrorKind::Unsupported } else { ErrorKind::Compile }, error.to_string())
        })?;
        self.load_text(&ptx).map_err(|error| error.during(format_args!("loading {}", module.name)))
    }

    fn load_text(&self, ptx: &str) -> Result<Box<dyn LoadedModule>> {
        // SAFETY: the image is text, which the driver parses.
        let module = unsafe { gral_cuda::Module::load(&self.context, ptx.as_bytes()) }?;
        Ok(Box::new(CudaModule { module, loader: self.clone() }))
    }
}

pub(super) struct CudaModule {
    pub module: gral_cuda::Module,
    pub loader: PtxLoader,
}

impl LoadedModule for CudaModule {
    fn function(&self, name: &str) -> Result<Box<dyn Function>> {
        let function = self.module.function(name)?;
        // Raising the limit costs nothing: a launch takes only the shared memory that it asks for.
        let fixed = function.attribute(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let dynamic = self.loader.limits.max_shared_bytes as i32 - fixed;
        function.set_attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)?;
        let max_group = function.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32;
        let (context, dependent_launch) = (self.loader.context.clone(), self.loader.dependent_launch);
        Ok(Box::new(CudaFunction { function, context, max_group, dependent_launch, last_residence: Mutex::default() }))
    }
}

struct CudaFunction {
    function: gral_cuda::Function,
    context: Context,
    max_group: u32,
    dependent_launch: bool,
    /// The driver's last count of resident clusters, after the group, shared memory and cluster that it was for.
    last_residence: Mutex<Option<([u32; 3], u32)>>,
}

impl Function for CudaFunction {
    fn max_group(&self) -> u32 {
        self.max_group
    }

    fn resident_clusters(&self, launch: &Launch) -> Result<u32> {
        let key = [launch.group, launch.shared_bytes, launch.cluster];
        if let Some((_, resident)) = self.last_residence.lock().filter(|&(last, _)| last == key) {
            return Ok(resident);
        }
        let shape = gral_cuda::Launch::new(launch.groups, [launch.group, 1, 1]).shared_bytes(launch.shared_bytes);
        let resident = self.function.resident_clusters(&shape.cluster([launch.cluster, 1, 1]))?;
        *self.last_residence.lock() = Some((key, resident));
        Ok(resident)
    }

    fn tensor_map(&self, tensor: &Tensor, [lines, elements]: [usize; 2]) -> Result<TensorMap> {
        let (size, dims, steps) = (tensor.dtype.size(), tensor.dims::<4>(), tensor.steps::<4>());
        let data_type = match size {
            1 => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
            2 => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            _ => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        };
        let sizes = [3, 2, 1, 0].map(|axis| if steps[axis] == 0 { 1 } else { dims[axis] as u64 });
        // The driver checks the stride of an axis of length 1 too.
        let idle = (dims[3] * size).next_multiple_of(16);
        let strides = [2, 1, 0].map(|axis| if steps[axis] == 0 { idle } else { steps[axis] * size } as u64);
        let tiling =
            Tiling::new(data_type, tensor.memory.address(), &sizes, &strides, &[elements as u32, lines as u32, 1, 1])?
                .swizzle(CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B)
                .promotion(CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
        Ok(TensorMap { words: self.context.encode_tensor_map(&tiling)?.opaque })
    }

    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch, args: &[Arg<'_>]) -> Result<()> {
        let shape = gral_cuda::Launch::new(launch.groups, [launch.group, 1, 1])
            .shared_bytes(launch.shared_bytes)
            .programmatic(launch.dependent && self.dependent_launch);
        let shape = if launch.cluster > 1 { shape.cluster([launch.cluster, 1, 1]) } else { shape };
        let stream = own::<VendorStream>(stream)?.raw();
        // SAFETY: the caller vouches for the arguments, and the device keeps its modules loaded.
        Ok(with_parameters(args, |parameters| unsafe { stream.launch_raw(&self.function, &shape, parameters) })?)
    }
}
