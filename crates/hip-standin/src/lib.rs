//! A stand-in for `libamdhip64` and `libhiprtc`, for tests on machines with no AMD GPU. It is never published.
//!
//! Its hiprtc compiles HIP source for the host, and its runtime runs that code with one fiber a thread, so barriers
//! and shuffles are real. It has two devices, and is stricter than AMD's runtime:
//!
//! - Work stays queued until something waits for it, so a missing wait gives wrong numbers.
//! - Handles and addresses are never reused. A stale handle, a copy out of bounds, a pointer argument outside any
//!   allocation and a call on the wrong device are errors, and are reported on standard error too.
//! - Each allocation ends at a page that faults.
//! - A block's shared memory starts as NaNs, and a launch's blocks can run in any order.
//!
//! A device has the matrix instructions of its architecture, with their layouts. Those of gfx90a flush subnormal inputs.
//!
//! It also has a plain rocBLAS of its own, which computes products as rocBLAS's manual defines them, and a
//! MIOpen that only makes handles. Making a handle while any stream captures ends the process, as it does in ROCm, and
//! work of one handle that overlaps on two streams is a misuse.
//!
//! Real code objects, such as those of rocBLAS, MIOpen and MLIR, are accepted and not run.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `GRAL_STANDIN_ARCH` | The devices' architectures. The default is `gfx90a,gfx1100`: warps of 64 and 32 |
//! | `GRAL_STANDIN_UNITS` | The devices' compute units. The default is 4, too few for some kernels to split their work |
//! | `GRAL_STANDIN_ORDER` | The orders of blocks that launches take by turns, such as `reversed,shuffled,interleaved` |
//! | `GRAL_STANDIN_SEED` | Any text, which changes the random orders |
//! | `GRAL_STANDIN_VERSION` | What `hipRuntimeGetVersion` says. The default is `70200000` |
//! | `GRAL_STANDIN_LOG` | A file that gets one line for each call |
//! | `GRAL_STANDIN_CXXFLAGS` | More flags for `c++`, such as `-g -fsanitize=alignment` |
//! | `GRAL_STANDIN_REPLACE` | `OLD=>NEW`: edits each source before it is compiled, to plant a fault |
//! | `GRAL_STANDIN_TWINS` | A HIP source whose kernels run in place of a real code object's kernels of the same names |
//!
//! The default order is `forward`. It, `reversed` and `shuffled` run each block to its end. `interleaved` keeps eight
//! alive, and goes on with a random one after each barrier, fence and atomic. Writes are seen at once in every order,
//! so a missing fence does not show.
//!
//! It runs on x86-64 Linux only. [`harness`] sets up a test's process.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod api;
pub mod harness;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod kernel;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod machine;
