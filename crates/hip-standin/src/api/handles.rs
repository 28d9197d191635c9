//! The making of rocBLAS's and MIOpen's handles. Of MIOpen there is nothing else, so each convolution is declined.

use crate::machine::{Handle, Machine};

/// All that a handle remembers is its stream. Its address stands for the memory inside it.
pub(super) struct Library {
    pub stream: Handle,
}

/// As hipBLASLt does under both libraries, this ends the process if any stream is capturing.
fn create(name: &str, out: &mut *mut Library, stream: Handle) -> u32 {
    let mut machine = Machine::lock();
    machine.log(format_args!("{name}"));
    if !machine.streams.handles_where(|it| it.capture.is_some()).is_empty() {
        machine.reject(name, "a stream is capturing");
        // SAFETY: it takes no pointer. Exit handlers are skipped, since they might want the lock.
        unsafe { libc::_exit(1) }
    }
    *out = Box::into_raw(Box::new(Library { stream }));
    0
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_create_handle(out: &mut *mut Library) -> u32 {
    create("rocblas_create_handle", out, Handle(0))
}

#[unsafe(no_mangle)]
extern "C" fn miopenCreateWithStream(out: &mut *mut Library, stream: Handle) -> u32 {
    create("miopenCreateWithStream", out, stream)
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_destroy_handle(_handle: Box<Library>) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn miopenDestroy(_handle: Box<Library>) -> u32 {
    0
}
