//! What a test needs in order to reach every kernel of a device.

use crate::{Device, Result};

impl Device {
    /// Makes later ops on this device use only its portable kernels, as `GRAL_PORTABLE=1` does, or lifts that.
    pub fn force_portable(&self, portable: bool) -> Result<()> {
        self.runtime().stream()?.kernels().inspect(|kernels| kernels.force_portable(portable));
        Ok(())
    }

    /// The names of the device's kernels that no op has launched since it was opened. They differ between releases.
    pub fn unused_kernels(&self) -> Result<Vec<String>> {
        let variants = self.runtime().stream()?.kernels().map(|kernels| kernels.variants()).unwrap_or_default();
        Ok(variants.into_iter().filter(|(_, launched)| !launched).map(|(name, _)| name).collect())
    }
}
