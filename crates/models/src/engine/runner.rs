//! Queues a step on the device: an upload of its inputs, one graph, and the download of its tokens.

use std::ops::Range;

use anyhow::Result;
use gral::{Buffer, DeviceKind, ErrorKind, Graph, HostBuffer, Reduce, Sample, Stream};

use super::scheduler::{Entry, Scheduler};
use super::{Options, PAGE_SIZE, RequestId, Sampling};
use crate::decoder::{Batch, Cache, Decoder, History, Packing};

const MOST_GRAPHS: usize = 32;
/// For each sequence: the draw, the temperature, top-p and min-p.
const SAMPLING_FLOATS: usize = 4;

/// What a graph is captured for. A step is padded to it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    rows: usize,
    sequences: usize,
    /// Whether a sequence has several tokens.
    is_packed: bool,
    /// Whether a sequence is not greedy.
    samples: bool,
}

/// The size that `count` is padded to: 1, 2, 4 and so on to 32, then 48, 64, 96, 128, and from there in steps of 64.
fn padded(count: usize) -> usize {
    match count {
        ..=32 => count.next_power_of_two(),
        33..=64 => count.next_multiple_of(16),
        65..=128 => count.next_multiple_of(32),
        _ => count.next_multiple_of(64),
    }
}

/// Where a step's integers are. They follow each other, so that one copy uploads them all.
struct Layout {
    /// `[rows]`: the new tokens that the host knows.
    tokens: Range<usize>,
    /// `[rows]`: where in [`State::words`] each row's token is.
    sources: Range<usize>,
    lengths: Range<usize>,
    starts: Range<usize>,
    last_rows: Range<usize>,
    top_k: Range<usize>,
    pages: Range<usize>,
}

impl Layout {
    fn new(Shape { rows, sequences, .. }: Shape, most_pages: usize) -> Self {
        let mut end = 0;
        let sizes = [rows, rows, sequences, sequences + 1, sequences, sequences, sequences * most_pages];
        let [tokens, sources, lengths, starts, last_rows, top_k, pages] = sizes.map(|size| {
            end += size;
            end - size..end
        });
        Self { tokens, sources, lengths, starts, last_rows, top_k, pages }
    }
}

/// A step that has been queued.
pub(super) struct Step {
    pub(super) entries: Vec<Entry>,
    shape: Shape,
    mailbox: usize,
}

impl Step {
    /// The rows of the logits from which a token is wanted, with their requests.
    pub(super) fn choosing(&self) -> impl Iterator<Item = (usize, RequestId)> {
        self.entries.iter().enumerate().filter(|(_, entry)| entry.chooses).map(|(row, entry)| (row, entry.request))
    }
}

/// The host's side of a step's inputs and outputs.
struct Mailbox {
    words: HostBuffer<u32>,
    floats: HostBuffer<f32>,
    chosen: HostBuffer<u32>,
    largest: HostBuffer<f32>,
}

/// What all the graphs work on.
struct State<'a> {
    model: &'a Decoder,
    cache: Cache,
    /// The token that the last step chose for each of up to `slots` sequences, and then a [`Layout`].
    words: Buffer<u32>,
    slots: usize,
    most_pages: usize,
    /// `[SAMPLING_FLOATS, sequences]`.
    floats: Buffer<f32>,
    /// `[sequences, vocabulary]`.
    logits: Buffer<f32>,
    /// Each row's largest logit, or its NaN, which tells whether the row is sound.
    largest: Buffer<f32>,
}

impl State<'_> {
    fn forward(&mut self, stream: &Stream, shape: Shape) -> gral::Result<()> {
        let layout = Layout::new(shape, self.most_pages);
        let words = |range: Range<usize>| self.words.view_at(self.slots + range.start, [range.len()]);
        let mut tokens = stream.alloc::<u32>(shape.rows)?;
        let known = self.words.view_at(0, [self.slots + layout.tokens.end])?;
        stream.index_select(known, 0, words(layout.sources)?, &mut tokens)?;
        let packing = Packing { starts: words(layout.starts)?, last_rows: words(layout.last_rows)? };
        let batch = Batch {
            tokens: tokens.as_view(),
            lengths: words(layout.lengths)?,
            pages: words(layout.pages)?.reshape([shape.sequences, self.most_pages])?,
            packing: shape.is_packed.then_some(packing),
        };
        let logits = self.logits.view_at_mut(0, [shape.sequences, self.model.config().vocabulary])?;
        self.model.forward(stream, &batch, &mut self.cache, logits)
    }

    fn choose(&mut self, stream: &Stream, shape: Shape) -> gral::Result<()> {
        let rows = shape.sequences;
        let logits = self.logits.view_at(0, [rows, self.model.config().vocabulary])?;
        let largest = self.largest.view_at_mut(0, [rows, 1])?;
        if !shape.samples {
            // The choice falls on a NaN if there is one.
            stream.reduce(Reduce::ArgMax, logits, [1], self.words.view_at_mut(0, [rows, 1])?)?;
            return stream.take_along(logits, 1, self.words.view_at(0, [rows, 1])?, largest);
        }
        stream.reduce(Reduce::Max, logits, [1], largest)?;
        let (chosen, inputs) = self.words.as_view_mut().split_at(0, self.slots)?;
        let top_k = inputs.as_view().narrow(0, Layout::new(shape, self.most_pages).top_k.start, rows)?;
        let [uniform, temperature, top_p, min_p] = [0, 1, 2, 3].map(|index| self.floats.view_at(index * rows, [rows]));
        let options = Sample::default().temperature(temperature?).top_k(top_k).top_p(top_p?).min_p(min_p?);
        stream.sample(logits, uniform?, chosen.narrow(0, 0, rows)?, options)
    }
}

pub(super) struct Runner<'a> {
    stream: &'a Stream,
    state: State<'a>,
    /// The most recently used is the last.
    graphs: Vec<(Shape, Graph)>,
    most_rows: usize,
    /// Where the sequences that only pad a step append.
    spare_page: u32,
    /// Whether the graph chooses the tokens, since nothing changes the logits first.
    is_plain: bool,
    /// The host uses one while the device uses the other.
    mailboxes: [Mailbox; 2],
    next_mailbox: usize,
}

impl<'a> Runner<'a> {
    pub(super) fn new(model: &'a Decoder, stream: &'a Stream, options: &Options) -> Result<Self> {
        let (config, device, slots) = (model.config(), stream.device(), options.sequences);
        let most_pages = options.length.div_ceil(PAGE_SIZE);
        let largest = Shape { rows: options.chunk, sequences: slots, is_packed: true, samples: true };
        let words = Layout::new(largest, most_pages).pages.end;
        let state = State {
            model,
            cache: Cache::new(stream, config, options.cache, [options.pages + 1, PAGE_SIZE], options.length)?,
            words: stream.zeros(slots + words)?,
            slots,
            most_pages,
            floats: stream.zeros(SAMPLING_FLOATS * slots)?,
            logits: stream.alloc(slots * config.vocabulary)?,
            largest: stream.alloc(slots)?,
        };
        let mailbox = || -> gral::Result<_> {
            let (words, floats) = (device.pinned(words)?, device.pinned(SAMPLING_FLOATS * slots)?);
            Ok(Mailbox { words, floats, chosen: device.pinned(slots)?, largest: device.pinned(slots)? })
        };
        Ok(Self {
            stream,
            state,
            graphs: Vec::new(),
            most_rows: options.chunk,
            spare_page: options.pages as u32,
            is_plain: options.generation.is_plain(),
            mailboxes: [mailbox()?, mailbox()?],
            next_mailbox: 0,
        })
    }

    pub(super) fn randomize_cache(&mut self) -> Result<()> {
        Ok(self.state.cache.randomize(self.stream)?)
    }

    /// Queues a step. Unless the logits are left as they are, `choose_after_changes` must follow.
    pub(super) fn launch(&mut self, entries: Vec<Entry>, scheduler: &Scheduler) -> Result<Step> {
        let rows = entries.iter().map(|entry| entry.positions.len()).sum();
        // On a CPU a row of padding costs as much as any other, and a graph next to nothing.
        let pads = self.stream.device().properties().kind != DeviceKind::Cpu;
        let pad = |count: usize, most: usize| if pads { padded(count).min(most) } else { count };
        let (is_packed, sequences) = (rows > entries.len(), pad(entries.len(), self.state.slots));
        let is_sampled = |entry: &Entry| scheduler.get(entry.request).is_some_and(|it| it.sampling.temperature > 0.0);
        let shape = Shape {
            rows: if is_packed { pad(rows, self.most_rows) } else { sequences },
            sequences,
            is_packed,
            samples: entries.iter().any(is_sampled),
        };
        let step = Step { entries, shape, mailbox: self.next_mailbox };
        self.next_mailbox ^= 1;
        self.upload(&step, scheduler)?;
        self.replay(shape)?;
        if self.is_plain {
            self.fetch(&step)?;
        }
        Ok(step)
    }

    fn upload(&mut self, step: &Step, scheduler: &Scheduler) -> Result<()> {
        let (slots, most_pages, shape) = (self.state.slots, self.state.most_pages, step.shape);
        let (layout, mailbox) = (Layout::new(shape, most_pages), &mut self.mailboxes[step.mailbox]);
        let (mut words, mut floats) = (mailbox.words.host_mut()?, mailbox.floats.host_mut()?);
        words[..layout.pages.start].fill(0);
        (0..shape.rows).for_each(|row| words[layout.sources.start + row] = (slots + layout.tokens.start + row) as u32);
        let mut row = 0;
        for slot in 0..shape.sequences {
            let pages = layout.pages.start + slot * most_pages;
            let (mut sampling, mut uniform) = (Sampling::GREEDY, 0.0);
            if let Some((entry, sequence)) =
                step.entries.get(slot).and_then(|it| Some((it, scheduler.get(it.request)?)))
            {
                for position in entry.positions.clone() {
                    match sequence.tokens.get(position) {
                        Some(&token) => words[layout.tokens.start + row] = token,
                        None => words[layout.sources.start + row] = entry.earlier_row as u32,
                    }
                    row += 1;
                }
                words[layout.lengths.start + slot] = entry.positions.end as u32;
                words[layout.last_rows.start + slot] = row as u32 - 1;
                words[pages..][..sequence.pages.len()].copy_from_slice(&sequence.pages);
                sampling = sequence.sampling;
                uniform = sampling.uniform(entry.positions.end.saturating_sub(sequence.prompt));
            } else {
                // Padding has no rows in a packed step, and otherwise is a sequence of one token.
                (words[layout.lengths.start + slot], words[pages]) = (1, self.spare_page);
            }
            words[layout.starts.start + slot + 1] = row as u32;
            words[layout.top_k.start + slot] = sampling.top_k;
            for (index, value) in
                [uniform, sampling.temperature, sampling.top_p, sampling.min_p].into_iter().enumerate()
            {
                floats[index * shape.sequences + slot] = value;
            }
        }
        drop((words, floats));
        self.stream.upload_async(&mailbox.words, 0, self.state.words.view_at_mut(slots, [layout.pages.end])?)?;
        if shape.samples {
            let floats = self.state.floats.view_at_mut(0, [SAMPLING_FLOATS * shape.sequences])?;
            self.stream.upload_async(&mailbox.floats, 0, floats)?;
        }
        Ok(())
    }

    fn replay(&mut self, shape: Shape) -> Result<()> {
        let graph = match self.graphs.iter().position(|(other, _)| *other == shape) {
            Some(index) => self.graphs.remove(index).1,
            None => self.capture(shape)?,
        };
        self.stream.replay(&graph)?;
        self.graphs.push((shape, graph));
        Ok(())
    }

    fn capture(&mut self, shape: Shape) -> gral::Result<Graph> {
        // Each graph holds its own activations. Those that are kept hold as much as three of the largest step.
        let rows = |graphs: &[(Shape, Graph)]| graphs.iter().map(|(shape, _)| shape.rows).sum::<usize>();
        while self.graphs.len() >= MOST_GRAPHS || rows(&self.graphs) + shape.rows > 3 * self.most_rows {
            self.graphs.remove(0);
        }
        self.stream.capture(|stream| {
            self.state.forward(stream, shape)?;
            if self.is_plain { self.state.choose(stream, shape) } else { Ok(()) }
        })
    }

    /// Queues the penalties and bans of the step that was launched last, and then the choice of its tokens.
    pub(super) fn choose_after_changes(&mut self, step: &Step, options: &Options, histories: &[History]) -> Result<()> {
        let logits = self.state.logits.view_at_mut(0, [step.shape.sequences, self.state.model.config().vocabulary])?;
        options.generation.apply(self.stream, logits, histories, &options.stop_tokens)?;
        self.state.choose(self.stream, step.shape)?;
        self.fetch(step)
    }

    fn fetch(&mut self, step: &Step) -> Result<()> {
        let (mailbox, rows) = (&mut self.mailboxes[step.mailbox], [step.shape.sequences]);
        self.stream.download_async(self.state.words.view_at(0, rows)?, &mut mailbox.chosen, 0)?;
        Ok(self.stream.download_async(self.state.largest.view_at(0, rows)?, &mut mailbox.largest, 0)?)
    }

    /// Waits for a step, and gives each row's token, or `None` where its logits are not finite.
    pub(super) fn wait(&self, step: &Step) -> Result<Vec<Option<u32>>> {
        let Mailbox { chosen, largest, .. } = &self.mailboxes[step.mailbox];
        let fault = largest.host().err();
        let (chosen, largest) = (chosen.host()?, largest.host()?);
        let rows = chosen.iter().zip(&largest[..step.shape.sequences]);
        let tokens: Vec<_> = rows.map(|(&token, logit)| logit.is_finite().then_some(token)).collect();
        // `sample` reports such a row as out of range, once. That is one request's failure, and not the step's.
        let is_explained = step.shape.samples && tokens.contains(&None);
        fault
            .filter(|fault| !(is_explained && fault.kind() == ErrorKind::OutOfRange))
            .map_or(Ok(tokens), |it| Err(it.into()))
    }

    /// Waits, and gives a row of the last step's logits.
    pub(super) fn logits(&self, row: usize) -> Result<Vec<f32>> {
        let mut logits = vec![0.0; self.state.model.config().vocabulary];
        self.stream.download_into(&self.state.logits, row * logits.len(), &mut logits)?;
        Ok(logits)
    }
}
