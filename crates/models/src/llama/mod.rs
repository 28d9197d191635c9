//! The Llama architecture: a [`Checkpoint`] on disk, a [`Llama`] on a device, and a [`Session`] that runs it.

mod checkpoint;
mod config;
mod generation;
mod model;
mod projection;
mod session;

pub use checkpoint::Checkpoint;
pub use config::Config;
pub use generation::Generation;
pub use model::{Llama, Precision};
pub use session::Session;
