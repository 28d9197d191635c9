//! Backends in shared libraries.
//!
//! A plugin exports one table of C functions, which `include/gral_plugin.h` declares. [`export_backend!`] makes that
//! table from any Rust [`Backend`], and the plugin need not be built by the same compiler as its host. A backend in a
//! crate that the program links needs none of this: [`register`](crate::backend::register) it.
//!
//! Nothing is loaded unless the program asks, and a plugin is never unloaded.
//!
//! [`export_backend!`]: crate::export_backend

mod abi;
mod export;
mod import;
mod wire;

use std::collections::BTreeSet;
use std::env::consts::DLL_EXTENSION;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use export::export;
use gral_loader::Opened;
use import::Plugin;
pub use wire::{ops_header, ops_header_of};

use crate::backend::Backend;
use crate::error::{ensure, invalid};
use crate::{Error, ErrorKind, Result, registry};

/// Lists files and folders of plugins, as `PATH` lists folders.
const PATH_VARIABLE: &str = "GRAL_BACKEND_PATH";

/// Loads and [registers](crate::backend::register) a plugin, or every shared library in a folder, and gives the
/// backends' names. With `recursive` it also looks in the folders below, but follows no link to one.
///
/// A file that is no plugin, is of another version or has a name that is taken gives an error that names it. The
/// folder's other plugins are loaded all the same.
///
/// # Safety
///
/// Each file's code runs in this process. It must keep the contract of `gral_plugin.h`.
pub unsafe fn load_backend(path: impl AsRef<Path>, recursive: bool) -> Result<Vec<String>> {
    // SAFETY: passed on to the caller.
    unsafe { load_all(vec![Ok(path.as_ref().into())], recursive) }
}

/// Loads the plugins in the files and folders that `GRAL_BACKEND_PATH` lists, or if that is not set, those in the
/// [`install_folder`], which may be absent.
///
/// Every entry of the variable must be absolute, so that the working directory never decides what code runs.
///
/// # Safety
///
/// As for [`load_backend`].
pub unsafe fn load_installed_backends() -> Result<Vec<String>> {
    let check = |path: PathBuf| {
        ensure!(path.is_absolute(), "{PATH_VARIABLE}: {} is not an absolute path", path.display());
        Ok(path)
    };
    let paths = match std::env::var_os(PATH_VARIABLE) {
        Some(list) => std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).map(check).collect(),
        None => install_folder().filter(|folder| folder.is_dir()).map(Ok).into_iter().collect(),
    };
    // SAFETY: passed on to the caller.
    unsafe { load_all(paths, false) }
}

/// Where a user installs plugins: `gral/backends` in `XDG_DATA_HOME` or `~/.local/share`, on macOS in
/// `~/Library/Application Support`, and on Windows in `LOCALAPPDATA`.
pub fn install_folder() -> Option<PathBuf> {
    let folder = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let data = if cfg!(windows) {
        folder("LOCALAPPDATA")?
    } else if cfg!(target_os = "macos") {
        folder("HOME")?.join("Library/Application Support")
    } else {
        folder("XDG_DATA_HOME").or_else(|| Some(folder("HOME")?.join(".local/share")))?
    };
    Some(data.join("gral").join("backends"))
}

/// Goes on after a failure, and then gives all the failures as one error, of the first one's kind.
unsafe fn load_all(paths: Vec<Result<PathBuf>>, recursive: bool) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for path in paths {
        match path {
            Ok(folder) if folder.is_dir() => list(&folder, recursive, &mut files),
            other => files.push(other),
        }
    }
    // A library and a link to it are one plugin.
    let mut seen = BTreeSet::new();
    files.retain(|file| {
        file.as_ref().ok().and_then(|file| file.canonicalize().ok()).is_none_or(|real| seen.insert(real))
    });

    let (mut names, mut failures) = (Vec::new(), Vec::new());
    for file in files {
        // SAFETY: passed on to the caller.
        let load = |file: PathBuf| unsafe { load(&file) }.map_err(|error| error.during(file.display()));
        match file.and_then(load) {
            Ok(name) => names.push(name),
            Err(error) => failures.push(error),
        }
    }
    let Some(first) = failures.first() else { return Ok(names) };
    let messages: Vec<_> = failures.iter().map(Error::to_string).collect();
    Err(Error::new(first.kind(), messages.join("\n")).during("loading plugins"))
}

/// Adds a folder's shared libraries, in the order of their names.
fn list(folder: &Path, recursive: bool, files: &mut Vec<Result<PathBuf>>) {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let entries: BTreeSet<PathBuf> = match entries {
        Ok(entries) => entries,
        Err(error) => return files.push(Err(invalid!("{}: {error}", folder.display()))),
    };
    for path in entries {
        if path.is_dir() {
            if recursive && !path.is_symlink() {
                list(&path, recursive, files);
            }
        } else if path.extension().is_some_and(|extension| extension == DLL_EXTENSION) {
            files.push(Ok(path));
        }
    }
}

unsafe fn load(file: &Path) -> Result<String> {
    // SAFETY: the caller vouches for the file.
    let library =
        unsafe { Opened::open(file) }.map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))?;
    let entry =
        library.symbol("gral_plugin_entry").map_err(|_| invalid!("it is no plugin: it lacks `gral_plugin_entry`"))?;
    // SAFETY: as above.
    let plugin = Arc::new(unsafe { Plugin::new(entry.as_ptr()) }?);
    registry::register(plugin.clone())?;
    Ok(plugin.name().into())
}
