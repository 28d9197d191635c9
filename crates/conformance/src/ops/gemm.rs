//! Dense matrix products.

use gral::DType::{self, BF16, F16, F32, I32};
use gral::{Gemm, Stream};

use super::Op;
use super::arithmetic::blend;
use crate::element::Element;
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::{Layout, Spec};
use crate::generate::{FLOATS, LAYOUTS, MANY, SPECIAL, boundaries, nth};
use crate::reference::bounded::{Bounded, DEEP, Sum};
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;
use crate::tensor::{Tensor, count};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "gemm",
        run: |stream, args| run(stream, args, ["a", "b", "c"]),
        reference: solve_gemm,
        cases,
        random: draw_gemm,
        weight: 12,
    },
    Op {
        name: "gemv",
        run: |stream, args| run(stream, args, ["a", "x", "y"]),
        reference: solve_gemv,
        cases,
        random: draw_gemv,
        weight: 5,
    },
];

/// The types of the factors and of the product.
const TYPES: [[DType; 2]; 5] = [[F32, F32], [F16, F16], [BF16, BF16], [F16, F32], [BF16, F32]];

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>, [a, b, c]: [&str; 3]) -> Checked {
    let params = args.params;
    let options = Gemm::default().tf32(params.flag("tf32")?);
    let options = options.alpha(params.optional("alpha")?.unwrap_or(1.0)).beta(params.optional("beta")?.unwrap_or(0.0));
    let (a, b) = (args.view(a)?, args.view(b)?);
    let a = if params.flag("transpose_a")? { a.t() } else { a };
    let b = if params.flag("transpose_b")? { b.t() } else { b };
    Ok(stream.gemm(a, b, args.output(c)?, options)?)
}

/// How to finish a sum of products of `dtype`. Under `tf32`, each f32 factor may have been cut to 11 bits.
pub(super) fn finisher(job: &Job, dtype: DType) -> Solved<impl Fn(&Sum) -> Bounded + use<>> {
    let cut = job.params.flag("tf32")? && dtype == F32;
    // A library may add up any number of terms one after another.
    let depth = if job.allows_for_libraries() { usize::MAX } else { DEEP };
    Ok(move |sum: &Sum| sum.finish(depth).loosen(if cut { sum.sway() / 512.0 } else { 0.0 }))
}

/// The dot product of each of `m` rows of `a` with each of `n` rows of `b`.
fn row_products(a: &[f64], b: &[f64], [m, n, k]: [usize; 3], finish: impl Fn(&Sum) -> Bounded) -> Vec<Bounded> {
    (0..m * n).map(|i| finish(&Sum::dot(&a[i / n * k..][..k], &b[i % n * k..][..k]))).collect()
}

/// `tensor`, with its last two axes exchanged if `exchange`.
pub(super) fn oriented(tensor: &Tensor, exchange: bool) -> Tensor {
    let mut order: Vec<_> = (0..tensor.shape.len()).collect();
    if exchange {
        order.swap(tensor.shape.len() - 2, tensor.shape.len() - 1);
    }
    tensor.permute(&order)
}

/// Writes `alpha · product + beta · key` to `key`.
fn put_blended(job: &mut Job, key: &str, product: Vec<Bounded>) -> Solved {
    let (alpha, beta) = (job.params.float_or("alpha", 1.0)?, job.params.float_or("beta", 0.0)?);
    let old = if beta == 0.0 { vec![0.0; product.len()] } else { job.floats(key)? };
    // A library may round both terms to a 16-bit output's type before it adds them.
    let element = Element::of(job.output(key)?.dtype);
    let rounds_twice = job.allows_for_libraries() && element.dtype != F32 && alpha != 0.0 && beta != 0.0;
    let blended = |(product, old): (Bounded, f64)| match rounds_twice {
        true => (product * alpha).maybe_rounded(element) + (Bounded::from(old) * beta).maybe_rounded(element),
        false => blend(alpha, product, beta, old),
    };
    job.put(key, product.into_iter().zip(old).map(blended))
}

fn solve_gemm(job: &mut Job) -> Solved {
    let a = oriented(job.input("a")?, job.params.flag("transpose_a")?);
    let b = oriented(job.input("b")?, job.shape("b")?.len() > 1 && !job.params.flag("transpose_b")?);
    let (shape, finish) = (job.shape("c")?, finisher(job, a.dtype)?);
    // A vector counts as one row, and c has no axis for it.
    let rows = [&a, &b].map(|side| side.shape.iter().rev().nth(1).copied());
    let batch = &shape[..shape.len() - rows.iter().flatten().count()];
    let sizes @ [m, n, k] = [rows[0].unwrap_or(1), rows[1].unwrap_or(1), a.shape[a.shape.len() - 1]];
    let (a, b) = (a.broadcast(&[batch, &[m, k]].concat()).floats(), b.broadcast(&[batch, &[n, k]].concat()).floats());
    let products = (0..count(batch)).flat_map(|i| row_products(&a[i * m * k..], &b[i * n * k..], sizes, &finish));
    put_blended(job, "c", products.collect())
}

fn solve_gemv(job: &mut Job) -> Solved {
    let (a, x) = (job.input("a")?, job.floats("x")?);
    put_blended(job, "y", row_products(&a.floats(), &x, [a.shape[0], 1, x.len()], finisher(job, a.dtype)?))
}

pub fn gemm([dtype, output]: [DType; 2], batch: &[usize], [m, n, k]: [usize; 3]) -> Spec {
    let matrix = |rows, cols| [batch, &[rows, cols]].concat();
    Spec::new("gemm")
        .input("a", dtype, &matrix(m, k), NORMAL)
        .input("b", dtype, &matrix(k, n), NORMAL)
        .output("c", output, &matrix(m, n))
        .tag(format!("n{n}_{output}"))
        .spread(if dtype == F32 { 3e-5 } else { 1e-4 }, (k as f64).sqrt())
        .work(&[batch, &[m, n, k]].concat())
}

/// Scales the product, and adds what the output held.
fn blending(spec: Spec, key: &'static str) -> Spec {
    let output = spec.operand(key);
    spec.input(key, output.dtype, &output.shape, Data::Random(4.0)).param("alpha", 0.5).named("beta", -2.0)
}

/// Stores neither factor, one or both by columns, by turns.
fn transposing(spec: Spec, turn: usize) -> Spec {
    match turn % 4 {
        0 => spec,
        turn => spec.lay([&["b"][..], &["a"], &["a", "b"]][turn - 1], Layout::Transposed),
    }
}

pub fn gemv([matrix, vector, output]: [DType; 3], m: usize, k: usize) -> Spec {
    let spec = Spec::new("gemv").input("a", matrix, &[m, k], NORMAL).input("x", vector, &[k], Data::Spiked);
    spec.output("y", output, &[m]).tag(format!("{vector}_to_{output}")).spread(1e-4, (k as f64).sqrt())
}

fn cases(specs: &mut Vec<Spec>) {
    products(specs);
    batches(specs);
    vectors(specs);
    // With an alpha of 0 the factors are not read, so their NaNs and infinities do not reach the result.
    for types @ [dtype, output] in TYPES {
        for (spec, key) in [(gemm(types, &[2], [9, 16, 24]), "c"), (gemv([dtype, dtype, output], 9, 24), "y")] {
            let spec = spec.holding("a", Data::Floats(SPECIAL.to_vec()));
            specs.extend([spec.clone(), blending(spec, key)].map(|spec| spec.named("alpha", 0).ranged()));
        }
    }
    let tenths = |spec: Spec, other| spec.holding("a", Data::Floats(vec![0.1])).holding(other, Data::Floats(vec![1.0]));
    specs.push(tenths(gemv([F32; 3], 2, 400_000), "x").ranged().tag("long_sum"));
}

fn products(specs: &mut Vec<Spec>) {
    let sizes = [
        [1, 1, 1],
        [1, 70, 33],
        [70, 1, 33],
        [9, 11, 1],
        [2, 130, 64],
        [130, 3, 40],
        [15, 17, 7],
        [16, 16, 16],
        [31, 33, 17],
        [32, 32, 32],
        [63, 65, 9],
        [64, 64, 64],
        [127, 129, 31],
        [128, 128, 32],
        [136, 264, 24],
        [5, 6, 2051],
        [3, 4, 0],
    ];
    for (turn, sizes) in sizes.into_iter().enumerate() {
        for (step, types) in TYPES.into_iter().enumerate() {
            let spec = transposing(gemm(types, &[], sizes), turn + step);
            specs.push(if (turn + step) % 3 == 0 { blending(spec, "c") } else { spec });
        }
    }
    for turn in 0..4 {
        for types in TYPES {
            specs.push(transposing(gemm(types, &[], [40, 72, 48]), turn));
        }
        specs.push(transposing(gemm(nth(&TYPES, turn), &[], [260, 270, 140]), turn + 1).replayed());
        specs.push(transposing(gemm([F32, F32], &[], [48, 40, 64]), turn).named("tf32", true).spread(6e-3, 8.0));
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        for (step, key) in ["a", "b", "c"].into_iter().enumerate() {
            specs.push(blending(gemm(nth(&TYPES, turn + step), &[], [24, 40, 32]), "c").lay(&[key], layout));
        }
        specs.push(gemm(nth(&TYPES, turn), &[2], [24, 40, 32]).lay_all(layout).replayed());
    }
    let overflowing =
        gemm([F16, F32], &[], [8, 8, 4096]).holding("a", Data::Around(20.0)).holding("b", Data::Around(20.0));
    specs.extend([
        overflowing.tag("sums_in_f32"),
        gemm([F32, F32], &[], [MANY, 2, 3]),
        transposing(blending(gemm([F32, F32], &[], [29, 45, 530]), "c"), 3),
        gemm([F16, F16], &[], [2, MANY, 3]),
        gemm([F32, F32], &[], [9, 7, 5]).named("alpha", -1.5),
        gemm([F32, F32], &[0], [2, 3, 4]),
        gemm([F32, F16], &[], [2, 3, 4]).refused("a_narrower_output"),
        gemm([I32, I32], &[], [2, 3, 4]).refused("integers"),
    ]);
}

fn batches(specs: &mut Vec<Spec>) {
    for (turn, types) in TYPES.into_iter().enumerate() {
        let [m, n, k] = nth(&[[5, 7, 19], [16, 24, 32], [1, 20, 16]], turn);
        let sharing = |key, shape: &[usize]| {
            gemm(types, &[2, 3], [m, n, k]).input(key, types[0], shape, NORMAL).tag_shape(key, shape)
        };
        specs.extend([
            transposing(blending(gemm(types, &[3], [m, n, k]), "c"), turn),
            transposing(gemm(types, &[2, 3], [m, n, k]), turn + 1),
            gemm(types, &[2, 3], [m, n, k]).lay_all(Layout::Padded(8)),
            sharing("b", &[k, n]),
            sharing("b", &[2, 1, k, n]),
            sharing("a", &[3, m, k]),
        ]);
    }
    specs.extend([gemm([F32, F32], &[MANY], [2, 2, 1]), gemm([F16, F16], &[MANY], [1, 2, 2])]);
}

fn vectors(specs: &mut Vec<Spec>) {
    for (turn, (length, dtype)) in boundaries(8192).into_iter().enumerate() {
        let types = nth(&[[dtype, F32, F32], [dtype; 3], [dtype, F32, F32], [dtype, dtype, F32]], turn);
        let spec = gemv(types, if length <= 256 { 35 } else { 5 }, length);
        specs.push(if turn % 5 == 0 { blending(spec, "y") } else { spec });
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        let spec = gemv([nth(&FLOATS, turn), F32, F32], 19, 264);
        specs.extend([spec.clone().lay(&["x"], layout), blending(spec, "y").lay_all(layout).replayed()]);
    }
    specs.extend([(MANY, 3), (1, 70_001), (1100, 128), (0, 4), (4, 0)].map(|(m, k)| gemv([F16, F32, F32], m, k)));
}

/// Perhaps scales the product, and adds what the output held.
fn draw_factors(draw: &mut Draw, spec: Spec, key: &'static str) -> Spec {
    let spec = match draw.between(0..=3) {
        0 => blending(spec, key).param("alpha", draw.factor()).param("beta", draw.factor()),
        1 => spec.param("alpha", draw.factor()),
        _ => spec,
    };
    draw.with_extreme(spec, &["a", "b", "x", key])
}

fn draw_gemm(draw: &mut Draw, _: &str) -> Spec {
    let rank = draw.pick(&[0, 0, 0, 1, 1, 2, 3]);
    let batch = draw.filled(rank, (draw.room / 16).min(40));
    let room = (draw.room / count(&batch)).max(1);
    let k = draw.size(room.min(DEEP));
    let first = draw.size(room / k);
    let second = draw.size((room / k.max(first)).min(128 * room / (k * first)));
    let [m, n] = draw.pick(&[[first, second], [second, first]]);
    let (types, sizes) = (draw.pick(&TYPES), [m, n, k].map(|size| draw.or_empty(size)));
    let mut spec = gemm(types, &batch, sizes);
    for key in ["a", "b"] {
        let shape = [&draw.broadcast(&batch), &spec.operand(key).shape[rank..]].concat();
        spec = spec.input(key, types[0], &shape, NORMAL);
    }
    if draw.one_in(8) {
        let (key, kept) = draw.pick(&[("a", sizes[1]), ("b", sizes[0])]);
        // One 16-bit matrix may meet an f32 vector.
        let dtype = if rank == 0 && draw.one_in(2) { types[1] } else { types[0] };
        spec = spec.input(key, dtype, &sizes[2..], NORMAL).output("c", types[1], &[&batch[..], &[kept]].concat());
    }
    spec = transposing(spec, draw.between(0..=3));
    spec = if draw.one_in(8) { spec.lay(&["c"], Layout::Transposed) } else { spec };
    spec = if draw.one_in(6) { spec.named("tf32", true) } else { spec };
    draw_factors(draw, spec, "c")
}

fn draw_gemv(draw: &mut Draw, _: &str) -> Spec {
    let (dtype, [m, k]) = (draw.float(), draw.sizes(draw.room));
    let types = draw.pick(&[[dtype; 3], [dtype, F32, F32], [dtype, dtype, F32]]);
    let spec = gemv(types, draw.or_empty(m), draw.or_empty(k));
    let spec = if draw.one_in(4) { spec.lay(&["a"], Layout::Transposed) } else { spec };
    draw_factors(draw, spec, "y")
}
