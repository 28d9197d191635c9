//! What the exports ask of a vendor.

use std::cell::Cell;
use std::ffi::c_void;

pub(crate) use gral_cuda::sys::CUtensorMap as TensorMap;
pub(crate) use gral_cuda::{Error, ErrorKind, Result, Tiling};

/// A stream, an event, a module or a kernel. Streams and events go by the vendor's own handles.
pub(crate) type Handle = usize;

thread_local! {
    /// It has no destructor, so it works after `main` too.
    pub(crate) static DEFAULT_DEVICE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The shape of a launch.
pub(crate) struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub shared_bytes: u32,
    pub cooperative: bool,
}

/// Each unsafe method has the conditions of the wrapper's method that it calls. A stream is one from `create_stream`,
/// null, or a live stream of the default device that the program made itself.
pub(crate) trait Runtime: Send + Sync {
    fn set_default_device(&self, index: usize) -> Result<()>;

    unsafe fn load_module(&self, image: &[u8]) -> Result<Handle>;
    fn unload_module(&self, module: Handle) -> Result<()>;
    fn kernel(&self, module: Handle, name: &str) -> Result<Handle>;
    unsafe fn launch(
        &self,
        kernel: Handle,
        shape: &Shape,
        stream: Handle,
        parameters: *const *const c_void,
    ) -> Result<()>;

    fn create_stream(&self) -> Result<Handle>;
    fn destroy_stream(&self, stream: Handle) -> Result<()>;
    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()>;
    unsafe fn wait(&self, stream: Handle, event: Handle) -> Result<()>;

    fn create_event(&self) -> Result<Handle>;
    fn destroy_event(&self, event: Handle) -> Result<()>;
    fn synchronize_event(&self, event: Handle) -> Result<()>;
    unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()>;

    fn allocate(&self, bytes: usize, managed: bool) -> Result<usize>;
    unsafe fn free(&self, address: usize, stream: Handle) -> Result<()>;
    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Handle) -> Result<()>;
    unsafe fn set_16(&self, to: usize, value: i16, count: usize, stream: Handle) -> Result<()>;
    unsafe fn set_32(&self, to: usize, value: i32, count: usize, stream: Handle) -> Result<()>;

    unsafe fn register(&self, host: usize, bytes: usize) -> Result<()>;
    fn unregister(&self, host: usize) -> Result<()>;
    /// Where kernels reach an address in registered memory.
    fn device_address(&self, host: usize) -> Result<usize>;

    fn encode_tensor_map(&self, tiling: &Tiling) -> Result<TensorMap>;
    /// The address of such a map in the device's memory, which lasts as long as the process.
    fn resident_tensor_map(&self, tiling: &Tiling) -> Result<usize>;
}
