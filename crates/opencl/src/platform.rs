use std::env;
use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};

use crate::error::{Result, call, check};
use crate::info::{handles, query};
use crate::{Device, sys};

/// Drivers start up when they are first asked what they have. While PoCL does, it tells other threads that it has no
/// device, so one thread asks at a time.
static DISCOVERY: Mutex<()> = Mutex::new(());

/// One vendor's implementation of OpenCL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Platform(pub(crate) sys::cl_platform_id);

// SAFETY: a platform is an immutable name that any thread may use.
unsafe impl Send for Platform {}
// SAFETY: as for `Send`.
unsafe impl Sync for Platform {}

impl Platform {
    /// Every platform of this machine, which may be none.
    ///
    /// Containers often have NVIDIA's driver without the `.icd` file that registers it. It is listed all the same,
    /// unless `OCL_ICD_VENDORS` or `OCL_ICD_FILENAMES` picks the drivers. `GRAL_LIBNVIDIA_OPENCL` gives its path.
    pub fn all() -> Result<Vec<Self>> {
        let _discovery = DISCOVERY.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: `handles` passes room for as many as it asks for.
        let registered = handles(|room, list, count| unsafe { call!(clGetPlatformIDs(room, list, count)) });
        let mut platforms: Vec<Self> = match registered {
            Err(error) if error.vendor_code() == Some(sys::CL_PLATFORM_NOT_FOUND_KHR) => Vec::new(),
            other => other?.into_iter().map(Self).collect(),
        };
        let is_set = |name| env::var_os(name).is_some();
        if is_set("GRAL_LIBNVIDIA_OPENCL") || !(is_set("OCL_ICD_VENDORS") || is_set("OCL_ICD_FILENAMES")) {
            for platform in nvidia_platforms().unwrap_or_default() {
                if platform
                    .name()
                    .is_ok_and(|name| platforms.iter().all(|known| known.name().ok() != Some(name.clone())))
                {
                    platforms.push(platform);
                }
            }
        }
        Ok(platforms)
    }

    /// The platform's devices of every kind, which may be none.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let _discovery = DISCOVERY.lock().unwrap_or_else(PoisonError::into_inner);
        let kinds = sys::CL_DEVICE_TYPE_ALL.into();
        // SAFETY: `handles` passes room for as many as it asks for.
        match handles(|room, list, count| unsafe { call!(clGetDeviceIDs(self.0, kinds, room, list, count)) }) {
            Err(error) if error.vendor_code() == Some(sys::CL_DEVICE_NOT_FOUND) => Ok(Vec::new()),
            other => Ok(other?.into_iter().map(Device).collect()),
        }
    }

    /// Its name, such as `NVIDIA CUDA`.
    pub fn name(&self) -> Result<String> {
        self.text(sys::CL_PLATFORM_NAME)
    }

    /// Whether the driver is PoCL.
    #[doc(hidden)]
    pub fn is_pocl(&self) -> Result<bool> {
        Ok(self.name()? == "Portable Computing Language")
    }

    /// Who makes it.
    pub fn vendor(&self) -> Result<String> {
        self.text(sys::CL_PLATFORM_VENDOR)
    }

    /// `OpenCL`, the version that it implements, and whatever the vendor adds.
    pub fn version(&self) -> Result<String> {
        self.text(sys::CL_PLATFORM_VERSION)
    }

    /// The raw handle.
    pub fn as_raw(&self) -> sys::cl_platform_id {
        self.0
    }

    fn text(&self, name: sys::cl_platform_info) -> Result<String> {
        // SAFETY: a platform lives as long as the process.
        unsafe { query!(clGetPlatformInfo(self.0, name)) }.text()
    }
}

/// Asks NVIDIA's driver for its platforms as an ICD loader would. Each object of a driver carries the driver's
/// function table, so the loader forwards calls on them whether it has seen the driver or not.
fn nvidia_platforms() -> Option<Vec<Platform>> {
    type LookUp = unsafe extern "C" fn(*const std::ffi::c_char) -> *mut c_void;
    let look_up = sys::NVIDIA_DRIVER.symbol("clGetExtensionFunctionAddress").ok()?;
    // SAFETY: every installable driver exports these two functions, the second with its header's signature.
    let list_platforms = unsafe {
        let look_up = std::mem::transmute::<*mut c_void, LookUp>(look_up.as_ptr());
        std::mem::transmute::<*mut c_void, sys::clIcdGetPlatformIDsKHR_fn>(look_up(c"clIcdGetPlatformIDsKHR".as_ptr()))?
    };
    // SAFETY: `handles` passes room for as many as it asks for.
    let found =
        handles(|room, list, count| check("clIcdGetPlatformIDsKHR", unsafe { list_platforms(room, list, count) }));
    Some(found.ok()?.into_iter().map(Platform).collect())
}
