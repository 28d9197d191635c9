//! Products on a real GPU where there is one, and on the stand-in everywhere.

use gral_cublas::{Epilogue, ErrorKind, Gemm, Handle, Layout, LtHandle, Result, sys};
use gral_cuda::{Buffer, Context, Device, Float, Graph, MemoryKind, Stream};
use gral_cuda_standin::Control;
use gral_testing::{Need, Outcome, Test, tests};
use half::{bf16, f16};

static CUBLAS: Need = Need::new("cublas", || Ok(handle().map(drop)?));

fn handle() -> Result<Handle> {
    Handle::new(&Stream::new(&Context::primary(Device::get(0)?)?)?)
}

fn pinned<T: Float>(handle: &Handle, values: impl IntoIterator<Item = T>) -> Result<Buffer<T>> {
    let values: Vec<T> = values.into_iter().collect();
    let mut buffer = Buffer::new(handle.stream().context(), MemoryKind::Pinned, values.len())?;
    buffer.host_mut()?.copy_from_slice(&values);
    Ok(buffer)
}

/// Two products of 2×4 by 4×3, with each matrix laid out as a bit of `code` says, and a gap after each line.
fn check_layouts(handle: &mut Handle, code: usize) -> Result<()> {
    let layout =
        |i: usize| if code >> i & 1 == 1 { Layout::column_major(5) } else { Layout::row_major(5) }.batch_stride(20);
    let at = |i: usize, batch: usize, row: usize, col: usize| {
        20 * batch + if code >> i & 1 == 1 { 5 * col + row } else { 5 * row + col }
    };
    let [a, b, mut want] = [3, 5, 7].map(|step| (0..40).map(|i| (i * step % 11) as f32).collect::<Vec<_>>());
    let (device_a, device_b, mut c) =
        (pinned(handle, a.clone())?, pinned(handle, b.clone())?, pinned(handle, want.clone())?);
    let gemm = Gemm::new(2, 3, 4).batch(2).layouts(layout(0), layout(1), layout(2)).alpha(2.0).beta(-1.0);
    handle.gemm(&gemm, &device_a, &device_b, &mut c)?;
    for (batch, row, col) in (0..12).map(|i| (i / 6, i / 3 % 2, i % 3)) {
        let sum: f32 = (0..4).map(|k| a[at(0, batch, row, k)] * b[at(1, batch, k, col)]).sum();
        want[at(2, batch, row, col)] = 2.0 * sum - want[at(2, batch, row, col)];
    }
    assert_eq!(c.host()?, want, "layouts {code:03b}");
    Ok(())
}

fn every_layout_gives_the_same_product() -> Result<()> {
    let mut handle = handle()?;
    (0..8).try_for_each(|code| check_layouts(&mut handle, code))
}

fn a_borrowed_handle_keeps_its_stream_and_modes() -> Outcome {
    let owner = handle()?;
    let (raw, device_mode) = (owner.as_raw(), sys::cublasPointerMode_t::CUBLAS_POINTER_MODE_DEVICE);
    let (mut stream, mut mode) = (std::ptr::null_mut(), sys::cublasPointerMode_t::CUBLAS_POINTER_MODE_HOST);
    // SAFETY: `owner` keeps the handle alive, and does not use it.
    unsafe {
        sys::cublasSetPointerMode_v2(raw, device_mode)?;
        check_layouts(&mut Handle::from_raw(&Stream::new(owner.stream().context())?, raw), 0)?;
        sys::cublasGetStream_v2(raw, &mut stream)?;
        sys::cublasGetPointerMode_v2(raw, &mut mode)?;
    }
    assert_eq!((stream.cast(), mode), (owner.stream().as_raw(), device_mode));
    Ok(())
}

fn the_first_use_may_be_inside_a_capture() -> Outcome {
    let other = handle()?;
    let (stream, mut handle) = (Stream::new(other.stream().context())?, None);
    let (a, mut c) = (pinned(&other, [1f32, 2.0, 3.0, 4.0])?, pinned(&other, [0f32; 4])?);
    // SAFETY: the stream is this test's own, and the buffers outlive the wait.
    unsafe {
        let body = || handle.insert(Handle::new(&stream)?).gemm(&Gemm::new(2, 2, 2), &a, &a, &mut c);
        Graph::capture(&stream, body)?.launch(&stream)?;
    }
    stream.synchronize()?;
    assert_eq!(c.host()?, [7.0, 10.0, 15.0, 22.0]);
    Ok(())
}

fn sums_keep_full_precision_unless_tf32_is_asked_for() -> Outcome {
    let mut handle = handle()?;
    // TF32 would round this to 1.
    let value = 1.0 + 2f32.powi(-12);
    let (a, ones, mut c) =
        (pinned(&handle, [value; 4096])?, pinned(&handle, [1f32; 4096])?, pinned(&handle, [0f32; 4096])?);
    handle.gemm(&Gemm::new(64, 64, 64), &a, &ones, &mut c)?;
    assert_eq!(c.host()?, [64.0 * value; 4096]);

    // A sum in 16 bits would stop growing at 2048, or at 256.
    let (ones, mut c) = (pinned(&handle, [f16::ONE; 6000])?, pinned(&handle, [f16::NAN])?);
    handle.gemm(&Gemm::new(1, 1, 6000), &ones, &ones, &mut c)?;
    assert_eq!(c.host()?, [f16::from_f32(6000.0)]);
    let (ones, mut c) = (pinned(&handle, [bf16::ONE; 6001])?, pinned(&handle, [f32::NAN])?);
    handle.gemm(&Gemm::new(1, 1, 6001), &ones, &ones, &mut c)?;
    assert_eq!(c.host()?, [6001.0]);
    Ok(())
}

/// A product of 2×8 by 8×4, with a and b laid out as a bit of `code` says, and a bias.
fn check_bias(handle: &Handle, code: usize) -> Result<()> {
    let layout = |i: usize| if code >> i & 1 == 1 { Layout::column_major(8) } else { Layout::row_major(8) };
    let at = |i: usize, row: usize, col: usize| if code >> i & 1 == 1 { 8 * col + row } else { 8 * row + col };
    let [a, b] = [3, 5].map(|step| (0..64).map(|i| (i * step % 11) as f32).collect::<Vec<_>>());
    let (device_a, device_b, mut c) =
        (pinned(handle, a.clone())?, pinned(handle, b.clone())?, pinned(handle, [1f32; 8])?);
    let (bias, mut lt) = (pinned(handle, [0f32, 1000.0, 2000.0, 3000.0])?, LtHandle::new(handle.stream())?);
    let gemm = Gemm::new(2, 4, 8).layouts(layout(0), layout(1), Layout::row_major(4)).alpha(2.0).beta(-1.0);
    let short = lt.gemm(&gemm, &device_a, &device_b, &mut c, Epilogue::default().bias(Some(bias.slice(..3)?)));
    assert_eq!(short.unwrap_err().kind(), ErrorKind::InvalidArgument);
    lt.gemm(&gemm, &device_a, &device_b, &mut c, Epilogue::default().bias(Some(bias.slice(..)?)))?;
    let sum = |row, col| (0..8).map(|k| a[at(0, row, k)] * b[at(1, k, col)]).sum::<f32>();
    let want: Vec<_> = (0..8).map(|i| 2.0 * sum(i / 4, i % 4) - 1.0 + 1000.0 * (i % 4) as f32).collect();
    assert_eq!(c.host()?, want, "layouts {code:02b}");
    Ok(())
}

fn a_bias_goes_along_each_row() -> Result<()> {
    let handle = handle()?;
    (0..4).try_for_each(|code| check_bias(&handle, code))
}

fn fp8_takes_each_side_times_its_scale() -> Outcome {
    let handle = handle()?;
    // These bytes are 1 and 2.
    let mut bytes = Buffer::<u8>::new(handle.stream().context(), MemoryKind::Pinned, 1024)?;
    bytes.host_mut()?.copy_from_slice(&[[0x38; 512], [0x40; 512]].concat());
    let (of_a, of_b, mut c) =
        (pinned(&handle, [0.5f32])?, pinned(&handle, [3f32])?, pinned(&handle, [bf16::NAN; 256])?);
    let gemm = Gemm::new(16, 16, 32).layouts(Layout::row_major(32), Layout::column_major(32), Layout::row_major(16));
    let (inputs, scales) = ([bytes.slice(..512)?, bytes.slice(512..)?], [of_a.slice(..)?, of_b.slice(..)?]);
    let queued = LtHandle::new(handle.stream())?.gemm_fp8(&gemm, inputs, scales, &mut c, Epilogue::default());
    if Device::get(0)?.compute_capability()? < (8, 9) {
        assert_eq!(queued.unwrap_err().kind(), ErrorKind::Unsupported);
    } else {
        queued?;
        assert_eq!(c.host()?, [bf16::from_f32(96.0); 256]);
    }
    Ok(())
}

fn any_call_may_fail() -> Outcome {
    let status = sys::cublasStatus_t::CUBLAS_STATUS_INTERNAL_ERROR.0;
    assert!(Control::get()?.fail_each_call(status, || check_layouts(&mut handle()?, 0))? > 15);
    assert!(Control::get()?.fail_each_call(status, || check_bias(&handle()?, 2))? > 30);
    Ok(())
}

fn a_hidden_library_is_unavailable() -> Result<()> {
    let stream = Stream::new(&Context::primary(Device::get(0)?)?)?;
    for error in [Handle::new(&stream).unwrap_err(), LtHandle::new(&stream).unwrap_err()] {
        assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("GRAL_LIBCUBLAS"), "{error}");
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    let stand_in = vec![
        gral_cuda_standin::test(every_layout_gives_the_same_product),
        gral_cuda_standin::test(a_borrowed_handle_keeps_its_stream_and_modes),
        gral_cuda_standin::test(a_bias_goes_along_each_row),
        gral_cuda_standin::test(any_call_may_fail),
        Test::of(a_hidden_library_is_unavailable).isolated(|child| {
            gral_cuda_standin::install(child)?;
            child.env("GRAL_LIBCUBLAS", "none");
            Ok(())
        }),
    ];
    let real = tests![CUBLAS =>
        every_layout_gives_the_same_product,
        a_borrowed_handle_keeps_its_stream_and_modes,
        sums_keep_full_precision_unless_tf32_is_asked_for,
        a_bias_goes_along_each_row,
        fp8_takes_each_side_times_its_scale,
    ];
    // Dropping a handle waits for the whole device, which would break this capture from another test's thread.
    let alone = Test::of(the_first_use_may_be_inside_a_capture).needs(&CUBLAS).isolated(|_| Ok(()));
    gral_testing::run([stand_in, real, vec![alone]])
}
