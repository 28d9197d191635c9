//! Whose memory a raw pointer points into.

use crate::{Device, ErrorKind, MemoryKind, Result, registry};

/// Whose memory an address is in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// No device knows it, so it is plain host memory if it is anything.
    Host,
    /// It was allocated or registered for a device.
    Device(Device, MemoryKind),
}

impl Location {
    /// Looks up any address, without following it.
    ///
    /// CUDA and ROCm know the memory of the whole process. Of other backends, gral knows the memory that it allocated
    /// and that the host can reach, and what they [locate](crate::backend::Backend::locate). A `cl_mem` is no address.
    pub fn of<T: ?Sized>(pointer: *const T) -> Result<Self> {
        let address = pointer.addr();
        for device in Device::live() {
            if let Some(kind) = device.pools().iter().find_map(|pool| pool.kind_at(address)) {
                return Ok(Self::Device(device, kind));
            }
        }
        for backend in registry::registered() {
            match backend.locate(address) {
                Ok(Some((index, kind))) => return Ok(Self::Device(Device::shared(&*backend, index)?, kind)),
                Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                _ => {}
            }
        }
        Ok(Self::Host)
    }
}
