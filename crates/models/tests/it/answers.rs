//! Runs an engine to its end, and collects what each request got.

use std::collections::BTreeMap;

use gral::Stream;
use gral_models::decoder::{Checkpoint, Decoder, Precision};
use gral_models::engine::{Engine, Event, Options, Request, RequestId};
use gral_models::files::Source;
use gral_testing::Outcome;

#[derive(Default)]
pub struct Answer {
    pub tokens: Vec<u32>,
    /// Those that each token was chosen from, if they were asked for.
    pub logits: Vec<Vec<f32>>,
    pub error: Option<String>,
}

/// Reading a step's logits makes the host wait for it, so only a run without them has two steps in flight.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    Tokens,
    Logits,
}

pub fn upload(stream: &Stream, source: &Source, precision: Precision) -> Outcome<Decoder> {
    Ok(Decoder::upload(stream, &Checkpoint::open(source)?, precision)?)
}

/// The answers of the requests that were not cancelled before their first token, in order.
pub fn finish(engine: &mut Engine, keep: Keep) -> Outcome<Vec<Answer>> {
    let mut answers = BTreeMap::<RequestId, Answer>::new();
    while !engine.is_idle() {
        for (request, event) in engine.step()? {
            let answer = answers.entry(request).or_default();
            match event {
                Event::Token(token) | Event::Last(token) => answer.tokens.push(token),
                Event::Failed(error) => answer.error = Some(error.to_string()),
            }
        }
        for (request, logits) in if keep == Keep::Logits { engine.queued_logits()? } else { Vec::new() } {
            answers.entry(request).or_default().logits.push(logits);
        }
    }
    Ok(answers.into_values().collect())
}

pub fn serve(engine: &mut Engine, requests: &[Request], keep: Keep) -> Outcome<Vec<Answer>> {
    requests.iter().try_for_each(|request| engine.submit(request.clone()).map(drop))?;
    finish(engine, keep)
}

/// Room for all the requests at once.
pub fn ample(model: &Decoder, stream: &Stream, requests: &[Request]) -> Options {
    Options::new(model, stream.device(), requests.len(), requests.iter().map(Request::length).max().unwrap_or(1))
}

/// The answer of an engine that does nothing else, with its logits.
pub fn alone(model: &Decoder, stream: &Stream, request: &Request) -> Outcome<Answer> {
    alone_in_chunks(model, stream, request, 512)
}

pub fn alone_in_chunks(model: &Decoder, stream: &Stream, request: &Request, chunk: usize) -> Outcome<Answer> {
    let requests = std::slice::from_ref(request);
    let mut engine = Engine::new(model, stream, Options { chunk, ..ample(model, stream, requests) })?;
    Ok(serve(&mut engine, requests, Keep::Logits)?.remove(0))
}
