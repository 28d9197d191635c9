//! The wrapper on the stand-in runtime, and on ROCm's real libraries with no GPU.

mod orders;
mod real;
mod runtime;
mod strictness;

use std::process::ExitCode;

use gral_hip::hiprtc::Program;
use gral_hip::{Context, Device, Function, Module, Result, Stream};
use gral_hip_standin::harness;

fn main() -> ExitCode {
    gral_testing::run([
        harness::on_stand_in(runtime::tests()),
        harness::on_stand_in(strictness::tests()),
        orders::tests(),
        real::tests(),
    ])
}

/// A new stream on device `index`. Device 0 has warps of 64, and device 1 of 32.
fn stream(index: usize) -> Result<Stream> {
    Stream::new(&Context::primary(Device::get(index)?)?)
}

fn kernel(context: &Context, name: &str) -> Result<Function> {
    let target = format!("--offload-arch={}", context.device().properties()?.architecture);
    let image = Program::compile("kernels.hip", include_str!("kernels.hip"), &[], &[&target])?.image()?;
    // SAFETY: the image is the compiler's own.
    unsafe { Module::load(context, &image) }?.function(name)
}
