//! Small models' folders that a test writes, and then changes one setting at a time.

use std::collections::BTreeMap;
use std::fs;

use gral_models::files::{Folder, Source};
use gral_testing::Outcome;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

pub struct Files(pub tempfile::TempDir);

impl Files {
    pub fn new() -> Outcome<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    pub fn folder(&self) -> Folder {
        Folder::local(self.0.path())
    }

    pub fn source(&self) -> Source {
        Source::Folder(self.folder())
    }

    pub fn write(&self, name: &str, text: impl ToString) -> Outcome<&Self> {
        fs::write(self.0.path().join(name), text.to_string())?;
        Ok(self)
    }

    /// Sets some keys of a JSON file, which need not exist.
    pub fn set(&self, name: &str, keys: Value) -> Outcome<&Self> {
        let text = fs::read_to_string(self.0.path().join(name)).unwrap_or("{}".into());
        let mut values: BTreeMap<String, Value> = serde_json::from_str(&text)?;
        values.extend(serde_json::from_value::<BTreeMap<_, _>>(keys)?);
        self.write(name, json!(values))
    }

    /// Adds tensors of arbitrary but fixed values to a safetensors file, which need not exist.
    pub fn add_tensors(&self, file: &str, shapes: &[(impl AsRef<str>, Vec<usize>)]) -> Outcome<&Self> {
        let path = self.0.path().join(file);
        let before = fs::read(&path).ok();
        let mut tensors = before.as_deref().map(SafeTensors::deserialize).transpose()?.map_or(vec![], |f| f.tensors());
        let mut values = (0u32..).flat_map(|index| ((index as f32).powf(1.5).sin() * 0.7).to_le_bytes());
        let bytes: Vec<Vec<u8>> = shapes
            .iter()
            .map(|(_, shape)| values.by_ref().take(4 * shape.iter().product::<usize>()).collect())
            .collect();
        for ((name, shape), bytes) in shapes.iter().zip(&bytes) {
            tensors.push((name.as_ref().into(), TensorView::new(Dtype::F32, shape.clone(), bytes)?));
        }
        fs::write(path, safetensors::serialize(tensors, None)?)?;
        Ok(self)
    }

    /// Writes a tokenizer whose tokens are the printable ASCII characters and `\n` under their codes, `<s>` as 1, and
    /// `</s>` as 2.
    pub fn with_ascii_tokenizer(self) -> Outcome<Self> {
        let text = |id: u8| match id {
            1 => "<s>".into(),
            2 => "</s>".into(),
            b'\n' | b' '..=b'~' => char::from(id).to_string(),
            _ => format!("<{id}>"),
        };
        let vocabulary: BTreeMap<_, _> = (0..127).map(|id| (text(id), id)).collect();
        let added = [1, 2].map(|id| {
            json!({"id": id, "content": text(id), "special": true, "normalized": id == 2,
                   "single_word": false, "lstrip": false, "rstrip": false})
        });
        let model = json!({"type": "BPE", "vocab": vocabulary, "merges": []});
        self.write("tokenizer.json", json!({"added_tokens": added, "model": model}))?;
        Ok(self)
    }
}
