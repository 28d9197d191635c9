//! How ops share their work among the process's [workers](crate::host::threads).

use std::ops::Range;

use crate::Result;
use crate::backend::Call;
use crate::host::threads::Job;
pub(super) use crate::host::threads::{count, for_ranges, requested};

/// Like [`for_ranges`], and gives each thread `floats` values of scratch memory, aligned to a cache line.
pub(super) fn for_ranges_with(
    call: &Call<'_>,
    items: usize,
    cost: usize,
    floats: usize,
    body: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
) -> Result<()> {
    let stride = floats.max(1).next_multiple_of(32);
    let seats = Job::new(items, cost, &|_, _| ()).seats;
    let scratch = super::span::Span::scratch(call, stride.saturating_mul(seats))?;
    let seated = |range, seat: usize| {
        // SAFETY: no two threads have one seat, and each seat has its own part of the scratch memory.
        body(range, unsafe { scratch.at(seat * stride).floats_mut(floats) })
    };
    Job::new(items, cost, &seated).run();
    Ok(())
}

/// Cuts a thread's scratch memory into buffers of these lengths.
pub(super) fn carve<const N: usize>(mut scratch: &mut [f32], lengths: [usize; N]) -> [&mut [f32]; N] {
    lengths.map(|len| scratch.split_off_mut(..len).expect("the scratch memory was sized for its buffers"))
}
