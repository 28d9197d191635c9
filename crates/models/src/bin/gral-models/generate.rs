//! `gral-models generate`.

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use gral_models::files::Source;
use gral_models::llama::{Checkpoint, Llama, Precision, Session};
use gral_models::text::Tokenizer;
use serde_json::json;

use crate::{Common, PrecisionArgument, check_finite, show, show_line};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, a GGUF file or a hub id
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A tokenizer.json, a folder, a GGUF file or a hub id [default: the model's own]
    #[arg(long)]
    tokenizer: Option<String>,
    /// The most tokens to generate
    #[arg(long, default_value_t = 256)]
    tokens: usize,
    /// Continue the prompt as it is, without the chat template
    #[arg(long)]
    raw: bool,
    /// How much may be rounded [default: fast for a GGUF file, and otherwise exact]
    #[arg(long)]
    precision: Option<PrecisionArgument>,
    /// What to say to the model
    prompt: String,
}

pub fn run(common: &Common, arguments: &Arguments) -> Result<()> {
    let device = common.open_device()?;
    let source = Source::open(&arguments.model)?;
    let checkpoint = Checkpoint::open(&source)?;
    let config = checkpoint.config();
    let other_tokenizer = arguments.tokenizer.as_deref().map(Source::open).transpose()?;
    let tokenizer = Tokenizer::open(other_tokenizer.as_ref().unwrap_or(&source))?;

    let prompt = encode(&tokenizer, arguments)?;
    config.check_fits(prompt.len()).context("the prompt is too long")?;
    // The last token is only chosen, and never enters the cache.
    let limit = arguments.tokens.min(config.context - prompt.len() + 1);
    let steps = limit.saturating_sub(1);

    let usual = if checkpoint.is_gguf() { Precision::Fast } else { Precision::Exact };
    let stream = device.stream()?;
    let model = Llama::upload(&stream, &checkpoint, arguments.precision.map_or(usual, Into::into))?;
    drop(checkpoint);
    let mut session = Session::new(&model, &stream, 1, (prompt.len() + steps).max(1))?;
    session.read(0, &prompt)?;
    check_finite(&session.logits()?)?;

    let stop_tokens = [&model.config().stop_tokens, tokenizer.stop_tokens()].concat();
    let mut pieces = tokenizer.text_after(&prompt)?;
    let (mut tokens, mut text) = (Vec::new(), String::new());
    let mut receive = |token: u32| -> Result<ControlFlow<()>> {
        tokens.push(token);
        let piece = pieces.push(token)?;
        text += &piece;
        if !common.json {
            show(piece)?;
        }
        Ok(if stop_tokens.contains(&token) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    let generation = &model.config().generation;
    if !generation.is_plain() {
        let mut sequence = prompt.clone();
        for step in 0..limit {
            let logits = session.logits()?;
            check_finite(&logits)?;
            let token = generation.choose(logits, &sequence, prompt.len(), &stop_tokens);
            if receive(token)?.is_break() || step == steps {
                break;
            }
            sequence.push(token);
            session.read(0, &[token])?;
        }
    } else if limit > 0 {
        session.decode(steps, |chosen| receive(chosen[0]))?;
    }
    let rest = pieces.held_back()?;
    if common.json {
        show_line(json!({"device": device.id(), "tokens": tokens, "text": text + &rest}))?;
    } else {
        show_line(rest)?;
    }
    if limit < arguments.tokens && tokens.last().is_some_and(|token| !stop_tokens.contains(token)) {
        note!("note: stopped at the end of the model's context of {} tokens", model.config().context);
    }
    Ok(())
}

fn encode(tokenizer: &Tokenizer, arguments: &Arguments) -> Result<Vec<u32>> {
    if !arguments.raw {
        if tokenizer.has_chat_template() {
            return tokenizer.encode_chat(&arguments.prompt);
        }
        note!("note: the model has no chat template, so it continues the prompt as it is");
    }
    tokenizer.encode_raw(&arguments.prompt)
}
