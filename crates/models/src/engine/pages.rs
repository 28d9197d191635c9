//! Who uses each page of the cache, and which text it holds, so that sequences that start alike share pages.

use std::collections::{BTreeMap, HashMap};

use super::PAGE_SIZE;

/// Names a text of whole pages. A name is never used again, so it cannot come to mean another text.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Prefix(u64);

/// A page's tokens, and the text before them.
type Key = (Prefix, [u32; PAGE_SIZE]);

#[derive(Clone, Default)]
struct Page {
    users: usize,
    /// What it is published under.
    key: Option<Key>,
    /// Its place in `idle`, while it is there.
    released: u64,
}

pub(super) struct Pages {
    pages: Vec<Page>,
    /// Each text's last page, and its name.
    published: HashMap<Key, (u32, Prefix)>,
    /// Pages with nothing worth keeping.
    free: Vec<u32>,
    /// Published pages with no user, the longest unused first.
    idle: BTreeMap<u64, u32>,
    clock: u64,
}

impl Pages {
    pub(super) fn new(count: usize) -> Self {
        let (pages, free) = (vec![Page::default(); count], (0..count as u32).rev().collect());
        Self { pages, published: HashMap::new(), free, idle: BTreeMap::new(), clock: 0 }
    }

    /// How many [`take`](Self::take) can give.
    pub(super) fn available(&self) -> usize {
        self.free.len() + self.idle.len()
    }

    pub(super) fn is_idle(&self, page: u32) -> bool {
        self.pages[page as usize].users == 0
    }

    /// A page to write to.
    pub(super) fn take(&mut self) -> Option<u32> {
        let page = self.free.pop().or_else(|| Some(self.idle.pop_first()?.1))?;
        let before = std::mem::replace(&mut self.pages[page as usize], Page { users: 1, ..Page::default() });
        if let Some(key) = before.key {
            self.published.remove(&key);
        }
        Some(page)
    }

    /// The published pages that `tokens` start with, and the name of their text.
    pub(super) fn find(&self, tokens: &[u32]) -> (Vec<u32>, Prefix) {
        let (mut pages, mut prefix) = (Vec::new(), Prefix::default());
        for tokens in tokens.as_chunks().0 {
            let Some(&(page, longer)) = self.published.get(&(prefix, *tokens)) else { break };
            pages.push(page);
            prefix = longer;
        }
        (pages, prefix)
    }

    /// Adds a user to a published page.
    pub(super) fn share(&mut self, page: u32) {
        let page = &mut self.pages[page as usize];
        if page.users == 0 {
            self.idle.remove(&page.released);
        }
        page.users += 1;
    }

    /// Offers a full page to later sequences, unless another holds the same. Gives the name of the text that it ends.
    pub(super) fn publish(&mut self, page: u32, key: Key) -> Prefix {
        let entry = self.published.entry(key).or_insert_with(|| {
            self.clock += 1;
            self.pages[page as usize].key = Some(key);
            (page, Prefix(self.clock))
        });
        entry.1
    }

    /// Gives up a sequence's pages. Its last are reused first, since a page is found only through those before it.
    pub(super) fn release(&mut self, pages: &[u32]) {
        for &index in pages.iter().rev() {
            let page = &mut self.pages[index as usize];
            page.users -= 1;
            if page.users == 0 && page.key.is_some() {
                self.clock += 1;
                page.released = self.clock;
                self.idle.insert(self.clock, index);
            } else if page.users == 0 {
                self.free.push(index);
            }
        }
    }
}
