//! The operating system's loader.

use std::error::Error;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

/// Opens `path`, which the system searches for if it is a bare file name.
///
/// # Safety
///
/// The library's initializers run.
pub(crate) unsafe fn open(path: &Path) -> Result<libloading::Library, String> {
    #[cfg(windows)]
    let opened = {
        use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
        // With this flag a DLL finds the DLLs that lie beside it. It needs an absolute path, with backslashes only.
        let (path, flags) = match std::path::absolute(path) {
            Ok(absolute) if path.components().count() > 1 => (absolute, LOAD_WITH_ALTERED_SEARCH_PATH),
            _ => (path.to_owned(), 0),
        };
        // SAFETY: the caller accepts the initializers.
        unsafe { Library::load_with_flags(&path, flags) }.map(Into::into)
    };
    #[cfg(not(windows))]
    // SAFETY: the caller accepts the initializers.
    let opened = unsafe { libloading::Library::new(path) };
    opened.map_err(|error| error.source().map_or_else(|| error.to_string(), ToString::to_string))
}

/// The library called `name`, if the process has already loaded it.
#[cfg(unix)]
pub(crate) fn already_open(name: &str) -> Option<libloading::Library> {
    use libloading::os::unix::{Library, RTLD_LAZY};
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so no initializer runs.
    unsafe { Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Into::into)
}

/// The library called `name`, if the process has already loaded it.
#[cfg(windows)]
pub(crate) fn already_open(name: &str) -> Option<libloading::Library> {
    libloading::os::windows::Library::open_already_loaded(name).ok().map(Into::into)
}

/// The file that `address` was loaded from.
#[cfg(unix)]
pub(crate) fn file_of(address: NonNull<c_void>) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: `dladdr` fills the struct, whose name is null or lives as long as the library, which is never closed.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address.as_ptr(), &mut found);
        (!found.dli_fname.is_null()).then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

/// The file that `address` was loaded from, which is not asked of Windows.
#[cfg(windows)]
pub(crate) fn file_of(_: NonNull<c_void>) -> Option<PathBuf> {
    None
}
