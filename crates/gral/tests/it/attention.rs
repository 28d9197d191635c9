//! Attention as a server uses it: packed and paged steps, bad sequences, misuse, and backends too old for it.

use gral::ErrorKind::{InvalidArgument, OutOfRange, Unsupported};
use gral::{Attention, Binary, Buffer, Compare, InPlace, MemoryKind, Reduce, Rope, Stream, bf16, f8e4m3, f16};
use gral_testing::{Outcome, Test, tests};

use crate::support::threaded::{Pace, Threaded};
use crate::support::{Case, Target, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![
        one_graph_serves_a_changing_batch,
        a_bad_sequence_spoils_only_itself,
        a_latent_cache_is_its_own_values,
        a_ropes_norm_equals_the_plain_ops,
        no_keys_leave_the_sinks,
        tiny_queries_meet_huge_keys,
        fp8_saturates_and_moves,
    ]
}

pub fn tests() -> Vec<Test> {
    tests![misuse_is_named, ops_that_compute_refuse_fp8, version_1_sees_nothing_new]
}

const HEADS: usize = 4;
const KV_HEADS: usize = 2;
const DIM: usize = 16;
/// The rows of a step, and its slots.
const TOTAL: usize = 160;
const BATCH: usize = 3;
const PAGE: usize = 24;
const MOST_PAGES: usize = 8;
/// Far more than are used, so that a copy of the pool shows.
const PAGES: usize = 512;
const WINDOW: usize = 70;
const CAP: f32 = 2.0;
const SINKS: [f32; HEADS] = [0.5, f32::NEG_INFINITY, -1.0, 3.0];

/// Values in −1..1 that f16 holds exactly.
fn noise(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|i| ((i + 7919 * seed).pow(2) % 1021 % 256) as f32 / 128.0 - 1.0).collect()
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(got.len(), expected.len());
    let wrong = got.iter().zip(expected).position(|(a, b)| !(a == b || (a - b).abs() <= tolerance));
    assert_eq!(wrong.map(|at| (at, got[at], expected[at])), None);
}

/// A head's output and log-sum-exp, over keys and their values.
fn attend<'a>(q: &[f32], entries: impl Iterator<Item = [&'a [f32]; 2]>, cap: f32, sink: f32) -> (Vec<f32>, f32) {
    let (mut sums, mut total) = (Vec::new(), sink.exp());
    for [k, v] in entries {
        let score = q.iter().zip(k).map(|(q, k)| q * k).sum::<f32>() / (q.len() as f32).sqrt();
        let weight = if cap > 0.0 { cap * (score / cap).tanh() } else { score }.exp();
        sums.resize(v.len(), 0.0);
        sums.iter_mut().zip(v).for_each(|(sum, v)| *sum += weight * v);
        total += weight;
    }
    (sums.into_iter().map(|sum| sum / total).collect(), total.ln())
}

/// The buffers of a packed, paged step. Its pages start as NaN.
struct Server {
    stream: Stream,
    /// q, the new keys and the new values.
    tokens: [Buffer<f32>; 3],
    /// The starts, the lengths and the page table.
    indices: [Buffer<i32>; 3],
    sinks: Buffer<f32>,
    caches: [Buffer<f32>; 2],
    y: Buffer<f32>,
    lse: Buffer<f32>,
}

impl Server {
    fn new(stream: Stream) -> gral::Result<Self> {
        let floats = |len| stream.upload(&vec![f32::NAN; len]);
        let [rows, cache] = [TOTAL, PAGES * PAGE].map(|count| count * KV_HEADS * DIM);
        Ok(Self {
            tokens: [floats(TOTAL * HEADS * DIM)?, floats(rows)?, floats(rows)?],
            indices: [stream.zeros(BATCH + 1)?, stream.zeros(BATCH)?, stream.zeros(BATCH * MOST_PAGES)?],
            sinks: stream.upload(&SINKS)?,
            caches: [floats(cache)?, floats(cache)?],
            y: floats(TOTAL * HEADS * DIM)?,
            lse: floats(TOTAL * HEADS)?,
            stream,
        })
    }

    /// Uploads a step, and gives its tokens.
    fn load(&mut self, indices: [&[i32]; 3], seed: usize) -> gral::Result<[Vec<f32>; 3]> {
        let tokens = [0, 1, 2].map(|part| noise(self.tokens[part].len(), 3 * seed + part));
        for part in 0..3 {
            self.stream.upload_into(&tokens[part], &mut self.tokens[part], 0)?;
            self.stream.upload_into(indices[part], &mut self.indices[part], 0)?;
        }
        Ok(tokens)
    }

    fn step(&mut self, stream: &Stream) -> gral::Result<()> {
        let ([q, new_k, new_v], [starts, lengths, table], [k, v]) = (&self.tokens, &self.indices, &mut self.caches);
        let (rows, new, pool) = ([TOTAL, HEADS, DIM], [TOTAL, KV_HEADS, DIM], [PAGES, PAGE, KV_HEADS, DIM]);
        let options = Attention::causal().query_starts(starts).lengths(lengths).sinks(&self.sinks);
        stream.append_attention_with_lse(
            q.view(rows)?,
            (new_k.view(new)?, new_v.view(new)?),
            (k.view_mut(pool)?, v.view_mut(pool)?),
            (self.y.view_mut(rows)?, self.lse.view_mut([TOTAL, HEADS])?),
            options.page_table(table.view([BATCH, MOST_PAGES])?).window(WINDOW).soft_cap(CAP),
        )
    }
}

/// Each slot's pages, out of order.
fn page_table() -> Vec<i32> {
    (0..(BATCH * MOST_PAGES) as i32).map(|entry| entry * 37 % 101).collect()
}

fn one_graph_serves_a_changing_batch(target: Target) -> Outcome {
    let device = target.private()?;
    let (mut server, pool) = (Server::new(device.stream()?)?, device.memory_pool(MemoryKind::Device));
    let (stream, before) = (device.stream()?, pool.stats().live_bytes);
    let graph = stream.capture(|stream| server.step(stream))?;
    let mut history: [[Vec<f32>; 2]; BATCH] = Default::default();
    let steps = [[150, 0, 7], [1, 30, 1], [0, 0, 0], [4, 1, 0], [1, 1, 158], [1, 1, 1]];
    for (seed, counts) in steps.into_iter().enumerate() {
        let (mut starts, mut lengths, mut table) = (vec![0], Vec::new(), page_table());
        for (slot, count) in counts.into_iter().enumerate() {
            let old = history[slot][0].len() / (KV_HEADS * DIM);
            starts.push(starts[slot] + count as i32);
            // What no query needs may be anything.
            lengths.push(if count == 0 { -5 } else { (old + count) as i32 });
            let needed = (old + 1).saturating_sub(WINDOW) / PAGE..(old + count).div_ceil(PAGE);
            (0..MOST_PAGES).filter(|at| !needed.contains(at)).for_each(|at| table[slot * MOST_PAGES + at] = -1);
        }
        let [q, new @ ..] = server.load([&starts, &lengths, &table], seed)?;
        stream.replay(&graph)?;

        let (mut y, mut lse) = (Vec::new(), Vec::new());
        for (slot, past) in history.iter_mut().enumerate() {
            for row in starts[slot] as usize..starts[slot + 1] as usize {
                (0..2).for_each(|part| past[part].extend(&new[part][row * KV_HEADS * DIM..][..KV_HEADS * DIM]));
                for (head, sink) in SINKS.into_iter().enumerate() {
                    let [k, v] = past.each_ref().map(|all| all.chunks(DIM).skip(head / 2).step_by(KV_HEADS).rev());
                    let entries = k.zip(v).map(Into::into).take(WINDOW);
                    let result = attend(&q[(row * HEADS + head) * DIM..][..DIM], entries, CAP, sink);
                    y.extend(result.0);
                    lse.push(result.1);
                }
            }
        }
        y.resize(server.y.len(), 0.0);
        lse.resize(server.lse.len(), f32::NEG_INFINITY);
        assert_close(&stream.download(&server.y)?, &y, 1e-4);
        assert_close(&stream.download(&server.lse)?, &lse, 1e-4);
    }
    assert!(pool.stats().peak_bytes - before < 4 * server.caches[0].len(), "a cache was copied");
    Ok(())
}

fn a_bad_sequence_spoils_only_itself(target: Target) -> Outcome {
    let (device, good) = (target.device()?, [vec![0, 30, 35, 36], vec![30, 5, 1], page_table()]);
    let run = |[starts, lengths, table]: &[Vec<i32>; 3]| -> Outcome<_> {
        let (mut server, stream) = (Server::new(device.stream()?)?, device.stream()?);
        server.load([starts, lengths, table], 0)?;
        server.step(&stream)?;
        let waited = stream.synchronize();
        Ok((waited, stream.download(&server.y)?, stream.download(&server.lse)?, stream.download(&server.caches[1])?))
    };
    let (waited, all_y, _, all_v) = run(&good)?;
    waited?;
    // The argument, the entry, its bad value, and the sequence that this spoils.
    let (capacity, pages, total) = ((PAGE * MOST_PAGES) as i32, PAGES as i32, TOTAL as i32);
    let starts = [(0, 0, -1, 0), (0, 3, total + 1, 2), (0, 3, 34, 2)];
    let lengths = [(1, 1, -1, 1), (1, 1, 4, 1), (1, 2, capacity + 1, 2), (1, 0, i32::MAX, 0)];
    let table = [(2, 1, pages, 0), (2, MOST_PAGES, -1, 1)];
    for (argument, entry, value, bad) in [&starts[..], &lengths, &table].concat() {
        let mut indices = good.clone();
        indices[argument][entry] = value;
        let (waited, y, lse, v) = run(&indices)?;
        assert_eq!(waited.as_ref().map_err(gral::Error::sequence), Err(Some(bad)));
        refused(waited, OutOfRange, &format!("in sequence {bad} of append_attention"));

        let rows = good[0][bad] as usize * HEADS..good[0][bad + 1] as usize * HEADS;
        let (mut expected, values) = (all_y.clone(), rows.start * DIM..rows.end * DIM);
        match argument {
            0 => assert!(lse[rows].iter().all(|&lse| lse == f32::NEG_INFINITY)),
            1 => assert!(lse[rows].chunks(HEADS).all(|lse| lse == SINKS)),
            _ => {}
        }
        values.for_each(|at| expected[at] = if argument == 2 && y[at].is_finite() { y[at] } else { 0.0 });
        assert_close(&y, &expected, 1e-5);

        let lost = if argument == 2 { entry..entry + 1 } else { bad * MOST_PAGES..(bad + 1) * MOST_PAGES };
        for (page, (got, all)) in v.chunks(v.len() / PAGES).zip(all_v.chunks(v.len() / PAGES)).enumerate() {
            let is_lost = good[2][lost.clone()].contains(&(page as i32));
            assert!(got.iter().zip(all).all(|(got, all)| if is_lost || all.is_nan() {
                got.is_nan()
            } else {
                got == all
            }));
        }
    }
    Ok(())
}

/// In FP8, and transposed too, when the values must follow the keys to their stand-in.
fn a_latent_cache_is_its_own_values(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (tokens, dim, v_dim, scale) = (5, 24, 16, 0.003);
    let (q, new_k) = (noise(tokens * HEADS * dim, 1), noise(tokens * dim, 2));
    let stored: Vec<_> = new_k.iter().map(|key| f8e4m3::from_f32(key / scale).to_f32() * scale).collect();
    assert!(stored.iter().all(|key| key.abs() <= 448.0 * scale));
    let keys = |query: usize| stored.chunks(dim).take(query / HEADS + 1).map(|key| [key, &key[..v_dim]]);
    let expected = q.chunks(dim).enumerate().flat_map(|(query, q)| attend(q, keys(query), 0.0, f32::NEG_INFINITY).0);
    let expected: Vec<_> = expected.collect();
    let (q, new_k, length) = (stream.upload(&q)?, stream.upload(&new_k)?, stream.upload(&[tokens as u32])?);
    for strides in [[0, dim, 0, 1], [0, 1, 0, 8]] {
        let (mut k, mut y) = (stream.upload(&vec![f8e4m3::NAN; 8 * dim])?, stream.alloc::<f32>(expected.len())?);
        let (q, new_k) = (q.view([1, tokens, HEADS, dim])?, new_k.view([1, tokens, 1, dim])?);
        let options = Attention::causal().lengths(&length).cache_scales(scale, scale);
        let (cache, shape) = (k.view_strided_mut(0, &[1, 8, 1, dim], &strides)?, [1, tokens, HEADS, v_dim]);
        stream.append_latent_attention(q, new_k, cache, (y.view_mut(shape)?, None), options)?;
        assert_close(&stream.download(&y)?, &expected, 1e-2);

        stream.fill(0, &mut y)?;
        let cache = k.view_strided(0, &[1, 8, 1, dim], &strides)?;
        stream.attention(q, (cache, cache.narrow(3, 0, v_dim)?), y.view_mut(shape)?, options)?;
        assert_close(&stream.download(&y)?, &expected, 1e-2);
    }
    Ok(())
}

fn a_ropes_norm_equals_the_plain_ops(target: Target) -> Outcome {
    ropes_norm(&target.device()?.stream()?)
}

fn ropes_norm(stream: &Stream) -> Outcome {
    let (shape, floats) = ([1, 3, HEADS + KV_HEADS, DIM], |len, seed| stream.upload(&noise(len, seed)));
    let (qk, new_v, angles) = (floats(shape.iter().product(), 0)?, floats(3 * KV_HEADS * DIM, 1)?, floats(24, 2)?);
    let (weights, length, angles) = ([floats(DIM, 3)?, floats(DIM, 4)?], stream.upload(&[3])?, angles.view([2, 3, 4])?);
    let rope = Rope::new(angles.select(0, 0)?, angles.select(0, 1)?).qk_norm(&weights[0], &weights[1], HEADS, 0.1);
    let mut turned = stream.alloc::<f32>(qk.len())?;
    stream.rope(qk.view(shape)?, turned.view_mut(shape)?, rope)?;
    let (plain, mut results) = (Attention::causal().lengths(&length), Vec::new());
    for (x, options) in [(turned.view(shape)?, plain), (qk.view(shape)?, plain.rope(rope))] {
        let (q, new_k) = (x.narrow(2, 0, HEADS)?, x.narrow(2, HEADS, KV_HEADS)?);
        let [mut k, mut v] = [stream.zeros::<f32>(new_k.len())?, stream.zeros(new_k.len())?];
        let (mut y, new) = (stream.zeros::<f32>(q.len())?, new_k.shape());
        let caches = (k.view_mut(new)?, v.view_mut(new)?);
        stream.append_attention(q, (new_k, new_v.view(new)?), caches, y.view_mut(q.shape())?, options)?;
        results.push([stream.download(&y)?, stream.download(&k)?].concat());
    }
    assert_close(&results[1], &results[0], 1e-5);
    Ok(())
}

fn no_keys_leave_the_sinks(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (x, sinks, start) = (stream.upload(&noise(HEADS * DIM, 0))?, stream.upload(&SINKS)?, stream.upload(&[0])?);
    let options = Attention::full().sinks(&sinks);
    for (batch, options, expected) in [(1, options, SINKS), (0, options.query_starts(&start), [f32::NEG_INFINITY; 4])] {
        let (mut y, mut lse) = (stream.upload(&[7.0f32; HEADS * DIM])?, stream.zeros::<f32>(HEADS)?);
        let (q, none) = (x.view([1, 1, HEADS, DIM])?, x.view_at(0, [batch, 0, HEADS, DIM])?);
        stream.attention_with_lse(q, (none, none), (y.view_mut(q.shape())?, lse.view_mut([1, 1, HEADS])?), options)?;
        assert_eq!((stream.download(&y)?, stream.download(&lse)?), (vec![0.0; HEADS * DIM], expected.to_vec()));
    }
    Ok(())
}

/// The two scores are 1 and −1, so the first key weighs 1 / (1 + e⁻²).
fn tiny_queries_meet_huge_keys(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let rows = |values: [f32; 2]| stream.upload(&values.map(|value| [bf16::from_f32(value); DIM]).concat());
    let (k, v) = (rows([2f32.powi(126), -2f32.powi(126)])?, rows([1.0, 0.0])?);
    let caches = (k.view([1, 2, 1, DIM])?, v.view([1, 2, 1, DIM])?);
    for (tokens, exponent) in [(1, -100), (40, -100), (1, -126), (40, -126)] {
        let (q, mut y) = (stream.upload(&vec![2f32.powi(exponent); tokens * DIM])?, stream.alloc::<f32>(tokens * DIM)?);
        let (shape, scale) = ([1, tokens, 1, DIM], 2f32.powi(-126 - exponent) / DIM as f32);
        stream.attention(q.view(shape)?, caches, y.view_mut(shape)?, Attention::full().scale(scale))?;
        assert_close(&stream.download(&y)?, &vec![0.8808; tokens * DIM], 0.002);
    }
    Ok(())
}

fn fp8_bits(stream: &Stream, values: &Buffer<f8e4m3>) -> gral::Result<Vec<u8>> {
    Ok(stream.download(values)?.into_iter().map(f8e4m3::to_bits).collect())
}

fn fp8_saturates_and_moves(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let x = stream.upload(&[17.0, 19.0, 1e9, f32::NEG_INFINITY, f32::NAN, -0.0, 0.001, 0.0009])?;
    let (mut cast, mut cache) = (stream.alloc::<f8e4m3>(8)?, stream.zeros::<f8e4m3>(8)?);
    stream.copy(&x, &mut cast)?;
    assert_eq!(fp8_bits(&stream, &cast)?, [0x58, 0x5a, 0x7e, 0xfe, 0x7f, 0x80, 1, 0]);
    stream.append(x.view([2, 4])?, &stream.upload(&[1, 0])?, cache.view_mut([2, 4])?)?;
    assert_eq!(fp8_bits(&stream, &cache)?, [0x7f, 0x80, 1, 0, 0x58, 0x5a, 0x7e, 0xfe]);
    fp8_moves(&stream)
}

fn fp8_moves(stream: &Stream) -> Outcome {
    let (x, indices) = (stream.upload(&[1.0, -2.5, 448.0, 0.0].map(f8e4m3::from_f32))?, stream.upload(&[2, 1])?);
    let (mut y, mut wide) = (stream.alloc::<f8e4m3>(10)?, stream.alloc::<f16>(10)?);
    stream.copy(x.view([2, 2])?.t(), y.view_at_mut(0, [2, 2])?)?;
    stream.index_select(&x, 0, &indices, y.view_at_mut(4, [2])?)?;
    stream.take_along(&x, 0, &indices, y.view_at_mut(6, [2])?)?;
    stream.fill(-1000, y.view_at_mut(8, [2])?)?;
    stream.copy(&y, &mut wide)?;
    let expected = [1.0, 448.0, -2.5, 0.0, 448.0, -2.5, 448.0, -2.5, -448.0, -448.0];
    assert_eq!(stream.download(&wide)?, expected.map(f16::from_f32));
    Ok(())
}

fn ops_that_compute_refuse_fp8() -> Outcome {
    let stream = gral::Device::open("cpu")?.stream()?;
    let (x, mut y, mut bytes) = (stream.zeros::<f8e4m3>(1)?, stream.zeros::<f8e4m3>(1)?, stream.zeros::<u8>(1)?);
    let outcomes = [
        stream.binary(Binary::Add, InPlace, &x, &mut y),
        stream.unary(gral::Unary::Abs, &x, &mut y),
        stream.compare(Compare::Eq, &x, 0, &mut bytes),
        stream.select(&bytes, &x, 0, &mut y),
        stream.reduce(Reduce::Max, &x, [0], &mut y),
        stream.index_add(&x, 0, &stream.zeros::<i32>(1)?, &mut y),
        stream.gemm(x.view([1, 1])?, x.view([1, 1])?, y.view_mut([1, 1])?, gral::Gemm::default()),
        stream.copy(&x, &mut bytes),
        stream.copy(&bytes, &mut y),
    ];
    outcomes.into_iter().for_each(|outcome| refused(outcome, InvalidArgument, "f8e4m3"));
    Ok(())
}

fn misuse_is_named() -> Outcome {
    let stream = gral::Device::open("cpu")?.stream()?;
    let (floats, ints, bytes) = (stream.zeros::<f32>(256)?, stream.zeros::<i32>(8)?, stream.zeros::<f8e4m3>(256)?);
    let (mut y, mut lse) = (stream.zeros::<f32>(256)?, stream.zeros::<f32>(8)?);
    let (float, int) =
        (|shape: &[usize]| floats.view_at(0, shape).unwrap(), |it: &[usize]| ints.view_at(0, it).unwrap());
    let (q, rows, k, fp8) =
        (float(&[2, 1, 4, 8]), float(&[2, 4, 8]), float(&[2, 4, 2, 8]), bytes.view_at(0, [2, 4, 2, 8])?);
    let (plain, wide) = (Attention::causal(), int(&[1, 1]).broadcast([2, 1 << 59])?);
    let (packed, counted) = (plain.query_starts(int(&[3])), plain.lengths(int(&[2])));
    let (paged, no_entry) = (counted.page_table(int(&[2, 3])), float(&[2, 0, 2, 8]));
    let calls = [
        (rows, (k, k), plain, "[batch, tokens, heads, dim]"),
        (q, (k, k), packed, "[total, heads, dim]"),
        (rows, (k, k), packed.mask(float(&[1])), "no mask"),
        (rows, (k, k), plain.query_starts(float(&[3])), "query_starts is f32[3]"),
        (rows, (k, k), plain.query_starts(int(&[0])), "[batch + 1]"),
        (rows, (k, k), plain.query_starts(int(&[1, 3])), "[batch + 1]"),
        (rows, (k, k), plain.query_starts(int(&[4])), "must be f32[3, 4, 2, 8]"),
        (rows, (k, k), packed.lengths(int(&[3])), "lengths"),
        (q, (k, k), plain.page_table(int(&[2, 3])), "needs the lengths"),
        (q, (k, k), counted.page_table(int(&[3, 2])), "a row for each of 2 sequences"),
        (q, (k, k), counted.page_table(int(&[2])), "[batch, most_pages]"),
        (q, (k, k), counted.page_table(float(&[2, 3])), "page_table is f32"),
        (q, (float(&[1, 8, 2, 8]), float(&[1, 8, 2, 8])), counted.page_table(wide), "too many"),
        (q, (no_entry, no_entry), paged, "a page must have an entry"),
        (q, (k, float(&[3, 4, 2, 8])), paged, "v is f32[3, 4, 2, 8]"),
        (q, (k, k), plain.window(0), "window"),
        (q, (k, k), plain.soft_cap(0.0), "soft cap"),
        (q, (k, k), plain.soft_cap(f32::INFINITY), "soft cap"),
        (q, (k, k), plain.sinks(float(&[2])), "sinks is f32[2], and must be f32[4]"),
        (q, (k, k), plain.cache_scales(1.0, 1.0), "only an f8e4m3 cache"),
        (q, (fp8, fp8), plain.cache_scales(-1.0, 1.0), "k's scale"),
        (q, (fp8, fp8), plain.cache_scales(1.0, f32::NAN), "v's scale"),
        (q, (fp8, k), plain, "v is f32"),
        (fp8, (fp8, fp8), plain, "q is f8e4m3"),
        (q, (k, float(&[2, 4, 2, 6])), plain, "must be f32[2, 1, 4, 6]"),
    ];
    for (q, caches, options, words) in calls {
        refused(stream.attention(q, caches, y.view_at_mut(0, q.shape())?, options), InvalidArgument, words);
    }
    let outputs = (y.view_at_mut(0, q.shape())?, lse.view_mut([2, 4, 1])?);
    refused(stream.attention_with_lse(q, (k, k), outputs, plain), InvalidArgument, "lse is f32[2, 4, 1]");
    stream.attention(q, (k, k), y.view_at_mut(0, q.shape())?, Attention::full().window(usize::MAX))?;

    let (rope, mut cache) = (Rope::new(float(&[4, 4]), float(&[4, 4])), stream.zeros::<f8e4m3>(128)?);
    let appends = [
        (8, counted.rope(rope.positions(int(&[1]))), "no positions"),
        (8, counted.rope(rope.qk_norm(float(&[8]), float(&[8]), 3, 0.0)), "q_heads is 3"),
        (8, counted.rope(rope.qk_norm(float(&[8]), float(&[4]), 4, 0.0)), "weight_k"),
        (8, counted.cache_scales(1.0, 2.0), "one scale"),
        (9, counted, "wider heads"),
        (0, counted, "no head"),
        (8, plain, "lengths are required"),
    ];
    for (width, options, words) in appends {
        let (k, y) = (cache.view_mut(k.shape())?, y.view_at_mut(0, [2, 1, 4, width])?);
        refused(stream.append_latent_attention(q, float(&[2, 1, 2, 8]), k, (y, None), options), InvalidArgument, words);
    }
    Ok(stream.synchronize()?)
}

/// Each option of contract version 2 is refused, and no cache changes.
pub fn refuses_version_2(stream: &Stream) -> Outcome {
    let (x, ints) = (stream.upload(&[1.0f32; 2])?, stream.upload(&[0, 1])?);
    let floats = || stream.zeros::<f32>(2);
    let (mut k, mut v, mut y, mut lse) = (floats()?, floats()?, floats()?, floats()?);
    let (shape, mut bytes) = ([1, 1, 1, 2], stream.zeros::<f8e4m3>(2)?);
    let (q, plain) = (x.view(shape)?, Attention::causal().lengths(ints.view_at(1, [1])?));
    let (table, sinks) = (ints.view_at(0, [1, 1])?, x.view_at(0, [1])?);
    let mut outcomes = Vec::new();
    for options in
        [plain.query_starts(&ints), plain.page_table(table), plain.window(1), plain.soft_cap(1.0), plain.sinks(sinks)]
    {
        outcomes.push(stream.attention(q, (q, q), y.view_mut(shape)?, options));
        let caches = (k.view_mut(shape)?, v.view_mut(shape)?);
        outcomes.push(stream.append_attention(q, (q, q), caches, y.view_mut(shape)?, options));
    }
    let narrow = [1; 4];
    outcomes.extend([
        stream.attention_with_lse(q, (q, q), (y.view_mut(shape)?, lse.view_at_mut(0, [1; 3])?), plain),
        stream.attention(q, (bytes.view(shape)?, bytes.view(shape)?), y.view_mut(shape)?, plain),
        stream.append_latent_attention(q, q, k.view_mut(shape)?, (y.view_at_mut(0, narrow)?, None), plain),
        stream.append(q, table, bytes.view_mut(shape)?),
        stream.copy(&x, &mut bytes),
    ]);
    outcomes.into_iter().for_each(|outcome| refused(outcome, Unsupported, "needs contract version 2"));
    assert_eq!([stream.download(&k)?, stream.download(&v)?], [[0.0; 2]; 2]);
    Ok(())
}

fn version_1_sees_nothing_new() -> Outcome {
    for pace in [Pace::Lazy, Pace::Eager] {
        let stream = gral::Device::from_backend(&Threaded::new(pace).of_version_1(), 0)?.stream()?;
        refuses_version_2(&stream)?;
        ropes_norm(&stream)?;
        fp8_moves(&stream)?;

        // What such a backend writes in the flag means no more than that it is raised.
        let (x, mut y, length) = (stream.zeros::<f32>(1)?, stream.zeros::<f32>(1)?, stream.upload(&[2])?);
        let x = x.view([1; 4])?;
        stream.attention(x, (x, x), y.view_mut([1; 4])?, Attention::causal().lengths(&length))?;
        let error = stream.synchronize().unwrap_err();
        assert!(error.sequence().is_none() && error.to_string().ends_with("range, in attention"), "{error}");
    }
    Ok(())
}
