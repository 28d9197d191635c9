//! rocBLAS's and MIOpen's handles around graphs. The stand-in ends the process if one is made during a capture.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use gral::{Buffer, Conv, Device, Gemm, QuantFormat, QuantMatmul, Stream};
use gral_hip_standin::harness::{self, STAND_IN};
use gral_testing::{Outcome, Test, tests};

const LOG: &str = "calls";

pub fn tests() -> Vec<Test> {
    let all = tests![
        a_captured_quantized_product_reaches_rocblas,
        a_captured_convolution_is_searched_beforehand,
        a_handle_waits_for_another_threads_capture,
        a_handle_is_refused_inside_a_capture,
        graphs_that_share_a_handle_take_turns,
    ];
    let on_libraries = |test: Test| {
        test.needs(&STAND_IN).isolated(|child| {
            let folder = child.folder().to_owned();
            harness::use_stand_in_libraries(child.env("GRAL_STANDIN_LOG", LOG).command(), &folder)
        })
    };
    all.into_iter().map(on_libraries).collect()
}

fn calls(name: &str) -> Outcome<usize> {
    Ok(fs::read_to_string(LOG)?.lines().filter(|line| *line == name).count())
}

/// Squares a matrix of 2 by 2.
fn square(stream: &Stream, a: &Buffer<f32>, c: &mut Buffer<f32>) -> gral::Result<()> {
    stream.gemm(a.view([2, 2])?, a.view([2, 2])?, c.view_mut([2, 2])?, Gemm::default())
}

fn a_captured_quantized_product_reaches_rocblas() -> Outcome {
    let stream = Device::open("rocm:0")?.stream()?;
    // Each block is a scale of 1 and 32 ones.
    let block = [&[0x00, 0x3C][..], &[1; 32]].concat();
    let w = stream.upload_matrix(QuantFormat::Q8_0, [64, 64], &block.repeat(64 * 2))?;
    let (x, mut y) = (stream.upload(&[0.5f32; 32 * 64])?, stream.zeros::<f32>(32 * 64)?);
    let options = || QuantMatmul::default().precise(true);
    let graph =
        stream.capture(|stream| stream.quant_matmul(x.view([32, 64])?, &w, y.view_mut([32, 64])?, options()))?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&y)?, [32.0; 32 * 64]);
    assert_eq!(calls("rocblas_gemm_strided_batched_ex")?, 1);
    Ok(())
}

fn a_captured_convolution_is_searched_beforehand() -> Outcome {
    let stream = Device::open("rocm:0")?.stream()?;
    let (x, w, mut y) = (stream.upload(&[1f32; 2 * 512])?, stream.upload(&[2f32; 576])?, stream.zeros::<f32>(288)?);
    // The first image has gaps, and so is staged. Its convolution has one filter fewer, to be another to search.
    let images = [x.view([1, 8, 8, 16])?.narrow(3, 0, 8)?, x.view([2, 8, 8, 8])?.narrow(0, 0, 1)?];
    let graph = stream.capture(|stream| {
        images.into_iter().zip([7, 8]).try_for_each(|(image, filters)| {
            let w = w.view([8, 8, 3, 3])?.narrow(0, 0, filters)?;
            stream.conv(image, w, y.view_mut([1, 8, 6, 6])?.narrow(1, 0, filters)?, Conv::default().search(true))
        })
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&y)?, [144.0; 288]);
    assert_eq!(calls("miopenCreateWithStream")?, 3, "one is the capture's, and each search has its own");
    Ok(())
}

/// Runs `body` while a stream of the other device captures.
fn while_capturing(body: impl FnOnce() -> gral_hip::Result<()>) -> gral_hip::Result<()> {
    let stream = gral_hip::Stream::new(&gral_hip::Context::primary(gral_hip::Device::get(1)?)?)?;
    // SAFETY: nothing else has the stream.
    unsafe { gral_hip::Graph::capture(&stream, body) }.map(drop)
}

fn a_handle_waits_for_another_threads_capture() -> Outcome {
    let stream = Device::open("rocm:0")?.stream()?;
    let (a, mut c) = (stream.upload(&[1f32, 2.0, 3.0, 4.0])?, stream.zeros::<f32>(4)?);
    let (begun, has_begun) = mpsc::channel();
    let capturer = thread::spawn(move || {
        while_capturing(|| {
            begun.send(()).expect("the test waits for this");
            thread::sleep(Duration::from_millis(300));
            Ok(())
        })
    });
    has_begun.recv()?;
    square(&stream, &a, &mut c)?;
    assert_eq!((stream.download(&c)?, calls("rocblas_create_handle")?), (vec![7.0, 10.0, 15.0, 22.0], 1));
    Ok(capturer.join().expect("the capture does not panic")?)
}

fn a_handle_is_refused_inside_a_capture() -> Outcome {
    let stream = gral_hip::Stream::new(&gral_hip::Context::primary(gral_hip::Device::get(0)?)?)?;
    let error = while_capturing(|| gral_miopen::Handle::new(&stream).map(drop)).unwrap_err();
    assert!(error.to_string().contains("cannot be made during a capture"), "{error}");
    Ok(gral_miopen::Handle::new(&stream).map(drop)?)
}

/// The later work is waited for first, so the stand-in runs it first unless something orders the two.
fn graphs_that_share_a_handle_take_turns() -> Outcome {
    let device = Device::open("rocm:0")?;
    let (first, second) = (device.stream()?, device.stream()?);
    let a = first.upload(&[1f32, 2.0, 3.0, 4.0])?;
    let [mut b, mut c, mut d] = [first.zeros::<f32>(4)?, first.zeros(4)?, first.zeros(4)?];
    let graphs = [first.capture(|it| square(it, &a, &mut b))?, second.capture(|it| square(it, &a, &mut c))?];
    first.synchronize()?;
    first.replay(&graphs[0])?;
    second.replay(&graphs[1])?;
    assert_eq!([second.download(&c)?, first.download(&b)?], [[7.0, 10.0, 15.0, 22.0]; 2]);
    assert_eq!(harness::rejections()?, 0);

    // A capture that fails gives up its stream, whose handle must not pass to the next stream of the user's.
    let begun = calls("hipStreamBeginCapture")?;
    for earlier_calls in 0.. {
        harness::fail_after(earlier_calls)?;
        assert!(first.capture(|it| square(it, &a, &mut d)).is_err());
        if calls("hipStreamBeginCapture")? > begun {
            break;
        }
    }
    let third = device.stream()?;
    first.synchronize()?;
    first.replay(&graphs[0])?;
    square(&third, &a, &mut d)?;
    third.synchronize()?;
    assert_eq!(harness::rejections()?, 0);
    Ok(())
}
