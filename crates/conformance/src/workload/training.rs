//! The memory-bound ops of a training step, in bf16 with f32 weights.

use gral::DType::{BF16, F32};

use super::{Sampling, Workload};
use crate::generate::data::{NORMAL, POSITIVE};
use crate::generate::spec::Layout;
use crate::ops::{gradients, loss, norm};

/// Rows, their width, and whether it is a layer norm: GPT-2's, with the residual that is added first.
pub(super) const NORM: &[(&str, [usize; 3])] = &[("mixed_norm_gpt2", [8192, 768, 1])];

/// The same, and whether a residual's gradient is added: of GPT-2, Llama 3 8B and Pythia 6.9B.
pub(super) const NORM_BACKWARD: &[(&str, [usize; 4])] = &[
    ("norm_backward_gpt2", [8192, 768, 1, 1]),
    ("norm_backward_gpt2_last", [8192, 768, 1, 0]),
    ("norm_backward_llama", [8192, 4096, 0, 1]),
    ("norm_backward_pythia", [8192, 4096, 1, 0]),
];

/// Rows and their length: the scores of 8 of GPT-2's sequences.
pub(super) const SOFTMAX_BACKWARD: &[(&str, [usize; 2])] = &[("softmax_backward_gpt2", [98_304, 1024])];

/// Rows, classes, and the elements from one row to the next.
pub(super) const CROSS_ENTROPY: &[(&str, [usize; 3])] = &[
    ("cross_entropy_gpt2", [8192, 50_257, 50_257]),
    ("cross_entropy_gpt2_padded", [8192, 50_257, 50_304]),
    ("cross_entropy_llama", [2048, 128_256, 128_256]),
];

pub(super) fn mixed_norm([rows, width, centered]: [usize; 3]) -> Workload {
    let (shape, op) = (&[rows, width], ["rms_norm", "layer_norm"][centered]);
    let spec = norm::norm(op, BF16, shape).retyped("weight", F32).retyped("bias", F32);
    let spec = spec.input("residual", BF16, shape, NORMAL).output("sum", BF16, shape);
    Workload::new("", spec, Sampling::Windows("x:r. residual:r. sum:r. y:r."))
}

pub(super) fn norm_backward([rows, width, centered, adds]: [usize; 4]) -> Workload {
    // The host has no forward pass of this size to take the statistics from.
    let mut spec = gradients::norm_backward(centered > 0, BF16, &[rows, width]).holding("scales", POSITIVE);
    let mut cuts = ["x:r. dy:r. scales:r dx:r.", "x:r. dy:r. dresidual:r. scales:r dx:r."];
    if centered > 0 {
        spec = spec.holding("means", NORMAL);
        cuts = ["x:r. dy:r. means:r scales:r dx:r.", "x:r. dy:r. dresidual:r. means:r scales:r dx:r."];
    }
    if adds > 0 {
        spec = spec.input("dresidual", BF16, &[rows, width], NORMAL);
    }
    Workload::new("", spec, Sampling::Windows(cuts[adds]))
}

pub(super) fn softmax_backward(shape: [usize; 2]) -> Workload {
    Workload::new("", gradients::softmax_backward(BF16, &shape, 1), Sampling::Windows("y:r. dy:r. dx:r."))
}

pub(super) fn cross_entropy([rows, classes, stride]: [usize; 3]) -> Workload {
    let spec =
        loss::cross_entropy(BF16, &[rows, classes]).lay(&["logits", "dlogits"], Layout::Padded(stride - classes));
    Workload::new("", spec, Sampling::Windows("logits:r. targets:r dloss:r loss:r dlogits:r."))
}
