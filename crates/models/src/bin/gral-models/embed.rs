//! `gral-models embed`.

use anyhow::Result;
use gral_models::bert::Embedder;
use gral_models::files::Source;

use crate::{Common, check_finite, show_line};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder or a hub id, of a BERT model
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// Each gives one line of numbers
    #[arg(required = true)]
    text: Vec<String>,
}

/// Through `serde_json::Value`, each f32 would be printed with an f64's digits.
#[derive(serde::Serialize)]
struct Output<'a> {
    device: &'a str,
    embeddings: Vec<Vec<f32>>,
}

pub fn run(common: &Common, arguments: &Arguments) -> Result<()> {
    let device = common.open_device()?;
    let stream = device.stream()?;
    let folder = Source::open(&arguments.model)?.into_folder()?;
    let embedder = Embedder::open(&stream, &folder)?;
    if folder.find_any(&["modules.json"])?.is_none() {
        note!("note: {folder} has no modules.json, so each embedding is a plain mean, not normalized");
    }
    let texts = arguments.text.iter().map(|text| embedder.tokenize(text)).collect::<Result<Vec<_>>>()?;
    for (index, text) in texts.iter().enumerate().filter(|(_, text)| text.was_cut) {
        note!("note: the model reads only {} tokens of text {}", text.tokens.len(), index + 1);
    }
    let embeddings = embedder.embed(&stream, &texts)?;
    embeddings.iter().try_for_each(|row| check_finite(row))?;
    if common.json {
        return show_line(serde_json::to_string(&Output { device: device.id(), embeddings })?);
    }
    embeddings.iter().try_for_each(|row| show_line(row.iter().map(f32::to_string).collect::<Vec<_>>().join(" ")))
}
