//! What a tract user sees: symbols, ops on the host, threads and errors.

use std::sync::Mutex;

use gral::{ErrorKind, MemoryKind};
use gral_testing::{Outcome, Test, tests};
use gral_tract::{Gral, ops_on_host};
use tract_core::internal::*;
use tract_core::ops::array::{Gather, GatherNd, Slice};
use tract_core::ops::cast::cast;
use tract_core::ops::math;
use tract_core::ops::nn::{Softmax, SoftmaxKind};
use tract_onnx_opl::non_zero::NonZero;

use crate::builder::{Builder, agree};
use crate::devices::{cpu, on_each};

pub fn all() -> Vec<Test> {
    let mut all = tests![
        a_slice_follows_a_symbol_that_no_shape_of_its_region_has,
        a_size_that_depends_on_values_reaches_the_next_region,
        an_index_out_of_range_fails_only_its_run,
        a_cast_in_a_chain_still_rounds,
        a_whole_power_needs_no_f64,
    ];
    all.push(Test::of(an_op_that_gral_lacks_stays_on_the_host_and_is_reported).isolated(|_| Ok(())));
    all.push(Test::of(plans_share_their_weights).isolated(|_| Ok(())));
    all.push(Test::of(tract_finds_it_by_name).isolated(|child| {
        child.env("GRAL_DEVICE", "cpu");
        Ok(())
    }));
    all.extend(on_each("runtime::threads_run_one_model_at_many_sizes", threads_run_one_model_at_many_sizes));
    all.extend(on_each("runtime::large_tensors_arrive_whole", large_tensors_arrive_whole));
    all.extend(on_each("runtime::the_least_float_is_a_finite_mask", the_least_float_is_a_finite_mask));
    all
}

/// A product of any number of rows.
fn product(width: usize) -> TypedModel {
    let b = &mut Builder::default();
    let x = b.input(f32::fact([b.model.sym("rows").to_dim(), width.to_dim()]));
    let weights = b.weights(&[width, width]);
    let y = b.einsum("mk,kn->mn", x, weights);
    b.finish(&[y])
}

fn tract_finds_it_by_name() -> Outcome {
    let runnable = runtime_for_name("gral")?.ok_or("it is not registered")?.prepare(product(4))?;
    assert_eq!(ops_on_host(&*runnable), []);
    Ok(agree(&product(4), &*runnable, &[Builder::default().values(&[3, 4])])?)
}

fn threads_run_one_model_at_many_sizes(runtime: &Gral) -> Outcome {
    let model = &product(4);
    let runnable = &*runtime.clone().plans(3).prepare(model.clone())?;
    std::thread::scope(|scope| {
        for seed in 0..3 {
            scope.spawn(move || {
                let b = &mut Builder::seeded(seed);
                for rows in [2, 2, 2, 0, 5, 2, 7, 5, 5] {
                    agree(model, runnable, &[b.values(&[rows, 4])]).unwrap();
                }
            });
        }
    });
    Ok(())
}

fn plans_share_their_weights() -> Outcome {
    let (runtime, bytes) = (cpu(), 512 * 512 * 4);
    let live = || runtime.device().memory_pool(MemoryKind::Device).stats().live_bytes;
    let runnable = runtime.prepare(product(512))?;
    for rows in 1..6 {
        runnable.run(tvec![Tensor::zero::<f32>(&[rows, 512])?.into()])?;
    }
    assert!((bytes..2 * bytes).contains(&live()), "{} bytes are live", live());
    drop(runnable);
    assert_eq!(live(), 0);
    Ok(())
}

fn large_tensors_arrive_whole(runtime: &Gral) -> Outcome {
    // It takes three chunks each way, and the output starts inside its buffer.
    let (b, len) = (&mut Builder::default(), 4_500_001usize);
    let x = b.input(i32::fact([len]));
    let y = b.wire(Slice::new(0, 3, len), &[x]);
    let runnable = runtime.prepare(b.finish(&[y]))?;
    let values = Vec::from_iter(0..len as i32);
    let outputs = runnable.run(tvec![tensor1(&values).into()])?;
    assert!(outputs[0].as_bytes() == tensor1(&values[3..]).as_bytes());
    Ok(())
}

fn a_slice_follows_a_symbol_that_no_shape_of_its_region_has() -> Outcome {
    let b = &mut Builder::default();
    let past = b.model.sym("past").to_dim();
    let (_, x) = (b.input(f32::fact([past.clone()])), b.input(f32::fact([2])));
    let table = b.weights(&[8]);
    let row = b.wire(Slice::new(0, past.clone(), past + 2), &[table]);
    let y = b.binary(math::add(), x, row);
    let model = b.finish(&[y]);
    let runnable = cpu().prepare(model.clone())?;
    Ok([1, 1, 4, 6].into_iter().try_for_each(|past| agree(&model, &*runnable, &[b.values(&[past]), b.values(&[2])]))?)
}

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn an_op_that_gral_lacks_stays_on_the_host_and_is_reported() -> Outcome {
    static WARNINGS: Warnings = Warnings(Mutex::new(vec![]));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let b = &mut Builder::default();
    let x = b.input(f32::fact([6]));
    let before = b.wire(math::exp(), &[x]);
    let wide = b.wire(cast(DatumType::F64), &[before]);
    let wide = b.model.wire_node("in_f64", math::sin(), &[wide])?[0];
    let narrow = b.wire(cast(DatumType::F32), &[wide]);
    let y = b.binary(math::mul(), narrow, before);
    let model = b.finish(&[y]);

    let runnable = cpu().prepare(model.clone())?;
    let left = ops_on_host(&*runnable);
    assert_eq!(Vec::from_iter(left.iter().map(|left| &left.op)), ["Cast", "Sin", "Cast"]);
    assert_eq!(left[1].to_string(), "Sin `in_f64`");
    let warnings = WARNINGS.0.lock().unwrap().clone();
    assert!(matches!(&warnings[..], [warning] if warning.starts_with("3 ops, such as Cast")), "{warnings:?}");
    Ok((0..3).try_for_each(|_| agree(&model, &*runnable, &[b.values(&[6])]))?)
}

fn a_size_that_depends_on_values_reaches_the_next_region() -> Outcome {
    let b = &mut Builder::default();
    let x = b.input(f32::fact([9]));
    let positive = b.with_number(math::max(), x, 0.0);
    let places = b.wire(NonZero { count: b.model.sym("count") }, &[positive]);
    let y = b.wire(Gather::new(0), &[positive, places]);
    let model = b.finish(&[y]);
    let runnable = cpu().prepare(model.clone())?;
    assert_eq!(Vec::from_iter(ops_on_host(&*runnable).iter().map(|left| &left.op)), ["NonZero"]);
    Ok((0..10).try_for_each(|_| agree(&model, &*runnable, &[b.values(&[9])]))?)
}

fn an_index_out_of_range_fails_only_its_run() -> Outcome {
    let b = &mut Builder::default();
    let (index, table) = (b.input(i64::fact([1, 2])), b.constant(tensor2(&[[0f32, 1.0, 2.0], [3.0, 4.0, 5.0]])));
    let y = b.wire(GatherNd::new(0), &[table, index]);
    let runnable = cpu().prepare(b.finish(&[y]))?;
    let run = |index: [i64; 2]| runnable.run(tvec![tensor2(&[index]).into()]);
    for outside in [[0, 3], [2, 0], [1, -4], [-3, 2]] {
        assert_eq!(run(outside).unwrap_err().downcast_ref().map(gral::Error::kind), Some(ErrorKind::OutOfRange));
        assert_eq!(*run([-1, -2])?[0], tensor1(&[4f32]));
    }
    Ok(())
}

fn a_cast_in_a_chain_still_rounds() -> Outcome {
    for (narrow, expected) in [(DatumType::F16, 4096f32), (DatumType::I8, 254.0), (DatumType::Bool, 2.0)] {
        let b = &mut Builder::default();
        let x = b.input(f32::fact([1]));
        let y = b.wire(cast(narrow), &[x]);
        let y = b.wire(cast(DatumType::F32), &[y]);
        let y = b.with_number(math::mul(), y, 2.0);
        assert_eq!(*cpu().prepare(b.finish(&[y]))?.run(tvec![tensor1(&[2048.5f32]).into()])?[0], tensor1(&[expected]));
    }
    Ok(())
}

fn a_whole_power_needs_no_f64() -> Outcome {
    for exponent in [2f64, 3.0, -1.0] {
        let b = &mut Builder::default();
        let (x, exponent) = (b.input(f32::fact([6])), b.constant(tensor0(exponent)));
        let wide = b.wire(cast(DatumType::F64), &[x]);
        let wide = b.binary(math::pow(), wide, exponent);
        let y = b.wire(cast(DatumType::F32), &[wide]);
        let model = b.finish(&[y]);
        let runnable = cpu().prepare(model.clone())?;
        assert_eq!(ops_on_host(&*runnable), []);
        agree(&model, &*runnable, &[b.values(&[6])])?;
    }
    Ok(())
}

/// Exporters hide keys by it, and a query of left padding then weighs all keys alike.
fn the_least_float_is_a_finite_mask(runtime: &Gral) -> Outcome {
    let b = &mut Builder::default();
    let [q, k, v] = [(); 3].map(|()| b.input(f32::fact([2, 16])));
    let (scores, mask) = (b.einsum("td,sd->ts", q, k), b.constant(tensor2(&[[f32::MIN, f32::MIN], [f32::MIN, 0.0]])));
    let scores = b.binary(math::add(), scores, mask);
    let weights = b.wire(Softmax::new(tvec![1], None, SoftmaxKind::Softmax), &[scores]);
    let y = b.einsum("ts,sd->td", weights, v);
    let model = b.finish(&[y]);
    Ok(agree(&model, &*runtime.prepare(model.clone())?, &[(); 3].map(|()| b.values(&[2, 16])))?)
}
