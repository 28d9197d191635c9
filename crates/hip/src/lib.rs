//! A safe interface to AMD's HIP runtime and hiprtc, of ROCm 6 and 7. It builds with no SDK.
//!
//! ```
//! use gral_hip::{Buffer, Context, Device, MemoryKind, Stream};
//!
//! fn round_trip() -> gral_hip::Result<[f32; 3]> {
//!     let context = Context::primary(Device::get(0)?)?;
//!     let stream = Stream::new(&context)?;
//!     let mut buffer = Buffer::<f32>::new(&context, MemoryKind::Device, 3)?;
//!     stream.upload(&mut buffer, &[1.0, 2.0, 3.0])?;
//!     let mut result = [0.0; 3];
//!     stream.download(&mut result, &buffer)?;
//!     Ok(result)
//! }
//!
//! match round_trip() {
//!     Ok(result) => assert_eq!(result, [1.0, 2.0, 3.0]),
//!     Err(error) => println!("no GPU: {error}"),
//! }
//! ```
//!
//! - **Objects keep their parents alive** and work on any thread. Each call makes its device current, and then puts
//!   back whatever was current before.
//! - **A [`Buffer`] orders its own uses**, across streams and against the host, and waits for them when it is dropped.
//!   That costs an event a call. The `_raw` methods take plain addresses, cost nothing extra, and are `unsafe`.
//! - **`from_raw` borrows** a handle that someone else owns, and never destroys it.
//! - **Nothing panics** over a missing runtime, and a failure inside `Drop` is ignored.

mod buffer;
mod callback;
mod captures;
mod context;
mod copy;
mod device;
mod error;
mod event;
mod graph;
pub mod hiprtc;
mod launch;
mod memory;
mod module;
mod stream;

pub use buffer::{Buffer, Slice, SliceMut};
pub use captures::outside_captures;
pub use context::{Context, check_same_runtime};
pub use device::{Device, Properties, runtime_version};
pub use event::Event;
pub use gral_common::{Error, ErrorKind, Float, FloatType, Result, bf16, f16};
pub use gral_hip_sys::runtime as sys;
pub use graph::Graph;
pub use launch::{Argument, Launch};
pub use memory::{MemoryKind, PointerInfo, Registration};
pub use module::{Function, Module};
pub use stream::Stream;
