//! Where the tests' files are, and the checks that they share.

use std::path::{Path, PathBuf};

use gral_models::files::{Folder, Source};
use gral_testing::{Need, Outcome};
use serde::de::DeserializeOwned;

pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const RESNET18: &str = "timm/resnet18.a1_in1k";
pub const RESNET50: &str = "timm/resnet50.a1_in1k";
pub const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";

pub static SMOLLM2_WEIGHTS: Need = Need::new("models", || has_weights(SMOLLM2));
pub static RESNET18_WEIGHTS: Need = Need::new("models", || has_weights(RESNET18));
pub static RESNET50_WEIGHTS: Need = Need::new("models", || has_weights(RESNET50));
pub static MINILM_WEIGHTS: Need = Need::new("models", || has_weights(MINILM));

fn has_weights(id: &str) -> Outcome {
    real_folder(id)?.file("model.safetensors")?;
    Ok(())
}

/// A committed file. The crate's folder is read at run time, so that the test binary can move to another machine.
pub fn data(name: &str) -> PathBuf {
    let root = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&root).join("tests/data").join(name)
}

pub fn reference<T: DeserializeOwned>(name: &str) -> Outcome<T> {
    Ok(serde_json::from_slice(&std::fs::read(data(name))?)?)
}

/// What `GRAL_TEST_MODELS` has under `name`, if that variable is set.
pub fn provided(name: &str) -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os("GRAL_TEST_MODELS")?).join(name))
}

/// The `--model` argument for a real model: its folder under `GRAL_TEST_MODELS`, or else its hub id.
pub fn real_model(id: &str) -> String {
    let name = id.rsplit('/').next().unwrap_or(id);
    provided(name).map_or(id.into(), |path| path.display().to_string())
}

pub fn real_folder(id: &str) -> Outcome<Folder> {
    Ok(Source::open(&real_model(id))?.into_folder()?)
}

pub fn tiny_llama() -> Folder {
    Folder::local(&data("tiny-llama"))
}

/// A copy of the tiny Llama that a test may spoil.
pub fn copy_of_tiny_llama() -> Outcome<tempfile::TempDir> {
    copy_of("tiny-llama")
}

pub fn copy_of(name: &str) -> Outcome<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    for entry in data(name).read_dir()? {
        let entry = entry?;
        std::fs::write(folder.path().join(entry.file_name()), std::fs::read(entry.path())?)?;
    }
    Ok(folder)
}

#[track_caller]
pub fn assert_refused<T>(result: anyhow::Result<T>, cause: &str) {
    let Err(error) = result else { panic!("accepted, but expected an error that says `{cause}`") };
    let message = format!("{error:#}");
    assert!(message.contains(cause), "expected `{cause}` in: {message}");
}

#[track_caller]
pub fn assert_close(got: &[f32], want: &[f32], tolerance: f32) {
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert!((got - want).abs() <= tolerance, "value {index} is {got}, more than {tolerance} from {want}");
    }
}

pub fn every(stride: usize, values: &[f32]) -> Vec<f32> {
    values.iter().copied().step_by(stride).collect()
}

/// `smollm2.json`.
#[derive(serde::Deserialize)]
pub struct Smollm2Reference {
    pub cases: Vec<PromptCase>,
    pub stride: usize,
    /// After the first case's prompt, for each kind of weights.
    pub logits: std::collections::HashMap<String, Vec<f32>>,
}

#[derive(serde::Deserialize)]
pub struct PromptCase {
    pub prompt: String,
    pub raw: bool,
    pub limit: usize,
    pub ids: Vec<u32>,
    pub tokens: Vec<u32>,
    pub text: String,
}
