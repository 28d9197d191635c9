//! ROCm's headers and libraries, unpacked into the cache. Nothing is installed.
//!
//! ROCm 7 comes from Debian's development suites, through an apt state of its own. They keep no old versions, so
//! [`RELEASE`] is taken while either has it, and the newest release after that. ROCm 6 comes from conda-forge.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::download::{cached, conda};
use crate::{output, run};

/// The release that the bindings are generated from.
pub const RELEASE: &str = "7.2.4";

const PACKAGES: [&str; 3] = ["libamdhip64-dev", "librocblas-dev", "libmiopen-dev"];
const HIPBLASLT_HEADERS: [&str; 2] = ["libhipblaslt-dev", "libhipblas-common-dev"];
const SUITES: [&str; 2] = ["experimental", "sid"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// MIOpen's tuning tables: a gigabyte that only a real GPU has a use for.
const UNUSED_PACKAGE: &str = "libmiopen-tests-data";

/// The folder of the headers, and the release that they are of.
pub fn headers() -> Result<(PathBuf, String)> {
    let folder = cached(&format!("rocm-{RELEASE}-headers"), |folder| unpack(folder, &["download"], &PACKAGES))?;
    Ok((folder.join("usr/include"), fs::read_to_string(folder.join("release"))?))
}

/// The folder of hipBLASLt's headers, which need [the others](headers).
pub fn hipblaslt_headers() -> Result<PathBuf> {
    let folder =
        cached(&format!("hipblaslt-{RELEASE}-headers"), |folder| unpack(folder, &["download"], &HIPBLASLT_HEADERS))?;
    Ok(folder.join("usr/include"))
}

/// The folder of ROCm 7's libraries, with all that they depend on: 1.2 GB.
///
/// They need a newer C library than most machines have, so a program opens them only [`under_loader`].
pub fn libraries() -> Result<PathBuf> {
    let folder = cached("rocm-7", |folder| {
        unpack(folder, &["install", "--download-only", "--no-install-recommends"], &PACKAGES)
    })?;
    Ok(folder.join("usr/lib/x86_64-linux-gnu"))
}

/// Fetches hipBLASLt, which depends on nothing but [the others](libraries): 0.9 GB.
pub fn hipblaslt() -> Result<PathBuf> {
    cached("hipblaslt", |folder| unpack(folder, &["download"], &["libhipblaslt1"]))
}

/// A command that runs `program` with the dynamic loader and the C library in `libraries`.
pub fn under_loader(libraries: &Path, program: &Path) -> Command {
    let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").args([libraries, program]);
    command
}

/// The folder of ROCm 6's HIP runtime and hiprtc, which any program can open.
pub fn older_libraries() -> Result<PathBuf> {
    Ok(conda("rocm-6", &["hip-runtime-amd=6.3.3", "rocm-device-libs"])?.join("lib"))
}

/// Has apt-get fetch `packages` by `action`, and unpacks into `folder` all that arrives.
fn unpack(folder: &Path, action: &[&str], packages: &[&str]) -> Result<()> {
    let apt = Apt::new(folder.join("apt"))?;
    let (suite, release) = choose(&output(apt.command("apt-cache").args(["madison", PACKAGES[0]]))?)?;
    eprintln!("fetching ROCm {release} from Debian {suite}");
    output(apt.command("apt-get").args(["--yes", "--target-release", suite]).args(action).args(packages))?;
    for entry in apt.archives().read_dir()? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".deb") && !name.starts_with(UNUSED_PACKAGE) {
            run(Command::new("dpkg-deb").arg("--extract").arg(apt.archives().join(name)).arg(folder))?;
        }
    }
    fs::write(folder.join("release"), release)?;
    Ok(fs::remove_dir_all(apt.state)?)
}

/// The suite to take ROCm from and its release, given the table that `apt-cache madison` prints.
fn choose(table: &str) -> Result<(&'static str, String)> {
    let numbers = |release: &str| release.split('.').filter_map(|part| part.parse().ok()).collect::<Vec<u32>>();
    let offers = table.lines().filter_map(|line| {
        let release = line.split('|').nth(1)?.trim().split(['-', '+', '~']).next()?;
        Some((*SUITES.iter().find(|suite| line.contains(&format!(" {suite}/")))?, release.to_owned()))
    });
    let best = offers.max_by_key(|(_, release)| (release == RELEASE, numbers(release)));
    best.filter(|(_, release)| numbers(release) >= numbers(RELEASE))
        .with_context(|| format!("Debian has no ROCm {RELEASE} or newer:\n{table}"))
}

/// An apt whose sources, lists and cache are in one folder, and which takes no package to be installed.
struct Apt {
    state: PathBuf,
}

impl Apt {
    fn new(state: PathBuf) -> Result<Self> {
        let listing = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
        let mirrors = output(Command::new("apt-get").args(listing))?;
        let mirror = mirrors.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
        let mirror = mirror.context("ROCm's files come from Debian, and apt's sources name no mirror of it")?;
        for folder in ["lists/partial", "cache/archives/partial", "parts"] {
            fs::create_dir_all(state.join(folder))?;
        }
        let sources = SUITES.map(|suite| format!("deb [arch=amd64 signed-by={KEYRING}] {mirror} {suite} main\n"));
        fs::write(state.join("sources.list"), sources.concat())?;
        fs::write(state.join("status"), "")?;
        let apt = Self { state };
        output(apt.command("apt-get").args(["update", "--error-on=any"]))?;
        Ok(apt)
    }

    fn archives(&self) -> PathBuf {
        self.state.join("cache/archives")
    }

    fn command(&self, program: &str) -> Command {
        let folders = [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "parts"),
            ("State::Lists", "lists"),
            ("State::status", "status"),
            ("Cache", "cache"),
        ];
        let mut command = Command::new(program);
        for (option, name) in folders {
            command.arg("-o").arg(format!("Dir::{option}={}", self.state.join(name).display()));
        }
        command.args(["-o", "Acquire::Languages=none"]).current_dir(self.archives());
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(experimental: &str, sid: &str) -> Option<(&'static str, String)> {
        let line = |version, suite| format!("libamdhip64-dev | {version} | mirror {suite}/main amd64 Packages\n");
        choose(&(line(experimental, "experimental") + &line(sid, "sid"))).ok()
    }

    #[test]
    fn the_pinned_release_wins_while_a_suite_has_it() {
        assert_eq!(chosen(&format!("{RELEASE}-1~exp2"), "6.4.3-5"), Some(("experimental", RELEASE.into())));
        assert_eq!(chosen("70.1.0-1~exp1", &format!("{RELEASE}+dfsg-3")), Some(("sid", RELEASE.into())));
        assert_eq!(chosen("70.10.0-1~exp1", "70.9.1-2"), Some(("experimental", "70.10.0".into())));
        assert_eq!(chosen("6.4.4-1~exp1", "6.4.3-5"), None);
    }
}
