//! Bindings to the graph API of cuDNN 9. They need no toolkit to build, and load the library at the first call.
//!
//! Every function returns the vendor's own result inside a `Result`, which is an `Err` if the library or the function
//! is missing. cuDNN itself aborts the process if it misses one of its other files, or cuBLASLt: `gral-cudnn` looks
//! for those first.
//!
//! ```
//! match gral_cudnn_sys::LIBRARY.load() {
//!     Ok(library) => println!("found {}", library.path().display()),
//!     Err(error) => println!("{error}"),
//! }
//! ```

mod generated;

use std::path::Path;

pub use generated::*;
pub use gral_loader::Error as LoadError;
use gral_loader::{Library, Opened, Sdk};

/// cuDNN, which `GRAL_LIBCUDNN` overrides.
pub static LIBRARY: Library = Library::new("cuDNN 9", "GRAL_LIBCUDNN")
    .linux(&["libcudnn.so.9"])
    .windows(&["cudnn64_9.dll"])
    .sdk(Sdk::CUDA)
    .preferring("cudnnGetVersion", suits_driver)
    .wheels(&["nvidia/cudnn/lib", "nvidia/cudnn/bin", "torch/lib"])
    // On Windows cuDNN opens its other parts by name, and misses them in a folder that is not on `PATH`.
    .companions(&["cudnn_"]);

/// The builds for CUDA 12 and 13 have the same names, so the part that knows is asked.
fn suits_driver(path: &Path) -> bool {
    let part = if cfg!(windows) { "cudnn_graph64_9.dll" } else { "libcudnn_graph.so.9" };
    gral_cuda_sys::compatibility::driver_runs(|| {
        let part = path.is_absolute().then_some(path)?.canonicalize().ok()?.with_file_name(part);
        // SAFETY: it is a file of cuDNN's own installation, and the function takes nothing and returns a `size_t`.
        unsafe { Opened::ask_apart(&part, "cudnnGetCudartVersion") }.map(|version| version as u32 / 1000)
    })
}
