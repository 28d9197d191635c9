//! The PTX of each module: the embedded files, or those under [`prebuilt_directory`].

use std::io::{Error, ErrorKind, Result};

use crate::{DIRECTORY_VARIABLE, Module, prebuilt_directory};

static EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/ptx_files.rs"));

/// The PTX of `module` for a device of compute capability `capability`, where 86 is 8.6.
///
/// A file under `$GRAL_KERNEL_DIR/cuda` wins over the embedded one of the same name.
pub fn load(module: &Module, capability: u32) -> Result<String> {
    let Some(&architecture) = module.architectures.iter().rfind(|&&architecture| architecture <= capability) else {
        let (name, oldest) = (module.name, module.architectures[0]);
        let message = format!("the kernels of {name} need compute_{oldest}, but the device is compute_{capability}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    };
    let name = module.ptx_file_name(architecture);
    if let Some(directory) = prebuilt_directory() {
        let path = directory.join("cuda").join(&name);
        match std::fs::read(&path).and_then(|bytes| decompress(&bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                return Err(Error::new(
                    error.kind(),
                    format!("{} (from {DIRECTORY_VARIABLE}): {error}", path.display()),
                ));
            }
            Ok(text) => return Ok(text),
        }
    }
    match EMBEDDED.iter().find(|(embedded, _)| *embedded == name) {
        Some((_, bytes)) => decompress(bytes),
        None => Err(Error::new(ErrorKind::NotFound, format!("{name} is not built: run `cargo xtask build-kernels`"))),
    }
}

fn decompress(bytes: &[u8]) -> Result<String> {
    let text = miniz_oxide::inflate::decompress_to_vec_zlib(bytes).ok().and_then(|text| String::from_utf8(text).ok());
    text.ok_or_else(|| Error::new(ErrorKind::InvalidData, "not a compressed PTX file"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::MODULES;

    #[test]
    fn the_index_lists_exactly_the_entry_points() {
        for module in MODULES {
            for &architecture in module.architectures {
                let ptx = load(module, architecture).unwrap();
                let mut entries: Vec<_> =
                    ptx.split(".entry ").skip(1).filter_map(|rest| rest.split('(').next()).collect();
                let mut listed = module.kernels.to_vec();
                entries.sort_unstable();
                listed.sort_unstable();
                assert_eq!(entries, listed, "{}", module.name);
            }
        }
    }

    /// NVRTC accepts a call to a function that it only knows the name of, and the driver then refuses the module.
    #[test]
    fn no_module_calls_a_function_that_it_lacks() {
        for module in MODULES {
            for &architecture in module.architectures {
                assert!(!load(module, architecture).unwrap().contains(".extern .func"), "{}", module.name);
            }
        }
    }

    /// The driver's compiler, as of CUDA 13.0, sometimes makes an illegal instruction of that.
    #[test]
    fn no_asynchronous_copy_has_a_cache_policy() {
        for module in MODULES {
            let ptx = load(module, 90).unwrap();
            assert!(
                !ptx.lines().any(|line| line.contains("cp.async") && line.contains("cache_hint")),
                "{}",
                module.name
            );
        }
    }

    /// A kernel that is launched early and does not wait would read its inputs before they are written.
    #[test]
    fn every_kernel_waits_for_the_one_before_it_on_hopper() {
        for module in MODULES {
            for entry in load(module, 90).unwrap().split(".entry ").skip(1) {
                assert!(entry.contains("griddepcontrol.wait"), "{}: {:?}", module.name, entry.lines().next());
            }
        }
    }

    #[test]
    fn a_device_gets_the_newest_ptx_that_it_can_run() {
        let module = &crate::index::RANDOM;
        assert!(load(module, 89).unwrap().contains(".target sm_75"));
        assert!(load(module, 120).unwrap().contains(".target sm_90"));
        assert_eq!(load(module, 70).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
