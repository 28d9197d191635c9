//! The profiler, which is one for the process, so each test has its own.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use gral::ErrorKind::InvalidArgument;
use gral::kernel::{Argument, Launch};
use gral::{Binary, Device, Gemm, InPlace, arguments, profile};
use gral_testing::{Outcome, Test};
use serde_json::Value;

use crate::support::threaded::{Pace, Threaded};
use crate::support::{Target, on_backends, refused};

/// Tells the test of the environment's variables that it is the process being watched.
const WATCHED: &str = "GRAL_TEST_WATCHED";

pub fn tests() -> Vec<Test> {
    let mut tests = on_backends("profile::work_is_summed_and_traced", work_is_summed_and_traced);
    tests.extend(gral_testing::tests![products_have_their_sizes, timing_waits_for_nothing, variables_turn_it_on]);
    tests.into_iter().map(|test| test.isolated(|_| Ok(()))).collect()
}

fn slices(path: &str) -> Outcome<Vec<Value>> {
    let trace: Value = serde_json::from_str(&std::fs::read_to_string(path)?)?;
    Ok(trace["traceEvents"].as_array().ok_or("no events")?.iter().filter(|event| event["ph"] == "X").cloned().collect())
}

fn work_is_summed_and_traced(target: Target) -> Outcome {
    let device = target.device()?;
    let (first, second, kernel, len) = (device.stream()?, device.stream()?, crate::kernels::affine(&device)?, 1 << 18);
    let (mut x, mut y) = (first.zeros::<i32>(len)?, first.zeros::<i32>(len)?);
    let graph = first.capture(|stream| {
        stream.binary(Binary::Add, InPlace, 1, &mut x)?;
        let arguments = arguments![&x, &mut y, Argument::value(&[1i32, 0]), len];
        unsafe { stream.launch(&kernel, Launch::covering(len, &kernel), &arguments) }
    })?;
    profile::start();
    profile::start_trace("trace.json")?;
    refused(profile::start_trace("other.json"), InvalidArgument, "already");
    first.replay(&graph)?;
    second.replay(&graph)?;
    second.binary(Binary::Add, InPlace, 1, &mut x)?;
    profile::finish_trace()?;
    profile::stop();
    second.memset(&mut x, 0)?;
    assert_eq!(first.download(&y)?, vec![3; len]);

    let mut rows = profile::summary().rows;
    rows.sort_by_key(|row| row.calls);
    let names: Vec<_> = rows.iter().map(|row| (&*row.device, &*row.op, &*row.shape, row.calls)).collect();
    assert_eq!(names, [(device.id(), "affine", "2097152 bytes", 2), (device.id(), "binary Add", "i32[262144]", 3)]);
    let bytes = rows[1].bytes_per_second().unwrap() * rows[1].total.as_secs_f64();
    assert_eq!((bytes.round() as usize, rows[1].flops_per_second()), (3 * 8 * len, None));
    assert!(rows[1].total.abs_diff(rows[1].mean() * 3).as_nanos() <= 3);
    profile::reset();
    assert!(profile::summary().rows.is_empty());

    let number = |slice: &Value, field| slice[field].as_f64().unwrap();
    let mut slices = slices("trace.json")?;
    slices.sort_by(|a, b| number(a, "ts").total_cmp(&number(b, "ts")));
    let order: Vec<_> =
        slices.iter().map(|slice| (slice["name"].as_str().unwrap(), slice["tid"] == slices[0]["tid"])).collect();
    assert_eq!(
        order,
        [("binary Add", true), ("affine", true), ("binary Add", false), ("affine", false), ("binary Add", false)]
    );
    // Each piece of work here waits for the one before it. Clocks round to a microsecond or less.
    assert!(
        slices.windows(2).all(|pair| number(&pair[0], "ts") + number(&pair[0], "dur") <= number(&pair[1], "ts") + 2.0)
    );
    refused(profile::finish_trace(), InvalidArgument, "no trace");
    refused(profile::start_trace("absent/trace.json"), InvalidArgument, "absent/trace.json");
    Ok(())
}

fn products_have_their_sizes() -> Outcome {
    let stream = Device::open("cpu")?.stream()?;
    let (a, b, mut c) = (stream.zeros::<f32>(5 * 8)?, stream.zeros::<f32>(5 * 12)?, stream.alloc::<f32>(5 * 6)?);
    profile::start();
    stream.gemm(a.view([5, 2, 4])?, b.view([5, 4, 3])?, c.view_mut([5, 2, 3])?, Gemm::default())?;
    let summary = profile::summary();
    let row = &summary.rows[0];
    assert_eq!((&*row.op, &*row.shape), ("gemm", "f32 m=2 n=3 k=4 batch=5"));
    assert_eq!(row.route, stream.device().properties().driver);
    let amounts = [row.flops_per_second(), row.bytes_per_second()].map(|rate| rate.unwrap() * row.total.as_secs_f64());
    assert_eq!(amounts.map(f64::round), [240.0, 520.0]);
    assert!(summary.to_string().lines().nth(1).unwrap().ends_with("batch=5"));

    profile::reset();
    stream.softmax(b.view([5, 12])?.step_by(1, 2)?, 1, c.view_mut([5, 6])?, Default::default())?;
    assert!(profile::summary().to_string().contains(&format!("staged + {}", row.route)));
    Ok(())
}

fn timing_waits_for_nothing() -> Outcome {
    let (device, probe) = Threaded::device(Pace::Lazy)?;
    let stream = device.stream()?;
    let (mut x, start) = (stream.zeros::<i32>(4)?, stream.record()?);
    profile::start();
    (0..1000).try_for_each(|_| stream.fill(1, &mut x))?;
    profile::reset();
    (0..7).try_for_each(|_| stream.fill(1, &mut x))?;
    assert!(!start.is_done()? && probe.synchronizes.load(SeqCst) == 0);
    assert_eq!(profile::summary().rows[0].calls, 7);
    Ok(())
}

fn variables_turn_it_on() -> Outcome {
    if std::env::var_os(WATCHED).is_some() {
        let stream = Box::leak(Box::new(Device::open("cpu")?.stream()?));
        return Ok(stream.fill(1.0, &mut stream.alloc::<f32>(77)?)?);
    }
    let run = |trace| {
        let variables = [(WATCHED, "1"), ("GRAL_PROFILE", "1"), ("GRAL_TRACE", trace)];
        Outcome::Ok(String::from_utf8(Command::new(std::env::current_exe()?).envs(variables).output()?.stderr)?)
    };
    let printed = run("trace.json")?;
    assert!(printed.contains("GB/s") && printed.contains("f32[77]"), "{printed}");
    assert_eq!(slices("trace.json")?[0]["args"]["shape"], "f32[77]");
    assert_eq!(slices("trace.json")?[0]["args"]["route"], *Device::open("cpu")?.properties().driver);
    assert!(run("absent/trace.json")?.contains("GRAL_TRACE: cannot write"));
    Ok(())
}
