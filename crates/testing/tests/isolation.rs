//! What an isolated test inherits.

use std::env;
use std::process::ExitCode;

use gral_testing::{Need, Test};

static MEDDLING_LIBRARY: Need = Need::new("meddling", || {
    // SAFETY: this program has one test, and its main thread is waiting for it.
    unsafe {
        env::set_var("ADDED_BY_A_LIBRARY", "1");
        env::remove_var("PATH");
    }
    Ok(())
});

fn a_child_gets_the_environment_from_before_any_test() {
    assert_eq!(env::var_os("ADDED_BY_A_LIBRARY"), None);
    assert!(env::var_os("PATH").is_some());
}

fn main() -> ExitCode {
    let test = Test::of(a_child_gets_the_environment_from_before_any_test);
    gral_testing::run([vec![test.needs(&MEDDLING_LIBRARY).isolated(|_| Ok(()))]])
}
