//! A folder in the layout of ONNX's test data: `model.onnx`, and `test_data_set_N` with inputs and expected outputs.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;
use tract_onnx::data_resolver::FopenDataResolver;
use tract_onnx::model::ParseResult;
use tract_onnx::pb::TensorProto;
use tract_onnx::prelude::*;
use tract_onnx::tensor::{load_tensor, proto_from_reader};
use tract_onnx::tract_core::internal::{TractErrorContext, ensure};

/// How a folder is run.
#[derive(clap::Args, Clone, Copy)]
pub struct Method {
    /// Gives the model each data set's input shapes, in place of its symbols.
    #[arg(long)]
    pub fixed: bool,
    /// Makes every input but the first a constant. ONNX's node tests give axes, sizes and pads as inputs, where an
    /// exported model has constants, and tract loads many of them only this way.
    #[arg(long)]
    pub constants: bool,
    /// How many runs of each data set are timed, after two that are not.
    #[arg(long, default_value_t = 3)]
    pub runs: usize,
    /// The error that is allowed beyond ONNX's 0.1% of each value, as a share of the output's greatest.
    #[arg(long, default_value_t = 1e-5)]
    pub tolerance: f64,
    /// Before it times a data set, prints `ready` and waits for a line. Many can then load at once, and be timed in
    /// turn.
    #[arg(long)]
    pub pause: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Passed,
    /// It gave wrong outputs.
    Failed,
    /// It could not be loaded or run.
    Error,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub name: String,
    pub status: Status,
    pub ops_on_host: Vec<String>,
    /// Of the first data set.
    pub micros: Option<f64>,
    /// The greatest of the data sets'.
    pub error: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub sets: Vec<SetReport>,
}

#[derive(Debug, Serialize)]
pub struct SetReport {
    name: String,
    /// The median time from tensors on the host to tensors on the host.
    micros: Option<f64>,
    /// The greatest difference from an expected output, as a share of that output's greatest value.
    error: f64,
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

fn entries(folder: &Path) -> TractResult<Vec<PathBuf>> {
    let entries = folder.read_dir().with_context(|| format!("Reading {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<TractResult<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// `folder` if it has a model, or else the folders in it that have one.
pub fn models_in(folder: &Path) -> TractResult<Vec<PathBuf>> {
    let has_model = |folder: &PathBuf| folder.join("model.onnx").is_file();
    let mut found = vec![folder.to_owned()];
    if !has_model(&found[0]) {
        found = entries(folder)?.into_iter().filter(has_model).collect();
    }
    ensure!(!found.is_empty(), "there is no model.onnx in {}, nor in a folder of it", folder.display());
    Ok(found)
}

/// Runs each data set of one model, and compares the outputs.
pub fn check(folder: &Path, runtime: &dyn Runtime, method: Method) -> Report {
    let mut report = Report { name: name(folder), ..Report::default() };
    // tract panics on some models that it does not support.
    let outcome = catch_unwind(AssertUnwindSafe(|| run_sets(folder, runtime, method, &mut report)));
    if let Err(error) = outcome.unwrap_or_else(|_| Err(TractError::msg("a panic"))) {
        (report.status, report.message) = (Status::Error, Some(format!("{error:#}")));
    }
    report.micros = report.sets.first().and_then(|set| set.micros);
    report.error = report.sets.iter().map(|set| set.error).fold(0.0, f64::max);
    report
}

fn protos(set: &Path, kind: &str) -> TractResult<Vec<TensorProto>> {
    let paths = (0..).map(|index| set.join(format!("{kind}_{index}.pb"))).take_while(|path| path.exists());
    let read = |path: &Path| proto_from_reader(File::open(path)?);
    paths.map(|path| read(&path).with_context(|| format!("Reading {}", path.display()))).collect()
}

fn tensors(protos: Vec<TensorProto>) -> TractResult<TVec<TValue>> {
    protos.into_iter().map(|proto| Ok(load_tensor(&FopenDataResolver, &proto, None)?.into())).collect()
}

/// `constants` take the places of the inputs after the first.
fn load(folder: &Path, fixed: Option<&[TValue]>, constants: Vec<TensorProto>) -> TractResult<TypedModel> {
    // The shapes that an exporter notes have symbols of their own, which tract cannot match with those it works out.
    let onnx = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
    let mut proto = onnx.proto_model_for_path(folder.join("model.onnx"))?;
    let graph = proto.graph.as_mut().context("it has no graph")?;
    for (input, constant) in graph.input.iter().skip(1).zip(constants) {
        graph.initializer.push(TensorProto { name: input.name.clone(), ..constant });
    }
    let ParseResult { mut model, unresolved_inputs, .. } = onnx.parse(&proto, folder.to_str())?;
    ensure!(unresolved_inputs.is_empty(), "nothing gives {unresolved_inputs:?}");
    for (index, input) in fixed.into_iter().flatten().enumerate() {
        model.set_input_fact(index, input.datum_type().fact(input.shape()).into())?;
    }
    model.into_typed()
}

fn run_sets(folder: &Path, runtime: &dyn Runtime, method: Method, report: &mut Report) -> TractResult<()> {
    let sets: Vec<_> = entries(folder)?.into_iter().filter(|path| name(path).starts_with("test_data_set")).collect();
    ensure!(!sets.is_empty(), "it has no test_data_set folder");
    let mut prepared = None;
    for set in sets {
        let mut inputs = protos(&set, "input")?;
        let constants = if method.constants && inputs.len() > 1 { inputs.split_off(1) } else { vec![] };
        let (inputs, expected) = (tensors(inputs)?, tensors(protos(&set, "output")?)?);
        let runnable = match prepared.take().filter(|_| !method.fixed && !method.constants) {
            Some(runnable) => runnable,
            None => runtime.prepare(load(folder, method.fixed.then_some(&inputs), constants)?)?,
        };
        if runtime.name() == "gral" {
            report.ops_on_host = gral_tract::ops_on_host(&*runnable).into_iter().map(|left| left.op).collect();
        }

        let (mut state, mut times, mut error) = (runnable.spawn()?, vec![], 0.0);
        for run in 0..method.runs + 2 {
            // A state carries a recurrent layer's memory from one run into the next.
            if run == 1 {
                state = runnable.spawn()?;
            }
            if run == 2 && method.pause {
                println!("ready");
                std::io::stdin().read_line(&mut String::new())?;
            }
            let start = Instant::now();
            let outputs = state.run(inputs.clone())?;
            // A runtime may leave an output on its device until it is read.
            outputs.iter().try_for_each(|output| output.try_as_plain_ram().map(drop))?;
            if run >= 2 {
                times.push(start.elapsed().as_secs_f64() * 1e6);
                continue;
            }
            // gral queues the first run op by op, and the second as a graph.
            ensure!(outputs.len() >= expected.len(), "it has {} outputs, and not {}", outputs.len(), expected.len());
            for (index, (output, expected)) in outputs.iter().zip(&expected).enumerate() {
                if let Err(wrong) = compare(output, expected, method.tolerance, &mut error) {
                    report.status = Status::Failed;
                    report.message.get_or_insert(format!("{}, output {index}: {wrong}", name(&set)));
                }
            }
        }
        times.sort_by(f64::total_cmp);
        report.sets.push(SetReport { name: name(&set), micros: times.get(times.len() / 2).copied(), error });
        prepared = Some(runnable);
    }
    Ok(())
}

/// Fails unless the tensors agree, and raises `error` to the difference of floats as a share of the greatest expected.
fn compare(got: &Tensor, expected: &Tensor, tolerance: f64, error: &mut f64) -> TractResult<()> {
    ensure!(got.shape() == expected.shape(), "its shape is {:?}, and not {:?}", got.shape(), expected.shape());
    if !expected.datum_type().is_float() {
        ensure!(*got.cast_to_dt(expected.datum_type())? == *expected, "it is {got:?}, and not {expected:?}");
        return Ok(());
    }
    let rounding = if expected.datum_type() == DatumType::F16 { 2e-3 } else { 0.0 };
    let (got, expected) = (got.cast_to::<f64>()?, expected.cast_to::<f64>()?);
    let (got, expected) = (got.try_as_plain_ram()?, expected.try_as_plain_ram()?);
    let (got, expected) = (got.as_slice::<f64>()?, expected.as_slice::<f64>()?);
    let greatest = expected.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most));
    let (slack, mut first_wrong) = (1e-7 + (tolerance + rounding) * greatest, None);
    for (place, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        if got != expected && !(got.is_nan() && expected.is_nan()) {
            let difference = (got - expected).abs();
            *error = error.max(difference / greatest);
            if !difference.is_finite() || difference > slack + 1e-3 * expected.abs() {
                first_wrong.get_or_insert((place, got, expected));
            }
        }
    }
    match first_wrong {
        Some((place, got, expected)) => Err(TractError::msg(format!("element {place} is {got}, and not {expected}"))),
        None => Ok(()),
    }
}
