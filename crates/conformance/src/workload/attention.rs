//! Real models' attention, and the check of a few queries of it.

use std::ops::Range;
use std::thread;

use gral::DType::{BF16, F8E4M3, F32};

use super::window::placed;
use super::{Prepared, Sampling, Workload};
use crate::case::Case;
use crate::compare::compare;
use crate::generate::spec::{Spec, rtol};
use crate::ops::attention::backward::gradients;
use crate::ops::attention::batch::{Batch, Sequence};
use crate::ops::attention::spec::{self, Options};
use crate::reference::Tensors;
use crate::run::{Checked, Failure};
use crate::tensor::{Tensor, count};

const PAGE_SIZE: usize = 16;

/// Batch, queries, keys, heads, key heads, head size, and 1 if causal. 32 and 8 heads of 128 are Llama 3 8B's.
pub(super) const DENSE: &[(&str, [usize; 7])] = &[
    ("prefill_4k", [4, 4096, 4096, 32, 8, 128, 1]),
    ("prefill_32k", [1, 32768, 32768, 32, 8, 128, 1]),
    ("prefill_chunk", [1, 512, 16384, 32, 8, 128, 1]),
    ("prefill_dim256", [2, 4096, 4096, 16, 8, 256, 1]),
    ("gpt2_attention", [8, 1024, 1024, 12, 12, 64, 1]),
    ("vit_attention", [64, 197, 197, 12, 12, 64, 0]),
    ("dit_attention", [1, 4608, 4608, 24, 24, 128, 0]),
    ("decode_1x4k", [1, 1, 4096, 32, 8, 128, 1]),
    ("decode_1x128k", [1, 1, 131_072, 32, 8, 128, 1]),
    ("decode_16x4k", [16, 1, 4096, 32, 8, 128, 1]),
    ("decode_64x2k", [64, 1, 2048, 32, 8, 128, 1]),
    ("decode_256x1k", [256, 1, 1024, 32, 8, 128, 1]),
    ("decode_mha_32x2k", [32, 1, 2048, 32, 32, 128, 1]),
    ("decode_dim64_64x2k", [64, 1, 2048, 64, 8, 64, 1]),
    ("verify_16x4x4k", [16, 4, 4096, 32, 8, 128, 1]),
];

/// Batch, queries, keys, the window or 0, heads, key heads, head size, and 1 for an FP8 cache.
pub(super) const PAGED: &[(&str, [usize; 8])] = &[
    ("decode_1x4k_paged", [1, 1, 4096, 0, 32, 8, 128, 0]),
    ("decode_1x128k_paged", [1, 1, 131_072, 0, 32, 8, 128, 0]),
    ("decode_16x4k_paged", [16, 1, 4096, 0, 32, 8, 128, 0]),
    ("decode_64x2k_paged", [64, 1, 2048, 0, 32, 8, 128, 0]),
    ("decode_256x1k_paged", [256, 1, 1024, 0, 32, 8, 128, 0]),
    ("decode_mha_32x2k_paged", [32, 1, 2048, 0, 32, 32, 128, 0]),
    ("decode_dim64_64x2k_paged", [64, 1, 2048, 0, 64, 8, 64, 0]),
    ("verify_16x4x4k_paged", [16, 4, 4096, 0, 32, 8, 128, 0]),
    ("window_decode_16x32k", [16, 1, 32768, 1024, 32, 8, 128, 0]),
    ("window_prefill_32k", [1, 32768, 32768, 1024, 32, 8, 128, 0]),
    ("fp8_cache_64x2k", [64, 1, 2048, 0, 32, 8, 128, 1]),
    ("fp8_prefill_4k", [4, 4096, 4096, 0, 32, 8, 128, 1]),
    ("fp8_prefill_dim64", [4, 4096, 4096, 0, 64, 8, 64, 1]),
    ("fp8_prefill_dim256", [2, 4096, 4096, 0, 16, 8, 256, 1]),
];

/// Batch, tokens, heads, key heads, head size, and 1 if causal. The forward and the backward pass are timed together.
pub(super) const TRAINING: &[(&str, [usize; 6])] =
    &[("train_attention_4k", [4, 4096, 32, 8, 128, 1]), ("train_attention_gpt2", [8, 1024, 12, 12, 64, 1])];

/// Prompts, the new tokens of each, sequences with one new token, the keys of all, heads, key heads and head size.
pub(super) const MIXED: &[(&str, [usize; 7])] = &[("packed_mix", [2, 512, 62, 2048, 32, 8, 128])];

/// Batch, the first sequence's keys, heads, key heads and head size. The n-th sequence has an n-th of those keys.
pub(super) const UNEQUAL: &[(&str, [usize; 5])] = &[("unequal_64", [64, 32768, 32, 8, 128])];

/// Batch, keys, heads, and the widths of a key and a value: DeepSeek-V3's, with all its heads or one of 8 cards' share.
pub(super) const LATENT: &[(&str, [usize; 5])] =
    &[("latent_16_heads", [64, 4096, 16, 576, 512]), ("latent_128_heads", [64, 4096, 128, 576, 512])];

/// The row of `spec`, in which each head weighs this many `pairs` of a query and a key.
fn row(spec: Spec, pairs: usize) -> Workload {
    let (q, y) = (spec.operand("q").shape, spec.operand("y").shape);
    let (heads, widths) = (q[q.len() - 2], q[q.len() - 1] + y[y.len() - 1]);
    // A mean over thousands of keys is small, so the tolerance goes by the answer alone.
    Workload::new("", spec.spread(3.0 * rtol(BF16), 0.0).work(&[pairs, heads, widths]), Sampling::Heads)
}

fn causal_pairs(queries: usize, keys: usize, window: usize) -> usize {
    (keys - queries..keys).map(|position| window.min(position + 1)).sum()
}

pub(super) fn dense([batch, queries, keys, heads, kv_heads, dim, causal]: [usize; 7]) -> Workload {
    let spec = spec::attention([BF16; 2], [queries, heads, kv_heads, dim], keys, &vec![keys as i64; batch]);
    let pairs = if causal == 1 { causal_pairs(queries, keys, keys) } else { queries * keys };
    row(spec.param("causal", causal == 1), batch * pairs)
}

pub(super) fn paged([batch, queries, keys, window, heads, kv_heads, dim, fp8]: [usize; 8]) -> Workload {
    let cache = [BF16, F8E4M3][fp8];
    let spec = spec::attention([BF16, cache], [queries, heads, kv_heads, dim], keys, &vec![keys as i64; batch]);
    let (spec, window) = if window == 0 { (spec, keys) } else { (spec.param("window", window), window) };
    let before_every_window = batch * (keys + 1).saturating_sub(queries + window);
    let unread = (2 * before_every_window * kv_heads * dim * cache.size()) as u64;
    Workload { unread, ..row(spec.paged(PAGE_SIZE, false), batch * causal_pairs(queries, keys, window)) }
}

pub(super) fn mixed([prompts, tokens, singles, keys, heads, kv_heads, dim]: [usize; 7]) -> Workload {
    let queries = [vec![tokens; prompts], vec![1; singles]].concat();
    let spec = spec::attention([BF16; 2], [1, heads, kv_heads, dim], keys, &vec![keys as i64; queries.len()]);
    let pairs = prompts * causal_pairs(tokens, keys, keys) + singles * keys;
    row(spec.packed(&queries, [0, 0]).paged(PAGE_SIZE, false), pairs)
}

pub(super) fn unequal([batch, keys, heads, kv_heads, dim]: [usize; 5]) -> Workload {
    let lengths: Vec<_> = (1..=batch).map(|place| keys.div_ceil(place) as i64).collect();
    let spec = spec::attention([BF16; 2], [1, heads, kv_heads, dim], keys, &lengths);
    row(spec.paged(PAGE_SIZE, false), lengths.iter().sum::<i64>() as usize)
}

pub(super) fn latent([batch, keys, heads, dim, width]: [usize; 5]) -> Workload {
    let spec = spec::attention([BF16; 2], [1, heads, 1, dim], keys, &vec![keys as i64; batch]);
    row(spec.latent(width).paged(PAGE_SIZE, false), batch * keys)
}

pub(super) fn training([batch, tokens, heads, kv_heads, dim, causal]: [usize; 6]) -> Workload {
    let forward = dense([batch, tokens, tokens, heads, kv_heads, dim, causal]).spec;
    let (y, work) = (forward.operand("y").shape, forward.work);
    // The first query's gradient is 0 but for rounding.
    let spec = gradients(forward).without("length").without("y").without("lse").spread(3.0 * rtol(BF16), 1e-3);
    let mut spec = spec.output("y", BF16, &y).output("lse", F32, &y[..3]);
    spec.work += work;
    Workload::new("", spec, Sampling::Gradients)
}

/// One head of a few of a sequence's queries.
struct Sample<'a> {
    sequence: &'a Sequence,
    rows: Range<usize>,
    head: usize,
}

impl Sample<'_> {
    /// The inputs of a call that has just these queries, and a dense cache of the keys that they see.
    fn inputs(&self, batch: &Batch, all: &Tensors) -> Tensors {
        let keys = batch.seen(self.sequence, self.rows.start).start..batch.seen(self.sequence, self.rows.end - 1).end;
        let kv_head = self.head / (batch.heads / batch.kv_heads);
        let entries = keys.filter_map(|key| batch.entry(self.sequence, key));
        let keys: Vec<_> = entries.map(|entry| entry * batch.kv_heads + kv_head).collect();
        let queries: Vec<_> = self.rows.clone().map(|row| row * batch.heads + self.head).collect();
        let part = |(key, heads): (&str, &[usize])| Some((key.into(), heads_of(all.get(key)?, heads)));
        [("q", &queries[..]), ("k", &keys), ("v", &keys)].into_iter().filter_map(part).collect()
    }
}

/// Some of a tensor's heads, as the tokens of one sequence.
fn heads_of(tensor: &Tensor, heads: &[usize]) -> Tensor {
    let width = tensor.shape[tensor.shape.len() - 1];
    let (shape, size) = (vec![1, heads.len(), 1, width], width * tensor.dtype.size());
    let mut bytes = Vec::with_capacity(count(&shape) * tensor.dtype.size());
    for head in heads {
        // The stored bytes repeat, and a head may lie across their end.
        let (first, rest) = (&tensor.bytes[head * size % tensor.bytes.len()..], &tensor.bytes);
        bytes.extend_from_slice(&first[..size.min(first.len())]);
        bytes.extend_from_slice(&rest[..size.saturating_sub(first.len())]);
    }
    Tensor { dtype: tensor.dtype, shape, bytes }
}

impl Prepared<'_> {
    /// Checks two queries of one head at each place, in thousandths of the way along the sequences and the heads, and
    /// back along the sequence's tokens. The reference takes long over a long cache, so each place has a thread.
    pub(super) fn check_heads(&self, places: &[usize]) -> Checked {
        let (spec, inputs) = (&self.workload.spec, &self.inputs);
        let (batch, y) = (&Batch::of(&spec.call.params, inputs)?, spec.operand("y").shape);
        thread::scope(|scope| {
            let mut checks = Vec::new();
            for &at in places {
                let index = placed(batch.sequences.len(), 1, at).start;
                let (sequence, head) = (&batch.sequences[index], placed(batch.heads, 1, at).start);
                let tokens = placed(sequence.rows.len(), 2, 1000 - at);
                let rows = sequence.rows.start + tokens.start..sequence.rows.start + tokens.end;
                let mut ranges = if y.len() == 3 { vec![rows.clone()] } else { vec![index..index + 1, tokens] };
                ranges.push(head..head + 1);
                let got = self.download("y", &ranges)?;
                checks.push(scope.spawn(move || {
                    let inputs = Sample { sequence, rows, head }.inputs(batch, inputs);
                    let outputs = [("y".into(), got.clone())].into();
                    let mut case = Case { call: spec.call.clone(), inputs, outputs, ..Case::default() };
                    spec.answer(&mut case)?;
                    compare("y", &got, &case.outputs["y"], case.call.tolerance["y"])
                        .map_err(|reason| Failure::Wrong(format!("in the window {ranges:?}, {reason}")))
                }));
            }
            checks.into_iter().try_for_each(|check| check.join().expect("the reference does not panic"))
        })
    }

    /// Checks the gradients of one token and of one key, at a place in thousandths of the way along the sequences, the
    /// tokens and the key heads. Each is a call of its own with those that it has weights with, and with the device's
    /// `y` and `lse`.
    pub(super) fn check_gradients(&self, at: usize) -> Checked {
        let spec = &self.workload.spec;
        let (batch, tokens) = (Batch::of(&spec.call.params, &self.inputs)?, spec.operand("q").shape[1]);
        let [index, own, kv_head] = [batch.sequences.len(), tokens, batch.kv_heads].map(|len| placed(len, 1, at));
        let (sequence, sharing) = (&batch.sequences[index.start], batch.heads / batch.kv_heads);
        let seen = |token: usize| batch.seen(sequence, sequence.rows.start + token);
        let first_viewer = (0..tokens).find(|&token| seen(token).contains(&own.start)).unwrap_or(tokens);
        let calls: [(_, _, &[&str]); 2] =
            [(own.clone(), seen(own.start), &["dq"]), (first_viewer..tokens, own.clone(), &["dk", "dv"])];
        for (tokens, keys, gradients) in calls {
            let of_queries = [index.clone(), tokens, kv_head.start * sharing..kv_head.end * sharing];
            let of_keys = [index.clone(), keys, kv_head.clone()];
            let ranges = |key: &str| if key.ends_with(['k', 'v']) { &of_keys } else { &of_queries };
            let download = |keys: &[&str]| -> Checked<Tensors> {
                keys.iter().map(|&key| Ok((key.into(), self.download(key, ranges(key))?))).collect()
            };
            let (inputs, got) = (download(&["q", "k", "v", "y", "lse", "dy"])?, download(gradients)?);
            let call = spec.clone().param("causal", false).call;
            let mut case = Case { call, inputs, outputs: got.clone(), ..Case::default() };
            spec.answer(&mut case)?;
            for (key, got) in &got {
                compare(key, got, &case.outputs[key], case.call.tolerance[key])
                    .map_err(|reason| Failure::Wrong(format!("in the window {:?}, {reason}", ranges(key))))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream() -> gral::Stream {
        gral::Device::open("cpu").and_then(|device| device.stream()).unwrap()
    }

    /// The smallest rows of models have one sequence, and too few keys for their data to repeat.
    #[test]
    fn rows_of_several_sequences_pass() {
        let rows = [
            dense([2, 9, 40, 6, 2, 16, 1]),
            paged([3, 40, 1500, 70, 6, 2, 24, 1]),
            mixed([2, 20, 3, 50, 4, 2, 16]),
            unequal([5, 100, 4, 2, 16]),
            latent([3, 90, 4, 576, 512]),
            training([2, 50, 6, 2, 16, 1]),
        ];
        for (row, stream) in rows.iter().zip(std::iter::repeat(&stream())) {
            assert_eq!(row.check(stream, 0).err().map(|failure| failure.to_string()), None, "{}", row.spec.name());
        }
    }

    #[test]
    fn a_small_fault_in_a_long_attention_shows() {
        let stream = stream();
        for row in [dense([1, 1, 16384, 4, 1, 64, 1]), paged([1, 1, 16384, 0, 4, 1, 64, 1])] {
            let mut prepared = row.check(&stream, 0).unwrap();
            let lengths = prepared.resident.slots.get_mut("length").unwrap();
            stream.fill(15 * 1024, lengths.view_mut().unwrap()).unwrap();
            prepared.launch().unwrap();
            assert!(prepared.check_heads(&[0]).is_err(), "a sixteenth of the keys was dropped");
        }
    }
}
