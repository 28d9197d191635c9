//! What a GPU adapter implements: load a module, find a function, launch it.

use gral_kernels::shared::TensorMap;
use gral_kernels::{Buffer, Module};

use crate::Result;
use crate::backend::{Memory, Stream, Tensor};
use crate::error::unsupported;

/// The most arguments that a launch has, so that an adapter can marshal them on the stack.
pub(crate) const MAX_ARGS: usize = 32;

/// Compiles or loads modules for one device. Each is asked for once, unless that fails or two threads race.
pub(crate) trait Loader: Send + Sync {
    /// Loads a module that the device can run. A stream may be capturing meanwhile.
    fn load(&self, module: &'static Module) -> Result<Box<dyn LoadedModule>>;

    /// The same for text that was written at run time: PTX on CUDA, and elsewhere a source that lacks only the prelude.
    fn load_text(&self, text: &str) -> Result<Box<dyn LoadedModule>>;
}

/// A module on a device.
pub(crate) trait LoadedModule: Send + Sync {
    /// Finds a kernel. The module outlives the result.
    fn function(&self, name: &str) -> Result<Box<dyn Function>>;
}

/// A kernel on a device.
pub(crate) trait Function: Send + Sync {
    /// The most threads that a group of this kernel can have.
    fn max_group(&self) -> u32;

    /// How many clusters of such a launch the device holds at once, which is none if it has no clusters.
    fn resident_clusters(&self, _launch: &Launch) -> Result<u32> {
        Ok(0)
    }

    /// The map through which a Hopper kernel copies tiles of `[lines, elements]` with the 128-byte swizzle. `tensor` has
    /// four axes and contiguous lines, each of which starts at a multiple of 16 bytes. An axis of stride 0 counts as of
    /// length 1.
    fn tensor_map(&self, _tensor: &Tensor, _tile: [usize; 2]) -> Result<TensorMap> {
        Err(unsupported!("this device has no tensor maps"))
    }

    /// Queues the kernel, with no heap allocation. Several threads may call at once, on different streams.
    ///
    /// # Safety
    ///
    /// `stream` is the adapter's own, of the same device. The arguments match the kernel's parameters, and the
    /// kernel touches only memory that meets the conditions of [`Stream`].
    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch, args: &[Arg<'_>]) -> Result<()>;
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    /// Groups along each axis, none of them 0.
    pub groups: [u32; 3],
    /// Threads in a group, which has one dimension.
    pub group: u32,
    /// Bytes of dynamic shared memory. If it is not 0, OpenCL passes it as one more argument, after the last.
    pub shared_bytes: u32,
    /// Neighbouring groups that form a cluster. It is 1 below compute capability 9.0.
    pub cluster: u32,
    /// Whether the kernel calls `GRAL_WAIT()`, and so may start before the one ahead of it has ended.
    pub dependent: bool,
}

impl Launch {
    /// A launch of one of gral's own kernels, all of which wait.
    pub fn new(groups: [u32; 3], group: u32) -> Self {
        Self { groups, group, shared_bytes: 0, cluster: 1, dependent: true }
    }
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Arg<'a> {
    /// A `GRAL_BUFFER`: an address on CUDA and HIP, or a `cl_mem` and a `ulong` offset. `None` is null, at offset 0.
    Buffer(Option<Memory>),
    /// Any 4-byte scalar.
    Word(u32),
    /// Any 8-byte scalar.
    Long(u64),
    /// Anything that is passed by value.
    Bytes(&'a [u8]),
}

impl<'a> gral_kernels::Arg<'a> for Arg<'a> {
    #[inline]
    fn buffer(Buffer(buffer): Buffer) -> Self {
        Self::Buffer(buffer.map(|(handle, offset)| Memory { handle, offset }))
    }

    #[inline]
    fn bytes(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes)
    }
}
