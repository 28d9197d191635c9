//! Lookups in strided tables, which give what a dense table gives and do not copy it.

use gral::ErrorKind::OutOfRange;
use gral::{Attention, Buffer, MemoryKind, Rope, Stream, View};
use gral_testing::Outcome;

use crate::support::{Case, Target, ramp, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![
        strided_tables_are_not_copied,
        interleaved_angles_are_not_copied,
        a_transposed_cache_is_not_copied,
        strided_angles_keep_a_bad_sequence_apart
    ]
}

const LEN: usize = 1 << 18;

/// The shape and strides of each table, and the axis that the indices go along.
const TABLES: [(&[usize], &[usize], usize); 8] = [
    (&[1000, 64], &[192, 1], 0),
    (&[1000, 60], &[100, 1], 0),
    (&[1000, 65], &[1, 1000], 0),
    (&[70_000], &[3], 0),
    (&[3, 900, 1, 5, 4], &[70_001, 40, 7, 8, 1], 1),
    (&[30, 2000], &[4001, 2], 1),
    (&[2, 3, 1000, 16], &[16, 32, 96, 1], 2),
    (&[2000, 32], &[0, 1], 0),
];

/// The scratch memory that `work` takes, and what the wait after it says.
fn scratch_bytes(stream: &Stream, work: impl FnOnce() -> gral::Result<()>) -> Outcome<(usize, gral::Result<()>)> {
    let pool = stream.device().memory_pool(MemoryKind::Device);
    pool.drain();
    pool.reset_peak();
    work()?;
    Ok((pool.stats().peak_bytes - pool.stats().live_bytes, stream.synchronize()))
}

fn dense(stream: &Stream, view: View<'_>) -> Outcome<Buffer<i32>> {
    let mut copy = stream.alloc(view.len())?;
    stream.copy(view, copy.view_mut(view.shape())?)?;
    Ok(copy)
}

fn strided_tables_are_not_copied(target: Target) -> Outcome {
    let stream = target.private()?.stream()?;
    for (shape, strides, axis) in TABLES {
        let len = shape[axis] as i64;
        for (indices, is_bad) in [([len - 1, 0, 7, 7], false), ([len, -1, 1 << 62, 3], true)] {
            let check = |op: &str, (bytes, waited): (usize, gral::Result<()>), table: usize| {
                assert!(bytes < table, "{op} took {bytes} bytes for {shape:?} by {strides:?}");
                if is_bad { refused(waited, OutOfRange, "index") } else { waited.unwrap() }
            };
            let (mut memory, indices) = (stream.upload(&ramp(LEN))?, stream.upload(&indices)?);
            let x = memory.view_strided(5, shape, strides)?;
            let (mut copy, table_len, mut picked) = (dense(&stream, x)?, x.len(), shape.to_vec());
            picked[axis] = 4;
            let mut y = stream.alloc::<i32>(picked.iter().product())?;
            let _ =
                stream.index_select(copy.view(shape)?, axis, &indices, y.view_mut(&picked)?).and(stream.synchronize());
            let expected = stream.download(&y)?;

            stream.fill(-7, &mut y)?;
            let select = || stream.index_select(x, axis, &indices, y.view_mut(&picked)?);
            check("index_select", scratch_bytes(&stream, select)?, table_len);
            assert_eq!(stream.download(&y)?, expected, "{shape:?}");

            let each: Vec<_> = (0..shape.len()).map(|at| if at == axis { 4 } else { 1 }).collect();
            stream.fill(-7, &mut y)?;
            let take = || stream.take_along(x, axis, indices.view(&each)?, y.view_mut(&picked)?);
            check("take_along", scratch_bytes(&stream, take)?, table_len);
            assert_eq!(stream.download(&y)?, expected, "{shape:?}");

            if strides.contains(&0) {
                continue;
            }
            let _ = stream.index_add(y.view(&picked)?, axis, &indices, copy.view_mut(shape)?).and(stream.synchronize());
            let mut expected = stream.upload(&ramp(LEN))?;
            stream.copy(copy.view(shape)?, expected.view_strided_mut(5, shape, strides)?)?;
            let add =
                || stream.index_add(y.view(&picked)?, axis, &indices, memory.view_strided_mut(5, shape, strides)?);
            check("index_add", scratch_bytes(&stream, add)?, table_len);
            assert!(stream.download(&memory)? == stream.download(&expected)?, "{shape:?}");
        }
    }
    Ok(())
}

fn interleaved_angles_are_not_copied(target: Target) -> Outcome {
    let stream = target.private()?.stream()?;
    let (rows, shape) = (16_384, [2, 3, 1, 8]);
    let floats = |len: usize| stream.upload(&(0..len).map(|i| (i % 251) as f32 / 256.0).collect::<Vec<_>>());
    let (pairs, x, mut packed) = (floats(rows * 8)?, floats(48)?, stream.alloc::<f32>(rows * 8)?);
    let strided = pairs.view([rows, 4, 2])?.permute([2, 0, 1])?;
    stream.copy(strided, packed.view_mut([2, rows, 4])?)?;
    let (positions, lengths) = (stream.upload(&[9, 16_383, 0, 5, 5, 77])?, stream.upload(&[4, 3])?);

    let mut results = Vec::new();
    for tables in [packed.view([2, rows, 4])?, strided] {
        let (rope, x) = (Rope::new(tables.select(0, 0)?, tables.select(0, 1)?), x.view(shape)?);
        let (mut y, mut k, mut v) = (stream.zeros::<f32>(3 * 48)?, stream.zeros::<f32>(64)?, stream.zeros::<f32>(64)?);
        let (bytes, waited) = scratch_bytes(&stream, || {
            stream.rope(x, y.view_at_mut(0, shape)?, rope)?;
            stream.rope(x, y.view_at_mut(48, shape)?, rope.positions(positions.view([2, 3])?))?;
            let caches = (k.view_mut([2, 4, 1, 8])?, v.view_mut([2, 4, 1, 8])?);
            let options = Attention::causal().lengths(&lengths).rope(rope);
            stream.append_attention(x, (x, x), caches, y.view_at_mut(96, shape)?, options)
        })?;
        assert!(waited.is_ok() && bytes < rows * 4, "{bytes} bytes");
        results.push([stream.download(&y)?, stream.download(&k)?].concat());
    }
    assert!(results[0].iter().zip(&results[1]).all(|(dense, strided)| (dense - strided).abs() < 1e-5));
    Ok(())
}

/// With a long cache the op goes by its plain ops, which must not append half of a sequence.
fn strided_angles_keep_a_bad_sequence_apart(target: Target) -> Outcome {
    let stream = target.private()?.stream()?;
    let (capacity, shape) = (8192, [2, 3, 1, 8]);
    let (pairs, x) = (stream.upload(&vec![1.0f32; capacity * 8])?, stream.upload(&[1.0f32; 48])?);
    // The rows of the tables, the second sequence's length, and the tokens that are appended in all.
    for (rows, length, appended) in [(capacity, 2, 3), (capacity, capacity + 1, 3), (5000, 5001, 6)] {
        let tables = pairs.view_at(0, [rows, 4, 2])?.permute([2, 0, 1])?;
        let (rope, lengths) =
            (Rope::new(tables.select(0, 0)?, tables.select(0, 1)?), stream.upload(&[3, length as u32])?);
        let (mut k, mut v) = (stream.zeros::<f32>(16 * capacity)?, stream.zeros::<f32>(16 * capacity)?);
        let (x, mut y) = (x.view(shape)?, stream.zeros::<f32>(48)?);
        let caches = (k.view_mut([2, capacity, 1, 8])?, v.view_mut([2, capacity, 1, 8])?);
        stream.append_attention(
            x,
            (x, x),
            caches,
            y.view_mut(shape)?,
            Attention::causal().lengths(&lengths).rope(rope),
        )?;
        refused(stream.synchronize(), OutOfRange, "in sequence 1 of append_attention");
        assert_eq!(stream.download(&v)?.iter().sum::<f32>(), 8.0 * appended as f32);
    }
    Ok(())
}

fn a_transposed_cache_is_not_copied(target: Target) -> Outcome {
    let stream = target.private()?.stream()?;
    let (capacity, values) = (2000, (1..=48).map(|value| value as f32).collect::<Vec<_>>());
    let (x, mut cache) = (stream.upload(&values)?, stream.zeros::<f32>(2 * 8 * capacity)?);
    let positions = stream.upload(&[5, 1999, 5, 0, 2000, 7])?;
    let (bytes, waited) = scratch_bytes(&stream, || {
        let cache = cache.view_mut([2, 2, 4, capacity])?.permute([0, 3, 1, 2])?;
        stream.append(x.view([2, 3, 2, 4])?, positions.view([2, 3])?, cache)
    })?;
    assert!(bytes < cache.len(), "{bytes} bytes");
    refused(waited, OutOfRange, "in append");
    let mut expected = vec![0.0; cache.len()];
    for (token, position) in [(1, 1999), (2, 5), (3, 0), (5, 7)] {
        (0..8).for_each(|i| expected[(token / 3 * 8 + i) * capacity + position] = values[token * 8 + i]);
    }
    assert!(stream.download(&cache)? == expected);
    Ok(())
}
