//! Capture and replay.

use gral::ErrorKind::{InvalidArgument, OutOfRange};
use gral::{Binary, InPlace, MemoryKind};
use gral_testing::Outcome;

use crate::support::{Case, Target, block_on, ramp, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![
        inputs_change_between_replays,
        graphs_nest,
        temporaries_share_memory,
        values_from_outside_last_for_every_replay,
        an_input_shares_no_memory_with_a_temporary,
        a_capture_cannot_wait,
        a_replay_reports_a_bad_index,
    ]
}

fn inputs_change_between_replays(target: Target) -> Outcome {
    let device = target.device()?;
    let (stream, other) = (device.stream()?, device.stream()?);
    let (mut x, mut y, mut host) = (stream.zeros::<i32>(2)?, stream.zeros::<i32>(2)?, device.pinned::<i32>(2)?);
    let graph = stream.capture(|stream| {
        stream.binary(Binary::Add, InPlace, &x, &mut y)?;
        stream.download_async(&y, &mut host, 0)
    })?;
    for (runner, input, sum) in [(&stream, [1, 2], [1, 2]), (&other, [10, 20], [11, 22]), (&stream, [5, 5], [16, 27])] {
        stream.upload_into(&input, &mut x, 0)?;
        runner.replay(&graph)?;
        assert_eq!(*host.host()?, sum);
    }
    Ok(())
}

fn graphs_nest(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let mut x = stream.upload(&[1])?;
    let (empty, double) =
        (stream.capture(|_| Ok(()))?, stream.capture(|stream| stream.binary(Binary::Mul, InPlace, 2, &mut x))?);
    let outer = stream.capture(|stream| {
        [&double, &empty, &double].into_iter().try_for_each(|graph| stream.replay(graph))?;
        stream.binary(Binary::Add, InPlace, 1, &mut x)
    })?;
    drop(double);
    [&outer, &empty, &outer].into_iter().try_for_each(|graph| stream.replay(graph))?;
    assert_eq!(stream.download(&x)?, [21]);
    Ok(())
}

fn temporaries_share_memory(target: Target) -> Outcome {
    let device = target.private()?;
    let (stream, pool) = (device.stream()?, device.memory_pool(MemoryKind::Device));
    let before = pool.stats().live_bytes;
    let graph = stream.capture(|stream| (0..20).try_for_each(|_| stream.zeros::<u8>(1 << 16).map(drop)))?;
    assert!(pool.stats().live_bytes - before < 2 << 16);
    stream.replay(&graph)?;
    drop(graph);
    assert_eq!(pool.stats().live_bytes, before);
    Ok(())
}

fn values_from_outside_last_for_every_replay(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let mut sum = stream.zeros::<i32>(4)?;
    let graph = stream.capture(|recorder| {
        let mut table = recorder.alloc::<i32>(4)?;
        stream.upload_into(&ramp(4), &mut table, 0)?;
        recorder.binary(Binary::Add, InPlace, &table, &mut sum)?;
        drop(table);
        recorder.zeros::<i32>(4).map(drop)
    })?;
    (0..3).try_for_each(|_| stream.replay(&graph))?;
    assert_eq!(stream.download(&sum)?, [0, 3, 6, 9]);
    Ok(())
}

fn an_input_shares_no_memory_with_a_temporary(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    // The input is filled during the capture and kept, or filled after it, or filled during it and dropped.
    for (during, kept) in [(true, true), (false, true), (true, false)] {
        let (mut y, mut input) = (stream.zeros::<i32>(2)?, None);
        let mut host = stream.device().pinned::<i32>(2)?;
        let graph = stream.capture(|recorder| {
            // Every kind of step, on two temporaries in turn, which have the memory that the input gets next.
            let mut first = recorder.zeros::<i32>(2)?;
            recorder.upload_into(&[100], &mut first, 1)?;
            recorder.download_async(&first, &mut host, 0)?;
            drop(first);
            let mut second = recorder.alloc::<i32>(2)?;
            recorder.upload_async(&host, 0, &mut second)?;
            recorder.replay(&stream.capture(|inner| inner.binary(Binary::Add, InPlace, 7, &mut second))?)?;
            recorder.copy(&second, &mut y)?;
            drop(second);

            let mut x = recorder.alloc::<i32>(2)?;
            if during {
                stream.upload_into(&[1, 2], &mut x, 0)?;
            }
            recorder.binary(Binary::Add, InPlace, &x, &mut y)?;
            input = kept.then_some(x);
            Ok(())
        })?;
        if let Some(x) = input.as_mut().filter(|_| !during) {
            stream.upload_into(&[1, 2], x, 0)?;
        }
        for _ in 0..2 {
            stream.replay(&graph)?;
            assert_eq!(stream.download(&y)?, [8, 109]);
        }
    }
    Ok(())
}

fn a_capture_cannot_wait(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (mut x, event) = (stream.upload(&[5])?, stream.record()?);
    let failed = stream.capture(|recorder| {
        recorder.fill(0, &mut x)?;
        let waits =
            [recorder.download(&x).map(drop), recorder.record().map(drop), recorder.wait(&event), block_on(recorder).0];
        waits.into_iter().for_each(|wait| refused(wait, InvalidArgument, "capture"));
        recorder.synchronize()
    });
    refused(failed, InvalidArgument, "capture");
    assert_eq!(stream.download(&x)?, [5]);
    Ok(())
}

fn a_replay_reports_a_bad_index(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (table, mut index, mut y) = (stream.upload(&[7, 8])?, stream.upload(&[2])?, stream.alloc::<i32>(1)?);
    let graph = stream.capture(|stream| stream.index_select(&table, 0, &index, &mut y))?;
    stream.replay(&graph)?;
    refused(stream.synchronize(), OutOfRange, "index");
    stream.upload_into(&[1], &mut index, 0)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&y)?, [8]);

    stream.upload_into(&[-1], &mut index, 0)?;
    stream.replay(&graph)?;
    drop(graph);
    refused(block_on(&stream).0, OutOfRange, "index");
    Ok(stream.synchronize()?)
}
