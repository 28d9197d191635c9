//! A plugin in Rust: a backend called `example`, which borrows the devices of one of gral's own backends. That is the
//! one that `EXAMPLE_BACKEND` names, or else the CPU.
//!
//! ```sh
//! cargo build --example plugin
//! gral --plugin target/debug/examples/libplugin.so check --device example
//! EXAMPLE_BACKEND=cuda gral --plugin target/debug/examples/libplugin.so check --device example
//! ```
//!
//! In a crate of its own it needs `crate-type = ["cdylib"]`. `tiny.c` is a plugin in C.

use std::sync::Arc;

use gral::backend::{self, Backend, Runtime};
use gral::{Error, ErrorKind, MemoryKind, Result};

gral::export_backend!(Example::new()?);

struct Example {
    lender: Arc<dyn Backend>,
}

impl Example {
    fn new() -> Result<Self> {
        let name = std::env::var("EXAMPLE_BACKEND").unwrap_or_else(|_| "cpu".into());
        let absent = || Error::new(ErrorKind::Unavailable, format!("it has no backend called `{name}` to borrow from"));
        Ok(Self { lender: backend::find(&name).ok_or_else(absent)? })
    }
}

// SAFETY: all that it makes is the lender's.
unsafe impl Backend for Example {
    fn name(&self) -> &str {
        "example"
    }

    fn contract_version(&self) -> u32 {
        2
    }

    fn device_count(&self) -> Result<usize> {
        self.lender.device_count()
    }

    fn open(&self, index: usize) -> Result<Arc<dyn Runtime>> {
        self.lender.open(index)
    }

    fn locate(&self, address: usize) -> Result<Option<(usize, MemoryKind)>> {
        self.lender.locate(address)
    }
}
