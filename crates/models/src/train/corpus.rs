//! The tokens that a model is trained on.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::text::{Tokenizer, check_tokens};

const MAX_BYTES: u64 = 1 << 30;
/// A tokenizer takes hundreds of bytes for each of a text's, so it gets about this much at a time.
const PIECE_BYTES: usize = 1 << 16;

/// All the tokens of a text.
pub struct Corpus(Vec<u32>);

impl Corpus {
    /// Reads and tokenizes a text file.
    pub fn read(path: &Path, tokenizer: &Tokenizer, vocabulary: usize) -> Result<Self> {
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        let pieces = pieces(&text);
        let share = pieces.len().div_ceil(thread::available_parallelism().map_or(1, usize::from)).max(1);
        let encode =
            |pieces: &[&str]| pieces.iter().map(|piece| tokenizer.encode_raw(piece)).collect::<Result<Vec<_>>>();
        let mut tokens = Vec::new();
        thread::scope(|scope| -> Result<()> {
            for worker in pieces.chunks(share).map(|own| scope.spawn(move || encode(own))).collect::<Vec<_>>() {
                tokens.extend(worker.join().map_err(|_| anyhow!("the tokenizer panicked"))??.into_iter().flatten());
            }
            Ok(())
        })?;
        check_tokens(&tokens, vocabulary)?;
        Ok(Self(tokens))
    }

    /// `len` random tokens.
    pub fn random(len: usize, vocabulary: usize, seed: u64) -> Self {
        Self((0..len).map(|index| draw(!seed, index, vocabulary) as u32).collect())
    }

    /// All the tokens.
    pub fn tokens(&self) -> &[u32] {
        &self.0
    }

    /// A run's sequence `number`: `len` tokens from a random place. The text must have that many.
    pub(super) fn window(&self, seed: u64, number: usize, len: usize) -> &[u32] {
        &self.0[draw(seed, number, self.0.len() - len + 1)..][..len]
    }
}

/// SplitMix64's output `number`, below `limit`.
fn draw(seed: u64, number: usize, limit: usize) -> usize {
    let mut bits = seed.wrapping_add((number as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    for (shift, factor) in [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)] {
        bits = (bits ^ bits >> shift).wrapping_mul(factor);
    }
    (bits % limit as u64) as usize
}

/// The text, without its byte-order mark and with every line ending as `\n`.
fn read_text(path: &Path) -> Result<String> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let mut decoded =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&file).take(MAX_BYTES + 1);
    // A pipe's length is known only once it is read.
    let fits = file.metadata()?.len() <= MAX_BYTES && decoded.read_to_end(&mut bytes)? as u64 <= MAX_BYTES;
    ensure!(fits, "it is larger than the limit of {MAX_BYTES} bytes");
    let text = str::from_utf8(&bytes)
        .map_err(|error| anyhow!("byte {} is not valid UTF-8: save it as plain text in UTF-8", error.valid_up_to()))?;
    ensure!(!text.contains('\0'), "it holds a zero byte: save it as plain text in UTF-8");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Cuts a text where white space starts. GPT-2 has no token that reaches across such a place.
fn pieces(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let mut gaps = text.bytes().enumerate().skip(PIECE_BYTES).filter(|(_, byte)| byte.is_ascii_whitespace());
        let end = gaps.find(|&(at, _)| !text[..at].ends_with(char::is_whitespace)).map_or(text.len(), |(at, _)| at);
        pieces.push(&text[..end]);
        text = &text[end..];
    }
    pieces
}
