//! What the front decides about an op's numbers, so that no backend can differ.

use gral::ErrorKind::InvalidArgument;
use gral::{Activation, Binary, Compare, DType, Device, Gemm, GemmActivation, InPlace, UntypedBuffer, bf16, f8e4m3};
use gral_testing::{Outcome, Test, tests};

use crate::support::threaded::{Pace, Threaded};
use crate::support::{Case, Target, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![
        with_alpha_0_the_inputs_are_not_read,
        a_ceiling_is_0_or_more,
        a_filled_tensor_equals_its_number,
        a_number_beside_integers_is_one_that_fits,
    ]
}

pub fn tests() -> Vec<Test> {
    tests![version_1_gets_a_products_epilogue_as_plain_ops]
}

fn version_1_gets_a_products_epilogue_as_plain_ops() -> Outcome {
    let stream = Device::from_backend(&Threaded::new(Pace::Eager).of_version_1(), 0)?.stream()?;
    let halves = |values: [f32; 4]| stream.upload(&values.map(bf16::from_f32));
    let (a, b, mut c) = (halves([2048.0, 1.0, -1.0, 3.0])?, halves([1.0, 1.0, 1.0, 3.0])?, halves([1.0; 4])?);
    // The first row's sums, 2,049 and 2,051, do not fit bf16.
    let bias = stream.upload(&[-2048f32, -2048.0])?;
    let options = Gemm::default().beta(2.0).bias(&bias).activation(GemmActivation::Relu);
    stream.gemm(a.view([2, 2])?, b.view([2, 2])?, c.view_mut([2, 2])?, options)?;
    assert_eq!(stream.download(&c)?, [3.0, 5.0, 0.0, 0.0].map(bf16::from_f32));

    let (x, mut y) = (stream.upload(&[1f32, 100.0])?, stream.zeros::<f32>(2)?);
    stream.gemm(a.view([2, 2])?, &x, &mut y, Gemm::default().bias(&bias).activation(GemmActivation::Silu))?;
    assert_eq!(stream.download(&y)?, [100.0, 0.0]);

    let (w, mut z) = (stream.upload(&[1.0, 2.0, 3.0, 4.0].map(f8e4m3::from_f32))?, stream.zeros::<f32>(4)?);
    let options = Gemm::default().alpha(-1.0).scales(&x, bias.view_at(0, [1])?);
    stream.gemm(w.view([2, 2])?, w.view([2, 2])?.t(), z.view_mut([2, 2])?, options)?;
    assert_eq!(stream.download(&z)?, [5.0, 11.0, 1100.0, 2500.0].map(|sum| sum * 2048.0));
    Ok(())
}

fn with_alpha_0_the_inputs_are_not_read(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let bad = stream.upload(&[f32::NAN, f32::INFINITY, 1.0, f32::NAN])?;
    let options = |beta| Gemm::default().alpha(0.0).beta(beta);
    let mut c = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    stream.gemm(bad.view([2, 2])?, bad.view([2, 2])?, c.view_mut([2, 2])?, options(2.0))?;
    stream.gemm(bad.view([2, 2])?, bad.view_at(0, [2])?, c.view_at_mut(0, [2])?, options(-1.0))?;
    stream.add_tensor(-0.0, &bad, 0.5, &mut c)?;
    assert_eq!(stream.download(&c)?, [-1.0, -2.0, 3.0, 4.0]);

    stream.fill(f32::NAN, &mut c)?;
    stream.gemm(bad.view([2, 2])?, bad.view_at(0, [2])?, c.view_at_mut(0, [2])?, options(0.0))?;
    stream.add_tensor(0.0, bad.view_at(0, [2])?, 0.0, c.view_at_mut(2, [2])?)?;
    assert_eq!(stream.download(&c)?, [0.0; 4]);
    refused(stream.gemm(bad.view([2, 2])?, &bad, &mut c, options(1.0)), InvalidArgument, "inner lengths");
    Ok(())
}

fn a_ceiling_is_0_or_more(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (x, mut y) = (stream.upload(&[-1.0f32, 2.0])?, stream.zeros::<f32>(2)?);
    for function in [-1.0, f32::NAN, f32::NEG_INFINITY].map(Activation::ClippedRelu) {
        refused(stream.activation(function, &x, &mut y), InvalidArgument, "ceiling");
        refused(stream.activation_backward(function, &x, &x, &x, &mut y), InvalidArgument, "ceiling");
    }
    for (ceiling, clipped) in [(f32::INFINITY, 2.0f32), (-0.0, 0.0)] {
        stream.activation(Activation::ClippedRelu(ceiling), &x, &mut y)?;
        assert_eq!(stream.download(&y)?[1].to_bits(), clipped.to_bits());
    }
    Ok(())
}

fn a_filled_tensor_equals_its_number(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (mut x, mut y) = (UntypedBuffer::from(stream.alloc::<f32>(1)?), stream.alloc::<u8>(4)?);
    let yes = stream.upload(&[1u8])?;
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        for number in [0.1, 2049.0, 1e6, -1e-9] {
            let mut x = x.view_strided_mut(dtype, 0, &[1], &[1])?;
            stream.fill(number, x.reborrow())?;
            stream.compare(Compare::Eq, x.as_view(), number, y.view_at_mut(0, [1])?)?;
            stream.compare(Compare::Lt, number, x.as_view(), y.view_at_mut(1, [1])?)?;
            stream.compare(Compare::Lt, x.as_view(), number, y.view_at_mut(2, [1])?)?;
            stream.select(&yes, number, 0.0, x.reborrow())?;
            stream.compare(Compare::Eq, number, x.as_view(), y.view_at_mut(3, [1])?)?;
            assert_eq!(stream.download(&y)?, [1, 0, 0, 1], "{number} as {dtype}");
        }
    }
    Ok(())
}

fn a_number_beside_integers_is_one_that_fits(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (x, mut y) = (stream.upload(&[44u8])?, stream.zeros::<u8>(1)?);
    for number in [gral::Scalar::Float(44.5), 300.into(), (-212).into()] {
        refused(stream.compare(Compare::Eq, &x, number, &mut y), InvalidArgument, "fits u8");
        refused(stream.binary(Binary::Add, InPlace, number, &mut y), InvalidArgument, "fits u8");
        refused(stream.select(&x, number, 0, &mut y), InvalidArgument, "fits u8");
    }
    Ok(())
}
