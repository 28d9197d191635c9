//! Rotary embeddings, and appending to a cache. Tensors of tokens are `[batch, tokens, heads, dim]`.

use gral::DType::{self, BF16, F8E4M3, F16, F32, I32, I64};
use gral::{Operand, Pairing, Rope, Stream, View};

use super::attention::TYPES;
use super::norm::rms_normalize;
use super::{Op, with};
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::{Spec, rtol};
use crate::generate::{FLOATS, INDICES, LAYOUTS, MANY, nth, stray_indices};
use crate::reference::bounded::Bounded;
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;

pub(super) const OPS: &[Op] = &[
    Op { name: "rope", run: run_rope, reference: solve_rope, cases: rotations, random: draw_rope, weight: 3 },
    Op { name: "qk_norm_rope", run: run_rope, reference: solve_rope, cases: rotations, random: draw_rope, weight: 2 },
    Op { name: "append", run: run_append, reference: solve_append, cases: appends, random: draw_append, weight: 2 },
];

pub(super) const PAIRINGS: [&str; 2] = ["half", "adjacent"];

pub(super) fn tables<'a>(args: &mut Arguments<'a>) -> Checked<Rope<'a>> {
    let params = args.params;
    let mut table = |key| -> Checked<View<'a>> {
        let table = args.view(key)?;
        let table = if table.shape().len() == 1 { table.unsqueeze(0)? } else { table };
        Ok(params.optional("half_rotary")?.map_or(Ok(table), |half| table.narrow(1, 0, half))?)
    };
    let options = Rope::new(table("cos")?, table("sin")?);
    if !params.0.contains_key("pairing") {
        return Ok(options);
    }
    Ok(options.pairing(params.choose("pairing", &[("half", Pairing::Half), ("adjacent", Pairing::Adjacent)])?))
}

fn run_rope<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let mut options = with(tables(args)?, args.maybe_view("position")?, Rope::positions);
    if let Some(weight_q) = args.maybe_view("weight_q")? {
        options =
            options.qk_norm(weight_q, args.view("weight_k")?, args.params.get("q_heads")?, args.params.get("eps")?);
    }
    let (x, y) = (args.operand("x")?, args.output("y")?);
    // In a case, two axes are one token's heads, and three are sequences with one head.
    let missing = match y.shape().len() {
        2 => 0,
        3 => 2,
        _ => return Ok(stream.rope(x, y, options)?),
    };
    let x = if let Operand::View(x) = x { x.unsqueeze(missing)?.into() } else { x };
    Ok(stream.rope(x, y.unsqueeze(missing)?, options)?)
}

fn run_append<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let row = args.view("row")?;
    let row = if row.shape().len() == 1 { row.unsqueeze(0)? } else { row };
    Ok(stream.append(row, args.view("position")?, args.output("cache")?)?)
}

/// The four axes of a tensor of tokens. One of rank 3 has one head; those of rank 2 and 1 are one token.
fn axes(shape: &[usize]) -> [usize; 4] {
    match *shape {
        [batch, tokens, heads, dim] => [batch, tokens, heads, dim],
        [batch, tokens, dim] => [batch, tokens, 1, dim],
        [heads, dim] => [1, 1, heads, dim],
        _ => [1, 1, 1, shape[0]],
    }
}

/// Each token's position: its entry of `position`, or else its place in its sequence.
fn positions(job: &Job, batch: usize, tokens: usize) -> Vec<i64> {
    match job.inputs.get("position") {
        Some(each) => each.broadcast(&[batch, tokens]).integers(),
        None => (0..batch).flat_map(|_| 0..tokens as i64).collect(),
    }
}

/// Turns each head of `x` by its token's position, if there are tables.
pub(super) fn rotate(job: &mut Job, x: &mut [Bounded], [_, _, heads, dim]: [usize; 4], positions: &[i64]) -> Solved {
    let (Ok(cos), Ok(sin)) = (job.input("cos"), job.input("sin")) else { return Ok(()) };
    let width = cos.shape[cos.shape.len() - 1];
    let half = job.params.optional("half_rotary")?.unwrap_or(width);
    let adjacent = job.params.optional::<String>("pairing")?.is_some_and(|pairing| pairing == "adjacent");
    for (index, head) in x.chunks_mut(dim).enumerate() {
        let row = job.checked(positions[index / heads], cos.len() / width);
        for pair in 0..half {
            let (cos, sin) =
                row.map_or((0.0, 0.0), |row| (cos.float(row * width + pair), sin.float(row * width + pair)));
            let (a, b) = if adjacent { (2 * pair, 2 * pair + 1) } else { (pair, pair + half) };
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[b] * cos + head[a] * sin);
        }
    }
    Ok(())
}

fn solve_rope(job: &mut Job) -> Solved {
    let (mut y, shape @ [batch, tokens, heads, dim]) = (job.bounded("x")?, axes(job.shape("x")?));
    if let (Some(weight_q), Some(weight_k)) = (job.optional("weight_q"), job.optional("weight_k")) {
        let (q_heads, eps) = (job.params.get("q_heads")?, job.params.float("eps")?);
        for (index, head) in y.chunks_mut(dim).enumerate() {
            rms_normalize(head, if index % heads < q_heads { &weight_q } else { &weight_k }, eps);
        }
    }
    rotate(job, &mut y, shape, &positions(job, batch, tokens))?;
    job.put("y", y)
}

fn solve_append(job: &mut Job) -> Solved {
    let (cache, [batch, tokens, heads, dim]) = (job.shape("cache")?, axes(job.shape("row")?));
    let (capacity, width) = (cache[if cache.len() == 2 { 0 } else { 1 }], heads * dim);
    let (mut values, positions) = (job.floats("cache")?, positions(job, batch, tokens));
    for (index, token) in job.floats("row")?.chunks(width).enumerate() {
        if let Some(position) = job.checked(positions[index], capacity) {
            values[(index / tokens * capacity + position) * width..][..width].copy_from_slice(token);
        }
    }
    job.put("cache", values)
}

/// Adds tables of `rows` positions. They hold no true angles, which no kernel may rely on.
pub(super) fn turning(spec: Spec, rows: usize, half: usize, pairing: &str) -> Spec {
    let spec = spec.named("half_rotary", half).named("pairing", pairing);
    spec.input("cos", F32, &[rows, half], Data::Between(-1.0, 1.0)).input(
        "sin",
        F32,
        &[rows, half],
        Data::Between(-1.0, 1.0),
    )
}

pub fn rope(dtype: DType, shape: &[usize], rows: usize, half: usize, pairing: &str) -> Spec {
    let spec = Spec::new("rope").input("x", dtype, shape, NORMAL).output("y", dtype, shape);
    turning(spec, rows, half, pairing).spread(1e-6, 1.0)
}

fn with_norm(mut spec: Spec, q_heads: usize) -> Spec {
    let x = spec.operand("x");
    spec.call.op = "qk_norm_rope".into();
    let spec = spec.input("weight_q", x.dtype, &x.shape[3..], NORMAL).input("weight_k", x.dtype, &x.shape[3..], NORMAL);
    spec.named("q_heads", q_heads).param("eps", 0.01).spread(rtol(x.dtype), 1.0)
}

pub fn append([dtype, cache]: [DType; 2], [batch, tokens, heads, dim]: [usize; 4], capacity: usize) -> Spec {
    let spec =
        Spec::new("append").input("row", dtype, &[batch, tokens, heads, dim], NORMAL).tag(format!("into_{cache}"));
    spec.updated("cache", cache, &[batch, capacity, heads, dim], NORMAL).exact()
}

/// Gives the tokens positions below `limit`: by turns each its own, or the same in every sequence.
fn positioned(spec: Spec, [batch, tokens, ..]: [usize; 4], limit: usize, turn: usize) -> Spec {
    let (index, shape) = (nth(&INDICES, turn / 4), &[batch, tokens]);
    match turn % 4 {
        3 if spec.call.op == "rope" => spec,
        1 => spec.input("position", index, &shape[1..], Data::Below(limit)).tag(format!("shared_{index}")),
        _ => spec.input("position", index, shape, Data::Below(limit)).tag(format!("each_{index}")),
    }
}

fn rotations(specs: &mut Vec<Spec>) {
    let heads = [
        (2, 1),
        (6, 3),
        (7, 2),
        (16, 8),
        (32, 16),
        (64, 32),
        (80, 16),
        (96, 24),
        (128, 64),
        (130, 65),
        (256, 128),
        (1040, 520),
    ];
    for (turn, (dim, half)) in heads.into_iter().enumerate() {
        let shape = [2, 3, if dim > 200 { 2 } else { 5 }, dim];
        for (step, dtype) in FLOATS.into_iter().enumerate() {
            for (side, pairing) in PAIRINGS.into_iter().enumerate() {
                let spec = positioned(rope(dtype, &shape, 9, half, pairing), shape, 9, turn + step + 4 * side);
                specs.push(if (turn + side) % 2 == 0 { spec } else { spec.in_place("y", "x") });
            }
            let spec = positioned(rope(dtype, &shape, 9, half, nth(&PAIRINGS, turn + step)), shape, 9, turn + step);
            specs.push(with_norm(if step == turn % 3 { spec.in_place("y", "x") } else { spec }, shape[2] - step));
        }
    }
    let shape = [2, 3, 4, 32];
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        let spec = positioned(rope(nth(&FLOATS, turn), &shape, 9, 16, nth(&PAIRINGS, turn / 2)), shape, 9, turn);
        specs.push(spec.clone().lay(&[nth(&["x", "sin", "y"], turn)], layout));
        specs.extend([spec.clone().lay_all(layout).replayed(), with_norm(spec, 3).lay_all(layout)]);
    }
    for index in INDICES {
        for (name, positions) in stray_indices(index, 9) {
            specs.push(
                rope(F32, &shape, 9, 16, "half").input("position", index, &[2, 3], positions).tag(index).tag(name),
            );
        }
    }
    specs.extend([
        rope(F16, &[1, MANY, 1, 2], MANY, 1, "half"),
        rope(F32, &[MANY, 1, 1, 2], 1, 1, "adjacent"),
        rope(F32, &[4, 70, 128], 70, 64, "half"),
        rope(F32, &[2, 0, 4, 8], 3, 4, "half"),
        rope(F32, &shape, 9, 16, "half").input("position", I32, &[2, 1], Data::Below(9)).tag("one_position_a_sequence"),
        rope(F32, &[1, 2, 1, 8], 2, 5, "half").refused("more_pairs_than_values"),
    ]);
}

fn appends(specs: &mut Vec<Spec>) {
    let shapes = [[1, 1, 1, 1], [2, 1, 2, 64], [3, 5, 2, 7], [2, 9, 3, 128], [1, 4, 1, 1030]];
    for (turn, shape) in shapes.into_iter().enumerate() {
        for (step, types) in TYPES.into_iter().chain([[F16, F32], [BF16, F16]]).enumerate() {
            specs.push(positioned(append(types, shape, 11), shape, 11, turn + step));
        }
        let into_fp8 = append([nth(&FLOATS, turn), F8E4M3], shape, 11).holding("row", Data::Random(200.0));
        specs.push(positioned(into_fp8, shape, 11, turn));
    }
    let shape = [2, 3, 2, 16];
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        specs.push(positioned(append(nth(&TYPES, turn), shape, 6), shape, 6, turn).lay_all(layout).replayed());
    }
    for index in INDICES {
        for (name, positions) in stray_indices(index, 6) {
            specs.push(append([F32, F16], shape, 6).input("position", index, &[2, 3], positions).tag(index).tag(name));
        }
    }
    specs.extend([
        append([F32, F16], [1, 300, 1, 8], 4)
            .input("position", I32, &[1, 300], Data::Below(4))
            .tag("the_later_token_wins"),
        append([F16, F16], [1, MANY, 1, 1], MANY + 1).input(
            "position",
            I32,
            &[MANY],
            Data::Integers((1..=MANY as i64).collect()),
        ),
        append([F16, F16], [MANY, 1, 1, 1], 2).input("position", I64, &[MANY, 1], Data::Below(2)),
        positioned(append([F32, F32], [2, 0, 1, 4], 3), [2, 0, 1, 4], 3, 0),
    ]);
}

/// A number of pairs to turn, in a head of at least two values.
pub(super) fn draw_half(draw: &mut Draw, dim: usize) -> usize {
    if draw.one_in(3) { draw.size(dim / 2) } else { dim / 2 }
}

fn draw_positions(draw: &mut Draw, spec: Spec, [batch, tokens, ..]: [usize; 4], limit: usize) -> Spec {
    let shape = draw.broadcast(&[batch, tokens]);
    draw.with_indices(spec, "position", &shape, limit)
}

fn draw_tokens(draw: &mut Draw) -> [usize; 4] {
    let dim = if draw.one_in(2) { draw.pick(&[32, 64, 80, 128, 256]) } else { draw.size(draw.room.min(1100)).max(2) };
    let [batch, heads, tokens] = draw.sizes(draw.room / dim);
    [batch, draw.or_empty(tokens), heads, dim]
}

fn draw_rope(draw: &mut Draw, op: &str) -> Spec {
    let shape @ [_, tokens, heads, dim] = draw_tokens(draw);
    let (half, positioned) = (draw_half(draw, dim), !draw.one_in(3));
    let rows = if positioned { draw.size(draw.room / dim) } else { tokens + draw.between(0..=2) };
    let mut spec = rope(draw.float(), &shape, rows, half, draw.pick(&PAIRINGS));
    if positioned {
        spec = draw_positions(draw, spec, shape, rows);
    }
    if op == "qk_norm_rope" {
        spec = with_norm(spec, draw.between(0..=heads)).param("eps", draw.eps());
    }
    let spec = draw.with_extreme(spec, &["x"]);
    draw.maybe_in_place(spec, "y", &["x"])
}

fn draw_append(draw: &mut Draw, _: &str) -> Spec {
    let shape @ [batch, _, heads, dim] = draw_tokens(draw);
    let capacity = draw.size(2 * draw.room / (batch * heads * dim));
    let spec = append([draw.float(), if draw.one_in(5) { F8E4M3 } else { draw.float() }], shape, capacity);
    let spec = draw_positions(draw, spec, shape, capacity);
    draw.with_any(spec, &["row"])
}
