//! The portable kernels under Oclgrind, which interprets them and watches for races and accesses out of bounds.
//!
//! Oclgrind reports only in its log: the results and the exit status show nothing.

use std::fs;

use gral::Device;
use gral::kernel::{Launch, Program, Source};
use gral_conformance::{Status, Suite};
use gral_testing::{Need, Outcome, SLOW, Test};

const DRIVER: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
const LOG: &str = "oclgrind.log";

static OCLGRIND: Need = Need::new("oclgrind", || Ok(fs::metadata(DRIVER).map(drop)?));

/// Oclgrind is too slow for the whole suite, so it gets a sample of each op's small cases, and then these, which reach
/// the kernels and paths that such a sample may miss.
const CHOSEN: &[&str] = &[
    "unary.f16.32.tanh",
    "unary.bf16.384.tanh",
    "permute.f32.31x33.order1_0",
    "permute.f32.64x64.order1_0",
    "reduce.f32.3x256.",
    "reduce.f16.3x256.",
    "reduce.bf16.3x256.",
    "reduce.f32.3x257.",
    "softmax.f32.3x136.",
    "softmax.f16.3x192.",
    "softmax.bf16.3x256.",
    "softmax.bf16.3x129.",
    "log_softmax.f32.4x200x1.",
    "log_softmax.bf16.4x200x1.",
    "log_softmax.f16.2x3x40.axis1.masked",
    "rms_norm.f32.3x136",
    "rms_norm.f16.3x192",
    "rms_norm.bf16.3x256",
    "rms_norm.bf16.3x129",
    "add_rms_norm.f32.565x16.",
    "index_select.f32.6x7.",
    "index_select.f16.5x255.",
    "index_select.f16.1x5x33.",
    "index_select.u8.3x5x2.",
    ".129x5x3.",
    "resample.f32.2x6x3.axis1.i64_5x2.past_the_end",
    "gemv.f32.5x512.",
    "gemv.f16.5x512.",
    "gemv.bf16.5x512.",
    "gemv.f32.5x257.",
    "pool_forward.f32.2x4x2x61.",
    "gemm_f16_into_f32",
    "gemm.f32.31x17.n33_f32",
    "gemm.f8e4m3.3x37.",
    "quantize_fp8.f32.37x50",
    "quantize_fp8.bf16.2x3x128",
    "conv_forward.f32.2x3x9x11.",
    // Depthwise, in each type.
    "strides2_3.w_12x1x5x2",
    "strides2_2.w_6x1x3x3",
    // Buckets, merged tiles, running sums in several segments, blocks of sorted indices, and every step of sampling.
    "top_k.i64.2x2049.1",
    "top_k.bf16.2x2049.1.",
    "sort.bf16.2x2049.",
    "sort.i64.2x2048.",
    "cumsum.f16.3x2049.",
    "cumsum.i64.3x513.",
    "cumsum.bf16.300x5.",
    "cumsum.u8.2x1x3.",
    "index_add.f32.6x12.axis0.70_i32.offset1",
    "index_add.u8.6x12.",
    "put_along.f32.4x9x3.axis1.50_i32.broadcast",
    "sample.f32.3x4000.temperature0.8",
    // Keys that are split and merged, many rows with a mask, and packed batches that append to pages.
    "attention.f32.1x1x3x64.257_of",
    "attention.f32.2x5x2x32.33_of_f32_2x33x2x32.mask_f32_5x33.",
    "append_attention.f16.20x2x16.33_of_f8e4m3_",
    "append_attention.f16.3x4x8.130_of",
];

/// GEMM's large tile, Winograd's method, the sorted append, and rows with edges or of several tiles. They take long, so
/// they run at one size of group only.
const COSTLY: &[&str] = &[
    "attention_backward.f32.1x17x2x24.",
    "append_attention.f32.1x17x2x128.",
    "gemm.f32.128x32.n128_f32",
    "conv_forward.f32.16x32x1x5.",
    "append.f32.2x2500x1x3.",
    ".9x331.",
    ".5x521.",
    ".27x523.",
    "index_select.f16.1x5x4099.",
    ".f16.1031x37x1.",
    ".1x32769.",
    "rms_norm.f32.1x8192",
    "rms_norm.f32.1x16385",
    "permute.f32.130x67.",
    ".f16.38x257.",
    "rms_norm.f16.1x16384",
    "rms_norm.bf16.1x16384",
    "index_select.f32.2x4100.",
    "binary.f16.9x523.",
    "fuse.f16.40x64.",
    "softmax.f32.3x1024.axis1.x_offset1",
    "log_softmax.f32.3x1031x1.",
    "log_softmax.f16.3x513.",
    "log_softmax.bf16.1x8193.",
    "add_rms_norm.f16.3x512.x_offset1",
    // Mixed types, gradients, and experts that are grouped and tiled.
    "rms_norm.f32.3x768.y_bf16",
    "layer_norm.bf16.3x768.weight_f32.",
    "layer_norm.f16.3x4096.weight_f32.",
    "softmax.f16.2x3x40.axis1.masked",
    "softmax_backward.bf16.2x33x7.",
    "softmax_backward.f16.5x197x1.",
    "softmax_backward.f16.70x8x1.",
    "softmax_backward.f32.3x1024x1.",
    "softmax_backward.f16.3x1024x1.",
    "softmax_backward.bf16.3x1024x1.",
    "cross_entropy.f32.3x1000.masked",
    "cross_entropy.f16.3x1031.masked",
    "cross_entropy.bf16.2x1031.",
    "expert_matmul.f32.45x5x96.q8_0_70x96.count7.k5_to_f32.shares",
    ".count2.k1_to_f32.precise.swiglu",
    "quant_matmul.f16.3x256.q4_k_18x256.",
    // Several rounds of a team, and several bad rows.
    "quant_matmul.f32.1x32.q8_0_35x32.",
    "sample.f16.4x700.",
];

/// Among their small cases are the products of bytes in each format, for one token and for few.
const BYTE_PRODUCTS: &[&str] =
    &["quant_matmul.f32.1x", "quant_matmul.f32.2x", "quant_matmul.f32.3x", "quant_matmul.f32.8x"];

/// Expressions with sines or signed divisions, of which Oclgrind's optimizer makes intrinsics that its interpreter lacks.
/// A pad that reflects or wraps has such a division.
const UNOPTIMIZED: &[&str] =
    &["long_operators", "fuse.i32.484.operators", "fuse.i64.484.operators1", ".reflect.", ".wrap."];

pub fn tests() -> Vec<Test> {
    let with = |test: Test, group_limit: &'static str, options: &'static str| {
        test.needs(&OCLGRIND).needs(&SLOW).isolated(move |child| {
            let cache = child.folder().join("cache");
            child.command().env_remove("OCL_ICD_FILENAMES");
            child.env("OCL_ICD_VENDORS", DRIVER).env("GRAL_LIBCLBLAST", "none").env("GRAL_CACHE_DIR", cache);
            child.env("OCLGRIND_DATA_RACES", "1").env("OCLGRIND_LOG", LOG).env("OCLGRIND_MAX_WGSIZE", group_limit);
            child.env("OCLGRIND_LOCAL_MEM_SIZE", "32768").env("OCLGRIND_BUILD_OPTIONS", options);
            Ok(())
        })
    };
    vec![
        with(Test::of(every_portable_kernel_is_clean), "256", ""),
        with(Test::of(kernels_are_right_and_clean_in_small_groups), "8", ""),
        with(Test::of(unoptimized_expressions_are_clean), "256", "-cl-opt-disable -Dalways_inline=noinline"),
        with(Test::of(planted_faults_are_found), "256", ""),
    ]
}

fn open() -> Outcome<Device> {
    let device = Device::open("opencl")?;
    assert!(device.properties().name.contains("Oclgrind"), "{device:?}");
    Ok(device)
}

/// Fails with the start of the log, unless that is empty.
fn no_findings() -> Outcome {
    let log = fs::read_to_string(LOG)?;
    if log.is_empty() { Ok(()) } else { Err(format!("Oclgrind found:\n{log:.4000}").into()) }
}

fn run_clean(suite: &Suite, device: &Device) -> Outcome {
    Ok(suite.run(device, |report| {
        no_findings().unwrap_or_else(|findings| panic!("{}: {findings}", report.name));
        assert_eq!(report.status, Status::Pass, "{}: {}", report.name, report.detail);
    })?)
}

fn small_cases() -> Suite {
    Suite::builtin().max_cost(3000).excluding(UNOPTIMIZED)
}

fn every_portable_kernel_is_clean() -> Outcome {
    let device = open()?;
    run_clean(&small_cases().every(12), &device)?;
    run_clean(&Suite::builtin().matching(CHOSEN), &device)?;
    run_clean(&Suite::builtin().matching(COSTLY), &device)?;
    run_clean(&Suite::builtin().matching(BYTE_PRODUCTS).max_cost(5200).excluding(&["f32_", "f16_"]), &device)?;
    let with_a_library = ["gemm_steps/gemm_finish", "quant_generic/quant_prepare", "quant_generic/quant_finish"];
    assert_eq!(device.unused_kernels()?, with_a_library, "add a case for each other kernel to CHOSEN");
    Ok(())
}

fn unoptimized_expressions_are_clean() -> Outcome {
    run_clean(&Suite::builtin().matching(UNOPTIMIZED).max_cost(7500), &open()?)
}

fn kernels_are_right_and_clean_in_small_groups() -> Outcome {
    let device = open()?;
    assert_eq!(device.properties().max_group_size, 8);
    run_clean(&small_cases().every(17), &device)?;
    run_clean(&Suite::builtin().matching(CHOSEN), &device)
}

/// The check can fail: one kernel passes, and fails without its barrier or with a write past its buffer.
fn planted_faults_are_found() -> Outcome {
    const REVERSE: &str = "
        GRAL_KERNEL(reverse, 4)(GRAL_BUFFER(u32, x), u32 waits, u32 shift) {
            GRAL_START();
            GRAL_BIND(u32, x);
            GRAL_SHARED(u32, values, 4);
            values[gral_thread()] = x[gral_thread()];
            if (waits) gral_barrier();
            x[gral_thread() + shift] = values[3 - gral_thread()];
        }";
    let device = open()?;
    let (stream, kernel) =
        (device.stream()?, Program::compile(&device, &Source::portable(REVERSE))?.kernel("reverse")?);
    let findings = |waits: u32, shift: u32| -> Outcome<String> {
        let mut x = stream.upload(&[1_u32, 2, 3, 4])?;
        // SAFETY: the arguments match. The faults harm nothing, since Oclgrind interprets the kernel and skips a write
        // that is out of bounds.
        unsafe { stream.launch(&kernel, Launch::new([1; 3], 4), &gral::arguments![&mut x, waits, shift]) }?;
        stream.synchronize()?;
        Ok(no_findings().err().map(|findings| findings.to_string()).unwrap_or_default())
    };
    assert_eq!(findings(1, 0)?, "");
    assert!(findings(1, 1 << 28)?.contains("Invalid write"));
    assert!(findings(0, 0)?.contains("data race"));

    // So a kernel that passes here fits 32 KB of local memory.
    let large = REVERSE.replace("values, 4)", "values, 8193)");
    let (kernel, mut x) =
        (Program::compile(&device, &Source::portable(&large))?.kernel("reverse")?, stream.zeros::<u32>(4)?);
    // SAFETY: the arguments match.
    let launched = unsafe { stream.launch(&kernel, Launch::new([1; 3], 4), &gral::arguments![&mut x, 1_u32, 0_u32]) };
    assert!(launched.is_err());
    Ok(())
}
