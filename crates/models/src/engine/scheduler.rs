//! Decides which tokens of which requests a step holds. It never touches the device.
//!
//! Requests start in the order that they came. A sequence takes pages as it grows. When there are none, the youngest
//! gives up its own and waits, and later reads again whatever of its text is no longer in the cache.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;

use super::pages::{Pages, Prefix};
use super::{Event, Options, PAGE_SIZE, Request, RequestId, Sampling, Statistics};

pub(super) struct Sequence {
    /// Those that the host knows.
    pub(super) tokens: Vec<u32>,
    pub(super) prompt: usize,
    pub(super) sampling: Sampling,
    pub(super) pages: Vec<u32>,
    /// How many tokens it has once the queued steps are done, and how many of those are then in the cache.
    length: usize,
    cached: usize,
    /// The length at its limit.
    end: usize,
    /// Its row in the last step that it was in.
    row: usize,
    /// How many of its pages have been offered to others, and the name of their text.
    published: usize,
    prefix: Prefix,
    /// For a sequence that is only timed, the tokens that it takes as cached.
    depth: Option<usize>,
}

/// A sequence's part of a step.
pub(super) struct Entry {
    pub(super) request: RequestId,
    /// The positions of its new tokens.
    pub(super) positions: std::ops::Range<usize>,
    /// The row of the step before that chooses a new token which the host does not know yet.
    pub(super) earlier_row: usize,
    /// Whether the token after these is wanted. It is not after an early chunk of a prompt.
    pub(super) chooses: bool,
}

pub(super) struct Scheduler {
    sequences: BTreeMap<RequestId, Sequence>,
    /// Every one is older than every waiting one. Only the youngest can be partly read.
    running: BTreeSet<RequestId>,
    waiting: BTreeSet<RequestId>,
    pages: Pages,
    most_sequences: usize,
    most_tokens: usize,
    next_id: RequestId,
    pub(super) statistics: Statistics,
}

impl Scheduler {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            sequences: BTreeMap::new(),
            running: BTreeSet::new(),
            waiting: BTreeSet::new(),
            pages: Pages::new(options.pages),
            most_sequences: options.sequences,
            most_tokens: options.chunk,
            next_id: 0,
            statistics: Statistics::default(),
        }
    }

    /// The request fits the cache when it is alone there, so the oldest can always go on.
    pub(super) fn submit(&mut self, Request { prompt, limit, sampling }: Request, depth: Option<usize>) -> RequestId {
        let (id, length) = (self.next_id, prompt.len());
        let sequence = Sequence {
            tokens: prompt,
            prompt: length,
            sampling,
            pages: Vec::new(),
            length,
            cached: 0,
            end: length + limit,
            row: 0,
            published: 0,
            prefix: Prefix::default(),
            depth,
        };
        self.sequences.insert(id, sequence);
        self.waiting.insert(id);
        self.next_id += 1;
        id
    }

    pub(super) fn get(&self, id: RequestId) -> Option<&Sequence> {
        self.sequences.get(&id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sequences.is_empty()
    }

    /// A queued step may still write to its pages. Whoever gets them next comes later on the stream.
    pub(super) fn remove(&mut self, id: RequestId) {
        if let Some(sequence) = self.sequences.remove(&id) {
            self.pages.release(&sequence.pages);
            self.running.remove(&id);
            self.waiting.remove(&id);
        }
    }

    /// The next step, which counts as queued from here on. At most one other may be unfinished.
    pub(super) fn plan(&mut self) -> Vec<Entry> {
        let (mut entries, mut room, preemptions) = (Vec::new(), self.most_tokens, self.statistics.preemptions);
        let mut from = 0;
        while let Some(&id) = self.running.range(from..).next() {
            from = id + 1;
            let sequence = &self.sequences[&id];
            if sequence.length < sequence.end && self.grow(id) {
                entries.push(self.schedule(id, entries.len(), &mut room));
            }
        }
        // One that has just lost its pages may have a token on the way, and could not read its text again yet.
        let may_admit = self.statistics.preemptions == preemptions;
        while may_admit && room > 0 && entries.len() < self.most_sequences {
            let Some(id) = self.waiting.first().copied().filter(|&id| self.admit(id)) else { break };
            entries.push(self.schedule(id, entries.len(), &mut room));
        }
        self.statistics.steps += usize::from(!entries.is_empty());
        self.statistics.computed_tokens += self.most_tokens - room;
        entries
    }

    fn sequence(&mut self, id: RequestId) -> &mut Sequence {
        self.sequences.get_mut(&id).expect("the running and the waiting have sequences")
    }

    fn schedule(&mut self, request: RequestId, row: usize, room: &mut usize) -> Entry {
        let sequence = self.sequence(request);
        let positions = sequence.cached..sequence.length.min(sequence.cached + *room);
        let chooses = positions.end == sequence.length;
        *room -= positions.len();
        sequence.cached = positions.end;
        sequence.length += usize::from(chooses);
        Entry { request, positions, earlier_row: std::mem::replace(&mut sequence.row, row), chooses }
    }

    /// Finds a running sequence a page for its newest token. Returns false if it has had to give up its own instead.
    fn grow(&mut self, id: RequestId) -> bool {
        while self.sequences[&id].pages.len() * PAGE_SIZE < self.sequences[&id].length {
            match self.pages.take() {
                Some(page) => self.sequence(id).pages.push(page),
                None if self.preempt_youngest() == id => return false,
                None => {}
            }
        }
        true
    }

    fn preempt_youngest(&mut self) -> RequestId {
        let id = self.running.pop_last().expect("one is growing");
        let pages = std::mem::take(&mut self.sequence(id).pages);
        self.pages.release(&pages);
        self.waiting.insert(id);
        self.statistics.preemptions += 1;
        id
    }

    /// Starts a waiting sequence, if there are pages for all its text.
    fn admit(&mut self, id: RequestId) -> bool {
        let Sequence { tokens, depth, length, .. } = &self.sequences[&id];
        // The last token is always computed, for its logits.
        let shareable = if depth.is_some() { &[] } else { &tokens[..tokens.len() - 1] };
        let (mut pages, prefix) = self.pages.find(shareable);
        let (shared, depth) = (pages.len(), *depth);
        let running = || self.running.iter().map(|id| &self.sequences[id]);

        // If another is about to publish the next page, waiting for it saves both the work and a second copy.
        let is_writing = |other: &Sequence, text| other.published == shared && other.tokens.starts_with(text);
        let with_next_page = shareable.get(..(shared + 1) * PAGE_SIZE);
        if with_next_page.is_some_and(|text| running().any(|other| other.depth.is_none() && is_writing(other, text))) {
            return false;
        }
        // A page is left for each that will grow, or the newcomer would soon be sent back.
        let growing = running().filter(|other| other.pages.len() * PAGE_SIZE < other.end - 1).count();
        let new = length.div_ceil(PAGE_SIZE) - shared;
        if new + pages.iter().filter(|&&page| self.pages.is_idle(page)).count() + growing > self.pages.available() {
            return false;
        }

        pages.iter().for_each(|&page| self.pages.share(page));
        pages.extend((0..new).filter_map(|_| self.pages.take()));
        let sequence = self.sequence(id);
        (sequence.pages, sequence.published, sequence.prefix) = (pages, shared, prefix);
        sequence.cached = depth.unwrap_or(shared * PAGE_SIZE);
        self.statistics.shared_tokens += shared * PAGE_SIZE;
        self.waiting.remove(&id);
        self.running.insert(id);
        true
    }

    /// Takes the token of each entry of a step, or `None` where its logits were not finite.
    pub(super) fn finish(
        &mut self,
        entries: &[Entry],
        tokens: &[Option<u32>],
        stops: &[u32],
    ) -> Vec<(RequestId, Event)> {
        let mut events = Vec::new();
        for (entry, &token) in entries.iter().zip(tokens) {
            let Some(sequence) = self.sequences.get_mut(&entry.request) else { continue };
            // Pages are published only now that the logits are known to be sound, or one NaN could reach other requests.
            if token.is_some() && sequence.depth.is_none() {
                let full = sequence.pages.iter().zip(sequence.tokens[..entry.positions.end].as_chunks().0);
                for (&page, tokens) in full.skip(sequence.published) {
                    sequence.prefix = self.pages.publish(page, (sequence.prefix, *tokens));
                    sequence.published += 1;
                }
            }
            let event = match token {
                None => Event::Failed(anyhow!("the model's output is not finite: check its weights")),
                Some(_) if !entry.chooses => continue,
                Some(token) if stops.contains(&token) || sequence.tokens.len() + 1 == sequence.end => {
                    Event::Last(token)
                }
                Some(token) => Event::Token(token),
            };
            match event {
                Event::Token(token) => sequence.tokens.push(token),
                Event::Last(_) | Event::Failed(_) => self.remove(entry.request),
            }
            events.push((entry.request, event));
        }
        events
    }
}
