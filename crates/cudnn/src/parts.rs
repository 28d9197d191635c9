//! The files that cuDNN opens by name as it goes. It aborts the process over some that it misses, so they are opened
//! before its first call.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gral_loader::Opened;

use crate::{Error, ErrorKind, Result, sys};

/// The others depend on the first.
const PARTS: [&str; 4] =
    ["cudnn_graph", "cudnn_heuristic", "cudnn_engines_precompiled", "cudnn_engines_runtime_compiled"];

/// Where the wheels of CUDA 12 and 13 keep cuBLASLt, from cuDNN's folder.
const CUBLAS_FOLDERS: [&str; 2] = ["../../cublas/lib", "../../cu13/lib"];

/// Opens them, or names one that is missing. Later calls repeat the outcome.
pub(crate) fn open() -> Result<()> {
    static OUTCOME: OnceLock<Result<()>> = OnceLock::new();
    OUTCOME.get_or_init(open_all).clone()
}

fn open_all() -> Result<()> {
    let library = sys::LIBRARY.load()?;
    // A library that is not cuDNN is reported as that.
    library.symbol("cudnnGetVersion")?;
    let mut folders = folders_of(library);
    for part in PARTS {
        open_part(part, sys::CUDNN_MAJOR as usize, &folders, "Install all of cuDNN in one folder")?;
    }

    // A process has one cuBLASLt of each major version, which must match its cuBLAS. So cuBLAS brings its own first.
    let _ = gral_cublas_sys::LIBRARY.load();
    // SAFETY: the call takes no pointer.
    let cuda = unsafe { sys::cudnnGetCudartVersion() }? / 1000;
    folders.extend(folders.clone().iter().flat_map(|folder| CUBLAS_FOLDERS.map(|other| folder.join(other))));
    open_part("cublasLt", cuda, &folders, &format!("Install cuBLAS {cuda}, or set GRAL_LIBCUBLAS to its path"))
}

/// The folder that the library was found in and, if it is a link, that of its target.
fn folders_of(library: &Opened) -> Vec<PathBuf> {
    let file = library.file_of("cudnnGetVersion");
    let target = file.as_deref().and_then(|file| file.canonicalize().ok());
    let files = [Some(library.path()), file.as_deref(), target.as_deref()].into_iter().flatten();
    // The parent of a bare file name is empty, and would stand for the working directory.
    files.filter_map(Path::parent).filter(|folder| !folder.as_os_str().is_empty()).map(Path::to_owned).collect()
}

fn open_part(stem: &str, major: usize, folders: &[PathBuf], advice: &str) -> Result<()> {
    let name = if cfg!(windows) { format!("{stem}64_{major}.dll") } else { format!("lib{stem}.so.{major}") };
    // SAFETY: it is a file that cuDNN would open, from cuDNN's own installation or the system's.
    match unsafe { Opened::open_named(&name, folders) } {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::new(ErrorKind::Unavailable, format!("cuDNN is incomplete: {error}. {advice}"))),
    }
}
