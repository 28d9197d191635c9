//! The two products of a mixture-of-experts layer.

use std::collections::BTreeSet;

use gral::DType::{BF16, I32, U8};

use super::window::placed;
use super::{Prepared, Sampling, Workload};
use crate::case::Case;
use crate::compare::compare;
use crate::format::Format;
use crate::generate::data::{Data, Rng};
use crate::ops::experts::{DOWN, product};
use crate::ops::quant::SWIGLU;
use crate::run::{Checked, Failure};
use crate::tensor::Tensor;

/// Tokens, experts, choices, the model's width and an expert's: Qwen3-30B-A3B's.
pub const BF16_ROWS: &[(&str, [usize; 5])] = &[
    ("experts_1", [1, 128, 8, 2048, 768]),
    ("experts_64", [64, 128, 8, 2048, 768]),
    ("experts_4096", [4096, 128, 8, 2048, 768]),
];
pub const Q4_ROWS: &[(&str, [usize; 5])] = &[
    ("experts_q4_1", [1, 128, 8, 2048, 768]),
    ("experts_q4_64", [64, 128, 8, 2048, 768]),
    ("experts_q4_4096", [4096, 128, 8, 2048, 768]),
];

/// The outputs of a choice that are checked at one place.
const CHECKED_OUTPUTS: usize = 32;

/// The gate and up product with SwiGLU, and then the down product with the sum over shares.
pub fn layer(format: &'static str, [tokens, count, k, hidden, ffn]: [usize; 5]) -> Workload {
    // As a router's are, a token's choices are distinct, if there are enough experts.
    let (mut rng, mut pool, mut choices) = (Rng::new(0, "router"), Vec::from_iter(0..count as i64), Vec::new());
    for place in (0..tokens * k).map(|choice| choice % k % count) {
        pool.swap(place, place + rng.below(count - place));
        choices.push(pool[place]);
    }
    let idle = count - BTreeSet::from_iter(&choices).len();
    let call = |rows: usize, cols: usize, options: u8| {
        let spec = product(format, [count, rows, cols], [tokens, k], [BF16; 2], options);
        let spec = spec.holding("experts", Data::Integers(choices.clone())).work(&[tokens, k, rows, cols]);
        let unread = (idle * rows * Format::named(format).size(cols)) as u64;
        Workload { unread, ..Workload::new("", spec, Sampling::Choices) }
    };
    Workload { then: Some(call(hidden, ffn, DOWN).into()), ..call(2 * ffn, hidden, SWIGLU) }
}

impl Prepared<'_> {
    /// Checks some outputs of one token, as a call whose experts are just the rows that those outputs read.
    pub(super) fn check_choices(&self, at: usize) -> Checked {
        let spec = &self.workload.spec;
        let (rows, y): (usize, _) = (spec.call.params.get("rows")?, spec.operand("y").shape);
        let (token, width) = (placed(y[0], 1, at), y[y.len() - 1]);
        let outputs = placed(width, CHECKED_OUTPUTS, at);
        let of_token = |shape: &[usize]| {
            let mut ranges: Vec<_> = shape.iter().map(|&size| 0..size).collect();
            ranges[0] = token.clone();
            ranges
        };
        let inputs = self.inputs.iter().map(|(key, input)| (key.clone(), input.window(&of_token(&input.shape))));
        let mut case = Case { call: spec.call.clone(), inputs: inputs.collect(), ..Case::default() };

        let (experts, w) = (case.inputs["experts"].integers(), &self.inputs["w"]);
        let halves = experts.iter().flat_map(|&expert| (expert as usize * rows..).step_by(width).take(rows / width));
        let bytes: Vec<_> = halves
            .flat_map(|first| w.window(&[first + outputs.start..first + outputs.end, 0..w.shape[1]]).bytes)
            .collect();
        case.inputs.insert("w".into(), Tensor { dtype: U8, shape: vec![bytes.len()], bytes });
        case.inputs.insert("experts".into(), Tensor::from_integers(I32, &[1, experts.len()], 0..experts.len() as i64));
        case.call.params.0.insert("count".into(), experts.len().into());
        case.call.params.0.insert("rows".into(), (rows / width * outputs.len()).into());

        let mut ranges = of_token(&y);
        ranges[y.len() - 1] = outputs;
        let got = self.download("y", &ranges)?;
        case.outputs.insert("y".into(), got.clone());
        spec.answer(&mut case)?;
        let wrong = |reason| Failure::Wrong(format!("in the window {ranges:?}, {reason}"));
        compare("y", &got, &case.outputs["y"], case.call.tolerance["y"]).map_err(wrong)
    }
}
