//! Attempts to cause undefined behaviour from safe code. Each is refused, or does no harm.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gral::ErrorKind::{Busy, InvalidArgument, OutOfMemory, OutOfRange};
use gral::{Binary, Buffer, InPlace, MemoryKind, Stream};
use gral_testing::Outcome;

use crate::support::{Case, Target, ramp, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![
        dropping_a_buffer_under_queued_work,
        one_buffer_on_many_streams_and_threads,
        one_graph_on_many_threads,
        host_memory_that_goes_away,
        work_under_a_guard,
        forgetting_guards_and_streams,
        a_graph_that_outlives_its_buffers,
        a_graph_that_uploads_a_temporary,
        a_panic_during_capture,
        things_of_another_device,
        two_devices_on_one_thread,
        things_that_outlive_their_parents,
        sizes_that_overflow,
        indices_out_of_range,
    ]
}

/// Enough for work to be still running when the next call comes.
const LEN: usize = 1 << 16;

/// Queues `sum += x`, ten times.
fn add_slowly(stream: &Stream, x: &Buffer<i32>, sum: &mut Buffer<i32>) -> gral::Result<()> {
    (0..10).try_for_each(|_| stream.binary(Binary::Add, InPlace, x, &mut *sum))
}

fn dropping_a_buffer_under_queued_work(target: Target) -> Outcome {
    let device = target.device()?;
    let (reader, writer) = (device.stream()?, device.stream()?);
    let mut sum = reader.zeros::<i32>(LEN)?;
    for round in 0..12 {
        let mut x = if round % 6 == 5 { device.unpooled(LEN)? } else { writer.alloc(LEN)? };
        writer.fill(round, &mut x)?;
        add_slowly(&reader, &x, &mut sum)?;
    }
    device.memory_pool(MemoryKind::Device).drain();
    assert_eq!(writer.download(&sum)?, vec![660; LEN]);
    Ok(())
}

fn one_buffer_on_many_streams_and_threads(target: Target) -> Outcome {
    let device = target.device()?;
    let (shared_stream, ones) = (device.stream()?, device.stream()?.upload(&vec![1; LEN])?);
    let mut sums = shared_stream.zeros::<i32>(2 * LEN)?;
    let (even, odd) = sums.view_mut([LEN, 2])?.split_at(1, 1)?;
    std::thread::scope(|scope| {
        for mut half in [even, odd] {
            let (own_stream, shared_stream, ones) =
                (device.stream().unwrap(), &shared_stream, ones.view([LEN, 1]).unwrap());
            scope.spawn(move || {
                for stream in [&own_stream, shared_stream].into_iter().cycle().take(10) {
                    stream.binary(Binary::Add, InPlace, ones, half.reborrow()).unwrap();
                }
            });
        }
    });
    assert_eq!(shared_stream.download(&sums)?, vec![10; 2 * LEN]);
    Ok(())
}

fn one_graph_on_many_threads(target: Target) -> Outcome {
    let device = target.device()?;
    let stream = device.stream()?;
    let mut count = stream.zeros::<i32>(LEN)?;
    let graph = stream.capture(|stream| (0..2).try_for_each(|_| stream.binary(Binary::Add, InPlace, 1, &mut count)))?;
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let (own, graph) = (device.stream().unwrap(), &graph);
            scope.spawn(move || (0..10).for_each(|_| own.replay(graph).unwrap()));
        }
        for _ in 0..5 {
            let seen = stream.download(&count).unwrap();
            assert!(seen[0] % 2 == 0 && seen == vec![seen[0]; LEN], "a replay was seen half done");
        }
    });
    assert_eq!(stream.download(&count)?, vec![60; LEN]);
    Ok(())
}

fn host_memory_that_goes_away(target: Target) -> Outcome {
    let device = target.device()?;
    let stream = device.stream()?;
    let (mut values, mut y) = (ramp(LEN), stream.zeros::<i32>(LEN)?);
    let x = stream.upload(&values)?;
    values.fill(-1);
    for _ in 0..5 {
        let mut host = device.pinned::<i32>(LEN)?;
        host.host_mut()?.fill(-1);
        stream.download_async(&x, &mut host, 0)?;
        stream.upload_async(&host, 0, &mut y)?;
    }
    device.memory_pool(MemoryKind::Pinned).drain();
    assert_eq!(stream.download(&y)?, ramp(LEN));

    let mut pinned = device.pinned::<i32>(LEN)?;
    let mut guard = pinned.host_mut()?;
    guard.fill(4);
    add_slowly(&stream, &x, &mut y)?;
    stream.upload_into(&guard, &mut y, 0)?;
    guard.fill(5);
    assert_eq!(stream.download(&y)?, vec![4; LEN], "an upload is done with a slice of pinned memory too");
    Ok(())
}

fn work_under_a_guard(target: Target) -> Outcome {
    let device = target.device()?;
    let stream = device.stream()?;
    let (mut x, mut host) = (stream.upload(&[1, 2])?, device.pinned::<i32>(2)?);
    host.host_mut()?.fill(0);
    let graph = stream.capture(|stream| stream.download_async(&x, &mut host, 0))?;
    let (first, second) = (host.host()?, host.host()?);
    refused(stream.replay(&graph), Busy, "guard");
    drop(first);
    refused(stream.upload_async(&host, 0, &mut x), Busy, "guard");
    stream.synchronize()?;
    assert_eq!(*second, [0, 0]);
    drop(second);
    stream.replay(&graph)?;
    assert_eq!(*host.host()?, [1, 2]);
    Ok(())
}

fn forgetting_guards_and_streams(target: Target) -> Outcome {
    let device = target.private()?;
    let stream = device.stream()?;
    let (x, mut host) = (stream.upload(&[1, 2])?, device.pinned::<i32>(2)?);
    std::mem::forget(host.host_mut()?);
    refused(stream.download_async(&x, &mut host, 0), Busy, "guard");
    drop(host);
    let mut reused = device.pinned::<i32>(2)?;
    stream.download_async(&x, &mut reused, 0)?;
    std::mem::forget(stream.completion());
    std::mem::forget(stream);
    drop(x);
    assert_eq!(*reused.host()?, [1, 2]);
    Ok(())
}

fn a_graph_that_outlives_its_buffers(target: Target) -> Outcome {
    let device = target.device()?;
    let stream = device.stream()?;
    let (before, during, mut sum) = (stream.upload(&vec![1; LEN])?, stream.upload(&vec![2; LEN])?, stream.zeros(LEN)?);
    let graph = device.stream()?.capture(|recorder| {
        add_slowly(recorder, &before, &mut sum)?;
        add_slowly(recorder, &during, &mut sum)?;
        drop(during);
        device.memory_pool(MemoryKind::Device).drain();
        Ok(())
    })?;
    drop(before);
    let others = (stream.zeros::<i32>(LEN)?, stream.zeros::<i32>(LEN)?);
    stream.replay(&graph)?;
    drop((graph, others));
    device.memory_pool(MemoryKind::Device).drain();
    assert_eq!(stream.download(&sum)?, vec![30; LEN]);
    Ok(())
}

fn a_graph_that_uploads_a_temporary(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let mut x = stream.alloc::<i32>(100)?;
    let graph = stream.capture(|stream| {
        let mut temporary = ramp(100);
        stream.upload_into(&temporary, &mut x, 0)?;
        temporary.fill(-1);
        Ok(())
    })?;
    for _ in 0..2 {
        stream.fill(0, &mut x)?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&x)?, ramp(100));
    }
    Ok(())
}

fn a_panic_during_capture(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let mut x = stream.upload(&[1])?;
    let record = |stream: &Stream| stream.fill(2, &mut x).map(|()| std::panic::resume_unwind(Box::new(())));
    assert!(catch_unwind(AssertUnwindSafe(|| stream.capture(record))).is_err());
    stream.replay(&stream.capture(|stream| stream.binary(Binary::Add, InPlace, 5, &mut x))?)?;
    assert_eq!(stream.download(&x)?, [6]);
    Ok(())
}

fn things_of_another_device(target: Target) -> Outcome {
    let (stream, other) = (target.device()?.stream()?, target.second()?.stream()?);
    let (mut own, mut foreign) = (stream.upload(&[1, 2])?, other.upload(&[3, 4])?);
    let (host, graph) = (other.device().pinned::<i32>(2)?, other.capture(|other| other.memset(&mut foreign, 0))?);
    let attempts = [
        stream.copy(&foreign, &mut own),
        stream.copy(&own, &mut foreign),
        stream.memset(&mut foreign, 0),
        stream.upload_into(&[0], &mut foreign, 0),
        stream.download(&foreign).map(drop),
        stream.upload_async(&host, 0, &mut own),
        stream.replay(&graph),
        stream.capture(|stream| stream.fill(0, &mut foreign)).map(drop),
        stream.capture(|stream| stream.replay(&graph)).map(drop),
    ];
    attempts.into_iter().for_each(|attempt| refused(attempt, InvalidArgument, "another device"));
    refused(stream.record()?.elapsed_since(&other.record()?), InvalidArgument, "different devices");
    assert_eq!((stream.download(&own)?, other.download(&foreign)?), (vec![1, 2], vec![3, 4]));
    Ok(())
}

fn two_devices_on_one_thread(target: Target) -> Outcome {
    let streams = [target.device()?.stream()?, target.second()?.stream()?];
    let mut sums = [streams[0].upload(&[1])?, streams[1].upload(&[100])?];
    for turn in (0..2).cycle().take(10) {
        streams[1 - turn].device().make_current();
        streams[turn].wait(&streams[1 - turn].record()?)?;
        streams[turn].binary(Binary::Add, InPlace, &streams[turn].upload(&[2])?, &mut sums[turn])?;
    }
    assert_eq!((streams[0].download(&sums[0])?, streams[1].download(&sums[1])?), (vec![11], vec![110]));
    Ok(())
}

fn things_that_outlive_their_parents(target: Target) -> Outcome {
    let stream = target.private()?.stream()?;
    let (x, mut host) = (stream.upload(&ramp(LEN))?, stream.device().pinned::<i32>(LEN)?);
    let graph = stream.capture(|stream| stream.download_async(&x, &mut host, 0))?;
    let (start, end) = (stream.record()?, stream.record()?);
    drop(stream);
    let later = x.device().stream()?;
    drop(x);
    later.wait(&end)?;
    later.replay(&graph)?;
    drop((later, graph));
    assert_eq!(*host.host()?, ramp(LEN));
    drop(host);
    Ok(end.elapsed_since(&start).map(drop)?)
}

fn sizes_that_overflow(target: Target) -> Outcome {
    let device = target.device()?;
    let stream = device.stream()?;
    for len in [usize::MAX, usize::MAX / 4 + 2, usize::MAX / 8, 1 << 55] {
        let attempts = [
            stream.zeros::<f32>(len).map(drop),
            device.unpooled::<f32>(len).map(drop),
            device.pinned::<f32>(len).map(drop),
        ];
        attempts.into_iter().for_each(|attempt| refused(attempt, OutOfMemory, ""));
    }
    let one = stream.upload(&[1u8])?;
    refused(stream.download_view::<i64>(one.as_view().broadcast([1 << 62])?), OutOfMemory, "");
    assert_eq!(stream.download(&one)?, [1]);
    Ok(())
}

fn indices_out_of_range(target: Target) -> Outcome {
    let device = target.device()?;
    let (stream, bystander) = (device.stream()?, device.stream()?);
    let (table, indices) = (stream.upload(&[7, 8])?, stream.upload(&[1, 2, -1, i64::MAX, i64::MIN, 1 << 32])?);
    let mut y = stream.alloc::<i32>(6)?;
    stream.index_select(&table, 0, &indices, &mut y)?;
    refused(bystander.download(&y), OutOfRange, "index_select");
    assert_eq!(stream.download(&y)?, [8, 0, 0, 0, 0, 0]);
    Ok(stream.synchronize()?)
}
