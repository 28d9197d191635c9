//! What fused expressions promise beside their operators' results, which conformance checks.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use gral::ErrorKind::{InvalidArgument, Unsupported};
use gral::expr::{Expr, Fusion, MAX_STEPS, Operator};
use gral::{Binary, DType, Device, Distribution, InPlace, Stream, profile};
use gral_testing::{Outcome, Test, tests};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};

use crate::support::threaded::{Pace, Threaded};
use crate::support::{Case, Target, on_backends, ramp, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![a_graph_draws_what_the_cpu_does, streams_take_turns_and_outputs_swap]
}

pub fn tests() -> Vec<Test> {
    let mut isolated = on_backends("expressions::sizes_and_numbers_compile_nothing", sizes_and_numbers_compile_nothing);
    isolated.push(Test::of(the_profiler_has_its_name_and_tensors));
    let mut tests = tests![
        a_mistake_names_its_line_and_writes_nothing,
        shared_values_count_once_and_the_limit_is_refused,
        numbers_take_the_type_beside_them,
        offset_0_draws_what_random_does,
        a_backend_of_version_1_never_sees_one,
    ];
    tests.extend(isolated.into_iter().map(|test| test.isolated(|_| Ok(()))));
    tests
}

fn cpu() -> Outcome<Stream> {
    Ok(Device::open("cpu")?.stream()?)
}

/// The noise is a temporary whose memory a later buffer takes, so the graph must move the expression's operand.
fn a_graph_draws_what_the_cpu_does(target: Target) -> Outcome {
    let draws = |stream: Stream| -> Outcome<Vec<Vec<f32>>> {
        let (mut step, mut y, mut kept) = (stream.zeros::<i64>(1)?, stream.zeros::<f32>(1001)?, None);
        let graph = stream.capture(|stream| {
            let mut noise = stream.alloc::<f32>(1001)?;
            stream.fuse(|e| e.write(&mut noise, e.uniform(u64::MAX, e.read(&step)) * 0.3 + 0.7))?;
            stream.copy(&noise, &mut y)?;
            drop(noise);
            kept = Some(stream.alloc::<f32>(1001)?);
            stream.binary(Binary::Add, InPlace, 1, &mut step)
        })?;
        let mut kept = kept.ok_or("no buffer")?;
        stream.fill(5, &mut kept)?;
        let draws = (0..2).map(|_| stream.replay(&graph).and_then(|()| stream.download(&y))).collect::<Result<_, _>>();
        assert_eq!(stream.download(&kept)?, [5.0; 1001]);
        Ok(draws?)
    };
    let (own, wanted) = (draws(target.device()?.stream()?)?, draws(cpu()?)?);
    assert!(own == wanted);
    assert!(!own[0].iter().take(8).any(|value| own[1].contains(value)), "the next offset only shifted the values");
    Ok(())
}

fn streams_take_turns_and_outputs_swap(target: Target) -> Outcome {
    let device = target.device()?;
    let streams = [device.stream()?, device.stream()?];
    let (mut a, mut b) = (streams[0].upload(&ramp(3000))?, streams[1].upload(&[1; 3000])?);
    for turn in 0..5 {
        streams[turn % 2].fuse(|e| {
            let (a, b) = (e.output(&mut a), e.output(&mut b));
            let (first, second) = (a.old(), b.old());
            a.write(second)?;
            b.write(first + second)
        })?;
    }
    let wanted = |times, plus| ramp(3000).iter().map(|value| times * value + plus).collect::<Vec<_>>();
    assert_eq!((streams[1].download(&a)?, streams[1].download(&b)?), (wanted(3, 5), wanted(5, 8)));
    Ok(())
}

/// Keeps the text of each kernel that is compiled.
struct Compiled(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Compiled {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "gral::fused"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &Field, text: &dyn Debug| self.0.lock().unwrap().push(format!("{text:?}")));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn sizes_and_numbers_compile_nothing(target: Target) -> Outcome {
    let (stream, texts) = (target.device()?.stream()?, Arc::default());
    tracing::subscriber::set_global_default(Compiled(Arc::clone(&texts)))?;
    let flat = [[1, 2], [1, 1023], [1, 4096], [1, 70_001]];
    for ([rows, cols], factor) in flat.into_iter().chain([[2, 8], [33, 64], [5, 1000]]).zip(0..) {
        let (mut y, bias) = (stream.upload(&ramp(rows * cols))?, stream.upload(&ramp(cols))?);
        stream.fuse(|e| e.update(y.view_mut([rows, cols])?, |y| y * factor + e.read(&bias) + 1).map(drop))?;
        let wanted: Vec<_> = ramp(rows * cols).iter().map(|i| i * factor + i % cols as i32 + 1).collect();
        assert!(stream.download(&y)? == wanted, "{rows} rows of {cols}");
    }
    let texts = texts.lock().unwrap();
    assert_eq!(texts.len(), if target == Target::Backend("cpu") { 0 } else { 2 });
    for text in texts.iter() {
        let is_wide = |operand| {
            let in_ptx = |line: &str| line.contains(&format!("[buffer{operand}]")) && line.contains(".v4.");
            let in_source = |line: &str| line.contains(&format!("load(buffer{operand} ")) && line.ends_with(", 16);");
            text.lines().any(|line| in_ptx(line) || in_source(line))
        };
        assert!(is_wide(0) && is_wide(1), "{text}");
    }
    Ok(())
}

fn the_profiler_has_its_name_and_tensors() -> Outcome {
    let stream = cpu()?;
    let (x, mut y) = (stream.zeros::<u8>(10)?, stream.zeros::<f32>(30)?);
    profile::start();
    stream.fuse(|e| {
        e.name("scatter");
        e.update(y.view_mut([3, 10])?, |y| y + e.read(&x).to_f32() + e.index().to_f32()).map(drop)
    })?;
    stream.synchronize()?;
    let rows = profile::summary().rows;
    let named: Vec<_> = rows.iter().map(|row| (&*row.op, &*row.shape)).collect();
    assert_eq!(named, [("scatter", "f32[3, 10] u8[3, 10]")]);
    Ok(())
}

fn a_mistake_names_its_line_and_writes_nothing() -> Outcome {
    let stream = cpu()?;
    let (floats, whole, short) = (stream.zeros::<f32>(4)?, stream.zeros::<i32>(4)?, stream.zeros::<f32>(3)?);
    let (mut y, mut z) = (stream.upload(&[7.0f32; 4])?, stream.upload(&[7u8; 4])?);
    macro_rules! mistake {
        (|$e:ident, $x:ident, $n:ident| $value:expr, $words:literal) => {
            let error = stream.fuse(|$e| {
                let ($x, $n) = ($e.read(&floats), $e.read(&whole));
                $e.write(&mut y, $x + $n.to_f32())?;
                // Not even a closure that drops the error gets past it.
                let _ = $e.write(&mut z, $value);
                Ok(())
            });
            refused(error.clone(), InvalidArgument, $words);
            refused(error, InvalidArgument, concat!(", at ", file!(), ":"));
        };
    }
    mistake!(|e, x, n| x * n, "fuse: `*` takes one type, and got f32 and i32");
    mistake!(|e, x, n| (n.exp() & x).sin(), "`exp` takes f32, and got i32");
    mistake!(|e, x, n| x.gt(0) + x.lt(1), "`+` takes floats or integers, and got bool");
    mistake!(|e, x, n| 0.5 * n, "the float 0.5 meets a value of i32");
    mistake!(|e, x, n| n.to(DType::U32) + -1, "the number -1 does not fit u32");
    mistake!(|e, x, n| 256, "the number 256 does not fit u8");
    mistake!(|e, x, n| n.select(x, 0), "needs a bool or a u8 as its condition, and got i32");
    mistake!(|e, x, n| e.normal(1, x), "`normal` takes integers, and got f32");
    mistake!(|e, x, n| e.apply(Operator::Neg, std::iter::repeat(x)), "arguments of `-` must be 1");
    mistake!(|e, x, n| e.read(&short), "f32[3] does not broadcast to [4]");
    mistake!(|e, x, n| e.coordinate(1), "has no axis 1");
    refused(stream.fuse(|_| Ok(())), InvalidArgument, "writes nothing");
    let foreign = Target::Threaded(Pace::Eager).device()?.stream()?.zeros::<f32>(4)?;
    refused(stream.fuse(|e| e.write(&mut y, e.read(&foreign))), InvalidArgument, "another device");
    assert_eq!((stream.download(&y)?, stream.download(&z)?), (vec![7.0; 4], vec![7; 4]));
    Ok(())
}

/// As a tree, each of these expressions would have 2 to the power of its doublings leaves.
fn shared_values_count_once_and_the_limit_is_refused() -> Outcome {
    let stream = cpu()?;
    let mut y = stream.upload(&[f32::from_bits(1)])?;
    let mut double = |times| stream.fuse(|e| e.update(&mut y, |y| (0..times).fold(y, |y, _| y + y)).map(drop));
    double(MAX_STEPS - 2)?;
    refused(double(MAX_STEPS - 1), InvalidArgument, "at most 256 steps");
    refused(double(5_000_000), InvalidArgument, "at most 256 steps");
    assert_eq!(stream.download(&y)?, [2f32.powi(MAX_STEPS as i32 - 2 - 149)]);
    Ok(())
}

fn numbers_take_the_type_beside_them() -> Outcome {
    let stream = cpu()?;
    let mut y = stream.zeros::<i64>(1)?;
    let mut value = |make: for<'e> fn(Fusion<'e, '_>) -> Expr<'e>| -> Outcome<i64> {
        stream.fuse(|e| e.write(&mut y, make(e)))?;
        Ok(stream.download(&y)?[0])
    };
    assert_eq!(value(|e| e.constant(200).to(DType::U8) + 100)?, 44);
    assert_eq!(value(|e| 7 / e.constant(2) * 10)?, 30);
    assert_eq!(value(|e| (7.0 / e.constant(2.0)).abs() * 10)?, 35);
    assert_eq!(value(|e| e.constant(i64::MAX) - 1usize)?, i64::MAX - 1);
    assert_eq!(value(|e| (!e.constant(true) | false).select(1, -3))?, -3);
    assert_eq!(value(|e| e.constant(true).select(3, 0.5) / 2 * 10)?, 15);
    Ok(())
}

fn offset_0_draws_what_random_does() -> Outcome {
    let stream = cpu()?;
    let (mut y, mut wanted) = (stream.zeros::<f32>(99)?, stream.zeros::<f32>(99)?);
    stream.random(Distribution::Uniform, u64::MAX - 5, &mut stream.zeros::<i64>(1)?, &mut wanted)?;
    stream.fuse(|e| e.write(&mut y, e.uniform(u64::MAX - 5, 0)))?;
    assert_eq!(stream.download(&y)?, stream.download(&wanted)?);
    Ok(())
}

fn a_backend_of_version_1_never_sees_one() -> Outcome {
    is_refused_as_new(&Device::from_backend(&Threaded::new(Pace::Eager).of_version_1(), 0)?.stream()?)
}

pub fn is_refused_as_new(stream: &Stream) -> Outcome {
    let mut y = stream.upload(&[1.0f32])?;
    refused(stream.fuse(|e| e.write(&mut y, 2.0)), Unsupported, "needs contract version 2");
    Ok(())
}
