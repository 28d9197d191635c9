//! `gral report`.
//!
//! Each step is this program again, in a process of its own, since a report is most wanted where a driver crashes.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use serde_json::{Value, json};

use crate::output::say;
use crate::{Common, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write, which must not exist yet
    #[arg(long, short, value_name = "FILE", default_value = "gral-report.json")]
    output: PathBuf,
    /// Check one in N of each op's cases
    #[arg(long, value_name = "N", default_value = "1")]
    every: NonZeroUsize,
    /// Divide the sizes of the timed rows by this [default: as in `gral bench`]
    #[arg(long, value_name = "N")]
    shrink: Option<NonZeroUsize>,
}

/// What a command prints under `--json`, or else how it ended. Its progress and its errors go to the user.
fn step(common: &Common, device: Option<&str>, words: &str) -> Outcome<Value> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(words.split_whitespace()).arg("--json").args(device.into_iter().flat_map(|id| ["--device", id]));
    command.args(common.plugin.iter().flat_map(|path| ["--plugin".as_ref(), path.as_os_str()]));
    command.args(common.installed_plugins.then_some("--installed-plugins"));
    let output = command.stderr(Stdio::inherit()).output()?;
    // A driver may print lines of its own.
    let printed = String::from_utf8_lossy(&output.stdout);
    let result = printed.lines().rev().find_map(|line| serde_json::from_str(line).ok().filter(Value::is_object));
    Ok(result.unwrap_or_else(|| json!({"ended": output.status.to_string()})))
}

/// Paths are all that could name a user or a machine in what the steps print. Of each, only a library's name stays.
fn remove_paths(value: &mut Value, home: Option<&str>) {
    let without_path = |word: &str| {
        let Some((_, last)) = word.rsplit_once(['/', '\\']) else { return word.to_owned() };
        let is_library = [".so", ".dll", ".dylib"].iter().any(|extension| last.contains(extension));
        if is_library { format!("…/{last}") } else { format!("…/{}", &last[last.trim_end().len()..]) }
    };
    match value {
        Value::String(text) => {
            // The home folder's name may have spaces.
            let homeless = home.map_or_else(|| text.clone(), |home| text.replace(home, "/"));
            *text = homeless.split_inclusive(char::is_whitespace).map(without_path).collect();
        }
        Value::Array(values) => values.iter_mut().for_each(|value| remove_paths(value, home)),
        Value::Object(fields) => fields.values_mut().for_each(|value| remove_paths(value, home)),
        _ => {}
    }
}

pub fn run(common: &Common, &Arguments { ref output, every, shrink }: &Arguments) -> Outcome {
    common.device.as_deref().map(gral::Device::open).transpose()?;
    let cannot_write = |error| format!("cannot write {}: {error}; --output names another file", output.display());
    File::create_new(output).map_err(cannot_write)?;
    let home = std::env::home_dir().and_then(|home| home.into_os_string().into_string().ok());
    // The file is written after each step, so that it keeps what was learned before a hang.
    let save = |report: &mut Value| {
        remove_paths(report, home.as_deref().filter(|home| home.len() > 1));
        fs::write(output, format!("{report:#}\n")).map_err(cannot_write)
    };

    let listing = step(common, common.device.as_deref(), "devices")?;
    let devices = listing["devices"].as_array().map_or(&[][..], Vec::as_slice);
    let has_others = devices.iter().any(|device| device["id"] != "cpu");
    let ids = devices.iter().filter_map(|device| device["id"].as_str()).filter(|&id| id != "cpu" || !has_others);
    let (system, mut is_fine) = (format!("{} {}", std::env::consts::OS, std::env::consts::ARCH), !devices.is_empty());
    let mut report = json!({"gral": env!("CARGO_PKG_VERSION"), "system": system, "listing": listing, "results": {}});
    save(&mut report)?;

    for id in ids {
        note!("checking {id}");
        let mut check = step(common, Some(id), &format!("check --every {every}"))?;
        let cases = check.get_mut("cases").and_then(Value::as_array_mut);
        is_fine &= cases.is_some_and(|cases| {
            cases.retain(|case| case["status"] != "pass");
            cases.iter().all(|case| case["status"] != "fail")
        });
        report["results"][id]["check"] = check;
        save(&mut report)?;

        note!("timing {id}");
        let shrink = shrink.map(|shrink| format!("--shrink {shrink}")).unwrap_or_default();
        let models = step(common, Some(id), &format!("bench models {shrink}"))?;
        is_fine &= models["failed"].as_array().is_some_and(Vec::is_empty);
        report["results"][id]["models"] = models;
        save(&mut report)?;
    }
    if common.json {
        say!("{report}");
    } else {
        say!("wrote {}{}", output.display(), if is_fine { "" } else { ", which has failures" });
    }
    Ok(if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
