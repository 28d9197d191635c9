//! How a group's threads share a block of short slices. `staged_slices.h` explains the terms.

/// Threads that share a slice. No device with shuffles has a smaller warp.
const WIDEST_TEAM: usize = 32;
/// Of shared memory, a word wide each. A warp waits a turn for each further word that it wants from one of them.
const BANKS: usize = 32;

/// The slices of a block, and the team that each has.
#[derive(Clone, Copy)]
pub(super) struct Teams {
    pub slices: usize,
    /// The logarithm of a team's threads.
    pub bits: u32,
    /// The steps of a slice that each takes.
    pub share: usize,
    /// The turns that a warp waits for a step's words.
    turns: usize,
}

impl Teams {
    /// Teams that take even shares of `steps`.
    pub fn even(group: usize, slices: usize, steps: usize) -> Self {
        let bits = (group / slices).clamp(1, WIDEST_TEAM).ilog2();
        Self { slices, bits, share: steps.div_ceil(1 << bits), turns: 1 }
    }

    /// For rows that are `pitch` bytes apart: shares of a few more words, if that spreads a warp over more banks.
    fn spread(self, pitch: usize) -> Self {
        let with_share = |share| {
            let mut words_in_bank = [0; BANKS];
            for thread in 0..BANKS {
                let (row, lane) = (thread >> self.bits, thread & ((1 << self.bits) - 1));
                words_in_bank[((row * pitch).div_ceil(4) + lane * share) % BANKS] += 1;
            }
            Self { share, turns: words_in_bank.into_iter().max().unwrap_or(1), ..self }
        };
        if self.bits == 0 {
            return self;
        }
        // A step's arithmetic takes about as long as three turns.
        (self.share..self.share + 4).map(with_share).min_by_key(|teams| teams.share * (3 + teams.turns)).unwrap_or(self)
    }

    /// For a block with `room` for so many rows. It is filled, unless the work on it takes longer than moving it. Then
    /// fewer rows that keep every thread busy are better, if they are not far fewer or the banks are less crowded.
    pub fn of_rows(group: usize, room: usize, pitch: usize, words: usize, is_laborious: bool) -> Self {
        let of = |slices| Self::even(group, slices, words).spread(pitch);
        let full = of(room);
        let busy = if room < group { 1 << room.ilog2() } else { room / group * group };
        if is_laborious && (3 * busy >= 2 * room || full.turns > 2) { of(busy) } else { full }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn teams_cover_every_word_of_a_block_that_fits() {
        for (group, is_laborious) in [(16, true), (128, false), (128, true), (256, true)] {
            for pitch in (2..=128 * group.min(32)).step_by(2) {
                let (room, words) = (128 * group / pitch, pitch / 4);
                let Teams { slices, bits, share, .. } = Teams::of_rows(group, room, pitch, words, is_laborious);
                assert!((room.div_ceil(2)..=room).contains(&slices), "{group} threads, {pitch} bytes");
                assert!(bits == 0 || slices << bits <= group, "{group} threads, {pitch} bytes");
                assert!(share << bits >= words, "{group} threads, {pitch} bytes");
            }
        }
    }
}
