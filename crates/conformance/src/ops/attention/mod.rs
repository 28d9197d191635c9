//! Attention, alone, as a decoder's whole step, and backward.

pub(crate) mod backward;
pub(crate) mod batch;
mod cases;
mod random;
mod reference;
mod serving;
pub(crate) mod spec;

use gral::DType::{self, BF16, F16, F32};
use gral::{Attention, Stream, View};

use self::cases::cases;
use self::random::random;
use super::rope::tables;
use super::{Op, with};
use crate::run::Checked;
use crate::run::arguments::Arguments;

pub(super) const OPS: &[Op] = &[
    Op { name: "attention", run: run_attention, reference: reference::attention, cases, random, weight: 20 },
    Op { name: "append_attention", run: run_step, reference: reference::step, cases, random, weight: 14 },
    Op {
        name: "attention_backward",
        run: backward::run,
        reference: backward::reference,
        cases: backward::cases,
        random: random::backward,
        weight: 10,
    },
];

/// The types of the queries and of a cache that is not FP8.
pub(super) const TYPES: [[DType; 2]; 5] = [[F32, F16], [F16, F16], [F32, F32], [BF16, BF16], [F32, BF16]];

fn options<'a>(args: &mut Arguments<'a>) -> Checked<Attention<'a>> {
    let params = args.params;
    let options = if params.optional("causal")?.unwrap_or(true) { Attention::causal() } else { Attention::full() };
    let options = with(options, params.optional("scale")?, Attention::scale);
    let options = with(options, params.optional("window")?, Attention::window);
    let options = with(options, params.optional("soft_cap")?, Attention::soft_cap);
    let options = with(options, params.optional("cache_scales")?, |options, (k, v)| options.cache_scales(k, v));
    let options = with(options, args.maybe_view("length")?, Attention::lengths);
    let options = with(options, args.maybe_view("query_starts")?, Attention::query_starts);
    let options = with(options, args.maybe_view("page_table")?, Attention::page_table);
    let options = with(options, args.maybe_view("sinks")?, Attention::sinks);
    Ok(with(options, args.maybe_view("mask")?, Attention::mask))
}

/// The size of an axis, counted from the last, which is 0.
fn from_last(shape: &[usize], axis: usize) -> usize {
    shape.iter().rev().nth(axis).copied().unwrap_or(0)
}

fn run_attention<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let (q, k, y, options) = (args.view("q")?, args.view("k")?, args.output("y")?, options(args)?);
    let v: View = if args.params.flag("latent")? { k.narrow(3, 0, from_last(y.shape(), 0))? } else { args.view("v")? };
    Ok(match args.maybe_output("lse") {
        Some(lse) => stream.attention_with_lse(q, (k, v), (y, lse), options),
        None => stream.attention(q, (k, v), y, options),
    }?)
}

fn run_step<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let (q, new_k, k, y) = (args.view("q")?, args.view("new_k")?, args.output("k")?, args.output("y")?);
    let (mut options, lse) = (options(args)?, args.maybe_output("lse"));
    if args.params.0.contains_key("half_rotary") {
        let mut rope = tables(args)?;
        if let Some(weight_q) = args.maybe_view("weight_q")? {
            rope = rope.qk_norm(weight_q, args.view("weight_k")?, from_last(q.shape(), 1), args.params.get("eps")?);
        }
        options = options.rope(rope);
    }
    if args.params.flag("latent")? {
        return Ok(stream.append_latent_attention(q, new_k, k, (y, lse), options)?);
    }
    let (new, cache) = ((new_k, args.view("new_v")?), (k, args.output("v")?));
    Ok(match lse {
        Some(lse) => stream.append_attention_with_lse(q, new, cache, (y, lse), options),
        None => stream.append_attention(q, new, cache, y, options),
    }?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::Case;
    use crate::generate::draw::Draw;
    use crate::reference::Rounding;
    use crate::run::check;
    use crate::tensor::Tensor;

    /// Changes a call but not its answer, as a backend that got an option wrong would. `None` if it lacks the option.
    type Mistake = fn(&mut Case) -> Option<()>;

    fn drop_param(case: &mut Case, key: &str) -> Option<()> {
        case.call.params.0.remove(key).map(drop)
    }

    fn shift(case: &mut Case, key: &str, by: f64) -> Option<()> {
        let tensor = case.inputs.get_mut(key)?;
        *tensor = Tensor::from_floats(tensor.dtype, &tensor.shape, tensor.floats().iter().map(|value| value + by));
        Some(())
    }

    /// The ranges are wide, to allow for rounding to 16 bits, and must still be narrow enough.
    #[test]
    fn random_cases_notice_a_mistake_in_each_option() {
        let mistakes: [(&str, Mistake); 7] = [
            ("window", |case| {
                let window = case.call.params.get::<u64>("window").ok()?;
                case.call.params.0.insert("window".into(), window.saturating_add(1).into()).map(drop)
            }),
            ("soft_cap", |case| drop_param(case, "soft_cap")),
            ("cache_scales", |case| drop_param(case, "cache_scales")),
            ("sinks", |case| shift(case, "sinks", 0.5)),
            ("weight_q", |case| shift(case, "weight_q", 0.25)),
            ("lse", |case| {
                let lse = case.outputs.get_mut("lse")?;
                *lse = Tensor::from_floats(F32, &lse.shape, lse.floats().iter().map(|value| value + 0.2));
                case.ranges
                    .get_mut("lse")?
                    .iter_mut()
                    .for_each(|range| (range.low, range.high) = (range.low + 0.2, range.high + 0.2));
                Some(())
            }),
            ("blame", |case| {
                let last = case.call.bad_sequences.last()?;
                case.call.bad_sequences = [last + 1].into();
                Some(())
            }),
        ];
        let stream = gral::Device::open("cpu").and_then(|device| device.stream()).unwrap();
        let specs = (0..3000).map(|seed| (seed, random(&mut Draw::new(seed), OPS[seed as usize % 2].name).ranged()));
        let small = specs.filter(|(_, spec)| spec.cost() < 20_000);
        let cases: Vec<_> = small.map(|(seed, spec)| spec.build("", seed, Rounding::Own).unwrap()).collect();
        for (option, mistake) in mistakes {
            let changed = cases.iter().cloned().filter_map(|mut case| mistake(&mut case).map(|()| case));
            let noticed: Vec<_> = changed.map(|case| check(&stream, &case).is_err()).collect();
            let (count, all) = (noticed.iter().filter(|&&noticed| noticed).count(), noticed.len());
            // An option often changes nothing, as a window does that is longer than every sequence.
            assert!(all >= 20 && 4 * count > all, "{option}: {count} of {all}");
        }
    }
}
