//! Dense matrix products.

use gral::DType::{self, BF16, F8E4M3, F16, F32, I32};
use gral::{Gemm, GemmActivation, Stream};

use super::arithmetic::{Function, blend, gelu_erf, gelu_tanh, silu};
use super::{Op, with};
use crate::case::Params;
use crate::element::Element;
use crate::generate::data::{Data, NORMAL, POSITIVE};
use crate::generate::draw::Draw;
use crate::generate::spec::{Layout, Spec};
use crate::generate::{FLOATS, LAYOUTS, MANY, SPECIAL, boundaries, nth};
use crate::reference::bounded::{Bounded, DEEP, ROUNDOFF, Sum};
use crate::reference::{Job, Solved, maximum};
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

const ACTIVATIONS: &[(&str, (GemmActivation, Function))] = &[
    ("relu", (GemmActivation::Relu, |x| maximum(x, 0.0).into())),
    ("gelu", (GemmActivation::Gelu, gelu_erf)),
    ("gelu_tanh", (GemmActivation::GeluTanh, gelu_tanh)),
    ("silu", (GemmActivation::Silu, silu)),
];
/// No activation is steeper.
const STEEPEST: f64 = 1.13;

fn activation(params: &Params) -> Solved<Option<(GemmActivation, Function)>> {
    params.0.contains_key("activation").then(|| params.choose("activation", ACTIVATIONS)).transpose()
}

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>, [a, b, c]: [&str; 3]) -> Checked {
    let params = args.params;
    let options = Gemm::default().tf32(params.flag("tf32")?);
    let options = options.alpha(params.optional("alpha")?.unwrap_or(1.0)).beta(params.optional("beta")?.unwrap_or(0.0));
    let options = with(options, args.maybe_view("bias")?, Gemm::bias);
    let options = with(options, activation(params)?, |options, (function, _)| options.activation(function));
    let scales = args.maybe_view("scale_a")?.zip(args.maybe_view("scale_b")?);
    let options = with(options, scales, |options, (a, b)| options.scales(a, b));
    let (a, b) = (args.view(a)?, args.view(b)?);
    let a = if params.flag("transpose_a")? { a.t() } else { a };
    let b = if params.flag("transpose_b")? { b.t() } else { b };
    Ok(stream.gemm(a, b, args.output(c)?, options)?)
}

/// How to finish a sum of products of `dtype`. Under `tf32`, each f32 factor may have been cut to 11 bits. Short runs of FP8
/// products may be summed with 13.
pub(super) fn finisher(job: &Job, dtype: DType) -> Solved<impl Fn(&Sum) -> Bounded + use<>> {
    let cut = job.params.flag("tf32")? && dtype == F32;
    // A library may add up any number of terms one after another.
    let depth = if job.allows_for_libraries() { usize::MAX } else { DEEP };
    let share = if cut || dtype == F8E4M3 { 1.0 / 512.0 } else { 0.0 };
    Ok(move |sum: &Sum| sum.finish(depth).loosen(if share > 0.0 { sum.sway() * share } else { 0.0 }))
}

/// What a subnormal factor counts as in [`Sum::add_product`]: 0, unless the two inputs can reach tensor cores.
pub(super) fn least_factor(job: &Job, keys: [&str; 2]) -> Solved<f64> {
    let (dtype, other) = (job.input(keys[0])?.dtype, job.input(keys[1])?.dtype);
    let reaches = dtype == other && (dtype != F32 || job.params.flag("tf32")?);
    Ok(if reaches { Element::of(dtype).least_normal } else { 0.0 })
}

/// The dot product of each of `m` rows of `a` with each of `n` rows of `b`.
fn row_products(
    a: &[f64],
    b: &[f64],
    [m, n, k]: [usize; 3],
    least: f64,
    finish: impl Fn(&Sum) -> Bounded,
) -> Vec<Bounded> {
    (0..m * n).map(|i| finish(&Sum::dot_of_at_least(&a[i / n * k..][..k], &b[i % n * k..][..k], least))).collect()
}

/// `tensor`, with its last two axes exchanged if `exchange`.
pub(super) fn oriented(tensor: &Tensor, exchange: bool) -> Tensor {
    let mut order: Vec<_> = (0..tensor.shape.len()).collect();
    if exchange {
        order.swap(tensor.shape.len() - 2, tensor.shape.len() - 1);
    }
    tensor.permute(&order)
}

/// Writes `activation(alpha · product + beta · key + bias)` to `key`.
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
    let (bias, activation) = (job.optional("bias"), activation(job.params)?);
    let finished = |(place, (product, old)): (usize, (Bounded, f64))| {
        let mut value = blended((product, old));
        if let Some(bias) = &bias {
            // The bias may be added to either term first.
            let bias = bias[place % bias.len()];
            value = (value + bias).loosen(ROUNDOFF * (bias.abs() + (beta * old).abs()));
        }
        let Some((kind, function)) = activation else { return value };
        let has_coarse_tanh = kind == GemmActivation::GeluTanh && job.allows_for_libraries() && element.dtype != F32;
        // GELU is x / 2 times 1 + tanh, and a library's tanh may have 11 bits.
        let coarseness =
            if has_coarse_tanh && value.value.is_finite() { value.value.abs().min(8.0) / 4096.0 } else { 0.0 };
        value.map(STEEPEST, function).loosen(coarseness)
    };
    let values: Vec<_> = product.into_iter().zip(old).enumerate().map(finished).collect();
    job.put(key, values)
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
    let least = least_factor(job, ["a", "b"])?;
    let products =
        (0..count(batch)).flat_map(|i| row_products(&a[i * m * k..], &b[i * n * k..], sizes, least, &finish));
    let scales = job.optional("scale_a").zip(job.optional("scale_b"));
    let scaled = |(place, product): (usize, Bounded)| match &scales {
        Some((of_a, of_b)) => product * of_a[place / n % of_a.len()] * of_b[place % of_b.len()],
        None => product,
    };
    put_blended(job, "c", products.enumerate().map(scaled).collect())
}

fn solve_gemv(job: &mut Job) -> Solved {
    let (a, x) = (job.input("a")?, job.floats("x")?);
    let (least, finish) = (least_factor(job, ["a", "x"])?, finisher(job, a.dtype)?);
    put_blended(job, "y", row_products(&a.floats(), &x, [a.shape[0], 1, x.len()], least, finish))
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

/// A product of FP8, with a scale for each row and column, or one for a side that is not `scaled_apart`.
pub fn fp8(output: DType, batch: &[usize], sizes @ [m, n, _]: [usize; 3], scaled_apart: [bool; 2]) -> Spec {
    let [rows, columns] = [(m, scaled_apart[0]), (n, scaled_apart[1])].map(|(len, apart)| if apart { len } else { 1 });
    let spec = gemm([F8E4M3, output], batch, sizes).input("scale_a", F32, &[rows], POSITIVE);
    spec.input("scale_b", F32, &[columns], POSITIVE).tag(format!("scales{rows}x{columns}"))
}

/// Adds a bias as long as the last axis of `key`.
fn biased(spec: Spec, key: &str, dtype: DType) -> Spec {
    let len = spec.operand(key).shape.last().copied().unwrap_or(1);
    spec.input("bias", dtype, &[len], Data::Random(3.0)).tag(format!("bias_{dtype}"))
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
    epilogues(specs);
    fp8_products(specs);
    tiles(specs);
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

fn epilogues(specs: &mut Vec<Spec>) {
    let sizes = [[37, 48, 64], [1, 24, 40], [130, 3, 40], [5, 6, 2051], [136, 264, 72], [9, 1, 16], [3, 4, 0]];
    for (turn, sizes) in sizes.into_iter().enumerate() {
        for (step, types) in TYPES.into_iter().enumerate() {
            let spec = transposing(gemm(types, nth(&[&[][..], &[], &[2]], turn + step), sizes), step + 1).ranged();
            let spec =
                if step == turn { spec } else { biased(spec, "c", nth(&[types[1], types[1], F32, BF16], turn + step)) };
            let spec = if step == turn + 1 { spec } else { spec.named("activation", nth(ACTIVATIONS, turn + step).0) };
            specs.push(if (turn + step) % 3 == 0 { blending(spec, "c") } else { spec });
        }
    }
    for (turn, &(name, _)) in ACTIVATIONS.iter().enumerate() {
        let layer = |types| biased(gemm(types, &[], [24, 40, 32]), "c", types[1]).named("activation", name).ranged();
        let vector = biased(gemv([nth(&FLOATS, turn), F32, F32], 19, nth(&[264, 70_001], turn)), "y", F32);
        specs.extend([
            transposing(layer([BF16; 2]), 1).holding("a", Data::Sprinkled(99, f64::NAN)).tag("nan"),
            transposing(layer([F16; 2]), 1).holding("bias", Data::Floats(SPECIAL.to_vec())).tag("special_bias"),
            blending(layer(nth(&TYPES, turn)), "c").lay(&["c"], Layout::Transposed).lay(&["bias"], Layout::Stepped),
            blending(layer(nth(&TYPES, turn + 1)), "c").holding("a", Data::Floats(SPECIAL.to_vec())).named("alpha", 0),
            vector.named("activation", name).ranged(),
        ]);
    }
    // A model's linear layer, which the Lt libraries take.
    for (turn, types) in TYPES.into_iter().enumerate() {
        let layer = |tokens| biased(transposing(gemm(types, &[], [tokens, 48, 64]), 1), "c", types[1]).ranged();
        specs.extend([layer(nth(&[1, 37], turn)), layer(nth(&[37, 1], turn)).named("activation", "gelu_tanh")]);
    }
    // The sum is 2,049, which 16 bits cannot hold. A library would split the longer sums.
    let sizes = [[16, 16, 8], [16, 16, 8], [8, 17, 1536], [104, 15, 576], [16, 64, 4096], [8, 128, 3072]];
    for (turn, [m, n, k]) in sizes.into_iter().enumerate() {
        let dtype = nth(&[F16, BF16], turn);
        let spec = transposing(gemm([dtype; 2], &[], [m, n, k]), turn / 5).holding("b", Data::Floats(vec![1.0]));
        let spec = spec.holding("a", Data::Floats([vec![2048.0, 1.0], vec![0.0; k - 2]].concat()));
        specs.push(spec.input("bias", dtype, &[n], Data::Floats(vec![-2048.0])).exact().tag("bias_cancels"));
    }
    // The same where c holds a part of the sum.
    for (dtype, [m, n, k]) in [(F16, [16, 16, 32]), (BF16, [64, 32, 136]), (F16, [2, 2, 768])] {
        let spec = gemm([dtype; 2], &[], [m, n, k]).holding("b", Data::Floats(vec![1.0])).named("beta", 1.0);
        let spec = spec.holding("a", Data::Floats([vec![1024.0, 1.0], vec![0.0; k - 2]].concat()));
        let spec = spec.input("c", dtype, &[m, n], Data::Floats(vec![1024.0]));
        specs.push(spec.input("bias", dtype, &[n], Data::Floats(vec![-2048.0])).exact().tag("bias_cancels"));
    }
    // Below 0, GELU magnifies the error of a sum that was rounded first. These lines are no multiples of 16 bytes.
    for (dtype, sizes) in [(BF16, [896, 17, 8]), (F16, [128, 15, 128]), (BF16, [135, 16, 52])] {
        specs.push(transposing(gemm([dtype; 2], &[], sizes), 2).named("activation", "gelu_tanh").ranged());
    }
    let plain = gemm([F32; 2], &[], [2, 3, 4]);
    specs.extend([
        plain.clone().input("bias", F32, &[2], NORMAL).refused("a_bias_of_rows"),
        plain.input("bias", I32, &[3], NORMAL).refused("a_bias_of_integers"),
    ]);
}

fn fp8_products(specs: &mut Vec<Spec>) {
    let sizes = [[32, 48, 256], [1, 40, 144], [70, 1, 33], [3, 5, 37], [136, 272, 160], [16, 16, 2064], [3, 4, 0]];
    for (turn, sizes) in sizes.into_iter().enumerate() {
        for (step, output) in FLOATS.into_iter().enumerate() {
            let apart = nth(&[[true, true], [false, false], [true, true], [true, false], [false, true]], turn + step);
            let spec = fp8(output, if turn == step { &[2] } else { &[] }, sizes, apart).ranged();
            let spec = transposing(spec, if step == 0 { turn } else { 1 });
            let spec = if (turn + step) % 2 == 0 { biased(spec, "c", output) } else { spec };
            let spec = if (turn + step) % 4 == 0 { spec.named("activation", nth(ACTIVATIONS, turn).0) } else { spec };
            specs.push(if (turn + step) % 5 == 1 { blending(spec, "c") } else { spec });
        }
    }
    let plain = fp8(BF16, &[], [16, 32, 48], [true; 2]).ranged();
    specs.extend([
        plain.clone().lay(&["c"], Layout::Transposed),
        transposing(fp8(F32, &[], [4, 1, 32], [true; 2]), 1).ranged(),
        fp8(F32, &[3], [8, 16, 32], [true; 2]).input("b", F8E4M3, &[32, 16], NORMAL).ranged().tag("shared_b"),
        transposing(plain.clone(), 1).holding("a", Data::Sprinkled(200, f64::NAN)).tag("nan"),
        plain.clone().without("scale_a").without("scale_b").refused("no_scales"),
        plain.clone().input("scale_a", F32, &[32], POSITIVE).refused("scales_of_columns"),
        plain.clone().input("b", BF16, &[48, 32], NORMAL).refused("one_side_of_floats"),
        plain.clone().output("c", F8E4M3, &[16, 32]).refused("an_fp8_output"),
        plain.input("a", BF16, &[16, 48], NORMAL).input("b", BF16, &[48, 32], NORMAL).refused("scaled_floats"),
    ]);
}

/// Products of several tensor-core tiles, whose edges hang over, with the depth whole or split.
fn tiles(specs: &mut Vec<Spec>) {
    let halves = &TYPES[1..];
    for turn in 0..4 {
        let of = |step, batch, sizes, layout| transposing(gemm(nth(halves, turn + step), batch, sizes), layout);
        specs.extend([
            of(0, &[], [200, 264, 136], turn).replayed(),
            blending(of(1, &[], [72, 136, 1032], turn), "c"),
            biased(of(2, &[2], [131, 141, 75], turn), "c", F32),
        ]);
    }
    for columns in [40, 136] {
        let tiny = gemm([F16, F32], &[], [24, columns, 48]).holding("a", Data::Random(1e-7));
        specs.push(tiny.ranged().tag("subnormal"));
    }
    let shared = gemm([BF16; 2], &[2, 2], [24, 136, 72]).input("b", BF16, &[2, 1, 72, 136], NORMAL).tag("shared_b");
    let odd_pairs = transposing(gemm([BF16; 2], &[], [2100, 264, 8]), 1);
    specs.extend([shared.clone(), shared.lay(&["b"], Layout::Offset(1)), odd_pairs]);
    specs.extend(
        [[24, 144, 1040], [3, 16, 8192]].map(|sizes| transposing(fp8(BF16, &[], sizes, [true; 2]), 1).ranged()),
    );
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

/// Perhaps scales the product, adds what the output held and a bias, and ends in an activation.
fn draw_factors(draw: &mut Draw, spec: Spec, key: &'static str) -> Spec {
    let spec = match draw.between(0..=3) {
        0 => blending(spec, key).param("alpha", draw.factor()).param("beta", draw.factor()),
        1 => spec.param("alpha", draw.factor()),
        _ => spec,
    };
    let dtype = if draw.one_in(3) { draw.float() } else { spec.operand(key).dtype };
    let spec = if draw.one_in(3) { biased(spec, key, dtype) } else { spec };
    let spec = if draw.one_in(4) { spec.named("activation", draw.name(ACTIVATIONS)) } else { spec };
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
    let is_fp8 = draw.one_in(6);
    let types = if is_fp8 { [F8E4M3, draw.float()] } else { types };
    let apart = [draw.one_in(2), draw.one_in(2)];
    let mut spec = if is_fp8 { fp8(types[1], &batch, sizes, apart) } else { gemm(types, &batch, sizes) };
    for key in ["a", "b"] {
        let shape = [&draw.broadcast(&batch), &spec.operand(key).shape[rank..]].concat();
        spec = spec.input(key, types[0], &shape, NORMAL);
    }
    if !is_fp8 && draw.one_in(8) {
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
