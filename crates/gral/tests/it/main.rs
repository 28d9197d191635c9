//! The front and the runtime around it, on every device that this machine has, and on test backends.

// Each block does what its test is about, with memory that the test owns.
#![allow(clippy::undocumented_unsafe_blocks)]

mod adoption;
mod arena;
mod attention;
mod devices;
mod dlpack;
mod endurance;
mod examples;
mod expressions;
mod faults;
mod gradients;
mod graphs;
mod kernels;
mod layers;
mod memory;
mod misuse;
mod numbers;
mod ordering;
mod plugins;
mod profile;
mod programs;
mod support;
mod tables;
mod views;

/// The tests that run on each target.
fn cases() -> Vec<support::Case> {
    [
        adoption::cases(),
        arena::cases(),
        attention::cases(),
        devices::cases(),
        dlpack::cases(),
        expressions::cases(),
        faults::cases(),
        graphs::cases(),
        kernels::cases(),
        memory::cases(),
        misuse::cases(),
        numbers::cases(),
        programs::cases(),
        tables::cases(),
    ]
    .concat()
}

fn main() -> std::process::ExitCode {
    if std::env::var_os("POCL_DEVICES").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("POCL_DEVICES", "pthread pthread") };
    }
    gral_testing::run([
        support::on_every_target(cases()),
        adoption::tests(),
        attention::tests(),
        devices::tests(),
        dlpack::tests(),
        endurance::tests(),
        examples::tests(),
        expressions::tests(),
        faults::tests(),
        gradients::tests(),
        layers::tests(),
        memory::tests(),
        numbers::tests(),
        ordering::tests(),
        plugins::tests(),
        profile::tests(),
        views::tests(),
    ])
}
