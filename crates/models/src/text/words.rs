//! How byte-level BPE vocabularies split a text into words.

use anyhow::Result;
use serde_json::{Value, from_value, json};
use tokenizers::PreTokenizerWrapper;

pub(super) const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
/// Llama 3's, with each digit apart.
pub(super) const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
/// Mistral's since Nemo, which ends a word where a capital follows a small letter. As in llama.cpp, only ASCII has a case.
pub(super) const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?(?:[^\P{L}a-z]*[^\P{L}A-Z]+|[^\P{L}a-z]+[^\P{L}A-Z]*)|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

/// The step that spells each byte as a character, perhaps after splitting as GPT-2 does.
pub(super) fn bytes(gpt2_words: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": gpt2_words})
}

/// The steps that make a word of each match of `pattern`.
pub(super) fn split(pattern: &str) -> Value {
    json!([{"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false}, bytes(false)])
}

pub(super) fn pre_tokenizer(steps: Value) -> Result<PreTokenizerWrapper> {
    Ok(from_value(json!({"type": "Sequence", "pretokenizers": steps}))?)
}
