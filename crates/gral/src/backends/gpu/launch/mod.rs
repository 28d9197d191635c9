//! From a chosen route to a queued kernel: what adapters implement, and what planners work with.

pub(super) mod adapter;
pub(super) mod card;
mod custom;
pub(crate) mod disk_cache;
pub(super) mod params;
pub(super) mod preload;
pub(super) mod queue;
pub(super) mod table;
