//! Unusual shapes: long, short and unaligned rows, and tables of every size, where a kernel splits its work otherwise.

use gral::DType::{BF16, F16, F32, I32, I64, U8};

use crate::generate::data::{Data, NORMAL};
use crate::generate::spec::{Layout, Spec};
use crate::generate::{FLOATS, nth, stray_indices};
use crate::ops::arithmetic::binary;
use crate::ops::compare::compare;
use crate::ops::copy::permute;
use crate::ops::gemm::gemv;
use crate::ops::index::indexed;
use crate::ops::norm::norm;
use crate::ops::reduce::reduce;
use crate::ops::rope::append;
use crate::ops::softmax::softmax;

pub(super) fn cases(specs: &mut Vec<Spec>) {
    long_rows(specs);
    edges(specs);
    pairs(specs);
    short_slices(specs);
    spans(specs);
    tables(specs);
    let repeating = append([F32, F16], [2, 2500, 1, 3], 900).input("position", I32, &[2, 2500], Data::Below(900));
    specs.extend([
        indexed("index_select", [F32, I32], &[2, 4100], 0, 2).tag("long"),
        // So many rows that, on a device of a few cores, narrower teams take them.
        reduce("argmax", F16, &[2100, 1031], &[1]).tag("narrowed"),
        gemv([F32; 3], 8300, 257).tag("narrowed"),
        repeating.tag("the_later_token_wins"),
        binary("sub", F32, &[3, 64, 24], &[3, 64, 24]).lay(&["b"], Layout::Transposed),
        binary("sub", F16, &[9, 523], &[523]).tag("gathered"),
        binary("sub", BF16, &[17, 1, 1], &[17, 3, 101]).tag("gathered"),
        binary("mul", BF16, &[88, 1], &[63]).tag("gathered"),
        binary("add", F16, &[24, 203], &[24, 1]).in_place("y", "a").tag("gathered"),
        compare("lt", I32, &[32, 16], &[32, 16]).lay(&["a"], Layout::Transposed),
    ]);
    for (turn, shape) in
        [[3, 1400], [1400, 3], [128, 192], [72, 200], [130, 67], [601, 100], [603, 515], [1100, 17]].iter().enumerate()
    {
        specs.extend([F32, nth(&FLOATS[1..], turn)].map(|dtype| permute(dtype, shape, &[1, 0]).tag("tiled")));
    }
}

/// Rows that are too long for one group's registers.
fn long_rows(specs: &mut Vec<Spec>) {
    for dtype in FLOATS {
        specs.extend([0.5, -0.5].map(|scale| softmax(dtype, &[2, 33_000], 1, scale).tag("long")));
        specs.push(gemv([dtype, F32, F32], 5, 36_000).tag("long"));
    }
    for (dtype, length) in [(F32, 66_000), (F16, 50_001), (BF16, 50_001), (F16, 100_000)] {
        let shape = &[2, length];
        let with_sum = norm("layer_norm", dtype, shape).input("residual", dtype, shape, NORMAL);
        specs.extend([
            with_sum.output("means", F32, &[2]).output("scales", F32, &[2]).in_place("y", "x").tag("long"),
            norm("add_rms_norm", dtype, shape).in_place("sum", "residual").tag("long"),
        ]);
    }
    // Stacks of rows that start alike, of which the last are partial; and rows that start differently in each tensor.
    for (dtype, rows) in [(F32, 21), (F16, 11), (BF16, 3)] {
        specs.extend(["layer_norm", "add_rms_norm"].map(|op| norm(op, dtype, &[rows, 32_771]).tag("stacks")));
    }
    specs.extend([
        norm("rms_norm_add", F16, &[5, 32_776]).in_place("y", "residual").tag("stacks"),
        norm("layer_norm", F32, &[5, 32_769]).lay(&["x"], Layout::Padded(1)).tag("stacks"),
    ]);
    // The least that reaches each kernel for long rows.
    for dtype in FLOATS {
        specs.extend(["layer_norm", "add_rms_norm"].map(|op| norm(op, dtype, &[1, 32_769]).tag("least")));
    }
    specs.push(norm("rms_norm", F32, &[1, 32_769]).lay(&["x"], Layout::Offset(1)).tag("least"));
    specs.extend([F16, BF16].map(|dtype| norm("rms_norm_add", dtype, &[2, 25_001]).tag("long")));
    specs.push(gemv([F16, F16, F16], 2, 33_001).tag("long"));
}

/// Rows that start at every place in a chunk: of one team, of a cluster, and in segments.
fn edges(specs: &mut Vec<Spec>) {
    for (turn, dtype) in FLOATS.into_iter().enumerate() {
        for (step, shape) in
            [[9, 331], [9, 4097], [3, 19_001], [2, 270_003]].iter().enumerate().take(3 + usize::from(turn < 2))
        {
            let layer_norm = norm("layer_norm", dtype, shape).output("means", F32, &shape[..1]);
            let of_sum = norm(nth(&["add_rms_norm", "rms_norm_add"], turn + step), dtype, shape);
            let all = [
                softmax(dtype, shape, 1, 1.0).in_place("y", "x"),
                reduce("sum", dtype, shape, &[1]).holding("x", Data::Spiked),
                layer_norm.lay_all(Layout::Offset(1 + 2 * turn)),
                of_sum,
            ];
            specs.extend(all.into_iter().take(if step < 3 { 4 } else { 3 }).map(|spec| spec.tag("edges")));
        }
        // The greatest value is a row's first, its last, or all of them.
        for length in [331, 2051] {
            for (name, places) in [("first", 0..1), ("last", length - 1..length), ("every", 0..length)] {
                let row = (0..length).map(|place| if places.contains(&place) { 2.0 } else { -1.0 }).collect();
                specs.push(reduce("argmax", dtype, &[9, length], &[1]).holding("x", Data::Floats(row)).tag(name));
            }
        }
        specs.extend(["rms_norm", "add_rms_norm"].map(|op| norm(op, dtype, &[5, 521]).tag("edges")));
        specs.push(norm("layer_norm", dtype, &[3, 1024]).lay(&["weight"], Layout::Offset(3)).tag("edges"));
    }
    // More rows than an H200 holds clusters, so that each cluster takes several.
    for dtype in FLOATS {
        let shape = &[420, (32 << 10) / dtype.size() + 3];
        specs.extend([softmax(dtype, shape, 1, 1.0), norm("layer_norm", dtype, shape)].map(|spec| spec.tag("turns")));
    }
}

/// Odd numbers of unaligned rows, so that neighbours share an aligned chunk.
fn pairs(specs: &mut Vec<Spec>) {
    for dtype in FLOATS {
        for shape in &[[27, 523], [35, 1030], [19, 4099]] {
            let of = |op| norm(op, dtype, shape).output("scales", F32, &shape[..1]).tag("pairs");
            let with_infinities = of("rms_norm").holding("x", Data::Sprinkled(4 * shape[1], f64::INFINITY));
            specs.extend([
                of("layer_norm").output("means", F32, &shape[..1]).in_place("y", "x"),
                of("layer_norm").holding("x", Data::Spiked).without("bias").lay_all(Layout::Padded(2)),
                with_infinities,
            ]);
        }
    }
}

/// Gathers whose spans hold many runs, parts of two, or a part of one.
fn spans(specs: &mut Vec<Spec>) {
    for (turn, (run, count)) in
        [(1, 1100), (2, 900), (3, 700), (33, 61), (257, 19), (1535, 5), (4099, 4)].into_iter().enumerate()
    {
        for (outer, dtype) in [(1, F16), (3, nth(&[F32, U8], turn))] {
            let types = [dtype, nth(&[I32, I64], turn + outer / 2)];
            specs.push(indexed("index_select", types, &[outer, 5, run], 1, count).tag("spans"));
        }
    }
}

/// Lookups in tables that a group stages: one, several in one round, and several rounds of which the last is partial.
fn tables(specs: &mut Vec<Spec>) {
    let shapes =
        [([129, 5, 3], 4), ([130, 1099, 1], 2100), ([1031, 37, 1], 41), ([128, 11_501, 1], 1700), ([1540, 51, 1], 701)];
    for op in ["index_select", "take_along"] {
        for (turn, (shape, count)) in shapes.into_iter().enumerate() {
            for (step, dtype) in [F32, F16, U8].into_iter().enumerate() {
                let spec = indexed(op, [dtype, nth(&[I32, I64], turn + step)], &shape, 1, count);
                specs.push(spec.lay_all(nth(&[Layout::Dense, Layout::Offset(3)], turn + step)).tag("tables"));
            }
        }
        for index in [I32, I64] {
            let with =
                |(name, indices)| indexed(op, [F32, index], &[131, 6], 1, 5).holding("indices", indices).tag(name);
            specs.extend(stray_indices(index, 6).into_iter().map(with).map(|spec| spec.tag("tables")));
        }
        specs.push(indexed(op, [F16, I32], &[128, 0], 1, 3).tag("empty").tag("tables"));
    }
    specs.push(indexed("index_select", [I64, I32], &[140, 9, 2], 1, 11).tag("tables"));
}

/// Several blocks of short slices, of which the last is partial.
fn short_slices(specs: &mut Vec<Spec>) {
    for (turn, length) in
        [4, 7, 8, 16, 100, 250, 33, 157, 257, 577, 1, 3, 1023, 1025, 1999, 129].into_iter().enumerate()
    {
        for dtype in [F32, nth(&FLOATS[1..], turn)] {
            let shape = &[(9000 / length + 3).max(19), length];
            specs.extend([
                softmax(dtype, shape, 1, 1.0).tag("blocks"),
                reduce(nth(&["sum", "argmax"], turn), dtype, shape, &[1]).tag("blocks"),
                norm("layer_norm", dtype, shape).lay(&["x"], Layout::Padded(turn % 2 * 8)).tag("blocks"),
                gemv([dtype, F32, F32], shape[0], length).tag("blocks"),
                norm("add_rms_norm", dtype, shape).in_place("sum", "residual").tag("blocks"),
                norm("rms_norm_add", dtype, shape).lay(&["residual"], Layout::Padded(turn % 3 * 4)).tag("blocks"),
            ]);
        }
    }
    for (turn, shape) in [[2, 3, 3000], [2, 16, 777], [3, 5, 136]].iter().enumerate() {
        for dtype in [F32, nth(&FLOATS[1..], turn)] {
            specs.extend(
                [softmax(dtype, shape, 1, 1.0), reduce("argmin", dtype, shape, &[1])].map(|spec| spec.tag("blocks")),
            );
        }
    }
}
