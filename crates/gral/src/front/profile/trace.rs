//! A file in Chrome's trace event format. Each device is a process in it, and each stream a thread.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Label;
use crate::error::invalid;
use crate::{Error, Result};

/// It is written as the work ends, so a long trace takes no more memory than a short one.
pub(super) struct Trace {
    /// After a failure, its error.
    file: io::Result<BufWriter<File>>,
    path: PathBuf,
    origin: Instant,
    devices: Vec<String>,
    streams: Vec<u64>,
    is_empty: bool,
}

fn failure(path: &Path, error: &io::Error) -> Error {
    invalid!("cannot write the trace {}: {error}", path.display())
}

fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' | ..' ' => format!("\\u{:04x}", letter as u32),
        _ => letter.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

impl Trace {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file = Ok(BufWriter::new(File::create(path).map_err(|error| failure(path, &error))?));
        let (devices, streams) = (Vec::new(), Vec::new());
        let mut trace = Self { file, path: path.into(), origin: Instant::now(), devices, streams, is_empty: true };
        trace.write("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
        Ok(trace)
    }

    /// The present, on the trace's clock.
    pub(super) fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(super) fn add(&mut self, device: &str, stream: u64, label: &Label, start: Duration, length: Duration) {
        let known = self.devices.iter().position(|known| known == device);
        // Viewers take process 0 and thread 0 for the idle task.
        let track = format!("\"pid\":{},\"tid\":{}", known.unwrap_or(self.devices.len()) + 1, stream + 1);
        if known.is_none() {
            self.devices.push(device.into());
            self.name("process_name", &track, device);
        }
        if let Err(place) = self.streams.binary_search(&stream) {
            self.streams.insert(place, stream);
            self.name("thread_name", &track, &format!("stream {stream}"));
        }
        let [name, shape, route] = [&label.op, &label.shape, &label.route].map(|text| quoted(text));
        let [start, length] = [start, length].map(|time| time.as_nanos() as f64 / 1e3);
        self.event(&format!(
            r#""ph":"X","name":{name},{track},"ts":{start},"dur":{length},"args":{{"shape":{shape},"route":{route}}}"#
        ));
    }

    fn name(&mut self, what: &str, track: &str, name: &str) {
        self.event(&format!(r#""ph":"M","name":"{what}",{track},"args":{{"name":{}}}"#, quoted(name)));
    }

    fn event(&mut self, fields: &str) {
        let comma = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        self.write(&format!("{comma}\n{{{fields}}}"));
    }

    fn write(&mut self, text: &str) {
        if let Ok(Err(error)) = self.file.as_mut().map(|file| file.write_all(text.as_bytes())) {
            self.file = Err(error);
        }
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.write("\n]}\n");
        self.file.and_then(|mut file| file.flush()).map_err(|error| failure(&self.path, &error))
    }
}
