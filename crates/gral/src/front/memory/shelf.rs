//! The blocks that a pool caches. Taking one and evicting one cost the same however many blocks and streams there are.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::{GRAIN, Piece, PoolStats};
use crate::front::order::Timeline;

/// Sizes in each doubling, so that rounding up wastes at most an eighth.
const STEPS: usize = 8;

/// How many buckets further on a block is four times as large.
const OVERSIZE_STEPS: usize = 2 * STEPS;

/// Once one stream's work holds up this many cached blocks of a size, other streams wait for them rather than take new
/// ones. With fewer, independent streams would run in turn. With no bound, a consumer's blocks would pile up.
const MOST_HELD_UP: usize = 3;

/// How many other streams' blocks one request looks at. The next request goes on from there.
const MOST_LOOKS: usize = 8;

/// The default cap is never lower than this.
const LEAST_LIMIT: usize = 256 << 20;

/// The bucket that serves `bytes`, and the size of its blocks.
#[inline]
pub(super) fn bucket_of(bytes: usize) -> (usize, usize) {
    let last = bytes.max(1) - 1;
    let shift = (last / STEPS).max(GRAIN).ilog2();
    let steps = last >> shift;
    ((shift - GRAIN.ilog2()) as usize * STEPS + steps, (steps + 1) << shift)
}

/// The streams whose work holds a block up, as [`holders`](crate::front::order::Usage::holders) gives them.
type Holders = (u64, u64);

/// The cached blocks of one size.
#[derive(Default)]
struct Bucket {
    /// The last to come back, which a steady loop takes again. It is apart, since a ring costs more to reach.
    newest: Option<Box<Piece>>,
    /// The older ones that no request has passed over, oldest first. With one stream, that is all the rest.
    recent: VecDeque<Box<Piece>>,
    /// The others, by their holders and by when they came back.
    held: BTreeMap<(Holders, u64), Box<Piece>>,
    /// The keys of `held` by age.
    ages: BTreeMap<u64, Holders>,
    last_look: Holders,
    /// Whether the default cap has evicted a block of this size.
    was_crowded_out: bool,
}

impl Bucket {
    /// If possible a block that `timeline` can use without waiting for another stream.
    #[inline]
    fn take(&mut self, timeline: Option<&Arc<Timeline>>) -> Option<Box<Piece>> {
        while let Some(mut piece) = self.newest.take().or_else(|| self.recent.pop_back()) {
            if piece.usage.get_mut().is_free_for(timeline) {
                return Some(piece);
            }
            self.set_aside(piece);
        }
        if self.held.is_empty() { None } else { self.take_held(timeline) }
    }

    #[cold]
    fn set_aside(&mut self, mut piece: Box<Piece>) {
        let holders = piece.usage.get_mut().holders();
        self.ages.insert(piece.returned, holders);
        self.held.insert((holders, piece.returned), piece);
    }

    #[cold]
    fn take_held(&mut self, timeline: Option<&Arc<Timeline>>) -> Option<Box<Piece>> {
        let own = timeline.and_then(|timeline| self.ages_of((timeline.number, timeline.number)).next_back());
        let age = own.or_else(|| self.look_around(timeline))?;
        self.remove_held(age)
    }

    fn ages_of(&self, holders: Holders) -> impl DoubleEndedIterator<Item = u64> {
        self.held.range((holders, 0)..=(holders, u64::MAX)).map(|(&(_, age), _)| age)
    }

    /// The age of a block whose work has ended meanwhile, or else of the oldest of a stream that holds up too many.
    fn look_around(&mut self, timeline: Option<&Arc<Timeline>>) -> Option<u64> {
        let mut worth_waiting_for = None;
        for _ in 0..MOST_LOOKS.min(self.held.len()) {
            let next = self.held.range((Bound::Excluded((self.last_look, u64::MAX)), Bound::Unbounded)).next();
            let (&(holders, age), oldest) = next.or_else(|| self.held.first_key_value())?;
            if oldest.usage.lock().is_free_for(timeline) {
                return Some(age);
            }
            worth_waiting_for = worth_waiting_for.or(self.ages_of(holders).nth(MOST_HELD_UP - 1).map(|_| age));
            self.last_look = holders;
        }
        worth_waiting_for
    }

    fn remove_held(&mut self, age: u64) -> Option<Box<Piece>> {
        self.held.remove(&(self.ages.remove(&age)?, age))
    }

    fn oldest(&self) -> Option<u64> {
        let unseen = self.recent.front().or(self.newest.as_ref());
        unseen.map(|piece| piece.returned).into_iter().chain(self.ages.keys().next().copied()).min()
    }
}

pub(super) struct Shelf {
    buckets: Vec<Bucket>,
    pub(super) stats: PoolStats,
    /// The most bytes that it keeps.
    pub(super) limit: usize,
    /// Whether the limit follows the most bytes that have been live.
    pub(super) is_default_limit: bool,
    /// How many blocks have come back.
    returns: u64,
}

impl Shelf {
    pub(super) fn new() -> Self {
        Self {
            buckets: Vec::new(),
            stats: PoolStats::default(),
            limit: LEAST_LIMIT,
            is_default_limit: true,
            returns: 0,
        }
    }

    /// A block of bucket `index`, for first use on `timeline`.
    #[inline]
    pub(super) fn take(&mut self, index: usize, timeline: Option<&Arc<Timeline>>) -> Option<Box<Piece>> {
        let piece = self.buckets.get_mut(index)?.take(timeline)?;
        self.count_uncached(piece.bytes);
        self.stats.hits += 1;
        self.count_live(piece.bytes);
        Some(piece)
    }

    /// As [`take`](Self::take), for a block that may be up to four times as large.
    pub(super) fn take_roomy(&mut self, index: usize, timeline: Option<&Arc<Timeline>>) -> Option<Box<Piece>> {
        (index..=index + OVERSIZE_STEPS).find_map(|index| self.take(index, timeline))
    }

    /// A larger block, for a size that the cap has evicted before. A loop whose steps need different sizes, which do not
    /// fit under the cap together, then shares its largest blocks, and does not go to the driver in every round.
    pub(super) fn take_instead(&mut self, index: usize, timeline: Option<&Arc<Timeline>>) -> Option<Box<Piece>> {
        let was_crowded_out = self.buckets.get(index)?.was_crowded_out;
        if was_crowded_out { self.take_roomy(index, timeline) } else { None }
    }

    #[inline]
    pub(super) fn put(&mut self, mut piece: Box<Piece>) {
        let (index, _) = bucket_of(piece.bytes);
        if self.buckets.len() <= index {
            self.buckets.resize_with(index + 1, Bucket::default);
        }
        self.stats.cached_allocations += 1;
        self.stats.cached_bytes += piece.bytes;
        self.returns += 1;
        piece.returned = self.returns;
        let bucket = &mut self.buckets[index];
        if let Some(older) = bucket.newest.replace(piece) {
            bucket.recent.push_back(older);
        }
    }

    #[inline]
    fn count_uncached(&mut self, bytes: usize) {
        self.stats.cached_allocations -= 1;
        self.stats.cached_bytes -= bytes;
    }

    #[inline]
    pub(super) fn count_live(&mut self, bytes: usize) {
        self.stats.live_allocations += 1;
        self.stats.live_bytes += bytes;
        if self.stats.live_bytes > self.stats.peak_bytes {
            self.stats.peak_bytes = self.stats.live_bytes;
            if self.is_default_limit {
                self.limit = self.limit.max(self.stats.peak_bytes);
            }
        }
    }

    /// Takes out the oldest blocks until at most `limit` bytes are left.
    #[cold]
    #[expect(clippy::vec_box, reason = "a piece keeps its box as it moves between its owners and the cache")]
    pub(super) fn evict(&mut self, limit: usize) -> Vec<Box<Piece>> {
        let age_of = |index: usize, bucket: &Bucket| bucket.oldest().map(|age| (age, index));
        let mut oldest: BTreeMap<_, _> =
            self.buckets.iter().enumerate().filter_map(|(at, it)| age_of(at, it)).collect();
        let mut evicted = Vec::new();
        while self.stats.cached_bytes > limit
            && let Some((age, index)) = oldest.pop_first()
        {
            let bucket = &mut self.buckets[index];
            let piece = bucket.remove_held(age).or_else(|| bucket.recent.pop_front());
            let Some(piece) = piece.or_else(|| bucket.newest.take()) else { break };
            bucket.was_crowded_out = self.is_default_limit && limit > 0;
            oldest.extend(age_of(index, bucket));
            self.count_uncached(piece.bytes);
            evicted.push(piece);
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_fit_tightly_and_have_one_size_each() {
        let sizes = (0..5000).chain((12..60).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1, 3 << bit]));
        let mut size_of_bucket = std::collections::HashMap::new();
        for bytes in sizes {
            let (index, size) = bucket_of(bytes);
            assert!(size >= bytes && size % GRAIN == 0 && size <= bytes + (bytes / STEPS).max(GRAIN), "{bytes}");
            assert_eq!(bucket_of(size), (index, size));
            assert_eq!(*size_of_bucket.entry(index).or_insert(size), size);
        }
    }
}
