//! AdamW, after clipping the gradient's norm: two passes over the flat buffers.

use gral::{Buffer, Gemm, Result, Stream};

use super::Parameters;

const BETAS: [f64; 2] = [0.9, 0.999];
const EPS: f32 = 1e-8;
/// A gradient with a greater norm is scaled down to this.
const MAX_NORM: f32 = 1.0;

pub(super) struct AdamW {
    /// Running means of the gradients, and of their squares.
    first_moments: Buffer<f32>,
    second_moments: Buffer<f32>,
    /// What changes from one replay to the next: the learning rate, and the factors that unbias the two moments.
    factors: Buffer<f32>,
    /// The sum of the gradients' squares.
    pub squares: Buffer<f32>,
}

impl AdamW {
    pub fn new(stream: &Stream, parameters: &Parameters) -> Result<Self> {
        let len = parameters.weights.len();
        let (first_moments, second_moments) = (stream.zeros(len)?, stream.zeros(len)?);
        Ok(Self { first_moments, second_moments, factors: stream.alloc(3)?, squares: stream.alloc(1)? })
    }

    /// Sets the numbers that the update of step number `step`, from 0, reads.
    pub fn prepare(&mut self, stream: &Stream, step: usize, learning_rate: f32) -> Result<()> {
        let [first, second] = BETAS.map(|beta| (1.0 - beta.powf(step as f64 + 1.0)).recip() as f32);
        stream.upload_into(&[learning_rate, first, second], &mut self.factors, 0)
    }

    pub fn update(&mut self, stream: &Stream, parameters: &mut Parameters, weight_decay: f32) -> Result<()> {
        let Parameters { weights, rounded, gradients, layout, .. } = parameters;
        stream.gemm(gradients.view([1, gradients.len()])?, &*gradients, &mut self.squares, Gemm::default())?;
        stream.fuse(|e| {
            e.name("adamw");
            let factor = |index| self.factors.view_at(index, [1]).map(|factor| e.read(factor));
            let (rate, unbias_first, unbias_second) = (factor(0)?, factor(1)?, factor(2)?);
            let [new_first, new_second] = BETAS.map(|beta| (1.0 - beta) as f32);
            let g = e.read(&*gradients) * (MAX_NORM / (e.read(&self.squares).sqrt() + 1e-6)).minimum(1.0);
            let m = e.update(&mut self.first_moments, |m| m + (g - m) * new_first)?;
            let v = e.update(&mut self.second_moments, |v| v + (g.square() - v) * new_second)?;
            let direction = m * unbias_first / ((v * unbias_second).sqrt() + EPS);
            let decays = e.index().ge(layout.matrices_start as i64);
            let w = e.update(weights, |w| w - rate * decays.select(direction + w * weight_decay, direction))?;
            e.write(rounded, w)
        })
    }
}
