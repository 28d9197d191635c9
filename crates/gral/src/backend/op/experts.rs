//! The sizes that follow from an expert product's tensors.

use super::ExpertMatmulOp;

impl ExpertMatmulOp {
    /// The rows of one expert, with both halves under SwiGLU.
    pub fn rows(&self) -> usize {
        self.weights.rows / self.count
    }

    /// How many choices in a row read the same row of `x`: k, or 1 where each has its own.
    pub fn choices_per_input(&self) -> usize {
        self.experts.len() / (self.x.len() / self.weights.cols)
    }
}
