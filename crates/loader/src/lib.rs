//! Finds and opens shared libraries at run time, so that a program builds with no vendor SDK and starts with no
//! driver. This crate serves gral's `-sys` crates and promises no Rust API beyond what they export: [`Error`],
//! [`Library::load`], [`Library::symbol`] and [`Opened::path`].
//!
//! A [`Library`] is opened at its first use, from the first of these that works:
//!
//! 1. The file or folder that its override variable names. Nothing else is tried if the variable is set, and the
//!    value `none` hides the library.
//! 2. A copy that is already in the process.
//! 3. Its file names, wherever the system's loader looks.
//! 4. The folders of its [`Sdk`]: those that variables such as `CUDA_PATH` name, then the usual prefixes.
//! 5. The active Python or conda environment.
//!
//! A library may [prefer](Library::preferring) some files, as those that the driver can run, to all others.
//!
//! A library in use is never closed, since drivers keep threads and exit handlers.
//!
//! ```
//! use gral_loader::{Library, Sdk};
//!
//! static LIBRARY: Library = Library::new("Example", "GRAL_LIBEXAMPLE").linux(&["libexample.so.1"]).sdk(Sdk::CUDA);
//!
//! gral_loader::functions! {
//!     LIBRARY;
//!     fn exampleInit(flags: u32) -> i32;
//! }
//!
//! // SAFETY: the function takes no pointer.
//! let error = unsafe { exampleInit(0) }.unwrap_err();
//! assert!(error.to_string().contains("GRAL_LIBEXAMPLE"));
//! ```

mod error;
mod library;
mod os;
mod search;
mod symbol;

pub use error::Error;
pub use library::{Library, Opened};
pub use search::Sdk;
pub use symbol::Symbol;
