//! What the conformance suite cannot say of the training ops: misuse of `InPlace`, and backends too old for them.

use gral::ErrorKind::{InvalidArgument, OutOfRange, Unsupported};
use gral::{CrossEntropy, Device, InPlace, Norm, Reduce, Softmax, Stream, bf16, f16};
use gral_testing::{Outcome, Test, tests};

use crate::support::refused;
use crate::support::threaded::{Pace, Threaded};

pub fn tests() -> Vec<Test> {
    tests![version_1_gets_mixed_types_in_f32, cross_entropy_names_mistakes]
}

fn mixed_results(stream: &Stream) -> Outcome<(Vec<f32>, Vec<f16>, Vec<bf16>)> {
    let x = stream.upload(&[256.0, 1.0, -3.5, 0.25, 2.0, 1.5].map(bf16::from_f32))?;
    let (x, weight) = (x.view([2, 3])?, stream.upload(&[1.001f32, -2.0, 0.5])?);
    let (mut sums, mut powers, mut y) = (stream.alloc(2)?, stream.alloc(6)?, stream.upload(&[bf16::ONE; 6])?);
    stream.reduce(Reduce::Sum, x, [1], &mut sums)?;
    stream.softmax(x, 1, powers.view_mut([2, 3])?, Softmax::default())?;
    stream.layer_norm(x, &weight, y.view_mut([2, 3])?, Norm::new(1e-5).add_before(InPlace))?;
    Ok((stream.download(&sums)?, stream.download(&powers)?, stream.download(&y)?))
}

fn version_1_gets_mixed_types_in_f32() -> Outcome {
    let stream = Device::from_backend(&Threaded::new(Pace::Lazy).of_version_1(), 0)?.stream()?;
    let results = mixed_results(&stream)?;
    // bf16 cannot hold the first.
    assert_eq!(results.0, [253.5, 3.75]);
    assert_eq!(results, mixed_results(&Device::open("cpu")?.stream()?)?);

    let mut y = stream.zeros::<f32>(2)?;
    refused(stream.softmax_backward(InPlace, InPlace, 0, &mut y, Softmax::default()), Unsupported, "version 2");
    Ok(())
}

fn cross_entropy_names_mistakes() -> Outcome {
    let stream = Device::open("cpu")?.stream()?;
    let (logits, targets, mut loss) = (stream.zeros::<f32>(4)?, stream.upload(&[2, 1])?, stream.alloc::<f32>(2)?);
    refused(stream.cross_entropy(InPlace, &targets, &mut loss, CrossEntropy::default()), InvalidArgument, "gradient");
    stream.cross_entropy(logits.view([2, 2])?, &targets, &mut loss, CrossEntropy::default())?;
    refused(stream.synchronize(), OutOfRange, "cross_entropy");
    assert_eq!(stream.download(&loss)?, [0.0, std::f32::consts::LN_2]);
    Ok(())
}
