//! Collectives: one rank on the stand-in, and two processes that share one real GPU.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use gral::collective::{Communicator, Operation, UniqueId};
use gral::{Device, ErrorKind, InPlace, Reduce, Result};
use gral_testing::{Need, Outcome, Test};

static NCCL: Need = Need::new("nccl", || {
    Device::open("cuda")?;
    Ok(gral_nccl::Library::Nccl.version().map(drop)?)
});

/// Generous, since joining is slow on a GPU that other processes keep busy.
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn tests() -> Vec<Test> {
    // NCCL takes two processes with different host ids for two machines, and so lets them use one GPU.
    let two_hosts = Test::of(two_ranks_work_until_one_dies).needs(&NCCL).isolated(|child| {
        for transport in ["NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE"] {
            child.env(transport, "1");
        }
        child.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_HOSTID", "0");
        Ok(())
    });
    vec![
        Test::of(the_cpu_has_none),
        gral_cuda_standin::test(what_does_not_fit_is_refused),
        gral_cuda_standin::test(a_missing_peer_is_a_timeout),
        gral_cuda_standin::test(work_that_hangs_is_aborted_and_the_wait_says_so),
        two_hosts,
    ]
}

fn the_cpu_has_none() -> Outcome {
    let (cpu, id) = (Device::open("cpu")?, UniqueId::from_bytes([0; UniqueId::BYTES]));
    assert_eq!(UniqueId::new(&cpu).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(Communicator::new(&cpu, &id, 0, 1, TIMEOUT).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

fn what_does_not_fit_is_refused() -> Outcome {
    let device = Device::open("cuda:0")?;
    let (stream, other) = (device.stream()?, Device::open("cuda:1")?.stream()?);
    let communicator = Communicator::new(&device, &UniqueId::new(&device)?, 0, 1, TIMEOUT)?;
    let (x, mut y) = (stream.upload(&[1, 2i32])?, stream.zeros::<i32>(2)?);
    let refused = |outcome: Result<()>| assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidArgument);
    refused(communicator.all_gather(&stream, &x, &mut stream.zeros::<i32>(3)?));
    refused(communicator.all_gather(&stream, &x, &mut stream.zeros::<u32>(2)?));
    refused(communicator.all_gather(&stream, &x, &mut other.zeros::<i32>(2)?));
    refused(communicator.all_gather(&other, &x, &mut y));
    refused(communicator.all_reduce(&stream, Reduce::Mean, &x, &mut y));
    refused(communicator.send(&stream, 1, &x));
    refused(stream.capture(|stream| communicator.broadcast(stream, 0, &mut y)).map(drop));

    // Another stream waits for a collective as it does for any op.
    communicator.all_reduce(&stream, Reduce::Sum, &x, &mut y)?;
    assert_eq!(device.stream()?.download(&y)?, [1, 2]);
    Ok(())
}

fn a_missing_peer_is_a_timeout() -> Outcome {
    let device = Device::open("cuda:0")?;
    let error = Communicator::new(&device, &UniqueId::new(&device)?, 0, 2, Duration::from_millis(20)).unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.to_string().contains("rank 0 of 2"), "{error}");
    Ok(())
}

fn work_that_hangs_is_aborted_and_the_wait_says_so() -> Outcome {
    let device = Device::open("cuda:0")?;
    let communicator = Communicator::new(&device, &UniqueId::new(&device)?, 0, 4, Duration::from_millis(20))?;
    let stream = device.stream()?;
    let mut values = stream.zeros::<f32>(4)?;
    communicator.all_reduce(&stream, Reduce::Sum, InPlace, &mut values)?;
    assert_eq!(stream.download(&values).unwrap_err().kind(), ErrorKind::Timeout);
    stream.synchronize()?;
    assert_eq!(communicator.broadcast(&stream, 0, &mut values).unwrap_err().kind(), ErrorKind::Timeout);
    // That call has reported its own failure.
    stream.synchronize()?;
    Ok(())
}

/// Rank 0 starts this test again as rank 1, and gives it the id on its standard input.
fn two_ranks_work_until_one_dies() -> Outcome {
    let device = Device::open("cuda:0")?;
    if std::env::var("NCCL_HOSTID")? == "1" {
        let mut id = [0; UniqueId::BYTES];
        std::io::stdin().read_exact(&mut id)?;
        let communicator = Communicator::new(&device, &UniqueId::from_bytes(id), 1, 2, TIMEOUT)?;
        run_every_collective(&device, &communicator)?;
        std::process::exit(0);
    }
    let id = UniqueId::new(&device)?;
    let mut peer = Command::new(std::env::current_exe()?).env("NCCL_HOSTID", "1").stdin(Stdio::piped()).spawn()?;
    peer.stdin.take().ok_or("no pipe")?.write_all(&id.to_bytes())?;
    let communicator = Communicator::new(&device, &id, 0, 2, TIMEOUT)?;
    run_every_collective(&device, &communicator)?;
    assert!(peer.wait()?.success());

    let stream = device.stream()?;
    let mut values = stream.zeros::<f32>(4)?;
    let outcome =
        communicator.all_reduce(&stream, Reduce::Sum, InPlace, &mut values).and_then(|()| stream.synchronize());
    assert!(matches!(outcome.unwrap_err().kind(), ErrorKind::Timeout | ErrorKind::Backend));
    assert!(communicator.broadcast(&stream, 0, &mut values).is_err());
    assert_eq!(stream.download(&stream.upload(&[5u8])?)?, [5]);
    Ok(())
}

fn run_every_collective(device: &Device, communicator: &Communicator) -> Result<()> {
    let (stream, rank) = (device.stream()?, communicator.rank());
    let inputs = [[1f32, 2.0, 3.0, 4.0], [10.0, 20.0, 30.0, 40.0]];
    let (x, mut y) = (stream.upload(&inputs[rank])?, stream.zeros::<f32>(4)?);
    let (mut half, mut double) = (stream.zeros::<f32>(2)?, stream.zeros::<f32>(8)?);

    communicator.all_reduce(&stream, Reduce::Mean, x.view([2, 2])?.t(), &mut y)?;
    assert_eq!(stream.download(&y)?, [5.5, 16.5, 11.0, 22.0]);
    communicator.all_gather(&stream, &x, &mut double)?;
    assert_eq!(stream.download(&double)?, inputs.as_flattened());
    communicator.reduce_scatter(&stream, Reduce::Sum, &x, &mut half)?;
    assert_eq!(stream.download(&half)?, [[11.0, 22.0], [33.0, 44.0]][rank]);
    communicator.broadcast(&stream, 1, &mut half)?;
    assert_eq!(stream.download(&half)?, [33.0, 44.0]);
    let exchange = [Operation::send(1 - rank, &x), Operation::receive(1 - rank, y.view_mut([2, 2])?.t())];
    communicator.group(&stream, exchange)?;
    assert_eq!(stream.download(&y)?, [0, 2, 1, 3].map(|at| inputs[1 - rank][at]));
    Ok(())
}
