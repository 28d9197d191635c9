//! Zeroed blocks of host memory.
//!
//! Streaming weights through small pages loses up to half of the speed to address translation. So on Linux all but
//! small blocks lie in huge pages, and those of a middling size are cut from shared regions, one after another.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Of every block. As many bytes before a block are its header, which holds its region.
const ALIGNMENT: usize = 256;
const HUGE_PAGE: usize = 2 << 20;
/// The sizes of the blocks that share a region.
const MIDDLING: std::ops::Range<usize> = 64 << 10..8 << 20;
const SHARED_BYTES: usize = 32 << 20;

/// An allocation, which lives as long as any block in it. No part is given out twice, so each holds zeros.
struct Region {
    allocation: NonNull<u8>,
    layout: Layout,
    /// The offset of its aligned part.
    start: usize,
}

// SAFETY: a region only owns its memory, and never touches it.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// The allocator zeroes strictly aligned memory by touching all of it, so a region aligns itself.
    fn new(bytes: usize) -> Option<Arc<Self>> {
        let huge = cfg!(target_os = "linux") && bytes >= HUGE_PAGE;
        let alignment = if huge { HUGE_PAGE } else { ALIGNMENT };
        let layout = Layout::array::<u8>(bytes.checked_add(alignment)?).ok()?;
        // SAFETY: the layout is not empty.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        let start = allocation.addr().get().wrapping_neg() % alignment;
        #[cfg(target_os = "linux")]
        // SAFETY: the memory is the region's, and this advice changes no value.
        unsafe {
            advise(allocation.add(start), bytes, HUGE_PAGE, libc::MADV_HUGEPAGE);
        }
        Some(Arc::new(Self { allocation, layout, start }))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: this undoes `new`, and no block is left.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) };
    }
}

/// Gives advice on the whole pages of this size among some bytes. It does no harm if it is refused.
///
/// # Safety
///
/// The advice is sound for those bytes.
#[cfg(target_os = "linux")]
unsafe fn advise(start: NonNull<u8>, bytes: usize, page: usize, advice: libc::c_int) {
    let skipped = start.addr().get().wrapping_neg() % page;
    let len = bytes.saturating_sub(skipped) / page * page;
    if len > 0 {
        // SAFETY: passed on to the caller.
        unsafe { libc::madvise(start.add(skipped).as_ptr().cast(), len, advice) };
    }
}

fn is_shared(bytes: usize) -> bool {
    cfg!(target_os = "linux") && MIDDLING.contains(&bytes)
}

/// A region, and the offset of `len` bytes in it that nobody has had.
fn share(len: usize) -> Option<(Arc<Region>, usize)> {
    static OPEN: Mutex<(Weak<Region>, usize)> = Mutex::new((Weak::new(), 0));
    let mut open = OPEN.lock();
    let (region, offset) = match open.0.upgrade() {
        Some(region) if open.1 + len <= SHARED_BYTES => (region, open.1),
        _ => (Region::new(SHARED_BYTES)?, 0),
    };
    *open = (Arc::downgrade(&region), offset + len);
    Some((region, offset))
}

/// Zeroed memory, aligned to 256 bytes.
pub(super) fn allocate(bytes: usize) -> Option<NonNull<u8>> {
    let len = bytes.checked_next_multiple_of(ALIGNMENT)?.checked_add(ALIGNMENT)?;
    let (region, offset) = if is_shared(bytes) { share(len)? } else { (Region::new(len)?, 0) };
    // SAFETY: the region has `len` aligned bytes there, which are this block's alone.
    unsafe {
        let header = region.allocation.add(region.start + offset);
        header.cast().write(region);
        Some(header.add(ALIGNMENT))
    }
}

/// # Safety
///
/// The block came from [`allocate`] with this size, and is not used again.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux shares regions"))]
pub(super) unsafe fn free(block: NonNull<u8>, bytes: usize) {
    // SAFETY: `allocate` put the region there.
    let region = unsafe { block.sub(ALIGNMENT).cast::<Arc<Region>>().read() };
    #[cfg(target_os = "linux")]
    if is_shared(bytes) {
        // SAFETY: the block's values are not needed again. Its pages go back now, since its region may live on.
        unsafe { advise(block, bytes, libc::sysconf(libc::_SC_PAGESIZE) as usize, libc::MADV_DONTNEED) };
    }
    drop(region);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_zeroed_and_outlive_their_neighbours() {
        let sizes = [256, MIDDLING.start, 70_400, MIDDLING.end - 256, 1 << 20, MIDDLING.end].repeat(4);
        let mut kept = Vec::new();
        // SAFETY: each block is used within its size, and freed once.
        unsafe {
            for (turn, bytes) in sizes.into_iter().enumerate() {
                let block = allocate(bytes).unwrap();
                assert!(block.addr().get().is_multiple_of(ALIGNMENT));
                assert_eq!([block.read(), block.add(bytes / 2).read(), block.add(bytes - 1).read()], [0; 3]);
                block.write_bytes(turn as u8 + 1, bytes);
                if turn % 5 < 2 { free(block, bytes) } else { kept.push((block, bytes, turn as u8 + 1)) }
            }
            for (block, bytes, mark) in kept {
                assert_eq!([block.read(), block.add(bytes / 2).read(), block.add(bytes - 1).read()], [mark; 3]);
                free(block, bytes);
            }
        }
        assert!(allocate(usize::MAX - 255).is_none());
    }
}
