//! Describes calls of attention. Options change shapes, so they are added in the order of [`Options`]' methods.

use gral::DType::{self, BF16, F8E4M3, F32, I32};

use super::batch::Batch;
use super::from_last;
use crate::case::Case;
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::nth;
use crate::generate::spec::{Spec, rtol};
use crate::ops::rope::turning;
use crate::tensor::Tensor;

/// `sizes` are tokens, heads, key heads and the head size. There is one sequence for each length.
pub fn attention([dtype, cache]: [DType; 2], sizes: [usize; 4], capacity: usize, lengths: &[i64]) -> Spec {
    let [tokens, heads, kv_heads, dim] = sizes;
    let (queries, keys) = (&[lengths.len(), tokens, heads, dim], &[lengths.len(), capacity, kv_heads, dim]);
    let longest = lengths.iter().max().copied().unwrap_or(0);
    let spec = Spec::new("attention")
        .param("scale", 1.3 / (dim as f64).sqrt())
        .input("q", dtype, queries, NORMAL)
        .input("k", cache, keys, NORMAL)
        .input("v", cache, keys, NORMAL)
        .input("length", I32, &[lengths.len()], Data::Integers(lengths.to_vec()))
        .output("y", dtype, queries)
        .tag_shape(format!("{longest}_of_{cache}"), keys)
        .spread(3.0 * weights_rtol(cache), 0.1)
        .work(&[2, lengths.len(), tokens, heads, capacity, dim])
        .adjust(shape_the_cache);
    if cache == F8E4M3 { spec.param("cache_scales", [0.731, 1.467]) } else { spec }
}

/// The tolerance of the type that queries and weights may be rounded to.
fn weights_rtol(cache: DType) -> f64 {
    rtol(if cache == F8E4M3 { BF16 } else { cache })
}

fn with_last(shape: &[usize], sizes: &[usize]) -> Vec<usize> {
    [&shape[..shape.len() - sizes.len()], sizes].concat()
}

/// What an input of indices holds.
pub(super) fn indices(spec: &Spec, key: &str) -> Option<Vec<i64>> {
    spec.inputs.iter().find_map(|(input, data)| match data {
        Data::Integers(values) if input.key == key => Some(values.clone()),
        _ => None,
    })
}

pub trait Options {
    /// Gives the values another width than the keys'.
    fn values(self, width: usize) -> Spec;
    /// Makes the values the keys' first numbers.
    fn latent(self, width: usize) -> Spec;
    /// Gives each sequence its own number of queries, with rows of padding before and after them all.
    fn packed(self, queries: &[usize], padding: [usize; 2]) -> Spec;
    /// Appends the tokens first, turning them if `half` is not 0.
    fn appending(self, half: usize, pairing: &str) -> Spec;
    /// Gives the rope a norm.
    fn normed(self) -> Spec;
    /// Moves the cache into shuffled pages. If they are `shared`, each sequence starts with the earlier one's.
    fn paged(self, page_size: usize, shared: bool) -> Spec;
    fn sinks(self) -> Spec;
    fn lse(self) -> Spec;
    /// Changes one of the indices in an input.
    fn stray(self, key: &'static str, place: usize, index: i64) -> Spec;
}

impl Options for Spec {
    fn values(self, width: usize) -> Spec {
        let (v, y) = (self.operand("v"), self.operand("y"));
        let spec = self.input("v", v.dtype, &with_last(&v.shape, &[width]), NORMAL);
        spec.output("y", y.dtype, &with_last(&y.shape, &[width])).tag(format!("values{width}"))
    }

    fn latent(self, width: usize) -> Spec {
        let spec = self.values(width).without("v").named("latent", true);
        if spec.operand("k").dtype == F8E4M3 { spec.param("cache_scales", [0.731; 2]) } else { spec }
    }

    fn packed(mut self, queries: &[usize], [before, after]: [usize; 2]) -> Spec {
        let ends = queries.iter().scan(before, |end, count| {
            *end += count;
            Some(*end as i64)
        });
        let (starts, total) = ([before as i64].into_iter().chain(ends), before + queries.iter().sum::<usize>() + after);
        let (q, y, lengths) = (self.operand("q"), self.operand("y"), indices(&self, "length").unwrap_or_default());
        let pairs: usize = queries.iter().zip(lengths).map(|(count, length)| count * length as usize).sum();
        self = self.input("q", q.dtype, &[total, q.shape[2], q.shape[3]], NORMAL);
        self.output("y", y.dtype, &[total, y.shape[2], y.shape[3]])
            .input("query_starts", I32, &[queries.len() + 1], Data::Integers(starts.collect()))
            .work(&[2, pairs, q.shape[2], q.shape[3]])
            .tag("packed")
    }

    fn appending(mut self, half: usize, pairing: &str) -> Spec {
        let (q, k) = (self.operand("q"), self.operand("k"));
        self.call.op = "append_attention".into();
        let caches = if self.call.params.0.contains_key("latent") { 1 } else { 2 };
        for (new, key) in [("new_k", "k"), ("new_v", "v")].into_iter().take(caches) {
            let cache = self.operand(key).shape;
            self = self.input(new, q.dtype, &with_last(&q.shape, &cache[2..]), NORMAL).output(key, k.dtype, &cache);
        }
        if half == 0 {
            return self;
        }
        // A key that is turned to near a tie may go either way, and FP8's steps are wider than any tolerance.
        turning(if k.dtype == F8E4M3 { self.ranged() } else { self }, k.shape[1], half, pairing)
    }

    fn normed(self) -> Spec {
        let (dtype, dim) = (self.operand("q").dtype, &[self.operand("k").shape[3]]);
        let spec = self.input("weight_q", dtype, dim, NORMAL).input("weight_k", dtype, dim, NORMAL);
        spec.param("eps", 0.01).tag("normed")
    }

    fn paged(mut self, page_size: usize, shared: bool) -> Spec {
        let (k, lengths) = (self.operand("k"), indices(&self, "length").expect("pages need lengths"));
        let (starts, tokens) = (indices(&self, "query_starts"), self.operand("q").shape[1] as i64);
        // The pages that a sequence only reads, whether it appends or not.
        let read_only = |index: usize| {
            let queries = starts.as_ref().map_or(tokens, |starts| starts[index + 1] - starts[index]);
            (lengths[index] - queries).max(0) as usize / page_size
        };
        let (most_pages, used) = (k.shape[1].div_ceil(page_size), |length: i64| (length as usize).div_ceil(page_size));
        let pool = lengths.iter().map(|&length| used(length)).sum::<usize>() + 1;
        let (mut free, mut table) = (Draw::new(pool as u64).order(pool), vec![-1; lengths.len() * most_pages]);
        for (index, &length) in lengths.iter().enumerate() {
            let row = index * most_pages;
            table[row..][..used(length)].fill_with(|| free.pop().expect("the pool has a page for each") as i64);
            if shared && index > 0 {
                table.copy_within(row - most_pages..row - most_pages + read_only(index).min(read_only(index - 1)), row);
            }
        }
        let operands = self.inputs.iter_mut().map(|(input, _)| input).chain(&mut self.outputs);
        operands.filter(|operand| matches!(operand.key, "k" | "v")).for_each(|cache| {
            cache.shape[..2].copy_from_slice(&[pool, page_size]);
        });
        let spec = self.input("page_table", I32, &[lengths.len(), most_pages], Data::Integers(table));
        spec.tag(format!("{}pages{page_size}", if shared { "shared_" } else { "" }))
    }

    fn sinks(self) -> Spec {
        let heads = from_last(&self.operand("q").shape, 1);
        self.input("sinks", F32, &[heads], Data::Between(0.0, 6.0)).tag("sinks")
    }

    fn lse(self) -> Spec {
        let (y, atol) = (self.operand("y").shape, 2.0 * weights_rtol(self.operand("k").dtype));
        self.output("lse", F32, &y[..y.len() - 1]).atol("lse", atol).tag("lse")
    }

    fn stray(self, key: &'static str, place: usize, index: i64) -> Spec {
        let mut all = indices(&self, key).expect("the input holds indices");
        all[place] = index;
        self.holding(key, Data::Integers(all)).tag(format!("stray_{key}"))
    }
}

/// Puts NaN wherever the cache is not in use, and nonsense in the page table's entries that are not needed. The newest
/// key and those at the edges of the first and last windows get much weight, so that a wrong bound shows.
pub(super) fn shape_the_cache(case: &mut Case) {
    let batch = Batch::of(&case.call.params, &case.inputs).expect("a generated case has its tensors");
    let (q, appends) = (case.inputs["q"].clone(), case.inputs.contains_key("new_k"));
    let (Batch { heads, kv_heads, dim, page_size, .. }, pool) = (&batch, case.inputs["k"].shape[0]);
    // For each of the cache's tokens, whether it is in use, and the row of the query that its key is to resemble.
    let (mut used, mut like) = (vec![false; pool * page_size], vec![None; pool * page_size]);
    for sequence in &batch.sequences {
        let (reach, rows) = (batch.within_reach(sequence), &sequence.rows);
        let old = reach.start..reach.end.saturating_sub(if appends { rows.len() } else { 0 });
        old.clone().filter_map(|key| batch.entry(sequence, key)).for_each(|entry| used[entry] = true);
        for row in rows.clone().take(1).chain(rows.clone().next_back()) {
            let first = batch.seen(sequence, row).start;
            let edges = if first > 0 { first - 1..first + 1 } else { 0..0 };
            let keys = edges.chain(old.clone().next_back()).filter(|key| old.contains(key));
            keys.filter_map(|key| batch.entry(sequence, key)).for_each(|entry| like[entry] = Some(row));
        }
    }
    for (key, cache) in case.inputs.iter_mut().filter(|(key, _)| matches!(key.as_str(), "k" | "v")) {
        let width = cache.shape[3];
        let values = (0..cache.len()).map(|i| match (i / width / kv_heads, i / width % kv_heads) {
            (entry, _) if !used[entry] => f64::NAN,
            (entry, kv_head) => like[entry].filter(|_| key == "k").map_or_else(
                || cache.float(i),
                |row| q.float((row * heads + kv_head * heads / kv_heads) * dim + i % dim) * 3.0 / (*dim as f64).sqrt(),
            ),
        });
        *cache = Tensor::from_floats(cache.dtype, &cache.shape, values);
    }
    if let Some(table) = case.inputs.get_mut("page_table") {
        let most_pages = table.shape[1];
        let entries = (0..table.len()).map(|i| {
            let is_needed =
                batch.within_reach(&batch.sequences[i / most_pages]).contains(&(i % most_pages * page_size));
            if is_needed { table.integer(i) } else { nth(&[-7, pool as i64, i32::MAX.into(), 0], i) }
        });
        *table = Tensor::from_integers(table.dtype, &table.shape, entries);
    }
}
