//! A driver or a library that is absent or fails.

use gral::{Conv, Device, ErrorKind, Gemm, InPlace, Result, Unary};
use gral_cuda::sys::CUresult;
use gral_cuda_standin::Control;
use gral_testing::{Outcome, Test};

pub fn tests() -> Vec<Test> {
    let hiding = |test: Test, variables: &'static [&str]| {
        test.isolated(move |child| {
            gral_cuda_standin::install(child)?;
            variables.iter().for_each(|variable| _ = child.env(variable, "none"));
            Ok(())
        })
    };
    let best = |name: &str, (variable, value): (&'static str, &'static str), id: &'static str| {
        Test::new(format!("faults::{name}"), move || best_is(id)).isolated(move |child| {
            gral_cuda_standin::install(child)?;
            ["GRAL_LIBAMDHIP64", "GRAL_LIBOPENCL", "GRAL_LIBNVIDIA_OPENCL"]
                .iter()
                .for_each(|it| _ = child.env(it, "none"));
            child.env(variable, value).command().env_remove("GRAL_DEVICE");
            Ok(())
        })
    };
    vec![
        best("the_best_device_is_a_gpu", ("STANDIN_MAJOR", "8"), "cuda:0"),
        best("the_best_device_is_not_too_old", ("STANDIN_MAJOR", "6"), "cpu"),
        hiding(Test::of(without_a_driver_the_cpu_works), &["GRAL_LIBCUDA"]),
        hiding(Test::of(without_the_libraries_ops_are_still_queued), &["GRAL_LIBCUBLAS", "GRAL_LIBCUDNN"]),
        Test::of(an_incomplete_cudnn_is_left_out).isolated(|child| {
            gral_cuda_standin::install(child)?;
            child.env("STANDIN_CUDNN_CUDA", "99000");
            Ok(())
        }),
        gral_cuda_standin::test(any_call_may_fail),
    ]
}

fn best_is(id: &str) -> Outcome {
    assert_eq!((Device::best()?.id(), Device::open("cuda")?.id()), (id, "cuda:0"));
    Ok(())
}

fn without_a_driver_the_cpu_works() -> Outcome {
    let error = Device::open("cuda").unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("GRAL_LIBCUDA"), "{error}");
    let stream = Device::open("cpu")?.stream()?;
    assert_eq!(stream.download(&stream.upload(&[7u8])?)?, [7]);
    Ok(())
}

fn without_the_libraries_ops_are_still_queued() -> Outcome {
    let device = Device::open("cuda:1")?;
    let reasons: Vec<_> = device.libraries().into_iter().filter_map(|library| library.version.err()).collect();
    assert!(reasons.len() == 3 && reasons.iter().all(|reason| reason.to_string().contains("hidden")), "{reasons:?}");
    // The stand-in computes cuBLAS's products, and runs no kernel.
    assert_eq!(use_each_kind_of_resource(&device)?, [0.0; 4]);
    Ok(())
}

fn an_incomplete_cudnn_is_left_out() -> Outcome {
    let device = Device::open("cuda:0")?;
    let reasons: Vec<_> = device.libraries().into_iter().filter_map(|library| library.version.err()).collect();
    assert!(reasons.len() == 1 && reasons[0].to_string().contains("cuDNN is incomplete"), "{reasons:?}");
    assert_eq!(use_each_kind_of_resource(&device)?, [7.0, 10.0, 15.0, 22.0]);
    Ok(())
}

fn any_call_may_fail() -> Outcome {
    let scenario = || use_each_kind_of_resource(&Device::open("cuda:0")?).map(drop);
    assert!(Control::get()?.fail_each_call(CUresult::CUDA_ERROR_UNKNOWN.0, scenario)? > 100);
    assert_eq!(use_each_kind_of_resource(&Device::open("cuda:0")?)?, [7.0, 10.0, 15.0, 22.0]);
    Ok(())
}

/// Returns the product of a matrix with itself.
fn use_each_kind_of_resource(device: &Device) -> Result<Vec<f32>> {
    let (first, second) = (device.stream()?, device.stream()?);
    let (a, mut c, mut y) = (first.upload(&[1f32, 2.0, 3.0, 4.0])?, first.zeros::<f32>(4)?, first.alloc::<f32>(1)?);
    let _pinned = device.pinned::<u8>(16)?;
    let graph =
        first.capture(|stream| stream.gemm(a.view([2, 2])?, a.view([2, 2])?, c.view_mut([2, 2])?, Gemm::default()))?;
    first.replay(&graph)?;
    second.conv(a.view([1, 1, 2, 2])?, c.view([1, 1, 2, 2])?, y.view_mut([1; 4])?, Conv::default().relu(true))?;
    second.unary(Unary::Neg, InPlace, &mut y)?;
    second.download(&c)
}
