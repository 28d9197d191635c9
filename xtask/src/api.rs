//! `cargo xtask check-api`: every item that a release documented is still documented, at the same path.
//!
//! A release's `items.txt` has a line for each page of its API reference: the page, and then the methods, fields,
//! variants, constants and implemented traits on it. Signatures are left to the frozen programs beside that file.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gral_xtask::{cargo, root, run};

use crate::packages::published;

/// The published crates that promise no API. The `-sys` crates follow the vendors' headers, which `bindgen` checks.
const UNPROMISED: [&str; 6] = ["gral-loader", "gral-common", "gral-kernels", "gral-models", "gral-mlir", "gral-cli"];
const MEMBERS: [&str; 6] = ["method", "tymethod", "variant", "structfield", "associatedconstant", "associatedtype"];
/// Traits that the compiler implements, and that no program is likely to name.
const INCIDENTAL: [&str; 5] = ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "UnsafeUnpin", "UnwindSafe"];

#[derive(clap::Args)]
pub struct Options {
    /// Write today's items to this file instead, for a new release.
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Read the reference that is in this folder, and build none.
    #[arg(long, value_name = "FOLDER")]
    reference: Option<PathBuf>,
}

pub fn check(options: &Options) -> Result<()> {
    let reference = options.reference.clone().map_or_else(build_reference, Ok)?;
    if let Some(path) = &options.record {
        return Ok(fs::write(path, listing(&reference)?)?);
    }
    let lists = root().join("crates/compatibility").read_dir()?.flatten().map(|entry| entry.path().join("items.txt"));
    let lists = lists.filter(|list| list.is_file()).map(fs::read_to_string).collect::<Result<String, _>>()?;
    ensure!(!lists.is_empty(), "no release has an items.txt");
    let lost = lost(&lists, &reference);
    ensure!(lost.is_empty(), "released items are gone:\n{}", lost.join("\n"));
    eprintln!("{} released pages have all their items", lists.lines().count());
    Ok(())
}

fn build_reference() -> Result<PathBuf> {
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    run(cargo().args(["doc", "--quiet", "--workspace", "--no-deps", "--lib"]).env("RUSTDOCFLAGS", "-D warnings"))?;
    Ok(root().join(target).join("doc"))
}

fn listing(reference: &Path) -> Result<String> {
    let mut lines = BTreeSet::new();
    let packages = published::all()?.into_iter().map(|package| package.name);
    for name in packages.filter(|name| !name.ends_with("-sys") && !UNPROMISED.contains(&name.as_str())) {
        let folder = name.replace('-', "_");
        let index = fs::read_to_string(reference.join(&folder).join("all.html")).with_context(|| name.clone())?;
        let links = index.split("<li><a href=\"").filter_map(|rest| rest.split('"').next()?.strip_suffix(".html"));
        for page in links.filter(|page| !page.starts_with("sys/")).map(|page| format!("{folder}/{page}")) {
            let html = fs::read_to_string(reference.join(format!("{page}.html")))?;
            lines.insert(members(&html).into_iter().fold(page, |line, member| line + " " + member) + "\n");
        }
    }
    Ok(lines.into_iter().collect())
}

fn lost(lists: &str, reference: &Path) -> Vec<String> {
    let mut lost = Vec::new();
    for line in lists.lines() {
        let (page, wanted) = line.split_once(' ').unwrap_or((line, ""));
        match fs::read_to_string(reference.join(format!("{page}.html"))) {
            Ok(html) => {
                let found = members(&html);
                lost.extend(
                    wanted.split_whitespace().filter(|it| !found.contains(it)).map(|it| format!("{page}: {it}")),
                );
            }
            Err(_) => lost.push(page.into()),
        }
    }
    lost
}

/// The names on one page, read from rustdoc's anchors.
fn members(html: &str) -> BTreeSet<&str> {
    let (mut names, mut is_own) = (BTreeSet::new(), true);
    for anchor in html.split(" id=\"").skip(1).filter_map(|rest| rest.split('"').next()) {
        if ["blanket-implementations", "implementors", "foreign-impls"].contains(&anchor) {
            break;
        }
        // The methods that follow these headings are another type's, or a trait's.
        is_own &= !anchor.starts_with("deref-methods") && anchor != "trait-implementations";
        let name = match anchor.split_once('.') {
            Some((kind, name)) => Some(name).filter(|_| is_own && MEMBERS.contains(&kind)),
            None => anchor.strip_prefix("impl-").filter(|rest| rest.contains("-for-")),
        };
        names
            .extend(name.and_then(|name| name.split(['-', '%', '.']).next()).filter(|name| !INCIDENTAL.contains(name)));
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_page_method_or_trait_is_named() -> Result<()> {
        let reference = tempfile::tempdir()?;
        let anchors =
            "method.kept-1 trait-implementations impl-Clone-for-A method.clone blanket-implementations impl-Send-for-T";
        let html: String = anchors.split(' ').map(|anchor| format!("<h3 id=\"{anchor}\">")).collect();
        fs::write(reference.path().join("struct.A.html"), html)?;
        let lost = lost("struct.A Clone Send clone kept\nfn.b\n", reference.path());
        assert_eq!(lost, ["struct.A: Send", "struct.A: clone", "fn.b"]);
        Ok(())
    }
}
