//! Weight matrices that share an input, stacked so that one product serves them all.

use gral::{Arena, Buffer, QuantMatmul, QuantMatrix, Result, Stream, View, ViewMut};

use super::checkpoint::Rows;
use crate::weights::Tensor;

pub(super) struct Projection {
    /// One for each run of parts that have the same format. Q4_K_M files often give V a format of its own.
    pub(super) matrices: Vec<QuantMatrix>,
    bias: Option<Buffer<f32>>,
}

/// Uploads a model's matrices into one block, since the driver would round up a block of each.
pub(super) struct Uploader<'a> {
    stream: &'a Stream,
    arena: Arena,
    norms_add_one: bool,
}

impl<'a> Uploader<'a> {
    pub(super) fn new<'t>(
        stream: &'a Stream,
        mut matrices: impl Iterator<Item = Rows<'t>>,
        norms_add_one: bool,
    ) -> Result<Self> {
        let bytes = matrices.try_fold(0usize, |sum, matrix| {
            stream.matrix_bytes(matrix.format, matrix.shape).map(|bytes| sum.saturating_add(bytes))
        })?;
        Ok(Self { stream, arena: arena_of(stream, bytes)?, norms_add_one })
    }

    /// Stacks matrices of one format and one width.
    pub(super) fn matrix(&self, parts: &[Rows]) -> Result<QuantMatrix> {
        let (format, columns) = (parts[0].format, parts[0].shape[1]);
        let parts: Vec<_> = parts.iter().map(|part| (part.shape[0], part.bytes)).collect();
        self.arena.upload_stacked(self.stream, format, columns, &parts)
    }

    /// There is a bias for each part, or none.
    pub(super) fn projection(&self, parts: &[Rows], biases: &[Tensor]) -> anyhow::Result<Projection> {
        let matrices =
            parts.chunk_by(|a, b| a.format == b.format).map(|run| self.matrix(run)).collect::<Result<_>>()?;
        let bias = biases.iter().map(Tensor::to_f32).collect::<anyhow::Result<Vec<_>>>()?.concat();
        Ok(Projection { matrices, bias: (!bias.is_empty()).then(|| self.stream.upload(&bias)).transpose()? })
    }

    pub(super) fn norm(&self, weight: Tensor) -> anyhow::Result<Buffer<f32>> {
        let mut values = weight.to_f32()?;
        if self.norms_add_one {
            values.iter_mut().for_each(|value| *value += 1.0);
        }
        Ok(self.stream.upload(&values)?)
    }
}

/// An arena of `bytes`, or an empty one, whose requests fall back, if the device allows no block so large.
pub(super) fn arena_of(stream: &Stream, bytes: usize) -> Result<Arena> {
    let fits = bytes as u64 <= stream.device().properties().max_allocation_bytes;
    Arena::new(stream.device(), if fits { bytes } else { 0 })
}

impl Projection {
    /// Writes the parts' products side by side. `x` and `y` are `[tokens, _]`.
    pub(super) fn apply(&self, stream: &Stream, x: View, mut y: ViewMut, options: QuantMatmul) -> Result<()> {
        let mut start = 0;
        for matrix in &self.matrices {
            let bias = self.bias.as_ref().map(|bias| bias.view_at(start, [matrix.rows()])).transpose()?;
            let options = bias.map_or(options, |bias| options.bias(bias));
            stream.quant_matmul(x, matrix, y.reborrow().narrow(1, start, matrix.rows())?, options)?;
            start += matrix.rows();
        }
        Ok(())
    }
}
