//! The suite finds each fault that is planted in a backend, and no other.

use std::time::Duration;

use gral::ErrorKind;
use gral_conformance::{Fuzzer, Report, Status, Suite, Workload, read_cases, write_cases};
use gral_testing::{Outcome, Test, tests};

use crate::toy::{self, Fault};

const MAP: &str = "unary.f32";
const ARGMAX: &str = "argmax";
const SELECT: &str = "index_select.f32";

/// Each fault, the generated cases that must find it, and what one of them must say.
const FAULTS: [(Fault, &str, &str); 11] = [
    (Fault::WritesPastTheEnd, MAP, "0 bytes past the end of y"),
    (Fault::WritesBeforeTheStart, MAP, "4 bytes before the start of y"),
    (Fault::WritesItsInput, MAP, "after the start of x"),
    (Fault::IgnoresStrides, MAP, "after the start of y"),
    (Fault::SkipsTheTail, MAP, "y[2, 90] is NaN"),
    (Fault::StopsAt65535, MAP, "y[32767, 1] is NaN"),
    (Fault::BitsVary, MAP, "other bits"),
    (Fault::LastTieWins, ARGMAX, "\"fn\":\"argmax\"} of x: f32["),
    (Fault::ReadsPastTheEnd, ARGMAX, "is 70001, not 70000"),
    (Fault::HidesABadIndex, SELECT, "must fail with out_of_range"),
    (Fault::CutsIndicesTo32Bits, SELECT, "must fail with out_of_range"),
];

/// Each fault that random cases must find, and the cases that the toy backend serves.
const DRAWN: [(Fault, &str); 10] = [
    (Fault::WritesPastTheEnd, ".tanh"),
    (Fault::IgnoresStrides, ".tanh"),
    (Fault::SkipsTheTail, ".tanh"),
    (Fault::BitsVary, ".tanh"),
    (Fault::KeepsElevenBits, ".tanh"),
    (Fault::FlushesTinyValues, ".tanh"),
    (Fault::TakesNanForZero, ".tanh"),
    (Fault::LastTieWins, "argmax.f32"),
    (Fault::HidesABadIndex, SELECT),
    (Fault::CutsIndicesTo32Bits, SELECT),
];

pub fn tests() -> Vec<Test> {
    let planted = FAULTS
        .map(|(fault, cases, words)| Test::new(format!("faults::finds_{fault:?}"), move || finds(fault, cases, words)));
    let drawn = DRAWN.map(|(fault, cases)| {
        Test::new(format!("faults::random_cases_find_{fault:?}"), move || random_cases_find(fault, cases))
    });
    let others = tests![
        a_sound_backend_passes_what_it_has,
        a_saved_failure_fails_again,
        a_workload_is_checked_before_it_is_timed
    ];
    planted.into_iter().chain(drawn).chain(others).collect()
}

fn with_status(status: Status, suite: &Suite, fault: Fault) -> Outcome<Vec<Report>> {
    Ok(crate::run(suite, &toy::device(fault)?)?.into_iter().filter(|report| report.status == status).collect())
}

fn finds(fault: Fault, cases: &str, words: &str) -> Outcome {
    let failures = with_status(Status::Fail, &Suite::builtin().matching(&[cases]).seed(5), fault)?;
    let details: Vec<_> = failures.iter().map(|report| &report.detail).collect();
    assert!(details.iter().any(|detail| detail.contains(words) && detail.ends_with("seed 5")), "{details:#?}");
    Ok(())
}

/// The failure's seed repeats it at once, and so does the saved case, which a sound backend passes.
fn random_cases_find(fault: Fault, cases: &str) -> Outcome {
    let fuzzer = Fuzzer::new(1).matching(&[cases]).excluding(&["f16", "activation"]).max_cost(20_000);
    let mut failures = with_status(Status::Fail, &fuzzer.first(20), fault)?;
    if failures.is_empty() {
        failures = with_status(Status::Fail, &fuzzer.first(300), fault)?;
    }
    let failure = failures.into_iter().next().ok_or("no case failed")?;

    let (seed, mut again) = (failure.detail.rsplit_once("seed ").ok_or("no seed")?.1.parse()?, Vec::new());
    Fuzzer::new(seed)
        .run_for(Duration::ZERO, &toy::device(fault)?, |report| again.push((report.name, report.status)))?;
    assert_eq!(again, [(failure.name, Status::Fail)]);

    let file = tempfile::NamedTempFile::new()?;
    write_cases(&file, failure.case.as_slice())?;
    let saved = Suite::from_cases(read_cases(&file)?);
    assert_eq!(with_status(Status::Fail, &saved, fault)?.len(), 1);
    assert_eq!(with_status(Status::Pass, &saved, Fault::None)?.len(), 1);
    Ok(())
}

fn a_sound_backend_passes_what_it_has() -> Outcome {
    let reports = crate::run(&Suite::builtin().matching(&[MAP, ARGMAX, SELECT]), &toy::device(Fault::None)?)?;
    let count = |status| reports.iter().filter(|report| report.status == status).count();
    assert_eq!(reports.iter().find(|report| report.status == Status::Fail).map(|report| &report.detail), None);
    assert!(count(Status::Pass) > 50 && count(Status::Unsupported) > 50);
    Ok(())
}

/// The fault shows only on strided views, so the file must keep the placement too.
fn a_saved_failure_fails_again() -> Outcome {
    let failures = with_status(Status::Fail, &Suite::builtin().matching(&[MAP]), Fault::IgnoresStrides)?;
    let cases: Vec<_> = failures.into_iter().filter_map(|report| report.case).collect();
    let file = tempfile::NamedTempFile::new()?;
    write_cases(&file, &cases)?;
    let saved = Suite::from_cases(read_cases(&file)?);
    assert!(!cases.is_empty());
    assert_eq!(with_status(Status::Fail, &saved, Fault::IgnoresStrides)?.len(), cases.len());
    assert_eq!(with_status(Status::Pass, &saved, Fault::None)?.len(), cases.len());
    Ok(())
}

fn a_workload_is_checked_before_it_is_timed() -> Outcome {
    let tanh = Workload::standard(256).into_iter().find(|workload| workload.name() == "tanh").ok_or("no such row")?;
    tanh.prepare(&toy::device(Fault::None)?.stream()?)?;
    let error = tanh.prepare(&toy::device(Fault::StopsAt65535)?.stream()?).err().ok_or("it was accepted")?;
    assert_eq!(error.kind(), ErrorKind::Backend, "{error}");

    let skipped = with_status(Status::Unsupported, &Suite::large(), Fault::None)?;
    assert_eq!(skipped.len(), Suite::large().cases().len());
    assert!(skipped.iter().all(|report| report.detail.contains("allocates at most 1.1 GB")));
    Ok(())
}
