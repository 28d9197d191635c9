//! Holds the sources to the layers of `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

use gral_testing::{Outcome, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![the_contract_imports_nothing_above_it, only_backends_know_vendors, backends_do_not_reach_into_the_front]
}

/// The files of `src` that everything may use.
const BASE: [&str; 7] = ["dtype.rs", "error.rs", "format", "function.rs", "host", "operator.rs", "properties.rs"];

fn files(path: &Path) -> Outcome<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    Ok(fs::read_dir(path)?.map(|entry| files(&entry?.path())).collect::<Outcome<Vec<_>>>()?.concat())
}

/// The code of each file under `parts` of `src`, without its comments.
fn code(parts: &[&str]) -> Outcome<Vec<(PathBuf, String)>> {
    let mut all = Vec::new();
    for part in parts {
        for file in files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part))? {
            let text = fs::read_to_string(&file)?;
            all.push((file, text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()));
        }
    }
    Ok(all)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// The names that code takes from the crate's root, with `*` for all of them.
fn taken_from_the_root(code: &str) -> Vec<&str> {
    let names = code.split("crate::").skip(1).flat_map(|rest| match rest.chars().next() {
        Some('{') => words(rest.split(';').next().unwrap_or(rest)).collect(),
        Some('*') => vec!["*"],
        _ => words(rest).take(1).collect::<Vec<_>>(),
    });
    names.collect()
}

/// The front's module, and all that the root takes from it.
fn names_of_the_front() -> Outcome<Vec<String>> {
    let root = code(&["lib.rs"])?.remove(0).1;
    let lists = root.split("pub use front::").skip(1).filter_map(|rest| rest.split(';').next());
    let names = lists.flat_map(|list| words(list.rsplit("::").next().unwrap_or(list)));
    let names: Vec<String> = names.chain(["front", "*"]).map(Into::into).collect();
    assert!(names.iter().any(|name| name == "Stream"), "{names:?}");
    Ok(names)
}

fn assert_none_taken(parts: &[&str], forbidden: &[String]) -> Outcome {
    for (file, code) in code(parts)? {
        let found = taken_from_the_root(&code).into_iter().find(|name| forbidden.iter().any(|it| it == name));
        assert_eq!(found, None, "in {}", file.display());
    }
    Ok(())
}

fn the_contract_imports_nothing_above_it() -> Outcome {
    let modules = ["backends", "collective", "dlpack", "interop", "kernel", "plugin", "registry"];
    let above = [names_of_the_front()?, modules.map(Into::into).into()].concat();
    assert_none_taken(&["backend"], &above)?;
    assert_none_taken(&BASE, &[above, vec!["backend".into(), "contract".into()]].concat())
}

fn only_backends_know_vendors() -> Outcome {
    let manifest = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"))?;
    // The crates that a backend's feature brings in.
    let optional = manifest.split("\"dep:gral-").skip(1).filter_map(|rest| rest.split('"').next());
    let mut marks: Vec<_> = optional.map(|name| format!("gral_{name}")).collect();
    assert!(marks.iter().any(|mark| mark == "gral_nccl"), "{marks:?}");
    marks.extend(["backends::", "feature = \"cuda\"", "feature = \"rocm\"", "feature = \"opencl\""].map(Into::into));
    for (file, code) in code(&["backend", "front", "collective", "interop.rs", "kernel", "plugin"])? {
        assert_eq!(marks.iter().find(|mark| code.contains(*mark)), None, "in {}", file.display());
    }
    Ok(())
}

fn backends_do_not_reach_into_the_front() -> Outcome {
    assert_none_taken(&["backends"], &names_of_the_front()?)
}
