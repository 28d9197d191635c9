//! A device's kernels, loaded at first use and found again by index.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gral_kernels::{Entry, MODULES, Module};

use super::adapter::{Function, LoadedModule, Loader};
use crate::Result;

/// A loaded kernel.
pub(crate) struct Loaded {
    pub function: Box<dyn Function>,
    pub max_group: u32,
    launched: AtomicBool,
}

impl Loaded {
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
    kernels: Box<[OnceLock<Loaded>]>,
    module: Box<dyn LoadedModule>,
}

/// One slot for each module.
pub(crate) struct Table {
    slots: Box<[OnceLock<Slot>]>,
    loader: Box<dyn Loader>,
}

impl Table {
    pub fn new(loader: Box<dyn Loader>) -> Self {
        Self { slots: MODULES.iter().map(|_| OnceLock::new()).collect(), loader }
    }

    #[inline]
    pub fn get(&self, kernel: Entry) -> Result<&Loaded> {
        self.find(kernel).map_or_else(|| self.load(kernel), Ok)
    }

    /// See [`Loader::load_text`]. The caller keeps the module.
    pub fn load_text(&self, text: &str) -> Result<Box<dyn LoadedModule>> {
        self.loader.load_text(text)
    }

    pub fn has(&self, module: &Module) -> bool {
        self.slots[module.id].get().is_some()
    }

    pub fn was_launched(&self, kernel: Entry) -> bool {
        self.find(kernel).is_some_and(|loaded| loaded.launched.load(Relaxed))
    }

    #[inline]
    fn find(&self, kernel: Entry) -> Option<&Loaded> {
        self.slots[kernel.module.id].get()?.kernels[kernel.position].get()
    }

    /// Takes no lock, so one slow compilation holds up no other. Of two threads that race, one's copy is dropped.
    #[cold]
    fn load(&self, kernel: Entry) -> Result<&Loaded> {
        let slot = &self.slots[kernel.module.id];
        let slot = match slot.get() {
            Some(slot) => slot,
            None => {
                let module = self.loader.load(kernel.module)?;
                slot.get_or_init(|| Slot {
                    kernels: kernel.module.kernels.iter().map(|_| OnceLock::new()).collect(),
                    module,
                })
            }
        };
        let function = slot.module.function(kernel.module.kernels[kernel.position])?;
        let loaded = Loaded { max_group: function.max_group(), function, launched: AtomicBool::new(false) };
        Ok(slot.kernels[kernel.position].get_or_init(|| loaded))
    }
}
