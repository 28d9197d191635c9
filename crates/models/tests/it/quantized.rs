//! SmolLM2 as llama.cpp's own quantizer writes it, and what rounding costs it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use gral::{Device, DeviceKind};
use gral_models::decoder::Precision;
use gral_models::engine::{Engine, Options, PAGE_SIZE, Request};
use gral_models::files::{Hub, Source};
use gral_models::text::Tokenizer;
use gral_testing::{Need, Outcome, Test};

use crate::answers::{Keep, alone, serve, upload};
use crate::devices::{chosen, is_slow, on_each, on_gpus};
use crate::gguf_writer::Gguf;
use crate::support::{
    SMOLLM2, SMOLLM2_WEIGHTS, Smollm2Reference, assert_close, data, every, provided, real_folder, reference,
};

pub fn all() -> Vec<Test> {
    let small_blocks = Test::of(a_model_larger_than_the_largest_allocation_runs).isolated(|child| {
        child.env("POCL_MEMORY_LIMIT", "1").env("POCL_MAX_WORK_GROUP_SIZE", "256");
        Ok(())
    });
    let mut tests = on_each(&[&Q4_K_M], rounding_costs_a_small_part_of_what_q4_k_m_does);
    tests.extend(on_gpus(&[&SMOLLM2_WEIGHTS, &Q4_K_M], q4_k_m_costs_what_the_manual_says));
    tests.extend([
        Test::of(each_mixture_is_close_to_its_dequantized_weights).needs(&SMOLLM2_WEIGHTS).needs(&QUANTIZER),
        small_blocks.needs(&SMOLLM2_WEIGHTS).needs(&POCL),
    ]);
    tests
}

pub const KINDS: [&str; 2] = ["q8_0", "q4_k_m"];

pub static QUANTIZER: Need = Need::new("llama-quantize", || {
    if !KINDS.iter().all(|kind| path(kind).is_ok_and(|path| path.is_file())) {
        quantizer()?.arg("--help").output()?;
    }
    Ok(())
});

/// That one file, or else what makes it.
pub static Q4_K_M: Need = Need::new("models", || smollm2("q4_k_m").map(drop));

/// gral's cache folder.
fn cache() -> Outcome<PathBuf> {
    Ok(Hub::from_env()?.cache.with_file_name(""))
}

/// The one that `.ci/install` puts in the cache, or else the one on `PATH`.
fn quantizer() -> Outcome<Command> {
    let installed = cache()?.join("llama.cpp/bin/llama-quantize");
    Ok(if installed.is_file() { Command::new(installed) } else { Command::new("llama-quantize") })
}

fn quantize(input: &Path, output: &Path, kind: &str) -> Outcome {
    let result = quantizer()?.arg("--allow-requantize").args([input, output]).arg(kind).output()?;
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
    Ok(())
}

/// SmolLM2 as a GGUF file of its own weights.
fn converted() -> Outcome<Gguf> {
    Gguf::converted(real_folder(SMOLLM2)?, 100_000.0)?.with_smollm2_tokenizer(&real_folder(SMOLLM2)?)
}

fn path(kind: &str) -> Outcome<PathBuf> {
    let name = format!("smollm2-{kind}.gguf");
    provided(&name).map_or_else(|| Ok(cache()?.join("tests").join(name)), Ok)
}

/// The file of one of `KINDS`, which is made if it is not there.
pub fn smollm2(kind: &str) -> Outcome<PathBuf> {
    static MAKING: Mutex<()> = Mutex::new(());
    let (path, _making) = (path(kind)?, MAKING.lock()?);
    if !path.is_file() {
        let folder = path.parent().ok_or("the file has no folder")?;
        std::fs::create_dir_all(folder)?;
        let scratch = tempfile::tempdir_in(folder)?;
        converted()?.save(scratch.path())?;
        let (input, output) = (scratch.path().join("model.gguf"), scratch.path().join("quantized.gguf"));
        quantize(&input, &output, kind)?;
        std::fs::rename(output, &path)?;
    }
    Ok(path)
}

/// The mean KL divergence of Q4_K_M's weights from the original ones, on the passage, in nats.
const WEIGHTS_COST: f64 = 0.049;
/// The tokens from one place where distributions are compared to the next.
const STEP: usize = PAGE_SIZE;

/// How a model reads the passage.
#[derive(Clone, Copy, Debug)]
enum Reading {
    TokenByToken,
    StepByStep,
    /// As one prompt, and then all the places in one batch.
    AllAtOnce,
}

/// The passage's whole steps, of up to `most` tokens in all.
fn passage(source: &Source, most: usize) -> Outcome<Vec<u32>> {
    let mut tokens = Tokenizer::open(source)?.encode_raw(&std::fs::read_to_string(data("passage.txt"))?)?;
    tokens.truncate(tokens.len().min(most) / STEP * STEP);
    Ok(tokens)
}

/// The logits after each step of `tokens`.
fn read(
    device: &Device,
    source: &Source,
    precision: Precision,
    tokens: &[u32],
    how: Reading,
) -> Outcome<Vec<Vec<f32>>> {
    let stream = device.stream()?;
    let (model, steps) = (upload(&stream, source, precision)?, tokens.len() / STEP);
    let (sequences, chunk) = match how {
        Reading::TokenByToken => (1, 1),
        Reading::StepByStep => (1, STEP),
        Reading::AllAtOnce => (steps, tokens.len()),
    };
    let options = Options { chunk, pages: 2 * steps + 1, ..Options::new(&model, device, sequences, tokens.len()) };
    let mut engine = Engine::new(&model, &stream, options)?;
    // A request finds all but its last step in the cache, from the one before it or from the longest.
    let mut ends: Vec<_> = (STEP..=tokens.len()).step_by(STEP).collect();
    let turn = usize::from(sequences > 1);
    ends.rotate_right(turn);
    let requests: Vec<_> = ends.iter().map(|&end| Request::greedy(&tokens[..end], 1)).collect();
    let mut logits: Vec<_> =
        serve(&mut engine, &requests, Keep::Logits)?.into_iter().flat_map(|it| it.logits).collect();
    logits.rotate_left(turn);
    assert_eq!(logits.len(), steps);
    Ok(logits)
}

fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let peak = f64::from(logits.iter().copied().fold(f32::MIN, f32::max));
    let total = peak + logits.iter().map(|&logit| (f64::from(logit) - peak).exp()).sum::<f64>().ln();
    logits.iter().map(move |&logit| f64::from(logit) - total)
}

fn mean_divergence(exact: &[Vec<f32>], rounded: &[Vec<f32>]) -> f64 {
    let terms = exact.iter().zip(rounded).flat_map(|(exact, rounded)| log_softmax(exact).zip(log_softmax(rounded)));
    terms.map(|(exact, rounded)| exact.exp() * (exact - rounded)).sum::<f64>() / exact.len() as f64
}

fn q4_k_m_costs_what_the_manual_says(device: &Device) -> Outcome {
    let (original, quantized) = (Source::Folder(real_folder(SMOLLM2)?), Source::File(smollm2("q4_k_m")?));
    let tokens = passage(&quantized, usize::MAX)?;
    let exact = |source| read(device, source, Precision::Exact, &tokens, Reading::AllAtOnce);
    let cost = mean_divergence(&exact(&original)?, &exact(&quantized)?);
    eprintln!("Q4_K_M's weights cost {cost:.5} over {} tokens", tokens.len());
    assert!((cost / WEIGHTS_COST - 1.0).abs() < 0.05, "{cost}");
    Ok(())
}

fn rounding_costs_a_small_part_of_what_q4_k_m_does(device: &Device) -> Outcome {
    let source = Source::File(smollm2("q4_k_m")?);
    let (is_gpu, sample) = (device.properties().kind == DeviceKind::Gpu, if is_slow(device) { 3 } else { 8 });
    let tokens = passage(&source, if is_gpu || chosen().is_some() { usize::MAX } else { sample * STEP })?;
    let exact = &read(&Device::open("cpu")?, &source, Precision::Exact, &tokens, Reading::AllAtOnce)?;
    // Only a GPU rounds a long prompt in a way of its own.
    let long = is_gpu.then_some(Reading::AllAtOnce);
    for how in [Reading::TokenByToken, Reading::StepByStep].into_iter().chain(long) {
        let cost = mean_divergence(exact, &read(device, &source, Precision::Fast, &tokens, how)?);
        eprintln!("{how:?} on {}: rounding costs {cost:.5} over {} tokens", device.id(), tokens.len());
        assert!(cost < WEIGHTS_COST / 10.0, "{how:?}: {cost}");
    }
    Ok(())
}

/// llama.cpp dequantizes each file again, so the answer owes nothing to gral's readers of blocks.
fn each_mixture_is_close_to_its_dequantized_weights() -> Outcome {
    // Quantizing all 30 takes minutes, and each mixture gives these all of its formats.
    const LAYERS: usize = 4;
    let (cpu, folder) = (Device::open("cpu")?, tempfile::tempdir()?);
    let mut model = converted()?;
    let layer_of = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse::<usize>().ok();
    model.tensors.retain(|name, _| layer_of(name).is_none_or(|layer| layer < LAYERS));
    let tokens = passage(&model.count("llama.block_count", LAYERS).save(folder.path())?, 2 * STEP)?;
    let [original, quantized, dequantized] =
        ["model", "blocks", "floats"].map(|name| folder.path().join(format!("{name}.gguf")));
    for kind in ["q2_k", "q3_k_m", "q4_k_s", "q5_k_m", "iq4_xs"] {
        quantize(&original, &quantized, kind)?;
        quantize(&quantized, &dequantized, "f32")?;
        let logits =
            |file: &Path, precision| read(&cpu, &Source::File(file.into()), precision, &tokens, Reading::AllAtOnce);
        let want = logits(&dequantized, Precision::Exact)?;
        assert_close(&logits(&quantized, Precision::Exact)?.concat(), &want.concat(), 0.01);
        let cost = mean_divergence(&want, &logits(&quantized, Precision::Fast)?);
        eprintln!("{kind}: rounding costs {cost:.5}");
        assert!(cost < WEIGHTS_COST / 10.0, "{kind}: {cost}");
    }
    Ok(())
}

static POCL: Need = Need::new("opencl", || pocl().map(drop));

fn pocl() -> Outcome<Device> {
    let mut devices = (0..).map_while(|index| Device::open(&format!("opencl:{index}")).ok());
    Ok(devices.find(|device| device.properties().driver.starts_with("Portable Computing")).ok_or("there is no PoCL")?)
}

fn a_model_larger_than_the_largest_allocation_runs() -> Outcome {
    let (device, folder) = (pocl()?, real_folder(SMOLLM2)?);
    let bytes = std::fs::metadata(folder.file("model.safetensors")?)?.len();
    assert!(bytes > device.properties().max_allocation_bytes + (1 << 16), "the model fits one allocation");
    let (Smollm2Reference { cases, stride, logits }, stream) = (reference("smollm2.json")?, device.stream()?);
    let model = upload(&stream, &Source::Folder(folder), Precision::Exact)?;
    let answer = alone(&model, &stream, &Request::greedy(&cases[0].ids, 1))?;
    assert_close(&every(stride, &answer.logits[0]), &logits["f32"], 0.001);
    Ok(())
}
