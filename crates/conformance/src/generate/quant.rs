//! Cases of weight matrices: their values, their rows and their products.

use gral::DType::{self, BF16, F16, F32, I32, U8};

use super::data::{Data, NORMAL, format_named};
use super::spec::{Layout, Spec};
use super::{FLOATS, INDICES, LAYOUTS, MANY, nth, stray_indices};
use crate::case::Case;
use crate::reference::quant::FORMATS;
use crate::tensor::Tensor;

/// What is folded into a product. `OVER` is a residual that the result overwrites.
const NORM: u8 = 1;
const SWIGLU: u8 = 2;
const RESIDUAL: u8 = 4;
const OVER: u8 = 8 | RESIDUAL;
const PRECISE: u8 = 16;

fn with_matrix(op: &str, format: &'static str, rows: usize, cols: usize) -> Spec {
    let stored = format_named(format);
    let shape = if stored.split { vec![stored.size(rows * cols)] } else { vec![rows, stored.size(cols)] };
    let spec =
        Spec::new(op).tag_shape(format, &[rows, cols]).param("format", format).param("rows", rows).param("cols", cols);
    spec.input("w", U8, &shape, Data::Matrix(format))
}

pub fn dequantize(format: &'static str, rows: usize, cols: usize, dtype: DType) -> Spec {
    with_matrix("dequantize", format, rows, cols).output("y", dtype, &[rows, cols]).spread(1e-6, 0.1)
}

fn lookup(format: &'static str, cols: usize, [dtype, index]: [DType; 2], count: usize) -> Spec {
    let spec = dequantize(format, 7, cols, dtype).output("y", dtype, &[count, cols]);
    spec.input("indices", index, &[count], Data::Below(7)).tag("rows")
}

pub fn product(
    format: &'static str,
    [rows, cols, tokens]: [usize; 3],
    [input, output]: [DType; 2],
    options: u8,
) -> Spec {
    let has = |option| options & option == option;
    let mut spec = with_matrix("quant_matmul", format, rows, cols).param("weights_on", "right");
    spec = spec.input("x", input, &[tokens, cols], NORMAL).tag(format!("to_{output}")).work(&[rows, cols, tokens + 4]);
    // Rounding x to 8 bits moves a product by about 0.6% of its usual size.
    let (mut spread, mut typical, mut width) = (0.06, 0.1 * (cols as f64).sqrt(), rows);
    if has(PRECISE) {
        (spec, spread) = (spec.named("precise", true), 1e-4);
    }
    if has(NORM) {
        spec = spec.holding("x", Data::Random(0.3)).input("norm", input, &[cols], Data::Between(0.5, 2.0));
        spec = spec.param("eps", 0.05).tag("norm");
    }
    if has(SWIGLU) {
        spec = spec.named("swiglu", true).least_rtol(spread / 2.0);
        (spread, typical, width) = (2.5 * spread, 0.5 * typical * typical, rows / 2);
    }
    spec = spec.output("y", output, &[tokens, width]).spread(spread, typical).adjust(weigh_the_end);
    if has(RESIDUAL) {
        spec = spec.input("residual", output, &[tokens, width], Data::Random(typical));
        spec = if has(OVER) { spec.in_place("y", "residual") } else { spec.tag("residual") };
    }
    spec
}

/// Makes the end of each long row of x larger, so that dropping it shows.
fn weigh_the_end(case: &mut Case) {
    let x = &case.inputs["x"];
    let cols = x.shape[1];
    if cols > 2048 {
        let values = (0..x.len()).map(|i| x.float(i) * if i % cols + 256 >= cols { 3.0 } else { 1.0 });
        case.inputs.insert("x".into(), Tensor::from_floats(x.dtype, &x.shape, values));
    }
}

/// Makes one weight infinite in every other row of a plain matrix.
fn add_infinities(case: &mut Case) {
    let dtype = match case.call.params.0["format"].as_str() {
        Some("f16") => F16,
        Some("bf16") => BF16,
        _ => F32,
    };
    let infinity = Tensor::from_floats(dtype, &[], [f64::INFINITY]).bytes;
    let w = case.inputs.get_mut("w").expect("a product has a matrix");
    for (turn, row) in w.bytes.chunks_mut(w.shape[1]).step_by(2).enumerate() {
        let start = 11 * turn * dtype.size() % row.len();
        row[start..][..dtype.size()].copy_from_slice(&infinity);
    }
}

pub fn cases(specs: &mut Vec<Spec>) {
    for (turn, &(format, stored)) in FORMATS.iter().enumerate() {
        let lengths: &[usize] = match stored.values {
            1 => &[1, 7, 32, 100, 576, 1031, 2048, 4096, 14336],
            32 => &[32, 64, 96, 576, 1024, 1056, 2048, 4096, 14336],
            _ => &[256, 512, 768, 1024, 1280, 2048, 4096, 8192, 14336],
        };
        values(specs, format, lengths, turn);
        sizes(specs, format, lengths, turn);
        fusions(specs, format, turn);
    }
    for index in INDICES {
        for (turn, (name, indices)) in stray_indices(index, 7).into_iter().enumerate() {
            specs.push(
                lookup(nth(&["q4_k", "f16", "q8_0"], turn), 256, [F32, index], 5).holding("indices", indices).tag(name),
            );
        }
    }
    for tokens in 1..=20 {
        let options = nth(&[0, NORM, OVER, NORM | SWIGLU], tokens);
        specs.push(product(nth(&["q4_k", "q8_0", "f16"], tokens), [26, 512, tokens], [F32; 2], options));
    }
    for format in ["q4_k", "q4_0", "f16"] {
        specs.push(product(format, [600, 256, 1], [F32; 2], NORM | SWIGLU).replayed());
        specs.push(product(format, [136, 512, 300], [F32; 2], NORM | SWIGLU).replayed());
    }
    // The rows end inside a kernel's step, where an infinity must not meet the zeros that pad the tokens.
    for format in ["f32", "f16", "bf16"] {
        for tokens in [1, 4, 7, 13, 24, 75] {
            let spec = product(format, [34, 168, tokens], [F32; 2], 0).holding("x", Data::Between(0.5, 2.0));
            specs.push(spec.adjust(add_infinities).tag("infinite_weights"));
        }
    }
    specs.extend([
        product("q4_0", [MANY, 32, 1], [F32; 2], 0),
        product("q5_0", [278, 576, 10], [F32; 2], PRECISE | SWIGLU | OVER),
        product("q8_0", [5, 480, 3], [F32; 2], 0),
        product("f16", [2, 2, MANY], [F32; 2], PRECISE),
        product("q8_0", [4, 32, 0], [F32; 2], 0),
        product("q8_0", [0, 32, 2], [F32; 2], 0),
        lookup("f16", 2, [F16, I32], MANY),
        lookup("q8_0", 32, [F32, I32], 0),
        product("q4_0", [5, 64, 1], [F32; 2], SWIGLU).refused("an_odd_number_of_rows"),
        product("q4_0", [4, 64, 1], [F32; 2], 0).input("x", F32, &[1, 32], NORMAL).refused("a_short_x"),
        dequantize("q4_0", 4, 64, F32).param("rows", 5).refused("too_few_bytes"),
    ]);
}

fn values(specs: &mut Vec<Spec>, format: &'static str, lengths: &[usize], turn: usize) {
    for (step, dtype) in FLOATS.into_iter().enumerate() {
        specs.push(dequantize(format, 5, lengths[2 * step], dtype));
        specs.push(lookup(format, lengths[2 * step + 1], [dtype, nth(&INDICES, turn + step)], 1 + 2 * step));
    }
    specs.push(dequantize(format, 3, 256, nth(&FLOATS, turn)).lay(&["y"], nth(&LAYOUTS, turn)).replayed());
}

fn sizes(specs: &mut Vec<Spec>, format: &'static str, lengths: &[usize], turn: usize) {
    for (step, &cols) in lengths.iter().enumerate() {
        let rows = if cols > 2048 { 6 } else { nth(&[1, 18, 35, 64], turn + step) };
        specs.push(product(format, [rows, cols, 1], [F32; 2], nth(&[0, NORM, OVER], turn + step)));
        let tokens = nth(&[2, 3, 4, 5, 8, 9, 16, 17], turn + step);
        specs.push(product(format, [rows, cols, if cols > 4096 { tokens.min(4) } else { tokens }], [F32; 2], 0));
    }
    // Each width of a pass on the matrix units, and several passes.
    for (step, tokens) in [7, 13, 24, 75].into_iter().enumerate() {
        let cols = nth(&[lengths[3], 2304], turn + step);
        specs.push(product(format, [nth(&[37, 66], step), cols, tokens], [F32; 2], nth(&[OVER, NORM | SWIGLU], step)));
    }
    specs.push(product(format, [70, 256, nth(&[33, 64, 129, 200], turn)], [F32; 2], 0));
    // Groups of rows and of tokens that end part-way, and more columns than shared memory holds at once.
    let cols = if lengths[0] == 256 { 768 } else { 736 };
    specs.push(product(format, [131, cols, 67], [nth(&FLOATS, turn); 2], RESIDUAL));
    for (step, tokens) in [1, 3, 40].into_iter().enumerate() {
        let plain = |types| product(format, [18, 256, tokens], types, 0);
        specs.extend([
            plain(nth(&[[F16, F16], [BF16, BF16], [F16, F32], [F32, BF16]], turn + step)),
            plain([F32; 2]).holding("x", Data::Random(1e6)).tag("beyond_f16"),
            plain([F32; 2]).holding("x", Data::Random(1e-20)).spread(0.06, 1.6e-20).tag("below_f16"),
            plain([F32; 2]).holding("x", Data::Floats([[0.0; 256], [1.0; 256]].concat())).tag("rows_of_zeros"),
        ]);
    }
}

fn fusions(specs: &mut Vec<Spec>, format: &'static str, turn: usize) {
    for (step, tokens) in [1, nth(&[2, 4, 7, 12], turn), 37].into_iter().enumerate() {
        let sizes = [22, 512, tokens];
        for options in [SWIGLU, RESIDUAL, NORM | SWIGLU, PRECISE, PRECISE | NORM | SWIGLU | OVER] {
            specs.push(product(format, sizes, [F32; 2], options));
        }
        let (dtype, layout) = (nth(&FLOATS, turn + step), nth(&LAYOUTS, turn + 2 * step));
        specs.push(product(format, sizes, [dtype; 2], NORM | SWIGLU | OVER).replayed());
        specs.push(product(format, sizes, [F32; 2], NORM | RESIDUAL).lay(&["x", "norm", "residual", "y"], layout));
    }
    specs.push(product(format, [8, 256, 2], [F16, F32], PRECISE).lay(&["x"], Layout::Offset(1)));
}
