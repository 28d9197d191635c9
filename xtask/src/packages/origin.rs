//! The two places that a user gets the crates from.

use std::path::PathBuf;
use std::process::Command;
use std::{fmt, fs};

use anyhow::Result;
use gral_xtask::{cargo, output, root, run};

use super::published::Package;
use super::sandbox::{REGISTRY, Sandbox};

/// The sandbox's folder with a copy of each package that Cargo may write in.
const UNPACKED: &str = "unpacked";

pub struct Origin {
    /// With none, the crates come from the sandbox's registry.
    git_url: Option<String>,
}

/// Where [`Origin::registry`] leaves a package's copy.
pub fn unpacked(sandbox: &Sandbox, package: &Package) -> PathBuf {
    sandbox.path(UNPACKED).join(package.stem())
}

impl Origin {
    /// Packages the crates, and adds them to the sandbox's registry.
    pub fn registry(sandbox: &Sandbox, packages: &[Package]) -> Result<Self> {
        let mut command = cargo();
        // The checks that follow build each package, which is all that verifying does.
        command.args(["package", "--no-verify", "--allow-dirty", "--target-dir"]).arg(sandbox.path("packaging"));
        output(command.args(packages.iter().flat_map(|package| ["--package", &package.name])))?;

        let (archives, sources) = (sandbox.path("packaging/package"), sandbox.path(UNPACKED));
        for package in packages {
            let entry = package.unpack(&archives, &sandbox.path(REGISTRY))?;
            fs::write(entry.join(".cargo-checksum.json"), r#"{"files": {}}"#)?;
            // The lock file has checksums of the other packages, which this registry does not keep.
            fs::remove_file(package.unpack(&archives, &sources)?.join("Cargo.lock"))?;
        }
        Ok(Self { git_url: None })
    }

    /// Commits the working tree to a repository in the sandbox, so that changes count before they are committed.
    pub fn git(sandbox: &Sandbox) -> Result<Self> {
        let repository = sandbox.path("gral.git");
        let git = |arguments: &[&str]| {
            let mut command = Command::new("git");
            command.current_dir(root()).args(arguments);
            command
        };
        let files = output(&mut git(&["ls-files", "-z", "--cached", "--others", "--exclude-standard"]))?;
        let list = fs::File::open(sandbox.write("files", &files)?)?;
        let snapshot = [("GIT_DIR", repository.as_path()), ("GIT_WORK_TREE", root())];
        run(git(&["init", "--quiet", "--bare"]).arg(&repository))?;
        run(git(&["update-index", "--add", "--remove", "-z", "--stdin"]).envs(snapshot).stdin(list))?;
        let mut commit = git(&["-c", "user.name=gral", "-c", "user.email=", "-c", "commit.gpgSign=false", "commit"]);
        run(commit.args(["--quiet", "--message=The working tree"]).envs(snapshot))?;
        Ok(Self { git_url: Some(format!("file://{}", repository.display())) })
    }

    /// What tells `cargo install` to look here.
    pub fn install_arguments(&self) -> Vec<&str> {
        self.git_url.iter().flat_map(|url| ["--git", url]).collect()
    }

    /// What tells a manifest to take a dependency from here.
    pub fn dependency_key(&self) -> String {
        match &self.git_url {
            Some(url) => format!("git = {url:?}"),
            None => format!("version = {:?}", env!("CARGO_PKG_VERSION")),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.git_url.is_some() { "a git URL" } else { "the packages" })
    }
}
