//! The backends that this process knows.

use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;

use crate::Result;
use crate::backend::{Backend, CONTRACT_VERSION};
use crate::error::{ensure, unsupported};

/// In the order that [`Device::best`](crate::Device::best) tries them.
static BACKENDS: LazyLock<RwLock<Vec<Arc<dyn Backend>>>> = LazyLock::new(|| {
    RwLock::new(vec![
        #[cfg(feature = "cuda")]
        Arc::new(crate::backends::cuda::Vendor),
        #[cfg(feature = "rocm")]
        Arc::new(crate::backends::rocm::Vendor),
        #[cfg(feature = "opencl")]
        crate::backends::opencl::backend(),
        #[cfg(feature = "cpu")]
        crate::backends::cpu::backend(),
    ])
});

/// Every backend of this build, then those that were [registered](register).
///
/// [`Backend::device_count`] says how many devices each has, or why it is unavailable.
pub fn registered() -> Vec<Arc<dyn Backend>> {
    BACKENDS.read().clone()
}

/// The backend called `name`.
pub fn find(name: &str) -> Option<Arc<dyn Backend>> {
    BACKENDS.read().iter().find(|backend| backend.name() == name).cloned()
}

/// Adds a backend for the rest of the process, so that [`Device::open`](crate::Device::open) and its neighbours find
/// it. A name that is taken or malformed is refused, and so is a contract version that this gral does not know.
pub fn register(backend: Arc<dyn Backend>) -> Result<()> {
    let name = backend.name();
    let allowed = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '_');
    ensure!(!name.is_empty() && name.chars().all(allowed), "`{name}` is no backend name: use a-z, 0-9, `-` and `_`");
    check_contract(&*backend)?;
    let mut backends = BACKENDS.write();
    ensure!(backends.iter().all(|known| known.name() != name), "there is already a backend called `{name}`");
    backends.push(backend);
    Ok(())
}

pub(crate) fn check_contract(backend: &dyn Backend) -> Result<()> {
    match backend.contract_version() {
        1..=CONTRACT_VERSION => Ok(()),
        version => Err(unsupported!(
            "{} needs contract version {version}, and this gral has {CONTRACT_VERSION}",
            backend.name()
        )),
    }
}
