//! Attention, alone and as a decoder's whole step.

use gral::DType::{self, BF16, F16, F32, I32};
use gral::{Attention, Stream};

use super::rope::{PAIRINGS, axes, counting_from, draw_half, rotate, store, tables, turning};
use super::softmax::below_the_top;
use super::{Op, with};
use crate::case::Case;
use crate::element::Element;
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::{Layout, Spec, rtol};
use crate::generate::{INDICES, LAYOUTS, MANY, nth};
use crate::reference::bounded::{Bounded, DEEP, ROUNDOFF, Sum};
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;
use crate::tensor::{Tensor, count};

pub(super) const OPS: &[Op] = &[
    Op { name: "attention", run: run_attention, reference: solve_attention, cases, random, weight: 16 },
    Op { name: "append_attention", run: run_step, reference: solve_step, cases, random, weight: 10 },
];

/// The types of the queries and of the cache.
pub(super) const TYPES: [[DType; 2]; 5] = [[F32, F16], [F16, F16], [F32, F32], [BF16, BF16], [F32, BF16]];

fn attention_options<'a>(args: &mut Arguments<'a>) -> Checked<Attention<'a>> {
    let options = if args.params.optional("causal")?.unwrap_or(true) { Attention::causal() } else { Attention::full() };
    let options = with(options, args.params.optional("scale")?, Attention::scale);
    let options = with(options, args.maybe_view("length")?, Attention::lengths);
    Ok(with(options, args.maybe_view("mask")?, Attention::mask))
}

fn run_attention<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    Ok(stream.attention(
        args.view("q")?,
        (args.view("k")?, args.view("v")?),
        args.output("y")?,
        attention_options(args)?,
    )?)
}

fn run_step<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let rope = args.params.0.contains_key("half_rotary").then(|| tables(args)).transpose()?;
    let options = with(attention_options(args)?, rope, Attention::rope);
    let (new, cache) = ((args.view("new_k")?, args.view("new_v")?), (args.output("k")?, args.output("v")?));
    Ok(stream.append_attention(args.view("q")?, new, cache, args.output("y")?, options)?)
}

/// Queries, keys or values, with the errors that they bring to a product.
struct Factors {
    values: Vec<f64>,
    errors: Vec<f64>,
}

impl Factors {
    fn exact(values: Vec<f64>) -> Self {
        Self { values, errors: Vec::new() }
    }

    /// `values` stand for `meant`, which a kernel may use in their place.
    fn near(values: Vec<f64>, meant: &[Bounded]) -> Self {
        let error = |(&value, meant): (&f64, &Bounded)| match (value - meant.value).abs() {
            gap if gap.is_nan() => meant.error,
            gap => gap + meant.error,
        };
        Self { errors: values.iter().zip(meant).map(error).collect(), values }
    }

    /// Empty if all are 0, as they are for most of a cache.
    fn errors(&self, start: usize, length: usize) -> &[f64] {
        let errors = self.errors.get(start..start + length).unwrap_or_default();
        if errors.iter().all(|&error| error == 0.0) { &[] } else { errors }
    }
}

/// The product of a query and a key, which start at these places.
fn product(q: &Factors, query: usize, k: &Factors, key: usize, dim: usize) -> Bounded {
    let (a, b) = (&q.values[query..][..dim], &k.values[key..][..dim]);
    let (a_errors, b_errors) = (q.errors(query, dim), k.errors(key, dim));
    let (product, carried) = (Sum::dot(a, b).finish(DEEP), Sum::dot(a_errors, b).sway() + Sum::dot(a, b_errors).sway());
    // A query's value may be rounded to 0, and then meet an infinity.
    let product = product.loosen(carried).or_nan_if(product.value.is_infinite());
    product.open_if(!product.value.is_finite() && a_errors.iter().chain(b_errors).any(|error| error.is_infinite()))
}

/// The mean of the values that start at `entries`, weighted by the softmax of `scores`.
fn blend(scores: &[Bounded], v: &Factors, entries: &[usize], cache: &Element, out: &mut [Bounded]) {
    let weights: Vec<_> = below_the_top(scores).into_iter().map(Bounded::exp).collect();
    let (mut total, mut sums) = (Sum::default(), vec![Sum::default(); out.len()]);
    let mut unsure = vec![scores.iter().any(|score| score.or_nan); out.len()];
    for (weight, &entry) in weights.iter().zip(entries).filter(|(weight, _)| weight.value != 0.0 || weight.error > 0.0)
    {
        let weight = weight.maybe_rounded(cache);
        total.add(weight);
        let errors = v.errors(entry, out.len());
        for (i, (sum, &value)) in sums.iter_mut().zip(&v.values[entry..]).enumerate() {
            let mut term = Bounded::from(weight.value * value);
            if value.is_finite() {
                term.error = weight.error * value.abs() + (weight.value + weight.error) * errors.get(i).unwrap_or(&0.0);
            } else {
                // The weight may underflow, and then the infinity becomes NaN.
                (term.value, unsure[i]) = (value, true);
                term = term.open_if(errors.get(i).is_some_and(|error| error.is_infinite()));
            }
            sum.add(term);
        }
    }
    let total = total.finish(DEEP);
    for ((out, sum), unsure) in out.iter_mut().zip(sums).zip(unsure) {
        *out = if total.value == 0.0 { total } else { sum.finish(DEEP) / total }.or_nan_if(unsure);
    }
}

fn attend(job: &mut Job, q: &[Bounded], k: &Factors, v: &Factors) -> Solved {
    let ([batch, tokens, heads, dim], [_, capacity, kv_heads, _]) = (axes(job.shape("q")?), axes(job.shape("k")?));
    let scale = job.params.float_or("scale", (dim as f64).sqrt().recip())?;
    let causal = job.params.optional("causal")?.unwrap_or(true);
    let mask = job.inputs.get("mask").map(|mask| mask.broadcast(&[batch, heads, tokens, capacity]));
    let lengths =
        job.inputs.get("length").map_or(vec![capacity as i64; batch], |all| all.broadcast(&[batch]).integers());
    let cache = Element::of(job.input("k")?.dtype);
    let rounded: Vec<_> = q.iter().map(|value| value.maybe_rounded(cache)).collect();
    let q = Factors::near(q.iter().map(|value| value.value).collect(), &rounded);

    let mut y = vec![Bounded::from(0.0); q.values.len()];
    let mut spoiled = (usize::MAX, Vec::new());
    for (index, out) in y.chunks_mut(dim).enumerate() {
        let (sequence, token, head) = (index / heads / tokens, index / heads % tokens, index % heads);
        let length = job.checked(lengths[sequence], capacity + 1).unwrap_or(0);
        let seen = if causal { (length + token + 1).saturating_sub(tokens) } else { length };
        let (width, kv_head) = (kv_heads * dim, head / (heads / kv_heads));
        let entries: Vec<_> = (0..seen).map(|key| (sequence * capacity + key) * width + kv_head * dim).collect();
        let score = |(key, &entry): (usize, &usize)| {
            let score = product(&q, index * dim, k, entry, dim) * scale;
            let place = ((sequence * heads + head) * tokens + token) * capacity + key;
            match mask.as_ref().map_or(0.0, |mask| mask.float(place)) {
                // A kernel may skip a masked key, or add the mask to its score.
                bias @ f64::NEG_INFINITY => Bounded::from(bias).or_nan_if(score.is_open() || !score.value.is_finite()),
                bias => (score + bias).loosen(2.0 * ROUNDOFF * (score.value + bias).abs()),
            }
        };
        blend(&entries.iter().enumerate().map(score).collect::<Vec<_>>(), v, &entries, cache, out);

        // A value that is inside the length and not finite may reach a query that it is hidden from, as NaN.
        if spoiled.0 != sequence {
            spoiled = (sequence, vec![false; width]);
            let inside = v.values[sequence * capacity * width..][..length * width].iter().enumerate();
            inside.for_each(|(i, value)| spoiled.1[i % width] |= !value.is_finite());
        }
        out.iter_mut().zip(&spoiled.1[kv_head * dim..]).for_each(|(out, &spoiled)| *out = out.or_nan_if(spoiled));
    }
    job.put("y", y)
}

fn solve_attention(job: &mut Job) -> Solved {
    attend(job, &job.bounded("q")?, &Factors::exact(job.floats("k")?), &Factors::exact(job.floats("v")?))
}

fn solve_step(job: &mut Job) -> Solved {
    let (mut q, mut new_k, new_v) = (job.bounded("q")?, job.bounded("new_k")?, job.bounded("new_v")?);
    let (q_shape, new_shape @ [batch, tokens, ..]) = (axes(job.shape("q")?), axes(job.shape("new_k")?));
    let lengths = job.input("length")?.broadcast(&[batch]).integers();
    let starts: Vec<_> = lengths.iter().map(|length| length.wrapping_sub(tokens as i64)).collect();
    let positions = counting_from(&starts, tokens);
    rotate(job, &mut q, q_shape, &positions)?;
    rotate(job, &mut new_k, new_shape, &positions)?;
    let mut stored = |key, new: &[Bounded]| -> Solved<Factors> {
        let meant = store(job, key, new, new_shape, &positions)?;
        // Where the rotation leaves a key near a tie, it may be rounded the other way.
        let cache = Element::of(job.input(key)?.dtype);
        let meant: Vec<_> = meant.iter().map(|x| if x.error > 0.0 { x.maybe_rounded(cache) } else { *x }).collect();
        Ok(Factors::near(job.answer.outputs[key].floats(), &meant))
    };
    let (k, v) = (stored("k", &new_k)?, stored("v", &new_v)?);
    attend(job, &q, &k, &v)
}

/// `sizes` are tokens, heads, key heads and the head size. There is one sequence for each length.
pub fn attention([dtype, cache]: [DType; 2], sizes: [usize; 4], capacity: usize, lengths: &[i64]) -> Spec {
    let [tokens, heads, kv_heads, dim] = sizes;
    let (queries, keys) = (&[lengths.len(), tokens, heads, dim], &[lengths.len(), capacity, kv_heads, dim]);
    let longest = lengths.iter().max().copied().unwrap_or(0);
    Spec::new("attention")
        .param("scale", 1.3 / (dim as f64).sqrt())
        .input("q", dtype, queries, NORMAL)
        .input("k", cache, keys, NORMAL)
        .input("v", cache, keys, NORMAL)
        .input("length", I32, &[lengths.len()], Data::Integers(lengths.to_vec()))
        .output("y", dtype, queries)
        .tag_shape(format!("{longest}_of_{cache}"), keys)
        .spread(3.0 * rtol(cache), 0.1)
        .work(&[2, lengths.len(), tokens, heads, capacity, dim])
        .adjust(shape_the_cache)
}

/// Makes an attention append its tokens first, turning them if `half` is not 0.
fn appending(mut spec: Spec, half: usize, pairing: &str) -> Spec {
    let (q, k) = (spec.operand("q"), spec.operand("k"));
    let new = &[q.shape[0], q.shape[1], k.shape[2], k.shape[3]];
    spec.call.op = "append_attention".into();
    let spec = spec.input("new_k", q.dtype, new, NORMAL).input("new_v", q.dtype, new, NORMAL);
    let spec = spec.output("k", k.dtype, &k.shape).output("v", k.dtype, &k.shape);
    if half == 0 { spec } else { turning(spec, k.shape[1], half, pairing) }
}

/// Puts NaN wherever the cache is not in use, and makes the newest key weigh much, so that dropping it shows.
fn shape_the_cache(case: &mut Case) {
    let Some(lengths) = case.inputs.get("length").map(Tensor::integers) else { return };
    let q = case.inputs["q"].clone();
    let (&[_, tokens, heads, dim], &[_, capacity, kv_heads, _]) = (&q.shape[..], &case.inputs["k"].shape[..]) else {
        return;
    };
    let appended = if case.inputs.contains_key("new_k") { tokens as i64 } else { 0 };
    for key in ["k", "v"] {
        let cache = &case.inputs[key];
        let values = (0..cache.len()).map(|i| {
            let (token, head) = (i / dim / kv_heads, i / dim % kv_heads);
            let sequence = token / capacity;
            match lengths[sequence % lengths.len()].saturating_sub(appended + (token % capacity) as i64) {
                ..=0 => f64::NAN,
                1 if key == "k" && tokens > 0 => {
                    let query = ((sequence + 1) * tokens - 1) * heads + head * heads / kv_heads;
                    q.float(query * dim + i % dim) * 3.0 / (dim as f64).sqrt()
                }
                _ => cache.float(i),
            }
        });
        case.inputs.insert(key.into(), Tensor::from_floats(cache.dtype, &cache.shape, values));
    }
}

fn cases(specs: &mut Vec<Spec>) {
    decoding(specs);
    unequal_lengths(specs);
    prompts(specs);
    masks(specs);
    oddities(specs);
}

/// Long sequences whose keys are split among different numbers of groups, which must not share partial results.
fn unequal_lengths(specs: &mut Vec<Spec>) {
    let batches: [&[i64]; 5] =
        [&[700, 330, 520], &[40, 2100], &[1300, 1, 260, 1025], &[257, 513, 129, 900], &[3000, 600]];
    for (turn, lengths) in batches.into_iter().enumerate() {
        let (heads, dim, capacity) = (nth(&[4, 1, 9], turn), nth(&[64, 32], turn), lengths.iter().max().unwrap() + 5);
        let plain = attention(nth(&TYPES, turn), [1, heads, 1 + turn % 3 / 2 * 2, dim], capacity as usize, lengths);
        let plain = plain.tag("unequal").replayed();
        specs.extend([plain.clone(), appending(plain, dim / 2, nth(&PAIRINGS, turn))]);
    }
    // The tokens of one sequence see different numbers of keys too.
    for (turn, (tokens, length)) in [(4, 512), (3, 257), (8, 1027), (16, 770)].into_iter().enumerate() {
        let plain = attention(nth(&TYPES, turn + 3), [tokens, 4, 1, 32], length as usize, &[length, length / 2 + 1]);
        specs.push(if turn % 2 == 0 { plain } else { appending(plain, 16, "half") }.tag("unequal"));
    }
}

/// One token a sequence, or a few.
fn decoding(specs: &mut Vec<Spec>) {
    for (turn, dim) in [32, 40, 64, 80, 96, 128, 256].into_iter().enumerate() {
        for (step, types) in TYPES.into_iter().enumerate() {
            let plain = attention(types, [1, 2 * (1 + (turn + step) % 4), 2, dim], 40, &[37, 1]);
            specs.extend([
                plain.clone(),
                appending(plain, nth(&[dim / 2, dim / 2, dim / 4], step), nth(&PAIRINGS, turn + step)),
            ]);
        }
    }
    for group in 1..=8 {
        for dim in [64, 128] {
            let plain = attention([F32, F16], [1, group, 1, dim], 140, &[131]);
            specs.extend([plain.clone(), appending(plain, dim / 2, nth(&PAIRINGS, group)).replayed()]);
        }
    }
    for (turn, length) in
        [2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 511, 513].into_iter().enumerate()
    {
        let plain = attention(nth(&TYPES[..3], turn), [1, 3, 1, 64], length + turn % 2 * 9, &[length as i64]);
        specs.extend([plain.clone(), appending(plain, nth(&[32, 0], turn / 2), "half")]);
    }
    let long = [(1100, 1025, 128), (2100, 2049, 64), (4200, 4133, 32), (4096, 3, 64), (3000, 700, 64)];
    for (turn, (capacity, length, dim)) in long.into_iter().enumerate() {
        let plain = attention(nth(&TYPES, turn), [1, 4, 1, dim], capacity, &[length]).replayed();
        specs.extend([plain.clone(), appending(plain, dim / 2, nth(&PAIRINGS, turn))]);
    }
    for (turn, tokens) in [2, 3, 4, 5, 8, 9, 16].into_iter().enumerate() {
        let plain = attention(nth(&TYPES, turn), [tokens, 4, 2, nth(&[64, 32, 128], turn)], 75, &[70, tokens as i64]);
        specs.extend([plain.clone(), appending(plain, 16, nth(&PAIRINGS, turn))]);
    }
    specs.push(appending(attention([F32, F16], [1, 32, 8, 128], 290, &[280]), 64, "adjacent").replayed());
    specs.push(appending(attention([F32, F16], [1, 9, 3, 64], 64, &[1, 64, 20]), 32, "half").replayed());
}

/// Many tokens a sequence.
fn prompts(specs: &mut Vec<Spec>) {
    for (turn, (tokens, earlier)) in
        [(17, 0), (31, 40), (32, 0), (33, 7), (63, 1), (64, 64), (65, 0), (130, 21)].into_iter().enumerate()
    {
        for (step, dim) in [64, nth(&[128, 32, 80, 256], turn)].into_iter().enumerate() {
            let length = tokens + earlier;
            let plain =
                attention(nth(&TYPES, turn + 2 * step), [tokens, 2, 1 + step, dim], length + 3, &[length as i64]);
            specs.push(if turn % 2 == step { plain } else { appending(plain, dim / 2, nth(&PAIRINGS, turn)) });
        }
    }
    for types in TYPES {
        specs.push(attention(types, [40, 4, 1, 128], 90, &[83, 40]).replayed());
    }
    specs.push(appending(attention([F32, F16], [260, 2, 1, 64], 300, &[290]), 32, "half").replayed());
    specs.push(attention([F16, F16], [20, 2, 1, 64], 1500, &[1433]));
}

fn masks(specs: &mut Vec<Spec>) {
    for (turn, (tokens, keys, dim)) in
        [(1, 50, 64), (5, 33, 32), (19, 19, 32), (40, 70, 64), (3, 300, 128)].into_iter().enumerate()
    {
        let shapes = [vec![2, 1, 1, keys], vec![tokens, keys], vec![2, 2, tokens, keys], vec![1, 2, 1, keys]];
        let types = nth(&TYPES, turn + 1);
        let plain = attention(types, [tokens, 2, 1 + turn % 2, dim], keys, &[keys as i64, keys as i64 - 7]);
        specs.push(plain.clone().named("causal", false));
        specs.push(plain.clone().without("length").tag("whole_cache"));
        specs.push(plain.clone().without("length").named("causal", false).tag("whole_cache"));
        for (step, shape) in shapes.iter().enumerate() {
            let dtype = nth(&[types[0], F32, F16], step);
            let masked = plain.clone().input("mask", dtype, shape, Data::Sprinkled(3, f64::NEG_INFINITY));
            let masked = masked
                .tag_shape(format!("mask_{dtype}"), shape)
                .lay(&["mask"], nth(&[Layout::Dense, Layout::Reversed], step));
            specs.push(if step == turn % 4 { masked } else { masked.without("length").named("causal", false) });
        }
        let blind = plain.input("mask", F32, &[2, 1, 1, 1], Data::Floats(vec![0.0, f64::NEG_INFINITY]));
        specs.push(blind.tag("one_sequence_masked_out"));
    }
}

fn oddities(specs: &mut Vec<Spec>) {
    for tokens in [1, 20] {
        let plain = |lengths: &[i64]| attention([F32, F16], [tokens, 4, 2, 64], 30, lengths);
        for layout in LAYOUTS {
            specs.extend([plain(&[25, 20]).lay_all(layout), appending(plain(&[25, 20]), 32, "half").lay_all(layout)]);
        }
        specs.push(plain(&[0, 7]).tag("blind_queries"));
        specs.push(plain(&[25]).named("scale", -0.2));
        for index in INDICES {
            for (name, stray) in [("past_the_end", 31), ("negative", -1), ("wraps_in_32_bits", (1 << 32) + 25)] {
                let spec =
                    plain(&[25, 25]).input("length", index, &[2], Data::Integers(vec![stray, 25])).tag(index).tag(name);
                specs.extend((tokens == 1).then(|| appending(spec.clone(), 0, "half")));
                specs.push(spec);
            }
        }
    }
    for (turn, dim) in [1, 7, 16, 24, 160, 320, 512].into_iter().enumerate() {
        specs.push(attention(nth(&TYPES, turn), [nth(&[1, 6], turn), 2, 1, dim], 20, &[18]));
    }
    specs.extend([
        attention([F16, F16], [1, 24, 2, 64], 20, &[18]),
        attention([F32, F16], [5, 2, 1, 264], 140, &[133]),
        attention([F32, F32], [1, 1, 1, 2], 2, &vec![2; MANY]),
        attention([F32, F32], [MANY, 1, 1, 2], 3, &[3]).named("causal", false),
        attention([F32, F32], [0, 2, 1, 32], 4, &[4]),
        attention([F32, F32], [2, 2, 1, 32], 0, &[0]),
        attention([F32, F32], [1, 3, 2, 32], 4, &[4]).refused("uneven_groups"),
        attention([F16, F32], [1, 2, 2, 32], 4, &[4]).refused("a_wider_cache"),
    ]);
}

fn random(draw: &mut Draw, op: &str) -> Spec {
    let dim = if draw.one_in(5) { draw.size(320) } else { draw.pick(&[32, 40, 64, 64, 80, 96, 128, 128, 256]) };
    let (dim, appends) = (dim.min(draw.room / 4), op == "append_attention");
    let entries = 4 * draw.room / dim;
    let batch = if draw.one_in(8) { draw.size(entries.min(70)) } else { draw.between(1..=4) };
    let capacity = draw.size((entries / batch).min(9000)).max(draw.size((entries / batch).min(9000)));
    let kv_heads = draw.size((entries / batch / capacity).min(8));
    // How many queries may share a key head, so that the reference stays quick.
    let queries = (32 * draw.room / (batch * capacity.max(16) * kv_heads * dim)).max(1);
    let tokens = match draw.between(0..=4) {
        0 | 1 => 1,
        2 => draw.between(2..=17),
        _ => draw.size(queries.min(700)),
    };
    let tokens = if appends || !draw.one_in(8) { tokens.min(capacity) } else { tokens };
    let (tokens, group) = (draw.or_empty(tokens), draw.pick(&[1, 1, 2, 3, 4, 4, 7, 8, 16]).min(queries / tokens + 1));

    let least = if appends { tokens } else { 0 };
    let mut length = |_| match draw.between(0..=5) {
        0 => capacity,
        1 => draw.size(capacity).max(least),
        _ => draw.between(least..=capacity),
    } as i64;
    let (mut lengths, index): (Vec<_>, _) = ((0..batch).map(&mut length).collect(), draw.index());
    if draw.wild && draw.one_in(6) {
        lengths[draw.between(0..=batch - 1)] = draw.stray(index, capacity + 1);
    }
    let mut spec = attention(draw.pick(&TYPES), [tokens, kv_heads * group, kv_heads, dim], capacity, &lengths);
    spec = spec.input("length", index, &[if draw.one_in(16) { 1 } else { batch }], Data::Integers(lengths));
    if draw.one_in(4) {
        spec = spec.param("scale", draw.factor() / (dim as f64).sqrt());
    } else if draw.one_in(3) {
        spec.call.params.0.remove("scale");
    }
    spec = if appends {
        let half = if dim < 2 || draw.one_in(3) { 0 } else { draw_half(draw, dim) };
        appending(spec, half, draw.pick(&PAIRINGS))
    } else {
        draw_visibility(draw, spec, [batch, kv_heads * group, tokens, capacity])
    };
    // Special values in all at once would leave little to compare.
    let unusual = draw.pick(&["q", "k", "v", "v", "new_k", "new_v"]);
    draw.with_extreme(spec, &[unusual])
}

/// Draws which keys each query sees.
fn draw_visibility(draw: &mut Draw, mut spec: Spec, scores: [usize; 4]) -> Spec {
    spec = if draw.one_in(3) { spec.named("causal", false) } else { spec };
    spec = if draw.one_in(5) { spec.without("length") } else { spec };
    if !draw.one_in(4) {
        return spec;
    }
    let mut shape = draw.broadcast(&scores);
    if count(&shape) > 4 * draw.room {
        shape = scores[2..].to_vec();
    }
    let hidden = draw.pick(&[f64::NEG_INFINITY, f64::NEG_INFINITY, -1e4]);
    let data = Data::Sprinkled(draw.between(2..=4), hidden);
    let data = if draw.one_in(4) { Data::ConstantRows(data.into()) } else { data };
    spec.input("mask", draw.float(), &shape, data).tag("mask")
}
