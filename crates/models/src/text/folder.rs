//! A `tokenizer.json`, with what transformers takes from the files beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Value, from_value, json};
use tokenizers::normalizers::{BertNormalizer, NFC, Replace};
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, TruncationDirection};

use super::{Encoder, words};
use crate::files::{Folder, Settings, cannot_read, read_text};

pub(crate) struct TokenizerFiles {
    /// It neither pads nor truncates.
    pub(crate) encoder: Encoder,
    /// `tokenizer_config.json`.
    pub(crate) config: Settings,
    pub(crate) truncation_side: TruncationDirection,
    /// By names such as `bos_token`.
    pub(super) special_tokens: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

impl TokenizerFiles {
    pub(crate) fn read(path: &Path, folder: &Folder) -> Result<Self> {
        // The tokenizers crate panics on some malformed JSON, so the syntax is checked first.
        let text = read_text(path)?;
        let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&text).and_then(|_| serde_json::from_str(&text));
        let mut inner: tokenizers::Tokenizer = parsed.with_context(|| cannot_read(path))?;
        let config = folder.settings("tokenizer_config.json")?;
        config.refuse(&[("split_special_tokens", json!(false)), ("fix_mistral_regex", json!(false))])?;
        let truncation_side = match config.get::<String>("truncation_side")?.as_deref() {
            Some("left") => TruncationDirection::Left,
            Some(_) => config.refuse(&[("truncation_side", json!("right"))]).map(|()| TruncationDirection::Right)?,
            None => inner.get_truncation().map(|saved| saved.direction).unwrap_or_default(),
        };
        inner.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;

        let mut special_tokens = BTreeMap::new();
        apply_class(&mut inner, &config, &mut special_tokens)?;
        let mut unnamed = read_special_tokens(&config, &mut special_tokens);
        let listed = match config.get("added_tokens_decoder")? {
            Some(listed) => listed,
            // Only older configs, which list no tokens, are completed by these two files.
            None => {
                unnamed.extend(read_special_tokens(&folder.settings("special_tokens_map.json")?, &mut special_tokens));
                let ids: BTreeMap<String, u32> = folder.optional_json("added_tokens.json")?.unwrap_or_default();
                ids.into_iter().map(|(text, id)| (id, text.into())).collect()
            }
        };
        add_tokens(&mut inner, &listed, special_tokens.values().chain(&unnamed).map(String::as_str).collect())?;
        Ok(Self { encoder: Encoder { inner, scores: None }, config, truncation_side, special_tokens })
    }

    /// A file of its own comes before the template in the config.
    pub(super) fn chat_template(&self, folder: &Folder) -> Result<Option<String>> {
        if let Some(path) = folder.find_any(&["chat_template.jinja"])? {
            return read_text(&path).map(Some);
        }
        Ok(match self.config.get("chat_template")? {
            Some(Templates::One(source)) => Some(source),
            Some(Templates::Named(all)) => {
                let default = all.into_iter().find(|one| one.name == "default");
                Some(default.context("none of the chat templates is named `default`")?.template)
            }
            None => None,
        })
    }
}

/// transformers' classes for BERT, Llama 2, Qwen and Gemma build these steps from the config, whatever `tokenizer.json` says.
fn apply_class(
    tokenizer: &mut tokenizers::Tokenizer,
    config: &Settings,
    special_tokens: &mut BTreeMap<String, String>,
) -> Result<()> {
    let class = config.get::<String>("tokenizer_class")?;
    match (class.as_deref().map(|class| class.trim_end_matches("Fast")), tokenizer.get_model()) {
        (Some("BertTokenizer") | None, ModelWrapper::WordPiece(_)) => {
            let splits_chinese = config.get("tokenize_chinese_chars")?.unwrap_or(true);
            let lower_case = config.get("do_lower_case")?.unwrap_or(true);
            let strip_accents = config.get("strip_accents")?;
            tokenizer.with_normalizer(Some(BertNormalizer::new(true, splits_chinese, strip_accents, lower_case)));
        }
        (Some("LlamaTokenizer"), ModelWrapper::BPE(model)) if model.byte_fallback => {
            let scheme = match (config.get("add_prefix_space")?, config.get("legacy")?) {
                (Some(false), _) => "never",
                (_, Some(true)) => "always",
                _ => "first",
            };
            let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false});
            tokenizer.with_normalizer(None::<NormalizerWrapper>);
            tokenizer.with_pre_tokenizer(Some(from_value::<PreTokenizerWrapper>(spaces)?));
            let defaults = [("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")];
            special_tokens.extend(defaults.map(|(name, text)| (name.into(), text.into())));
        }
        (Some("Qwen2Tokenizer"), ModelWrapper::BPE(_)) => {
            config.refuse(&[("add_prefix_space", json!(false))])?;
            tokenizer.with_normalizer(Some(NFC));
            tokenizer.with_pre_tokenizer(Some(words::pre_tokenizer(words::split(words::QWEN2))?));
            special_tokens.extend(["eos", "pad", "unk"].map(|role| (format!("{role}_token"), "<|endoftext|>".into())));
        }
        (Some("GemmaTokenizer"), ModelWrapper::BPE(model)) if model.byte_fallback => {
            tokenizer.with_normalizer(Some(Replace::new(" ", "▁").map_err(|error| anyhow!(error))?));
            tokenizer.with_pre_tokenizer(None::<PreTokenizerWrapper>);
            let roles = ["bos", "eos", "pad", "unk", "mask"];
            special_tokens.extend(roles.map(|role| (format!("{role}_token"), format!("<{role}>"))));
        }
        _ => {}
    }
    Ok(())
}

/// A token is written as its text, or as an object that also has its flags.
fn text_of(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

/// Updates the special tokens that have names, and returns those that have none.
fn read_special_tokens(settings: &Settings, named: &mut BTreeMap<String, String>) -> Vec<String> {
    let mut unnamed = Vec::new();
    let mut entries: Vec<_> = settings.entries().filter(|(key, _)| key.ends_with("_token")).collect();
    let extras = ["additional_special_tokens", "extra_special_tokens"];
    for (_, extra) in settings.entries().filter(|(key, _)| extras.contains(key)) {
        unnamed.extend(extra.as_array().into_iter().flatten().filter_map(text_of).map(String::from));
        entries.extend(extra.as_object().into_iter().flatten().map(|(name, token)| (name.as_str(), token)));
    }
    for (name, token) in entries {
        match text_of(token) {
            Some(text) => named.insert(name.into(), text.into()),
            None => named.remove(name),
        };
    }
    unnamed
}

/// Adds the tokens that only the other files list.
fn add_tokens(
    tokenizer: &mut tokenizers::Tokenizer,
    listed: &BTreeMap<u32, Value>,
    special: BTreeSet<&str>,
) -> Result<()> {
    let known = tokenizer.get_added_vocabulary().get_vocab();
    let mut new = BTreeMap::new();
    for (&id, token) in listed {
        let text = text_of(token).with_context(|| format!("the added token {id} has no text"))?;
        let flag = |name: &str| token.get(name).and_then(Value::as_bool);
        let is_special = flag("special").unwrap_or(false) || special.contains(text);
        if !known.contains_key(text) {
            let token = AddedToken::from(text, is_special).normalized(flag("normalized").unwrap_or(!is_special));
            let [lstrip, rstrip, single_word] =
                ["lstrip", "rstrip", "single_word"].map(|name| flag(name) == Some(true));
            new.insert(id, token.lstrip(lstrip).rstrip(rstrip).single_word(single_word));
        }
    }
    // Even with no token, this renews the search for those that the normalizer changes.
    tokenizer.add_tokens(&new.values().cloned().collect::<Vec<_>>());
    for (id, AddedToken { content, .. }) in new {
        ensure!(tokenizer.token_to_id(&content) == Some(id), "tokenizer.json does not have `{content}` as token {id}");
    }
    let added = tokenizer.get_added_vocabulary();
    let special = special.into_iter().filter(|text| !added.is_special_token(text)).map(|text| {
        let known = added.get_vocab().get(text).and_then(|id| added.get_added_tokens_decoder().get(id));
        known.map_or_else(|| AddedToken::from(text, true), |token| token.clone().special(true))
    });
    let special: Vec<_> = special.collect();
    tokenizer.add_tokens(&special);
    Ok(())
}
