//! The wrapper on the real rocBLAS, which checks each call and logs its arguments. Its kernels are not run.

use std::process::ExitCode;

use gral_hip::{Buffer, Context, Device, Graph, MemoryKind, Stream};
use gral_hip_standin::harness::{self, ROCM_7};
use gral_rocblas::{Epilogue, ErrorKind, Gemm, Handle, Layout, LtHandle, sys};
use gral_testing::{Outcome, Test, tests};
use half::{bf16, f16};

const LOG: &str = "rocblas.log";

fn main() -> ExitCode {
    let logging = &[("ROCBLAS_LAYER", "2"), ("ROCBLAS_LOG_BENCH_PATH", LOG)];
    let lt_logging =
        &[("HIPBLASLT_LOG_MASK", "32"), ("HIPBLASLT_LOG_FILE", LOG), ("GRAL_STANDIN_ARCH", "gfx90a,gfx1201")];
    let no_kernels = &[("GRAL_STANDIN_ARCH", "gfx1099")];
    let on_its_own = |test: Test| test.needs(&ROCM_7).isolated(harness::use_rocm_7);
    let two_runtimes = Test::of(another_runtime_is_refused).needs(&ROCM_7).isolated(|child| {
        harness::use_rocm_7(child)?;
        child.env("GRAL_LIBAMDHIP64", harness::library()?);
        Ok(())
    });
    let overlap = Test::of(the_stand_in_sees_a_handle_on_two_streams).needs(&harness::STAND_IN).isolated(|child| {
        let folder = child.folder().to_owned();
        harness::use_stand_in_libraries(child.command(), &folder)
    });
    gral_testing::run([
        vec![on_its_own(Test::of(with_no_gpu)), two_runtimes, overlap],
        harness::on_libraries(logging, tests![arguments, a_borrowed_handle_is_left_as_it_was]),
        harness::on_libraries(lt_logging, tests![a_bias_and_gelu, fp8_where_the_device_has_it]),
        harness::on_libraries(no_kernels, tests![a_device_with_no_kernels_is_refused]),
    ])
}

fn stream() -> Outcome<Stream> {
    Ok(Stream::new(&Context::primary(Device::get(0)?)?)?)
}

fn with_no_gpu() -> Outcome {
    for name in sys::FUNCTIONS {
        sys::LIBRARY.symbol(name)?;
    }
    for name in sys::lt::FUNCTIONS {
        sys::lt::LIBRARY.symbol(name)?;
    }
    assert!(gral_rocblas::version()?.0 >= 5);
    gral_hip::check_same_runtime(&sys::LIBRARY)?;
    // SAFETY: the call only stores a handle.
    let status = unsafe { sys::rocblas_create_handle(&mut std::ptr::null_mut()) }?;
    assert_ne!(status, sys::rocblas_status::rocblas_status_success);
    Ok(())
}

fn another_runtime_is_refused() -> Outcome {
    let error = Handle::new(&stream()?).unwrap_err();
    assert!(error.to_string().contains("belongs to another ROCm"), "{error}");
    Ok(())
}

fn a_device_with_no_kernels_is_refused() -> Outcome {
    for error in [Handle::new(&stream()?).unwrap_err(), LtHandle::new(&stream()?).unwrap_err()] {
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("gfx1099"), "{error}");
    }
    Ok(())
}

/// The arguments of the product that `body` asks for, as rocBLAS logs them, hold each of `wanted`.
fn assert_logs(wanted: &[&str], body: impl FnOnce() -> gral_rocblas::Result<()>) -> Outcome {
    body()?;
    let log = last_logged(&[wanted, &["--flags 0"]].concat())?;
    assert!(!log.contains("--atomics_allowed"), "{log}");
    Ok(())
}

/// The last line of the log, which must sum in f32 and hold each of `wanted`.
fn last_logged(wanted: &[&str]) -> Outcome<String> {
    let log = std::fs::read_to_string(LOG)?;
    let log = format!("{} ", log.lines().rfind(|line| !line.is_empty()).unwrap_or_default());
    for part in wanted.iter().chain(&["--compute_type f32_r"]) {
        assert!(log.contains(&format!(" {part} ")), "{part} is not in {log}");
    }
    Ok(log)
}

/// x · wᵀ, for 32 tokens of 128 inputs and 64 outputs.
fn linear() -> Gemm {
    Gemm::new(32, 64, 128).layouts(Layout::row_major(128), Layout::column_major(128), Layout::row_major(64))
}

fn a_bias_and_gelu() -> Outcome {
    let stream = stream()?;
    let zeros = |len| Buffer::<f16>::new(stream.context(), MemoryKind::Device, len);
    let (x, w, bias, mut y) = (zeros(32 * 128)?, zeros(64 * 128)?, zeros(64)?, zeros(32 * 64)?);
    let (mut handle, epilogue) =
        (LtHandle::new(&stream)?, Epilogue::default().bias(Some(bias.slice(..)?)).gelu_tanh(true));
    assert_eq!(handle.version()?.0, 1);
    // SAFETY: the stream is this test's own, and neither capture is launched.
    unsafe {
        Graph::capture(&stream, || handle.gemm(&linear(), &x, &w, &mut y, epilogue))?;
        let inside = Graph::capture(&stream, || LtHandle::new(&stream).map(drop)).map(drop);
        assert!(inside.unwrap_err().to_string().contains("during a capture"));
    }
    let wanted =
        ["-m 64 -n 32 -k 128", "--transA T --transB N", "--bias_vector", "--bias_type f16_r", "--activation_type gelu"];
    last_logged(&wanted).map(drop)
}

fn fp8_where_the_device_has_it() -> Outcome {
    let product = |index| {
        let context = Context::primary(Device::get(index)?)?;
        let bytes = Buffer::<u8>::new(&context, MemoryKind::Device, 64 * 128)?;
        let scales = Buffer::<f32>::new(&context, MemoryKind::Device, 1)?;
        let mut y = Buffer::<bf16>::new(&context, MemoryKind::Device, 32 * 64)?;
        let mut handle = LtHandle::new(&Stream::new(&context)?)?;
        handle.gemm_fp8(&linear(), [bytes.slice(..)?; 2], [scales.slice(..)?; 2], &mut y, Epilogue::default())
    };
    assert_eq!(product(0).unwrap_err().kind(), ErrorKind::Unsupported);
    product(1)?;
    last_logged(&["--a_type f8_r --b_type f8_r", "--d_type bf16_r", "--scaleA 1 --scaleB 1"]).map(drop)
}

fn arguments() -> Outcome {
    let stream = stream()?;
    let mut handle = Handle::new(&stream)?;
    macro_rules! zeros {
        ($type:ty) => {
            Buffer::<$type>::new(stream.context(), MemoryKind::Device, 999)?
        };
    }
    let (singles, halves, brains, mut c) = (zeros!(f32), zeros!(f16), zeros!(bf16), zeros!(f32));
    let (plain, rows, columns) = (Gemm::new(2, 3, 5), Layout::row_major, Layout::column_major);

    // Row-major: b comes first, and m and n trade places.
    let wanted =
        ["--transposeA N --transposeB N -m 3 -n 2 -k 5", "--alpha 1", "--lda 3", "--ldb 5", "--beta 0", "--ldc 3"];
    assert_logs(&wanted, || handle.gemm(&plain, &singles, &singles, &mut c))?;

    let strided =
        plain.layouts(columns(7).batch_stride(0), rows(4), rows(6).batch_stride(50)).batch(4).alpha(2.0).beta(0.5);
    let wanted = [
        "--transposeA N --transposeB T -m 3 -n 2 -k 5 --alpha 2",
        "--a_type f16_r --lda 4 --stride_a 20 --b_type f16_r --ldb 7 --stride_b 0 --beta 0.5",
        "--c_type f32_r --ldc 6 --stride_c 50 --d_type f32_r --ldd 6 --stride_d 50 --batch_count 4",
    ];
    assert_logs(&wanted, || handle.gemm(&strided, &halves, &halves, &mut c))?;

    let (column_major, mut brain_c) = (plain.layouts(rows(5), columns(8), columns(2)), zeros!(bf16));
    let wanted = ["--transposeA T --transposeB N -m 2 -n 3 -k 5", "--lda 5", "--ldb 8", "--c_type bf16_r --ldc 2"];
    assert_logs(&wanted, || handle.gemm(&column_major, &brains, &brains, &mut brain_c))?;

    // SAFETY: only this thread has the stream, and the graph is never launched.
    unsafe { Graph::capture(&stream, || handle.gemm(&plain, &singles, &singles, &mut c)) }?;
    let too_large = handle.gemm(&Gemm::new(40, 40, 1), &singles, &singles, &mut c);
    assert_eq!(too_large.unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(harness::rejections()?, 0);
    Ok(())
}

fn a_borrowed_handle_is_left_as_it_was() -> Outcome {
    let (theirs, ours) = (stream()?, stream()?);
    let owner = Handle::new(&theirs)?;
    let zeros = || Buffer::<f32>::new(ours.context(), MemoryKind::Device, 4);
    let (a, mut c) = (zeros()?, zeros()?);
    let (mut stream, mut mode) = (std::ptr::null_mut(), sys::rocblas_pointer_mode::rocblas_pointer_mode_device);
    let mut atomics = sys::rocblas_atomics_mode::rocblas_atomics_allowed;
    // SAFETY: the owner outlives the borrower, and each out-parameter is live.
    unsafe {
        let _ = sys::rocblas_set_pointer_mode(owner.as_raw(), mode)?;
        let _ = sys::rocblas_set_atomics_mode(owner.as_raw(), atomics)?;
        let gemm = Gemm::new(2, 2, 2).alpha(3.0);
        assert_logs(&["--alpha 3"], || Handle::from_raw(&ours, owner.as_raw()).gemm(&gemm, &a, &a, &mut c))?;
        let _ = sys::rocblas_get_stream(owner.as_raw(), &mut stream)?;
        let _ = sys::rocblas_get_pointer_mode(owner.as_raw(), &mut mode)?;
        let _ = sys::rocblas_get_atomics_mode(owner.as_raw(), &mut atomics)?;
    }
    assert_eq!(atomics, sys::rocblas_atomics_mode::rocblas_atomics_allowed);
    assert_eq!((stream.cast(), mode), (theirs.as_raw(), sys::rocblas_pointer_mode::rocblas_pointer_mode_device));
    Ok(())
}

/// The tests that gral keeps such work apart mean nothing otherwise.
fn the_stand_in_sees_a_handle_on_two_streams() -> Outcome {
    let (own, other) = (stream()?, stream()?);
    let zeros = || Buffer::<f32>::new(own.context(), MemoryKind::Device, 4);
    let (mut handle, a, mut b, mut c) = (Handle::new(&own)?, zeros()?, zeros()?, zeros()?);
    // SAFETY: only this thread has the streams, and both are waited for before the buffers go.
    let graph = unsafe { Graph::capture(&own, || handle.gemm(&Gemm::new(2, 2, 2), &a, &a, &mut b)) }?;
    // SAFETY: as above.
    unsafe { graph.launch(&other) }?;
    handle.gemm(&Gemm::new(2, 2, 2), &a, &a, &mut c)?;
    own.synchronize()?;
    other.synchronize()?;
    assert_eq!(harness::rejections()?, 1);
    Ok(())
}
