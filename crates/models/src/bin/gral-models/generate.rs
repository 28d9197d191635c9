//! `gral-models generate`.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::error::ErrorKind;
use gral::Device;
use gral_models::decoder::{Checkpoint, Config, Decoder, Precision};
use gral_models::engine::{Engine, Event, MAX_SEQUENCES, Options, PAGE_SIZE, Request, Sampling};
use gral_models::files::Source;
use gral_models::text::{TextStream, Tokenizer};
use serde_json::json;

use crate::{Common, EngineArguments, PrecisionArgument, count_up_to, prompts, show, show_line};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, a GGUF file, a hub id, or one like owner/name:Q4_K_M for a GGUF file on the hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A tokenizer.json, a folder, a GGUF file or a hub id [default: the model's own]
    #[arg(long)]
    tokenizer: Option<String>,
    /// The most tokens to generate for a prompt
    #[arg(long, default_value_t = 256)]
    tokens: usize,
    /// Continue the prompt as it is, without the chat template
    #[arg(long)]
    raw: bool,
    /// A system message, before the prompt
    #[arg(long, conflicts_with = "raw", allow_hyphen_values = true)]
    system: Option<String>,
    /// How much may be rounded [default: fast for a GGUF file, and otherwise exact]
    #[arg(long)]
    precision: Option<PrecisionArgument>,
    #[command(flatten)]
    sampling: SamplingArguments,
    /// Answer many prompts together: a file with one JSON string a line, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompts: Option<PathBuf>,
    /// The most prompts that are answered at a time
    #[arg(long, default_value_t = 256, value_parser = count_up_to(MAX_SEQUENCES))]
    batch: usize,
    /// The most tokens in the cache [default: what the prompts need and the device can spare]
    #[arg(long, value_parser = count_up_to(usize::MAX))]
    cache_tokens: Option<usize>,
    #[command(flatten)]
    engine: EngineArguments,
    /// What to say to the model, or - for standard input
    #[arg(allow_hyphen_values = true)]
    prompt: Option<String>,
}

#[derive(clap::Args)]
struct SamplingArguments {
    /// What the logits are divided by; 0 is greedy [default: 1 with --top-k, --top-p or --min-p, and otherwise 0]
    #[arg(long, allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draw from this many of the likeliest tokens; 0 is all
    #[arg(long)]
    top_k: Option<u32>,
    /// Draw from the likeliest tokens that make up this probability
    #[arg(long, allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Draw from the tokens that are at least this fraction as likely as the likeliest
    #[arg(long, allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// The seed of every prompt's draws [default: a random one for each]
    #[arg(long)]
    seed: Option<u64>,
}

impl SamplingArguments {
    fn for_one_request(&self) -> Sampling {
        let is_filtered = self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some();
        Sampling {
            temperature: self.temperature.unwrap_or(if is_filtered { 1.0 } else { 0.0 }),
            top_k: self.top_k.unwrap_or(0),
            top_p: self.top_p.unwrap_or(1.0),
            min_p: self.min_p.unwrap_or(0.0),
            seed: self.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
        }
    }
}

/// Ends the program as clap does for wrong usage.
fn misuse(kind: ErrorKind, message: impl std::fmt::Display) -> ! {
    clap::Error::raw(kind, format!("{message}\n")).exit()
}

impl Arguments {
    fn texts(&self) -> Result<Vec<Result<String>>> {
        let text = match (&self.prompts, self.prompt.as_deref()) {
            (Some(path), _) => return prompts::from_lines(path),
            (None, Some("-")) => prompts::from_standard_input()?,
            (None, Some(text)) => text.into(),
            (None, None) => {
                let piped = (!io::stdin().is_terminal()).then(prompts::from_standard_input).transpose()?;
                let missing = || misuse(ErrorKind::MissingRequiredArgument, "give a <PROMPT>, or --prompts <FILE>");
                piped.filter(|text| !text.is_empty()).unwrap_or_else(missing)
            }
        };
        Ok(vec![Ok(text)])
    }

    fn request(&self, text: &str, tokenizer: &Tokenizer, config: &Config) -> Result<Request> {
        let prompt = match self.raw || !tokenizer.has_chat_template() {
            true => tokenizer.encode_raw(text)?,
            false => tokenizer.encode_chat_after(self.system.as_deref(), text)?,
        };
        config.check_fits(prompt.len()).context("the prompt is too long")?;
        // The last token is only chosen, and never enters the cache.
        let limit = self.tokens.min(config.context - prompt.len() + 1);
        Ok(Request { prompt, limit, sampling: self.sampling.for_one_request() })
    }

    /// An engine with room for the longest of the requests to run together, as far as memory allows.
    fn options(&self, model: &Decoder, device: &Device, requests: &[Result<Request>]) -> Result<Options> {
        let mut lengths: Vec<_> = requests.iter().flatten().map(|request| request.length().max(1)).collect();
        lengths.sort_unstable_by(|a, b| b.cmp(a));
        lengths.resize(lengths.len().clamp(1, self.batch), 1);
        let options = self.engine.options(model, device, lengths.len(), lengths[0]);
        let most = match self.cache_tokens {
            Some(tokens) => tokens.div_ceil(PAGE_SIZE),
            // One prompt gets all that it needs, or the device's refusal.
            None if requests.len() == 1 => usize::MAX,
            None => options.affordable_pages(model, device)?.max(1),
        };
        Ok(Options { pages: most.min(lengths.iter().map(|length| length.div_ceil(PAGE_SIZE)).sum()), ..options })
    }
}

#[derive(Default, serde::Serialize)]
struct Answer {
    tokens: Vec<u32>,
    text: String,
}

/// A request that has not ended.
struct Open<'a> {
    /// Among the prompts.
    index: usize,
    pieces: TextStream<'a>,
    answer: Answer,
}

impl Open<'_> {
    /// Gives the text that the event adds.
    fn receive(&mut self, event: Event) -> Result<String> {
        let (token, is_last) = match event {
            Event::Token(token) => (token, false),
            Event::Last(token) => (token, true),
            Event::Failed(error) => return Err(error),
        };
        let mut piece = self.pieces.push(token)?;
        if is_last {
            piece += &self.pieces.held_back()?;
        }
        self.answer.tokens.push(token);
        self.answer.text += &piece;
        Ok(piece)
    }
}

pub fn run(common: &Common, arguments: &Arguments) -> Result<()> {
    if let Err(error) = arguments.sampling.for_one_request().check() {
        misuse(ErrorKind::ValueValidation, error);
    }
    let (texts, is_single) = (arguments.texts()?, arguments.prompts.is_none());
    let device = common.open_device()?;
    let source = Source::open(&arguments.model)?;
    let checkpoint = Checkpoint::open(&source)?;
    let other_tokenizer = arguments.tokenizer.as_deref().map(Source::open).transpose()?;
    let tokenizer = Tokenizer::open(other_tokenizer.as_ref().unwrap_or(&source))?;
    if !arguments.raw && !tokenizer.has_chat_template() {
        ensure!(arguments.system.is_none(), "the model has no chat template, so it cannot take --system");
        note!("note: the model has no chat template, so it continues the prompt as it is");
    }
    let mut requests: Vec<_> =
        texts.into_iter().map(|text| arguments.request(&text?, &tokenizer, checkpoint.config())).collect();
    if is_single {
        requests = vec![Ok(requests.remove(0)?)];
    }

    let usual = if checkpoint.is_gguf() { Precision::Fast } else { Precision::Exact };
    let stream = device.stream()?;
    let model = Decoder::upload(&stream, &checkpoint, arguments.precision.map_or(usual, Into::into))?;
    drop(checkpoint);
    let mut options = arguments.options(&model, &device, &requests)?;
    options.stop_tokens.extend(tokenizer.stop_tokens());
    let stop_tokens = options.stop_tokens.clone();
    let mut engine = Engine::new(&model, &stream, options)?;
    let mut answers = serve(&mut engine, &tokenizer, requests, is_single && !common.json)?;

    let is_cut =
        |tokens: &[u32]| tokens.len() < arguments.tokens && tokens.last().is_some_and(|it| !stop_tokens.contains(it));
    let cut: Vec<_> =
        (0..answers.len()).filter(|&index| answers[index].as_ref().is_ok_and(|it| is_cut(&it.tokens))).collect();
    if !is_single {
        show_all(common, &device, &answers)?;
    } else {
        let Answer { tokens, text } = answers.remove(0)?;
        show_line(if common.json {
            json!({"device": device.id(), "tokens": tokens, "text": text}).to_string()
        } else {
            String::new()
        })?;
    }
    for index in cut {
        let which = if is_single { String::new() } else { format!("answer {} ", index + 1) };
        note!("note: {which}stopped at the end of the model's context of {} tokens", model.config().context);
    }
    Ok(())
}

/// Runs the engine until every request has its answer or its error. With `shows_text`, text is printed as it is made.
fn serve(
    engine: &mut Engine,
    tokenizer: &Tokenizer,
    requests: Vec<Result<Request>>,
    shows_text: bool,
) -> Result<Vec<Result<Answer>>> {
    let mut open = HashMap::new();
    let mut submit = |index: usize, request: Request| {
        if request.limit > 0 {
            let pieces = tokenizer.text_after(&request.prompt)?;
            open.insert(engine.submit(request)?, Open { index, pieces, answer: Answer::default() });
        }
        Ok(Answer::default())
    };
    let mut answers: Vec<_> = requests.into_iter().enumerate().map(|(index, it)| submit(index, it?)).collect();
    while !engine.is_idle() {
        for (id, event) in engine.step()? {
            let (Some(request), is_last) = (open.get_mut(&id), matches!(event, Event::Last(_))) else { continue };
            match request.receive(event) {
                Ok(piece) if shows_text => show(piece)?,
                Ok(_) => {}
                Err(error) => {
                    answers[request.index] = Err(error);
                    open.remove(&id);
                    engine.cancel(id);
                }
            }
            if let Some(request) = is_last.then(|| open.remove(&id)).flatten() {
                answers[request.index] = Ok(request.answer);
            }
        }
    }
    Ok(answers)
}

fn show_all(common: &Common, device: &Device, answers: &[Result<Answer>]) -> Result<()> {
    if common.json {
        let result = |answer: &Result<Answer>| match answer {
            Ok(answer) => json!(answer),
            Err(error) => json!({"error": format!("{error:#}")}),
        };
        show_line(json!({"device": device.id(), "results": answers.iter().map(result).collect::<Vec<_>>()}))?;
    }
    for (number, answer) in (1u64..).zip(answers) {
        if !common.json {
            show_line(json!(answer.as_ref().ok().map(|answer| &answer.text)))?;
        }
        if let Err(error) = answer {
            note!("note: prompt {number} failed: {error:#}");
        }
    }
    if !answers.is_empty() && answers.iter().all(Result::is_err) {
        bail!("every prompt failed");
    }
    Ok(())
}
