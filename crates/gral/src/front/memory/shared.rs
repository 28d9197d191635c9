//! The counted pointer to an [`Allocation`].
//!
//! An `Arc` would do, but its heap block and its two atomic decrements are half of the time of a pooled allocation.
//! This one's block stays with the memory in the pool, and a sole owner lets go with a load.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Allocation;

struct Counted {
    owners: AtomicUsize,
    allocation: Allocation,
}

/// The heap block of an allocation that is gone, if any, for the next one of the same memory.
#[derive(Default)]
pub(super) struct Husk(Option<Box<MaybeUninit<Counted>>>);

impl Husk {
    /// Its block, or a new one.
    #[inline]
    pub(super) fn take(&mut self) -> Room {
        Room(self.0.take().unwrap_or_else(Box::new_uninit))
    }
}

/// A heap block for an allocation. It is had first, so that the allocation is built where it stays.
pub(super) struct Room(Box<MaybeUninit<Counted>>);

impl Room {
    #[inline]
    pub(super) fn fill(self, allocation: Allocation) -> SharedAllocation {
        SharedAllocation(Box::leak(Box::write(self.0, Counted { owners: AtomicUsize::new(1), allocation })).into())
    }
}

/// One owner of an allocation. The owners of one are equal.
#[derive(PartialEq, Eq)]
pub(crate) struct SharedAllocation(NonNull<Counted>);

const _: () = {
    const fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<Allocation>();
};

// SAFETY: an allocation is both, as checked above, which is all that an `Arc` would ask.
unsafe impl Send for SharedAllocation {}
// SAFETY: as above.
unsafe impl Sync for SharedAllocation {}

impl SharedAllocation {
    #[inline]
    fn counted(&self) -> &Counted {
        // SAFETY: it lasts as long as any owner.
        unsafe { self.0.as_ref() }
    }

    /// What orders allocations, as for locking.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }

    /// Whether there is no other owner. All that earlier ones did is then visible.
    #[inline]
    pub(crate) fn is_sole(&self) -> bool {
        self.counted().owners.load(Ordering::Acquire) == 1
    }

    pub(super) fn get_mut(&mut self) -> Option<&mut Allocation> {
        // SAFETY: only an owner can make another, and the only one is borrowed.
        if self.is_sole() { Some(unsafe { &mut self.0.as_mut().allocation }) } else { None }
    }
}

impl Deref for SharedAllocation {
    type Target = Allocation;

    #[inline]
    fn deref(&self) -> &Allocation {
        &self.counted().allocation
    }
}

impl Clone for SharedAllocation {
    fn clone(&self) -> Self {
        // Only owners that were forgotten can be so many, and the count must not wrap.
        if self.counted().owners.fetch_add(1, Ordering::Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl Drop for SharedAllocation {
    #[inline]
    fn drop(&mut self) {
        let is_last = self.is_sole() || {
            self.note_release();
            // SAFETY: the count lasts until it falls to 0. Nothing else is borrowed, since another thread may then free it.
            unsafe { &(*self.0.as_ptr()).owners }.fetch_sub(1, Ordering::AcqRel) == 1
        };
        if is_last {
            // SAFETY: this was the last owner. The block came from a box, and its value is moved out once.
            let (counted, block) = unsafe { (self.0.read(), Box::from_raw(self.0.cast().as_ptr())) };
            counted.allocation.release(Husk(Some(block)));
        }
    }
}
