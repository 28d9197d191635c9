//! What the process has of the machine that it runs on. Every layer may use it.

pub(crate) mod memory;
pub(crate) mod threads;
