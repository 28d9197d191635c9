//! A BERT's sizes, and what sentence-transformers does with its output.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{Folder, Settings};
use crate::limits::{MAX_LAYERS, MAX_SIZE, check_sizes};

/// Room for the two special tokens and one of the text.
const MIN_TOKENS: usize = 3;

/// `config.json`.
#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(rename = "num_hidden_layers")]
    pub(super) layers: usize,
    #[serde(rename = "hidden_size")]
    pub(super) hidden: usize,
    #[serde(rename = "intermediate_size")]
    pub(super) feed_forward: usize,
    #[serde(rename = "num_attention_heads")]
    pub(super) heads: usize,
    #[serde(rename = "vocab_size")]
    pub(super) vocabulary: usize,
    #[serde(rename = "max_position_embeddings")]
    pub(super) positions: usize,
    #[serde(rename = "type_vocab_size")]
    pub(super) token_types: usize,
    #[serde(rename = "layer_norm_eps")]
    pub(super) eps: f32,
    /// Whether a token sees only those before it.
    #[serde(default)]
    pub(super) is_decoder: bool,
    hidden_act: String,
    position_embedding_type: Option<String>,
}

impl Config {
    pub(super) fn read(folder: &Folder) -> Result<Self> {
        let config: Self = folder.config("bert")?;
        ensure!(config.hidden_act == "gelu", "the activation `{}` is not supported: only gelu is", config.hidden_act);
        folder.settings("config.json")?.refuse(&[("is_causal", json!(config.is_decoder))])?;
        let positions = config.position_embedding_type.as_deref().unwrap_or("absolute");
        ensure!(positions == "absolute", "`{positions}` positions are not supported: only absolute ones are");
        check_sizes(&[
            ("number of layers", config.layers, MAX_LAYERS),
            ("hidden size", config.hidden, MAX_SIZE),
            ("feed-forward size", config.feed_forward, MAX_SIZE),
            ("number of heads", config.heads, config.hidden),
            ("vocabulary size", config.vocabulary, MAX_SIZE),
            ("number of positions", config.positions, MAX_SIZE),
            ("number of token types", config.token_types, MAX_SIZE),
        ])?;
        let Self { hidden, heads, .. } = config;
        ensure!(hidden.is_multiple_of(heads), "{heads} heads do not divide the hidden size, {hidden}");
        Ok(config)
    }
}

/// How a text's states become one vector.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pooling {
    Mean,
    FirstToken,
}

/// The steps around the network.
pub(super) struct Pipeline {
    pub(super) max_tokens: usize,
    pub(super) lower_case: bool,
    pub(super) pooling: Pooling,
    pub(super) normalize: bool,
    /// What every text starts with.
    pub(super) prompt: String,
    pub(super) pools_prompt: bool,
    /// How many of a vector's values are kept, after any normalization.
    pub(super) dimensions: usize,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    kind: String,
}

impl Pipeline {
    /// A model with no `modules.json` gets the mean and no normalization, as it does in sentence-transformers.
    pub(super) fn read(folder: &Folder, config: &Config, tokenizer_config: &Settings) -> Result<Self> {
        let sentence = folder.settings("sentence_bert_config.json")?;
        let max_tokens = max_tokens(&sentence, tokenizer_config)?.min(config.positions);
        ensure!(max_tokens >= MIN_TOKENS, "it takes texts of only {max_tokens} tokens");
        check_transformer(&sentence)?;

        let model = folder.settings("config_sentence_transformers.json")?;
        model.refuse(&[("model_type", json!("SentenceTransformer"))])?;
        let prompt = match model.get::<String>("default_prompt_name")? {
            Some(name) => {
                model.section("prompts")?.get(&name)?.with_context(|| format!("it has no prompt `{name}`"))?
            }
            None => String::new(),
        };
        let dimensions = model.get("truncate_dim")?.unwrap_or(config.hidden).min(config.hidden);
        ensure!(dimensions > 0, "its truncate_dim is 0");
        let lower_case = sentence.get("do_lower_case")?.unwrap_or(false);
        let (pooling, pools_prompt, normalize) = (Pooling::Mean, true, false);
        let mut pipeline = Self { max_tokens, lower_case, pooling, normalize, prompt, pools_prompt, dimensions };
        if let Some(modules) = folder.optional_json("modules.json")? {
            pipeline.apply_modules(folder, modules)?;
        }
        Ok(pipeline)
    }

    fn apply_modules(&mut self, folder: &Folder, modules: Vec<Module>) -> Result<()> {
        let mut is_pooled = false;
        for (index, Module { path, kind }) in modules.into_iter().enumerate() {
            // A class of another package is the model's own code, whatever its name.
            match kind.strip_prefix("sentence_transformers.").and_then(|class| class.rsplit('.').next()) {
                Some("Transformer") if index == 0 && ["", "."].contains(&path.as_str()) => {}
                Some("Pooling") if !is_pooled => {
                    let settings = folder.settings(&format!("{path}/config.json"))?;
                    self.pooling = pooling(&settings).with_context(|| format!("in {path}/config.json"))?;
                    self.pools_prompt = settings.get("include_prompt")?.unwrap_or(true);
                    is_pooled = true;
                }
                Some("Normalize") if is_pooled => self.normalize = true,
                _ => bail!("the module {kind} is not supported as step {index}, in the folder `{path}`"),
            }
        }
        ensure!(is_pooled, "its modules.json has no pooling");
        Ok(())
    }
}

/// The arguments for the tokenizer have an older name and a newer one.
const TOKENIZER_ARGUMENTS: [&str; 2] = ["tokenizer_args", "processor_kwargs"];

fn max_tokens(sentence: &Settings, tokenizer_config: &Settings) -> Result<usize> {
    // It is a float, because "no limit" is written as 10³⁰ or as infinity.
    let mut limit = sentence.get::<f64>("max_seq_length")?.or(tokenizer_config.get("model_max_length")?);
    for key in TOKENIZER_ARGUMENTS {
        limit = sentence.section(key)?.get("model_max_length")?.or(limit);
    }
    Ok(limit.map_or(usize::MAX, |limit| limit as usize))
}

/// Refuses the settings that would make the first module anything but BERT's last states of a plain text.
fn check_transformer(sentence: &Settings) -> Result<()> {
    sentence.refuse(&[
        ("transformer_task", json!("feature-extraction")),
        ("module_output_name", json!("token_embeddings")),
        ("modality_config", json!({"text": {"method": "forward", "method_output_name": "last_hidden_state"}})),
        ("processing_kwargs", Value::Null),
        ("tokenizer_name_or_path", Value::Null),
    ])?;
    for key in TOKENIZER_ARGUMENTS {
        sentence.section(key)?.refuse_others(&["model_max_length", "trust_remote_code"])?;
    }
    for key in ["model_args", "model_kwargs", "config_args", "config_kwargs"] {
        sentence.section(key)?.refuse_others(&["trust_remote_code"])?;
    }
    Ok(())
}

fn pooling(config: &Settings) -> Result<Pooling> {
    // Older files have a flag for each mode, and newer ones name one or several.
    let modes: Vec<String> = match config.get("pooling_mode")? {
        Some(Value::String(mode)) => vec![mode],
        Some(modes) => serde_json::from_value(modes)?,
        None => {
            let flags = config.entries().filter(|(_, value)| value.as_bool() == Some(true));
            flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).map(String::from).collect()
        }
    };
    match modes.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["mean_tokens" | "mean"] => Ok(Pooling::Mean),
        ["cls_token" | "cls"] => Ok(Pooling::FirstToken),
        _ => bail!("the pooling {modes:?} is not supported: only the mean and the first token are"),
    }
}
