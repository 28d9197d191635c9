//! Which builds of NVIDIA's libraries the driver can run: those for its own CUDA or an older one. A machine often has
//! both, as when a package brought CUDA 13's to a driver of CUDA 12.

use std::path::Path;

use crate::driver::{CUresult, cuDriverGetVersion};

/// The newest CUDA whose libraries are looked for.
const NEWEST: u32 = 13;

/// Whether the driver can run a library whose major version of CUDA `built_for` finds. That is called only on an older
/// driver. With no driver, or no answer, any library will do.
pub fn driver_runs(built_for: impl FnOnce() -> Option<u32>) -> bool {
    let mut version = 0;
    // SAFETY: the call only stores an integer, and needs no `cuInit`.
    let answered = unsafe { cuDriverGetVersion(&mut version) }.is_ok_and(|status| status == CUresult::CUDA_SUCCESS);
    let driver = version as u32 / 1000;
    !answered || driver >= NEWEST || built_for().is_none_or(|library| library <= driver)
}

/// As [`driver_runs`], for a file with CUDA's version in its name, or a link to one: `libcublas.so.13`,
/// `cublas64_13.dll` or `nvrtc64_130_0.dll`.
pub fn driver_runs_named(path: &Path) -> bool {
    let version = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        name.split_once(".so.").or(name.split_once("64_"))?.1.get(..2)?.parse().ok()
    };
    // A bare name is the system's to find, and is no file of the working directory.
    driver_runs(|| version(path).or_else(|| version(&path.canonicalize().ok().filter(|_| path.is_absolute())?)))
}
