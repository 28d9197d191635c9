//! tract's own attention op, which ONNX's `Attention` of opset 23 becomes.

use gral_testing::{Outcome, Test};
use gral_tract::{Gral, ops_on_host};
use tract_core::internal::*;
use tract_core::ops::cast::cast;
use tract_transformers::ops::sdpa::Sdpa;

use crate::builder::{Builder, agree};
use crate::devices::{cpu, on_each};

const BATCH: usize = 2;
const HEADS: usize = 4;
const TOKENS: usize = 3;
const KEYS: usize = 5;

pub fn all() -> Vec<Test> {
    let mut all = on_each("attention::masks_and_sinks_count_on_the_device", masks_and_sinks_count_on_the_device);
    all.push(Test::of(f16_heads_take_an_f32_mask));
    all
}

fn heads(b: &mut Builder) -> Vec<Tensor> {
    vec![b.values(&[BATCH, HEADS, TOKENS, 8]), b.values(&[BATCH, 2, KEYS, 8]), b.values(&[BATCH, 2, KEYS, 6])]
}

/// It takes `inputs`, and rounds the first three to `datum_type`.
fn attention(inputs: &[Tensor], datum_type: DatumType) -> TypedModel {
    let b = &mut Builder::default();
    let mut wires = Vec::from_iter(inputs.iter().map(|x| b.input(x.datum_type().fact(x.shape()))));
    for wire in &mut wires[..3] {
        *wire = b.wire(cast(datum_type), &[*wire]);
    }
    let y =
        b.wire(Sdpa { scale: None, out_dt: datum_type, compute_dt: Some(DatumType::F32), is_causal: false }, &wires);
    let y = b.wire(cast(DatumType::F32), &[y]);
    b.finish(&[y])
}

fn masks_and_sinks_count_on_the_device(runtime: &Gral) -> Outcome {
    let b = &mut Builder::default();
    let shape = [BATCH, 1, TOKENS, KEYS];
    let is_seen = tract_ndarray::Array::from_shape_fn(shape, |(member, _, token, key)| (member + token + key) % 3 != 0);
    for mask in [is_seen.into_tensor(), b.values(&shape)] {
        for sinks in [None, Some(b.values(&[HEADS]))] {
            let inputs = Vec::from_iter(heads(b).into_iter().chain([mask.clone()]).chain(sinks));
            let model = attention(&inputs, DatumType::F32);
            let runnable = runtime.prepare(model.clone())?;
            assert_eq!(ops_on_host(&*runnable), []);
            (0..3).try_for_each(|_| agree(&model, &*runnable, &inputs))?;
        }
    }
    Ok(())
}

/// tract writes a causal mask in f32, whatever the model's type.
fn f16_heads_take_an_f32_mask() -> Outcome {
    let b = &mut Builder::default();
    let inputs = [heads(b), vec![b.values(&[1, 1, TOKENS, KEYS])]].concat();
    let narrow = cpu().prepare(attention(&inputs, DatumType::F16))?;
    assert_eq!(ops_on_host(&*narrow), []);
    let values: TVec<_> = inputs.iter().cloned().map(TValue::from).collect();
    let expected = TypedSimplePlan::new(attention(&inputs, DatumType::F32))?.run(values.clone())?;
    Ok(narrow.run(values)?[0].close_enough(&expected[0], Approximation::Custom(2e-3, 2e-3, 0.0))?)
}
