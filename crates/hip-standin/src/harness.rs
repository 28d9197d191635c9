//! Sets up a process to run on the stand-in, or on the real libraries that `cargo xtask fetch-rocm` unpacks.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use gral_testing::{Child, Need, Outcome, Test};

/// Starts each line that the stand-in prints when it refuses a call as misuse.
pub const REJECTION: &str = "the HIP stand-in rejects";

/// The stand-in can run here.
pub static STAND_IN: Need = Need::new("hip-standin", || {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        return Err("it runs on x86-64 Linux only".into());
    }
    let probe = "(_Float16)__builtin_bit_cast(float, 0)";
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("probe.cpp"), format!("float probe = {probe};"))?;
    let compiled = Command::new("c++").args(["-fsyntax-only", "probe.cpp"]).current_dir(&folder).output();
    compiled.ok().filter(|output| output.status.success()).ok_or("c++ is not GCC 12 or newer")?;
    Ok(())
});

/// ROCm 7's libraries are in the cache.
pub static ROCM_7: Need = Need::new("rocm-libraries", || fetched(&rocm_7()).and(fetched(&hipblaslt())));

/// ROCm 6's HIP runtime is in the cache.
pub static ROCM_6: Need = Need::new("rocm-libraries", || fetched(&rocm_6()));

fn fetched(folder: &Path) -> Outcome {
    if folder.exists() { Ok(()) } else { Err("run `cargo xtask fetch-rocm`".into()) }
}

pub(crate) fn cache() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = variable("GRAL_CACHE_DIR").unwrap_or_else(|| user().unwrap_or_else(env::temp_dir).join("gral"));
    std::path::absolute(&folder).unwrap_or(folder)
}

/// The folder of ROCm 7's libraries.
pub fn rocm_7() -> PathBuf {
    cache().join("downloads/rocm-7/usr/lib/x86_64-linux-gnu")
}

fn hipblaslt() -> PathBuf {
    cache().join("downloads/hipblaslt/usr/lib/x86_64-linux-gnu")
}

/// The folder of ROCm 6's libraries.
pub fn rocm_6() -> PathBuf {
    cache().join("downloads/rocm-6/prefix/lib")
}

/// The stand-in's shared library, which Cargo puts beside each test that depends on this crate.
pub fn library() -> Outcome<PathBuf> {
    Ok(env::current_exe()?.with_file_name("libgral_hip_standin.so"))
}

/// Makes `command` find the stand-in as HIP and hiprtc, and find no other library of ROCm.
pub fn use_stand_in(command: &mut Command) -> Outcome {
    command.env("GRAL_LIBAMDHIP64", library()?).env("GRAL_LIBHIPRTC", library()?);
    command.env("GRAL_LIBROCBLAS", "none").env("GRAL_LIBHIPBLASLT", "none").env("GRAL_LIBMIOPEN", "none");
    Ok(())
}

/// As [`use_stand_in`], with its rocBLAS and MIOpen too. `folder` gets the empty files that pass for rocBLAS's kernels.
pub fn use_stand_in_libraries(command: &mut Command, folder: &Path) -> Outcome {
    for architecture in ["gfx90a", "gfx1100"] {
        std::fs::write(folder.join(format!("TensileLibrary_lazy_{architecture}.dat")), "")?;
    }
    use_stand_in(command)?;
    command.env("GRAL_LIBROCBLAS", library()?).env("GRAL_LIBMIOPEN", library()?).env("ROCBLAS_TENSILE_LIBPATH", folder);
    Ok(())
}

/// Makes `command` show what blocks share by mistake: they run in `orders`, on devices as wide as an MI210, so that
/// kernels split their work as they would there, and gral fills its scratch memory with NaNs.
pub fn disorder(command: &mut Command, orders: &str) {
    command.env("GRAL_STANDIN_ORDER", orders).env("GRAL_STANDIN_UNITS", "104").env("GRAL_POISON_SCRATCH", "1");
}

/// Runs each test on the stand-in, in a process of its own.
pub fn on_stand_in(tests: Vec<Test>) -> Vec<Test> {
    tests.into_iter().map(|test| test.needs(&STAND_IN).isolated(|child| use_stand_in(child.command()))).collect()
}

/// A command that runs `program` with ROCm 7's real libraries, under the newer C library that they need.
///
/// The libraries in `first` take the place of those of the same names.
pub fn with_rocm_7(program: &Path, first: &Path) -> Outcome<Command> {
    let mut command = Command::new(rocm_7().join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").arg(env::join_paths([first, &rocm_7(), &hipblaslt()])?).arg(program);
    Ok(command)
}

/// For [`Test::isolated`]: runs the test on ROCm 7, with any GPU hidden.
pub fn use_rocm_7(child: &mut Child) -> Outcome {
    *child.command() = with_rocm_7(&env::current_exe()?, &rocm_7())?;
    child.env("HIP_VISIBLE_DEVICES", "-1");
    Ok(())
}

/// For [`Test::isolated`]: runs the test on ROCm 6, with any GPU hidden.
pub fn use_rocm_6(child: &mut Child) -> Outcome {
    child.env("GRAL_LIBAMDHIP64", rocm_6()).env("GRAL_LIBHIPRTC", rocm_6()).env("HIP_VISIBLE_DEVICES", "-1");
    Ok(())
}

/// Makes a command that runs `program` with the real rocBLAS, hipBLASLt and MIOpen on top of the stand-in. It
/// keeps links and logs in `folder`.
pub fn with_libraries_on_stand_in(program: &Path, folder: &Path) -> Outcome<Command> {
    #[cfg(unix)]
    std::os::unix::fs::symlink(library()?, folder.join("libamdhip64.so.7"))?;
    let mut command = with_rocm_7(program, folder)?;
    command.env("GRAL_LIBAMDHIP64", library()?).env("GRAL_LIBHIPRTC", library()?);
    // MIOpen compiles its kernels with the real hiprtc, which has no GPU to ask and no headers of its own.
    let headers = cache().join("downloads/rocm-7/usr/include");
    command.env("HIPRTC_COMPILE_OPTIONS_APPEND", format!("-I{} --offload-arch=gfx90a", headers.display()));
    command.env("MIOPEN_CUSTOM_CACHE_DIR", cache().join("miopen")).env("MIOPEN_USER_DB_PATH", folder);
    // These need an assembler, or tuning tables that are not unpacked.
    for solvers in ["CONV_IMPLICIT_GEMM", "GCN_ASM_KERNELS", "CONV_WINOGRAD"] {
        command.env(format!("MIOPEN_DEBUG_{solvers}"), "0");
    }
    Ok(command)
}

/// Runs each test with the real rocBLAS and MIOpen on top of the stand-in, in a process of its own. That process has
/// `variables` set.
pub fn on_libraries(variables: &'static [(&str, &str)], tests: Vec<Test>) -> Vec<Test> {
    let prepare = move |child: &mut Child| {
        *child.command() = with_libraries_on_stand_in(&env::current_exe()?, child.folder())?;
        child.command().envs(variables.iter().copied());
        Ok(())
    };
    tests.into_iter().map(|test| test.needs(&STAND_IN).needs(&ROCM_7).isolated(prepare)).collect()
}

/// Runs `body`, and returns what the process wrote to standard error meanwhile, such as a library's log.
#[cfg(unix)]
pub fn logged(body: impl FnOnce() -> Outcome) -> Outcome<String> {
    use std::os::fd::{AsFd, AsRawFd};

    let (file, original) = (tempfile::NamedTempFile::new()?, std::io::stderr().as_fd().try_clone_to_owned()?);
    // SAFETY: the descriptor is open, and only standard error is replaced.
    let redirect = |target: i32| unsafe { libc::dup2(target, libc::STDERR_FILENO) };
    redirect(file.as_raw_fd());
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
    redirect(original.as_raw_fd());
    let log = std::fs::read_to_string(file)?;
    outcome.unwrap_or_else(|_| Err("it panicked".into())).map_err(|error| format!("{error}\n{log}"))?;
    Ok(log)
}

fn control(name: &str, argument: usize) -> Outcome<usize> {
    let address = gral_hip_sys::runtime::LIBRARY.symbol(name)?;
    // SAFETY: each of the stand-in's own functions takes at most one word, and returns one.
    let function =
        unsafe { std::mem::transmute::<*mut std::ffi::c_void, extern "C" fn(usize) -> usize>(address.as_ptr()) };
    Ok(function(argument))
}

/// How many calls the stand-in in this process has refused as misuse.
pub fn rejections() -> Outcome<usize> {
    control("standinRejections", 0)
}

/// How many of its allocations and handles are live.
pub fn live_objects() -> Outcome<usize> {
    control("standinLiveObjects", 0)
}

/// Makes the call after the next `calls` fail. Calls that release something are not counted, and never fail.
pub fn fail_after(calls: usize) -> Outcome {
    control("standinFailAfter", calls).map(drop)
}

/// Takes back [`fail_after`], and says whether the failure had yet to happen.
pub fn cancel_failure() -> Outcome<bool> {
    Ok(control("standinFailAfter", usize::MAX)? != 0)
}
