//! Programs that follow the manual of release 0.1. They are frozen: a change that needs one edited breaks users too.
//!
//! `items.txt` lists that release's public items, for `cargo xtask check-api`.

mod backend;
mod manual;
mod operations;
mod plugin;
mod runtime;

fn main() -> std::process::ExitCode {
    let tests = [backend::tests(), manual::tests(), operations::tests(), plugin::tests(), runtime::tests()];
    // Each is a program of its own, which may register a backend or count a pool's hits.
    gral_testing::run([tests.into_iter().flatten().map(|test| test.isolated(|_| Ok(()))).collect()])
}
