//! Weight matrices that share an input, stacked so that one product serves them all.

use gral::{Arena, Binary, QuantMatmul, QuantMatrix, Result, Stream, View, ViewMut};

use crate::weights::Tensor;

/// One matrix for each run of parts that have the same format. Q4_K_M files often give V a format of its own.
pub(super) struct Projection(Vec<QuantMatrix>);

/// Uploads a model's matrices into one block, since the driver would round up a block of each.
pub(super) struct Uploader<'a> {
    pub(super) stream: &'a Stream,
    arena: Arena,
}

impl<'a> Uploader<'a> {
    pub(super) fn new<'t>(stream: &'a Stream, mut matrices: impl Iterator<Item = Tensor<'t>>) -> Result<Self> {
        let bytes = matrices.try_fold(0usize, |sum, matrix| {
            stream
                .matrix_bytes(matrix.format, [matrix.shape[0], matrix.shape[1]])
                .map(|bytes| sum.saturating_add(bytes))
        })?;
        Ok(Self { stream, arena: arena_of(stream, bytes)? })
    }

    /// Stacks matrices of one format and one width.
    pub(super) fn matrix(&self, parts: &[Tensor]) -> Result<QuantMatrix> {
        let (format, columns) = (parts[0].format, parts[0].shape[1]);
        let parts: Vec<_> = parts.iter().map(|part| (part.shape[0], part.bytes)).collect();
        self.arena.upload_stacked(self.stream, format, columns, &parts)
    }

    pub(super) fn projection(&self, parts: &[Tensor]) -> Result<Projection> {
        parts.chunk_by(|a, b| a.format == b.format).map(|run| self.matrix(run)).collect::<Result<_>>().map(Projection)
    }
}

/// An arena of `bytes`, or an empty one, whose requests fall back, if the device allows no block so large.
pub(super) fn arena_of(stream: &Stream, bytes: usize) -> Result<Arena> {
    let fits = bytes as u64 <= stream.device().properties().max_allocation_bytes;
    Arena::new(stream.device(), if fits { bytes } else { 0 })
}

impl Projection {
    /// Writes the parts' products side by side. `x` and `y` are `[batch, tokens, _]`.
    pub(super) fn apply(&self, stream: &Stream, x: View, mut y: ViewMut, options: QuantMatmul) -> Result<()> {
        let mut start = 0;
        for matrix in &self.0 {
            stream.quant_matmul(x, matrix, y.reborrow().narrow(2, start, matrix.rows())?, options)?;
            start += matrix.rows();
        }
        Ok(())
    }

    /// Writes the SwiGLU of the two parts' products.
    pub(super) fn apply_swiglu(&self, stream: &Stream, x: View, y: ViewMut, options: QuantMatmul) -> Result<()> {
        if let [matrix] = &self.0[..] {
            return stream.quant_matmul(x, matrix, y, options.swiglu(true));
        }
        let width = y.shape()[2];
        let mut both = stream.alloc::<f32>(2 * y.len())?;
        let mut both = both.view_mut([y.shape()[0], y.shape()[1], 2 * width])?;
        self.apply(stream, x, both.reborrow(), options)?;
        let (gate, up) = both.split_at(2, width)?;
        stream.binary(Binary::Swiglu, gate.as_view(), up.as_view(), y)
    }
}
