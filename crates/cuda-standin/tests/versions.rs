//! Which of two builds of each of NVIDIA's libraries is taken, on the stand-in as a driver of CUDA 12 or 13.

use std::path::Path;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::{fs, ptr};

use gral_testing::{Child, Need, Outcome, Test};

/// NVIDIA's own libraries on the system's path would be taken in place of the test's.
static NO_CUDA: Need = Need::new("linux-without-cuda", || {
    let is_clean = cfg!(target_os = "linux") && gral_cublas_sys::LIBRARY.load().is_err();
    if is_clean { Ok(()) } else { Err("cuBLAS is installed, or this is not Linux".into()) }
});

/// Passes for all four libraries, of the CUDA in the text.
const SOURCE: &str = r#"
    #[unsafe(no_mangle)] static BANNER: [u8; 28] = *b"NCCL version 2.28.9+cudaXX.0";
    #[unsafe(no_mangle)] extern "C" fn cudnnGetCudartVersion() -> usize { XX000 }
    #[unsafe(no_mangle)] extern "C" fn cudnnGetVersion() -> usize { XX }
    #[unsafe(no_mangle)] extern "C" fn cublasCreate_v2() {}
    #[unsafe(no_mangle)] extern "C" fn cublasGetProperty(_: u32, out: &mut i32) -> u32 { *out = XX; 0 }
    #[unsafe(no_mangle)] extern "C" fn nvrtcVersion(out: &mut i32) -> u32 { *out = XX; 0 }
    #[unsafe(no_mangle)] extern "C" fn ncclGetVersion(out: &mut i32) -> u32 { *out = XX; 0 }
"#;

/// Puts the four libraries of CUDA `major` in `folder`.
fn install(major: usize, folder: &Path) -> Outcome {
    static BUILDS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        ["12", "13"].map(|major| {
            let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cuda-{major}.so"));
            gral_testing::build_library(&SOURCE.replace("XX", major), &file).unwrap();
            fs::read(file).unwrap()
        })
    });
    fs::create_dir_all(folder)?;
    let named = [format!("libcublas.so.{major}"), format!("libnvrtc.so.{major}")];
    let mut files = named.iter().map(String::as_str).chain(["libcudnn.so.9", "libcudnn_graph.so.9", "libnccl.so.2"]);
    Ok(files.try_for_each(|file| fs::write(folder.join(file), &BUILDS[major - 12]))?)
}

/// The CUDA of the cuBLAS, the NVRTC, the cuDNN and the NCCL that are taken.
fn taken() -> Outcome<[i32; 4]> {
    let (mut cublas, mut nvrtc, mut nccl) = (0, 0, 0);
    // SAFETY: each of these stores one integer at most.
    unsafe {
        let _ = gral_cublas_sys::cublasGetProperty(gral_cublas_sys::libraryPropertyType::MAJOR_VERSION, &mut cublas)?;
        let _ = gral_cuda_sys::nvrtc::nvrtcVersion(&mut nvrtc, ptr::null_mut())?;
        let _ = gral_nccl_sys::NCCL.ncclGetVersion(&mut nccl)?;
        Ok([cublas, nvrtc, gral_cudnn_sys::cudnnGetVersion()? as i32, nccl])
    }
}

/// CUDA 13's libraries are in the folder that `variable` leads to, and CUDA 12's in one that is searched later.
fn on_driver(driver: u32, variable: &'static str, wanted: i32) -> Test {
    let body = move || taken().map(|taken| assert_eq!(taken, [wanted; 4]));
    let name = format!("a_driver_of_{driver}_takes_{wanted}_with_13_under_{variable}");
    Test::new(name, body).needs(&NO_CUDA).isolated(move |child: &mut Child| {
        gral_cuda_standin::install(child)?;
        for library in ["CUBLAS", "NVRTC", "CUDNN", "NCCL"] {
            child.command().env_remove(format!("GRAL_LIB{library}"));
        }
        let (newer, older) = (child.folder().join("newer"), child.folder().join("older"));
        install(13, &newer.join("lib"))?;
        install(12, &older.join("lib"))?;
        child.env(variable, if variable == "CUDA_PATH" { newer } else { newer.join("lib") });
        child.env("CUDA_HOME", older).env("STANDIN_VERSION", (1000 * driver + 20).to_string());
        Ok(())
    })
}

fn main() -> ExitCode {
    let on_each_driver =
        |variable| [on_driver(12, variable, 12), on_driver(13, variable, 13), on_driver(11, variable, 13)];
    let tests = ["CUDA_PATH", "LD_LIBRARY_PATH"].into_iter().flat_map(on_each_driver);
    gral_testing::run([tests.collect()])
}
