//! Checks any gral backend, a third party's too, through gral's public API alone.
//!
//! A [`Suite`] holds cases: those of [case files](read_cases), and seeded ones whose answers come from a plain f64
//! reference. A [`Fuzzer`] draws more at random. Each tensor lies between guard bytes, so a stray write fails a case
//! as a wrong value does.
//!
//! ```
//! use gral_conformance::{Status, Suite};
//!
//! let device = gral::Device::best()?;
//! Suite::builtin().matching(&["counter"]).run(&device, |report| {
//!     assert_eq!(report.status, Status::Pass, "{}: {}", report.name, report.detail);
//! })?;
//! # Ok::<(), gral::Error>(())
//! ```

mod case;
mod compare;
mod element;
mod file;
mod format;
mod fuzzer;
mod generate;
mod ops;
mod reference;
mod run;
mod suite;
mod tensor;
mod workload;

pub use case::Case;
pub use file::{FileError, read_cases, write_cases};
pub use fuzzer::Fuzzer;
pub use suite::{Report, Status, Suite};
pub use workload::{Prepared, Workload};
