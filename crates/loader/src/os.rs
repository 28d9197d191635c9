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

/// Opens `path` in a namespace of its own. glibc cannot unload most C++ libraries, and one that stayed in the usual
/// namespace would be given to whoever next asks for its name.
///
/// # Safety
///
/// The library's initializers run.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) unsafe fn open_apart(path: &Path) -> Option<libloading::Library> {
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes()).ok()?;
    // SAFETY: the caller accepts the initializers, and a handle that is not null is an open library.
    unsafe {
        let handle = NonNull::new(libc::dlmopen(libc::LM_ID_NEWLM, path.as_ptr(), libc::RTLD_LAZY))?;
        Some(libloading::os::unix::Library::from_raw(handle.as_ptr()).into())
    }
}

/// Opens `path` until the result is dropped.
///
/// # Safety
///
/// The library's initializers run.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) unsafe fn open_apart(path: &Path) -> Option<libloading::Library> {
    // SAFETY: passed on to the caller.
    unsafe { open(path) }.ok()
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

/// The file that `address` was loaded from.
#[cfg(windows)]
pub(crate) fn file_of(address: NonNull<c_void>) -> Option<PathBuf> {
    use std::os::windows::ffi::OsStringExt;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const c_void, module: *mut *mut c_void) -> i32;
        fn GetModuleFileNameW(module: *mut c_void, name: *mut u16, room: u32) -> u32;
    }
    const FROM_ADDRESS: u32 = 4;
    const UNCHANGED_REFCOUNT: u32 = 2;
    let (mut module, mut name) = (std::ptr::null_mut(), vec![0; 1 << 15]);
    // SAFETY: the first call only stores a handle, and the second writes within the room that it is told of.
    let length = unsafe {
        let found = GetModuleHandleExW(FROM_ADDRESS | UNCHANGED_REFCOUNT, address.as_ptr(), &mut module) != 0;
        if found { GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32) } else { 0 }
    };
    (length > 0).then(|| std::ffi::OsString::from_wide(&name[..length as usize]).into())
}
