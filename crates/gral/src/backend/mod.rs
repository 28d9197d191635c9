//! The contract between gral and a device, which anyone can implement.
//!
//! A [`Backend`] lists devices, a [`Runtime`] is one open device, and a [`Stream`] queues work on it. Ops reach a
//! stream as [`Op`] values, through [`Blas`], [`Dnn`] and [`Kernels`].
//!
//! - **Backends check nothing.** The front has checked shapes, types, bounds and devices, has ordered the work
//!   against other streams, and keeps memory alive until the work is done. Only indices and positions that live on
//!   the device are left to the backend: see [`Call::fault`].
//! - **Ops come in canonical forms.** Each tensor of an op has a [`Form`]. What does not have it is copied through
//!   scratch memory before the backend sees it.
//! - **Anything may be declined.** An op is offered to `Blas` or `Dnn`, then to `Kernels`. If all decline a fused op,
//!   it is split into plain ones. Otherwise the caller gets [`Unsupported`](crate::ErrorKind::Unsupported).
//! - **Graphs are free.** The front records and replays ops by itself, unless the stream can [capture](Stream::capture).
//! - **The contract only grows.** A new method has a default, and a backend never sees an op, option, type or format
//!   that is newer than the [version](Backend::contract_version) that it declares.

mod call;
mod coalesce;
pub(crate) mod codes;
mod compiler;
mod interop;
mod lower;
mod op;
mod reshape;
mod runtime;
mod strided_table;
mod tensor;
pub(crate) mod version;

pub use call::{Call, MemPool};
pub use compiler::{Compiler, Function, Program, RawArgument};
pub use interop::Interop;
pub use op::*;
pub use runtime::{Backend, Blas, Block, Dnn, Event, Graph, Kernels, Outcome, Runtime, Stream};
pub use tensor::{Access, Form, Input, Matrix, Memory, Rows, Tensor};

pub use crate::registry::{find, register, registered};
pub(crate) use tensor::MAX_RANK;

/// The version of the contract that this release of gral speaks.
pub const CONTRACT_VERSION: u32 = 1;
