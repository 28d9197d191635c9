//! A weight matrix that is made of floats on the device, seen through its values.

use gral::DType::{self, F32};
use gral::Stream;

use super::Op;
use crate::element::Element;
use crate::format::Format;
use crate::generate::data::{Data, NORMAL};
use crate::generate::draw::Draw;
use crate::generate::spec::Spec;
use crate::generate::{FLOATS, LAYOUTS, nth};
use crate::reference::bounded::Bounded;
use crate::reference::{Job, Solved};
use crate::run::Checked;
use crate::run::arguments::Arguments;

pub(super) const OPS: &[Op] = &[Op { name: "quantize_matrix", run, reference, cases, random, weight: 3 }];

const FORMATS: [&str; 6] = ["q8_0", "q4_0", "q4_k", "f32", "f16", "bf16"];
const GROUP: usize = 32;

fn run<'a>(stream: &'a Stream, args: &mut Arguments<'a>) -> Checked {
    let matrix = stream.quantize_matrix(Format::of(args.params)?.id, args.view("x")?)?;
    Ok(stream.dequantize(&matrix, args.output("y")?)?)
}

/// The most that an f16 scale can be, if it is rounded up from `exact`.
fn rounded_up(exact: f64) -> f64 {
    exact * (1.0 + 1.01 / 1024.0) + 2f64.powi(-24)
}

/// The values of a block, each within half of the largest step that the format may take there.
fn block(format: &str, values: &[f64]) -> Vec<Bounded> {
    let reach = |values: &[f64], sign: f64| values.iter().map(|value| sign * value).fold(0.0, f64::max);
    let (largest, minimum_unit) = (reach(values, 1.0).max(reach(values, -1.0)), reach(values, -1.0) / 63.0);
    let span = |group: &[f64]| (reach(group, 1.0) + reach(group, -1.0) + rounded_up(minimum_unit)) / 15.0;
    let unit = match format {
        "q8_0" => largest / 127.0,
        "q4_0" => largest / 8.0,
        _ => values.chunks(GROUP).map(span).fold(0.0, f64::max) / 63.0,
    };
    if values.iter().any(|value| !value.is_finite()) || unit.max(minimum_unit * f64::from(format == "q4_k")) > 7e4 {
        return vec![f64::NAN.into(); values.len()];
    }
    let may_overflow = unit > 6e4 || format == "q4_k" && minimum_unit > 6e4;
    let within = |group: &[f64], value: f64| {
        let step = rounded_up(unit) + if format == "q4_k" { span(group) } else { 0.0 };
        // Q4_0 has no level at one end of its range.
        let missing = if format == "q4_0" { value.abs() - 7.0 * unit } else { 0.0 };
        Bounded::from(value).loosen((step / 2.0).max(missing) + 1e-6 * largest).or_nan_if(may_overflow)
    };
    values.chunks(GROUP).flat_map(|group| group.iter().map(move |&value| within(group, value))).collect()
}

fn reference(job: &mut Job) -> Solved {
    let (format, x) = (Format::of(job.params)?, job.floats("x")?);
    if format.values == 1 {
        return job.put("y", x.into_iter().map(|value| Element::of(format.scale_type).round(value)));
    }
    job.put("y", x.chunks(format.values).flat_map(|values| block(format.id.name(), values)))
}

fn quantize(format: &'static str, dtype: DType, shape: [usize; 2]) -> Spec {
    let spec = Spec::new("quantize_matrix").named("format", format).input("x", dtype, &shape, NORMAL);
    spec.output("y", F32, &shape).ranged()
}

fn cases(specs: &mut Vec<Spec>) {
    for (turn, format) in FORMATS.into_iter().enumerate() {
        let cols = 3 * Format::named(format).values;
        specs.extend(FLOATS.map(|dtype| quantize(format, dtype, [7, cols])));
        specs.push(quantize(format, nth(&FLOATS, turn), [300, cols]).lay(&["x"], nth(&LAYOUTS, turn)));
        specs.push(quantize(format, F32, [0, cols]));
        for (name, data) in [
            ("zeros", Data::Floats(vec![0.0])),
            ("positive", Data::Between(0.5, 2.0)),
            ("negative", Data::Between(-2.0, -0.5)),
            ("tiny", Data::Random(1e-6)),
            ("beyond_f16", Data::Random(1e9)),
            ("nan", Data::Sprinkled(500, f64::NAN)),
            ("infinite", Data::Sprinkled(500, f64::INFINITY)),
            ("negative_infinite", Data::Sprinkled(500, f64::NEG_INFINITY)),
        ] {
            specs.push(quantize(format, F32, [5, 512]).holding("x", data).tag(name));
        }
    }
    specs.push(quantize("q4_k", F32, [2, 288]).refused("a_part_of_a_block"));
}

fn random(draw: &mut Draw, _: &str) -> Spec {
    let format = draw.pick(&FORMATS);
    let cols = draw.size(draw.room).next_multiple_of(Format::named(format).values);
    let spec = quantize(format, draw.float(), [draw.size(draw.room / cols), cols]);
    draw.with_extreme(spec, &["x"])
}
