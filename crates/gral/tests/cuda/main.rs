//! The `cuda` adapter's faults and scratch memory, on the stand-in driver, and collectives, on that and on a real GPU.

mod collective;
mod dlpack;
mod faults;
mod scratch;

fn main() -> std::process::ExitCode {
    gral_testing::run([collective::tests(), dlpack::tests(), faults::tests(), scratch::tests()])
}
