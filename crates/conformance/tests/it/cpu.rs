//! What the CPU device promises beyond the suite: each instruction set, its settings, and bits that never vary.

use gral::{
    Attention, Conv, Device, ErrorKind, Gemm, Pool, PoolMode, QuantFormat, QuantMatmul, Reduce, Softmax, Stream,
};
use gral_conformance::Suite;
use gral_testing::{Need, Outcome, Test, tests};

use crate::backends::{all_pass, random_sample};

static AVX2: Need = Need::new("avx2", || match &*Device::open("cpu")?.properties().driver {
    "portable" => Err("the processor has no AVX2".into()),
    _ => Ok(()),
});

pub fn tests() -> Vec<Test> {
    let under = |test: Test, settings: [(&'static str, &'static str); 2]| {
        test.isolated(move |child| {
            child.command().envs(settings);
            Ok(())
        })
    };
    let level = |level, threads| {
        let test = Test::new(format!("cpu::conforms_with_{level}_on_{threads}_threads"), move || conforms(level));
        under(test, [("GRAL_CPU_SIMD", level), ("GRAL_CPU_THREADS", threads)])
    };
    let refused = |name, value| {
        let test = Test::new(format!("cpu::refuses_{name}_{value}"), move || {
            let error = Device::open("cpu").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            assert!(error.to_string().contains(name) && error.to_string().contains(value), "{error}");
        });
        under(test, [(name, value); 2])
    };
    let mut tests = tests![
        causal_queries_are_blind_to_later_values,
        a_token_gets_the_same_bits_in_a_small_batch,
        long_sums_stay_accurate
    ];
    tests.extend([
        level("portable", "1"),
        level("avx2", "5").needs(&AVX2),
        refused("GRAL_CPU_SIMD", "mmx"),
        refused("GRAL_CPU_THREADS", "0"),
        under(Test::of(bits_do_not_depend_on_scheduling), [("GRAL_CPU_SIMD", ""), ("GRAL_CPU_THREADS", "4")]),
    ]);
    tests
}

fn conforms(level: &str) -> Outcome {
    let device = Device::open("cpu")?;
    assert_eq!(device.properties().driver, level);
    all_pass(&Suite::builtin(), &device)?;
    all_pass(&random_sample(500), &device)
}

fn wave(len: usize) -> Vec<f32> {
    (0..len).map(|i| (i as f32 * 0.73).sin()).collect()
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// The results of the ops that share long sums among threads.
fn long_sums(stream: &Stream) -> gral::Result<Vec<Vec<u32>>> {
    let (x, mut y) = (stream.upload(&wave(1 << 17))?, stream.zeros::<f32>(1 << 14)?);
    let (mut total, mut results) = (stream.zeros::<f32>(1)?, Vec::new());
    stream.reduce(Reduce::Sum, x.view([1 << 17])?, [0], total.view_mut([])?)?;
    results.push(bits(&stream.download(&total)?));
    stream.gemm(x.view([128, 1024])?, x.view([1024, 128])?, y.view_mut([128, 128])?, Gemm::default())?;
    results.push(bits(&stream.download(&y)?));
    let cache = x.view([1, 1024, 2, 64])?;
    let queries = cache.narrow(1, 0, 128)?;
    stream.attention(queries, (cache, cache), y.view_mut([1, 128, 2, 64])?, Attention::causal())?;
    results.push(bits(&stream.download(&y)?));
    let image = x.view([4, 128, 16, 16])?;
    stream.conv_backward_filter(image, image, y.view_mut([128, 128, 1, 1])?, Conv::default())?;
    results.push(bits(&stream.download(&y)?));
    Ok(results)
}

/// One stream at a time has the workers, so the others do the same ops alone.
fn bits_do_not_depend_on_scheduling() -> Outcome {
    let device = Device::open("cpu")?;
    let first = long_sums(&device.stream()?)?;
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..4).for_each(|_| assert!(long_sums(&device.stream().unwrap()).unwrap() == first)));
        }
    });
    Ok(())
}

/// Equal terms are the worst case: one after another in f32, 2²⁴ tenths come out 15% off.
fn long_sums_stay_accurate() -> Outcome {
    const SIDE: usize = 4096;
    const TERMS: usize = SIDE * SIDE;
    let stream = Device::open("cpu")?.stream()?;
    let (tenths, mut y) = (stream.upload(&vec![0.1f32; TERMS])?, stream.zeros::<f32>(TERMS)?);
    let check = |what: &str, y: &gral::Buffer<f32>, at: usize, want: f64| -> Outcome {
        let got = f64::from(stream.download(y)?[at]);
        assert!((got / want - 1.0).abs() < 3e-5, "{what} is {got}, not {want}");
        Ok(())
    };
    let (image, hundredths) = (tenths.view_at(0, [1, 1, SIDE, SIDE])?, TERMS as f64 / 100.0);
    stream.pool(image, y.view_at_mut(0, [1; 4])?, Pool::new(PoolMode::AverageIncludePad, [SIDE; 2]))?;
    check("the average", &y, 0, 0.1)?;
    stream.gemm(
        tenths.view_at(0, [1, TERMS])?,
        tenths.view_at(0, [TERMS])?,
        y.view_at_mut(0, [1])?,
        Gemm::default(),
    )?;
    check("the dot product", &y, 0, hundredths)?;
    stream.conv_backward_filter(image, image, y.view_at_mut(0, [1; 4])?, Conv::default())?;
    check("the filter's gradient", &y, 0, hundredths)?;

    // The middle pixel lies in all the windows, and gets an equal share of each one's gradient.
    let (shape, pooled) = ([1, 1, 1, 24_001], tenths.view_at(0, [1, 1, 1, 12_001])?);
    let sliding = Pool::new(PoolMode::AverageIncludePad, [1, 12_001]).strides([1, 1]);
    stream.pool_backward(tenths.view_at(0, shape)?, pooled, pooled, y.view_at_mut(0, shape)?, sliding)?;
    check("the average's gradient", &y, 12_000, 0.1)?;

    // One score in each column is above the rest, so that their weights are no round number.
    let (shape, rest) = ([TERMS / 8, 8], f64::from(0.1f32 - 2.0).exp());
    stream.copy(&tenths, &mut y)?;
    stream.fill(2.0, y.view_at_mut(0, [8])?)?;
    stream.softmax(gral::InPlace, 0, y.view_at_mut(0, shape)?, Softmax::default())?;
    check("the softmax", &y, 0, 1.0 / (1.0 + rest * (shape[0] - 1) as f64))
}

fn causal_queries_are_blind_to_later_values() -> Outcome {
    let (stream, shape, last) = (Device::open("cpu")?.stream()?, [1, 20, 1, 16], 19 * 16);
    let (x, mut y) = (stream.upload(&wave(320))?, stream.zeros::<f32>(320)?);
    let mut attend = |values: &[f32]| {
        let v = stream.upload(values)?;
        stream.attention(x.view(shape)?, (x.view(shape)?, v.view(shape)?), y.view_mut(shape)?, Attention::causal())?;
        stream.download(&y)
    };
    let (sound, spoiled) = (attend(&wave(320))?, attend(&[wave(last), vec![f32::NAN; 16]].concat())?);
    assert_eq!(sound[..last], spoiled[..last]);
    assert!(spoiled[last..].iter().all(|value| value.is_nan()));
    Ok(())
}

fn a_token_gets_the_same_bits_in_a_small_batch() -> Outcome {
    let (stream, [tokens, rows, cols]) = (Device::open("cpu")?.stream()?, [7, 37, 512]);
    let (x, mut y) = (stream.upload(&wave(tokens * cols))?, stream.zeros::<f32>(tokens * rows)?);
    for format in [QuantFormat::Q4K, QuantFormat::Q8_0, QuantFormat::F16] {
        // As halves of an f16, all these bytes give small, finite numbers.
        let len = rows * cols / format.block_values() * format.block_bytes();
        let bytes: Vec<_> = (0..len).map(|i| (i % 59) as u8).collect();
        let matrix = stream.upload_matrix(format, [rows, cols], &bytes)?;
        stream.quant_matmul(x.view([tokens, cols])?, &matrix, y.view_mut([tokens, rows])?, QuantMatmul::default())?;
        let together = bits(&stream.download(&y)?);
        for token in 0..tokens {
            let (x, y) = (x.view([tokens, cols])?, y.view_mut([tokens, rows])?);
            stream.quant_matmul(x.narrow(0, token, 1)?, &matrix, y.narrow(0, token, 1)?, QuantMatmul::default())?;
        }
        assert_eq!(bits(&stream.download(&y)?), together, "{format:?}");
    }
    Ok(())
}
