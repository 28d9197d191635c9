//! Compresses the committed PTX, which is text so that version control can keep its changes small.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use miniz_oxide::deflate::compress_to_vec_zlib;

use crate::binary::ptx_heading;
use crate::variants::Family;
use crate::{Result, stored};

/// Cargo does not optimize build scripts, and the best level would take ten times as long to save a fifth.
const LEVEL: u8 = 1;

/// Writes the table that `src/ptx.rs` includes. A file that is not built yet is left out of it.
pub fn embed(families: &[Family], out: &Path) -> Result<()> {
    let mut table = String::from("&[\n");
    for variant in families.iter().flat_map(|family| &family.variants) {
        for (module, target) in variant.modules.iter().flat_map(|it| variant.targets.iter().map(move |on| (it, on))) {
            let Some(name) = target.ptx_file_name(&module.name) else { continue };
            let first =
                variant.targets.iter().find_map(|target| target.ptx_file_name(&module.name)).unwrap_or_default();
            let (folder, packed) = (Path::new("ptx"), out.join(&name));
            let Some(text) = stored::read(&folder.join(&name), &folder.join(first)) else { continue };
            if !text.starts_with(&ptx_heading(module.interface)) {
                return Err(format!("{name} was built for other parameters: run `cargo xtask build-kernels`").into());
            }
            // The first line has a hash of the rest.
            let (stamp, first_line) = (packed.with_extension("stamp"), text.lines().next().unwrap_or_default());
            if !fs::read_to_string(&stamp).is_ok_and(|stamp| stamp == first_line) {
                fs::write(&packed, compress_to_vec_zlib(text.as_bytes(), LEVEL))?;
                fs::write(stamp, first_line)?;
            }
            writeln!(table, "({name:?}, include_bytes!({packed:?})),")?;
        }
    }
    Ok(fs::write(out.join("ptx_files.rs"), table + "]")?)
}
