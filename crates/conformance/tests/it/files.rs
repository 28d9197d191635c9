//! Case files that are damaged, absurd or wrong get a clear error, and never a panic.

use gral::Device;
use gral_conformance::{Case, FileError, Status, Suite, read_cases, write_cases};
use gral_testing::{Outcome, Test, tests};
use serde_json::{Value, json};

const LAYOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cases/layout.safetensors");
const CORNERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cases/corners.safetensors");

pub fn tests() -> Vec<Test> {
    tests![
        cases_survive_being_written,
        a_file_cut_anywhere_is_refused,
        what_is_no_case_file_is_refused,
        metadata_of_other_programs_is_ignored,
        a_malformed_entry_is_refused_by_name,
        a_case_that_describes_no_call_fails,
        mutated_files_never_panic,
    ]
}

fn read(bytes: &[u8]) -> Outcome<Result<Vec<Case>, FileError>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    Ok(read_cases(&file))
}

fn refused(bytes: &[u8], words: &str) -> Outcome {
    let message = read(bytes)?.err().ok_or_else(|| format!("a file was accepted, in place of: {words}"))?.to_string();
    assert!(message.contains(words), "{message}");
    Ok(())
}

/// A file whose one case negates two zeros, after `change` has had its metadata entry and its header.
fn negation(change: impl FnOnce(&mut Value, &mut Value)) -> Vec<u8> {
    let tensor = |start: usize| json!({"dtype": "F32", "shape": [2], "data_offsets": [start, start + 8]});
    let mut entry = json!({"op": "unary", "params": {"fn": "neg"}, "tolerance": {"y": {"atol": 0, "rtol": 0}}});
    let mut header = json!({"c/in/x": tensor(0), "c/out/y": tensor(8)});
    change(&mut entry, &mut header);
    header["__metadata__"]["c"] = entry.to_string().into();
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 16]].concat()
}

fn rename(header: &mut Value, from: &str, to: &str) {
    header[to] = header.as_object_mut().and_then(|header| header.remove(from)).unwrap_or_default();
}

fn cases_survive_being_written() -> Outcome {
    let (cases, file) = (read_cases(CORNERS)?, tempfile::NamedTempFile::new()?);
    write_cases(&file, &cases)?;
    assert!(read_cases(&file)? == cases);
    let twice = [cases[0].clone(), cases[0].clone()];
    assert!(write_cases(&file, &twice).is_err_and(|error| error.to_string().contains("two cases are named")));
    Ok(())
}

fn a_file_cut_anywhere_is_refused() -> Outcome {
    let bytes = negation(|_, _| ());
    assert_eq!(read(&bytes)??.len(), 1);
    (0..bytes.len())
        .try_for_each(|length| refused(&bytes[..length], if length < 9 { "not a safetensors" } else { "cut short" }))
}

fn what_is_no_case_file_is_refused() -> Outcome {
    refused(b"hello, this is text", "not a safetensors file")?;
    refused(&[&u64::MAX.to_le_bytes()[..], b"{}"].concat(), "the header claims 18446744073709551615 bytes")?;
    refused(&[&2u64.to_le_bytes()[..], b"{}"].concat(), "holds no cases")?;
    let (folder, sparse) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
    sparse.as_file().set_len(2 << 30)?;
    assert!(read_cases(&sparse).is_err_and(|error| error.to_string().contains("at most 1 GiB")));
    assert!(read_cases(folder.path().join("absent")).is_err_and(|error| error.to_string().contains("absent")));
    assert!(read_cases(&folder).is_err());
    Ok(())
}

fn metadata_of_other_programs_is_ignored() -> Outcome {
    let others = json!({"format": "pt", "config": r#"{"layers": 2}"#, "version": "3"});
    assert!(read(&negation(|_, header| header["__metadata__"] = others))?? == read(&negation(|_, _| ()))??);
    Ok(())
}

fn a_malformed_entry_is_refused_by_name() -> Outcome {
    type Change = fn(&mut Value, &mut Value);
    let changes: [(Change, &str); 15] = [
        (|entry, _| *entry = json!(7), "metadata entry `c` is not a case"),
        (|entry, _| entry["tolerances"] = json!({}), "unknown field `tolerances`"),
        (|entry, _| entry["tolerance"] = json!({}), "case `c`: output `y` has no tolerance"),
        (|entry, _| entry["tolerance"]["y"]["atol"] = json!(-1), "negative tolerance"),
        (|entry, _| entry["placement"] = json!({"x": {"offset": 0, "strides": [u64::MAX]}}), "spans more than 1 GiB"),
        (|entry, _| entry["placement"] = json!({"x": {"offset": 0, "strides": []}}), "1 axes but 0 strides"),
        (|entry, _| entry["placement"] = json!({"z": {"offset": 0, "strides": []}}), "mentions `z`"),
        (|entry, _| entry["in_place"] = json!({"y": "z"}), "which is no input"),
        (|_, header| header["c/in/x"]["shape"] = json!([1u64 << 62, 8]), "damaged"),
        (
            |_, header| header["c/in/z"] = json!({"dtype": "U8", "shape": [0, 1u64 << 60], "data_offsets": [16, 16]}),
            "the limits are",
        ),
        (|_, header| header["c/in/x"] = json!({"dtype": "F64", "shape": [1], "data_offsets": [0, 8]}), "has type F64"),
        (|_, header| rename(header, "c/in/x", "c/range/y"), "is not f32[elements, 3]"),
        (
            |_, header| header["c/range/y"] = json!({"dtype": "F32", "shape": [0, 3], "data_offsets": [16, 16]}),
            "`y` has 0 ranges",
        ),
        (|_, header| rename(header, "c/in/x", "x"), "is not named NAME/in/KEY"),
        (|_, header| rename(header, "c/out/y", "d/out/y"), "has no metadata entry `d`"),
    ];
    changes.into_iter().try_for_each(|(change, words)| refused(&negation(change), words))
}

fn a_case_that_describes_no_call_fails() -> Outcome {
    let outcome = |bytes: Vec<u8>| -> Outcome<(Status, String)> {
        let report = crate::run(&Suite::from_cases(read(&bytes)??), &Device::open("cpu")?)?.remove(0);
        Ok((report.status, report.detail))
    };
    assert_eq!(outcome(negation(|_, _| ()))?, (Status::Pass, String::new()));
    let extra = json!({"dtype": "U8", "shape": [0], "data_offsets": [16, 16]});
    let wrong = [
        (negation(|entry, _| entry["op"] = json!("frobnicate")), "there is no op `frobnicate`"),
        (negation(|entry, _| entry["params"]["fn"] = json!("cube")), "`cube`, not one of exp, log"),
        (negation(|entry, _| entry["params"]["fn"] = json!("cos")), "y[0] is 1.0, not 0.0"),
        (negation(|entry, _| entry["error"] = json!("invalid_argument")), "must fail with invalid_argument"),
        (
            negation(|entry, _| *entry = json!({"op": "unary", "error": "invalid_argument"})),
            "parameter `fn` is missing",
        ),
        (negation(|_, header| rename(header, "c/in/x", "c/in/z")), "tensor `x` is missing"),
        (negation(|_, header| header["c/in/z"] = extra), "the op has no tensor `z`"),
    ];
    for (bytes, words) in wrong {
        let (status, detail) = outcome(bytes)?;
        assert!(status == Status::Fail && detail.contains(words), "{detail}");
    }
    Ok(())
}

/// Changes digits in real files' headers, which keeps them JSON, and runs whatever still parses.
fn mutated_files_never_panic() -> Outcome {
    let (device, mut state, mut accepted) = (Device::open("cpu")?, 1u64, 0);
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    for path in [LAYOUT, CORNERS] {
        let original = std::fs::read(path)?;
        let header_end = 8 + usize::from(u16::from_le_bytes([original[0], original[1]]));
        let digits: Vec<_> = (8..header_end).filter(|&at| original[at].is_ascii_digit()).collect();
        for _ in 0..300 {
            let mut bytes = original.clone();
            bytes[digits[below(digits.len())]] = b"0123456789-e"[below(12)];
            if let Ok(cases) = read(&bytes)? {
                accepted += crate::run(&Suite::from_cases(cases), &device)?.len().min(1);
            }
        }
    }
    assert!((20..580).contains(&accepted), "{accepted} of 600 files were accepted");
    Ok(())
}
