//! The front: it checks arguments, orders work, owns memory and records graphs. It knows no vendor.

pub(crate) mod current;
pub(crate) mod device;
pub mod expr;
pub(crate) mod fault;
pub(crate) mod memory;
pub(crate) mod ops;
pub(crate) mod order;
pub mod profile;
pub(crate) mod stream;
mod tiers;
pub(crate) mod view;

#[cfg(all(test, feature = "cpu"))]
mod growth;
#[cfg(all(test, feature = "cpu"))]
use growth::count_step;

/// Marks one look at a block of memory. Tests count them, to show that no search grows with the number of blocks.
#[cfg(not(all(test, feature = "cpu")))]
#[inline(always)]
fn count_step() {}
