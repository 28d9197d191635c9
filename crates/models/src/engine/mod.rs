//! Continuous batching over a paged cache.
//!
//! The scheduler decides what a step holds, and the runner queues it as one graph. A token that one step chooses
//! reaches the next on the device, so the host queues each step before it waits for the one before, and the device does
//! not idle. A request that ends has therefore taken part in one more step, whose result is dropped.

mod pages;
mod runner;
mod sampling;
mod scheduler;

use anyhow::{Context, Result, ensure};
use gral::{DType, Device, DeviceKind, Stream};

use self::runner::{Runner, Step};
pub use self::sampling::Sampling;
use self::scheduler::Scheduler;
use crate::decoder::{Decoder, Generation, History, Precision};
use crate::text::check_tokens;

/// Tokens in a page of the cache.
pub const PAGE_SIZE: usize = 16;
/// The most sequences in a step.
pub const MAX_SEQUENCES: usize = 4096;
/// The most tokens in a step.
pub const MAX_CHUNK: usize = 1 << 16;

/// The sizes of an engine, and how its answers end.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most requests in a step.
    pub sequences: usize,
    /// The most tokens that one request puts in the cache.
    pub length: usize,
    /// The size of the cache.
    pub pages: usize,
    /// The most tokens in a step, unless there are more sequences. It bounds the memory for activations.
    pub chunk: usize,
    /// The type of the cache.
    pub cache: DType,
    /// The tokens that end an answer.
    pub stop_tokens: Vec<u32>,
    /// What changes the logits.
    pub generation: Generation,
}

impl Options {
    /// Room for `sequences` requests of `length` tokens each, with the model's own settings.
    pub fn new(model: &Decoder, device: &Device, sequences: usize, length: usize) -> Self {
        Self {
            sequences,
            length,
            pages: sequences.saturating_mul(length.div_ceil(PAGE_SIZE)),
            // A GPU's products, and above all those of experts, gain from more tokens at once.
            chunk: if device.properties().kind == DeviceKind::Cpu { 512 } else { 2048 },
            cache: if model.precision() == Precision::Exact { DType::F32 } else { DType::F16 },
            stop_tokens: model.config().stop_tokens.clone(),
            generation: model.config().generation.clone(),
        }
    }

    /// The most pages that leave the device room for a step's own memory.
    pub fn affordable_pages(&self, model: &Decoder, device: &Device) -> Result<usize> {
        let (config, properties) = (model.config(), device.properties());
        let side_bytes = (PAGE_SIZE * config.kv_heads * config.head_dim * self.cache.size()) as u64;
        let bytes = match device.free_memory()? {
            Some(free) if properties.shares_host_memory => free / 2,
            Some(free) => free / 4 * 3,
            None => properties.memory_bytes / 4,
        };
        let layer_bytes = (bytes / (2 * config.layers.len() as u64)).min(properties.max_allocation_bytes);
        // The runner adds a page of its own.
        Ok(((layer_bytes / side_bytes) as usize).saturating_sub(1))
    }
}

/// A prompt to continue.
#[derive(Clone, Debug)]
pub struct Request {
    /// Its tokens.
    pub prompt: Vec<u32>,
    /// The most tokens in the answer.
    pub limit: usize,
    /// How they are chosen.
    pub sampling: Sampling,
}

impl Request {
    /// A request for up to `limit` of the likeliest tokens.
    pub fn greedy(prompt: &[u32], limit: usize) -> Self {
        Self { prompt: prompt.into(), limit, sampling: Sampling::GREEDY }
    }

    /// The most tokens that it puts in the cache. The last one is only chosen.
    pub fn length(&self) -> usize {
        self.prompt.len().saturating_add(self.limit.saturating_sub(1))
    }
}

/// Counts an engine's requests from 0.
pub type RequestId = usize;

/// What a step did for a request.
#[derive(Debug)]
pub enum Event {
    /// Its next token.
    Token(u32),
    /// Its last token: a stop token, or the one at its limit.
    Last(u32),
    /// It has ended, and the others go on.
    Failed(anyhow::Error),
}

/// Counts of an engine's work so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    /// Steps that were queued.
    pub steps: usize,
    /// Tokens that went through the model.
    pub computed_tokens: usize,
    /// Tokens that were found in the cache instead.
    pub shared_tokens: usize,
    /// How often a request gave up its pages to an older one.
    pub preemptions: usize,
}

/// Answers requests, many at a time.
pub struct Engine<'a> {
    model: &'a Decoder,
    options: Options,
    scheduler: Scheduler,
    runner: Runner<'a>,
    /// The step that is queued, and whose tokens the host has not read.
    in_flight: Option<Step>,
}

impl<'a> Engine<'a> {
    /// Makes the cache. Graphs are captured as steps need them.
    pub fn new(model: &'a Decoder, stream: &'a Stream, mut options: Options) -> Result<Self> {
        crate::limits::check_sizes(&[
            ("number of sequences", options.sequences, MAX_SEQUENCES),
            ("length of a sequence", options.length, usize::MAX),
            ("number of pages", options.pages, i32::MAX as usize),
            ("chunk", options.chunk, MAX_CHUNK),
        ])?;
        model.config().check_fits(options.length)?;
        options.length = options.length.min(options.pages * PAGE_SIZE);
        options.chunk = options.chunk.clamp(options.sequences, options.sequences * options.length);
        let runner = Runner::new(model, stream, &options);
        let runner = runner.with_context(|| format!("cannot make a cache for {} tokens", options.pages * PAGE_SIZE))?;
        Ok(Self { model, scheduler: Scheduler::new(&options), runner, options, in_flight: None })
    }

    /// Adds a request to the queue. It starts once a step has room for it, and the cache has pages for its prompt.
    pub fn submit(&mut self, request: Request) -> Result<RequestId> {
        self.check(&request)?;
        Ok(self.scheduler.submit(request, None))
    }

    /// For timing: as [`submit`](Self::submit), but takes whatever its pages hold for the keys and values of the first
    /// `depth` tokens. It shares no page. [`randomize_cache`](Self::randomize_cache) must come first.
    pub fn submit_at_depth(&mut self, request: Request, depth: usize) -> Result<RequestId> {
        self.check(&request)?;
        ensure!(depth < request.prompt.len(), "the prompt has no tokens past a depth of {depth}");
        Ok(self.scheduler.submit(request, Some(depth)))
    }

    /// For timing: fills the cache of a new engine with random numbers.
    pub fn randomize_cache(&mut self) -> Result<()> {
        ensure!(self.statistics().steps == 0, "the cache is in use");
        self.runner.randomize_cache()
    }

    fn check(&self, request: &Request) -> Result<()> {
        let (config, length, room) = (self.model.config(), request.length(), self.options.length);
        ensure!(!request.prompt.is_empty(), "the prompt has no tokens");
        ensure!(request.limit > 0, "the request asks for no tokens");
        check_tokens(&request.prompt, config.vocabulary)?;
        config.check_fits(length)?;
        ensure!(
            length <= room,
            "the prompt and its answer may take {length} tokens, and the cache has room for {room}"
        );
        request.sampling.check()
    }

    /// Ends a request, if it has not ended. It gets no further event.
    pub fn cancel(&mut self, request: RequestId) {
        self.scheduler.remove(request);
    }

    /// Whether every request has ended, and no step is queued.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_empty() && self.in_flight.is_none()
    }

    /// Counts of the work so far.
    pub fn statistics(&self) -> Statistics {
        self.scheduler.statistics
    }

    /// Queues a step, waits for the one before it, and tells what that did. An error is the device's, not a request's.
    pub fn step(&mut self) -> Result<Vec<(RequestId, Event)>> {
        let entries = self.scheduler.plan();
        let step = (!entries.is_empty()).then(|| self.runner.launch(entries, &self.scheduler)).transpose()?;
        let mut events = Vec::new();
        if let Some(earlier) = std::mem::replace(&mut self.in_flight, step) {
            let tokens = self.runner.wait(&earlier)?;
            events = self.scheduler.finish(&earlier.entries, &tokens, &self.options.stop_tokens);
        }
        // Penalties and bans depend on the tokens that have just come. The forward pass hides the time that they take.
        if let Some(step) = self.in_flight.as_ref().filter(|_| !self.options.generation.is_plain()) {
            let histories = step.choosing().filter_map(|(row, request)| {
                self.scheduler.get(request).map(|it| History { row, tokens: &it.tokens, prompt: it.prompt })
            });
            self.runner.choose_after_changes(step, &self.options, &histories.collect::<Vec<_>>())?;
        }
        Ok(events)
    }

    /// Waits for the step that was queued last, and gives the logits from which it chooses each request's token.
    pub fn queued_logits(&self) -> Result<Vec<(RequestId, Vec<f32>)>> {
        let rows = self.in_flight.iter().flat_map(Step::choosing);
        let wanted = rows.filter(|&(_, request)| self.scheduler.get(request).is_some());
        wanted.map(|(row, request)| Ok((request, self.runner.logits(row)?))).collect()
    }
}
