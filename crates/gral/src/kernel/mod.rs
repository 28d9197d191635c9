//! Your own kernels, compiled at run time or loaded from a binary.
//!
//! One [portable](Source::portable) source serves CUDA, ROCm and OpenCL. `docs/kernel-dialect.md` describes its
//! language. A [launch](Stream::launch) takes views, and is ordered, captured and profiled like any op.
//!
//! ```
//! use gral::kernel::{Launch, Program, Source};
//!
//! const CUBE: &str = "
//!     GRAL_KERNEL(cube, 256)(GRAL_BUFFER(float, x), u64 count) {
//!         GRAL_START();
//!         GRAL_BIND(float, x);
//!         GRAL_FOR_EACH(i, count) x[i] = x[i] * x[i] * x[i];
//!     }";
//!
//! fn cube(stream: &gral::Stream, x: &mut gral::Buffer<f32>) -> gral::Result<()> {
//!     let kernel = Program::compile(stream.device(), &Source::portable(CUBE))?.kernel("cube")?;
//!     let count = x.len();
//!     // SAFETY: the arguments match the parameters, and the kernel stays inside `x`.
//!     unsafe { stream.launch(&kernel, Launch::covering(count, &kernel), &gral::arguments![x, count]) }
//! }
//! ```

mod argument;
mod launch;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

pub use argument::Argument;

#[cfg(doc)]
use crate::Stream;
pub use crate::backend::compiler::Launch;
pub use crate::backend::source::Source;
use crate::backend::{self, Block, Compiler, Function, RawArgument};
use crate::error::{ensure, unsupported};
use crate::front::memory::{Allocation, SharedAllocation};
use crate::interop::RawDevice;
use crate::{Device, Result};

/// Code on a device. Clones share it. It stays loaded until its kernels, their graphs and their work are gone.
#[derive(Clone)]
pub struct Program {
    code: Arc<Code>,
    /// Every launch reads this allocation of no bytes, which drops the code last, once their work is over.
    anchor: SharedAllocation,
}

struct Code {
    /// Before the program, so that they are dropped first.
    functions: Mutex<BTreeMap<Arc<str>, Arc<dyn Function>>>,
    program: Box<dyn backend::Program>,
}

/// One entry point of a [`Program`]. Clones are cheap.
#[derive(Clone)]
pub struct Kernel {
    name: Arc<str>,
    function: Arc<dyn Function>,
    anchor: SharedAllocation,
}

fn anchor(device: &Device, code: impl Send + Sync + 'static) -> SharedAllocation {
    let mut anchor = Allocation::foreign(device, Block::new(0, None), 0, 0);
    anchor.set_owner(Box::new(code));
    anchor
}

impl Program {
    /// Compiles a source for a device: with NVRTC on CUDA, hiprtc on ROCm, and the driver on OpenCL.
    ///
    /// A [`Compile`](crate::ErrorKind::Compile) error carries the log. The CPU has no compiler: see [`Kernel::host`].
    pub fn compile(device: &Device, source: &Source<'_>) -> Result<Self> {
        let program = Self::new(device, |compiler| source.check().and_then(|()| compiler.compile(source)));
        program.map_err(|error| error.during(format_args!("compiling {}", source.name)))
    }

    /// Loads PTX, a cubin or a fat binary on CUDA, a code object on ROCm, or a program binary on OpenCL.
    ///
    /// # Safety
    ///
    /// The binary is whole and well formed, since drivers trust its headers.
    pub unsafe fn load(device: &Device, binary: &[u8]) -> Result<Self> {
        ensure!(!binary.is_empty(), "loading a program: the binary is empty");
        // SAFETY: passed on to the caller.
        Self::new(device, |compiler| unsafe { compiler.load(binary) })
            .map_err(|error| error.during("loading a program"))
    }

    fn new(device: &Device, build: impl FnOnce(&dyn Compiler) -> Result<Box<dyn backend::Program>>) -> Result<Self> {
        let absent = || unsupported!("{} has no compiler: on the CPU, use `Kernel::host`", device.id());
        let compiler = device.runtime().compiler().ok_or_else(absent)?;
        let code = Arc::new(Code { functions: Mutex::default(), program: device.guarded(|| build(compiler))? });
        Ok(Self { anchor: anchor(device, code.clone()), code })
    }

    /// The kernel called `name`. In a native CUDA or HIP source, declare it `extern "C"`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let mut functions = self.code.functions.lock();
        let name = Arc::<str>::from(name);
        let function = match functions.get(&name) {
            Some(function) => function.clone(),
            None => {
                let found = self.anchor.device.guarded(|| self.code.program.function(&name));
                let found = found.map_err(|error| error.during(format_args!("the kernel `{name}`")))?;
                functions.entry(name.clone()).or_insert(found.into()).clone()
            }
        };
        Ok(Kernel { name, function, anchor: self.anchor.clone() })
    }

    /// What [`load`](Self::load) makes the same program from, on the same sort of device and driver.
    pub fn binary(&self) -> Result<Vec<u8>> {
        self.code.program.binary()
    }
}

impl Kernel {
    /// A Rust function as a kernel of the CPU, so that one launch serves every backend.
    ///
    /// It is called once a launch, on the thread that queues it. A buffer's [address](backend::Memory::address) is a
    /// host pointer. The function must not call the stream that launches it.
    pub fn host(
        device: &Device,
        name: &str,
        function: impl Fn(&Launch, &[RawArgument<'_>]) + Send + Sync + 'static,
    ) -> Result<Self> {
        if device.as_raw() != Some(RawDevice::Cpu) {
            return Err(unsupported!("{} cannot run a Rust function: compile a `Program` for it", device.id()));
        }
        Ok(Self { name: name.into(), function: Arc::new(HostFunction(function)), anchor: anchor(device, ()) })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The most threads that a group of it can have.
    pub fn max_group_size(&self) -> u32 {
        self.function.max_group_size()
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.anchor.device
    }
}

struct HostFunction<F>(F);

// SAFETY: the CPU's streams do each piece of work before they return, as this does.
unsafe impl<F: Fn(&Launch, &[RawArgument<'_>]) + Send + Sync> Function for HostFunction<F> {
    fn max_group_size(&self) -> u32 {
        u32::MAX
    }

    unsafe fn launch(&self, _: &dyn backend::Stream, launch: &Launch, arguments: &[RawArgument<'_>]) -> Result<()> {
        (self.0)(launch, arguments);
        Ok(())
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program(on {})", self.anchor.device.id())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.name, self.device().id())
    }
}
