//! Which rows of a call belong to which sequence, which keys each query sees, and where those lie in the cache.

use std::ops::Range;

use super::from_last;
use crate::case::{Malformed, Params};
use crate::reference::{Solved, Tensors};
use crate::tensor::count;

pub(crate) struct Sequence {
    /// Its tokens, among all those of `q`. It has none if its starts are out of range.
    pub rows: Range<usize>,
    /// 0 if it has no query, or if its length is out of range.
    pub length: usize,
    /// Whether its starts or its length are out of range.
    pub is_bad: bool,
    /// Its row of the page table, with `None` for an entry that names no page. A dense cache is one page a sequence.
    pages: Vec<Option<usize>>,
}

pub(crate) struct Batch {
    pub sequences: Vec<Sequence>,
    /// The tokens of `q`, padding included.
    pub total: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub dim: usize,
    /// The most keys that a sequence may have.
    pub capacity: usize,
    pub page_size: usize,
    causal: bool,
    window: i64,
}

/// Each sequence's rows, or `None` where its starts fall, pass the total, or would overlap an earlier sequence.
fn packed_rows(starts: &[i64], total: usize) -> Vec<Option<Range<usize>>> {
    let inside = |start: i64| usize::try_from(start).ok().filter(|&start| start <= total);
    let mut taken = 0;
    let rows = starts.windows(2).map(|pair| {
        let (start, end) = (inside(pair[0])?, inside(pair[1]));
        taken = taken.max(start);
        end.filter(|&end| taken == start && start <= end).map(|end| start..end)
    });
    rows.collect()
}

impl Batch {
    pub fn of(params: &Params, inputs: &Tensors) -> Solved<Self> {
        let shape = |key: &str| inputs.get(key).map(|tensor| &tensor.shape).ok_or_else(|| Malformed::missing(key));
        let (q, k) = (shape("q")?, shape("k")?);
        let (total, pool, page_size) = (count(&q[..q.len() - 2]), k[0], k[1]);
        let rows = match inputs.get("query_starts") {
            Some(starts) => packed_rows(&starts.integers(), total),
            None => (0..q[0]).map(|index| Some(index * q[1]..(index + 1) * q[1])).collect(),
        };
        let table = inputs.get("page_table");
        let most_pages = table.map_or(1, |table| table.shape[1]);
        let (capacity, appends) = (most_pages * page_size, inputs.contains_key("new_k"));
        let sequence = |(index, rows): (usize, Option<Range<usize>>)| {
            let (has_bad_starts, rows) = (rows.is_none(), rows.unwrap_or_default());
            let given = inputs.get("length").map_or(capacity as i64, |all| all.integer(index % all.len()));
            let least = if appends { rows.len() } else { 0 };
            let length = usize::try_from(given).ok().filter(|length| (least..=capacity).contains(length));
            let length = if rows.is_empty() { Some(0) } else { length };
            let page = |slot| table.map_or(index as i64, |table| table.integer(index * most_pages + slot));
            let pages = (0..most_pages).map(|slot| usize::try_from(page(slot)).ok().filter(|&page| page < pool));
            let is_bad = has_bad_starts || length.is_none();
            Sequence { rows, length: length.unwrap_or(0), is_bad, pages: pages.collect() }
        };
        Ok(Self {
            sequences: rows.into_iter().enumerate().map(sequence).collect(),
            total,
            heads: from_last(q, 1),
            kv_heads: k[2],
            dim: k[3],
            capacity,
            page_size: page_size.max(1),
            causal: params.optional("causal")?.unwrap_or(true),
            window: params.optional::<u64>("window")?.unwrap_or(u64::MAX).min(1 << 60) as i64,
        })
    }

    /// The keys that the query in `row` sees.
    pub fn seen(&self, sequence: &Sequence, row: usize) -> Range<usize> {
        let position = sequence.length as i64 - (sequence.rows.end - row) as i64;
        let inside = |key: i64| key.clamp(0, sequence.length as i64) as usize;
        inside(position - self.window + 1)..inside(position + if self.causal { 1 } else { self.window })
    }

    /// The keys of the pages that some query needs, up to the length. The rest of the cache may hold anything.
    pub fn within_reach(&self, sequence: &Sequence) -> Range<usize> {
        self.seen(sequence, sequence.rows.start).start / self.page_size * self.page_size..sequence.length
    }

    /// Which of the cache's tokens holds a key, unless its page is out of range.
    pub fn entry(&self, sequence: &Sequence, key: usize) -> Option<usize> {
        Some(sequence.pages[key / self.page_size]? * self.page_size + key % self.page_size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_sequences_never_overlap() {
        assert_eq!(packed_rows(&[1, 5, 2, 4, 6, 6], 7), [Some(1..5), None, None, None, Some(6..6)]);
        assert_eq!(packed_rows(&[0, 2, 9, 3, 4, -1], 7), [Some(0..2), None, None, Some(3..4), None]);
    }
}
