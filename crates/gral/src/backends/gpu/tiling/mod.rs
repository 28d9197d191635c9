//! The ways of splitting a tensor among threads that several families share. Each has its header in `kernels/include`.

pub(super) mod clusters;
pub(super) mod operands;
pub(super) mod rows;
pub(super) mod slices;
pub(super) mod staged;
mod staged_teams;
