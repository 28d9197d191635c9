//! Products with the experts that each token chose.

use gral::DType::{self, BF16, F16, F32, I32, I64};
use gral::{ExpertChoices, ExpertMatmul, Stream};

use super::norm::add;
use super::quant::{self, NORM, OVER, PRECISE, Products, RESIDUAL, SWIGLU};
use super::softmax::{of_slice, probabilities};
use super::sort::float_order;
use super::{Op, with};
use crate::format::{FORMATS, Format};
use crate::generate::data::{Data, NORMAL, Rng};
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{FLOATS, INDICES, LAYOUTS, MANY, nth, stray_indices};
use crate::reference::bounded::Bounded;
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;

pub(super) const OPS: &[Op] = &[Op { name: "expert_matmul", run, reference, cases, random, weight: 14 }];

/// Options beside those of a plain product: each choice has its own input, and the results are summed by shares.
pub const OWN_INPUTS: u8 = 64;
pub const SHARES: u8 = 128;
/// A layer's second product.
pub const DOWN: u8 = OWN_INPUTS | SHARES;

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let params = args.params;
    let options = ExpertMatmul::default().swiglu(params.flag("swiglu")?).precise(params.flag("precise")?);
    let options = with(options, args.maybe_view("shares")?, ExpertMatmul::shares);
    let options = with(options, args.maybe_operand("residual"), ExpertMatmul::residual);
    let mut options = options.softmax_of_all(params.flag("softmax_of_all")?);
    if let Some(weight) = args.maybe_view("norm")? {
        options = options.rms_norm(weight, params.get("eps")?);
    }
    let experts = match args.maybe_view("scores")? {
        Some(scores) => ExpertChoices::top_k(scores, args.output("experts")?, args.output("chosen_shares")?),
        None => args.view("experts")?.into(),
    };
    let (x, y) = (args.view("x")?, args.output("y")?);
    Ok(stream.expert_matmul(x, args.matrix()?, params.get("count")?, experts, y, options)?)
}

/// Makes the choices of a call that has scores, and puts down its outputs for them.
fn route(job: &mut Job, count: usize, k: usize) -> Solved<Vec<Option<usize>>> {
    let (mut experts, mut shares) = (Vec::new(), Vec::new());
    for scores in job.bounded("scores")?.chunks(count) {
        let mut order: Vec<_> = (0..count).collect();
        order.sort_by(|&a, &b| float_order(scores[b].value, scores[a].value));
        let summed = &order[..if job.params.flag("softmax_of_all")? { count } else { k }];
        let summed: Vec<_> = summed.iter().map(|&expert| scores[expert]).collect();
        shares.extend_from_slice(&of_slice(&summed, probabilities)[..k]);
        experts.extend_from_slice(&order[..k]);
    }
    job.put("chosen_shares", shares)?;
    job.put_integers("experts", experts.iter().map(|&expert| expert as i64))?;
    Ok(experts.into_iter().map(Some).collect())
}

fn reference(job: &mut Job) -> Solved {
    let (count, rows, cols): (usize, usize, usize) =
        (job.params.get("count")?, job.params.get("rows")?, job.params.get("cols")?);
    let w = Format::of(job.params)?.decode(&job.input("w")?.bytes, count * rows * cols);
    let (mut x, k) = (job.floats("x")?, job.shape("experts")?[1]);
    let experts =
        if job.inputs.contains_key("scores") { route(job, count, k)? } else { job.indices("experts", count)? };
    let scales = quant::apply_norm(job, &mut x, cols)?;
    let (products, sharing) = (Products::new(job, &w, &x)?, if job.shape("x")?.len() == 3 { 1 } else { k });
    let width = if job.params.flag("swiglu")? { rows / 2 } else { rows };
    // An op that has nothing to do reads no index.
    job.answer.out_of_range &= width > 0;
    let result = |choice: usize, row: usize| {
        let Some(expert) = experts[choice] else { return Bounded::from(0.0) };
        let product = |row: usize| products.get(choice / sharing, expert * rows + row) * scales[choice / sharing];
        if width < rows { quant::swiglu(product(row), product(row + width)) } else { product(row) }
    };
    let shares = job.optional("shares");
    let output = |line: usize, row: usize| match &shares {
        Some(shares) => {
            (line * k..(line + 1) * k).fold(Bounded::from(0.0), |sum, at| sum + result(at, row) * shares[at])
        }
        None => result(line, row),
    };
    let mut y: Vec<_> = (0..job.output("y")?.len()).map(|i| output(i / width, i % width)).collect();
    add(&mut y, job.optional("residual").as_deref());
    job.put("y", y)
}

/// `count` experts of `rows` by `cols`, of which each of `tokens` chooses `k` at random.
pub fn product(
    format: &'static str,
    [count, rows, cols]: [usize; 3],
    [tokens, k]: [usize; 2],
    [input, output]: [DType; 2],
    options: u8,
) -> Spec {
    let has = |option| options & option == option;
    let x: &[usize] = if has(OWN_INPUTS) { &[tokens, k, cols] } else { &[tokens, cols] };
    let mut spec = quant::with_matrix("expert_matmul", format, count * rows, cols).param("rows", rows);
    spec = spec.named("count", count).input("x", input, x, NORMAL).tag(format!("k{k}_to_{output}"));
    spec = spec.input("experts", I32, &[tokens, k], Data::Below(count)).work(&[rows, cols, tokens * k + 4 * count]);
    if has(NORM) {
        spec = quant::normed(spec, input, cols);
    }
    let width = if has(SWIGLU) { rows / 2 } else { rows };
    if !has(SHARES) {
        return quant::ending(spec, output, &[tokens, k, width], cols, options);
    }
    spec = spec.input("shares", F32, &[tokens, k], Data::Between(0.05, 1.0)).tag("shares");
    quant::ending(spec, output, &[tokens, width], cols, options)
}

/// Has a product make its own choices, into indices of type `index`.
fn routed(spec: Spec, count: usize, index: DType, softmax_of_all: bool) -> Spec {
    let shape = spec.operand("experts").shape;
    let spec = spec.without("experts").input("scores", F32, &[shape[0], count], Data::Random(2.0)).tag("routed");
    let spec = spec.output("experts", index, &shape).output("chosen_shares", F32, &shape).ranged();
    if softmax_of_all { spec.named("softmax_of_all", true) } else { spec }
}

fn routed_cases(specs: &mut Vec<Spec>) {
    // One token, a few, and many; and as many experts as a warp can rank, and more.
    let sizes = [[128, 1, 8], [128, 3, 8], [128, 40, 8], [8, 1, 2], [60, 2, 4], [5, 1, 5], [129, 1, 3], [300, 1, 17]];
    for (turn, [count, tokens, k]) in sizes.into_iter().enumerate() {
        let (format, options) = (nth(&["q4_k", "bf16", "q6_k"], turn), nth(&[NORM | SWIGLU, NORM, SWIGLU], turn / 2));
        let spec = product(format, [count, 6, 256], [tokens, k], [nth(&FLOATS, turn); 2], options);
        let index = nth(&INDICES, turn);
        specs.push(routed(spec.clone(), count, index, turn % 2 == 1).replayed());
        specs.push(routed(spec, count, index, turn % 2 == 0).holding("scores", Data::Ties).tag("ties"));
    }
    let small = |[count, rows]: [usize; 2], choices, options| {
        routed(product("q4_k", [count, rows, 256], choices, [F32; 2], options), count, I64, false)
    };
    // A token for each: no finite score, too few of them, zeros of both signs, a NaN, and an infinity.
    let mut scores = vec![f64::NEG_INFINITY; 5 * 40];
    for (place, score) in [(77, 1.0), (82, -0.0), (114, 0.0), (120, 3.0), (155, f64::NAN), (199, f64::INFINITY)] {
        scores[place] = score;
    }
    let special = small([40, 2], [5, 3], 0).holding("scores", Data::Floats(scores)).tag("special");
    let plain = || small([6, 4], [1, 2], NORM);
    specs.extend(LAYOUTS.map(|layout| plain().lay(&["x", "norm", "scores", "experts", "chosen_shares", "y"], layout)));
    specs.extend([
        special.clone().named("softmax_of_all", true),
        special,
        small([24, 900], [3, 4], NORM | SWIGLU),
        small([6, 4], [1, 2], NORM | PRECISE),
        small([6, 4], [0, 2], 0),
        small([6, 4], [2, 0], 0),
        small([6, 4], [1, 7], 0).refused("more_choices_than_experts"),
        small([6, 4], [1, 2], SHARES).refused("shares_of_its_own_choices"),
        small([6, 4], [1, 2], OWN_INPUTS).refused("inputs_for_choices_not_yet_made"),
        plain().input("scores", F32, &[1, 5], NORMAL).refused("too_few_scores"),
        plain().input("scores", F16, &[1, 6], NORMAL).refused("scores_in_f16"),
        plain().input("norm", F32, &[128], NORMAL).refused("a_short_norm"),
    ]);
}

/// Choices of which about half fall on one expert, a quarter on another, and so on, so that most are chosen by nobody.
fn skewed(count: usize, choices: usize, seed: u64) -> Data {
    let mut rng = Rng::new(seed, "choices");
    let (first, step) = (rng.below(count), 1 + rng.below(count));
    Data::Integers(
        (0..choices).map(|_| ((first + step * rng.bits().trailing_zeros() as usize) % count) as i64).collect(),
    )
}

/// An expert that does not exist gives zeros, even where its token's norm has no finite factor.
fn normed_strays(specs: &mut Vec<Spec>) {
    for (turn, tokens) in [1, 9, 270].into_iter().enumerate() {
        for (step, (format, options)) in [("q4_k", 0), ("bf16", SWIGLU), ("q8_0", PRECISE)].into_iter().enumerate() {
            let spec = product(format, [2, nth(&[16, 2], turn + step), 256], [tokens, 3], [F32; 2], NORM | options);
            let spec = spec.holding("experts", Data::Integers(vec![1, 2, 0])).ranged().tag("strays");
            specs.push(spec.clone().holding("x", Data::Sprinkled(100, f64::NAN)).tag("nan_x"));
            specs.push(spec.named("eps", 0.0));
        }
    }
}

fn cases(specs: &mut Vec<Spec>) {
    routed_cases(specs);
    normed_strays(specs);
    for (turn, tokens) in [1, 2, 9, 70].into_iter().enumerate() {
        for (step, options) in [SWIGLU, DOWN | OVER].into_iter().enumerate() {
            let (format, dtype) = (nth(&["q4_k", "bf16", "q6_k"], turn + step), nth(&FLOATS, turn));
            specs.push(product(format, [16, 36, 512], [tokens, 3], [dtype; 2], NORM | options));
        }
    }
    // Each group has several rounds of rows to sum.
    specs.push(product("q4_k", [40, 601, 256], [4, 5], [F32; 2], DOWN | OVER));
    let forms = [SWIGLU, DOWN | OVER, 0, DOWN, SHARES | SWIGLU | RESIDUAL, OWN_INPUTS];
    for (turn, &(format, _)) in FORMATS.iter().enumerate() {
        let (types, form) = ([nth(&FLOATS, turn), nth(&FLOATS, turn / 2)], |step| nth(&forms, turn + step));
        specs.push(product(format, [6, 22, 768], [1, 3], types, form(0)));
        specs.push(product(format, [5, 70, 256], [37, 2], types, form(1)));
    }
    for (turn, format) in ["q4_k", "bf16", "q6_k"].into_iter().enumerate() {
        for (step, options) in forms.into_iter().enumerate() {
            let types = [nth(&[F32, BF16], turn + step); 2];
            specs.push(product(format, [16, 36, 512], [nth(&[2, 4, 9], step), 4], types, options).replayed());
            specs.push(product(format, [3, 18, 256], [nth(&[1, 50], turn + step), 2], [F32; 2], options | PRECISE));
        }
        // Groups of tokens and of rows that end part-way, from groups of one to groups of several tiles.
        specs.extend([
            product(format, [128, 32, 256], [64, 8], [BF16; 2], SWIGLU),
            product(format, [128, 16, 256], [300, 8], [BF16; 2], DOWN).holding("experts", skewed(128, 2400, 1)),
            product(format, [4, 300, 512], [90, 2], [nth(&FLOATS, turn); 2], nth(&forms, turn)).replayed(),
            product(format, [2, 136, 256], [270, 1], [F16; 2], nth(&forms, turn + 1)),
            product(format, [8, 8, 2304], [nth(&[1, 40], turn), 8], [F32; 2], DOWN),
        ]);
    }
    // Hopper's kernel for bf16 experts, with tiles that end part-way on all three sides.
    let octets = |sizes, choices, types, options| product("bf16", sizes, choices, types, options);
    specs.extend([
        octets([2, 272, 72], [170, 2], [BF16, F32], SWIGLU | NORM),
        octets([3, 264, 328], [70, 2], [BF16; 2], OWN_INPUTS).replayed(),
        octets([3, 24, 136], [45, 3], [F16, F32], DOWN | RESIDUAL),
        octets([300, 16, 64], [200, 4], [BF16; 2], 0),
        octets([3, 16, 64], [45, 2], [F32; 2], 0).holding("experts", Data::Integers(vec![1, 3, 0])).tag("strays"),
    ]);
    specs.push(product("q4_k", [2, 70, 256], [150, 1], [F32; 2], PRECISE | SWIGLU));
    for tokens in [1, 45] {
        let plain = |format, cols, options| product(format, [7, 10, cols], [tokens, 5], [F32; 2], options);
        for (turn, index) in INDICES.into_iter().enumerate() {
            for (step, (name, strays)) in stray_indices(index, 7).into_iter().enumerate() {
                let spec = plain(nth(&["q4_k", "bf16"], turn + step), 256, nth(&forms, turn + step));
                specs.push(spec.input("experts", index, &[tokens, 5], strays).tag(format!("{index}_{name}")));
            }
        }
        specs.extend([
            plain("q4_k", 256, DOWN | RESIDUAL).holding("experts", Data::Integers(vec![7])).tag("none_exists"),
            plain("q4_k", 256, SHARES).holding("experts", Data::Integers(vec![6])).tag("all_on_the_last"),
            plain("q8_0", 96, DOWN),
            plain("f16", 100, SWIGLU),
            plain("q4_k", 256, 0).holding("x", Data::Random(1e6)).tag("beyond_f16"),
            plain("q4_k", 256, 0).holding("x", Data::Sprinkled(900, f64::NAN)).ranged().tag("nan_x"),
        ]);
        for layout in LAYOUTS {
            specs.push(plain("q4_k", 256, DOWN | RESIDUAL).lay(&["x", "experts", "shares", "residual", "y"], layout));
        }
    }
    let small = |sizes, choices, options| product("q8_0", sizes, choices, [F32; 2], options);
    specs.extend([
        small([5, 1, 32], [MANY, 1], 0),
        small([MANY, 2, 32], [3, 2], SWIGLU),
        small([700, 2, 32], [900, 3], DOWN),
        small([3, 4, 32], [0, 2], 0),
        small([3, 4, 32], [2, 0], DOWN | RESIDUAL),
        small([3, 0, 32], [2, 2], 0),
        small([4, 3, 32], [2, 2], SWIGLU).refused("an_odd_number_of_rows"),
        small([4, 4, 32], [2, 2], RESIDUAL).refused("a_residual_without_shares"),
        small([4, 4, 32], [2, 2], 0).input("x", F32, &[2, 3, 32], NORMAL).refused("inputs_for_other_choices"),
        small([4, 4, 32], [2, 2], 0).output("y", F32, &[2, 2, 2]).refused("a_narrow_y"),
        small([4, 4, 32], [2, 2], SHARES).input("shares", F16, &[2, 2], NORMAL).refused("shares_in_f16"),
        small([4, 4, 32], [2, 2], 0).param("softmax_of_all", true).refused("a_softmax_without_scores"),
    ]);
}

fn random(draw: &mut Draw, _: &str) -> Spec {
    let format = if draw.one_in(3) { draw.pick(&["q4_k", "q6_k", "bf16", "mxfp4"]) } else { draw.name(FORMATS) };
    let unit = if draw.one_in(3) { Format::named(format).values } else { 256 };
    let cols = draw.size((draw.room / 16).min(4096)).next_multiple_of(unit);
    let most = (2 * draw.room / cols).max(1);
    let count = if draw.one_in(3) { draw.pick(&[8, 32, 128]).min(most) } else { draw.size(most.min(200)) };
    let k = draw.pick(&[1, 2, 2, 3, 4, 8, 8]);
    let tokens = if draw.one_in(3) { draw.between(1..=4) } else { draw.size((most / k).min(700)) };
    let routes = k <= count && draw.one_in(4);
    let mut options =
        if routes { 0 } else { draw.pick(&[0, OWN_INPUTS, SHARES, DOWN, DOWN, DOWN | RESIDUAL, DOWN | OVER]) };
    options |= draw.pick(&[0, 0, NORM]) | draw.pick(&[0, SWIGLU]) | draw.pick(&[0, 0, 0, PRECISE]);
    let rows = draw.size((2 * most / count).min(64 * most / (tokens * k)));
    let rows = rows.next_multiple_of(draw.pick(&[1, 16]).max(if options & SWIGLU == 0 { 1 } else { 2 }));
    let types = if draw.one_in(2) { [draw.float(); 2] } else { [draw.float(), draw.float()] };
    let tokens = draw.or_empty(tokens);
    let rows = if routes { rows } else { draw.or_empty(rows) };
    let spec = product(format, [count, rows, cols], [tokens, k], types, options);
    let spec = if options & NORM == 0 { spec } else { spec.param("eps", draw.eps()) };
    let spec = match draw.one_in(3) {
        _ if routes => routed(spec, count, draw.index(), draw.one_in(2)),
        true => spec.holding("experts", skewed(count, tokens * k, draw.bits())),
        false => draw.with_indices(spec, "experts", &[tokens, k], count),
    };
    let spec = quant::draw_scales(draw, spec, format);
    let spec = draw.with_special(spec, &["shares"]);
    draw.with_extreme(spec, &["x", "residual", "scores"])
}
