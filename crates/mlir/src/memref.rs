//! MLIR's descriptors of strided memory.

use std::ops::Range;

use crate::runtime::{Error, Result};

/// The start of every descriptor. A size for each axis follows, and then a stride for each, all in elements.
#[repr(C)]
pub(crate) struct Header {
    pub allocated: usize,
    pub aligned: usize,
    pub offset: i64,
}

/// The descriptor of a memref with one axis.
#[repr(C)]
pub(crate) struct MemRef1d {
    pub header: Header,
    pub size: i64,
    pub stride: i64,
}

fn invalid() -> Error {
    Error::invalid("the memref's descriptor is not valid")
}

/// A descriptor's header, sizes and strides.
///
/// # Safety
///
/// `descriptor` is null, or is that of a memref of `rank`, and outlives the result.
pub(crate) unsafe fn read<'a>(rank: i64, descriptor: *const Header) -> Result<(&'a Header, &'a [i64], &'a [i64])> {
    let rank = usize::try_from(rank).ok().filter(|_| !descriptor.is_null()).ok_or_else(invalid)?;
    // SAFETY: by the caller's word.
    let (header, axes) =
        unsafe { (&*descriptor, std::slice::from_raw_parts(descriptor.add(1).cast::<i64>(), 2 * rank)) };
    let (sizes, strides) = axes.split_at(rank);
    Ok((header, sizes, strides))
}

impl Header {
    /// The address of the element that lies `element` places after the aligned pointer.
    pub fn address(&self, element: i64, element_bytes: i64) -> Option<usize> {
        self.aligned.checked_add_signed(element.checked_mul(element_bytes)?.try_into().ok()?)
    }
}

/// The addresses from a memref's lowest element to its highest, or `None` if it is empty.
///
/// # Safety
///
/// `descriptor` is null, or is that of a memref of `rank`.
pub(crate) unsafe fn span(rank: i64, descriptor: *const Header, element_bytes: i64) -> Result<Option<Range<usize>>> {
    if element_bytes <= 0 {
        return Err(invalid());
    }
    // SAFETY: by the caller's word.
    let (header, sizes, strides) = unsafe { read(rank, descriptor) }?;
    if sizes.contains(&0) {
        return Ok(None);
    }
    let (mut lowest, mut highest) = (Some(header.offset), Some(header.offset));
    for (&size, &stride) in sizes.iter().zip(strides) {
        let end = if stride < 0 { &mut lowest } else { &mut highest };
        *end = end.filter(|_| size > 0).and_then(|end| end.checked_add((size - 1).checked_mul(stride)?));
    }
    let address = |element| header.address(element, element_bytes);
    let (start, end) = (lowest.and_then(address), highest.and_then(|last| address(last.checked_add(1)?)));
    Ok(Some(start.ok_or_else(invalid)?..end.ok_or_else(invalid)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(offset: i64, sizes: [i64; 2], strides: [i64; 2]) -> Result<Option<Range<usize>>> {
        let descriptor = [0, 1000, offset, sizes[0], sizes[1], strides[0], strides[1]];
        // SAFETY: that is a descriptor of rank 2.
        unsafe { span(2, descriptor.as_ptr().cast(), 4) }
    }

    #[test]
    fn a_span_follows_offsets_and_strides() {
        assert_eq!(of(0, [2, 3], [3, 1]).unwrap(), Some(1000..1024));
        assert_eq!(of(5, [2, 3], [10, 2]).unwrap(), Some(1020..1080));
        assert_eq!(of(3, [2, 3], [-3, 1]).unwrap(), Some(1000..1024));
        assert_eq!(of(0, [2, 0], [3, 1]).unwrap(), None);
        assert!(of(0, [3, 3], [i64::MAX, 1]).is_err() && of(0, [-1, 3], [3, 1]).is_err());
    }
}
