//! Code objects, their kernels, and launches of them.

pub(crate) mod compile;
mod fiber;
mod group;
pub(crate) mod order;
mod rewrite;
mod shared;

use std::ffi::{CStr, c_void};
use std::path::Path;

use gral_hip_sys::runtime::hipError_t;
use gral_loader::Opened;

use crate::machine::{Handle, Result, misuse};

pub(crate) const MAX_THREADS: u32 = 1024;
pub(crate) const MAX_SHARED_BYTES: u32 = 64 << 10;

pub(crate) fn warp_of(arch: &str) -> u32 {
    if arch.starts_with("gfx9") { 64 } else { 32 }
}

/// `standin::Parameter` of `device.h`.
#[repr(C)]
struct Parameter {
    bytes: u32,
    is_pointer: bool,
}

/// `standin::Kernel` of `device.h`.
#[repr(C)]
pub(crate) struct Kernel {
    run: unsafe extern "C" fn(*mut group::Registers, *const *const u8),
    parameters: *const Parameter,
    parameter_count: u32,
    pub max_threads: u32,
}

// SAFETY: it is constant data of a library that is never closed.
unsafe impl Sync for Kernel {}

impl Kernel {
    fn parameters(&self) -> &[Parameter] {
        // SAFETY: `device.h` points this at a static array of at least that length.
        unsafe { std::slice::from_raw_parts(self.parameters, self.parameter_count as usize) }
    }
}

pub(crate) enum Code {
    /// From the stand-in's hiprtc.
    Host(Opened),
    /// An ELF file for a real GPU.
    Elf(Vec<u8>),
    /// A bundle of such files, which is taken to have every kernel.
    Bundle,
}

impl Code {
    /// Reads a code object for a device of architecture `arch`.
    ///
    /// # Safety
    ///
    /// `image` points at a whole code object, or at a C string.
    pub unsafe fn load(image: *const u8, arch: &str) -> Result<Self> {
        // SAFETY: no magic number holds a zero, so this stops within either kind of image.
        let start = unsafe { CStr::from_ptr(image.cast()) }.to_bytes();
        if start.starts_with(b"\x7fELF") {
            // SAFETY: the section headers end the file, and the ELF header gives their offset, size and count.
            return Ok(Self::Elf(unsafe {
                let half = |offset| usize::from(image.add(offset).cast::<u16>().read_unaligned());
                let bytes = image.add(0x28).cast::<usize>().read_unaligned() + half(0x3A) * half(0x3C);
                std::slice::from_raw_parts(image, bytes).to_vec()
            }));
        }
        if start.starts_with(b"__CLANG_OFFLOAD_BUNDLE__") || start.starts_with(b"CCOB") {
            return Ok(Self::Bundle);
        }
        let (target, library) = compile::parse_object(start).ok_or(hipError_t::hipErrorInvalidImage)?;
        if target != arch {
            return Err(hipError_t::hipErrorNoBinaryForGpu.into());
        }
        Self::open(library)
    }

    fn open(library: &Path) -> Result<Self> {
        // SAFETY: the library was compiled from a kernel's source, and has no initializers of its own.
        unsafe { Opened::open(library) }.map(Self::Host).map_err(|_| hipError_t::hipErrorInvalidImage.into())
    }

    /// The host's version of the kernel `name`, or `None` if the kernel exists for a real GPU only.
    pub fn kernel(&self, name: &str, arch: &str) -> Result<Option<&'static Kernel>> {
        match self {
            Self::Host(library) => {
                let symbol = library.symbol(&format!("standin_{name}")).map_err(|_| hipError_t::hipErrorNotFound)?;
                // SAFETY: `STANDIN_EXPORT` gives such symbols this type, and the library is never closed.
                Ok(Some(unsafe { symbol.cast().as_ref() }))
            }
            Self::Elf(bytes) if !contains(bytes, format!("{name}.kd\0").as_bytes()) => {
                Err(hipError_t::hipErrorNotFound.into())
            }
            Self::Elf(_) | Self::Bundle => {
                let Some(twins) = std::env::var_os("GRAL_STANDIN_TWINS") else { return Ok(None) };
                let source = std::fs::read_to_string(twins).map_err(|error| error.to_string());
                let library = source.and_then(|source| compile::for_host(&source, &[], arch, &[]));
                Self::open(&library.map_err(|log| misuse(hipError_t::hipErrorInvalidSource, log))?)?.kernel(name, arch)
            }
        }
    }
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    // SAFETY: each pointer comes with its slice's length.
    !unsafe { libc::memmem(bytes.as_ptr().cast(), bytes.len(), part.as_ptr().cast(), part.len()) }.is_null()
}

pub(crate) struct Function {
    pub name: String,
    pub module: Handle,
    pub warp: u32,
    pub kernel: Option<&'static Kernel>,
}

impl Function {
    pub fn max_threads(&self) -> u32 {
        self.kernel.map_or(MAX_THREADS, |kernel| kernel.max_threads)
    }
}

pub(crate) struct Launch {
    pub function: std::sync::Arc<Function>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: Vec<Vec<u8>>,
}

impl Launch {
    /// Fails where AMD's runtime would refuse the shape.
    pub fn check_shape(&self) -> Result {
        let (grid, block) = (self.grid, self.block);
        let threads = block.iter().fold(1u32, |product, &size| product.saturating_mul(size));
        let reason = if threads == 0 || grid.contains(&0) {
            "is empty"
        } else if threads > self.function.max_threads() {
            "exceeds the kernel's limit of threads"
        } else if grid.iter().zip(block).any(|(blocks, size)| blocks.checked_mul(size).is_none()) {
            "has 2^32 threads or more along one axis"
        } else if self.shared_bytes > MAX_SHARED_BYTES {
            "asks for more shared memory than the device has"
        } else {
            return Ok(());
        };
        let name = &self.function.name;
        Err(misuse(hipError_t::hipErrorInvalidConfiguration, format!("{name}: {grid:?} blocks of {block:?} {reason}")))
    }

    /// Copies the arguments, as a launch must before it returns.
    ///
    /// # Safety
    ///
    /// Unless it is null, `arguments` holds a pointer to the value of each of the kernel's parameters.
    pub unsafe fn bind(&mut self, arguments: *const *const c_void) -> Result {
        let parameters = self.function.kernel.map_or(&[][..], Kernel::parameters);
        if arguments.is_null() && !parameters.is_empty() {
            return Err(misuse(hipError_t::hipErrorInvalidValue, "the kernel's arguments are missing"));
        }
        for (index, parameter) in parameters.iter().enumerate() {
            // SAFETY: the caller gives a value of this size.
            let value = unsafe { std::slice::from_raw_parts((*arguments.add(index)).cast(), parameter.bytes as usize) };
            self.arguments.push(value.to_vec());
        }
        Ok(())
    }

    /// The arguments that are pointers.
    pub fn pointers(&self) -> impl Iterator<Item = usize> {
        let parameters = self.function.kernel.into_iter().flat_map(Kernel::parameters);
        let pointers = parameters.zip(&self.arguments).filter(|(parameter, _)| parameter.is_pointer);
        pointers.filter_map(|(_, value)| Some(usize::from_ne_bytes(value[..].try_into().ok()?)))
    }

    pub fn run(&self, schedule: &mut order::Schedule) {
        if let Some(kernel) = self.function.kernel {
            group::run(kernel, self, schedule);
        }
    }
}
