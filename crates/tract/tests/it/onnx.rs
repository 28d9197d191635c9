//! ONNX's node tests, from the folder that `GRAL_TEST_ONNX` names, and small exports of real models.

use std::path::{Path, PathBuf};

use gral_testing::{Need, Outcome, Test};
use gral_tract::{Gral, ops_on_host};
use tract_core::internal::*;
use tract_core::transform::{NodeFilter, build_float_translator};
use tract_onnx::prelude::InferenceModelExt;

use crate::builder::Builder;
use crate::devices::{cpu, is_slow, on_each};
use crate::folder::{Method, Status, check, models_in};

static NODE_TESTS: Need = Need::new("onnx", || node_tests().map(drop));

const UNTIMED: Method = Method { fixed: false, constants: false, runs: 0, tolerance: 1e-5, pause: false };

pub fn all() -> Vec<Test> {
    let nodes = on_each("onnx::nodes_pass_where_tract_passes", nodes_pass_where_tract_passes);
    let exports = on_each("onnx::exports_run_wholly_on_the_device", exports_run_wholly_on_the_device);
    let nodes = nodes.into_iter().chain([Test::of(no_checked_run_remembers_another)]);
    nodes.map(|test| test.needs(&NODE_TESTS)).chain(exports).chain([Test::of(exports_run_in_f16)]).collect()
}

fn exports() -> Outcome<PathBuf> {
    Ok(Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join("tests/models"))
}

fn exports_run_in_f16() -> Outcome {
    for name in ["convnext_2", "resnet50_1", "vit_2", "whisper_2"] {
        let wide = tract_onnx::onnx().model_for_path(exports()?.join(name).join("model.onnx"))?.into_typed()?;
        let wide = wide.into_decluttered()?;
        let x = Builder::default().values(wide.input_fact(0)?.shape.as_concrete().ok_or("it has symbols")?);
        let narrow = build_float_translator(DatumType::F32, DatumType::F16, NodeFilter::default());
        let narrow = cpu().prepare(narrow.transform_into(wide.clone())?)?;
        assert_eq!(ops_on_host(&*narrow), [], "{name}");
        let got = narrow.run(tvec![x.cast_to::<f16>()?.into_owned().into()])?;
        let expected = cpu().prepare(wide)?.run(tvec![x.into()])?;
        got[0].cast_to::<f32>()?.close_enough(&expected[0], Approximation::Custom(0.02, 0.02, 0.0))?;
    }
    Ok(())
}

fn exports_run_wholly_on_the_device(runtime: &Gral) -> Outcome {
    for folder in models_in(&exports()?)? {
        let report = check(&folder, runtime, UNTIMED);
        assert!(report.status == Status::Passed && report.ops_on_host.is_empty(), "{report:?}");
    }
    Ok(())
}

fn node_tests() -> Outcome<Vec<PathBuf>> {
    Ok(models_in(Path::new(&std::env::var_os("GRAL_TEST_ONNX").ok_or("GRAL_TEST_ONNX is not set")?))?)
}

fn no_checked_run_remembers_another() -> Outcome {
    let lstm = node_tests()?.into_iter().find(|folder| folder.ends_with("test_lstm_defaults"));
    let report = check(&lstm.ok_or("the node tests have no LSTM")?, &cpu(), UNTIMED);
    assert_eq!(report.status, Status::Passed, "{report:?}");
    Ok(())
}

fn nodes_pass_where_tract_passes(runtime: &Gral) -> Outcome {
    let folders = node_tests()?;
    let both =
        folders.iter().flat_map(|folder| [false, true].map(|constants| (folder, Method { constants, ..UNTIMED })));
    let runs: Vec<_> = both.step_by(if is_slow(runtime) { 71 } else { 1 }).collect();
    let (mut on_device, mut wrong) = (0, vec![]);
    for &(folder, method) in &runs {
        let report = check(folder, runtime, method);
        if report.status == Status::Passed {
            on_device += usize::from(report.ops_on_host.is_empty());
        } else if check(folder, &DefaultRuntime, method).status == Status::Passed {
            let message = report.message.unwrap_or_default();
            wrong.push(format!("{} (constants: {}): {message}", report.name, method.constants));
        }
    }
    assert!(wrong.is_empty(), "these pass on tract's CPU:\n{}", wrong.join("\n"));
    // Leaving every op on the host would pass too.
    assert!(on_device * 4 > runs.len(), "only {on_device} of {} ran wholly on the device", runs.len());
    Ok(())
}
