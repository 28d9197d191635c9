//! Runs a test once for each backend, on its first device. `GRAL_DEVICE` narrows that to the device that it names.

use gral::{Device, DeviceKind};
use gral_testing::{Need, Outcome, Test};

static BACKENDS: [(&str, Need); 4] = [
    ("cpu", Need::new("cpu", || open("cpu").map(drop))),
    ("cuda", Need::new("cuda", || open("cuda").map(drop))),
    ("rocm", Need::new("rocm", || open("rocm").map(drop))),
    ("opencl", Need::new("opencl", || open("opencl").map(drop))),
];

/// The device that `GRAL_DEVICE` names.
pub fn chosen() -> Option<String> {
    std::env::var("GRAL_DEVICE").ok().filter(|id| !id.is_empty())
}

fn open(backend: &str) -> Outcome<Device> {
    Ok(Device::open(&chosen().unwrap_or(backend.into()))?)
}

/// Tests named `module::function::backend`.
pub fn on_each<F: Fn(&Device) -> Outcome + Copy + Send + 'static>(needs: &[&'static Need], body: F) -> Vec<Test> {
    on_some(|_| true, needs, body)
}

/// The same for work that is too long for a CPU: it runs on CUDA and ROCm, or on any device that `GRAL_DEVICE` names.
pub fn on_gpus<F: Fn(&Device) -> Outcome + Copy + Send + 'static>(needs: &[&'static Need], body: F) -> Vec<Test> {
    on_some(|backend| matches!(backend, "cuda" | "rocm"), needs, body)
}

fn on_some<F>(by_default: fn(&str) -> bool, needs: &[&'static Need], body: F) -> Vec<Test>
where
    F: Fn(&Device) -> Outcome + Copy + Send + 'static,
{
    let name = std::any::type_name::<F>().split_once("::").map_or("", |(_, name)| name);
    let wanted =
        BACKENDS.iter().filter(|(backend, _)| chosen().map_or(by_default(backend), |id| id.starts_with(backend)));
    let tests = wanted.map(|(backend, present)| {
        let test = Test::new(format!("{name}::{backend}"), move || body(&open(backend)?)).needs(present);
        needs.iter().fold(test, |test, need| test.needs(need))
    });
    tests.collect()
}

/// Whether GPU kernels run on a CPU, as they do on PoCL. Real models get shorter runs there.
pub fn is_slow(device: &Device) -> bool {
    device.backend() != "cpu" && device.properties().kind == DeviceKind::Cpu
}
