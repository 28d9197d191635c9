//! Every elementwise op, over sizes, layouts and broadcasts.

use gral::DType::{self, BF16, F16, F32, I32};

use crate::generate::data::NORMAL;
use crate::generate::spec::{Layout, Spec};
use crate::generate::{ALL, FLOATS, INTEGERS, LAYOUTS, MANY, boundaries, nth};
use crate::ops::activation::activation;
use crate::ops::arithmetic::{BINARY, add_tensor, binary, scalar, swiglu, tanh_prime, unary};
use crate::ops::compare::{COMPARISONS, compare, select};
use crate::ops::copy::{cast, fill, fp8};
use crate::tensor::broadcast_shape;

/// One call of each kind of elementwise op.
fn one_of_each(dtype: DType, shape: &[usize]) -> Vec<Spec> {
    let mut specs = vec![
        unary("tanh", dtype, shape),
        binary("sub", dtype, shape, shape),
        scalar("mul", dtype, shape),
        compare("lt", dtype, shape, shape),
        select(dtype, shape, shape, shape),
        swiglu(dtype, shape),
        tanh_prime(dtype, shape),
        fill(dtype, shape),
        cast(dtype, if dtype == F32 { F16 } else { F32 }, shape),
        fp8(dtype, shape),
        add_tensor(dtype, shape, shape, -2.0),
    ];
    specs.extend(activation("elu", dtype, shape));
    specs
}

pub(super) fn sizes_and_layouts(specs: &mut Vec<Spec>) {
    for (turn, (length, dtype)) in boundaries(8192).into_iter().enumerate() {
        let mut each = one_of_each(dtype, &[length]);
        specs.extend([binary("add", dtype, &[length], &[length]), each.swap_remove(turn % each.len())]);
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        specs.extend(one_of_each(nth(&FLOATS, turn), &[3, 5, 24]).into_iter().map(|spec| spec.lay_all(layout)));
        for (key, dtype) in ["a", "b", "y"].into_iter().zip([nth(&FLOATS, turn), nth(&ALL, turn), nth(&ALL, turn + 3)])
        {
            specs.push(binary("sub", dtype, &[37, 40], &[37, 40]).lay(&[key], layout));
        }
        specs.push(fill(nth(&INTEGERS, turn), &[3, 5, 24]).lay_all(layout));
    }
    for (shape, dtype) in [(&[0][..], F32), (&[3, 0, 2], F16), (&[], F32), (&[2, 1, 2, 3, 1, 2, 2, 3], BF16)] {
        specs.extend(one_of_each(dtype, shape));
    }
    specs.extend(one_of_each(F32, &[2, 5, 3, 4]).into_iter().map(|spec| spec.lay_all(Layout::Nhwc).replayed()));
    for (dtype, layout) in FLOATS.into_iter().zip([Layout::Dense, Layout::Offset(1), Layout::Padded(3)]) {
        let shape = &[7, 150];
        let [forward, backward] = activation("relu", dtype, shape);
        let in_place = [
            unary("exp", dtype, shape).in_place("y", "x"),
            binary("sub", dtype, shape, &[150]).in_place("y", "a"),
            binary("div", dtype, shape, shape).in_place("y", "b"),
            scalar("add", dtype, shape).in_place("y", "x"),
            select(dtype, shape, shape, shape).in_place("y", "b"),
            swiglu(dtype, shape).in_place("y", "gate"),
            tanh_prime(dtype, shape).in_place("y", "upstream"),
            forward.in_place("y", "x"),
            backward.in_place("dx", "dy"),
        ];
        specs.extend(in_place.map(|spec| spec.lay_all(layout)));
    }
    specs.extend([
        binary("add", F32, &[300_007], &[300_007]),
        unary("neg", F16, &[600_011]),
        binary("mul", F16, &[MANY, 3], &[MANY, 1]),
        unary("abs", F32, &[MANY, 2]).lay_all(Layout::Padded(1)),
        binary("add", F32, &[4], &[4]).output("y", F32, &[5]).refused("a_longer_output"),
        binary("add", F32, &[4], &[4]).input("b", F16, &[4], NORMAL).refused("two_types"),
        binary("pow", I32, &[4], &[4]).refused("integers"),
        unary("exp", I32, &[4]).refused("integers"),
        compare("eq", F32, &[4], &[4]).output("y", F32, &[4]).refused("a_float_output"),
    ]);
}

pub(super) fn broadcasts(specs: &mut Vec<Spec>) {
    let pairs: [(&[usize], &[usize]); 14] = [
        (&[9, 64], &[64]),
        (&[9, 67], &[67]),
        (&[9, 64], &[9, 1]),
        (&[9, 67], &[9, 1]),
        (&[9, 1], &[1, 40]),
        (&[64], &[5, 64]),
        (&[3, 1032], &[1]),
        (&[], &[3, 35]),
        (&[2, 5, 8, 8], &[1, 5, 1, 1]),
        (&[3, 5, 7, 7], &[5, 1, 1]),
        (&[2, 3, 5, 16], &[2, 1, 1, 16]),
        (&[2, 1, 4, 1, 3, 1], &[3, 1, 2, 1, 5]),
        (&[2, 1, 2, 1, 2, 1, 2, 1], &[1, 2, 1, 3, 1, 2, 1, 3]),
        (&[2, 3, 2056], &[3, 1]),
    ];
    for (turn, (a, b)) in pairs.into_iter().enumerate() {
        let (shape, dtype) = (broadcast_shape(a, b), nth(&ALL, turn));
        specs.extend(FLOATS.map(|dtype| binary(nth(BINARY, turn).0, dtype, a, b)));
        specs.extend([
            binary("sub", nth(&INTEGERS, turn), a, b),
            compare(nth(COMPARISONS, turn).0, dtype, a, b),
            select(dtype, b, a, &shape),
            add_tensor(nth(&FLOATS, turn), &shape, b, 0.5),
            cast(dtype, dtype, b).output("y", dtype, &shape).tag_shape("over", &shape),
        ]);
    }
    specs.push(add_tensor(F16, &[2, 8, 3, 3], &[1, 8, 1, 1], 1.0).lay_all(Layout::Nhwc));
}
