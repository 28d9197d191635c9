//! The example plugin in C, built with the headers of contract version 1.

use std::env::consts::DLL_SUFFIX;
use std::path::Path;
use std::process::Command;

use gral::{Binary, Device, ErrorKind, InPlace, Unary};
use gral_testing::{Need, Outcome, Test, tests};

static C_COMPILER: Need = Need::new("cc", || Ok(Command::new("cc").arg("--version").output().map(drop)?));

pub fn tests() -> Vec<Test> {
    tests![C_COMPILER => it_loads_and_computes]
}

fn it_loads_and_computes() -> Outcome {
    let (gral, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("gral"), tempfile::tempdir()?);
    let (headers, library) = (gral.join("tests/contract/1"), folder.path().join(format!("tiny{DLL_SUFFIX}")));
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-I"]).arg(headers).arg(gral.join("examples/plugin/tiny.c"));
    assert!(compiler.arg("-o").arg(&library).status()?.success());
    // SAFETY: the library is a plugin that keeps the contract.
    unsafe { gral::plugin::load_backend(&library, false) }?;

    let device = Device::open("tiny")?;
    assert_eq!((&*device.properties().name, device.properties().memory_bytes), ("Tiny example device", 1 << 30));
    let stream = device.stream()?;
    let (x, mut y) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.zeros::<f32>(4)?);
    let graph = stream.capture(|stream| {
        stream.binary(Binary::Add, InPlace, x.view([2, 2])?.t(), y.view_mut([2, 2])?)?;
        stream.binary(Binary::Mul, InPlace, 2, &mut y)
    })?;
    (0..2).try_for_each(|_| stream.replay(&graph))?;
    assert_eq!(stream.download(&y)?, [6.0, 18.0, 12.0, 24.0]);
    assert_eq!(stream.unary(Unary::Exp, &x, &mut y).map_err(|error| error.kind()), Err(ErrorKind::Unsupported));
    Ok(())
}
