//! Random numbers.

use super::check;
use crate::backend::{BinaryOp, Input, RandomOp};
use crate::error::ensure;
use crate::{Binary, DType, Distribution, Result, Scalar, Stream, ViewMut};

impl Stream {
    /// Fills `y`, of a float type, by Philox 4x32-10 from `seed` and `offset`.
    ///
    /// `offset` is one i64 on the device. It counts groups of four values, and moves on past those drawn, so the next
    /// call, or the next replay of a graph, draws anew. [`RandomOp`] defines the values.
    pub fn random<'a>(
        &'a self,
        distribution: Distribution,
        seed: u64,
        offset: impl Into<ViewMut<'a>>,
        y: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.job("random", |job| {
            let (offset, y) = (job.write(offset)?, job.write(y)?);
            check::float("y", &y)?;
            ensure!(offset.dtype == DType::I64 && offset.len() == 1, "offset is {offset}, and must be one i64");
            if y.is_empty() {
                return Ok(());
            }
            let drawn = Input::Scalar(Scalar::Int(y.len().div_ceil(4) as i64));
            // SAFETY: the types are checked, and both tensors came from `write`.
            unsafe {
                job.submit(RandomOp { distribution, seed, offset, y })?;
                job.submit(BinaryOp { function: Binary::Add, a: Input::Tensor(offset), b: drawn, y: offset })
            }
        })
    }
}
