//! Reads prompts from a file or from standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_PROMPT_BYTES: usize = 16 << 20;
const MAX_FILE_BYTES: usize = 1 << 30;

/// The input as UTF-8, unchecked, without a byte order mark.
fn read(input: impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    text.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, "it is over the limit of {} MiB", limit >> 20);
    Ok(bytes)
}

/// All of standard input, less the line ending that `echo` or an editor leaves.
pub fn from_standard_input() -> Result<String> {
    let text = read(io::stdin().lock(), MAX_PROMPT_BYTES).and_then(|bytes| Ok(String::from_utf8(bytes)?));
    let text = text.context("cannot read the prompt from standard input")?;
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).into())
}

/// The JSON string on each line that is not blank, or why it has none. `-` is standard input.
pub fn from_lines(path: &Path) -> Result<Vec<Result<String>>> {
    let bytes = match path == "-" {
        true => read(io::stdin().lock(), MAX_FILE_BYTES),
        false => File::open(path).map_err(Into::into).and_then(|file| read(file, MAX_FILE_BYTES)),
    };
    let bytes = bytes.with_context(|| format!("cannot read the prompts from {}", path.display()))?;
    let lines = bytes.split(|&byte| byte == b'\n').zip(1u64..).filter(|(line, _)| !line.trim_ascii().is_empty());
    let prompts = lines.map(|(line, number)| {
        ensure!(line.len() <= MAX_PROMPT_BYTES, "line {number} is over the limit of {} MiB", MAX_PROMPT_BYTES >> 20);
        serde_json::from_slice(line).with_context(|| format!("line {number} is not a JSON string"))
    });
    Ok(prompts.collect())
}
