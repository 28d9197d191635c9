//! Whether rocBLAS has kernels for a device. Where it has none, its first product aborts the process.

use std::path::{Path, PathBuf};

use gral_hip::Device;

use crate::{Error, ErrorKind, Result, sys};

/// Fails if rocBLAS is absent, belongs to another ROCm than the runtime, or was built without the device's kernels.
pub fn check_support(device: Device) -> Result<()> {
    gral_hip::check_same_runtime(&sys::LIBRARY)?;
    let architecture = device.properties()?.architecture;
    let has_kernels = |folder: &PathBuf| {
        let name_of = |path: PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        entries(folder).map(name_of).any(|name| name.split(['_', '-', '.']).any(|part| part == architecture))
    };
    // A build that keeps them somewhere else gets the benefit of the doubt.
    let folders = kernel_folders();
    match folders.first() {
        Some(folder) if !folders.iter().any(has_kernels) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("rocBLAS has no kernels for {architecture} in {}", folder.display()),
        )),
        _ => Ok(()),
    }
}

/// Where rocBLAS looks for its kernels: AMD's builds in `rocblas/library`, and Debian's in `rocblas/VERSION/library`.
fn kernel_folders() -> Vec<PathBuf> {
    if let Some(folder) = std::env::var_os("ROCBLAS_TENSILE_LIBPATH") {
        return vec![folder.into()];
    }
    let file = sys::LIBRARY.load().ok().and_then(|library| library.file_of("rocblas_create_handle"));
    let Some(base) = file.map(|file| file.with_file_name("rocblas")) else { return Vec::new() };
    let parents = std::iter::once(base.clone()).chain(entries(&base));
    parents.map(|parent| parent.join("library")).filter(|folder| folder.is_dir()).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
