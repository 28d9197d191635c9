//! Compiled kernels, kept on disk between runs, for the backends that compile at first use.
//!
//! The cache only ever saves time. An entry that is damaged, a folder that cannot be written and a binary that the
//! driver refuses all lead to compiling again, never to an error. An entry appears by a rename, so a process sees
//! the whole of another's entry or none of it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fs, process};

pub(crate) use gral_kernels::binary::CacheKey;

/// No binary comes near this size, so a larger file is not read into memory.
const LARGEST_ENTRY: u64 = 256 << 20;

/// The entries of one backend.
pub(crate) struct DiskCache {
    folder: Option<PathBuf>,
}

impl DiskCache {
    /// The user's cache for `backend`, under `GRAL_CACHE_DIR` or the platform's usual place.
    pub(crate) fn of_user(backend: &str) -> Self {
        Self { folder: user_folder().map(|root| root.join("kernels").join(backend)) }
    }

    /// What `cargo xtask build-kernels` wrote for `backend`, if `GRAL_KERNEL_DIR` points to it.
    pub(crate) fn prebuilt(backend: &str) -> Self {
        Self { folder: gral_kernels::prebuilt_directory().map(|root| root.join(backend)) }
    }

    /// Whether its folder is there.
    pub(crate) fn exists(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.is_dir())
    }

    /// The binary stored under `key`, if it is there and whole.
    pub(crate) fn load(&self, key: &CacheKey) -> Option<Vec<u8>> {
        let path = self.folder.as_ref()?.join(key.file_name());
        fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_ENTRY)?;
        key.unseal(&fs::read(path).ok()?).map(<[u8]>::to_vec)
    }

    /// Stores `binary` under `key`, in place of what was there, if the folder can be written.
    pub(crate) fn store(&self, key: &CacheKey, binary: &[u8]) {
        let Some(folder) = &self.folder else { return };
        // The only cost of a failure is that the next run compiles again.
        let _ = replace_file(folder, &key.file_name(), &key.seal(binary));
    }
}

fn replace_file(folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    fs::create_dir_all(folder)?;
    // Two containers that share a folder may also share a process id. The checksum catches what that could mix.
    let draft = folder.join(format!("{name}.{}.{}.draft", process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed)));
    fs::write(&draft, contents).and_then(|()| fs::rename(&draft, folder.join(name))).inspect_err(|_| {
        let _ = fs::remove_file(&draft);
    })
}

fn user_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let platform_folder = || {
        if cfg!(windows) {
            variable("LOCALAPPDATA")
        } else {
            let under_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
            variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(under_home)))
        }
    };
    // Binaries are code, so they are never taken from wherever the program happens to be started.
    variable("GRAL_CACHE_DIR").or_else(|| Some(platform_folder().filter(|path| path.is_absolute())?.join("gral")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_in(folder: &Path) -> DiskCache {
        DiskCache { folder: Some(folder.to_owned()) }
    }

    fn key() -> CacheKey {
        CacheKey::new(&["source", "device"])
    }

    #[test]
    fn an_entry_is_found_by_its_own_key_only() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache_in(folder.path());
        cache.store(&key(), b"binary");
        assert_eq!(cache.load(&key()).unwrap(), b"binary");

        let same_letters = CacheKey::new(&["sourced", "evice"]);
        assert_eq!(cache.load(&same_letters), None);
        fs::copy(folder.path().join(key().file_name()), folder.path().join(same_letters.file_name())).unwrap();
        assert_eq!(cache.load(&same_letters), None);
    }

    #[test]
    fn a_damaged_entry_is_a_miss_and_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache_in(folder.path());
        cache.store(&key(), b"binary");
        let path = folder.path().join(key().file_name());
        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            fs::write(&path, &whole[..position]).unwrap();
            assert_eq!(cache.load(&key()), None, "cut at {position}");
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            fs::write(&path, flipped).unwrap();
            assert_eq!(cache.load(&key()), None, "bit flipped at {position}");
        }
        cache.store(&key(), b"binary");
        assert_eq!(cache.load(&key()).unwrap(), b"binary");
    }

    #[test]
    fn a_folder_that_cannot_be_written_only_misses() {
        // Permission bits do not stop root, but nobody can make a folder inside a file.
        let home = tempfile::NamedTempFile::new().unwrap();
        let cache = cache_in(&home.path().join("cache"));
        cache.store(&key(), b"binary");
        assert_eq!(cache.load(&key()), None);
    }

    #[test]
    fn a_failed_write_leaves_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join(key().file_name())).unwrap();
        let cache = cache_in(folder.path());
        cache.store(&key(), b"binary");
        assert_eq!(cache.load(&key()), None);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    /// Starts itself twice. Each copy keeps replacing one entry, and must always read back a whole one.
    #[test]
    fn two_processes_share_an_entry() {
        const FOLDER: &str = "GRAL_TEST_SHARED_CACHE";
        if let Some(folder) = env::var_os(FOLDER) {
            let cache = cache_in(Path::new(&folder));
            let own = vec![process::id() as u8; 100_000];
            for _ in 0..200 {
                cache.store(&key(), &own);
                let read = cache.load(&key()).expect("the entry is never absent or torn");
                assert!(read.len() == own.len() && read.iter().all(|&byte| byte == read[0]));
            }
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let start = || {
            let mut command = process::Command::new(env::current_exe().unwrap());
            command.arg("two_processes_share_an_entry").env(FOLDER, folder.path());
            command.stdout(process::Stdio::piped()).spawn().unwrap()
        };
        for child in [start(), start()] {
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        }
        assert!(cache_in(folder.path()).load(&key()).is_some());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
