//! What a GPU adapter implements: load a module, find a function, launch it.

use gral_kernels::{Dialect, Module};

use crate::Result;
use crate::backend::{Memory, Stream, Tensor};

/// The most arguments that a launch has, so that an adapter can marshal them on the stack.
pub(crate) const MAX_ARGS: usize = 32;

/// What planners know about a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// What its kernels are compiled as.
    pub dialect: Dialect,
    /// CUDA's compute capability, where 90 is 9.0. Elsewhere 0.
    pub capability: u32,
    /// Threads that run in step. On OpenCL this is only a hint.
    pub warp: u32,
    /// Multiprocessors, or compute units.
    pub multiprocessors: u32,
    /// The most groups along each axis of a grid, at any group size.
    pub max_groups: [u32; 3],
    /// The most bytes of shared memory that a group can have. Where the vendor wants to be asked for a large
    /// amount, [`Function::launch`] asks.
    pub max_shared_bytes: usize,
    /// The size of the cache that all multiprocessors share.
    pub cache_bytes: usize,
}

/// Compiles or loads modules for one device. Each is asked for once, unless that fails or two threads race.
pub(crate) trait Loader: Send + Sync {
    /// Loads a module that supports the device's dialect. A stream may be capturing meanwhile.
    fn load(&self, module: &'static Module) -> Result<Box<dyn LoadedModule>>;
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
    /// A struct, passed by value.
    Bytes(&'a [u8]),
}

impl<'a> Arg<'a> {
    /// A `#[repr(C)]` struct.
    pub fn of(value: &'a impl bytemuck::NoUninit) -> Self {
        Self::Bytes(bytemuck::bytes_of(value))
    }
}

macro_rules! conversions {
    ($($value:ident: $type:ty => $arg:expr;)*) => {$(
        impl From<$type> for Arg<'_> {
            #[inline]
            fn from($value: $type) -> Self {
                $arg
            }
        }
    )*};
}

conversions! {
    memory: Memory => Self::Buffer(Some(memory));
    memory: Option<Memory> => Self::Buffer(memory);
    tensor: Tensor => Self::Buffer(Some(tensor.memory));
    tensor: Option<Tensor> => Self::Buffer(tensor.map(|tensor| tensor.memory));
    dtype: crate::DType => Self::Word(super::params::type_code(dtype));
    flag: bool => Self::Word(flag.into());
    value: u32 => Self::Word(value);
    value: i32 => Self::Word(value as u32);
    value: f32 => Self::Word(value.to_bits());
    value: u64 => Self::Long(value);
    value: i64 => Self::Long(value as u64);
    value: usize => Self::Long(value as u64);
}

/// A slice of [`Arg`]s. A `usize` is a `u64`, and a `bool` or a `DType` is a `u32`.
macro_rules! args {
    ($($value:expr),* $(,)?) => {
        &[$($crate::backends::gpu::Arg::from($value)),*]
    };
}

pub(crate) use args;
