use gral_hip::{Buffer, Float, FloatType, Graph, MemoryKind};
use gral_miopen::{Convolution, ErrorKind, Handle, Layout, Pass, sys};
use gral_testing::{Outcome, Test, tests};
use half::f16;

use crate::log::Log;
use crate::{handle, zeros};

pub fn tests() -> Vec<Test> {
    tests![
        each_pass_gets_its_tensors,
        a_transposed_convolution,
        find_has_memory_of_its_own,
        a_borrowed_handle,
        the_naive_kernel_can_be_refused
    ]
}

const X: [usize; 4] = [2, 6, 9, 10];
const W: [usize; 4] = [4, 3, 3, 2];

fn grouped(pass: Pass, float: FloatType, layout: Layout) -> Convolution {
    Convolution::new(pass, float, layout, X, W).pads([1, 0]).strides([2, 3]).dilations([2, 1])
}

/// x, w and y.
fn tensors<T: Float>(handle: &Handle, shapes: [[usize; 4]; 3]) -> Outcome<[Buffer<T>; 3]> {
    let [x, w, y] = shapes.map(|shape| zeros(handle, shape.iter().product()));
    Ok([x?, w?, y?])
}

fn run<T: Float>(
    handle: &mut Handle,
    it: &Convolution,
    inputs: [&Buffer<T>; 2],
    result: &mut Buffer<T>,
) -> Outcome<Log> {
    Log::of(|| {
        let plan = handle.plan(it)?;
        let mut workspace = Buffer::new(handle.stream().context(), MemoryKind::Device, plan.workspace_bytes())?;
        let short = handle.execute(&plan, inputs[0].slice(1..)?, inputs[1], &mut *result, &mut workspace);
        assert_eq!(short.unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(handle.execute(&plan, inputs[0], inputs[1], result, &mut workspace)?)
    })
}

fn each_pass_gets_its_tensors() -> Outcome {
    let mut handle = handle()?;
    let describe = |pass| grouped(pass, FloatType::F16, Layout::Nhwc);
    let [mut x, mut w, mut y] = tensors::<f16>(&handle, [X, W, describe(Pass::Forward).y_shape_by_miopen()?])?;

    let log = run(&mut handle, &describe(Pass::Forward), [&x, &w], &mut y)?;
    log.call("miopenConvolutionForwardImmediate").points(&[("x", &x), ("w", &w), ("y", &y)]);
    run(&mut handle, &describe(Pass::BackwardData), [&w, &y], &mut x)?;
    let log = run(&mut handle, &describe(Pass::BackwardFilter), [&x, &y], &mut w)?;
    // MIOpen does not log the backward passes' pointers. Its kernel of each pass takes x, w and y, in that order.
    let launches = std::fs::read_to_string(crate::CALLS)?;
    let pointers = format!("pointers {:x?}", [&x, &w, &y].map(Buffer::address));
    assert_eq!(launches.matches(&pointers).count(), 3, "{pointers} in {launches}");

    let (init, groups) = (log.call("miopenInitConvolutionDescriptor"), log.call("miopenSetConvolutionGroupCount"));
    init.has(&[("pad_h", "1"), ("pad_w", "0"), ("stride_h", "2"), ("stride_w", "3"), ("dilation_h", "2")]);
    assert!(init.position < groups.has(&[("groupCount", "2")]).position, "the first resets the groups");
    log.call("miopenSetNdTensorDescriptorWithLayout").has(&[("tensorLayout", "1")]);
    assert_attributes(&log, "1");
    Ok(())
}

#[track_caller]
fn the_naive_kernel_can_be_refused() -> Outcome {
    let mut handle = handle()?;
    for pass in [Pass::Forward, Pass::BackwardData, Pass::BackwardFilter] {
        let channels_last = grouped(pass, FloatType::F16, Layout::Nhwc);
        handle.plan(&channels_last)?;
        assert_eq!(handle.plan(&channels_last.naive(false)).unwrap_err().kind(), ErrorKind::Unsupported, "{pass:?}");
    }
    handle.plan(&Convolution::new(Pass::Forward, FloatType::F32, Layout::Nchw, X, [4, 6, 1, 1]).naive(false))?;
    Ok(())
}

fn assert_attributes(log: &Log, deterministic: &str) {
    use sys::miopenConvolutionAttrib_t as Attribute;
    let calls = log.calls("miopenSetConvolutionAttribute");
    calls[0].has(&[("attr", &Attribute::MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL.0.to_string()), ("value", "0")]);
    calls[1]
        .has(&[("attr", &Attribute::MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC.0.to_string()), ("value", deterministic)]);
}

fn a_transposed_convolution() -> Outcome {
    let (mut handle, w) = (handle()?, [6, 2, 3, 2]);
    let plain = Convolution::new(Pass::Forward, FloatType::F32, Layout::Nchw, X, w);
    let transposed = plain.pads([1, 0]).strides([2, 3]).transposed(2, [1, 2]);
    assert_eq!((transposed.y_shape()?, transposed.y_shape_by_miopen()?), ([2, 4, 18, 31], [2, 4, 18, 31]));
    let [x, w, mut y] = tensors::<f32>(&handle, [X, w, transposed.y_shape()?])?;
    run(&mut handle, &transposed, [&x, &w], &mut y)?.call("miopenConvolutionForwardImmediate").points(&[("y", &y)]);
    Ok(())
}

/// Find overwrites its output and waits, so it could not run on the caller's memory. In a capture it could not make its
/// handle, and a search goes by the heuristics.
fn find_has_memory_of_its_own() -> Outcome {
    let mut handle = handle()?;
    let stream = handle.stream().clone();
    for pass in [Pass::Forward, Pass::BackwardData, Pass::BackwardFilter] {
        let pointwise = Convolution::new(pass, FloatType::F32, Layout::Nchw, X, [4, 6, 1, 1]).any_algorithm(true);
        let log = Log::of(|| {
            assert!(!handle.find(&pointwise)?.is_empty());
            let search = || {
                assert!(handle.find(&pointwise).unwrap_err().to_string().contains("during a capture"));
                handle.search(&pointwise).map(drop)
            };
            // SAFETY: only this thread has the stream, and the graph is never launched.
            Ok(unsafe { Graph::capture(&stream, search) }.map(drop)?)
        })?;
        assert_attributes(&log, "0");
    }
    Ok(())
}

fn a_borrowed_handle() -> Outcome {
    let (owner, other) = (handle()?, handle()?);
    // SAFETY: the owner outlives the borrower.
    let mut borrowed = unsafe { Handle::from_raw(other.stream(), owner.as_raw()) };
    let convolution = grouped(Pass::Forward, FloatType::F16, Layout::Nhwc);
    let [x, w, mut y] = tensors::<f16>(&owner, [X, W, convolution.y_shape()?])?;
    run(&mut borrowed, &convolution, [&x, &w], &mut y)?;
    drop(borrowed);
    let mut stream = std::ptr::null_mut();
    // SAFETY: the handle is alive, and the call only stores a stream.
    let _ = unsafe { sys::miopenGetStream(owner.as_raw(), &mut stream) }?;
    assert_eq!(stream.cast(), owner.stream().as_raw());
    Ok(())
}
