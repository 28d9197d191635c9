//! Drawing tokens from logits.
//!
//! A generated case has one right token for each row. Where rounding could decide between two, the case moves the setting
//! at fault before it is run, so no tolerance can let a token pass that a cut should have dropped.

use gral::DType::{self, BF16, F16, F32, I32, I64, U32};
use gral::{Sample, Stream};

use super::{Op, with};
use crate::case::{Case, Params};
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{FLOATS, LAYOUTS, nth};
use crate::reference::bounded::ROUNDOFF;
use crate::reference::{Job, Solved, Tensors};
use crate::run::Checked;
use crate::run::arguments::Arguments;
use crate::tensor::Tensor;

pub(super) const OPS: &[Op] = &[Op { name: "sample", run, reference: solve, cases, random, weight: 5 }];

/// What a row has beside its logits, each an input or else a parameter, and its default.
const SETTINGS: [(&str, f64); 5] =
    [("temperature", 1.0), ("top_k", 0.0), ("top_p", 1.0), ("min_p", 0.0), ("uniform", f64::NAN)];

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let mut options = Sample::default();
    let setters: [fn(Sample<'a>, gral::Operand<'a>) -> Sample<'a>; 4] =
        [Sample::temperature, Sample::top_k, Sample::top_p, Sample::min_p];
    for ((key, _), set) in SETTINGS.into_iter().zip(setters) {
        let value = if args.params.0.contains_key(key) { Some(args.operand(key)?) } else { args.maybe_operand(key) };
        options = with(options, value, set);
    }
    Ok(stream.sample(args.view("logits")?, args.view("uniform")?, args.output("y")?, options)?)
}

/// A row's token, and the setting, if any, that is so near a threshold that rounding could give another.
struct Drawn {
    token: usize,
    unsure: Option<&'static str>,
}

/// A token that is still kept. Its weight is beside that of the likeliest, which is 1.
#[derive(Clone, Copy)]
struct Token {
    number: usize,
    logit: f64,
    weight: f64,
    /// How far a weight that is computed in f32, and summed with 38 bits after the point, may be off.
    error: f64,
}

fn totals(tokens: &[Token]) -> (f64, f64) {
    (tokens.iter().map(|token| token.weight).sum(), tokens.iter().map(|token| token.error).sum())
}

/// `None` if the row is out of range.
fn draw_token(logits: &[f64], settings @ [temperature, k, p, min_p, uniform]: [f64; 5]) -> Option<Drawn> {
    let peak = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if logits.iter().chain(&settings).any(|value| value.is_nan()) || peak.is_infinite() || temperature < 0.0 {
        return None;
    }
    if temperature == 0.0 {
        return Some(Drawn { token: logits.iter().position(|&logit| logit == peak)?, unsure: None });
    }
    let token = |(number, &logit): (usize, &f64)| {
        let depth = (peak - logit) / temperature;
        let (weight, roundings) = ((-depth).exp(), 8.0 + 5.0 * depth);
        let error = if depth == 0.0 { 0.0 } else { weight * roundings * ROUNDOFF + 0.5f64.powi(38) };
        Token { number, logit, weight, error }
    };
    let mut kept: Vec<_> = logits.iter().enumerate().map(token).filter(|token| token.logit.is_finite()).collect();
    kept.sort_by(|a, b| b.logit.total_cmp(&a.logit));
    let mut unsure = None;

    if k > 0.0 && k < kept.len() as f64 {
        let least = kept[k as usize - 1].logit;
        kept.retain(|token| token.logit >= least);
    }
    if p < 1.0 {
        let ((total, error), mut likelier, mut stay) = (totals(&kept), 0.0, 0);
        for equals in kept.chunk_by(|a, b| a.logit == b.logit) {
            if stay > 0 && (likelier - p * total).abs() < error {
                unsure = Some("top_p");
            }
            if stay > 0 && likelier >= p * total {
                break;
            }
            (likelier, stay) = (likelier + totals(equals).0, stay + equals.len());
        }
        kept.truncate(stay);
    }
    if min_p > 0.0 && kept.iter().any(|token| token.logit != peak && (token.weight - min_p).abs() <= token.error) {
        unsure = Some("min_p");
    }
    kept.retain(|token| token.logit == peak || (token.weight >= min_p && token.weight > 0.0));

    kept.sort_by_key(|token| token.number);
    let ((total, error), mut before) = (totals(&kept), 0.0);
    let (wanted, mut chosen) = (uniform * total, kept[kept.len() - 1]);
    for &token in kept.iter().filter(|_| uniform < 1.0) {
        if before + token.weight > wanted {
            chosen = token;
            break;
        }
        before += token.weight;
    }
    let is_near_an_edge = wanted - before < error || before + chosen.weight - wanted < error;
    // At either end of the draws a token of any weight is chosen, unless that underflows.
    if if uniform > 0.0 && uniform < 1.0 { is_near_an_edge } else { chosen.weight < 1e-35 } {
        unsure = unsure.or(Some("uniform"));
    }
    Some(Drawn { token: chosen.number, unsure })
}

/// Each row's logits and settings.
fn rows(params: &Params, inputs: &Tensors) -> Solved<Vec<(Vec<f64>, [f64; 5])>> {
    let logits = inputs.get("logits").ok_or_else(|| crate::case::Malformed::missing("logits"))?;
    let vocabulary = logits.shape.last().copied().unwrap_or(1).max(1);
    let mut rows: Vec<_> = logits.floats().chunks(vocabulary).map(|row| (row.to_vec(), [0.0; 5])).collect();
    for (place, (key, default)) in SETTINGS.into_iter().enumerate() {
        let values = inputs
            .get(key)
            .map_or_else(|| params.float_or(key, default).map(|all| vec![all]), |own| Ok(own.floats()))?;
        rows.iter_mut().zip(values.iter().cycle()).for_each(|((_, settings), &value)| settings[place] = value);
    }
    Ok(rows)
}

fn solve(job: &mut Job) -> Solved {
    let mut tokens = Vec::new();
    for (row, (logits, settings)) in rows(job.params, job.inputs)?.into_iter().enumerate() {
        let drawn = draw_token(&logits, settings);
        if drawn.is_none() {
            job.blame(row);
        }
        tokens.push(drawn.map_or(0, |drawn| drawn.token as i64));
    }
    job.put_integers("y", tokens)
}

/// Moves settings until rounding decides no row's token. One that all rows share moves for all.
fn settle(case: &mut Case) {
    let Ok(mut rows) = rows(&case.call.params, &case.inputs) else { return };
    if case.call.error.is_some() {
        return;
    }
    let mut row = 0;
    while let Some((logits, settings)) = rows.get(row) {
        let Some(key) = draw_token(logits, *settings).and_then(|drawn| drawn.unsure) else {
            row += 1;
            continue;
        };
        let place = SETTINGS.iter().position(|&(name, _)| name == key).expect("the reference names a setting");
        // The golden ratio's steps reach every stretch of the draws, and a falling cut ends where nothing is near it.
        let old = settings[place];
        let new =
            if key == "uniform" { (old.clamp(0.0, 1.0) + 0.618_034).fract() } else { (old * 0.98 - 1e-5).max(0.0) };
        let new = f64::from(new as f32);
        let own = case.inputs.get_mut(key);
        let is_shared = own.as_ref().is_none_or(|own| own.len() < rows.len());
        match own {
            Some(own) => {
                let element = Tensor::from_floats(F32, &[], [new]).bytes;
                own.bytes[if is_shared { 0 } else { 4 * row }..][..4].copy_from_slice(&element);
            }
            None => drop(case.call.params.0.insert(key.into(), new.into())),
        }
        if is_shared {
            rows.iter_mut().for_each(|(_, settings)| settings[place] = new);
            row = 0;
        } else {
            rows[row].1[place] = new;
        }
    }
}

/// The rows take their temperature, `top_k`, `top_p` and `min_p` from `settings`, by turns.
pub fn sample(dtype: DType, shape @ [rows, _]: [usize; 2], settings: &[[f64; 4]]) -> Spec {
    let mut spec = Spec::new("sample").input("logits", dtype, &shape, Data::Random(3.0));
    for (place, (key, _)) in SETTINGS.into_iter().take(4).enumerate() {
        let data = Data::Floats(settings.iter().map(|row| row[place]).collect());
        spec = spec.input(key, if key == "top_k" { I32 } else { F32 }, &[rows], data);
    }
    spec.input("uniform", F32, &[rows], Data::Between(0.0, 1.0)).output("y", I32, &[rows]).adjust(settle)
}

/// Every cut alone and together, and each at the ends of its range.
const MIXED: [[f64; 4]; 16] = [
    [1.0, 0.0, 1.0, 0.0],
    [0.0, 5.0, 0.5, 0.0],
    [0.7, 50.0, 1.0, 0.0],
    [1.0, 0.0, 0.9, 0.0],
    [1.5, 40.0, 0.8, 0.02],
    [2.0, 0.0, 1.0, 0.05],
    [3.0, 0.0, 0.6, 0.2],
    [1.0, 1.0, 1.0, 0.0],
    [1.0, -1.0, 0.0, 0.0],
    [4.0, 1500.0, 0.95, 0.0],
    [1.0, 2e9, 1.5, 1.0],
    [1e-30, 7.0, 0.3, 0.0],
    [f64::INFINITY, 300.0, 0.5, 0.0],
    [1.0, 0.0, 0.9999, 0.0],
    [0.05, 900.0, 1.0, 0.0],
    [50.0, 0.0, 0.3, 2.0],
];

fn cases(specs: &mut Vec<Spec>) {
    let mixed = |dtype, vocabulary| sample(dtype, [MIXED.len(), vocabulary], &MIXED);
    for (turn, vocabulary) in [1, 2, 33, 300, 2048, 2049, 9001].into_iter().enumerate() {
        specs.push(mixed(nth(&FLOATS, turn), vocabulary));
    }
    // Few tokens are allowed, as under a grammar, or few are banned.
    let masked = |period, mask| Data::Planted(Data::Floats(vec![mask]).into(), period, vec![0.5, -1.0, 2.0, 2.5]);
    for (turn, vocabulary) in [700, 5000].into_iter().enumerate() {
        let ends = Data::Floats(vec![0.0, 1.0, -1.0, 1.0 - f64::from(f32::EPSILON) / 2.0, 7.0]);
        let of = |name, data| mixed(nth(&[BF16, F32], turn), vocabulary).holding("logits", data).tag(name);
        specs.extend([
            of("ties", Data::Ties),
            of("all_equal", Data::Floats(vec![-0.0, 0.0])),
            of("flat", Data::Random(0.01)),
            of("far_from_0", Data::Around(1000.0)),
            of("banned", Data::Sprinkled(5, f64::NEG_INFINITY)),
            of("allowed", masked(50, f64::NEG_INFINITY)),
            of("allowed_by_a_finite_mask", masked(50, -1e30)),
            of("ends_of_the_draws", Data::Sprinkled(2, f64::NEG_INFINITY)).holding("uniform", ends),
        ]);
        let bad = |name, key, value| {
            let spec = sample(F32, [3, vocabulary], &MIXED[turn..]);
            spec.holding(key, Data::Floats(vec![0.5, value, 0.5])).tag(name)
        };
        let bad_logit = |name, value, at: std::ops::Range<usize>| {
            let mut logits: Vec<_> = (0..2 * vocabulary).map(|token| (token % 7) as f64).collect();
            logits[at].fill(value);
            sample(F16, [4, vocabulary], &MIXED[1..]).holding("logits", Data::Floats(logits)).tag(name)
        };
        specs.extend([
            bad("negative_temperature", "temperature", -1.0),
            bad("nan_temperature", "temperature", f64::NAN),
            bad("nan_top_p", "top_p", f64::NAN),
            bad("nan_min_p", "min_p", f64::NAN),
            bad("nan_uniform", "uniform", f64::NAN),
            bad_logit("nan_in_a_greedy_row", f64::NAN, vocabulary - 1..vocabulary),
            bad_logit("nan", f64::NAN, vocabulary..vocabulary + 1),
            bad_logit("infinity", f64::INFINITY, vocabulary + 9..vocabulary + 10),
            bad_logit("no_finite_logit", f64::NEG_INFINITY, vocabulary..2 * vocabulary),
        ]);
    }
    for (turn, layout) in LAYOUTS.into_iter().enumerate() {
        specs.push(sample(nth(&FLOATS, turn), [5, nth(&[2500, 90], turn / 2)], &MIXED[turn..]).lay_all(layout));
    }
    let plain = || SETTINGS[..4].iter().fold(sample(F32, [3, 4000], &MIXED), |spec, (key, _)| spec.without(key));
    specs.extend([
        plain().tag("defaults"),
        plain().named("temperature", 0),
        plain().named("temperature", 0.8).named("top_k", 30).named("top_p", 0.9).named("min_p", 0.01),
        plain().named("top_k", (1i64 << 32) + 1),
        plain().input("top_k", I64, &[3], Data::Integers(vec![(1 << 32) + 1, i64::MIN, 2])).output("y", I64, &[3]),
        plain().input("top_k", U32, &[1], Data::Integers(vec![3])).output("y", U32, &[3]).tag("one_top_k"),
        sample(F32, [2, 50_257], &MIXED[3..]).replayed(),
        sample(BF16, [300, 6], &MIXED),
        sample(F32, [0, 6], &MIXED),
        sample(F32, [2, 0], &MIXED).refused("no_tokens"),
        plain().param("temperature", -1).refused("a_negative_temperature"),
        plain().param("top_p", "NaN").refused("nan"),
        plain().param("top_k", 0.5).refused("a_fractional_top_k"),
        plain().input("top_p", F32, &[2], NORMAL).refused("settings_of_other_rows"),
        plain().input("uniform", F32, &[1], NORMAL).refused("one_draw_for_all_rows"),
        plain().input("uniform", F16, &[3], NORMAL).refused("coarse_draws"),
    ]);
}

fn random(draw: &mut Draw, _: &str) -> Spec {
    // In a flat row that is much longer, every draw is within rounding of another token.
    let vocabulary = draw.size(draw.room.min(160_000));
    let rows = draw.size(draw.room / vocabulary);
    let settings = |draw: &mut Draw| {
        let (k, share) = (draw.size(vocabulary + 1) as f64, draw.between(1..=999) as f64 / 1000.0);
        let temperature = match draw.wild && draw.one_in(30) {
            true => draw.pick(&[-1.0, f64::NAN, f64::INFINITY, 1e-20]),
            false => draw.pick(&[0.0, 0.1, 0.7, 1.0, 1.0, 1.0, 2.0, 20.0]),
        };
        [
            temperature,
            draw.pick(&[0.0, 0.0, 0.0, -1.0, 1.0, 20.0, 50.0, k, k]),
            draw.pick(&[1.0, 1.0, 0.0, 0.9, 0.95, 0.999, share, share]),
            draw.pick(&[0.0, 0.0, 0.0, 0.0, 0.001, 0.05, share]),
        ]
    };
    let settings: Vec<_> = (0..rows.min(67)).map(|_| settings(draw)).collect();
    let mut spec = sample(draw.float(), [rows, vocabulary], &settings).output("y", draw.index(), &[rows]);
    let counts = Data::Integers(settings.iter().map(|row| row[1] as i64).collect());
    spec = spec.input("top_k", draw.index(), &[rows], counts);
    for (place, (key, _)) in SETTINGS.into_iter().take(4).enumerate() {
        // A cut that many rows share would be near a threshold of one of them, wherever it moved.
        let value = settings[0][place];
        if rows <= 8 && value >= 0.0 && value.is_finite() && draw.one_in(4) {
            spec = spec.without(key);
            spec = if key == "top_k" { spec.param(key, value as i64) } else { spec.param(key, value) };
        }
    }
    let spec = draw.with_extreme(spec, &["logits"]);
    if draw.one_in(6) { spec.holding("logits", Data::Sprinkled(draw.pick(&[2, 10]), f64::NEG_INFINITY)) } else { spec }
}
