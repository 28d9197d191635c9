//! Runs one test in a child process.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::Outcome;

const ASSIGNMENT: &str = "GRAL_ISOLATED_TEST";

/// The child's exit status when its test passes. It is not 0, so that a library that calls `exit(0)` fails the test.
pub(crate) const PASSED: u8 = 42;

/// The environment before any test ran. A vendor's library may edit the process's own: CUDA's OpenCL loader cuts
/// `OCL_ICD_FILENAMES` to its first entry, and a child would then test another device.
pub(crate) static ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> = LazyLock::new(|| std::env::vars_os().collect());

pub(crate) type Prepare = Box<dyn FnOnce(&mut Child) -> Outcome + Send>;

/// The process of an [isolated](crate::Test::isolated) test, before it starts.
pub struct Child {
    command: Command,
    folder: tempfile::TempDir,
}

impl Child {
    /// An empty folder, which is the child's working directory and is removed when it ends.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.command.env(name, value);
        self
    }

    /// The whole command, which may be changed or replaced by one that ends up running this test binary.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }
}

/// The test that this process was started to run, if it is a child.
pub(crate) fn assigned_test() -> Option<String> {
    std::env::var(ASSIGNMENT).ok()
}

pub(crate) fn run(name: &str, prepare: Prepare) -> Outcome {
    let mut child = Child { command: Command::new(std::env::current_exe()?), folder: tempfile::tempdir()? };
    child.command.env_clear().envs(ENVIRONMENT.iter().cloned());
    prepare(&mut child)?;
    let output = child.command.env(ASSIGNMENT, name).current_dir(child.folder.path()).output()?;
    if output.status.code() == Some(PASSED.into()) {
        return Ok(());
    }
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    Err(format!("the test's process ended with {}\n{stdout}{stderr}", output.status).into())
}
