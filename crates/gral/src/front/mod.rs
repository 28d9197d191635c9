//! The front: it checks arguments, orders work, owns memory and records graphs. It knows no vendor.

pub(crate) mod current;
pub(crate) mod device;
pub(crate) mod memory;
pub(crate) mod ops;
pub(crate) mod order;
pub mod profile;
pub(crate) mod stream;
mod tiers;
pub(crate) mod view;
