//! The OpenCL adapter and wrapper under faults, on the stand-in of `driver.rs`. Each test has a process of its own.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};

use gral::{Device, ErrorKind, Gemm, Pool, PoolMode};
use gral_opencl::{self as cl, sys};
use gral_testing::{Child, Outcome, Test, build_library};

/// The stand-in cannot count a kernel's parameters, so it is told those of the one kernel that these tests launch.
const POOL_ARGUMENTS: usize = 7;

fn main() -> std::process::ExitCode {
    let with = |test: Test, variables: &'static [(&str, &str)]| {
        test.isolated(move |child| {
            use_stand_in(child)?;
            child.command().envs(variables.iter().copied());
            Ok(())
        })
    };
    let absent = |name: &str, reason: &'static str| Test::new(name, move || is_unavailable(reason));
    gral_testing::run([vec![
        with(absent("no_library", "GRAL_LIBOPENCL"), &[("GRAL_LIBOPENCL", "none")]),
        with(absent("a_driver_with_no_device", "no platform has a device"), &[("STAND_IN_DEVICES", "0")]),
        with(absent("a_driver_too_old", "OpenCL 1.2 or later"), &[("STAND_IN_VERSION", "OpenCL 1.1 old")]),
        with(Test::of(the_best_device_has_a_compiler), NO_COMPILER),
        with(Test::of(any_call_of_the_adapter_may_fail), &[]),
        with(Test::of(any_call_of_the_wrapper_may_fail), &[]),
        with(Test::of(a_full_device_is_out_of_memory_and_goes_on), &[]),
        with(Test::of(binaries_are_cached_and_damage_is_repaired), &[]),
        with(Test::of(prebuilt_binaries_need_no_compiler_or_cache), &[("GRAL_KERNEL_DIR", "prebuilt")]),
        with(Test::of(a_cache_that_cannot_serve_means_compiling), &[("STAND_IN_REFUSES_BINARIES", "1")]),
        Test::new("a_home_that_cannot_be_written", a_cache_that_cannot_serve_means_compiling).isolated(|child| {
            use_stand_in(child)?;
            // Permission bits do not stop root, but nobody can make a folder inside a file.
            Ok(fs::write(child.folder().join("cache"), "")?)
        }),
    ]])
}

const NO_COMPILER: &[(&str, &str)] =
    &[("STAND_IN_COMPILER", "0"), ("GRAL_DEVICE", ""), ("GRAL_LIBCUDA", "none"), ("GRAL_LIBAMDHIP64", "none")];

fn the_best_device_has_a_compiler() -> Outcome {
    assert_eq!(Device::open("opencl")?.properties().kind, gral::DeviceKind::Gpu);
    match Device::best() {
        Ok(device) => assert_eq!(device.id(), "cpu"),
        Err(error) => assert!(!cfg!(feature = "cpu") && error.to_string().contains("no compiler"), "{error}"),
    }
    Ok(())
}

fn use_stand_in(child: &mut Child) -> Outcome {
    static BUILT: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let build = || -> Outcome<PathBuf> {
        let bindings = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../opencl-sys/src/generated.rs"))?;
        let (constants, _) = bindings.split_once("gral_loader::functions!").ok_or("the bindings have no functions")?;
        let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("opencl-stand-in");
        build_library(&format!("mod sys {{\n{constants}}}\n{}", include_str!("driver.rs")), &library)?;
        Ok(library)
    };
    let library = BUILT.get_or_init(|| build().map_err(|error| error.to_string())).clone()?;
    let cache = child.folder().join("cache");
    child.env("GRAL_LIBOPENCL", &library).env("GRAL_LIBCLBLAST", &library).env("GRAL_LIBNVIDIA_OPENCL", "none");
    child.env("GRAL_CACHE_DIR", cache).env("STAND_IN_ARGUMENTS", POOL_ARGUMENTS.to_string());
    child.command().env_remove("GRAL_KERNEL_DIR");
    Ok(())
}

struct Report {
    live: usize,
    misuses: usize,
    compilations: usize,
    failure_to_come: bool,
}

fn report() -> Outcome<Report> {
    let mut counts = [0_usize; 4];
    // SAFETY: this is the function's signature in `driver.rs`.
    let function: extern "C" fn(&mut [usize; 4]) =
        unsafe { std::mem::transmute(sys::LIBRARY.symbol("stand_in_report")?) };
    function(&mut counts);
    let [live, misuses, compilations, failure_to_come] = counts;
    Ok(Report { live, misuses, compilations, failure_to_come: failure_to_come != 0 })
}

fn fail_after(calls: isize, status: i32) -> Outcome {
    // SAFETY: this is the function's signature in `driver.rs`.
    let function: extern "C" fn(isize, i32) = unsafe { std::mem::transmute(sys::LIBRARY.symbol("stand_in_fail")?) };
    function(calls, status);
    Ok(())
}

fn is_unavailable(reason: &str) -> Outcome {
    let error = Device::open("opencl").unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains(reason), "{error}");
    assert!(Device::all().unavailable.iter().any(|(backend, _)| backend == "opencl"));
    if cfg!(feature = "cpu") {
        let stream = Device::open("cpu")?.stream()?;
        assert_eq!(stream.download(&stream.upload(&[7_u32])?)?, [7]);
    }
    Ok(())
}

/// Runs `work` with its first call failing, then its second, and so on to the end. `work` checks its own results.
fn fail_each_call(work: fn() -> Outcome) -> Outcome {
    const NEWER_THAN_THE_HEADER: i32 = -4242;
    let mut reported = 0;
    for call in 0.. {
        fail_after(call, NEWER_THAN_THE_HEADER)?;
        let (result, report) = (work(), report()?);
        assert_eq!((report.live, report.misuses), (0, 0), "leaks and misuses after call {call} failed: {result:?}");
        if report.failure_to_come {
            // A few calls have a way round, such as those that fetch a binary for the cache, or run inside a drop.
            assert!(reported > call * 3 / 4, "only {reported} of {call} failures came back");
            return result;
        }
        if let Err(error) = result {
            let message = error.to_string();
            assert!(message.contains("-4242") || message.contains("clSVMAlloc"), "call {call}: {message}");
            reported += 1;
        }
    }
    unreachable!("the work has an end")
}

fn pool_once(stream: &gral::Stream) -> gral::Result<()> {
    let (x, mut y) = (stream.alloc::<f32>(4)?, stream.alloc::<f32>(1)?);
    stream.pool(x.view([1, 1, 2, 2])?, y.view_mut([1; 4])?, Pool::new(PoolMode::Max, [2, 2]))
}

fn any_call_of_the_adapter_may_fail() -> Outcome {
    fail_each_call(|| {
        let _ = fs::remove_dir_all("cache");
        let device = Device::open("opencl")?;
        let (first, second) = (device.stream()?, device.stream()?);
        let start = first.record()?;
        let (source, mut target) = (first.upload(&[1.0_f32, 2.0, 3.0, 4.0])?, second.zeros::<f32>(4)?);
        pool_once(&first)?;
        first.gemm(source.view([2, 2])?, source.view([2, 2])?, target.view_mut([2, 2])?, Gemm::default())?;
        let graph = second.capture(|stream| stream.copy(source.view([4])?, target.view_mut([4])?))?;
        second.replay(&graph)?;
        let mut pinned = device.pinned::<f32>(4)?;
        first.download_async(target.view([4])?, &mut pinned, 0)?;
        assert_eq!(*pinned.host()?, [1.0, 2.0, 3.0, 4.0]);
        first.record()?.elapsed_since(&start)?;
        Ok(second.synchronize()?)
    })
}

/// What the adapter's run does not reach.
fn any_call_of_the_wrapper_may_fail() -> Outcome {
    fail_each_call(|| {
        let devices = cl::Device::all()?;
        let owner = cl::Queue::new(&cl::Context::new(devices[0])?)?;
        // SAFETY: the owner is alive.
        let queue = unsafe { cl::Queue::from_raw(owner.as_raw()) }?;
        let mut shared = cl::SharedMemory::new(&queue, 4)?;
        shared.with_bytes(&queue, |bytes| bytes.fill(7))?;
        assert_eq!(shared.with_bytes(&queue, |bytes| bytes.to_vec())?, [7; 4]);

        let binary = cl::Program::compile(queue.context(), "source", "")?.binary()?;
        // SAFETY: the same device wrote the binary.
        unsafe { cl::Program::load(queue.context(), &binary) }?.kernel("name")?;

        let (captured, (sender, receiver)) = (Arc::new(()), mpsc::channel());
        let held = captured.clone();
        let registered = queue.record()?.on_completion(move |result| sender.send(result.map(|()| drop(held))).unwrap());
        assert_eq!(Arc::strong_count(&captured), 1, "the callback is dropped, whether it ran or not");
        registered?;
        Ok(receiver.try_recv()??)
    })
}

fn a_full_device_is_out_of_memory_and_goes_on() -> Outcome {
    let stream = Device::open("opencl")?.stream()?;
    let error = stream.alloc::<u8>(1 << 31).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    assert_eq!(stream.download(&stream.upload(&[7_u32])?)?, [7]);
    Ok(())
}

/// Opens the device anew, launches a kernel, and says how many programs that took to compile.
fn compilations_of_a_run() -> Outcome<usize> {
    let before = report()?.compilations;
    pool_once(&Device::open("opencl")?.stream()?)?;
    let after = report()?;
    assert_eq!(after.misuses, 0, "the driver was given a damaged binary");
    Ok(after.compilations - before)
}

fn binaries_are_cached_and_damage_is_repaired() -> Outcome {
    assert_eq!([compilations_of_a_run()?, compilations_of_a_run()?], [1, 0]);
    let entry = fs::read_dir("cache/kernels/opencl")?.next().ok_or("nothing was cached")??.path();
    let whole = fs::read(&entry)?;
    fs::write(&entry, &whole[..whole.len() - 1])?;
    assert_eq!([compilations_of_a_run()?, compilations_of_a_run()?], [1, 0]);
    Ok(())
}

fn prebuilt_binaries_need_no_compiler_or_cache() -> Outcome {
    assert_eq!(compilations_of_a_run()?, 1);
    fs::rename("cache/kernels", "prebuilt")?;
    assert_eq!(compilations_of_a_run()?, 0);
    Ok(())
}

fn a_cache_that_cannot_serve_means_compiling() -> Outcome {
    assert_eq!([compilations_of_a_run()?, compilations_of_a_run()?], [1, 1]);
    Ok(())
}
