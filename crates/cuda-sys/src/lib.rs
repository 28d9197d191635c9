//! Bindings to the CUDA driver API and NVRTC. They need no toolkit to build, and load their library at the first call.
//!
//! Every function returns the vendor's own status inside a `Result`, which is an `Err` if the library or the function
//! is missing. The bindings follow the headers of CUDA 12.2, so they work with drivers from R535 on.
//!
//! ```
//! let mut version = 0;
//! // SAFETY: `version` is a live integer.
//! match unsafe { gral_cuda_sys::driver::cuDriverGetVersion(&mut version) } {
//!     Ok(status) => println!("{status:?}: CUDA {version}"),
//!     Err(error) => println!("{error}"),
//! }
//! ```

#[doc(hidden)]
pub mod compatibility;
pub mod driver;
pub mod nvrtc;

pub use gral_loader::Error as LoadError;
