//! The training example, against PyTorch's autograd on the same random numbers.

#[allow(dead_code, reason = "its main is not called")]
#[path = "../../examples/train_conv.rs"]
mod train_conv;

use std::collections::HashMap;

use gral::Device;
use gral_testing::{Outcome, Test};

use crate::devices::on_each;
use crate::support::{assert_close, reference};

pub fn all() -> Vec<Test> {
    on_each(&[], conv_follows_pytorchs_curve)
}

fn conv_follows_pytorchs_curve(device: &Device) -> Outcome {
    let want = &reference::<HashMap<String, Vec<f32>>>("training.json")?["conv"];
    let got = train_conv::train(device, want.len())?;
    assert_close(&got[..5], &want[..5], 1e-4);
    // A ReLU or a maximum that tips the other way moves the later steps a little.
    assert_close(&got, want, 5e-3);
    assert!(got[got.len() - 1] < got[0] / 5.0, "{got:?}");
    Ok(())
}
