//! Compiles and launches the portable kernels.

use gral_kernels::{Dialect, Module};
use gral_opencl::{self as cl, Argument};

use super::memory::raw_buffer;
use super::stream::OpenClStream;
use crate::backend::Stream;
use crate::backends::gpu::disk_cache::{CacheKey, DiskCache};
use crate::backends::gpu::{Arg, Function, Launch, LoadedModule, Loader};
use crate::{Error, Result};

/// Makes programs for one device: from `build-kernels`, from the cache, or else from source.
pub(super) struct Compiler {
    context: cl::Context,
    identity: String,
    options: String,
    max_group: usize,
    prebuilt: DiskCache,
    cache: DiskCache,
    stores_binaries: bool,
}

impl Compiler {
    pub fn new(context: &cl::Context) -> Result<Self> {
        let device = context.device();
        Ok(Self {
            context: context.clone(),
            identity: device.binary_identity()?,
            options: device.kernel_options()?,
            max_group: device.max_group_shape()?[0],
            prebuilt: DiskCache::prebuilt("opencl"),
            cache: DiskCache::of_user("opencl"),
            // Asked for a binary, PoCL compiles every kernel, in a form that it then does not use. Left alone, it
            // compiles only those that are launched, into a cache of its own.
            stores_binaries: !device.platform()?.is_pocl()?,
        })
    }

    pub fn program(&self, source: &str) -> Result<cl::Program> {
        let key = CacheKey::new(&[&self.identity, &self.options, source]);
        for binary in [&self.prebuilt, &self.cache].into_iter().filter_map(|place| place.load(&key)) {
            // SAFETY: the checksum and the key say that this driver wrote these very bytes for this device.
            if let Ok(program) = unsafe { cl::Program::load(&self.context, &binary) } {
                return Ok(program);
            }
        }
        let program = cl::Program::compile(&self.context, source, &self.options)?;
        if self.stores_binaries
            && let Ok(binary) = program.binary()
            && !binary.is_empty()
        {
            self.cache.store(&key, &binary);
        }
        Ok(program)
    }
}

impl Loader for Compiler {
    fn load(&self, module: &'static Module) -> Result<Box<dyn LoadedModule>> {
        let program = self.program(&module.source(Dialect::OpenCl));
        let program = program.map_err(|error| error.during(format_args!("compiling {}", module.name)))?;
        Ok(Box::new(OpenClModule { program, max_group: self.max_group }))
    }

    fn load_text(&self, text: &str) -> Result<Box<dyn LoadedModule>> {
        let program = self.program(&[Dialect::OpenCl.prelude(), text].concat())?;
        Ok(Box::new(OpenClModule { program, max_group: self.max_group }))
    }
}

pub(super) struct OpenClModule {
    pub program: cl::Program,
    /// The device's limit along the first axis, which a kernel's own limit leaves out.
    pub max_group: usize,
}

impl LoadedModule for OpenClModule {
    fn function(&self, name: &str) -> Result<Box<dyn Function>> {
        let kernel =
            self.program.kernel(name).map_err(|error| Error::from(error).during(format_args!("finding {name}")))?;
        let max_group = kernel.max_group_size()?.min(self.max_group).try_into().unwrap_or(u32::MAX);
        Ok(Box::new(OpenClFunction { kernel, max_group }))
    }
}

struct OpenClFunction {
    kernel: cl::Kernel,
    max_group: u32,
}

/// The one or two OpenCL arguments that stand for `arg`.
fn arguments<'a>(arg: &'a Arg<'_>) -> impl Iterator<Item = Argument<'a>> {
    let (first, second) = match arg {
        Arg::Buffer(Some(memory)) => {
            (Argument::RawBuffer(raw_buffer(*memory)), Some(Argument::Long(memory.offset as u64)))
        }
        Arg::Buffer(None) => (Argument::Null, Some(Argument::Long(0))),
        Arg::Word(word) => (Argument::value(word), None),
        Arg::Long(long) => (Argument::Long(*long), None),
        Arg::Bytes(bytes) => (Argument::Bytes(bytes), None),
    };
    std::iter::once(first).chain(second)
}

impl Function for OpenClFunction {
    fn max_group(&self) -> u32 {
        self.max_group
    }

    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch, args: &[Arg<'_>]) -> Result<()> {
        let shared = (launch.shared_bytes > 0).then_some(Argument::Local(launch.shared_bytes as usize));
        let (groups, shape) = (launch.groups.map(|count| count as usize), [launch.group as usize, 1, 1]);
        let queue = &OpenClStream::of(stream)?.queue;
        // SAFETY: the caller vouches for the arguments, and for what the kernel does with them.
        Ok(unsafe { self.kernel.launch(queue, groups, shape, args.iter().flat_map(arguments).chain(shared)) }?)
    }
}
