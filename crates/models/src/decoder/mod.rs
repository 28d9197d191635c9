//! One decoder for every language model: a [`Checkpoint`] on disk, whose [`Config`] describes a [`Decoder`] on a device.

mod architectures;
mod checkpoint;
mod config;
mod feed_forward;
mod generation;
mod model;
mod projection;
mod rope;

pub use checkpoint::Checkpoint;
pub use config::{Activation, Block, Config, Experts, LayerConfig};
pub use generation::{Generation, History};
pub(crate) use model::{Batch, Cache, Packing};
pub use model::{Decoder, Precision};
pub use rope::RopeConfig;
