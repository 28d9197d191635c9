//! A user's module, launched the way gral's own are.

use std::sync::Arc;

use super::adapter::{self, Arg, LoadedModule, MAX_ARGS};
use crate::Result;
use crate::backend::{Function, Program, RawArgument, Stream};
use crate::backends::gpu::{GpuKernels, Limits};
use crate::error::ensure;
use crate::kernel::Launch;

type Binary = dyn Fn() -> Result<Vec<u8>> + Send + Sync;

impl GpuKernels {
    /// A module of this device as a custom program. `binary` gives what it can be loaded from again.
    pub fn custom_program(&self, module: Arc<dyn LoadedModule>, binary: Box<Binary>) -> Box<dyn Program> {
        Box::new(CustomProgram { module, binary, limits: self.limits })
    }
}

struct CustomProgram {
    module: Arc<dyn LoadedModule>,
    binary: Box<Binary>,
    limits: Limits,
}

impl Program for CustomProgram {
    fn function(&self, name: &str) -> Result<Box<dyn Function>> {
        Ok(Box::new(CustomFunction { function: self.module.function(name)?, limits: self.limits }))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        (self.binary)()
    }
}

struct CustomFunction {
    function: Box<dyn adapter::Function>,
    limits: Limits,
}

// SAFETY: it is one launch on the given stream, which starts after the work ahead of it has ended.
unsafe impl Function for CustomFunction {
    fn max_group_size(&self) -> u32 {
        self.function.max_group()
    }

    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch, arguments: &[RawArgument<'_>]) -> Result<()> {
        let (Launch { groups, group_size, shared_bytes }, Limits { max_groups, max_shared_bytes, .. }) =
            (*launch, self.limits);
        let fits = groups.iter().zip(max_groups).all(|(&count, most)| count <= most);
        ensure!(fits, "the grid has {groups:?} groups, and the device allows {max_groups:?}");
        ensure!(shared_bytes as usize <= max_shared_bytes, "a group can share at most {max_shared_bytes} bytes");
        let mut args = [Arg::Word(0); MAX_ARGS];
        for (arg, argument) in args.iter_mut().zip(arguments) {
            *arg = match *argument {
                RawArgument::Buffer(memory) => Arg::Buffer(memory),
                RawArgument::Word(word) => Arg::Word(word),
                RawArgument::Long(long) => Arg::Long(long),
                RawArgument::Bytes(bytes) => Arg::Bytes(bytes),
            };
        }
        // The kernel may lack `GRAL_START()`, so it must not start early.
        let launch = adapter::Launch { shared_bytes, dependent: false, ..adapter::Launch::new(groups, group_size) };
        // SAFETY: passed on to the caller.
        unsafe { self.function.launch(stream, &launch, &args[..arguments.len()]) }
    }
}
