use crate::error::Result;
use crate::info::query;
use crate::{Platform, sys};

/// An OpenCL device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) sys::cl_device_id);

// SAFETY: a device is an immutable name that any thread may use.
unsafe impl Send for Device {}
// SAFETY: as for `Send`.
unsafe impl Sync for Device {}

/// What sort of hardware a device is. The order is that of [`Device::all`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// Another accelerator.
    Accelerator,
    /// The host's processor.
    Cpu,
    /// A device that does not run OpenCL C.
    Custom,
}

impl Device {
    /// The devices of every platform: discrete GPUs first, then integrated ones, then the other kinds.
    ///
    /// A platform that fails hides no other's devices. Its error is returned only if there are none.
    pub fn all() -> Result<Vec<Self>> {
        let mut devices = Vec::new();
        let mut failure = None;
        for platform in Platform::all()? {
            match platform.devices() {
                Ok(found) => devices.extend(found),
                Err(error) => failure = Some(error),
            }
        }
        devices.sort_by_cached_key(|device| {
            (device.kind().unwrap_or(DeviceKind::Custom), device.shares_host_memory().unwrap_or(false))
        });
        failure.filter(|_| devices.is_empty()).map_or(Ok(devices), Err)
    }

    /// The platform that it belongs to.
    pub fn platform(&self) -> Result<Platform> {
        // SAFETY: the device is alive, and the answer is a pointer.
        unsafe { query!(clGetDeviceInfo(self.0, sys::CL_DEVICE_PLATFORM)).value() }.map(Platform)
    }

    /// What sort of hardware it is.
    pub fn kind(&self) -> Result<DeviceKind> {
        let bits = self.number::<u64>(sys::CL_DEVICE_TYPE)?;
        // A simulator claims to be every kind at once. It runs on the host, so that is asked first.
        let kinds = [
            (sys::CL_DEVICE_TYPE_CPU, DeviceKind::Cpu),
            (sys::CL_DEVICE_TYPE_GPU, DeviceKind::Gpu),
            (sys::CL_DEVICE_TYPE_ACCELERATOR, DeviceKind::Accelerator),
        ];
        Ok(kinds.into_iter().find(|&(bit, _)| bits & u64::from(bit) != 0).map_or(DeviceKind::Custom, |(_, kind)| kind))
    }

    /// Its name.
    pub fn name(&self) -> Result<String> {
        self.text(sys::CL_DEVICE_NAME)
    }

    /// Who makes it.
    pub fn vendor(&self) -> Result<String> {
        self.text(sys::CL_DEVICE_VENDOR)
    }

    /// The major and minor version of OpenCL that it implements, or zeros if it does not say.
    pub fn opencl_version(&self) -> Result<(u32, u32)> {
        let text = self.text(sys::CL_DEVICE_VERSION)?;
        let mut numbers = text.split([' ', '.']).skip(1).map(|number| number.parse().unwrap_or(0));
        Ok((numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)))
    }

    /// The version of its driver, in the vendor's own form.
    pub fn driver_version(&self) -> Result<String> {
        self.text(sys::CL_DRIVER_VERSION)
    }

    /// Whether it has an extension, such as `cl_khr_fp16`.
    pub fn has_extension(&self, name: &str) -> Result<bool> {
        Ok(self.text(sys::CL_DEVICE_EXTENSIONS)?.split_whitespace().any(|extension| extension == name))
    }

    /// The bytes of its memory.
    pub fn total_memory(&self) -> Result<u64> {
        self.number(sys::CL_DEVICE_GLOBAL_MEM_SIZE)
    }

    /// The most bytes that one buffer is promised to hold.
    pub fn max_allocation(&self) -> Result<u64> {
        self.number(sys::CL_DEVICE_MAX_MEM_ALLOC_SIZE)
    }

    /// The bytes of local memory that a work-group can have.
    pub fn local_memory(&self) -> Result<u64> {
        self.number(sys::CL_DEVICE_LOCAL_MEM_SIZE)
    }

    /// The number of its cores or multiprocessors.
    pub fn compute_units(&self) -> Result<u32> {
        self.number(sys::CL_DEVICE_MAX_COMPUTE_UNITS)
    }

    /// The most work-items in a group. A kernel's own [limit](crate::Kernel::max_group_size) may be lower.
    pub fn max_group_size(&self) -> Result<usize> {
        self.number(sys::CL_DEVICE_MAX_WORK_GROUP_SIZE)
    }

    /// The most work-items in a group along each axis.
    pub fn max_group_shape(&self) -> Result<[usize; 3]> {
        // SAFETY: the device is alive, and the answer is integers.
        let sizes: Vec<usize> = unsafe { query!(clGetDeviceInfo(self.0, sys::CL_DEVICE_MAX_WORK_ITEM_SIZES)).list() }?;
        Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1)))
    }

    /// Whether its memory is the host's.
    pub fn shares_host_memory(&self) -> Result<bool> {
        Ok(self.number::<u32>(sys::CL_DEVICE_HOST_UNIFIED_MEMORY)? != 0)
    }

    /// Whether it can allocate [`SharedMemory`](crate::SharedMemory).
    pub fn has_shared_virtual_memory(&self) -> Result<bool> {
        if self.opencl_version()? < (2, 0) {
            return Ok(false);
        }
        let capabilities = self.number::<u64>(sys::CL_DEVICE_SVM_CAPABILITIES)?;
        Ok(capabilities & u64::from(sys::CL_DEVICE_SVM_COARSE_GRAIN_BUFFER) != 0)
    }

    /// Whether its compiler takes `-cl-fp32-correctly-rounded-divide-sqrt`.
    pub fn can_divide_exactly(&self) -> Result<bool> {
        let capabilities = self.number::<u64>(sys::CL_DEVICE_SINGLE_FP_CONFIG)?;
        Ok(capabilities & u64::from(sys::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
    }

    /// Whether it is an NVIDIA card whose inline PTX has `dp4a`, the dot product of four bytes.
    fn has_dp4a(&self) -> Result<bool> {
        if !self.has_extension("cl_nv_device_attribute_query")? {
            return Ok(false);
        }
        let major: u32 = self.number(sys::CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)?;
        Ok((major, self.number::<u32>(sys::CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV)?) >= (6, 1))
    }

    /// The options that gral's kernels are compiled with, which tell their prelude what the device has.
    #[doc(hidden)]
    pub fn kernel_options(&self) -> Result<String> {
        let extensions = self.text(sys::CL_DEVICE_EXTENSIONS)?;
        let has = |name| extensions.split_whitespace().any(|extension| extension == name);
        // The functions of these extensions need OpenCL C 3.0. NVIDIA's cards get the same from inline PTX.
        // PoCL makes each shuffle of barriers, and then takes minutes to compile one reduction.
        let is_modern =
            self.opencl_version()? >= (3, 0) && !has("cl_nv_device_attribute_query") && !self.platform()?.is_pocl()?;
        let has_dot = is_modern && has("cl_khr_integer_dot_product");
        let has_subgroups =
            is_modern && has("cl_khr_subgroup_shuffle") && (has("cl_khr_subgroups") || has("cl_intel_subgroups"));
        let language =
            if has_dot || has_subgroups { "-cl-std=CL3.0 -cl-uniform-work-group-size" } else { "-cl-std=CL1.2" };
        let flags = [
            // Unless asked, a compiler may be 2.5 ulp off in a division, where CUDA and the CPU are exact.
            (self.can_divide_exactly()?, " -cl-fp32-correctly-rounded-divide-sqrt"),
            (self.has_dp4a()?, " -DGRAL_HAS_DP4A=1"),
            (has_dot, " -DGRAL_HAS_INTEGER_DOT=1"),
            (has_subgroups, " -DGRAL_HAS_SUBGROUPS=1"),
        ];
        let flags: String = flags.into_iter().filter_map(|(applies, flag)| applies.then_some(flag)).collect();
        Ok(format!("{language} -w{flags}"))
    }

    /// Names the device and its compiler. A [binary](crate::Program::binary) loads wherever this is the same.
    #[doc(hidden)]
    pub fn binary_identity(&self) -> Result<String> {
        let platform = self.platform()?;
        let device_version = self.text(sys::CL_DEVICE_VERSION)?;
        Ok([platform.name()?, platform.version()?, self.name()?, device_version, self.driver_version()?].join("\n"))
    }

    /// Any numeric property, by its name in [`sys`]. `T` is the integer of the size that the specification gives.
    pub fn number<T: bytemuck::Pod>(&self, name: sys::cl_device_info) -> Result<T> {
        // SAFETY: the device is alive, and any bits are a `T`.
        unsafe { query!(clGetDeviceInfo(self.0, name)).value() }
    }

    /// Any textual property, by its name in [`sys`].
    pub fn text(&self, name: sys::cl_device_info) -> Result<String> {
        // SAFETY: the device is alive.
        unsafe { query!(clGetDeviceInfo(self.0, name)) }.text()
    }

    /// Wraps a raw handle.
    ///
    /// # Safety
    ///
    /// `raw` is a device. If it is a sub-device, it outlives every use of the result.
    pub unsafe fn from_raw(raw: sys::cl_device_id) -> Self {
        Self(raw)
    }

    /// The raw handle.
    pub fn as_raw(&self) -> sys::cl_device_id {
        self.0
    }
}
