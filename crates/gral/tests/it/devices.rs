//! Finding devices, waiting for them, and copying between them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use gral::ErrorKind::{InvalidArgument, OutOfRange, Unavailable};
use gral::{Binary, Device, InPlace, backend, run_on};
use gral_testing::{Need, Outcome, Test, tests};

use crate::support::threaded::{Pace, Threaded};
use crate::support::{CUDA, Case, OPENCL, Target, block_on, ramp, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![
        a_device_waits_for_all_its_streams,
        events_time_and_order,
        a_stream_is_awaited,
        transfers_reach_the_second_device,
        transfers_reach_the_cpu,
    ]
}

static TWO_OPENCL_DEVICES: Need = Need::new("two-opencl-devices", || Ok(Device::open("opencl:1").map(drop)?));

pub fn tests() -> Vec<Test> {
    vec![
        Test::of(a_crate_registers_a_backend).isolated(|_| Ok(())),
        Test::of(the_current_device_is_scoped_and_per_thread),
        Test::of(transfers_join_two_opencl_devices).needs(&TWO_OPENCL_DEVICES),
        Test::of(transfers_join_two_vendors).needs(&CUDA).needs(&OPENCL),
    ]
    .into_iter()
    .chain(tests![every_backend_is_accounted_for])
    .collect()
}

fn every_backend_is_accounted_for() -> Outcome {
    let found = Device::all();
    for backend in backend::registered() {
        let opened = found.devices.iter().filter(|device| device.backend() == backend.name()).count();
        match backend.device_count() {
            Ok(count) => assert_eq!(opened, count),
            Err(_) => assert!(found.unavailable.iter().any(|(name, _)| name == backend.name())),
        }
    }
    assert_eq!(Device::open("cpu")?, Device::open("cpu:0")?);
    refused(Device::open("cpu:1"), Unavailable, "1 device");
    refused(Device::open("cpu:x"), InvalidArgument, "cpu:x");
    refused(Device::open("abacus"), InvalidArgument, "cpu");
    // This is how `main` prints the error that it returns.
    assert_eq!(format!("{:?}", Device::open("cpu:x").unwrap_err()), "`cpu:x` is no device id like `cuda:0`");
    Ok(())
}

fn a_crate_registers_a_backend() -> Outcome {
    backend::register(Arc::new(Threaded::new(Pace::Lazy)))?;
    refused(backend::register(Arc::new(Threaded::new(Pace::Eager))), InvalidArgument, "already");
    let device = Device::open("threaded:1")?;
    assert!(Device::all().devices.contains(&device));
    let stream = device.stream()?;
    assert_eq!(stream.download(&stream.upload(&[1, 2])?)?, [1, 2]);
    Ok(())
}

fn the_current_device_is_scoped_and_per_thread() -> Outcome {
    let (outer, inner) = (Threaded::device(Pace::Lazy)?.0, Threaded::device(Pace::Lazy)?.0);
    let stream = outer.stream()?;
    outer.make_current();
    run_on(&inner, || {
        assert_eq!(Device::current()?, inner);
        assert_eq!(stream.zeros::<u8>(1)?.device(), &outer);
        assert_eq!(std::thread::spawn(Device::current).join().unwrap()?, Device::best()?);
        Outcome::Ok(())
    })?;
    assert_eq!(Device::current()?, outer);
    assert!(catch_unwind(AssertUnwindSafe(|| run_on(&inner, || std::panic::resume_unwind(Box::new(()))))).is_err());
    assert_eq!(Device::current()?, outer);
    Ok(())
}

fn a_device_waits_for_all_its_streams(target: Target) -> Outcome {
    // On a shared device this wait would take other tests' faults.
    let device = target.private()?;
    let streams = [device.stream()?, device.stream()?];
    let mut ends = Vec::new();
    for stream in &streams {
        stream.zeros::<u8>(8 << 20)?;
        ends.push(stream.record()?);
    }
    device.synchronize()?;
    assert!(ends[0].is_done()? && ends[1].is_done()?);
    Ok(())
}

fn events_time_and_order(target: Target) -> Outcome {
    let device = target.device()?;
    let (first, second) = (device.stream()?, device.stream()?);
    let (mut x, start) = (first.alloc::<u8>(8 << 20)?, first.record()?);
    first.memset(&mut x, 1)?;
    let end = first.record()?;
    second.wait(&end)?;
    second.synchronize()?;
    assert!(end.is_done()?);
    assert!(end.elapsed_since(&start)? > Duration::ZERO);
    Ok(())
}

fn a_stream_is_awaited(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (mut x, index, mut y) = (stream.zeros::<i32>(1 << 18)?, stream.upload(&[5, 1 << 18])?, stream.alloc::<i32>(1)?);
    (0..20).try_for_each(|_| stream.binary(Binary::Add, InPlace, 1, &mut x))?;
    stream.index_select(&x, 0, index.view_at(0, [1])?, &mut y)?;
    let (end, completion) = (stream.record()?, stream.completion());
    let (outcome, polls) = std::thread::spawn(|| block_on(completion)).join().unwrap();
    assert!(outcome.is_ok() && polls <= 2 && end.is_done()?);
    assert_eq!(stream.download(&y)?, [20]);

    stream.index_select(&x, 0, index.view_at(1, [1])?, &mut y)?;
    drop(stream.completion());
    refused(block_on(&stream).0, OutOfRange, "index");
    Ok(block_on(&stream).0?)
}

fn transfers_reach_the_second_device(target: Target) -> Outcome {
    check_transfers(&target.device()?, &target.second()?)
}

fn transfers_reach_the_cpu(target: Target) -> Outcome {
    check_transfers(&Target::Backend("cpu").private()?, &target.device()?)
}

fn transfers_join_two_opencl_devices() -> Outcome {
    check_transfers(&Device::open("opencl:1")?, &Device::open("opencl:0")?)
}

fn transfers_join_two_vendors() -> Outcome {
    check_transfers(&Device::open("cuda")?, &Device::open("opencl")?)
}

fn check_transfers(near: &Device, far: &Device) -> Outcome {
    // More than two pieces of a staged copy.
    const LEN: usize = (4 << 20) + 3;
    let (here, there, values) = (near.stream()?, far.stream()?, ramp(LEN));
    let (mut x, mut y) = (here.upload(&values)?, there.zeros::<i32>(LEN + 1)?);
    there.transfer(&x, y.view_at_mut(1, [LEN])?)?;
    here.memset(&mut x, 0)?;
    here.synchronize()?;
    here.transfer(y.view_at(0, [LEN])?, &mut x)?;
    drop(y);
    let back = here.download(&x)?;
    assert!(back[0] == 0 && back[1..] == values[..LEN - 1]);

    let mut cast = there.zeros::<f32>(6)?;
    there.transfer(x.view_at(1, [2, 3])?.t(), cast.view_mut([3, 2])?)?;
    assert_eq!(there.download(&cast)?, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    there.transfer(x.view_at(0, [0])?, cast.view_at_mut(0, [0])?)?;
    refused(there.transfer(&x, &mut cast), InvalidArgument, "shape");
    refused(here.transfer(x.view_at(0, [6])?, &mut cast), InvalidArgument, "the stream");
    refused(there.capture(|there| there.transfer(x.view_at(0, [6])?, &mut cast)), InvalidArgument, "capture");
    Ok(())
}
