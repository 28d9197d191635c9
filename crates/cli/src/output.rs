//! Results on standard output, and progress on standard error.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// Like `println!`, but ends the program quietly once the reader has gone, as under `head`.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::output::line(format_args!($($format)*))
    };
}
pub(crate) use say;

pub fn line(text: fmt::Arguments<'_>) {
    if let Err(error) = writeln!(io::stdout(), "{text}") {
        if error.kind() != io::ErrorKind::BrokenPipe {
            note!("error: cannot write the output: {error}");
        }
        std::process::exit(1);
    }
}

/// Progress through named steps: a bar on a terminal, and elsewhere a line for each tenth of a long list.
pub struct Progress<'a> {
    names: &'a [&'a str],
    bar: ProgressBar,
    verbose: bool,
}

impl<'a> Progress<'a> {
    /// If `verbose`, each step is named before it runs, so that the last line tells what crashed.
    pub fn new(names: &'a [&'a str], verbose: bool) -> Self {
        let bar = if verbose { ProgressBar::hidden() } else { ProgressBar::new(names.len() as u64) };
        if let Ok(style) = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}") {
            bar.set_style(style);
        }
        let progress = Self { names, bar, verbose };
        progress.announce();
        progress
    }

    fn announce(&self) {
        let Some(&name) = self.names.get(self.bar.position() as usize) else { return };
        if self.verbose {
            note!("{name}");
        }
        self.bar.set_message(name.to_owned());
    }

    /// Ends a step.
    pub fn advance(&self, elapsed: Duration) {
        self.bar.inc(1);
        let (done, total) = (self.bar.position() as usize, self.names.len());
        if self.verbose {
            note!("  {:.1} ms", elapsed.as_secs_f64() * 1e3);
        } else if self.bar.is_hidden() && total >= 1000 && done % total.div_ceil(10) == 0 {
            note!("{done} of {total}");
        }
        self.announce();
    }

    /// Prints a line above the bar. Under `json` standard output is kept for the one value.
    pub fn aside(&self, json: bool, text: &str) {
        self.bar.suspend(|| if json { note!("{text}") } else { say!("{text}") });
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
