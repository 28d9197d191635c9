//! Random chains of ops, in which views come between everything that a plan can fuse.

use gral_testing::{Outcome, Test};
use gral_tract::{Gral, ops_on_host};
use tract_core::internal::*;
use tract_core::ops::array::{Gather, MultiBroadcastTo, Pad, PadMode, Slice, Tile, TypedConcat};
use tract_core::ops::cnn::{Conv, KernelFormat, PaddingSpec, PoolSpec};
use tract_core::ops::nn::{DataFormat, LayerNorm, Reduce, Reducer, RmsNorm, Softmax, SoftmaxKind};
use tract_core::ops::{Downsample, math, nn};

use crate::builder::{Builder, agree};
use crate::devices::{is_slow, on_each};

pub fn all() -> Vec<Test> {
    on_each("random::chains_agree_with_tract", chains_agree_with_tract)
}

fn chains_agree_with_tract(runtime: &Gral) -> Outcome {
    let mut failures = vec![];
    // All but the CPU compile a kernel for each new expression.
    let on_gpu = if is_slow(runtime) { 2 } else { 60 };
    for seed in 0..if runtime.device().backend() == "cpu" { 400 } else { on_gpu } {
        let mut builder = Builder::seeded(seed);
        let shape: Vec<_> = (0..2 + builder.below(3)).map(|_| [1, 2, 3, 4, 6][builder.below(5)]).collect();
        let mut wires = vec![builder.input(f32::fact(&shape))];
        for _ in 0..3 + builder.below(12) {
            let next = grow(&mut builder, &wires);
            wires.push(next);
        }
        // An earlier value that is an output too must not be fused away.
        let outputs = [wires[wires.len() - 1], wires[builder.below(wires.len())]];
        let model = builder.finish(&outputs[..1 + seed as usize % 2]);
        let mut check = || {
            let runnable = runtime.prepare(model.clone())?;
            ensure!(ops_on_host(&*runnable).is_empty(), "{:?} ran on the host", ops_on_host(&*runnable));
            // The first run is queued op by op, the second is captured, and the third replayed.
            (0..3).try_for_each(|_| agree(&model, &*runnable, &[builder.values(&shape)]))
        };
        if let Err(error) = check() {
            let nodes = model.nodes().iter().filter(|node| !node.inputs.is_empty());
            let nodes = nodes.map(|node| format!("{}: {:?} of {:?}", node.id, node.op, node.inputs));
            failures
                .push(format!("seed {seed}, on {shape:?}: {error:#}\n    {}", Vec::from_iter(nodes).join("\n    ")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Adds an op on the last of `wires`.
fn grow(b: &mut Builder, wires: &[OutletId]) -> OutletId {
    let x = wires[wires.len() - 1];
    let shape = b.shape(x);
    let (rank, is_small) = (shape.len(), shape.iter().product::<usize>() < 500);
    let (axis, other) = (b.below(rank), b.below(rank));
    let len = shape[axis];
    let along = |axis: usize, len: usize| Vec::from_iter((0..rank).map(|at| if at == axis { len } else { 1 }));
    let alike: Vec<_> = wires.iter().copied().filter(|&wire| b.shape(wire) == shape).collect();
    let (earlier, eps) = (alike[b.below(alike.len())], rctensor0(0.1f32));
    let dims = |lens: &[usize]| lens.iter().map(TDim::from).collect::<TVec<_>>();
    match b.below(24) {
        0 | 1 if axis != other => b.wire(AxisOp::Move(axis, other), &[x]),
        2 if axis + 1 < rank && rank > 2 => {
            b.wire(AxisOp::Reshape(axis, dims(&shape[axis..axis + 2]), dims(&[len * shape[axis + 1]])), &[x])
        }
        3 if len.is_multiple_of(2) && rank < 5 => {
            b.wire(AxisOp::Reshape(axis, dims(&[len]), dims(&[2, len / 2])), &[x])
        }
        4 if len > 1 => b.wire(Slice::new(axis, 1, len), &[x]),
        5 if len > 2 => b.wire(Downsample::new(axis, 2, 0), &[x]),
        6 if len == 1 && is_small => {
            let wider = shape.iter().zip(along(axis, 3)).map(|(len, times)| len * times);
            b.wire(MultiBroadcastTo::new(wider.collect()), &[x])
        }
        7 if is_small => b.wire(TypedConcat::new(axis), &[earlier, x]),
        8 if is_small => b.wire(Tile::new(dims(&along(axis, 2))), &[x]),
        9 if is_small => {
            let pads = along(axis, 2).into_iter().map(|len| (len - 1, 2 * (len - 1))).collect();
            b.wire(Pad::new(pads, PadMode::Edge), &[x])
        }
        10 if is_small => {
            let indices = b.constant(tensor1(&[-1i64, 0, len as i64 / 2]));
            b.wire(Gather::new(axis), &[x, indices])
        }
        11 => b.wire(Reduce::new(tvec![axis], Reducer::Max), &[x]),
        12 => b.wire(Softmax::new(tvec![axis], None, SoftmaxKind::Softmax), &[x]),
        13 | 14 => {
            let x = if earlier == x { x } else { b.binary(math::add(), x, earlier) };
            let y =
                if other == 0 { b.wire(RmsNorm { axis, eps }, &[x]) } else { b.wire(LayerNorm { axis, eps }, &[x]) };
            b.with_weights(math::mul(), y, &along(axis, len))
        }
        15 | 16 => {
            let (letters, width) = (&"abcde"[..rank], 1 + b.below(6));
            let (summed, weights) = (&letters[axis..=axis], b.weights(&[len, width]));
            let y = b.einsum(&format!("{letters},{summed}z->{}", letters.replace(summed, "z")), x, weights);
            b.with_weights(math::add(), y, &along(axis, width))
        }
        17 | 18 if rank == 4 => {
            let (groups, size) = (if other == 0 { shape[1] } else { 1 }, 1 + axis % 3);
            let padding = PaddingSpec::Explicit(tvec![size / 2; 2], tvec![(size - 1) / 2; 2]);
            let spec = PoolSpec::new(DataFormat::NCHW, tvec![size; 2], padding, None, None, shape[1], shape[1]);
            let (filter, bias) = (b.weights(&[shape[1], shape[1] / groups, size, size]), b.weights(&shape[1..2]));
            let y = b
                .wire(Conv::with_default_compute(spec, KernelFormat::OIHW, groups, DatumType::F32), &[x, filter, bias]);
            b.binary(math::add(), y, earlier)
        }
        19 => b.with_number(math::max(), x, 0.0),
        20 => b.wire(nn::gelu_exact::gelu_exact(), &[x]),
        21 => b.with_weights(math::add(), x, &along(axis, len)),
        22 => b.binary(math::add(), earlier, x),
        _ => {
            let bounded = b.wire(math::tanh(), &[x]);
            b.binary(math::mul(), bounded, earlier)
        }
    }
}
