//! A lock for what is held only for nanoseconds.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::lock_api::{GuardSend, Mutex, RawMutex};

/// Nobody sleeps on it, so letting it go is a plain store, where a mutex needs a second atomic exchange. Those
/// exchanges are most of the time of a pooled allocation.
pub(super) type BriefLock<T> = Mutex<Flag, T>;

pub(super) struct Flag(AtomicBool);

impl Flag {
    #[cold]
    fn lock_contended(&self) {
        let mut tries = 0u32;
        while self.0.load(Ordering::Relaxed) || !self.try_lock() {
            tries = tries.saturating_add(1);
            match tries {
                0..64 => std::hint::spin_loop(),
                64..128 => std::thread::yield_now(),
                // The holder is not running, and yielding need not let a thread of lower priority run.
                _ => std::thread::sleep(std::time::Duration::from_micros(50)),
            }
        }
    }
}

// SAFETY: only the thread whose exchange found the flag lowered holds the lock, and it acquires the last release.
unsafe impl RawMutex for Flag {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Ordering::Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::BriefLock;

    #[test]
    fn no_update_is_lost() {
        let count = BriefLock::new(0u32);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..50_000).for_each(|_| *std::hint::black_box(&mut *count.lock()) += 1));
            }
        });
        assert_eq!(count.into_inner(), 400_000);
    }
}
