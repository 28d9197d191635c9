//! Memory, streams, kernels and DLPack, used as the manual describes them.

use gral::backend::RawArgument;
use gral::dlpack::Tensor;
use gral::kernel::{Kernel, Launch};
use gral::{Arena, Binary, Device, ErrorKind, InPlace, Result, arguments, profile};
use gral_testing::{Test, tests};

pub fn tests() -> Vec<Test> {
    tests![two_streams_share_each_kind_of_memory, a_custom_kernel_is_captured_and_profiled]
}

fn two_streams_share_each_kind_of_memory() -> Result<()> {
    let device = Device::best()?;
    let (first, second) = (device.stream()?, gral::run_on(&device, || Device::current()?.stream())?);
    let (arena, mut pinned) = (Arena::new(&device, 1024)?, device.pinned::<i32>(2)?);
    let (mut x, mut y) = (arena.alloc::<i32>(&first, 2)?, device.unpooled::<i32>(2)?);
    pinned.host_mut()?.copy_from_slice(&[3, 4]);

    let start = first.record()?;
    first.upload_async(&pinned, 0, &mut x)?;
    second.transfer(&x, &mut y)?;
    second.binary(Binary::Mul, InPlace, &x, &mut y)?;
    first.wait(&second.record()?)?;
    first.download_async(&y, &mut pinned, 0)?;
    first.record()?.elapsed_since(&start)?;
    assert_eq!(*pinned.host()?, [9, 16]);

    assert_eq!(arena.reset().map_err(|error| error.kind()), Err(ErrorKind::Busy));
    drop(x);
    arena.reset()?;

    // SAFETY: the pointer is fresh from `export`, and nothing else uses the memory.
    let imported = unsafe { Tensor::import(&second, Tensor::new(y, [1, 2])?.export(None)?) }?;
    assert_eq!(second.download_view::<i32>(imported.view())?, [9, 16]);
    Ok(())
}

fn a_custom_kernel_is_captured_and_profiled() -> Result<()> {
    let device = Device::open("cpu")?;
    let kernel = Kernel::host(&device, "bump", |_, arguments| {
        let &[RawArgument::Buffer(Some(x)), RawArgument::Word(step)] = arguments else { panic!("wrong arguments") };
        // SAFETY: the launch gives one word, which is this call's alone.
        unsafe { *(x.address() as *mut u32) += step };
    })?;
    let (stream, launch) = (device.stream()?, Launch::covering(1, &kernel));
    let mut x = stream.zeros::<u32>(1)?;
    // SAFETY: the arguments are those that the kernel reads.
    let graph = stream.capture(|stream| unsafe { stream.launch(&kernel, launch, &arguments![&mut x, 21u32]) })?;
    profile::start();
    (0..2).try_for_each(|_| stream.replay(&graph))?;
    assert_eq!(stream.download(&x)?, [42]);
    profile::stop();
    assert!(profile::summary().to_string().contains("bump"));
    Ok(())
}
