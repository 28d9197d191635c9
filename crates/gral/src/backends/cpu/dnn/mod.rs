//! The neural network primitives.

mod batch_norm;
mod conv;
mod patches;
mod pool;

pub(super) use batch_norm::{batch_norm, batch_norm_backward, batch_norm_training};
pub(super) use conv::{conv, conv_backward_data, conv_backward_filter};
pub(super) use pool::{pool, pool_backward};
