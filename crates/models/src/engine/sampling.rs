//! How a request's tokens are drawn.

use anyhow::{Result, ensure};

/// The settings of gral's `sample` for one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// What the logits are divided by. 0 chooses the likeliest token.
    pub temperature: f32,
    /// Keeps so many of the likeliest tokens, or all if it is 0.
    pub top_k: u32,
    /// Keeps the likeliest tokens that make up this probability.
    pub top_p: f32,
    /// Keeps the tokens that are at least this fraction as likely as the likeliest.
    pub min_p: f32,
    /// Decides every draw of the request.
    pub seed: u64,
}

impl Sampling {
    /// Always the likeliest token.
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0, seed: 0 };

    /// Refuses a setting that is out of range.
    pub fn check(&self) -> Result<()> {
        let &Self { temperature, top_p, min_p, .. } = self;
        ensure!(
            (0.0..=f32::MAX).contains(&temperature),
            "the temperature is {temperature}, and must be finite and 0 or more"
        );
        ensure!((0.0..=1.0).contains(&top_p), "top-p is {top_p}, and must be from 0 to 1");
        ensure!((0.0..=1.0).contains(&min_p), "min-p is {min_p}, and must be from 0 to 1");
        Ok(())
    }

    /// The draw in [0, 1) for token `index` of the answer. It is SplitMix64, whose state is a counter, so a draw does
    /// not depend on which step makes it.
    pub(super) fn uniform(&self, index: usize) -> f32 {
        const INCREMENT: u64 = 0x9E37_79B9_7F4A_7C15;
        let mix = |bits: u64| {
            let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
            bits ^ (bits >> 31)
        };
        let bits = mix(mix(self.seed).wrapping_add(INCREMENT.wrapping_mul(index as u64 + 1)));
        (bits >> 40) as f32 / (1 << 24) as f32
    }
}
