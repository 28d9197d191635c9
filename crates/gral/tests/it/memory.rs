//! Pools, kinds of memory, and copies to and from the host.

use std::sync::atomic::Ordering::SeqCst;

use gral::ErrorKind::{InvalidArgument, OutOfMemory, Unsupported};
use gral::{Binary, InPlace, Location, MemoryKind};
use gral_testing::{Outcome, Test, tests};

use crate::support::threaded::{Pace, Threaded};
use crate::support::{Case, Target, ramp, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![
        the_pool_counts_what_it_does,
        the_cache_keeps_to_its_cap,
        unpooled_memory_goes_back_to_the_driver,
        parts_of_buffers_are_copied,
        pinned_memory_travels_both_ways,
        managed_memory_is_shared_with_the_host,
        pointers_are_located,
    ]
}

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        a_full_device_drains_and_goes_on,
        what_fits_only_unrounded_is_served,
        scratch_memory_may_be_a_larger_block,
        growing_buffers_leave_a_bounded_cache,
        a_steady_loop_stops_asking_the_driver,
    ];
    if cfg!(target_os = "linux") {
        tests.push(Test::of(the_cpu_promises_no_more_than_the_host_has).isolated(|_| Ok(())));
    }
    tests
}

const MIB: usize = 1 << 20;

// These three touch no page of their buffers, so they take little real memory.

fn growing_buffers_leave_a_bounded_cache() -> Outcome {
    for (count, last) in [(4, 8 * MIB), (8, 64 * MIB)] {
        let device = Target::Backend("cpu").private()?;
        let (stream, pool) = (device.stream()?, device.memory_pool(MemoryKind::Device));
        let (mut buffers, mut len) = ((0..count).map(|_| None).collect::<Vec<_>>(), MIB);
        while len < last {
            for buffer in &mut buffers {
                *buffer = Some(stream.alloc::<u8>(len)?);
                assert!(pool.stats().cached_bytes <= pool.stats().peak_bytes.max(256 * MIB), "{:?}", pool.stats());
            }
            len += len / 16;
        }
        assert!(pool.stats().cached_bytes > 128 * MIB);
    }
    Ok(())
}

fn a_steady_loop_stops_asking_the_driver() -> Outcome {
    // The buffers of each step, in MiB. The steps of the last two loops do not fit under the cap together.
    let loops: [&[&[usize]]; 4] =
        [&[&[100], &[60, 60]], &[&[200, 200, 50]], &[&[300], &[200]], &[&[256, 256], &[128, 128], &[64, 64]]];
    for steps in loops {
        let device = Target::Backend("cpu").private()?;
        let (stream, pool) = (device.stream()?, device.memory_pool(MemoryKind::Device));
        let misses_after = |rounds: usize| -> Outcome<u64> {
            for step in steps.repeat(rounds) {
                step.iter().map(|size| stream.alloc::<u8>(size * MIB)).collect::<Result<Vec<_>, _>>()?;
            }
            Ok(pool.stats().misses)
        };
        assert_eq!(misses_after(4)?, misses_after(10)?, "{steps:?}");
    }
    Ok(())
}

fn the_cpu_promises_no_more_than_the_host_has() -> Outcome {
    let device = Target::Backend("cpu").device()?;
    let (stream, mut held) = (device.stream()?, Vec::new());
    let swap = std::fs::read_to_string("/proc/meminfo")?;
    let swap = swap.split("SwapTotal:").nth(1).and_then(|rest| rest.split_whitespace().next()).ok_or("no swap line")?;
    let all = device.properties().memory_bytes as usize + swap.parse::<usize>()? * 1024;
    let full = (0..=all / (256 * MIB)).try_for_each(|_| stream.alloc::<u8>(256 * MIB).map(|it| held.push(it)));
    refused(full, OutOfMemory, "the host has");
    held.clear();
    // This size has no cached block, so the cache has to make room.
    Ok(stream.alloc::<u8>(400 * MIB).map(drop)?)
}

fn scratch_memory_may_be_a_larger_block() -> Outcome {
    // A softmax copies a transposed input, of 1 MiB here, into scratch memory.
    let blocks_made = |cached: usize| -> Outcome<u64> {
        let device = Target::Backend("cpu").private()?;
        let (stream, pool) = (device.stream()?, device.memory_pool(MemoryKind::Device));
        let (x, mut y) = (stream.zeros::<f32>(MIB / 4)?, stream.alloc::<f32>(MIB / 4)?);
        let mut softmax = || stream.softmax(x.view([512, 512])?.t(), 1, y.view_mut([512, 512])?, Default::default());
        softmax()?;
        pool.drain();
        drop(stream.alloc::<u8>(cached)?);
        let before = pool.stats().misses;
        softmax()?;
        Ok(pool.stats().misses - before)
    };
    assert_eq!(blocks_made(3 * MIB)? + 1, blocks_made(5 * MIB)?);
    Ok(())
}

fn the_pool_counts_what_it_does(target: Target) -> Outcome {
    let device = target.private()?;
    let (stream, pool) = (device.stream()?, device.memory_pool(MemoryKind::Device));
    let start = pool.stats();
    let buffer = stream.zeros::<u8>(MIB + 1)?;
    let rounded = pool.stats().live_bytes - start.live_bytes;
    assert!(rounded > MIB && rounded <= MIB + MIB / 4);
    drop(buffer);
    assert_eq!((pool.stats().cached_allocations, pool.stats().cached_bytes), (1, rounded));

    let both = (stream.alloc::<u8>(MIB + 999)?, stream.alloc::<u8>(MIB + 1)?);
    let stats = pool.stats();
    assert_eq!((stats.hits - start.hits, stats.misses - start.misses), (1, 2));
    assert_eq!((stats.cached_bytes, stats.live_allocations - start.live_allocations), (0, 2));
    assert_eq!(stream.download(&both.1)?, vec![0; MIB + 1], "new memory holds zeros");
    drop(both);
    pool.drain();
    let stats = pool.stats();
    assert_eq!((stats.cached_allocations, stats.cached_bytes, stats.live_bytes), (0, 0, start.live_bytes));
    assert_eq!(stats.peak_bytes, start.live_bytes + 2 * rounded);
    pool.reset_peak();
    assert_eq!(pool.stats().peak_bytes, start.live_bytes);
    Ok(())
}

fn the_cache_keeps_to_its_cap(target: Target) -> Outcome {
    let device = target.private()?;
    let (stream, pool) = (device.stream()?, device.memory_pool(MemoryKind::Device));
    pool.set_cache_limit(3 * MIB);
    for (bytes, cached) in [(2 * MIB, 2 * MIB), (MIB, 3 * MIB), (4 * MIB, 3 * MIB), (MIB / 2, MIB + MIB / 2)] {
        stream.zeros::<u8>(bytes)?;
        assert_eq!(pool.stats().cached_bytes, cached, "after {bytes} bytes");
    }
    pool.set_cache_limit(MIB);
    assert_eq!(pool.stats().cached_bytes, MIB / 2);
    Ok(())
}

fn unpooled_memory_goes_back_to_the_driver(target: Target) -> Outcome {
    let device = target.private()?;
    let (stream, pool) = (device.stream()?, device.memory_pool(MemoryKind::Device));
    let (start, mut buffer) = (pool.stats(), device.unpooled::<u8>(MIB + 1)?);
    assert_eq!(pool.stats().live_bytes - start.live_bytes, MIB + 256);
    stream.memset(&mut buffer, 3)?;
    drop(buffer);
    assert_eq!((pool.stats().live_bytes, pool.stats().cached_bytes), (start.live_bytes, 0));
    assert!(device.free_memory()?.is_none_or(|free| free > 0 && free <= device.properties().memory_bytes));
    Ok(stream.synchronize()?)
}

fn parts_of_buffers_are_copied(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (mut x, mut part) = (stream.alloc::<[u8; 3]>(4)?, [[0; 3]; 2]);
    stream.memset(&mut x, 9)?;
    stream.upload_into(&[[1, 2, 3]], &mut x, 3)?;
    stream.download_into(&x, 2, &mut part)?;
    assert_eq!(part, [[9, 9, 9], [1, 2, 3]]);
    for offset in [3, usize::MAX] {
        refused(stream.upload_into(&part, &mut x, offset), InvalidArgument, "4 values");
        refused(stream.download_into(&x, offset, &mut part), InvalidArgument, "4 values");
    }
    assert_eq!(stream.download(&stream.upload::<f32>(&[])?)?.len(), 0);
    assert_eq!(stream.download(&stream.upload(&[(); 5])?)?.len(), 5);
    Ok(())
}

fn pinned_memory_travels_both_ways(target: Target) -> Outcome {
    let device = target.device()?;
    let (copies, compute) = (device.stream()?, device.stream()?);
    let (mut source, mut result) = (device.pinned::<i32>(1001)?, device.pinned::<i32>(1002)?);
    let mut x = compute.alloc::<i32>(1000)?;
    for round in 0..3 {
        source.host_mut()?.copy_from_slice(&ramp(1001));
        copies.upload_async(&source, 1, &mut x)?;
        source.host_mut()?.fill(-1);
        compute.binary(Binary::Add, InPlace, round - 1, &mut x)?;
        copies.download_async(&x, &mut result, 2)?;
        assert_eq!(result.host()?[2..], ramp(1002)[round as usize..][..1000]);
    }
    refused(copies.upload_async(&source, 2, &mut x), InvalidArgument, "1001 values");
    refused(copies.download_async(x.view([10, 100])?.t(), &mut result, 0), InvalidArgument, "contiguous");
    Ok(())
}

fn managed_memory_is_shared_with_the_host(target: Target) -> Outcome {
    let device = target.device()?;
    let regions = device.properties().memory_regions();
    assert_eq!(regions[0].bytes, Some(device.properties().memory_bytes));
    if regions.iter().all(|region| region.kind != MemoryKind::Managed) {
        refused(device.managed::<i32>(4), Unsupported, "pinned");
        return Ok(());
    }
    let (stream, mut x) = (device.stream()?, device.managed::<i32>(4)?);
    for start in [1, 5] {
        x.host_mut()?.copy_from_slice(&[start, 2, 3, 4]);
        stream.binary(Binary::Mul, InPlace, 2, &mut x)?;
        assert_eq!(*x.host()?, [2 * start, 4, 6, 8]);
    }
    let private = target.private()?;
    (0..2).try_for_each(|_| private.managed::<u8>(5000).map(drop))?;
    assert_eq!(private.memory_pool(MemoryKind::Managed).stats().hits, 1);
    Ok(())
}

fn pointers_are_located(target: Target) -> Outcome {
    let device = target.device()?;
    let pinned = device.pinned::<u8>(1000)?;
    assert_eq!(Location::of(&pinned.host()?[999])?, Location::Device(device.clone(), MemoryKind::Pinned));
    if device.properties().managed_memory {
        let managed = device.managed::<u8>(1000)?;
        assert_eq!(Location::of(&managed.host()?[5])?, Location::Device(device.clone(), MemoryKind::Managed));
    }
    let own = device.stream()?.alloc::<f32>(100)?;
    let address = own.view_at(50, [1])?.as_raw().address();
    match (device.backend(), std::env::var("EXAMPLE_BACKEND").as_deref()) {
        ("opencl", _) | ("example", Ok("opencl")) => {}
        // The lender knows this memory too, and `Location` asks it first.
        ("example", Ok("cuda" | "rocm")) => {
            let plugin = gral::backend::find("example").ok_or("no plugin")?;
            assert_eq!(plugin.locate(address.addr())?, Some((0, MemoryKind::Device)));
        }
        _ => assert_eq!(Location::of(address)?, Location::Device(device.clone(), MemoryKind::Device)),
    }
    assert_eq!(Location::of(ramp(9).as_ptr())?, Location::Host);
    assert_eq!(Location::of(std::ptr::null::<u8>())?, Location::Host);
    Ok(())
}

fn a_full_device_drains_and_goes_on() -> Outcome {
    let (device, probe) = Threaded::device(Pace::Lazy)?;
    probe.capacity.store(9 * MIB, SeqCst);
    let stream = device.stream()?;
    let own = device.memory_pool(MemoryKind::Device).stats().live_bytes;
    drop((stream.zeros::<u8>(4 * MIB)?, device.managed::<u8>(4 * MIB)?));
    let large = stream.zeros::<u8>(8 * MIB)?;
    let error = stream.alloc::<u8>(2 * MIB).unwrap_err();
    let sizes = [2 * MIB, 8 * MIB + own].map(|bytes| error.to_string().contains(&bytes.to_string()));
    assert_eq!((error.kind(), sizes), (OutOfMemory, [true; 2]), "{error}");
    drop(large);
    assert_eq!(stream.download(&stream.upload(&vec![7u8; 2 * MIB])?)?, vec![7; 2 * MIB]);
    Ok(())
}

fn what_fits_only_unrounded_is_served() -> Outcome {
    let (device, probe) = Threaded::device(Pace::Lazy)?;
    probe.capacity.store(8 * MIB + (64 << 10), SeqCst);
    assert_eq!(device.stream()?.zeros::<u8>(8 * MIB + 1)?.len(), 8 * MIB + 1);
    Ok(())
}
