//! The orders of blocks and the poisoned scratch memory show the faults that they are there for.

use gral::{Attention, Device, Stream};
use gral_conformance::{Fuzzer, Status};
use gral_hip_standin::harness::{self, STAND_IN};
use gral_testing::{Outcome, Test};

/// Spaces a decoding head's partial results by its own number of parts, and not by the most that any has. Those of
/// sequences of unequal lengths then overlap.
const OVERLAP: &str = "(task->slot + part)=>(task->sequence * task->parts + part)";
/// Writes a part's sum of weights into the next slot too. While blocks run in order, that slot's owner writes it last.
const SPILL: &str = "= result.total;=>= partial[part_stride(schedule) + schedule->slab + 1] = result.total;";
const LOG: &str = "calls";

pub fn tests() -> Vec<Test> {
    let on = |test: Test, order: &'static str, fault: &'static str| {
        test.needs(&STAND_IN).isolated(move |child| {
            harness::disorder(child.env("GRAL_STANDIN_REPLACE", fault).env("GRAL_STANDIN_LOG", LOG).command(), order);
            harness::use_stand_in(child.command())
        })
    };
    let decoding = |name: &str, order, fault, is_right: bool| {
        let body = move || -> Outcome {
            let error = decoding_error()?;
            assert_eq!(error < 1e-4, is_right, "it is {error} off. Does the kernel still have the text to replace?");
            Ok(())
        };
        on(Test::new(format!("overlap::{name}::{order}"), body), order, fault)
    };
    let random = |device: &'static str, seed| {
        let test = Test::new(format!("overlap::random_cases_pass::{device}"), move || random_cases_pass(device, seed));
        on(test, "interleaved,reversed,shuffled", "")
    };
    vec![
        decoding("unequal_sequences_decode_rightly", "interleaved", "", true),
        decoding("a_planted_overlap_shows", "shuffled", OVERLAP, false),
        decoding("a_planted_overlap_shows", "interleaved", OVERLAP, false),
        decoding("a_planted_spill_hides", "forward", SPILL, true),
        decoding("a_planted_spill_shows", "shuffled", SPILL, false),
        decoding("a_planted_spill_shows", "interleaved", SPILL, false),
        on(Test::of(scratch_memory_is_poisoned), "forward", ""),
        random("rocm:0", 2),
        random("rocm:1", 1002),
    ]
}

/// The most that a step of three sequences differs from the CPU's.
fn decoding_error() -> Outcome<f32> {
    let (queries, cache) = ([3, 1, 4, 64], [3, 700, 1, 64]);
    let decode = |stream: Stream| {
        let values = |shape: [usize; 4], rate: f32| {
            let values: Vec<_> =
                (0..shape.iter().product()).map(|i: usize| (i as f32 * rate).powf(1.1).sin()).collect();
            stream.upload(&values)
        };
        let (q, k, v) = (values(queries, 0.7)?, values(cache, 1.3)?, values(cache, 2.9)?);
        let (lengths, mut y) = (stream.upload(&[700, 330, 520])?, stream.zeros::<f32>(q.len())?);
        let options = Attention::causal().lengths(lengths.view([3])?);
        stream.attention(q.view(queries)?, (k.view(cache)?, v.view(cache)?), y.view_mut(queries)?, options)?;
        stream.download(&y)
    };
    let (got, want) = (decode(Device::open("rocm:0")?.stream()?)?, decode(Device::open("cpu")?.stream()?)?);
    Ok(got.iter().zip(want).map(|(got, want)| (got - want).abs()).max_by(f32::total_cmp).ok_or("there is no output")?)
}

fn scratch_memory_is_poisoned() -> Outcome {
    decoding_error()?;
    assert!(std::fs::read_to_string(LOG)?.contains(" times [255]"), "the partial results were not filled with NaNs");
    Ok(())
}

/// Each is replayed too, in another order than its first run had.
fn random_cases_pass(device: &str, seed: u64) -> Outcome {
    let (mut ran, mut failures) = (0, Vec::new());
    Fuzzer::new(seed).max_cost(500_000).first(300).run(&Device::open(device)?, |report| {
        ran += 1;
        failures.extend((report.status != Status::Pass).then(|| format!("{}: {}", report.name, report.detail)));
    })?;
    assert_eq!((ran, failures), (300, vec![]));
    Ok(())
}
