//! Rebuilds the tokenizer that a GGUF file describes: byte-level BPE, or SentencePiece's BPE.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{from_value, json};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper};

use super::words::{self, bytes};
use super::{ChatTemplate, Encoder, Tokenizer};
use crate::weights::gguf::Metadata;

/// llama.cpp stops at these by their text, whatever the file says of them.
const ENDS: [&str; 24] = [
    "</s>",
    "<eos>",
    "<EOT>",
    "_<EOT>",
    "[EOS]",
    "[EOT]",
    "[e~[",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<|call|>",
    "<|calls|>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eot_id|>",
    "<|flush|>",
    "<|ifm|im_end|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
];
/// It also stops at the tokens with these roles, and knows these spellings where the file names none.
const ENDING_ROLES: [(&str, &[&str]); 6] = [
    ("eos", &[]),
    ("eot", &[]),
    ("eom", &[]),
    ("fim_pad", &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"]),
    ("fim_rep", &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"]),
    ("fim_sep", &["<|file_sep|>", "<|plamo:file_separator|>"]),
];
/// What a template calls each special token, and its role in the file, which does spell `seperator` so.
const TEMPLATE_TOKENS: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("sep_token", "seperator"),
    ("pad_token", "padding"),
    ("mask_token", "mask"),
];
const MAX_TOKEN_BYTES: usize = 1024;

// Values of `tokenizer.ggml.token_type`.
const UNKNOWN: usize = 2;
const CONTROL: usize = 3;
const USER_DEFINED: usize = 4;

pub(super) fn read(metadata: &Metadata) -> Result<Tokenizer> {
    let kind = metadata.optional::<&str>("tokenizer.ggml.model")?.unwrap_or("none");
    ensure!(!matches!(kind, "none" | "no_vocab"), "the file has no vocabulary: pass --tokenizer");
    let tokens: Vec<&str> = metadata.get("tokenizer.ggml.tokens")?;
    let longest = tokens.iter().map(|token| token.len()).max().unwrap_or(0);
    ensure!(longest <= MAX_TOKEN_BYTES, "a token has {longest} bytes, and the limit is {MAX_TOKEN_BYTES}");
    for step in ["nfc", "lowercase", "strip_accents"] {
        metadata.section("tokenizer.ggml.normalizer").refuse(step, &[false])?;
    }
    let ((mut inner, starts_with_bos), scores) = match kind {
        "gpt2" => (byte_level(metadata, &tokens)?, None),
        "llama" => {
            let scores: Vec<f32> = metadata.get("tokenizer.ggml.scores")?;
            ensure!(scores.len() == tokens.len(), "there are {} scores for {} tokens", scores.len(), tokens.len());
            ((sentence_piece(metadata, &tokens)?, true), Some(scores))
        }
        _ => bail!("the file's tokenizer, `{kind}`, is not supported: pass --tokenizer"),
    };

    let special = |role: &str| -> Result<Option<u32>> {
        let id = metadata.optional::<usize>(&format!("tokenizer.ggml.{role}_token_id"))?;
        ensure!(id.is_none_or(|id| id < tokens.len()), "the {role} token is outside the vocabulary");
        // SentencePiece puts these first, unless it is told otherwise.
        let usual = ["unknown", "bos", "eos"].iter().position(|&first| first == role);
        Ok(id.or(usual.filter(|&id| kind == "llama" && id < tokens.len())).map(|id| id as u32))
    };
    let mut stop_tokens = ends_by_text(&inner);
    let mut control = stop_tokens.clone();
    for (role, spellings) in ENDING_ROLES {
        let named = special(role)?;
        let spelt = spellings.iter().find_map(|text| inner.token_to_id(text)).filter(|_| named.is_none());
        control.extend(spelt);
        stop_tokens.extend(named.or(spelt));
    }

    // Phi-3's added tokens take the spaces after them, which only the model's name tells.
    let name = metadata.optional::<&str>("general.name")?.unwrap_or_default().to_lowercase();
    let is_phi3 = name.contains("phi-3") || name.contains("phi3");
    let types = metadata.optional::<Vec<usize>>("tokenizer.ggml.token_type")?.unwrap_or_default();
    let added = tokens.iter().enumerate().filter_map(|(id, &token)| {
        let is_control = control.contains(&(id as u32)) || matches!(types.get(id), Some(&(UNKNOWN | CONTROL)));
        let takes_spaces = is_phi3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&token);
        (is_control || types.get(id) == Some(&USER_DEFINED))
            .then(|| AddedToken::from(token, is_control).normalized(false).rstrip(takes_spaces))
    });
    inner.add_tokens(&added.collect::<Vec<_>>());

    let mut special_tokens = BTreeMap::new();
    for (name, role) in TEMPLATE_TOKENS {
        special_tokens.extend(special(role)?.map(|id| (name.to_owned(), tokens[id as usize].to_owned())));
    }
    let source = metadata.optional::<&str>("tokenizer.chat_template")?;
    let starts_with_bos = metadata.optional("tokenizer.ggml.add_bos_token")?.unwrap_or(starts_with_bos);
    let ends_with_eos = metadata.optional("tokenizer.ggml.add_eos_token")?.unwrap_or(false);
    Ok(Tokenizer {
        encoder: Encoder { inner, scores },
        first_token: special("bos")?.filter(|_| starts_with_bos),
        last_token: special("eos")?.filter(|_| ends_with_eos),
        chat: source.map(|source| ChatTemplate { source: source.into(), special_tokens }),
        stop_tokens: stop_tokens.into_iter().collect(),
    })
}

fn ends_by_text(tokenizer: &tokenizers::Tokenizer) -> BTreeSet<u32> {
    let has_any = |texts: &[&str]| texts.iter().any(|text| tokenizer.token_to_id(text).is_some());
    let ends = ENDS.into_iter().filter(|&text| match text {
        // In the Harmony format this ends a message inside the answer.
        "<|end|>" => !(has_any(&["<|call|>", "<|calls|>"]) && has_any(&["<|return|>", "<|flush|>"])),
        // In these vocabularies it is HTML.
        "</s>" => !has_any(&["<|tool_response>", "<|plamo:eos|>", "<rfl:parameter name=\""]),
        _ => true,
    });
    ends.filter_map(|text| tokenizer.token_to_id(text)).collect()
}

fn vocabulary(tokens: &[&str]) -> Vocab {
    tokens.iter().map(|&token| token.to_owned()).zip(0..).collect()
}

/// Also says whether this kind starts a text with the BOS token.
fn byte_level(metadata: &Metadata, tokens: &[&str]) -> Result<(tokenizers::Tokenizer, bool)> {
    let name = metadata.optional("tokenizer.ggml.pre")?.filter(|name| !["", "default"].contains(name));
    let name =
        name.context("the file names no pre-tokenizer, so how it splits words is ambiguous: pass --tokenizer")?;
    // The vocabularies that start a text with BOS also take a word that is a token as it is, whatever the merges say.
    let (steps, is_like_llama3) = match name {
        "gpt-2" => (json!([bytes(true)]), false),
        "smollm" => (json!([{"type": "Digits", "individual_digits": true}, bytes(true)]), false),
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" => (words::split(words::LLAMA3), true),
        "qwen2" | "deepseek-r1-qwen" => (words::split(words::QWEN2), false),
        "tekken" => (words::split(words::TEKKEN), true),
        other => bail!("the file's pre-tokenizer, `{other}`, is not supported: pass --tokenizer"),
    };
    let merges = metadata.get::<Vec<&str>>("tokenizer.ggml.merges")?.into_iter().map(|merge| {
        let (left, right) = merge.split_once(' ').with_context(|| format!("the merge `{merge:.100}` is not a pair"))?;
        Ok((left.to_owned(), right.to_owned()))
    });
    let model = BPE::builder().vocab_and_merges(vocabulary(tokens), merges.collect::<Result<_>>()?);
    let mut tokenizer =
        tokenizers::Tokenizer::new(model.ignore_merges(is_like_llama3).build().map_err(|e| anyhow!(e))?);
    tokenizer
        .with_pre_tokenizer(Some(words::pre_tokenizer(steps)?))
        .with_decoder(Some(from_value::<DecoderWrapper>(bytes(false))?));
    Ok((tokenizer, is_like_llama3))
}

fn sentence_piece(metadata: &Metadata, tokens: &[&str]) -> Result<tokenizers::Tokenizer> {
    // The encoder merges by score, and this model only looks up the pieces.
    let model = BPE::builder().vocab_and_merges(vocabulary(tokens), Vec::new()).ignore_merges(true).byte_fallback(true);
    let mut tokenizer = tokenizers::Tokenizer::new(model.build().map_err(|error| anyhow!(error))?);

    let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut normalizers = vec![replace(" ", "▁")];
    let mut decoders = vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    if metadata.optional("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
        normalizers.insert(0, json!({"type": "Prepend", "prepend": "▁"}));
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    let normalizer: NormalizerWrapper = from_value(json!({"type": "Sequence", "normalizers": normalizers}))?;
    let decoder: DecoderWrapper = from_value(json!({"type": "Sequence", "decoders": decoders}))?;
    tokenizer.with_normalizer(Some(normalizer)).with_decoder(Some(decoder));
    Ok(tokenizer)
}
