//! Attention, both as tract's own op and as the two products around a softmax that exporters write.

use gral::expr::Operator;
use gral::{Attention, DType};
use tract_core::internal::*;
use tract_transformers::ops::sdpa::Sdpa;

use super::product::{Index, Product, alloc_for};
use super::{Call, Rule, Site};
use crate::plan::{Formula, Kind, Plan, Step, Strided, Term};

/// The widest head that is taken for one. Wider products are better left to a library.
const MAX_HEAD: usize = 256;
/// The most steps between a product and its softmax, or before a product, that are looked through.
const MAX_DEPTH: usize = 8;
/// Adding a number below this to a score gives that number, so a mask may add it or put it in the score's place.
const HIDDEN: f32 = -1e30;

/// scale · q · kᵀ under masks. q and k are `[batch, heads, tokens, dim]`.
struct Scores {
    q: Strided,
    k: Strided,
    scale: f32,
    masks: Vec<Mask>,
}

/// Its tensor is `[batch, heads, tokens, keys]`.
enum Mask {
    Add(Strided),
    /// The score is operand `kept` of a select, 1 or 2, and `fill` is the other.
    Select {
        condition: Strided,
        kept: usize,
        fill: f32,
    },
}

pub(super) fn rule(site: &Site<'_>) -> Option<Rule> {
    let op = site.node.op_as::<Sdpa>()?;
    let ([q, k, v], rest) = site.inputs.split_first_chunk()?;
    let has_one_type = [q, k, v].iter().all(|x| x.datum_type == site.output_type());
    let takes_mask = rest.first().is_none_or(|mask| mask.datum_type.is_float() || mask.datum_type == DatumType::Bool);
    if !site.output_type().is_float() || !has_one_type || !takes_mask {
        return None;
    }
    let (causal, scale) = (op.is_causal, op.scale.as_ref().map(Tensor::cast_to_scalar::<f32>).transpose().ok()?);
    Some(Rule::new(move |plan, call| {
        let with_heads = |x: &Strided| if x.rank() == 3 { x.unsqueeze(1) } else { x.clone() };
        let x: Vec<_> = call.x.iter().map(with_heads).collect();
        let (&[batch, heads, tokens, dim], width) = (&x[0].shape[..], x[2].shape[3]) else { bail!("it needs 4 axes") };
        let y = plan.alloc_in(call.dtype, &[batch, heads, tokens, width], &[0, 2, 1, 3]);
        let scale = scale.unwrap_or_else(|| (dim as f32).sqrt().recip());
        attend(plan, [&x[0], &x[1], &x[2], &y], &x[3..], scale, causal);
        plan.reshape(&y, &call.shape)
    }))
}

/// The tensors are `[batch, heads, tokens, dim]`. `rest` may have a mask, and after it each head's sink.
fn attend(plan: &mut Plan, tensors: [&Strided; 4], rest: &[Strided], scale: f32, causal: bool) {
    let [q, k, v, y] = tensors.map(|x| x.move_axis(1, 2));
    let inputs: Vec<_> = [&q, &k, &v].into_iter().chain(rest).collect();
    plan.push(Step::new(Kind::Attention, &inputs, &y, move |stream, o| {
        let options = if causal { Attention::causal() } else { Attention::full() }.scale(scale);
        let options = o.x.get(3).copied().into_iter().fold(options, Attention::mask);
        stream.attention(o.x[0], (o.x[1], o.x[2]), o.y, o.x.get(4).copied().into_iter().fold(options, Attention::sinks))
    }));
}

/// Lowers a product as an attention, if one factor is the softmax of another product. The steps that made the scores
/// are dropped later, unless something else reads them.
pub(super) fn recognize(plan: &mut Plan, product: &Product, call: &Call<'_>) -> Option<Strided> {
    (0..2).find_map(|weights| {
        let values = 1 - weights;
        let unit = Index { len: 1, strides: [0, 0], output: None };
        let only = |indices: &[Index]| (indices.len() <= 1).then(|| indices.first().copied().unwrap_or(unit));
        let (tokens, dim) = (only(&product.sides[weights])?, only(&product.sides[values])?);
        let &[keys] = &product.summed[..] else { return None };
        let [batch, heads] = match product.batch[..] {
            [] => [unit, unit],
            [heads] if heads.strides[values] < keys.strides[values] => [unit, heads],
            [batch] => [batch, unit],
            [first, second] if first.strides[values] < second.strides[values] => [second, first],
            [first, second] => [first, second],
            _ => return None,
        };
        let scores = trace(plan, &before_softmax(plan, product.view(weights, [&batch, &heads, &tokens, &keys]))?, 0)?;
        let v = product.view(values, [&batch, &heads, &keys, &dim]);
        let has_one_type = [&scores.q, &scores.k, &v].iter().all(|x| x.dtype == call.dtype);
        if !has_one_type || dim.len.max(scores.q.shape[3]) > MAX_HEAD || keys.len == 0 || scores.q.len() == 0 {
            return None;
        }

        let mask = merge_masks(plan, &scores.masks, &[batch.len, heads.len, tokens.len, keys.len]);
        let y = alloc_for(plan, call.output(), &[&batch, &tokens, &heads, &dim]);
        let by_heads =
            y.with_axes([batch, heads, tokens, dim].map(|index| index.output.map_or((1, 0), |at| y.axis(at))));
        attend(plan, [&scores.q, &scores.k, &v, &by_heads], mask.as_slice(), scores.scale, false);
        Some(y)
    })
}

/// The one operator that wrote `x`, with its operands as they lie behind `x`.
fn operator_behind(plan: &Plan, x: &Strided) -> Option<(Operator, Vec<Term>)> {
    let step = plan.writer(x)?;
    let (operator, operands) = step.formula()?.as_single()?;
    let behind = |term: &Term| match term {
        Term::Read(operand) => x.behind(&step.y, operand).map(Term::Read),
        number => Some(number.clone()),
    };
    Some((operator, operands.into_iter().map(behind).collect::<Option<_>>()?))
}

/// The floats that `x` is a copy or a cast of.
fn original(plan: &Plan, x: Strided) -> Strided {
    let source = |x: &Strided| {
        let step = plan.writer(x)?;
        x.behind(&step.y, step.formula()?.as_copy().filter(|source| source.dtype.is_float())?)
    };
    std::iter::successors(Some(x.clone()), source).last().unwrap_or(x)
}

/// The tensor and the number that `x` is the product of.
fn unscaled(plan: &Plan, x: &Strided) -> Option<(Strided, f32)> {
    let (Operator::Mul, operands) = operator_behind(plan, x)? else { return None };
    (0..2).find_map(|side| Some((operands[side].as_read()?.clone(), operands[1 - side].as_float()?)))
}

/// The input of the softmax along the last axis that gave `weights`.
fn before_softmax(plan: &Plan, weights: Strided) -> Option<Strided> {
    let mut weights = original(plan, weights);
    // PyTorch's exporter puts zeros for the NaN of a query that sees no key, which gral's attention does by itself.
    if let Some((Operator::Select, operands)) = operator_behind(plan, &weights) {
        let [Term::Read(condition), Term::Float(0), Term::Read(kept)] = &operands[..] else { return None };
        (operator_behind(plan, condition)? == (Operator::IsNan, vec![operands[2].clone()])).then_some(())?;
        weights = original(plan, kept.clone());
    }
    let step = plan.writer(&weights)?;
    let Kind::Softmax { axis } = step.kind else { return None };
    // A tensor whose addresses are the places along the softmax's axis.
    let places = step.y.with_axes(step.y.shape.iter().enumerate().map(|(at, &len)| (len, usize::from(at == axis))));
    let is_along_keys =
        weights.behind(&step.y, &places)?.strides == [0, 0, 0, 1] && weights.shape[3] == step.y.shape[axis];
    weights.behind(&step.y, &step.inputs[0]).filter(|_| is_along_keys)
}

fn trace(plan: &Plan, x: &Strided, depth: usize) -> Option<Scores> {
    let x = original(plan, x.clone());
    let step = plan.writer(&x).filter(|_| depth < MAX_DEPTH)?;
    if matches!(step.kind, Kind::Gemm) {
        let batch = step.y.rank() - 2;
        // A factor as `[batch, heads, tokens, keys]` along its own side of the product, with the summed axis apart.
        let factor = |factor: &Strided, own: usize| {
            let side =
                |at: usize| (step.y.shape[at], if at < batch || at == batch + own { factor.strides[at] } else { 0 });
            Some((x.behind(&step.y, &factor.with_axes((0..batch + 2).map(side)))?, factor.axis(batch + 1 - own)))
        };
        let mut factors = [factor(&step.inputs[0], 0)?, factor(&step.inputs[1], 1)?];
        factors.sort_by_key(|(factor, _)| factor.strides[3]);
        let [(q, q_dim), (k, k_dim)] = factors;
        if q.strides[3] != 0 || k.strides[2] != 0 || step.folded.bias.is_some() {
            return None;
        }
        let plain = |x: Strided| unscaled(plan, &x).unwrap_or((x, 1.0));
        let ((q, q_scale), (k, k_scale)) =
            (plain(q.replace_axis(3, [q_dim])), plain(k.select(2, 0).replace_axis(2, [k.axis(3), k_dim])));
        return Some(Scores { q, k, scale: q_scale * k_scale, masks: vec![] });
    }

    if let Some((inner, factor)) = unscaled(plan, &x) {
        let scores = trace(plan, &inner, depth + 1).filter(|scores| scores.masks.is_empty())?;
        return Some(Scores { scale: scores.scale * factor, ..scores });
    }
    let (operator, operands) = operator_behind(plan, &x)?;
    (0..operands.len()).find_map(|kept| {
        let mask = match (operator, kept) {
            (Operator::Add, _) => Mask::Add(operands[1 - kept].as_read()?.clone()),
            (Operator::Select, 1 | 2) => {
                let fill = operands[3 - kept].as_float().filter(|&fill| fill <= HIDDEN)?;
                Mask::Select { condition: operands[0].as_read()?.clone(), kept, fill }
            }
            _ => return None,
        };
        let mut scores = trace(plan, operands[kept].as_read()?, depth + 1)?;
        scores.masks.push(mask);
        Some(scores)
    })
}

/// One tensor to add to the scores: what the masks make of zeros.
fn merge_masks(plan: &mut Plan, masks: &[Mask], shape: &[usize]) -> Option<Strided> {
    match masks {
        [] => return None,
        [Mask::Add(mask)] => return Some(mask.clone()),
        _ => {}
    }
    let mut formula = Formula::default();
    let zero = formula.float(0.0);
    masks.iter().fold(zero, |sum, mask| match mask {
        Mask::Add(mask) => {
            let mask = formula.push(Term::Read(mask.clone()));
            formula.apply(Operator::Add, &[sum, mask])
        }
        Mask::Select { condition, kept, fill } => {
            let mut operands =
                [formula.push(Term::Read(condition.clone())), formula.float(*fill), formula.float(*fill)];
            operands[*kept] = sum;
            formula.apply(Operator::Select, &operands)
        }
    });
    Some(plan.map(formula, DType::F32, shape))
}
