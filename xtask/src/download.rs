//! Pinned downloads, kept in a cache that every checkout shares.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::run;

/// `GRAL_CACHE_DIR`, or else `gral` in the user's cache folder.
pub fn cache_dir() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = variable("GRAL_CACHE_DIR").or_else(|| Some(user()?.join("gral")));
    Ok(std::path::absolute(folder.context("there is no home folder: set GRAL_CACHE_DIR")?)?)
}

/// The cache's folder `name`, which `fill` makes if it is not there yet.
///
/// `fill` gets an empty folder that is renamed when it succeeds, so work that was cut short is never taken for done.
/// Of two processes, one fills and the other waits.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    cached_in(&cache_dir()?.join("downloads"), name, fill)
}

fn cached_in(cache: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache.join(name);
    if folder.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(cache).with_context(|| format!("cannot make {}: set GRAL_CACHE_DIR", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !folder.exists() {
        let partial = cache.join(format!("{name}.partial"));
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir(&partial)?;
        fill(&partial).with_context(|| format!("cannot fetch {name}"))?;
        fs::rename(&partial, &folder)?;
    }
    Ok(folder)
}

/// A prefix with these packages of conda-forge, in the cache's folder `name`. It has moved since they were installed,
/// so a package must not hold its own path.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cached(name, |folder| {
        eprintln!("fetching {name}");
        run(Command::new("micromamba")
            .args(["create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge", "--prefix"])
            .arg(folder.join("prefix"))
            .args(packages))
    })?;
    Ok(folder.join("prefix"))
}

/// A Python wheel for x86-64 Linux, which pip fetches from the index that it is configured with.
#[derive(Clone, Copy, Debug)]
pub struct Wheel {
    /// The package's name.
    pub name: &'static str,
    /// Its exact version.
    pub version: &'static str,
    /// The wheel's platform tag.
    pub platform: &'static str,
    /// The wheel's SHA-256, which pip checks.
    pub sha256: &'static str,
}

/// Unpacks the files of a zip archive whose paths contain a string.
const UNZIP: &str = "import sys, zipfile
archive = zipfile.ZipFile(sys.argv[1])
archive.extractall(sys.argv[2], [name for name in archive.namelist() if sys.argv[3] in name])";

impl Wheel {
    /// A folder with all of the wheel's files, laid out as in `site-packages`.
    pub fn unpack(&self) -> Result<PathBuf> {
        self.extract("all", "")
    }

    /// The same with only its `include` folders, since its libraries may take a gigabyte.
    pub fn headers(&self) -> Result<PathBuf> {
        self.extract("headers", "/include/")
    }

    fn extract(&self, label: &str, part: &str) -> Result<PathBuf> {
        let Self { name, version, platform, sha256 } = self;
        cached(&format!("{name}-{version}-{sha256:.8}-{label}"), |folder| {
            eprintln!("fetching {name} {version}");
            let (pin, download) = (folder.join("pin.txt"), folder.join("download"));
            fs::write(&pin, format!("{name}=={version} --hash=sha256:{sha256}\n"))?;
            run(python()
                .args(["-m", "pip", "download", "--quiet", "--no-deps", "--require-hashes", "--only-binary=:all:"])
                // The hash is of one file, so the choice must not depend on this machine's Python.
                .args(["--platform", platform, "--python-version=3.12", "--requirement"])
                .args([pin.as_path(), Path::new("--dest"), &download]))?;
            let wheel = download.read_dir()?.next().context("pip saved no file")??.path();
            run(python().args(["-c", UNZIP]).arg(wheel).arg(folder).arg(part))?;
            Ok(fs::remove_dir_all(download)?)
        })
    }
}

fn python() -> Command {
    Command::new(if cfg!(windows) { "python" } else { "python3" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_cut_short_is_started_again_and_a_whole_one_is_kept() -> Result<()> {
        let cache = tempfile::tempdir()?;
        let cut_short = cached_in(cache.path(), "a", |folder| {
            fs::write(folder.join("half"), "")?;
            anyhow::bail!("the connection broke")
        });
        assert!(cut_short.is_err());
        let folder = cached_in(cache.path(), "a", |folder| Ok(fs::write(folder.join("whole"), "")?))?;
        assert!(folder.join("whole").exists() && !folder.join("half").exists());
        assert_eq!(cached_in(cache.path(), "a", |_| anyhow::bail!("fetched twice"))?, folder);
        Ok(())
    }
}
