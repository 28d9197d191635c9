//! Copies between devices.

use crate::backend::Interop;
use crate::error::ensure;
use crate::{HostRef, Result, Stream, UntypedBuffer, View, ViewMut};

/// The bytes that a staged copy moves at a time. Two such pieces are under way at once.
const PIECE: usize = 8 << 20;

impl Stream {
    /// As [`copy`](Self::copy), from a view on any device to one of the same shape on this stream's.
    ///
    /// Between two GPUs of one vendor the driver makes the copy, peer to peer where the hardware allows, and this only
    /// queues it. Otherwise it goes through pinned memory, and this returns once `from` has been read. That is a
    /// wait, which reports any fault of the work that wrote `from`.
    #[doc(alias = "peer")]
    pub fn transfer<'a>(&'a self, from: impl Into<View<'a>>, to: impl Into<ViewMut<'a>>) -> Result<()> {
        self.transfer_views(from.into(), to.into()).map_err(|error| error.during("transfer"))
    }

    fn transfer_views(&self, from: View<'_>, to: ViewMut<'_>) -> Result<()> {
        ensure!(from.shape() == to.shape(), "{from:?} and {to:?} differ in shape");
        ensure!(to.device() == self.device(), "the stream is of {}, and must be of {to:?}", self.device().id());
        if from.device() == self.device() {
            return self.copy(from, to);
        }
        self.live_queue("from another device")?;
        if to.is_empty() {
            return Ok(());
        }
        let bytes = from.len() * from.dtype().size();
        if !from.is_contiguous() {
            let source = from.device().stream()?;
            let mut packed = UntypedBuffer::from(source.alloc::<u8>(bytes)?);
            source.copy(from, packed.view_mut(from.dtype(), from.shape())?)?;
            return self.transfer_views(packed.view(from.dtype(), from.shape())?, to);
        }
        if !to.is_contiguous() || to.dtype() != from.dtype() {
            let mut landed = UntypedBuffer::from(self.alloc::<u8>(bytes)?);
            self.transfer_views(from, landed.view_mut(from.dtype(), from.shape())?)?;
            return self.copy(landed.view(from.dtype(), from.shape())?, to);
        }
        match self.device().runtime().interop().filter(|interop| interop.is_peer(from.device().runtime())) {
            Some(interop) => self.copy_from_peer(interop, from, to.into(), bytes),
            None => self.copy_through_host(from, to.into(), bytes),
        }
    }

    /// Both views are `bytes` in a row, and `to` may be written.
    fn copy_from_peer(&self, interop: &dyn Interop, from: View<'_>, to: View<'_>, bytes: usize) -> Result<()> {
        from.device().guarded(|| Ok(()))?;
        self.job("copy_peer", |job| {
            job.declare_anywhere(from.allocation, false)?;
            job.declare(to.allocation, true)?;
            job.bytes = bytes;
            let (to, source, from) = (to.tensor.memory, from.device().runtime(), from.tensor.memory);
            // SAFETY: the devices are peers, and both ranges are declared and in bounds.
            job.submit_now(|call| unsafe { interop.copy_peer(call.stream(), to, source, from, bytes) })
        })
    }

    /// As [`copy_from_peer`](Self::copy_from_peer). Each piece is uploaded while the next is downloaded.
    fn copy_through_host(&self, from: View<'_>, to: View<'_>, bytes: usize) -> Result<()> {
        let source = from.device().stream()?;
        let fetch = |start: usize| {
            let mut staging = from.device().pinned::<u8>(PIECE.min(bytes - start))?;
            let piece =
                crate::backend::Tensor::flat(from.tensor.memory.advance(start), crate::DType::U8, staging.len());
            source.download_async(View::new(from.allocation, piece), &mut staging, 0).map(|()| staging)
        };
        let first_byte = to.tensor.memory.offset - to.allocation.memory().offset;
        let (mut start, mut arriving) = (0, Some(fetch(0)?));
        while let Some(staging) = arriving {
            let end = start + staging.len();
            arriving = (end < bytes).then(|| fetch(end)).transpose()?;
            let piece = HostRef::unreported(&staging.0.allocation, staging.len())?;
            self.queue.write(to.allocation, first_byte + start, &piece)?;
            start = end;
        }
        // This has been a wait for the source. Its faults are reported last, so that the copy is whole all the same.
        source.synchronize()
    }
}
