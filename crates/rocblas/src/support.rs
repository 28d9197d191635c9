//! Whether rocBLAS has kernels for a device. Where it has none, its first product aborts the process.
//!
//! This follows the search in rocBLAS's `tensile_host.cpp`: one folder is chosen, and it must hold the index of the
//! device's kernels. Other files of the architecture, or an index in a folder that it passes over, do not save it.

use std::fs::File;
use std::path::{Path, PathBuf};

use gral_hip::Device;

use crate::{Error, ErrorKind, Result, sys};

const FOLDER_VARIABLE: &str = "ROCBLAS_TENSILE_LIBPATH";
const LT_FOLDER_VARIABLE: &str = "HIPBLASLT_TENSILE_LIBPATH";
/// From the library's own folder. rocBLAS takes the first of these that exists, and otherwise its usual one.
const OTHER_FOLDERS: [&str; 4] = ["../../Tensile/library", "library", "../rocblas/library", "../Tensile/library"];

/// Fails if rocBLAS is absent, belongs to another ROCm than the runtime, or would not find the device's kernels.
pub fn check_support(device: Device) -> Result<()> {
    gral_hip::check_same_runtime(&sys::LIBRARY)?;
    let architecture = device.properties()?.architecture;
    let folder = match std::env::var_os(FOLDER_VARIABLE) {
        Some(folder) => folder.into(),
        None => {
            let file = sys::LIBRARY.load()?.file_of("rocblas_create_handle").unwrap_or_default();
            kernel_folder(file.parent().unwrap_or(&file), crate::version()?)
        }
    };
    if has_kernels(&folder, &architecture) {
        return Ok(());
    }
    let advice = format!("install its package for that architecture, or set {FOLDER_VARIABLE}");
    let message = format!("rocBLAS has no kernels for {architecture} in {}: {advice}", folder.display());
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Likewise for hipBLASLt, which would complain on standard error at each product.
pub(crate) fn check_lt_support(architecture: &str) -> Result<()> {
    gral_hip::check_same_runtime(&sys::lt::LIBRARY)?;
    let file = sys::lt::LIBRARY.load()?.file_of("hipblasLtCreate").unwrap_or_default();
    let usual = || file.parent().unwrap_or(&file).join("hipblaslt/library");
    let folder = std::env::var_os(LT_FOLDER_VARIABLE).map_or_else(usual, PathBuf::from);
    if has_kernels(&folder, architecture) {
        return Ok(());
    }
    let place = format!("{}, or the folder that {LT_FOLDER_VARIABLE} names", folder.display());
    Err(Error::new(ErrorKind::Unsupported, format!("hipBLASLt has no kernels for {architecture} in {place}")))
}

/// Where a rocBLAS that lies in `home` looks. Debian's has a version in the path: its soname's, or all of it.
fn kernel_folder(home: &Path, (major, minor, patch): (u32, u32, u32)) -> PathBuf {
    let debian = [format!("rocblas/{major}/library"), format!("rocblas/{major}.{minor}.{patch}/library")];
    let others = OTHER_FOLDERS.into_iter().chain(debian.iter().map(String::as_str));
    others.map(|folder| home.join(folder)).find(|folder| folder.exists()).unwrap_or(home.join("rocblas/library"))
}

fn has_kernels(folder: &Path, architecture: &str) -> bool {
    let own = folder.join(architecture);
    let folder = if own.exists() { &own } else { folder };
    let is_readable = |name: &str| File::open(folder.join(name)).is_ok();
    // The index of all architectures does not say which those are.
    let has_code = || {
        let mut names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.any(|name| name.to_string_lossy().split(['_', '-', '.']).any(|part| part == architecture))
    };
    is_readable(&format!("TensileLibrary_lazy_{architecture}.dat"))
        || is_readable(&format!("TensileLibrary_{architecture}.dat"))
        || is_readable("TensileLibrary.dat") && has_code()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a rocBLAS 5.2.0 with these files beside it has kernels for gfx942.
    fn accepts(files: &[&str]) -> bool {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().join("rocm/lib");
        for file in files.iter().map(|file| home.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        has_kernels(&kernel_folder(&home, (5, 2, 0)), "gfx942")
    }

    #[test]
    fn each_layout_that_rocblas_reads_is_accepted() {
        for files in [
            &["rocblas/library/TensileLibrary_lazy_gfx942.dat"][..],
            &["rocblas/library/TensileLibrary_gfx942.dat"],
            &["rocblas/library/gfx942/TensileLibrary_lazy_gfx942.dat"],
            &["rocblas/library/TensileLibrary.dat", "rocblas/library/TensileLibrary_gfx942.co"],
            &["rocblas/5/library/TensileLibrary_lazy_gfx942.dat"],
            &["library/TensileLibrary_lazy_gfx942.dat"],
        ] {
            assert!(accepts(files), "{files:?}");
        }
    }

    #[test]
    fn each_layout_over_which_it_aborts_is_refused() {
        for files in [
            // AMD's wheel, without the package of any architecture.
            &[][..],
            &["rocblas/library/Kernels.so-000-gfx942.hsaco", "rocblas/library/TensileLibrary_lazy_gfx90a.dat"],
            &["rocblas/library/TensileLibrary_lazy_gfx942.dat", "rocblas/library/gfx942/Kernels.so-000-gfx942.hsaco"],
            &["rocblas/library/TensileLibrary.dat", "rocblas/library/TensileLibrary_gfx90a.co"],
            &["rocblas/4/library/TensileLibrary_lazy_gfx942.dat"],
        ] {
            assert!(!accepts(files), "{files:?}");
        }
    }
}
