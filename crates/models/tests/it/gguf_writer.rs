//! Writes GGUF files, sound or spoilt, and converts a Hugging Face Llama to one.

use std::collections::BTreeMap;
use std::path::Path;

use gral::QuantFormat;
use gral_models::decoder::{Checkpoint, Config};
use gral_models::files::{Folder, Source};
use gral_models::weights::Weights;
use gral_testing::Outcome;
use serde_json::Value;

const ALIGNMENT: usize = 32;

#[derive(Clone, Default)]
pub struct Gguf {
    /// Each value is its type, and then its bytes.
    pub keys: BTreeMap<String, (u32, Vec<u8>)>,
    pub tensors: BTreeMap<String, Tensor>,
}

#[derive(Clone)]
pub struct Tensor {
    pub kind: u32,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
    /// Instead of where its bytes are.
    pub offset: Option<u64>,
}

impl Tensor {
    pub fn floats(values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { kind: 0, shape: vec![values.len() as u64], bytes, offset: None }
    }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

impl Gguf {
    pub fn count(&mut self, key: &str, value: usize) -> &mut Self {
        self.raw(key, 4, (value as u32).to_le_bytes().into())
    }

    pub fn float(&mut self, key: &str, value: f32) -> &mut Self {
        self.raw(key, 6, value.to_le_bytes().into())
    }

    pub fn text(&mut self, key: &str, value: &str) -> &mut Self {
        self.raw(key, 8, string(value))
    }

    pub fn array(&mut self, key: &str, kind: u32, values: Vec<Vec<u8>>) -> &mut Self {
        self.raw(key, 9, [&kind.to_le_bytes()[..], &(values.len() as u64).to_le_bytes(), &values.concat()].concat())
    }

    pub fn texts(&mut self, key: &str, values: &[impl AsRef<str>]) -> &mut Self {
        self.array(key, 8, values.iter().map(|value| string(value.as_ref())).collect())
    }

    pub fn raw(&mut self, key: &str, kind: u32, bytes: Vec<u8>) -> &mut Self {
        self.keys.insert(key.into(), (kind, bytes));
        self
    }

    pub fn tensor(&mut self, name: &str) -> &mut Tensor {
        self.tensors.get_mut(name).expect("the tensor is there")
    }

    pub fn header(&self) -> Vec<u8> {
        let mut file = b"GGUF\x03\0\0\0".to_vec();
        file.extend([self.tensors.len(), self.keys.len()].iter().flat_map(|&count| (count as u64).to_le_bytes()));
        for (key, (kind, bytes)) in &self.keys {
            file.extend([&string(key), &kind.to_le_bytes()[..], bytes].concat());
        }
        let mut offset = 0;
        for (name, tensor) in &self.tensors {
            file.extend(string(name));
            file.extend((tensor.shape.len() as u32).to_le_bytes());
            file.extend(tensor.shape.iter().rev().flat_map(|axis| axis.to_le_bytes()));
            file.extend(tensor.kind.to_le_bytes());
            file.extend(tensor.offset.unwrap_or(offset as u64).to_le_bytes());
            offset += tensor.bytes.len().next_multiple_of(ALIGNMENT);
        }
        file
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut file = self.header();
        for tensor in self.tensors.values() {
            file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
            file.extend(&tensor.bytes);
        }
        file
    }

    pub fn save(&self, folder: &Path) -> Outcome<Source> {
        let path = folder.join("model.gguf");
        std::fs::write(&path, self.bytes())?;
        Ok(Source::File(path))
    }

    /// The model in `folder`, with no vocabulary. `theta` is its rope's base.
    pub fn converted(folder: Folder, theta: f32) -> Outcome<Self> {
        let weights = Weights::from_folder(&folder)?;
        let config = Checkpoint::open(&Source::Folder(folder))?.config().clone();
        let mut file = Self::default();
        file.text("general.architecture", "llama")
            .text("tokenizer.ggml.model", "no_vocab")
            .count("llama.block_count", config.layers.len())
            .count("llama.context_length", config.context)
            .count("llama.embedding_length", config.hidden)
            .count("llama.feed_forward_length", config.feed_forward)
            .count("llama.attention.head_count", config.heads)
            .count("llama.attention.head_count_kv", config.kv_heads)
            .count("llama.attention.key_length", config.head_dim)
            .float("llama.attention.layer_norm_rms_epsilon", config.eps)
            .float("llama.rope.freq_base", theta);

        let unscaled = |pair: usize| 1.0 / theta.powf(2.0 * pair as f32 / config.head_dim as f32);
        let divisors: Vec<_> =
            config.rope.frequencies.iter().enumerate().map(|(pair, value)| unscaled(pair) / value).collect();
        file.tensors.insert("rope_freqs.weight".into(), Tensor::floats(&divisors));
        for name in weights.names() {
            file.tensors.insert(gguf_name(name), converted_tensor(&weights.get(name)?, &config)?);
        }
        Ok(file)
    }

    /// Adds the tokenizer of SmolLM2, which is in `folder`.
    pub fn with_smollm2_tokenizer(mut self, folder: &Folder) -> Outcome<Self> {
        let json = |name| -> Outcome<Value> { Ok(serde_json::from_slice(&std::fs::read(folder.file(name)?)?)?) };
        let (tokenizer, config) = (json("tokenizer.json")?, json("tokenizer_config.json")?);
        let ids: BTreeMap<String, usize> = serde_json::from_value(tokenizer["model"]["vocab"].clone())?;
        let merges: Vec<String> = serde_json::from_value(tokenizer["model"]["merges"].clone())?;
        let mut tokens: Vec<_> = ids.keys().collect();
        tokens.sort_by_key(|token| ids[*token]);
        // The added tokens come first, and are all control tokens.
        let added = tokenizer["added_tokens"].as_array().map_or(0, Vec::len);
        let types = (0..tokens.len()).map(|id| if id < added { 3i32 } else { 1 }.to_le_bytes().into()).collect();
        self.text("tokenizer.ggml.model", "gpt2")
            .text("tokenizer.ggml.pre", "smollm")
            .texts("tokenizer.ggml.tokens", &tokens)
            .texts("tokenizer.ggml.merges", &merges)
            .array("tokenizer.ggml.token_type", 5, types)
            .count("tokenizer.ggml.bos_token_id", 1)
            .count("tokenizer.ggml.eos_token_id", 2)
            .text("tokenizer.chat_template", config["chat_template"].as_str().ok_or("no chat template")?);
        Ok(self)
    }

    /// Adds a SentencePiece vocabulary: `<unk>`, `<s>`, `</s>`, the two bytes of é, and a few pieces.
    pub fn with_small_vocabulary(mut self) -> Self {
        let tokens = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "bc", "ab", "▁a", "▁abc"];
        let scores = (0..tokens.len()).map(|id| (-(id as f32)).to_le_bytes().into()).collect();
        let types = [2i32, 3, 3, 6, 6, 1, 1, 1, 1, 1, 1, 1, 1].map(|kind| kind.to_le_bytes().into());
        self.text("tokenizer.ggml.model", "llama")
            .texts("tokenizer.ggml.tokens", &tokens)
            .array("tokenizer.ggml.scores", 6, scores)
            .array("tokenizer.ggml.token_type", 5, types.into())
            .count("tokenizer.ggml.bos_token_id", 1)
            .count("tokenizer.ggml.eos_token_id", 2);
        self
    }
}

pub fn tiny_gguf() -> Outcome<Gguf> {
    Gguf::converted(crate::support::tiny_llama(), 500.0)
}

fn gguf_name(name: &str) -> String {
    let renames = [
        ("model.embed_tokens", "token_embd"),
        ("model.norm", "output_norm"),
        ("lm_head", "output"),
        ("model.layers", "blk"),
        ("input_layernorm", "attn_norm"),
        ("post_attention_layernorm", "ffn_norm"),
        ("self_attn.o_proj", "attn_output"),
        ("self_attn.", "attn_"),
        ("mlp.", "ffn_"),
        ("_proj", ""),
    ];
    renames.iter().fold(name.into(), |name, (from, to)| name.replace(from, to))
}

fn converted_tensor(tensor: &gral_models::weights::Tensor, config: &Config) -> Outcome<Tensor> {
    let &[rows, columns] = tensor.shape else { return Ok(Tensor::floats(&tensor.to_f32()?)) };
    let mut bytes = tensor.bytes.to_vec();
    if tensor.name.contains("q_proj") || tensor.name.contains("k_proj") {
        // GGUF puts the two rows of each rotary pair next to each other.
        let source: Vec<_> = tensor.bytes.chunks(bytes.len() / rows).collect();
        let pairs = source.chunks(config.head_dim).flat_map(|head| head.iter().zip(&head[config.head_dim / 2..]));
        bytes = pairs.flat_map(|(first, second)| [*first, *second]).collect::<Vec<_>>().concat();
    }
    let kind = if tensor.format == QuantFormat::F16 { 1 } else { 30 };
    Ok(Tensor { kind, shape: vec![rows as u64, columns as u64], bytes, offset: None })
}
