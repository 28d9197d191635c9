//! From text to tokens. Unlike the tokenizers crate alone, this drops no character, and can keep the spelling of a
//! control token as text.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::RangeInclusive;

use aho_corasick::AhoCorasick;
use anyhow::{Context, Result, anyhow, ensure};
use tokenizers::normalizer::Range;
use tokenizers::{Encoding, Model, ModelWrapper, NormalizedString, OffsetType, PreTokenizer, Token};

/// Unicode's noncharacters, which are meant for a program's own use.
pub(super) const MARKS: RangeInclusive<char> = '\u{FDD0}'..='\u{FDEF}';

pub(crate) struct Encoder {
    pub(crate) inner: tokenizers::Tokenizer,
    /// Each token's score, where those decide the merges and `inner` has none.
    pub(super) scores: Option<Vec<f32>>,
}

impl Encoder {
    /// Breaks each control token in `texts` with a mark that neither they nor `template` have, and gives that mark.
    pub(super) fn mark_control_tokens(&self, texts: [&str; 2], template: &str) -> Result<([String; 2], Option<char>)> {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder().values();
        let finder = AhoCorasick::new(added.filter(|token| token.special).map(|token| &token.content))?;
        if !texts.iter().any(|text| finder.is_match(text)) {
            return Ok((texts.map(String::from), None));
        }
        let mark = { MARKS }.find(|&mark| !texts.iter().chain([&template]).any(|text| text.contains(mark)));
        let mark = mark.context("the text holds a control token, and every character from U+FDD0 to U+FDEF")?;
        let [first, second] = texts.map(|text| {
            let mut starts = BTreeSet::new();
            for found in finder.find_overlapping_iter(text) {
                let token = &text[found.range()];
                ensure!(token.chars().nth(1).is_some(), "the control token `{token}` cannot be text (--raw allows it)");
                starts.insert(found.start());
            }
            let marked = text.char_indices().flat_map(|(at, c)| [Some(c), starts.contains(&at).then_some(mark)]);
            Ok(marked.flatten().collect())
        });
        Ok(([first?, second?], Some(mark)))
    }

    /// `mark` is taken out once the control tokens have been found, so the text around it is tokenized as one.
    pub(crate) fn encode(&self, text: &str, mark: Option<char>, add_special_tokens: bool) -> Result<Encoding> {
        let encode = || {
            let mut words = self.inner.get_added_vocabulary().extract_and_normalize(self.inner.get_normalizer(), text);
            if let Some(mark) = mark {
                words.normalize(|word| {
                    word.filter(|c| c != mark);
                    Ok(())
                })?;
            }
            if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
                pre_tokenizer.pre_tokenize(&mut words)?;
            }
            words.tokenize(|word| self.tokenize_word(word, mark.is_some()))?;
            self.inner.post_process(words.into_encoding(None, 0, OffsetType::None)?, None, add_special_tokens)
        };
        encode().map_err(|error| anyhow!(error)).context("cannot tokenize the text")
    }

    fn is_control(&self, token: &str) -> bool {
        self.inner.get_added_vocabulary().is_special_token(token)
    }

    fn tokenize_word(&self, word: &NormalizedString, is_marked: bool) -> tokenizers::Result<Vec<Token>> {
        let (model, text) = (self.inner.get_model(), word.get());
        let mut tokens = Vec::new();
        for piece in self.scores.as_ref().map_or(vec![text], |scores| self.merge_by_score(text, scores)) {
            let found = model.tokenize(piece)?;
            // BPE passes over what it has no token for, and its offsets then fall short.
            if matches!(model, ModelWrapper::BPE(_)) && found.last().map_or(0, |last| last.offsets.1) < piece.len() {
                return Err(self.name_missing_character(word).into());
            }
            for token in found {
                // A vocabulary may also reach a control token by its merges.
                if is_marked && self.is_control(&token.value) && piece.contains(&token.value) {
                    for c in token.value.chars() {
                        tokens.extend(self.tokenize_word(&c.to_string().into(), false)?);
                    }
                } else {
                    tokens.push(token);
                }
            }
        }
        Ok(tokens)
    }

    fn name_missing_character(&self, word: &NormalizedString) -> String {
        let is_missing = |c: char| self.inner.get_model().tokenize(&c.to_string()).is_ok_and(|found| found.is_empty());
        let missing = word.get().char_indices().find(|&(_, c)| is_missing(c));
        let original = missing.and_then(|(at, c)| word.get_range_original(Range::Normalized(at..at + c.len_utf8())));
        format!("the vocabulary has no token for {:?}", original.unwrap_or(word.get()))
    }

    /// SentencePiece's BPE: joins the neighbours whose union scores best, and of equals the leftmost. A list of merges
    /// cannot say that, and Llama 2's runs of spaces all score the same.
    fn merge_by_score<'a>(&self, text: &'a str, scores: &[f32]) -> Vec<&'a str> {
        let mut starts: BTreeSet<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
        let pair_at = |starts: &BTreeSet<usize>, start: usize| {
            let end = *starts.range(start..).nth(2)?;
            let id = self.inner.get_model().token_to_id(&text[start..end])?;
            // These bits order as the floats do.
            let bits = (scores[id as usize] + 0.0).to_bits();
            Some((if bits >> 31 == 1 { !bits } else { bits | (1 << 31) }, Reverse(start), end))
        };
        let mut pairs: BinaryHeap<_> = starts.iter().filter_map(|&start| pair_at(&starts, start)).collect();
        while let Some((_, Reverse(start), end)) = pairs.pop() {
            let mut bounds = starts.range(start..).copied();
            let (first, middle, last) = (bounds.next(), bounds.next(), bounds.next());
            // One of the two may have been joined to another piece since.
            let Some(middle) = middle.filter(|_| (first, last) == (Some(start), Some(end))) else { continue };
            starts.remove(&middle);
            let changed = starts.range(..=start).rev().take(2);
            pairs.extend(changed.filter_map(|&start| pair_at(&starts, start)));
        }
        starts.iter().zip(starts.iter().skip(1)).map(|(&start, &end)| &text[start..end]).collect()
    }
}
