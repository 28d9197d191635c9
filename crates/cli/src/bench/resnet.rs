//! The ResNet-18 rows: one forward pass on random weights.

use gral::{Device, Stream};
use gral_models::resnet::{Options, Parameters, ResNet};

use super::{Bound, Job, Row, timing};
use crate::Outcome;

const SIDE: usize = 224;
const PARAMETERS: usize = 11_689_512;

pub fn jobs(shrink: usize) -> Vec<(String, Job)> {
    let job = |(batch, tf32): (usize, bool)| -> (String, Job) {
        let name = format!("resnet18_{batch}{}", if tf32 { "_tf32" } else { "" });
        let options = Options { batch: batch.div_ceil(shrink), side: SIDE, tf32, search: true };
        (name.clone(), Box::new(move |stream| Ok(vec![time(stream, &name, options)?])))
    };
    [(1, false), (64, false), (1, true), (64, true)].map(job).into()
}

fn logits(net: &mut ResNet<'_>, input: &[f32]) -> gral::Result<Vec<f32>> {
    net.set_input(input)?;
    net.launch()?;
    net.logits()
}

/// Every image of a batch of equal images must get the logits that the CPU gives one.
fn check(net: &mut ResNet<'_>, parameters: &Parameters, options: Options) -> Outcome<()> {
    let image: Vec<_> = (0..3 * SIDE * SIDE).map(|i| (i as f32 * 0.37).sin()).collect();
    let cpu = Device::open("cpu")?.stream()?;
    let want = logits(&mut ResNet::new(&cpu, parameters, Options { batch: 1, ..options })?, &image)?;
    let allowed = want.iter().fold(0f32, |most, logit| most.max(logit.abs())) * if options.tf32 { 2e-2 } else { 1e-3 };
    let got = logits(net, &image.repeat(options.batch))?;
    match got.iter().zip(want.iter().cycle()).find(|&(got, want)| !(want - allowed..=want + allowed).contains(got)) {
        Some((got, want)) => Err(format!("a logit is {got}, and on the CPU it is {want}").into()),
        None => Ok(()),
    }
}

fn time(stream: &Stream, name: &str, options: Options) -> Outcome<Row> {
    let parameters = Parameters::random_resnet18();
    let mut net = ResNet::new(stream, &parameters, options)?;
    check(&mut net, &parameters, options)?;
    net.set_random_input()?;
    let bytes = ((options.batch * 3 * SIDE * SIDE + PARAMETERS) * size_of::<f32>()) as u64;
    Ok(Row {
        name: name.into(),
        micros: timing::on_device(stream, || net.launch())?,
        bytes,
        bound: Bound::Other,
        shape: None,
    })
}
