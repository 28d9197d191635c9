//! Reads committed PTX, for the build and for `cargo xtask build-kernels`.
//!
//! A module's PTX for a newer target often differs in a few lines from that for its first one. It is then kept as a patch,
//! since a package's compression would not see what the two have in common.

use std::fs;
use std::path::{Path, PathBuf};

use diffy::Patch;

/// Where the patch is that stands for the PTX at `path`.
pub fn patch_path(path: &Path) -> PathBuf {
    path.with_extension("patch")
}

/// The PTX at `path`, or else what its patch makes of the PTX at `first`. It is `None` if neither is there, or if the patch
/// is for another text.
pub fn read(path: &Path, first: &Path) -> Option<String> {
    fs::read_to_string(path).ok().or_else(|| {
        let patch = fs::read_to_string(patch_path(path)).ok()?;
        diffy::apply(&fs::read_to_string(first).ok()?, &Patch::from_str(&patch).ok()?).ok()
    })
}
