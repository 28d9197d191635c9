//! Sequences that are being decoded together.
//!
//! Their lengths and their next tokens live on the device, so one graph serves every step and needs no input.

use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use gral::{Binary, Buffer, Graph, HostBuffer, InPlace, Reduce, Stream};

use super::Llama;
use super::model::{Batch, Cache};
use crate::text::check_tokens;

/// The most tokens of a prompt in one pass, which bounds the memory for activations.
const CHUNK: usize = 512;

/// A cache for some sequences, and the graph that adds a token to each.
pub struct Session<'a> {
    model: &'a Llama,
    stream: &'a Stream,
    capacity: usize,
    chunk: usize,
    /// What `state.lengths` holds once the queued work is done.
    lengths: Vec<usize>,
    state: State,
    step: Graph,
    /// The host reads one while the device fills the other.
    mailboxes: [Mailbox; 2],
}

/// The host's copy of `State::next` and `State::next_logits`.
struct Mailbox {
    tokens: HostBuffer<u32>,
    logits: HostBuffer<f32>,
}

impl Mailbox {
    fn new(stream: &Stream, sequences: usize) -> gral::Result<Self> {
        Ok(Self { tokens: stream.device().pinned(sequences)?, logits: stream.device().pinned(sequences * sequences)? })
    }

    fn fetch(&mut self, stream: &Stream, state: &State) -> gral::Result<()> {
        stream.download_async(&state.next, &mut self.tokens, 0)?;
        stream.download_async(&state.next_logits, &mut self.logits, 0)
    }

    /// The choice falls on a NaN if there is one, so its logit tells whether the row is sound.
    fn check_finite(&mut self, sequences: usize) -> Result<()> {
        let is_finite = self.logits.host()?.iter().step_by(sequences + 1).all(|logit| logit.is_finite());
        ensure!(is_finite, "the model's output is not finite: check its weights");
        Ok(())
    }
}

struct State {
    cache: Cache,
    /// The tokens of each sequence that are in the cache.
    lengths: Buffer<u32>,
    /// `[sequences, vocabulary]`, after those tokens.
    logits: Buffer<f32>,
    /// The likeliest token by each row of the logits.
    next: Buffer<u32>,
    /// `[sequences, sequences]`: each row's logits of `next`, so that the diagonal has those of the chosen tokens.
    next_logits: Buffer<f32>,
}

impl State {
    fn step(&mut self, model: &Llama, stream: &Stream) -> gral::Result<()> {
        let sequences = self.next.len();
        let mut logits = self.logits.view_mut([sequences, 1, model.config().vocabulary])?;
        stream.binary(Binary::Add, InPlace, 1, &mut self.lengths)?;
        let batch =
            Batch { first_sequence: 0, tokens: self.next.view([sequences, 1])?, lengths: self.lengths.as_view() };
        model.forward(stream, batch, &mut self.cache, Some(logits.reborrow()))?;
        stream.reduce(Reduce::ArgMax, logits, [2], self.next.view_mut([sequences, 1])?)?;
        self.gather_next_logits(stream)
    }

    fn gather_next_logits(&mut self, stream: &Stream) -> gral::Result<()> {
        let sequences = self.next.len();
        let logits = self.logits.view([sequences, self.logits.len() / sequences])?;
        stream.index_select(logits, 1, &self.next, self.next_logits.view_mut([sequences, sequences])?)
    }
}

impl<'a> Session<'a> {
    /// Makes room for `sequences` empty sequences of up to `capacity` tokens each.
    pub fn new(model: &'a Llama, stream: &'a Stream, sequences: usize, capacity: usize) -> Result<Self> {
        let config = model.config();
        ensure!(sequences > 0 && capacity > 0, "a session needs room for at least one token");
        config.check_fits(capacity)?;
        let cache = model.new_cache(stream, sequences, capacity);
        let mut state = State {
            cache: cache.with_context(|| format!("cannot make a cache for {capacity} tokens"))?,
            lengths: stream.zeros(sequences)?,
            logits: stream.zeros(sequences * config.vocabulary)?,
            next: stream.zeros(sequences)?,
            next_logits: stream.zeros(sequences * sequences)?,
        };
        let step = stream.capture(|stream| state.step(model, stream))?;
        let mailboxes = [Mailbox::new(stream, sequences)?, Mailbox::new(stream, sequences)?];
        Ok(Self { model, stream, capacity, chunk: CHUNK, lengths: vec![0; sequences], state, step, mailboxes })
    }

    /// Makes [`read`](Self::read) take at most `tokens` in one pass.
    #[must_use]
    pub fn with_chunk(self, tokens: usize) -> Self {
        Self { chunk: tokens.max(1), ..self }
    }

    /// Queues the work that adds `tokens` to a sequence and chooses the token after them.
    pub fn read(&mut self, sequence: usize, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.model.config().vocabulary;
        ensure!(!tokens.is_empty(), "the prompt has no tokens");
        check_tokens(tokens, vocabulary)?;
        self.check_room(sequence, tokens.len())?;

        let on_device = self.stream.upload(tokens)?;
        for start in (0..tokens.len()).step_by(self.chunk) {
            let count = self.chunk.min(tokens.len() - start);
            self.set_length(sequence, self.lengths[sequence] + count)?;
            let State { cache, lengths, logits, .. } = &mut self.state;
            let (chunk, lengths) = (on_device.view_at(start, [1, count])?, lengths.view_at(sequence, [1])?);
            let logits = logits.view_at_mut(sequence * vocabulary, [1, 1, vocabulary])?;
            let batch = Batch { first_sequence: sequence, tokens: chunk, lengths };
            self.model.forward(self.stream, batch, cache, (start + count == tokens.len()).then_some(logits))?;
        }
        let logits = self.state.logits.view_at(sequence * vocabulary, [1, vocabulary])?;
        Ok(self.stream.reduce(Reduce::ArgMax, logits, [1], self.state.next.view_at_mut(sequence, [1])?)?)
    }

    /// Forgets all but the first `length` tokens of a sequence.
    pub fn truncate(&mut self, sequence: usize, length: usize) -> Result<()> {
        self.check_room(sequence, 0)?;
        self.set_length(sequence, length.min(self.lengths[sequence]))
    }

    /// Gives `receive` the chosen token of each sequence, and then those of up to `steps` greedy steps.
    ///
    /// Each step is queued before the host waits for the one before it, so the device never idles. When `receive`
    /// breaks off, the sequences have therefore taken the last tokens that it got. Logits that are not finite are an error.
    pub fn decode(&mut self, steps: usize, mut receive: impl FnMut(&[u32]) -> Result<ControlFlow<()>>) -> Result<()> {
        (0..self.lengths.len()).try_for_each(|sequence| self.check_room(sequence, steps))?;
        self.state.gather_next_logits(self.stream)?;
        self.mailboxes[0].fetch(self.stream, &self.state)?;
        for done in 0..=steps {
            if done < steps {
                self.stream.replay(&self.step)?;
                self.lengths.iter_mut().for_each(|length| *length += 1);
                self.mailboxes[(done + 1) % 2].fetch(self.stream, &self.state)?;
            }
            self.mailboxes[done % 2].check_finite(self.lengths.len())?;
            if receive(&self.mailboxes[done % 2].tokens.host()?)?.is_break() {
                break;
            }
        }
        Ok(self.stream.synchronize()?)
    }

    /// Waits, and gives each sequence's logits for its next token, one row after another.
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.stream.download(&self.state.logits)?)
    }

    fn set_length(&mut self, sequence: usize, length: usize) -> Result<()> {
        self.stream.fill(u32::try_from(length)?, self.state.lengths.view_at_mut(sequence, [1])?)?;
        self.lengths[sequence] = length;
        Ok(())
    }

    fn check_room(&self, sequence: usize, tokens: usize) -> Result<()> {
        let room = self.capacity - self.lengths.get(sequence).with_context(|| format!("no sequence {sequence}"))?;
        ensure!(tokens <= room, "sequence {sequence} has room for {room} more tokens, not {tokens}");
        Ok(())
    }
}
