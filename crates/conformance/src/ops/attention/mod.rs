//! Attention, alone and as a decoder's whole step.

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
