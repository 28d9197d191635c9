//! Sharing a tensor with another library.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut};

use super::generated::{
    DLDataType, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned, DLPACK_MAJOR_VERSION, DLPackVersion, DLTensor,
};
use super::{Access, LegacyTensor, ManagedTensor, READ_ONLY, Tensor, dl_device};
use crate::backend::MAX_RANK;
use crate::error::ensure;
use crate::front::memory::SharedAllocation;
use crate::front::stream::Use;
use crate::{Result, Stream};

impl Tensor {
    /// Shares the memory with another library, which owns the result and must call its deleter once.
    ///
    /// `consumer` is the stream on which it will use the tensor, [adopted](crate::Device::adopt_stream) if it is its own.
    /// That stream waits for gral's work so far, and once the deleter is called, reuse of the memory waits for that
    /// stream. With `None` the calling thread does the waiting, and the consumer's work must be over before the deleter.
    pub fn export(&self, consumer: Option<&Stream>) -> Result<NonNull<ManagedTensor>> {
        let managed = self.share(consumer, |dl_tensor| DLManagedTensorVersioned {
            version: DLPackVersion { major: DLPACK_MAJOR_VERSION, minor: 0 },
            manager_ctx: null_mut(),
            deleter: Some(delete),
            flags: if self.access == Access::Write { 0 } else { READ_ONLY },
            dl_tensor,
        });
        managed.map(NonNull::cast)
    }

    /// The same as the legacy struct, which is all that JAX takes.
    ///
    /// That struct has no read-only flag, so this fails for a tensor that was imported with the flag set.
    pub fn export_legacy(&self, consumer: Option<&Stream>) -> Result<NonNull<LegacyTensor>> {
        ensure!(
            self.access != Access::Read,
            "DLPack export: the tensor is read-only, which the legacy struct cannot say: export a copy"
        );
        let wrap = |dl_tensor| DLManagedTensor { dl_tensor, manager_ctx: null_mut(), deleter: Some(delete) };
        self.share(consumer, wrap).map(NonNull::cast)
    }

    /// `wrap` puts the tensor in a managed struct whose deleter is [`delete`].
    fn share<M>(&self, consumer: Option<&Stream>, wrap: impl FnOnce(DLTensor) -> M) -> Result<NonNull<M>> {
        let (device, write) = (dl_device(&self.allocation.device)?, self.access == Access::Write);
        match consumer {
            Some(stream) => stream.job("DLPack export", |job| {
                job.declare(&self.allocation, write)?;
                stream.live_queue("with a consumer")?.turn(|turn| turn.claim(job.uses()))
            })?,
            None => self.allocation.device.guarded(|| self.allocation.usage.lock().wait())?,
        }

        let memory = self.view().as_raw();
        // PyTorch wants the offset in the pointer, and a `cl_mem` cannot have it there.
        let (data, byte_offset) = match device.device_type {
            DLDeviceType::kDLOpenCL => (memory.handle, memory.offset as u64),
            _ => (memory.address(), 0),
        };
        let (ndim, dtype) = (self.layout.rank() as i32, DLDataType::new(self.layout.dtype));
        let mut axes: Vec<_> = self.layout.shape.iter().chain(&self.layout.strides).map(|&it| it as i64).collect();
        let shape = axes.as_mut_ptr();
        let strides = shape.wrapping_add(MAX_RANK);
        let exported = Box::new(Exported {
            managed: wrap(DLTensor { data, device, ndim, dtype, shape, strides, byte_offset }),
            _axes: axes,
            allocation: self.allocation.clone(),
            consumer: consumer.map(Stream::share),
            write,
        });
        Ok(NonNull::from(Box::leak(exported)).cast())
    }
}

/// It starts with the managed struct, so that the deleter finds the rest.
#[repr(C)]
struct Exported<M> {
    managed: M,
    /// The shape and then the strides, which `managed` points into.
    _axes: Vec<i64>,
    allocation: SharedAllocation,
    consumer: Option<Stream>,
    write: bool,
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: the tensor is the start of the box that `share` made, and is deleted once.
    let exported = unsafe { Box::from_raw(managed.cast::<Exported<M>>()) };
    let release = move || {
        let Exported { allocation, consumer, write, .. } = *exported;
        let Some(consumer) = &consumer else { return };
        // The consumer may still have work queued, which this tick comes after.
        if consumer.queue().turn(|turn| turn.claim([Use { allocation: &allocation, write }])).is_err() {
            let _ = consumer.queue().timeline.finish();
        }
    };
    std::mem::forget(catch_unwind(AssertUnwindSafe(release)));
}
