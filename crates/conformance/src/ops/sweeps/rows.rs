//! Every op that folds an axis, over sizes and layouts.

use gral::DType::{self, F16, F32};

use crate::generate::data::{Data, NORMAL};
use crate::generate::spec::{Layout, Spec};
use crate::generate::{FLOATS, LAYOUTS, MANY, boundaries, nth};
use crate::ops::norm::{NORMS, norm};
use crate::ops::reduce::reduce;
use crate::ops::softmax::{log_softmax, softmax};

/// One call of each kind of op that works along any axis.
fn along(dtype: DType, shape: &[usize], axis: usize, turn: usize) -> [Spec; 5] {
    let data = nth(&[&Data::Spiked, &NORMAL], turn / 2);
    [
        reduce("sum", dtype, shape, &[axis]).holding("x", Data::Spiked),
        reduce("argmax", dtype, shape, &[axis]).holding("x", data.clone()),
        reduce(nth(&["mean", "max", "argmin", "min"], turn), dtype, shape, &[axis]),
        softmax(dtype, shape, axis, nth(&[1.0, 0.125], turn)),
        log_softmax(dtype, shape, axis),
    ]
}

pub(super) fn cases(specs: &mut Vec<Spec>) {
    for (turn, (length, dtype)) in boundaries(32768).into_iter().enumerate() {
        let rows = if length <= 128 {
            37
        } else if length <= 4096 {
            3
        } else {
            1
        };
        let shape = &[rows, length];
        let [sum, argmax, other, softmax, log_softmax] = along(dtype, shape, 1, turn);
        specs.extend([sum, argmax, softmax, if turn % 2 == 0 { other } else { log_softmax }]);
        specs.extend([norm("rms_norm", dtype, shape), norm(nth(&NORMS[1..], turn / 2), dtype, shape)]);
    }
    let shapes = [
        // Few long rows, which are split among groups; then many rows.
        [1, 50_257, 1],
        [2, 65_536, 1],
        [1, 140_003, 1],
        [MANY, 2, 1],
        [300, 100, 1],
        // Columns: narrow and wide, short and long, aligned and not.
        [1, 1, 70],
        [3, 5, 2],
        [2, 33, 7],
        [2, 16, 32],
        [2, 64, 136],
        [1, 256, 64],
        [1, 257, 33],
        [2, 1000, 8],
        [1, 3, 4100],
        [1, 2100, 24],
        [1, 20_001, 3],
        [MANY, 2, 2],
    ];
    for (turn, shape) in shapes.iter().enumerate() {
        specs.extend(along(nth(&FLOATS, turn), shape, 1, turn));
        if shape.iter().product::<usize>() < 60_000 {
            specs.extend(along(nth(&FLOATS, turn + 1), shape, 1, turn + 2));
        }
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        for (dtype, shape) in [(nth(&FLOATS, turn), &[2, 5, 72]), (nth(&FLOATS, turn + 1), &[1, 2, 2056])] {
            let norms = NORMS.map(|op| norm(op, dtype, shape));
            specs.extend(along(dtype, shape, 2, turn).into_iter().chain(norms).map(|spec| spec.lay_all(layout)));
        }
        specs.extend(along(F32, &[2, 20, 16], 1, turn).map(|spec| spec.lay_all(layout)));
    }
    for key in ["x", "y"] {
        let both = [softmax(F32, &[3, 1024], 1, 1.0), log_softmax(F32, &[3, 1024], 1)];
        specs.extend(both.map(|spec| spec.lay(&[key], Layout::Offset(1))));
    }
    for key in ["x", "weight", "residual", "sum", "y"] {
        specs.push(norm("add_rms_norm", F16, &[3, 512]).lay(&[key], Layout::Offset(1)));
    }
    specs.extend(along(F32, &[2, 10, 3, 3], 1, 0).map(|spec| spec.lay_all(Layout::Nhwc).replayed()));
    specs.extend(along(F32, &[0, 5], 1, 0));
    specs.extend(along(F32, &[1, 70_001], 1, 0).map(Spec::replayed));
}
