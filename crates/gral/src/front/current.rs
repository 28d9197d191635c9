//! Each thread's default device.

use std::cell::Cell;

use crate::{Device, Result};

thread_local! {
    static CURRENT: Cell<Option<Device>> = const { Cell::new(None) };
}

/// A thread that is ending has no current device.
fn replace(device: Option<Device>) -> Option<Device> {
    CURRENT.try_with(|current| current.replace(device)).ok().flatten()
}

impl Device {
    /// This thread's default device, which is [`best`](Self::best) until another is chosen.
    ///
    /// It is for code that has to pick a device. No op reads it: work runs on the device of its stream.
    pub fn current() -> Result<Self> {
        let device = replace(None).map_or_else(Self::best, Ok)?;
        device.make_current();
        Ok(device)
    }

    /// Makes it this thread's [`current`](Self::current) device.
    pub fn make_current(&self) {
        replace(Some(self.clone()));
    }
}

/// Calls `work` with `device` as this thread's [current](Device::current) one, and then puts the old one back, after a
/// panic too.
pub fn run_on<T>(device: &Device, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Device>);

    impl Drop for Restore {
        fn drop(&mut self) {
            replace(self.0.take());
        }
    }

    let _restore = Restore(replace(Some(device.clone())));
    work()
}
