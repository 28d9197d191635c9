//! The contract between the front and a device. It imports nothing above it.
//!
//! Everyone knows it as [`backend`](crate::backend), where its rules are, and where the list of backends joins it.

mod call;
mod coalesce;
pub(crate) mod codes;
mod collective;
pub(crate) mod compiler;
mod interop;
mod lower;
mod op;
pub(crate) mod raw;
mod reshape;
mod runtime;
pub(crate) mod source;
mod strided_table;
mod tensor;
pub(crate) mod version;

pub use call::{Call, MemPool};
pub use collective::{Collective, Collectives, Communicator, Exchange, Health, UNIQUE_ID_BYTES};
pub use compiler::{Compiler, Function, Program, RawArgument};
pub use interop::Interop;
pub use op::*;
pub use runtime::{Backend, Blas, Block, Dnn, Event, Graph, Kernels, Outcome, Runtime, Stream};
pub use tensor::{Access, Form, Input, Matrix, Memory, Rows, Tensor};

pub(crate) use tensor::MAX_RANK;

/// The version of the contract that this release of gral speaks.
pub const CONTRACT_VERSION: u32 = 2;
