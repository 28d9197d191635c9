//! Cases of the ops that move elements.

use gral::DType::{self, F16, F32, I32, I64, U8};

use super::data::{Data, NORMAL};
use super::spec::{Layout, Spec};
use super::{ALL, INDICES, LAYOUTS, MANY, nth, stray_indices};

/// A type of each size.
const WIDTHS: [DType; 4] = [F32, F16, U8, I64];

fn resized(shape: &[usize], axis: usize, length: usize) -> Vec<usize> {
    [&shape[..axis], &[length], &shape[axis + 1..]].concat()
}

pub fn permute(dtype: DType, shape: &[usize], order: &[usize]) -> Spec {
    let permuted: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
    Spec::new("permute").named("order", order).input("x", dtype, shape, NORMAL).output("y", dtype, &permuted).exact()
}

fn repeat(dtype: DType, shape: &[usize], axis: usize, times: usize) -> Spec {
    let spec = Spec::new("repeat").named("axis", axis).named("times", times).input("x", dtype, shape, NORMAL);
    spec.output("y", dtype, &resized(shape, axis, shape[axis] * times)).exact()
}

/// `index_select`, `take_along` or `index_add`, with `count` indices into `axis` of a table.
pub fn indexed(op: &str, [dtype, index]: [DType; 2], table: &[usize], axis: usize, count: usize) -> Spec {
    let slices = resized(table, axis, count);
    let spec = Spec::new(op).named("axis", axis).tag(format!("{count}_{index}"));
    let spec = if op == "index_add" {
        spec.updated("y", dtype, table, NORMAL).input("x", dtype, &slices, NORMAL).spread(1e-5, 1.0)
    } else {
        spec.input("x", dtype, table, NORMAL).output("y", dtype, &slices).exact()
    };
    spec.input(
        "indices",
        index,
        if op == "take_along" { &slices } else { &slices[axis..=axis] },
        Data::Below(table[axis]),
    )
}

pub fn cases(specs: &mut Vec<Spec>) {
    permutations(specs);
    for op in ["index_select", "take_along", "index_add"] {
        indexing(specs, op);
    }
    let counter = Spec::new("counter").updated("counter", I32, &[1], Data::Integers(vec![41]));
    specs.extend([
        counter.clone().named("add", 1).replayed(),
        counter.named("set", -7).lay_all(Layout::Offset(1)).replayed(),
    ]);
}

fn permutations(specs: &mut Vec<Spec>) {
    let matrices =
        [[1, 9], [2, 700], [700, 3], [8, 8], [31, 33], [32, 32], [33, 65], [64, 64], [63, 129], [136, 72], [128, 256]];
    for shape in &matrices {
        specs.extend(WIDTHS.map(|dtype| permute(dtype, shape, &[1, 0])));
    }
    let orders: [(&[usize], &[usize]); 11] = [
        (&[3, 40, 36], &[0, 2, 1]),
        (&[35, 3, 37], &[2, 1, 0]),
        (&[2, 64, 8, 8], &[0, 2, 3, 1]),
        (&[2, 3, 15, 17], &[0, 2, 3, 1]),
        (&[2, 7, 9, 40], &[0, 3, 1, 2]),
        (&[2, 5, 3, 64], &[0, 2, 1, 3]),
        (&[2, 5, 3, 7], &[2, 0, 1, 3]),
        (&[2, 34, 3, 33], &[2, 3, 0, 1]),
        (&[2, 3, 2, 2, 3, 2, 2, 3], &[7, 5, 3, 1, 6, 4, 2, 0]),
        (&[4, 6], &[0, 1]),
        (&[3, 0, 2], &[2, 0, 1]),
    ];
    for (turn, (shape, order)) in orders.into_iter().enumerate() {
        specs.extend([nth(&[F32, F16], turn), nth(&ALL[2..], turn)].map(|dtype| permute(dtype, shape, order)));
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        specs.push(permute(nth(&[F32, F16], turn), &[2, 64, 72], &[0, 2, 1]).lay_all(layout));
        specs.push(repeat(nth(&ALL, turn), &[2, 3, 16], turn % 3, 3).lay_all(layout));
    }
    specs.extend([
        permute(F16, &[MANY, 2, 2], &[0, 2, 1]),
        permute(F32, &[MANY, 2], &[1, 0]),
        permute(U8, &[2, MANY], &[1, 0]).replayed(),
        permute(F32, &[40, 48], &[1, 0]).output("y", F16, &[48, 40]).tag("to_f16"),
        repeat(F16, &[2, 4, 9, 64], 1, 4),
        repeat(F32, &[5, 3], 1, 1),
        repeat(F32, &[5, 3], 0, 0),
    ]);
}

fn indexing(specs: &mut Vec<Spec>, op: &str) {
    for (turn, width) in [1, 2, 3, 4, 8, 31, 32, 33, 64, 255, 256, 264, 1024, 1025, 4096].into_iter().enumerate() {
        for dtype in [nth(&[F32, F16], turn), nth(&ALL, turn + 2)] {
            specs.push(indexed(op, [dtype, nth(&INDICES, turn)], &[5, width], 0, if width < 100 { 37 } else { 4 }));
        }
    }
    for (turn, dtype) in ALL.into_iter().enumerate() {
        let types = [dtype, nth(&INDICES, turn)];
        specs.extend([indexed(op, types, &[3, 11, 8], 1, 6), indexed(op, types, &[4, 3, 70], 2, 45)]);
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        specs.push(indexed(op, [nth(&WIDTHS, turn), nth(&INDICES, turn)], &[2, 6, 16], 1, 5).lay_all(layout));
        specs.push(indexed(op, [nth(&WIDTHS, turn), nth(&INDICES, turn)], &[6, 12], 0, 70).lay_all(layout));
    }
    for index in INDICES {
        for (turn, (name, indices)) in stray_indices(index, 6).into_iter().enumerate() {
            let spec = indexed(op, [F32, index], &[2, 6, nth(&[1, 64, 7], turn)], 1, 5);
            let of_rows = indexed(op, [F32, index], &[6, nth(&[7, 1, 33], turn)], 0, 5);
            specs.extend([spec, of_rows].map(|spec| spec.holding("indices", indices.clone()).tag(name)));
        }
    }
    specs.extend([
        indexed(op, [F32, I32], &[7, 2], 0, MANY).spread(2e-5, 1.0).replayed(),
        indexed(op, [F16, I64], &[MANY, 2], 1, 2),
        indexed(op, [F16, I32], &[MANY, 2], 0, 50),
        indexed(op, [F16, I32], &[3, 16], 0, 3000).replayed(),
        indexed(op, [F32, I64], &[5, 4], 0, 0),
        indexed(op, [F32, I64], &[0, 4], 0, 2).tag("of_an_empty_table").replayed(),
        indexed(op, [F32, F32], &[5, 4], 0, 2).refused("float_indices"),
    ]);
}
