//! From a prompt to tokens, and from tokens to text as they arrive.

mod chat;
mod encoder;
mod folder;
mod gguf;
mod jinja;
mod words;

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::files::{Folder, Source, cannot_read};
use chat::ChatTemplate;
pub(crate) use encoder::Encoder;
pub(crate) use folder::TokenizerFiles;

/// A language model's tokenizer, with its chat template.
pub struct Tokenizer {
    encoder: Encoder,
    /// What a raw prompt starts and ends with, where the encoder does not add it.
    first_token: Option<u32>,
    last_token: Option<u32>,
    chat: Option<ChatTemplate>,
    stop_tokens: Vec<u32>,
}

impl Tokenizer {
    /// Opens what `--tokenizer` names: a `tokenizer.json`, a GGUF file, a folder or a hub id.
    pub fn open(source: &Source) -> Result<Self> {
        match source {
            Source::Folder(folder) => Self::from_folder(folder),
            Source::File(path) if path.extension().is_some_and(|extension| extension == "json") => {
                Self::from_json(path, &Folder::local(path.parent().unwrap_or(Path::new(""))))
            }
            Source::File(path) => gguf::read(&crate::weights::gguf::open(path)?.0).with_context(|| cannot_read(path)),
        }
    }

    fn from_folder(folder: &Folder) -> Result<Self> {
        let path = folder.find_any(&["tokenizer.json"])?;
        Self::from_json(&path.with_context(|| format!("{folder} has no tokenizer.json: pass --tokenizer"))?, folder)
    }

    fn from_json(path: &Path, folder: &Folder) -> Result<Self> {
        let files = TokenizerFiles::read(path, folder)?;
        let source = files.chat_template(folder)?;
        let TokenizerFiles { encoder, special_tokens, .. } = files;
        let eos = special_tokens.get("eos_token").and_then(|token| encoder.inner.token_to_id(token));
        let chat = source.map(|source| ChatTemplate { source, special_tokens });
        Ok(Self { encoder, first_token: None, last_token: None, chat, stop_tokens: eos.into_iter().collect() })
    }

    /// Whether `encode_chat` can work.
    pub fn has_chat_template(&self) -> bool {
        self.chat.is_some()
    }

    /// The tokens that end an answer.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    /// The tokens of a text that the model is to continue.
    pub fn encode_raw(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.encoder.encode(text, None, true)?;
        Ok(self.first_token.iter().chain(encoding.get_ids()).chain(&self.last_token).copied().collect())
    }

    /// The tokens of a conversation in which a user has said `message`, and the model speaks next.
    ///
    /// The spelling of a control token in `message` is plain text.
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>> {
        self.encode_chat_after(None, message)
    }

    /// As [`encode_chat`](Self::encode_chat), perhaps after a system message, which is plain text too.
    pub fn encode_chat_after(&self, system: Option<&str>, message: &str) -> Result<Vec<u32>> {
        let template = self.chat.as_ref().context("the model has no chat template")?;
        let texts = [system.unwrap_or_default(), message];
        let ([marked_system, message], mark) = self.encoder.mark_control_tokens(texts, &template.source)?;
        let text = template.render(system.map(|_| marked_system.as_str()), &message)?;
        if !text.contains(marked_system.trim()) {
            ensure!(text != template.render(None, &message)?, "the model's chat template ignores a system message");
        }
        Ok(self.encoder.encode(&text, mark, false)?.get_ids().into())
    }

    /// Starts on the text that follows `prompt`.
    pub fn text_after(&self, prompt: &[u32]) -> Result<TextStream<'_>> {
        // A SentencePiece decoder drops the space at the start of a text, which a continuation must keep.
        let tokens = prompt.last().copied().into_iter().collect::<Vec<_>>();
        let shown = self.decode(&tokens)?;
        let (tokens, shown) = if shown.contains(INCOMPLETE) { Default::default() } else { (tokens, shown) };
        Ok(TextStream { tokenizer: self, context: tokens.len(), tokens, shown })
    }

    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.encoder.inner.decode(tokens, true).map_err(|error| anyhow!(error)).context("cannot decode the tokens")
    }
}

/// What a decoder gives for a part of a character.
const INCOMPLETE: char = char::REPLACEMENT_CHARACTER;

/// Turns tokens into text one at a time, and holds back a character until all its bytes have come.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// `context` tokens whose text, `shown`, has been given out, and then those that are held back.
    tokens: Vec<u32>,
    context: usize,
    shown: String,
}

impl TextStream<'_> {
    /// The text that `token` completes, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.tokens.push(token);
        let text = self.held_back()?;
        if text.is_empty() || text.ends_with(INCOMPLETE) {
            return Ok(String::new());
        }
        self.tokens.drain(..self.context);
        self.context = self.tokens.len();
        self.shown = self.tokenizer.decode(&self.tokens)?;
        Ok(text)
    }

    /// The text of the tokens that `push` has not given out.
    pub fn held_back(&self) -> Result<String> {
        let text = self.tokenizer.decode(&self.tokens)?;
        match text.strip_prefix(&self.shown) {
            Some(rest) => Ok(rest.into()),
            None => self.tokenizer.decode(&self.tokens[self.context..]),
        }
    }
}

/// Refuses tokens that the model has no embedding for.
pub(crate) fn check_tokens(tokens: &[u32], vocabulary: usize) -> Result<()> {
    let largest = tokens.iter().copied().max().unwrap_or(0);
    ensure!(
        (largest as usize) < vocabulary,
        "token {largest} is outside the model's vocabulary of {vocabulary}: the tokenizer belongs to another model"
    );
    Ok(())
}
