//! The suite on each backend, the suite on backends with planted faults, and case files.

mod backends;
mod cpu;
mod faults;
mod files;
mod oclgrind;
mod sampling;
mod toy;

use gral::Device;
use gral_conformance::{Report, Suite};

fn run(suite: &Suite, device: &Device) -> gral::Result<Vec<Report>> {
    let mut reports = Vec::new();
    suite.run(device, |report| reports.push(report))?;
    Ok(reports)
}

fn main() -> std::process::ExitCode {
    gral_testing::run([
        backends::tests(),
        cpu::tests(),
        faults::tests(),
        files::tests(),
        oclgrind::tests(),
        sampling::tests(),
    ])
}
