//! Installations that are missing, broken or odd. Each test has a process of its own.

use std::path::PathBuf;
use std::{env, fs};

use gral_opencl::{Buffer, Device, Error, Platform};
use gral_testing::{Child, Need, Outcome, Test, build_library};

use crate::{OPENCL, queue};

const POCL_REGISTRATION: &str = "/etc/OpenCL/vendors/pocl.icd";

static POCL: Need = Need::new("pocl", || Ok(fs::metadata(POCL_REGISTRATION).map(drop)?));
static INTEL: Need = Need::new("intel-opencl", || Ok(fs::metadata(vendors("intel-opencl")?).map(drop)?));
static POCL_5: Need = Need::new("pocl-5", || Ok(fs::metadata(vendors("pocl-5")?).map(drop)?));

/// Where `.ci/install` registers one of the drivers that it fetches.
fn vendors(driver: &str) -> Outcome<PathBuf> {
    let under = |variable, folder| env::var_os(variable).map(|base| PathBuf::from(base).join(folder));
    let cache = under("GRAL_CACHE_DIR", "").or(under("XDG_CACHE_HOME", "gral")).or(under("HOME", ".cache/gral"));
    Ok(cache.ok_or("there is no cache folder")?.join(driver).join("etc/OpenCL/vendors"))
}

fn register_only(child: &mut Child, driver: &str) -> Outcome {
    child.env("OCL_ICD_VENDORS", vendors(driver)?).env("GRAL_LIBNVIDIA_OPENCL", "none");
    child.command().env_remove("OCL_ICD_FILENAMES");
    Ok(())
}

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("loading::no_library", || fails_with("GRAL_LIBOPENCL=")).isolated(|child| point_at(child, "absent")),
        Test::new("loading::a_file_that_is_no_library", || fails_with("notes.txt")).isolated(|child| {
            fs::write(child.folder().join("notes.txt"), "no library")?;
            point_at(child, "notes.txt")
        }),
        Test::new("loading::a_stub_with_no_symbols", || fails_with("has no function clGetPlatformIDs"))
            .isolated(|child| stand_in(child, "")),
        Test::new("loading::a_status_newer_than_the_header", || {
            fails_with("clGetPlatformIDs failed with an unknown status (-4242)")
        })
        .isolated(|child| stand_in(child, r#"#[unsafe(no_mangle)] extern "C" fn clGetPlatformIDs() -> i32 { -4242 }"#)),
        Test::of(a_loader_with_no_driver_has_no_device).needs(&OPENCL).isolated(register_nothing),
        Test::of(a_driver_with_no_icd_file_works).needs(&OPENCL).needs(&POCL).isolated(|child| {
            child.env("GRAL_LIBNVIDIA_OPENCL", fs::read_to_string(POCL_REGISTRATION)?.trim());
            register_nothing(child)
        }),
        Test::of(a_registered_driver_is_listed_once).needs(&OPENCL).needs(&POCL).isolated(|child| {
            child.env("GRAL_LIBNVIDIA_OPENCL", fs::read_to_string(POCL_REGISTRATION)?.trim());
            child.env("OCL_ICD_VENDORS", POCL_REGISTRATION).command().env_remove("OCL_ICD_FILENAMES");
            Ok(())
        }),
        Test::of(intels_runtime_gets_subgroups_and_dot_products)
            .needs(&OPENCL)
            .needs(&INTEL)
            .isolated(|child| register_only(child, "intel-opencl")),
        Test::of(pocls_subgroups_go_unused)
            .needs(&OPENCL)
            .needs(&POCL_5)
            .isolated(|child| register_only(child, "pocl-5")),
    ]
}

fn point_at(child: &mut Child, name: &str) -> Outcome {
    let path = child.folder().join(name);
    child.env("GRAL_LIBOPENCL", path);
    Ok(())
}

/// The override names a folder that has only the versioned file, as a machine with no SDK does.
fn stand_in(child: &mut Child, source: &str) -> Outcome {
    build_library(source, &child.folder().join("lib/libOpenCL.so.1"))?;
    point_at(child, if cfg!(target_os = "linux") { "lib" } else { "lib/libOpenCL.so.1" })
}

fn register_nothing(child: &mut Child) -> Outcome {
    let empty = child.folder().to_owned();
    child.env("OCL_ICD_VENDORS", empty).command().env_remove("OCL_ICD_FILENAMES");
    Ok(())
}

fn fails_with(expected: &str) {
    let error: Error = Device::all().unwrap_err();
    assert!(error.to_string().contains(expected), "{error}");
}

fn a_loader_with_no_driver_has_no_device() -> Outcome {
    assert_eq!(Device::all()?, []);
    Ok(())
}

/// PoCL stands in for NVIDIA's driver.
fn a_driver_with_no_icd_file_works() -> Outcome {
    let queue = queue()?;
    let (buffer, mut read) = (Buffer::new(queue.context(), 4)?, [0_u32]);
    queue.fill(&buffer, 0, 4, 7_u32)?;
    queue.read(&buffer, 0, &mut read)?;
    assert_eq!(read, [7]);
    Ok(())
}

fn a_registered_driver_is_listed_once() -> Outcome {
    assert_eq!(Platform::all()?.len(), 1);
    Ok(())
}

/// The suite's run there is all that tests the code for them.
fn intels_runtime_gets_subgroups_and_dot_products() -> Outcome {
    let options = queue()?.context().device().kernel_options()?;
    assert!(options.contains("GRAL_HAS_SUBGROUPS") && options.contains("GRAL_HAS_INTEGER_DOT"), "{options}");
    Ok(())
}

fn pocls_subgroups_go_unused() -> Outcome {
    let device = &Device::all()?[0];
    let options = device.kernel_options()?;
    assert!(device.has_extension("cl_khr_subgroup_shuffle")? && !options.contains("GRAL_HAS_SUBGROUPS"), "{options}");
    Ok(())
}
