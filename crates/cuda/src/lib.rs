//! A safe interface to the CUDA driver API and NVRTC. It builds with no toolkit, and needs only a driver, from R535 on.
//!
//! ```
//! use gral_cuda::{Buffer, Context, Device, MemoryKind, Stream};
//!
//! fn round_trip() -> gral_cuda::Result<[f32; 3]> {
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
//! - **Objects keep their parents alive** and work on any thread. Each call makes its context current, and then puts
//!   back whatever was current before.
//! - **A [`Buffer`] orders its own uses**, across streams and against the host, and waits for them when it is dropped.
//!   That costs an event a call. The `_raw` methods take plain addresses, cost nothing extra, and are `unsafe`.
//! - **`from_raw` borrows** a handle that someone else owns, and never destroys it.
//! - **Nothing panics** over a missing driver, and a failure inside `Drop` is ignored.

mod buffer;
mod callback;
mod context;
mod copy;
mod device;
mod error;
mod event;
mod graph;
mod launch;
mod memory;
mod module;
pub mod nvrtc;
mod stream;
mod tensor_map;

pub use buffer::{Buffer, Slice, SliceMut};
pub use context::Context;
pub use device::{Device, driver_version};
pub use event::Event;
pub use gral_common::{Error, ErrorKind, Float, FloatType, Result, bf16, f16};
pub use gral_cuda_sys::driver as sys;
pub use graph::Graph;
pub use launch::{Argument, Launch};
pub use memory::{MemoryKind, PointerInfo, Registration};
pub use module::{Function, Module};
pub use stream::Stream;
pub use tensor_map::Tiling;
