//! The header of a safetensors file.

use anyhow::{Context, Result, ensure};
use gral::QuantFormat;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::{Entry, MAX_TENSORS};

const MAX_HEADER_BYTES: u64 = 16 << 20;

pub(super) fn parse(file: &[u8]) -> Result<Vec<(String, Entry)>> {
    ensure!(!file.starts_with(b"version https://git-lfs"), "it is a Git LFS pointer: run `git lfs pull`");
    let (length, rest) = file.split_first_chunk().context("the file is truncated: it has no header")?;
    let length = u64::from_le_bytes(*length);
    ensure!(
        length <= MAX_HEADER_BYTES,
        "it is damaged or is not safetensors: its header claims {length} bytes, and the limit is {MAX_HEADER_BYTES}"
    );
    let (header, data) = rest.split_at_checked(length as usize).context("the file is truncated inside its header")?;
    // This also checks that the tensors' sizes fit their shapes, and that they follow each other from offset 0.
    let metadata: Metadata = serde_json::from_slice(header).context("its header is invalid")?;
    let needed = metadata.data_len();
    ensure!(needed <= data.len(), "the file is truncated: its tensors take {needed} bytes, and it has {}", data.len());

    let tensors = metadata.tensors();
    ensure!(tensors.len() <= MAX_TENSORS, "it has {} tensors, and the limit is {MAX_TENSORS}", tensors.len());
    let start = file.len() - data.len();
    let entries = tensors.into_iter().map(|(name, info)| {
        let format = match info.dtype {
            Dtype::F32 => Ok(QuantFormat::F32),
            Dtype::F16 => Ok(QuantFormat::F16),
            Dtype::BF16 => Ok(QuantFormat::BF16),
            other => Err(other.to_string()),
        };
        let (first, end) = info.data_offsets;
        (name, Entry { format, shape: info.shape.clone(), bytes: start + first..start + end })
    });
    Ok(entries.collect())
}
