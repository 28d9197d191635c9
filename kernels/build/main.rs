//! Generates the Rust side of the kernels from their sources, so that a launch that does not fit its kernel does not
//! compile.

// The library uses the rest of these.
#[allow(dead_code)]
#[path = "../src/binary.rs"]
mod binary;
#[macro_use]
#[path = "../src/tables.rs"]
mod tables;
#[allow(dead_code)]
#[path = "../src/target.rs"]
mod target;

mod header;
mod ptx;
mod rust;
mod stored;
mod types;
mod variants;

use std::path::PathBuf;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    for folder in ["families", "include", "prelude"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let families = variants::families()?;
    fs::write(out.join("types.h"), types::c())?;
    fs::write(out.join("generated.rs"), rust::generate(&families)?)?;
    if env::var_os("CARGO_FEATURE_PTX").is_some() {
        println!("cargo::rerun-if-changed=ptx");
        ptx::embed(&families, &out)?;
    }
    Ok(())
}
