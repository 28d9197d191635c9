//! Custom kernels.

use gral::ErrorKind::{Compile, InvalidArgument, Unsupported};
use gral::backend::RawArgument::{Buffer, Bytes, Long};
use gral::kernel::{Argument, Kernel, Launch, Program, Source};
use gral::{Binary, Device, InPlace, arguments};
use gral_testing::Outcome;

use crate::support::{Case, Target, heap, ramp, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![built_in_only:
        a_graph_moves_a_kernels_temporary,
        a_kernel_is_ordered_and_captured,
        bad_launches_are_refused,
        sources_and_binaries,
    ]
}

const SOURCE: &str = "
typedef struct { i32 factor; i32 shift; } line;

GRAL_KERNEL(affine, 256)(GRAL_BUFFER(const i32, x), GRAL_BUFFER(i32, y), line by, u64 count) {
    GRAL_START();
    GRAL_BIND(const i32, x);
    GRAL_BIND(i32, y);
    GRAL_FOR_EACH(i, count) y[i] += x[i] * by.factor + by.shift;
}

GRAL_KERNEL(reverse, 64)(GRAL_BUFFER(i32, x), GRAL_BUFFER(i32, absent), i32 shift GRAL_DYNAMIC_SHARED_PARAMETER) {
    GRAL_START();
    GRAL_BIND(i32, x);
    GRAL_BIND(i32, absent);
    GRAL_DYNAMIC_SHARED(i32, row);
    u32 at = gral_group_y() * gral_group_size() + gral_thread();
    row[gral_thread()] = x[at];
    gral_barrier();
    x[at] = row[gral_group_size() - 1 - gral_thread()] + (absent ? 0 : shift * SCALE);
}";

fn program(device: &Device) -> gral::Result<Program> {
    Program::compile(device, &Source::portable(SOURCE).define("SCALE", 10))
}

/// `y += x * factor + shift`.
pub fn affine(device: &Device) -> gral::Result<Kernel> {
    if device.backend() != "cpu" {
        return program(device)?.kernel("affine");
    }
    Kernel::host(device, "affine", |_, arguments| {
        let &[Buffer(Some(x)), Buffer(Some(y)), Bytes(by), Long(count)] = arguments else { panic!("{arguments:?}") };
        let ([factor, shift], x, y): ([i32; 2], _, _) = (bytemuck::pod_read_unaligned(by), x.address(), y.address());
        (0..count as usize)
            .for_each(|i| unsafe { *(y as *mut i32).add(i) += *(x as *const i32).add(i) * factor + shift });
    })
}

fn a_kernel_is_ordered_and_captured(target: Target) -> Outcome {
    let device = target.device()?;
    let (stream, other, kernel) = (device.stream()?, device.stream()?, affine(&device)?);
    let (mut x, mut y, count) = (other.upload(&ramp(1001))?, stream.zeros::<i32>(1000)?, 1000);
    other.binary(Binary::Sub, InPlace, 1, &mut x)?;
    let launch = Launch::covering(count, &kernel);
    let mut queue = |stream: &gral::Stream, by: [i32; 2]| unsafe {
        stream.launch(&kernel, launch, &arguments![x.view_at(1, [count])?, &mut y, Argument::value(&by), count])
    };
    queue(&stream, [2, 0])?;
    let before = heap::allocations();
    queue(&stream, [0, 3])?;
    assert_eq!(heap::allocations(), before);
    let graph = stream.capture(|stream| queue(stream, [1, 1]))?;
    drop((kernel, x));
    other.replay(&graph)?;
    stream.replay(&graph)?;
    drop(graph);
    assert_eq!(other.download(&y)?, ramp(1000).iter().map(|i| 4 * i + 5).collect::<Vec<_>>());
    Ok(())
}

fn bad_launches_are_refused(target: Target) -> Outcome {
    let (stream, foreign) = (target.device()?.stream()?, target.second()?.stream()?);
    let (kernel, one) = (affine(stream.device())?, Launch::new([1; 3], 1));
    let (stranger, many) = (foreign.alloc::<i32>(1)?, (0..33u32).map(Argument::from).collect::<Vec<_>>());
    unsafe {
        refused(foreign.launch(&kernel, one, &[]), InvalidArgument, "another device");
        refused(stream.launch(&kernel, one, &arguments![&stranger]), InvalidArgument, "another device");
        refused(stream.launch(&kernel, Launch::new([1; 3], 0), &[]), InvalidArgument, "affine: a group");
        refused(stream.launch(&kernel, one, &many), InvalidArgument, "32");
        stream.launch(&kernel, Launch::covering(0, &kernel), &[])?;
        if stream.device().backend() != "cpu" {
            refused(stream.launch(&kernel, Launch::new([1; 3], 1 << 20), &[]), InvalidArgument, "a group");
            refused(stream.launch(&kernel, Launch::new([1, 1 << 20, 1], 1), &[]), InvalidArgument, "grid");
            refused(stream.launch(&kernel, one.shared_bytes(u32::MAX), &[]), InvalidArgument, "share");
        }
    }
    Ok(stream.synchronize()?)
}

fn sources_and_binaries(target: Target) -> Outcome {
    let device = target.device()?;
    if device.backend() == "cpu" {
        refused(program(&device), Unsupported, "Kernel::host");
        return Ok(());
    }
    refused(Kernel::host(&device, "nothing", |_, _| {}), Unsupported, "Program");
    let broken = Source::portable("\nGRAL_KERNEL(broken, 1)(u32 n) { no_such_name = n; }").name("mine.c");
    refused(Program::compile(&device, &broken), Compile, "no_such_name");
    refused(Program::compile(&device, &Source::native("u32 needs_the_prelude(void);")), Compile, "u32");
    refused(Program::compile(&device, &Source::portable("").define("A B", 1)), InvalidArgument, "A B");
    refused(unsafe { Program::load(&device, &[]) }, InvalidArgument, "empty");

    let compiled = program(&device)?;
    assert!(compiled.kernel("missing").unwrap_err().to_string().contains("missing"));
    let kernel = unsafe { Program::load(&device, &compiled.binary()?) }?.kernel("reverse")?;
    let stream = device.stream()?;
    let (mut x, launch) = (stream.upload(&ramp(6))?, Launch::new([1, 2, 1], 3).shared_bytes(12));
    unsafe { stream.launch(&kernel, launch, &arguments![&mut x, Argument::null(), -1]) }?;
    drop(kernel);
    assert_eq!(stream.download(&x)?, [-8, -9, -10, -5, -6, -7]);
    Ok(())
}

fn a_graph_moves_a_kernels_temporary(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (kernel, x, mut y) = (affine(stream.device())?, stream.upload(&[1, 2])?, stream.alloc::<i32>(2)?);
    let mut input = None;
    let graph = stream.capture(|stream| {
        let mut temporary = stream.zeros::<i32>(2)?;
        let arguments = arguments![&x, &mut temporary, Argument::value(&[1i32, 0]), 2usize];
        unsafe { stream.launch(&kernel, Launch::covering(2, &kernel), &arguments) }?;
        stream.copy(&temporary, &mut y)?;
        drop(temporary);
        stream.alloc::<i32>(2).map(|buffer| input = Some(buffer))
    })?;
    let mut input = input.ok_or("no input")?;
    stream.upload_into(&[8, 9], &mut input, 0)?;
    stream.replay(&graph)?;
    assert_eq!([stream.download(&y)?, stream.download(&input)?], [[1, 2], [8, 9]]);
    Ok(())
}
