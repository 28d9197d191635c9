//! Compiles the modules of a graph side by side, where the first use of each would compile them one after another.
//!
//! Which modules an op needs is known only to its planner's `launch`. So the ops are first given to kernels, a stream
//! and a pool that do nothing but note the modules.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gral_kernels::{Entry, Module};
use parking_lot::Mutex;

use super::adapter::{Arg, Function, Launch, LoadedModule, Loader};
use super::card::Card;
use super::table::Table;
use crate::Result;
use crate::backend::{Blas, Call, Dnn, Event, GemmOp, Kernels, MemPool, Memory, Op, Outcome, Stream};
use crate::backends::gpu::GpuKernels;
use crate::error::unsupported;

/// Loading from the cache is over sooner than this, and deserves no notice.
const PATIENCE: Duration = Duration::from_millis(500);
const NOWHERE: Memory = Memory { handle: 0, offset: 0 };

/// Loads what `ops` will need on `stream`, whose kernels are those of `table`. Any failure is left for the op to report.
pub(crate) fn preload(table: &Table, card: Card, stream: &dyn Stream, ops: &mut dyn Iterator<Item = Op>) {
    let notes = Notes { modules: Arc::default(), max_group: card.max_group };
    let kernels = GpuKernels::new(card.limits, Box::new(notes.clone()));
    kernels.force_portable(!card.tuned);
    let dry = DryStream { kernels, has_blas: stream.blas().is_some(), has_dnn: stream.dnn().is_some() };
    for mut op in ops {
        // SAFETY: this stream touches no memory.
        let _ = unsafe { Call::new(&dry, &dry, NOWHERE).run(&mut op) };
    }
    let mut modules = std::mem::take(&mut *notes.modules.lock());
    modules.retain(|module| !table.has(module));

    let (count, waiting, (running, all_ended)) = (modules.len(), Mutex::new(modules), mpsc::channel::<()>());
    let next = || waiting.lock().pop();
    std::thread::scope(|scope| {
        for _ in 0..count.min(std::thread::available_parallelism().map_or(1, usize::from)) {
            let running = running.clone();
            // Without a thread, a module is still loaded at its first use.
            let _ = std::thread::Builder::new().name("gral-compile".into()).stack_size(8 << 20).spawn_scoped(
                scope,
                move || {
                    while let Some(module) = next() {
                        let _ = table.get(Entry { module, position: 0, label: module.name });
                    }
                    drop(running);
                },
            );
        }
        drop(running);
        if all_ended.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) && std::io::stderr().is_terminal() {
            let _ = writeln!(
                std::io::stderr(),
                "gral: compiling kernels for this device ({count} modules), which later runs reuse"
            );
        }
    });
}

/// A loader whose modules and kernels do nothing.
#[derive(Clone)]
struct Notes {
    modules: Arc<Mutex<Vec<&'static Module>>>,
    max_group: u32,
}

impl Loader for Notes {
    fn load(&self, module: &'static Module) -> Result<Box<dyn LoadedModule>> {
        self.modules.lock().push(module);
        Ok(Box::new(self.clone()))
    }

    fn load_text(&self, _: &str) -> Result<Box<dyn LoadedModule>> {
        Ok(Box::new(self.clone()))
    }
}

impl LoadedModule for Notes {
    fn function(&self, _: &str) -> Result<Box<dyn Function>> {
        Ok(Box::new(self.clone()))
    }
}

impl Function for Notes {
    fn max_group(&self) -> u32 {
        self.max_group
    }

    unsafe fn launch(&self, _: &dyn Stream, _: &Launch, _: &[Arg<'_>]) -> Result<()> {
        Ok(())
    }
}

/// A library is taken to accept all that it is offered. If it does not, the kernel that steps in is compiled then.
struct DryStream {
    kernels: GpuKernels,
    has_blas: bool,
    has_dnn: bool,
}

macro_rules! do_nothing {
    ($([$($qualifier:tt)?] $name:ident($($argument:ty),*);)*) => {
        $($($qualifier)? fn $name(&self, $(_: $argument),*) -> Result<()> { Ok(()) })*
    };
}

// SAFETY: it touches no memory.
unsafe impl Stream for DryStream {
    do_nothing! {
        [] synchronize();
        [] wait(&dyn Event);
        [unsafe] write(Memory, &[u8]);
        [unsafe] write_async(Memory, *const u8, usize);
        [unsafe] read_async(*mut u8, Memory, usize);
        [unsafe] copy(Memory, Memory, usize);
        [unsafe] set(Memory, u8, usize);
    }

    fn record(&self, _: bool) -> Result<Arc<dyn Event>> {
        Err(unsupported!("a dry run has no events"))
    }

    fn blas(&self) -> Option<&dyn Blas> {
        self.has_blas.then_some(self)
    }

    fn dnn(&self) -> Option<&dyn Dnn> {
        self.has_dnn.then_some(self)
    }

    fn kernels(&self) -> Option<&dyn Kernels> {
        Some(&self.kernels)
    }
}

// SAFETY: as above.
unsafe impl Blas for DryStream {
    unsafe fn gemm(&self, _: &GemmOp, _: &Call<'_>) -> Result<Outcome> {
        Ok(Outcome::Done)
    }
}

// SAFETY: as above.
unsafe impl Dnn for DryStream {
    unsafe fn execute(&self, _: &Op, _: &Call<'_>) -> Result<Outcome> {
        Ok(Outcome::Done)
    }
}

// SAFETY: only this stream gets what it gives, and never follows it.
unsafe impl MemPool for DryStream {
    fn take(&self, _: usize) -> Result<Memory> {
        Ok(NOWHERE)
    }
}

#[cfg(test)]
mod tests {
    use gral_kernels::Architecture;

    use super::*;
    use crate::DType;
    use crate::backend::{Axis, IndexAddOp, Tensor};
    use crate::backends::gpu::Limits;

    #[test]
    fn every_module_that_an_op_launches_is_loaded_once() {
        let limits = Limits {
            architecture: Architecture::OpenCl,
            warp: 32,
            multiprocessors: 4,
            max_group: 256,
            max_groups: [65_535; 3],
            max_shared_bytes: 32 << 10,
            cache_bytes: 1 << 20,
        };
        let loads = Notes { modules: Arc::default(), max_group: 256 };
        let kernels = GpuKernels::new(limits, Box::new(loads.clone()));
        let stream = DryStream { kernels, has_blas: false, has_dnn: false };
        let tensor = |dtype, shape: &[usize]| Tensor::contiguous(NOWHERE, dtype, shape).unwrap();
        let (y, indices) = (tensor(DType::F32, &[64, 64]), tensor(DType::I32, &[64]));
        // Beside its own module, this needs the sort and a copy of the transposed input.
        let op = Op::from(IndexAddOp { axis: Axis { outer: 1, len: 64, inner: 64 }, x: y.t(), indices, y });
        for _ in 0..2 {
            stream.kernels.preload(&stream, &mut [op, op].into_iter());
            let mut names: Vec<_> = loads.modules.lock().iter().map(|module| module.name).collect();
            names.sort_unstable();
            assert_eq!(names, ["copy_transpose", "gather_add_floats", "sort_narrow"]);
        }
        assert!(stream.kernels.variants().iter().all(|(_, was_launched)| !was_launched));
    }
}
