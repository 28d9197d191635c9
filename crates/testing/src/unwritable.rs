//! Outputs that a program cannot write to.

use std::fs::File;
use std::io;
use std::process::Stdio;

/// A pipe whose reader has gone.
pub fn closed_pipe() -> io::Result<Stdio> {
    io::pipe().map(|(_reader, writer)| writer.into())
}

/// A file on a disk that is full. Only Linux and the BSDs have one.
pub fn full_disk() -> io::Result<Stdio> {
    File::options().write(true).open("/dev/full").map(Stdio::from)
}
