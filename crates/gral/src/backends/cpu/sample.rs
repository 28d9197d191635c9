//! Draws a token from each row. Every cut comes down to a least logit, which is found by halving and with no sort.

use super::span::{Fault, Span};
use super::{row, threads};
use crate::Result;
use crate::backend::{Call, Input, SampleOp};

/// What a logit costs, in elements of a simple op.
const SAMPLING: usize = 16;

/// One row's settings.
struct Settings {
    uniform: f32,
    temperature: f32,
    top_k: i64,
    top_p: f32,
    min_p: f32,
}

impl Settings {
    /// # Safety
    ///
    /// The row is one of the op's.
    unsafe fn of(op: &SampleOp, row: usize) -> Self {
        let float = |input: Input| match input {
            // SAFETY: passed on to the caller.
            Input::Tensor(tensor) => unsafe { Span::element(&tensor, [row]).float() },
            Input::Scalar(number) => number.to_f32(),
        };
        let top_k = match op.top_k {
            // SAFETY: passed on to the caller.
            Input::Tensor(tensor) => unsafe { Span::element(&tensor, [row]).integer() },
            Input::Scalar(number) => number.to_i64(),
        };
        let [uniform, temperature, top_p, min_p] =
            [Input::Tensor(op.uniform), op.temperature, op.top_p, op.min_p].map(float);
        Self { uniform, temperature, top_k, top_p, min_p }
    }

    /// The row's token, or `None` if it is out of range. `order` and `weights` are room of the row's length.
    fn draw(&self, logits: &[f32], order: &mut [f32], weights: &mut [f32]) -> Option<usize> {
        let peak = row::peak(logits);
        let has_nan = |values: &[f32]| values.iter().fold(false, |any, value| any | value.is_nan());
        let settings = [self.uniform, self.temperature, self.top_p, self.min_p];
        if !peak.is_finite() || has_nan(logits) || has_nan(&settings) || self.temperature < 0.0 {
            return None;
        }
        if self.temperature == 0.0 {
            return logits.iter().position(|&logit| logit == peak);
        }
        // Neither 0 · inf nor inf · 0 may arise.
        let factor = self.temperature.recip().clamp(f32::MIN_POSITIVE, f32::MAX);
        let weigh = |logits: &[f32], weights: &mut [f32]| {
            weights[..logits.len()].copy_from_slice(logits);
            row::exponentiate(&mut weights[..logits.len()], peak, factor);
        };

        let (mut least, mut count) = (f32::NEG_INFINITY, logits.len());
        order.copy_from_slice(logits);
        if let Some(k) = usize::try_from(self.top_k).ok().filter(|k| (1..count).contains(k)) {
            least = *order.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1;
            // Tokens that tie with the k-th stay, and all of them have that one logit.
            count = k + order[k..].iter().filter(|&&logit| logit == least).count();
            order[k..count].fill(least);
        }
        if self.top_p < 1.0 {
            let mut mass_of = |logits: &[f32]| {
                weigh(logits, weights);
                total(&weights[..logits.len()])
            };
            let mut rest = &mut order[..count];
            let mut wanted = f64::from(self.top_p) * mass_of(rest);
            while rest.len() > 1 {
                let half = rest.len() / 2;
                rest.select_nth_unstable_by(half, |a, b| b.total_cmp(a));
                let (likelier, others) = rest.split_at_mut(half);
                let mass = mass_of(likelier);
                (rest, wanted) = if mass >= wanted { (likelier, wanted) } else { (others, wanted - mass) };
            }
            least = rest[0];
        }

        weigh(logits, weights);
        for (weight, &logit) in weights.iter_mut().zip(logits) {
            *weight = if logit == peak || (logit >= least && *weight >= self.min_p) { *weight } else { 0.0 };
        }
        let (wanted, mut sum) = (f64::from(self.uniform.max(0.0)) * total(weights), 0.0);
        let passes = |&weight: &f32| {
            sum += f64::from(weight);
            sum > wanted
        };
        let first = if self.uniform < 1.0 { weights.iter().position(passes) } else { None };
        first.or_else(|| weights.iter().rposition(|&weight| weight > 0.0))
    }
}

fn total(weights: &[f32]) -> f64 {
    let (vectors, rest) = weights.as_chunks::<8>();
    let add = |sums: [f64; 8], vector: &[f32; 8]| std::array::from_fn(|lane| sums[lane] + f64::from(vector[lane]));
    vectors.iter().fold([0.0; 8], add).into_iter().chain(rest.iter().map(|&weight| weight.into())).sum()
}

pub(super) unsafe fn sample(op: &SampleOp, call: &Call<'_>) -> Result<()> {
    let [rows, len] = op.logits.dims();
    // SAFETY: the call is this op's.
    let fault = unsafe { Fault::of(call) };
    threads::for_ranges_with(call, rows, len * SAMPLING, 3 * len, &|rows, scratch| {
        let [logits, order, weights] = threads::carve(scratch, [len; 3]);
        for row in rows {
            // SAFETY: the row is one of the op's, and its token is this thread's alone.
            unsafe {
                Span::row(&op.logits, row).read(logits);
                let token = Settings::of(op, row).draw(logits, order, weights);
                if token.is_none() {
                    fault.blame(row);
                }
                Span::from(op.y).at(row).write(&[token.unwrap_or(0) as i64]);
            }
        }
    })
}
