//! A safe interface to the convolutions of cuDNN 9, through its graph API. It builds with no toolkit.
//!
//! A [`Convolution`] describes the work. A [`Handle`] turns it into a [`Plan`], by cuDNN's heuristics or by timing,
//! and runs plans. Unless the description allows more, a plan is deterministic, sums in f32, and uses no TF32.
//!
//! ```no_run
//! use gral_cudnn::cuda::{Buffer, Context, Device, FloatType, MemoryKind, Stream};
//! use gral_cudnn::{Convolution, Handle, Layout, Operands, Pass};
//!
//! let context = Context::primary(Device::get(0)?)?;
//! let mut handle = Handle::new(&Stream::new(&context)?)?;
//! let convolution =
//!     Convolution::new(Pass::Forward, FloatType::F32, Layout::Nchw, [1, 3, 32, 32], [8, 3, 3, 3]).pads([1, 1]);
//! let plan = handle.plan(&convolution)?;
//!
//! let zeros = |len| Buffer::<f32>::new(&context, MemoryKind::Device, len);
//! let (x, w, mut y) = (zeros(3 * 32 * 32)?, zeros(8 * 3 * 3 * 3)?, zeros(8 * 32 * 32)?);
//! let mut workspace = Buffer::<u8>::new(&context, MemoryKind::Device, plan.workspace_bytes())?;
//! handle.execute(&plan, Operands::new((&x).into(), (&w).into()), &mut y, &mut workspace)?;
//! # Ok::<(), gral_cudnn::Error>(())
//! ```

mod convolution;
mod descriptor;
mod error;
mod execute;
mod graph;
mod handle;
mod parts;
mod plan;
mod search;

pub use convolution::{Convolution, Layout, Pass};
pub use execute::Operands;
pub use gral_cuda as cuda;
pub use gral_cuda::{Error, ErrorKind, Result};
pub use gral_cudnn_sys as sys;
pub use handle::{Handle, version};
pub use plan::Plan;
pub use search::time;
