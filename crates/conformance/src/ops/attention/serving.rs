//! Fixed cases of the options that a server needs.
//!
//! A GPU picks its kernel by the rows of a sequence, which are its tokens times the heads that share a key head, by
//! the heads' widths and by the cache's type. Up to 32 rows count as few.

use gral::DType::{self, BF16, F8E4M3, F16, F32, I64};

use super::spec::{Options, attention};
use crate::generate::data::Data;
use crate::generate::spec::{Layout, Spec};
use crate::generate::{FLOATS, INDICES, LAYOUTS, nth};
use crate::ops::rope::{PAIRINGS, turning};

/// Each type of cache that tensor cores read, with a q of a 16-bit type and with an f32 one.
const NARROW: [[DType; 2]; 6] = [[F16, F16], [BF16, BF16], [BF16, F8E4M3], [F32, F16], [F32, BF16], [F32, F8E4M3]];
/// The same with fewer, and with the cache that they do not read.
const CACHES: [[DType; 2]; 4] = [[F16, F16], [BF16, BF16], [F16, F8E4M3], [F32, F32]];

pub(super) fn cases(specs: &mut Vec<Spec>) {
    widths(specs);
    split_keys(specs);
    single_options(specs);
    mixed_batches(specs);
    huge_numbers(specs);
    out_of_range(specs);
    refusals(specs);
}

/// Few rows and many, in each class of widths and over each type of cache.
fn widths(specs: &mut Vec<Spec>) {
    let classes = [[(64, 64), (40, 56)], [(128, 128), (72, 72)], [(256, 256), (192, 128)]];
    for (turn, types) in NARROW.into_iter().enumerate() {
        for (class, widths) in classes.into_iter().enumerate() {
            let (dim, width) = widths[turn / 3];
            let few = attention(types, [nth(&[1, 4], turn + class), 7, 1, dim], 72, &[70, 19]).values(width);
            let many =
                attention(types, [nth(&[35, 5], class + turn / 3), nth(&[2, 7], class + turn / 3), 1, dim], 80, &[75]);
            let many = many.values(width);
            // With a mask, a Hopper card runs the kernel of older ones.
            let mask = Data::Sprinkled(3, f64::NEG_INFINITY);
            specs.extend((turn < 3).then(|| many.clone().input("mask", types[0], &[80], mask).tag("mask")));
            specs.extend(
                [few, many].map(|spec| if (turn + class) % 2 == 0 { spec.paged(16, false) } else { spec }.lse()),
            );
        }
    }
    for (turn, dim) in [80, 96, 160, 36, 7].into_iter().enumerate() {
        let plain = |tokens| attention(nth(&NARROW, turn), [tokens, 4, 2, dim], 40, &[37]).appending(dim / 2, "half");
        specs.extend([plain(1).normed().paged(8, false), plain(20).paged(5, false)]);
    }
    for (turn, types) in CACHES.into_iter().enumerate() {
        let plain = attention(types, [nth(&[1, 3], turn), 16, 1, 576], 40, &[33, 9][..2 - turn % 2]).latent(512);
        specs.push(if turn < 2 { plain.appending(32, nth(&PAIRINGS, turn)) } else { plain }.paged(16, false).lse());
    }
    specs.push(attention([BF16; 2], [20, 2, 1, 192], 30, &[30]).latent(128).appending(0, ""));
    // More tiles than a card has multiprocessors, so that groups share one.
    for types in [[F32, F16], [BF16; 2], [F16, F8E4M3]] {
        specs.push(attention(types, [1, 2, 2, 72], 5, &[5, 2, 4].repeat(25)).tag("crowded"));
    }
    // Latent attention with its keys split, with several tiles, and with values that end in each half of the widest.
    specs.push(attention([BF16; 2], [1, 3, 1, 576], 400, &[400, 0, 131]).latent(512).lse());
    specs.push(attention([F16; 2], [1, 10, 1, 320], 70, &[70, 3, 9]).latent(200).packed(&[7, 1, 0], [0, 1]));
}

/// Few tiles over a long cache.
fn split_keys(specs: &mut Vec<Spec>) {
    for (turn, types) in CACHES.into_iter().enumerate() {
        let few = attention(types, [1, 4, 1, nth(&[32, 72], turn)], 1500, &[1433, 1, 600])
            .paged(nth(&[16, 64, 1], turn), true);
        let many = attention(types, [9, 4, 1, 32], 2100, &[2077]);
        let many = if turn % 2 == 0 { many.paged(256, false) } else { many.named("window", 1500) };
        specs.extend([few, many].map(|spec| spec.sinks().lse().replayed()));
    }
    let windowed = attention([F16; 2], [2, 2, 1, 32], 2600, &[2570, 700]).appending(16, "half").paged(16, false);
    specs.push(windowed.named("window", 1024));
}

fn single_options(specs: &mut Vec<Spec>) {
    for (turn, types) in CACHES.into_iter().enumerate() {
        for tokens in [2, 40] {
            let plain = attention(types, [tokens, 2, 1 + turn % 2, 32], 150, &[141, 45]);
            let both_sides = plain.clone().named("causal", false).named("window", 9);
            specs.extend(match turn % 2 {
                0 => [plain.clone().named("window", 70), plain.clone().named("soft_cap", 1.0), plain.paged(7, true)],
                _ => [both_sides.lse(), plain.clone().sinks(), plain.appending(8, "adjacent").normed()],
            });
        }
    }
    for tokens in [3, 40] {
        let plain = attention([F16; 2], [tokens, 2, 1, 32], 45, &[45, 2, 0]);
        specs.extend([plain.clone().sinks().lse(), plain.clone().named("window", 1), plain.named("scale", 0).lse()]);
    }
}

/// Prompts, draft tokens, single tokens and idle slots in one call.
fn mixed_batches(specs: &mut Vec<Spec>) {
    let (queries, lengths) = ([1, 37, 0, 4, 1, 0], [130, 50, 9, 66, 1, 0]);
    let mix = |types, dim| attention(types, [1, 4, 2, dim], 130, &lengths);
    for (turn, types) in NARROW.into_iter().chain([[F32; 2]]).enumerate() {
        let plain = mix(types, nth(&[32, 72], turn)).packed(&queries, [turn % 2, turn % 3]);
        let plain = if turn % 2 == 0 { plain.appending(16, nth(&PAIRINGS, turn / 2)).normed() } else { plain };
        let mut plain = plain.paged(nth(&[16, 1, 12], turn), true).named("window", 60).named("soft_cap", 5.0);
        let arrays = plain.inputs.iter_mut().filter(|(input, _)| INDICES.contains(&input.dtype));
        arrays.enumerate().for_each(|(step, (input, _))| input.dtype = nth(&INDICES, turn + step));
        specs.push(plain.sinks().lse().replayed());
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        let plain = attention(nth(&CACHES, turn), [1, 2, 1, 16], 40, &[33, 20]).packed(&[1, 18], [0, 1]);
        specs.push(plain.appending(8, "half").paged(8, false).sinks().lse().lay_all(layout));
    }
    let many_slots: Vec<_> = (0..300).map(|slot| slot % 7 + 3).collect();
    let queries: Vec<_> = (0..300).map(|slot| slot % 3).collect();
    specs.extend([
        mix([F16; 2], 32).packed(&[1, 37, 0, 4, 1, 0], [0, 0]).named("causal", false),
        mix([BF16; 2], 32).packed(&[1, 1, 0, 2, 1, 0], [0, 2]).appending(0, "").lse(),
        mix([F16; 2], 8).packed(&[0; 6], [0, 3]).appending(4, "half").paged(16, false).sinks().lse(),
        attention([F16; 2], [1, 2, 1, 32], 40, &[40; 2]).packed(&[20, 3], [0, 0]).without("length"),
        attention([F16; 2], [1, 1, 1, 8], 9, &many_slots).packed(&queries, [0, 0]).appending(0, "").paged(4, false),
        attention([BF16; 2], [1, 2, 1, 32], 170, &[170, 90]).packed(&[150, 1], [0, 0]).paged(64, false),
        attention([BF16; 2], [20, 4, 2, 64], 50, &[45]).paged(16, false).lay(&["k", "v"], Layout::Padded(8)),
    ]);
}

/// Finite inputs never give NaN or an infinity.
fn huge_numbers(specs: &mut Vec<Spec>) {
    for tokens in [1, 10] {
        let plain = |types| attention(types, [tokens, 4, 1, 32], 70, &[70]).lse().ranged();
        for cache in [F16, F8E4M3] {
            let large = plain([F32, cache]).holding("q", Data::Random(1e5)).param("scale", 2e-6);
            // No key is made to resemble a query, since it would then be infinite in f16.
            specs.push(large.adjust(|_| {}).tag("q_past_f16"));
        }
        for (turn, dtype) in FLOATS.into_iter().enumerate() {
            specs.push(plain([dtype; 2]).param("scale", nth(&[1e30, 3e9, -1e20], turn)).tag("huge_scores"));
        }
        let sinks = Data::Floats(vec![3e38, -3e38, f64::NEG_INFINITY, 90.0]);
        specs.push(plain([F16; 2]).sinks().holding("sinks", sinks).tag("huge"));
        let saturating = plain([F16, F8E4M3]).appending(0, "").param("cache_scales", [0.003, 0.002]);
        specs.push(saturating.tag("saturating"));
    }
}

/// The error names the bad sequence, and the others are right.
fn out_of_range(specs: &mut Vec<Spec>) {
    for (turn, tokens) in [1, 18].into_iter().enumerate() {
        let plain = attention(nth(&CACHES, turn), [1, 2, 1, 16], 40, &[20, 37, 30]).packed(&[2, tokens, 1], [0, 1]);
        for spec in [plain.clone(), plain.clone().appending(0, "")] {
            let spec = spec.paged(16, false).sinks().lse().ranged();
            let mut wide = spec.clone();
            wide.inputs.iter_mut().filter(|(x, _)| INDICES.contains(&x.dtype)).for_each(|(x, _)| x.dtype = I64);
            specs.extend([
                spec.clone().stray("length", 1, 49),
                spec.clone().stray("length", 0, 1).tag("below_the_queries"),
                spec.clone().stray("query_starts", 2, 1).tag("falling"),
                spec.clone().stray("query_starts", 3, tokens as i64 + 5).tag("past_the_total"),
                spec.clone().stray("page_table", 5, 8).tag("last"),
                spec.stray("page_table", 3, -1).tag("first"),
                wide.stray(nth(&["page_table", "query_starts"], turn), 1, (1 << 32) + 2).tag("wraps_in_32_bits"),
            ]);
        }
        specs.push(turning(plain.appending(0, ""), 33, 8, "half").tag("past_the_tables"));
    }
    let idle = attention([F16; 2], [1, 2, 1, 16], 20, &[9, 20]).packed(&[0, 1], [0, 0]).paged(16, false);
    specs.push(idle.stray("length", 0, -5).tag("of_an_idle_slot"));
}

fn refusals(specs: &mut Vec<Spec>) {
    let plain = || attention([F16; 2], [1, 2, 1, 16], 20, &[9, 20]);
    specs.extend([
        plain().param("window", 0).refused("a_window_of_0"),
        plain().param("soft_cap", -1.0).refused("a_negative_cap"),
        plain().param("cache_scales", [1.0; 2]).refused("scales_without_fp8"),
        plain().paged(4, false).without("length").refused("pages_without_lengths"),
        plain().packed(&[1, 1], [0, 0]).input("mask", F32, &[20], Data::Ties).refused("a_packed_mask"),
        attention([F16, F8E4M3], [1, 2, 1, 16], 20, &[9]).param("cache_scales", [1.0, 0.0]).refused("a_scale_of_0"),
    ]);
}
