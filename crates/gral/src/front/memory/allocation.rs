//! A block of memory while it has owners.

use std::any::Any;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Piece;
use super::arena::Region;
use super::shared::{Husk, SharedAllocation};
use crate::backend::{Block, Memory};
use crate::error::ensure;
use crate::front::order::{Timeline, Usage};
use crate::{Device, MemoryKind, Result};

/// The size of the widest element that an op takes.
const WIDEST: usize = 8;

/// What keeps foreign memory alive until it is dropped.
pub(crate) type Owner = Box<dyn Any + Send + Sync>;

/// The addresses of a capture's allocations that have lost an owner.
pub(crate) type Released = Mutex<Vec<usize>>;

/// Where an allocation's memory goes back to.
pub(super) enum Source {
    Pool,
    /// The pool too. While its capture lasts, that learns of each owner that goes.
    Capture(Weak<Released>),
    Arena(Arc<Region>),
    /// Without an owner, whoever lent the memory answers for the work that is still queued on it.
    Foreign(Option<Owner>),
}

/// Shared by the buffer that it was made for and the graphs that use it. Queued work does not own it: the block
/// takes its [`Usage`] back to the pool instead.
pub(crate) struct Allocation {
    pub(super) source: Source,
    pub(crate) device: Device,
    pub(crate) kind: MemoryKind,
    /// Where in the block it starts.
    pub(super) offset: usize,
    /// Boxed, so that only a pointer moves to and from the pool.
    piece: Box<Piece>,
}

impl Deref for Allocation {
    type Target = Piece;

    #[inline]
    fn deref(&self) -> &Piece {
        &self.piece
    }
}

impl Allocation {
    /// At least `bytes` from the device's pool, for first use on `timeline`.
    #[inline]
    pub(crate) fn pooled(
        device: &Device,
        kind: MemoryKind,
        bytes: usize,
        timeline: Option<&Arc<Timeline>>,
    ) -> Result<SharedAllocation> {
        let piece = device.guarded(|| device.memory_pool(kind).take(device, bytes, timeline))?;
        Ok(Self::shared(Source::Pool, device, kind, 0, piece))
    }

    /// At least `bytes` straight from the driver.
    pub(crate) fn unpooled(device: &Device, kind: MemoryKind, bytes: usize) -> Result<SharedAllocation> {
        let piece = device.guarded(|| device.memory_pool(kind).take_unpooled(device, bytes))?;
        Ok(Self::shared(Source::Pool, device, kind, 0, piece))
    }

    #[inline]
    pub(super) fn shared(
        source: Source,
        device: &Device,
        kind: MemoryKind,
        offset: usize,
        mut piece: Box<Piece>,
    ) -> SharedAllocation {
        piece.husk.take().fill(Self { source, device: device.clone(), kind, offset, piece })
    }

    /// Someone else's device memory, `offset` bytes into `block`.
    pub(crate) fn foreign(device: &Device, block: Block, offset: usize, bytes: usize) -> SharedAllocation {
        let piece = Piece::new(block, bytes, Usage::default());
        Self::shared(Source::Foreign(None), device, MemoryKind::Device, offset, piece)
    }

    /// Gives the memory back, once its last owner has gone. It is taken apart, so that it stays in registers.
    #[inline]
    pub(super) fn release(self, husk: Husk) {
        let Self { source, device, kind, offset, mut piece } = self;
        piece.husk = husk;
        if matches!(source, Source::Pool) {
            // It holds nothing, and its drop would be a call and an indirect jump.
            std::mem::forget(source);
            return device.memory_pool(kind).give(piece);
        }
        source.take_back(&device, kind, offset, piece);
    }

    #[inline]
    pub(crate) fn memory(&self) -> Memory {
        Memory { handle: self.block.handle, offset: self.offset }
    }

    /// Only foreign memory may be aligned too little for elements of `size` bytes.
    #[inline]
    pub(crate) fn check_alignment(&self, size: usize) -> Result<()> {
        let is_aligned = || (self.block.handle | self.offset as u64).is_multiple_of(size.min(WIDEST) as u64);
        ensure!(
            !matches!(self.source, Source::Foreign(_)) || is_aligned(),
            "the memory is not aligned to {size} bytes"
        );
        Ok(())
    }
}

impl SharedAllocation {
    /// Has pooled memory, which nothing shares yet, add its address to `released` whenever it loses an owner.
    pub(crate) fn report_releases(&mut self, released: &Arc<Released>) {
        if let Some(Allocation { source: source @ Source::Pool, .. }) = self.get_mut() {
            *source = Source::Capture(Arc::downgrade(released));
        }
    }

    /// Called by one of several owners, as it goes.
    pub(super) fn note_release(&self) {
        if let Source::Capture(released) = &self.source
            && let Some(released) = released.upgrade()
        {
            released.lock().push(self.address());
        }
    }

    /// Has foreign memory, which nothing shares yet, drop `owner` once it is unused and its work is over.
    pub(crate) fn set_owner(&mut self, owner: Owner) {
        match self.get_mut() {
            Some(Allocation { source: Source::Foreign(slot), .. }) => *slot = Some(owner),
            _ => std::mem::forget(owner),
        }
    }
}

impl Source {
    /// It borrows the device, since an owner may need that to release its memory.
    #[inline(never)]
    fn take_back(self, device: &Device, kind: MemoryKind, offset: usize, piece: Box<Piece>) {
        match self {
            Self::Pool | Self::Capture(_) => device.memory_pool(kind).give(piece),
            Self::Arena(region) => region.retire(offset, piece.usage.into_inner()),
            Self::Foreign(owner) => {
                if owner.is_some() && !piece.usage.into_inner().settle() {
                    std::mem::forget(owner);
                }
            }
        }
    }
}
