//! Convolutions on a real GPU where there is one, and the choice of engines on the stand-in everywhere.

mod parts;

use gral_cuda::{Buffer, Context, Device, FloatType, Graph, MemoryKind, Stream};
use gral_cuda_standin::Control;
use gral_cudnn::{Convolution, ErrorKind, Handle, Layout, Operands, Pass, Plan, Result, sys};
use gral_testing::{Need, Outcome, tests};

static CUDNN: Need = Need::new("cudnn", || Ok(handle().map(drop)?));

fn handle() -> Result<Handle> {
    Handle::new(&Stream::new(&Context::primary(Device::get(0)?)?)?)
}

/// One 3×3 image under one 2×2 filter.
fn small(pass: Pass) -> Convolution {
    Convolution::new(pass, FloatType::F32, Layout::Nchw, [1, 1, 3, 3], [1, 1, 2, 2])
}

const X: &[f32] = &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];
const W: &[f32] = &[1.0, 0.0, 0.0, -2.0];

/// Runs `plan` on two inputs, then a bias and a residual if there are any.
fn run(handle: &mut Handle, plan: &Plan, inputs: &[&[f32]], output_len: usize) -> Result<Vec<f32>> {
    let stream = handle.stream().clone();
    let mut buffers = Vec::new();
    for values in inputs {
        let mut buffer = Buffer::new(stream.context(), MemoryKind::Device, values.len())?;
        stream.upload(&mut buffer, values)?;
        buffers.push(buffer);
    }
    let optional = |index: usize| buffers.get(index).map(Into::into);
    let operands = Operands::new((&buffers[0]).into(), (&buffers[1]).into()).bias(optional(2)).residual(optional(3));
    let mut output = Buffer::new(stream.context(), MemoryKind::Device, output_len)?;
    let mut workspace = Buffer::new(stream.context(), MemoryKind::Device, plan.workspace_bytes())?;
    handle.execute(plan, operands, &mut output, &mut workspace)?;
    let mut values = vec![0.0; output_len];
    stream.download(&mut values, &output).map(|()| values)
}

fn each_pass_gives_its_tensor() -> Outcome {
    let mut handle = handle()?;
    let dy: &[f32] = &[1.0, 0.0, 0.0, 1.0];
    for (pass, inputs, want) in [
        (Pass::Forward, [X, W], &[-9.0, -10.0, -12.0, -13.0][..]),
        (Pass::BackwardData, [W, dy], &[1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, -2.0]),
        (Pass::BackwardFilter, [X, dy], &[6.0, 8.0, 12.0, 14.0]),
    ] {
        for plan in [handle.plan(&small(pass))?, handle.search(&small(pass))?] {
            assert_eq!(run(&mut handle, &plan, &inputs, want.len())?, want, "{pass:?} by {plan:?}");
        }
    }
    Ok(())
}

fn a_fused_plan_adds_and_keeps_nan() -> Outcome {
    let mut handle = handle()?;
    let fused = small(Pass::Forward).bias(true).residual(true);
    let inputs = [X, W, &[10.0], &[0.5, f32::NAN, 0.0, 4.0]];
    for relu in [false, true] {
        // cuDNN need not have a fused engine that qualifies, but one that it gives must be right.
        match handle.search(&fused.relu(relu)) {
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}"),
            Ok(plan) => {
                let y = run(&mut handle, &plan, &inputs, 4)?;
                assert!(y[1].is_nan() && [y[0], y[2], y[3]] == [1.5, if relu { 0.0 } else { -2.0 }, 1.0], "{y:?}");
            }
        }
    }
    Ok(())
}

fn a_search_works_during_a_capture() -> Outcome {
    let mut handle = handle()?;
    let (stream, mut plan) = (handle.stream().clone(), None);
    // SAFETY: the stream is this test's own.
    unsafe { Graph::capture(&stream, || handle.search(&small(Pass::Forward)).map(|found| plan = Some(found))) }?;
    assert_eq!(run(&mut handle, &plan.ok_or("no plan")?, &[X, W], 4)?, [-9.0, -10.0, -12.0, -13.0]);
    Ok(())
}

fn only_what_is_allowed_is_chosen() -> Outcome {
    let mut handle = handle()?;
    let plain = small(Pass::Forward);
    for (convolution, engine) in
        [(plain.tf32(true), 0), (plain.any_algorithm(true), 1), (plain, 5), (plain.relu(true), 4)]
    {
        for plan in [handle.plan(&convolution)?, handle.search(&convolution)?] {
            assert!(format!("{plan:?}").contains(&format!("engine: {engine}")), "{plan:?} for {convolution:?}");
        }
    }
    Ok(())
}

fn operands_must_match_the_plan() -> Outcome {
    let mut handle = handle()?;
    let plan = handle.plan(&small(Pass::Forward))?;
    for (inputs, output_len) in [(&[W, X][..], 4), (&[X, W], 3), (&[X, W, &[1.0]], 4)] {
        assert_eq!(run(&mut handle, &plan, inputs, output_len).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    Ok(())
}

fn a_borrowed_handle_keeps_its_stream() -> Outcome {
    let owner = handle()?;
    let mut stream = std::ptr::null_mut();
    // SAFETY: `owner` keeps the handle alive, and does not use it.
    unsafe {
        let mut borrowed = Handle::from_raw(&Stream::new(owner.stream().context())?, owner.as_raw());
        let plan = borrowed.search(&small(Pass::Forward).tf32(true))?;
        assert_ne!(run(&mut borrowed, &plan, &[X, W], 4)?[0], 0.0);
        sys::cudnnGetStream(owner.as_raw(), &mut stream)?;
    }
    assert_eq!(stream.cast(), owner.stream().as_raw());
    Ok(())
}

fn any_call_may_fail() -> Outcome {
    let scenario = || {
        let mut handle = handle()?;
        let plan = handle.search(&small(Pass::Forward).bias(true).relu(true))?;
        run(&mut handle, &plan, &[X, W, &[1.0]], 4).map(|y| assert!(y[0].is_nan()))
    };
    assert!(Control::get()?.fail_each_call(sys::cudnnStatus_t::CUDNN_STATUS_INTERNAL_ERROR.0, scenario)? > 100);
    Ok(())
}

fn main() -> std::process::ExitCode {
    let stand_in = vec![
        gral_cuda_standin::test(only_what_is_allowed_is_chosen),
        gral_cuda_standin::test(operands_must_match_the_plan),
        gral_cuda_standin::test(a_borrowed_handle_keeps_its_stream),
        gral_cuda_standin::test(any_call_may_fail),
    ];
    let real = tests![CUDNN =>
        each_pass_gives_its_tensor,
        a_fused_plan_adds_and_keeps_nan,
        a_search_works_during_a_capture,
        a_borrowed_handle_keeps_its_stream,
    ];
    gral_testing::run([stand_in, parts::tests(), real])
}
