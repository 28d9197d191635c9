//! A device's kernels, loaded at first use and found again by index.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gral_kernels::Kernel;
use gral_kernels::index::MODULES;

use super::{Function, LoadedModule, Loader};
use crate::Result;

/// A loaded kernel.
pub(super) struct Entry {
    pub function: Box<dyn Function>,
    pub max_group: u32,
    launched: AtomicBool,
}

impl Entry {
    /// Reads first, so that threads do not fight over the cache line.
    #[inline]
    pub fn mark_launched(&self) {
        if !self.launched.load(Relaxed) {
            self.launched.store(true, Relaxed);
        }
    }
}

/// The fields are in the order that they must be dropped in.
struct Slot {
    entries: Box<[OnceLock<Entry>]>,
    module: Box<dyn LoadedModule>,
}

/// One slot for each module of the index.
pub(super) struct Table {
    slots: Box<[OnceLock<Slot>]>,
    loader: Box<dyn Loader>,
}

impl Table {
    pub fn new(loader: Box<dyn Loader>) -> Self {
        Self { slots: MODULES.iter().map(|_| OnceLock::new()).collect(), loader }
    }

    #[inline]
    pub fn get(&self, kernel: Kernel) -> Result<&Entry> {
        self.find(kernel).map_or_else(|| self.load(kernel), Ok)
    }

    pub fn was_launched(&self, kernel: Kernel) -> bool {
        self.find(kernel).is_some_and(|entry| entry.launched.load(Relaxed))
    }

    #[inline]
    fn find(&self, kernel: Kernel) -> Option<&Entry> {
        self.slots[kernel.module.id].get()?.entries[kernel.position].get()
    }

    /// Takes no lock, so one slow compilation holds up no other. Of two threads that race, one's copy is dropped.
    #[cold]
    fn load(&self, kernel: Kernel) -> Result<&Entry> {
        let slot = &self.slots[kernel.module.id];
        let slot = match slot.get() {
            Some(slot) => slot,
            None => {
                let module = self.loader.load(kernel.module)?;
                slot.get_or_init(|| Slot {
                    entries: kernel.module.kernels.iter().map(|_| OnceLock::new()).collect(),
                    module,
                })
            }
        };
        let function = slot.module.function(kernel.name())?;
        let entry = Entry { max_group: function.max_group(), function, launched: AtomicBool::new(false) };
        Ok(slot.entries[kernel.position].get_or_init(|| entry))
    }
}
