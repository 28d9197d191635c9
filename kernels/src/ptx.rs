//! The PTX of each module: the embedded files, or those under [`prebuilt_directory`].

use std::io::{Error, ErrorKind, Result};

use miniz_oxide::inflate::decompress_to_vec_zlib;

use crate::binary::ptx_heading;
use crate::{Architecture, DIRECTORY_VARIABLE, Module, prebuilt_directory};

static EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/ptx_files.rs"));

/// The PTX of `module` for a device.
///
/// A file under `$GRAL_KERNEL_DIR/cuda` wins over the embedded one of the same name, and must have its parameters.
pub fn load(module: &Module, device: Architecture) -> Result<String> {
    let Some(name) = module.target_for(device).and_then(|target| target.ptx_file_name(module.name)) else {
        let message =
            format!("the kernels of {} need {:?}, but the device is {device:?}", module.name, module.targets[0]);
        return Err(Error::new(ErrorKind::Unsupported, message));
    };
    if let Some(path) = prebuilt_directory().map(|directory| directory.join("cuda").join(&name)) {
        let refusal =
            |kind, why: String| Error::new(kind, format!("{} (from {DIRECTORY_VARIABLE}): {why}", path.display()));
        match std::fs::read_to_string(&path) {
            Ok(text) if text.starts_with(&ptx_heading(module.interface)) => return Ok(text),
            Ok(_) => return Err(refusal(ErrorKind::InvalidData, "it was built for another version of gral".into())),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(refusal(error.kind(), error.to_string())),
        }
    }
    let text = EMBEDDED
        .iter()
        .find(|(embedded, _)| *embedded == name)
        .and_then(|(_, bytes)| decompress_to_vec_zlib(bytes).ok());
    text.and_then(|text| String::from_utf8(text).ok())
        .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{name} is not built: run `cargo xtask build-kernels`")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MODULES;

    /// Each module's PTX for each of these cards that can run it.
    fn each(capabilities: &[u32]) -> impl Iterator<Item = (&'static Module, String)> {
        let pairs =
            MODULES.iter().flat_map(|module| capabilities.iter().map(move |&it| (module, Architecture::Cuda(it))));
        pairs
            .filter(|&(module, device)| module.target_for(device).is_some())
            .map(|(module, device)| (module, load(module, device).unwrap()))
    }

    #[test]
    fn the_index_lists_exactly_the_entry_points() {
        for (module, ptx) in each(&[80, 90]) {
            let mut entries: Vec<_> = ptx.split(".entry ").skip(1).filter_map(|rest| rest.split('(').next()).collect();
            let mut listed = module.kernels.to_vec();
            entries.sort_unstable();
            listed.sort_unstable();
            assert_eq!(entries, listed, "{}", module.name);
        }
    }

    /// NVRTC accepts a call to a function that it only knows the name of, and the driver then refuses the module.
    #[test]
    fn no_module_calls_a_function_that_it_lacks() {
        for (module, ptx) in each(&[80, 90]) {
            assert!(!ptx.contains(".extern .func"), "{}", module.name);
        }
    }

    /// The driver's compiler, as of CUDA 13.0, sometimes makes an illegal instruction of that.
    #[test]
    fn no_async_copy_has_a_cache_policy() {
        for (module, ptx) in each(&[90]) {
            assert!(
                !ptx.lines().any(|line| line.contains("cp.async") && line.contains("cache_hint")),
                "{}",
                module.name
            );
        }
    }

    /// A kernel that is launched early and does not wait would read its inputs before they are written.
    #[test]
    fn every_kernel_waits_for_the_one_before_it_from_hopper_on() {
        for (module, ptx) in each(&[90, 120]) {
            for entry in ptx.split(".entry ").skip(1) {
                assert!(entry.contains("griddepcontrol.wait"), "{}: {:?}", module.name, entry.lines().next());
            }
        }
    }

    #[test]
    fn a_device_gets_the_newest_ptx_that_it_can_run() {
        let on = |capability| load(crate::families::random::philox::DRAW.entry.module, Architecture::Cuda(capability));
        assert!(on(89).unwrap().contains(".target sm_75"));
        assert!(on(120).unwrap().contains(".target sm_90"));
        assert_eq!(on(70).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
