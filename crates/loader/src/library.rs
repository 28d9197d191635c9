use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::error::{Cause, Error};
use crate::os;
use crate::search::{self, Sdk};

/// A vendor's library: its names, where to look for it and, after the first use, the outcome.
///
/// A `*` in the name of a file or of a wheel's folder stands for a version. The system's loader knows no such names,
/// so a file that has one is found only in the folders that this crate searches.
#[derive(Debug)]
pub struct Library {
    name: &'static str,
    variable: &'static str,
    files: &'static [&'static str],
    sdk: Sdk,
    wheels: &'static [&'static str],
    companions: &'static [&'static str],
    preference: Option<Preference>,
    outcome: OnceLock<Result<Opened, Error>>,
}

/// See [`Library::preferring`].
#[derive(Clone, Copy, Debug)]
struct Preference {
    symbol: &'static str,
    suits: fn(&Path) -> bool,
}

impl Library {
    /// A library that errors call `name`, and whose path the environment variable `variable` overrides.
    pub const fn new(name: &'static str, variable: &'static str) -> Self {
        Self {
            name,
            variable,
            files: &[],
            sdk: Sdk::SYSTEM,
            wheels: &[],
            companions: &[],
            preference: None,
            outcome: OnceLock::new(),
        }
    }

    /// Sets its file names on Linux and the BSDs, best first.
    pub const fn linux(self, files: &'static [&'static str]) -> Self {
        self.files_if(cfg!(not(any(windows, target_os = "macos"))), files)
    }

    /// Sets its file names on Windows, best first.
    pub const fn windows(self, files: &'static [&'static str]) -> Self {
        self.files_if(cfg!(windows), files)
    }

    /// Sets its file names on macOS, best first. A framework is given by its absolute path.
    pub const fn macos(self, files: &'static [&'static str]) -> Self {
        self.files_if(cfg!(target_os = "macos"), files)
    }

    const fn files_if(mut self, applies: bool, files: &'static [&'static str]) -> Self {
        if applies {
            self.files = files;
        }
        self
    }

    /// Sets the SDK whose folders are searched.
    pub const fn sdk(mut self, sdk: Sdk) -> Self {
        self.sdk = sdk;
        self
    }

    /// Sets the folders inside Python's `site-packages` where the vendor's wheels put it.
    pub const fn wheels(mut self, folders: &'static [&'static str]) -> Self {
        self.wheels = folders;
        self
    }

    /// Sets the starts of the names of files to open first, from the library's own folder. It is for a library that
    /// opens another by name, and so misses it in a folder that the system does not search.
    pub const fn companions(mut self, starts: &'static [&'static str]) -> Self {
        self.companions = starts;
        self
    }

    /// Passes over the files that `suits` refuses, such as those too new for the driver, unless there are no others.
    ///
    /// `suits` gets each bare name or path before it is opened. A file that the system finds is opened to learn its
    /// path, which is that of the function `symbol`, and is closed again if that is refused.
    pub const fn preferring(mut self, symbol: &'static str, suits: fn(&Path) -> bool) -> Self {
        self.preference = Some(Preference { symbol, suits });
        self
    }

    /// Opens the library. The search runs once, and later calls repeat its outcome.
    pub fn load(&self) -> Result<&Opened, Error> {
        self.outcome.get_or_init(|| self.find().map_err(Error::from)).as_ref().map_err(Error::clone)
    }

    /// The address of the function `name`.
    pub fn symbol(&self, name: &str) -> Result<NonNull<c_void>, Error> {
        self.load()?.symbol(name)
    }

    fn find(&self) -> Result<Opened, Cause> {
        let (library, variable) = (self.name, self.variable);
        match std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from) {
            Some(path) if path.as_os_str() == "none" => Err(Cause::Hidden { library, variable }),
            Some(path) => {
                self.open_override(&path).map_err(|reason| Cause::BadOverride { library, variable, path, reason })
            }
            None => match self.preference.map(|preference| self.search(Some(preference))) {
                Some(Ok(preferred)) => Ok(preferred),
                _ => self.search(None).map_err(|tried| Cause::NotFound { library, variable, tried }),
            },
        }
    }

    fn open_override(&self, path: &Path) -> Result<Opened, String> {
        if !path.is_dir() {
            return self.open(path);
        }
        let preferred = self.preference.and_then(|it| self.files_in(path).find(|file| (it.suits)(file)));
        let file = preferred.or_else(|| self.files_in(path).next());
        self.open(&file.ok_or_else(|| format!("the folder holds none of {}", self.files.join(", ")))?)
    }

    fn search(&self, preference: Option<Preference>) -> Result<Opened, String> {
        if self.files.is_empty() {
            return Err("it is not made for this operating system".into());
        }
        let in_process = |file: &&str| Some(Opened::new(os::already_open(file)?, Path::new(file)));
        let suits = |path: &Path| preference.is_none_or(|it| (it.suits)(path));
        let exact = || self.files.iter().filter(|file| !file.contains('*') && suits(Path::new(file)));
        if let Some(opened) = exact().find_map(in_process) {
            return Ok(opened);
        }
        let mut failures = String::new();
        for file in exact() {
            match self.open(Path::new(file)) {
                Ok(opened) => match preference.and_then(|it| opened.file_of(it.symbol)) {
                    // Nothing of it has been called, so it can go, and leave its name to another copy.
                    Some(path) if !suits(&path) => drop(ManuallyDrop::into_inner(opened.handle)),
                    _ => return Ok(opened),
                },
                // Plain absence goes without saying. A missing dependency or a wrong architecture does not.
                Err(reason) if reason.starts_with(file) && reason.ends_with("No such file or directory") => {}
                Err(reason) => failures += &format!("; {file} failed ({reason})"),
            }
        }
        let folders = search::folders(&self.sdk, self.wheels);
        for path in folders.iter().flat_map(|folder| self.files_in(folder)).filter(|path| suits(path)) {
            match self.open(&path) {
                Ok(opened) => return Ok(opened),
                Err(reason) => failures += &format!("; {} failed ({reason})", path.display()),
            }
        }
        let folders: String = folders.iter().map(|folder| format!(", {}", folder.display())).collect();
        Err(format!("looked for {} in the system's library path{folders}{failures}", self.files.join(", ")))
    }

    fn files_in(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        self.files.iter().flat_map(move |file| search::matching(folder, file))
    }

    fn open(&self, path: &Path) -> Result<Opened, String> {
        // The parent of a bare file name is empty, and lists nothing.
        let folder = path.parent().unwrap_or(path);
        for companion in self.companions.iter().flat_map(|start| search::entries(folder, start)) {
            // SAFETY: it is part of the vendor's library. If it fails, the library reports that when it needs it.
            std::mem::forget(unsafe { os::open(&companion) });
        }
        // SAFETY: the file is the vendor's library, from a place that the machine's owner or the user chose, and is
        // trusted as one linked at build time would be.
        Ok(Opened::new(unsafe { os::open(path) }?, path))
    }
}

/// An open shared library. It stays in the process when this is dropped.
#[derive(Debug)]
pub struct Opened {
    handle: ManuallyDrop<libloading::Library>,
    path: PathBuf,
}

impl Opened {
    fn new(handle: libloading::Library, path: &Path) -> Self {
        Self { handle: ManuallyDrop::new(handle), path: path.to_owned() }
    }

    /// Opens exactly the file `path`, with no search.
    ///
    /// # Safety
    ///
    /// The library's initializers run, and must be sound.
    pub unsafe fn open(path: &Path) -> Result<Self, Error> {
        let failed = |reason| Cause::BadFile { path: path.to_owned(), reason };
        let absolute = std::path::absolute(path).map_err(|error| failed(error.to_string()))?;
        // SAFETY: the caller vouches for the initializers.
        Ok(Self::new(unsafe { os::open(&absolute) }.map_err(failed)?, path))
    }

    /// Opens the file `name` for a library that will ask the system for that name, and so will get this copy. It is
    /// the one in the process, or else that of the first of `folders` that has one, or else the system's.
    ///
    /// # Safety
    ///
    /// The library's initializers run, and must be sound.
    #[doc(hidden)]
    pub unsafe fn open_named(name: &str, folders: &[PathBuf]) -> Result<Self, Error> {
        if let Some(handle) = os::already_open(name) {
            return Ok(Self::new(handle, Path::new(name)));
        }
        let path = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists()).unwrap_or(name.into());
        // SAFETY: the caller vouches for the initializers.
        match unsafe { os::open(&path) } {
            Ok(handle) => Ok(Self::new(handle, &path)),
            Err(reason) => Err(Cause::BadFile { path, reason }.into()),
        }
    }

    /// Calls the function `name` of the file `path`, in a copy that no other library can come to depend on.
    ///
    /// # Safety
    ///
    /// The library's initializers must be sound, and the function must take nothing and return a `size_t`.
    #[doc(hidden)]
    pub unsafe fn ask_apart(path: &Path, name: &str) -> Option<usize> {
        // SAFETY: passed on to the caller.
        unsafe { os::open_apart(path)?.get::<unsafe extern "C" fn() -> usize>(name).ok().map(|function| function()) }
    }

    /// The file that holds the symbol `name`, if it is known.
    #[doc(hidden)]
    pub fn file_of(&self, name: &str) -> Option<PathBuf> {
        os::file_of(self.symbol(name).ok()?).or_else(|| self.path.is_absolute().then(|| self.path.clone()))
    }

    /// The path that it was opened by: a bare file name if the system found it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The address of the symbol `name`.
    pub fn symbol(&self, name: &str) -> Result<NonNull<c_void>, Error> {
        // SAFETY: the symbol is read as an untyped address, which every symbol is.
        let address = unsafe { self.handle.get::<*mut c_void>(name) };
        address.ok().and_then(|address| NonNull::new(*address)).ok_or_else(|| Error::no_symbol(&self.path, name))
    }
}
