//! Totals by op and shape.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use super::Label;

/// What [`summary`](super::summary) gives. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// One for each device, op, shape and route, with the most time first.
    pub rows: Vec<Row>,
}

/// The calls of one op with one shape on one device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// The device's id.
    pub device: String,
    /// The method of [`Stream`](crate::Stream) and its function, such as `binary Add`, or a custom kernel's name.
    pub op: String,
    /// The tensors' types and shapes, or for a product such as `f32 m=2 n=3 k=4 batch=1`.
    pub shape: String,
    /// What served it: a library or kernels, joined by ` + `, after `staged` if a tensor had to be copied for its
    /// strides. It is empty if the backend names none. The names differ between releases.
    pub route: String,
    /// How often it ran.
    pub calls: u64,
    /// The device's time for all of those.
    pub total: Duration,
    bytes: f64,
    flops: f64,
}

impl Summary {
    pub(super) fn new(mut rows: Vec<Row>) -> Self {
        rows.sort_by_key(|row| Reverse(row.total));
        Self { rows }
    }
}

impl Row {
    pub(super) fn new(key: &[String; 4]) -> Self {
        let [device, op, shape, route] = key.clone();
        Self { device, op, shape, route, calls: 0, total: Duration::ZERO, bytes: 0.0, flops: 0.0 }
    }

    pub(super) fn add(&mut self, label: &Label, time: Duration) {
        self.calls += 1;
        self.total += time;
        self.bytes += label.bytes;
        self.flops += label.flops;
    }

    /// The device's time for one call.
    pub fn mean(&self) -> Duration {
        self.total.div_f64(self.calls.max(1) as f64)
    }

    /// The least bytes that it reads and writes, over its time, unless only the device knows how many those are.
    pub fn bytes_per_second(&self) -> Option<f64> {
        self.rate(self.bytes)
    }

    /// For a matrix product or a convolution, two operations for each term, over its time.
    pub fn flops_per_second(&self) -> Option<f64> {
        self.rate(self.flops)
    }

    fn rate(&self, amount: f64) -> Option<f64> {
        (amount > 0.0 && !self.total.is_zero()).then(|| amount / self.total.as_secs_f64())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |of: fn(&Row) -> usize| self.rows.iter().map(of).max().unwrap_or(0).max("device".len());
        let (devices, ops) = (width(|row| row.device.len()), width(|row| row.op.len()));
        let routes = width(|row| row.route.len());
        let mut line = |[device, op, calls, total, mean, bytes, flops, route, shape]: [&str; 9]| {
            writeln!(
                f,
                "{device:devices$}  {op:ops$} {calls:>8} {total:>11} {mean:>10} {bytes:>8} {flops:>10}  \
                 {route:routes$}  {shape}"
            )
        };
        line(["device", "op", "calls", "total ms", "mean µs", "GB/s", "GFLOP/s", "route", "shape"])?;
        let billions = |rate: Option<f64>| rate.map_or_else(|| "-".into(), |rate| format!("{:.1}", rate / 1e9));
        self.rows.iter().try_for_each(|row| {
            let total = format!("{:.3}", row.total.as_secs_f64() * 1e3);
            let mean = format!("{:.1}", row.mean().as_secs_f64() * 1e6);
            let (bytes, flops) = (billions(row.bytes_per_second()), billions(row.flops_per_second()));
            line([&row.device, &row.op, &row.calls.to_string(), &total, &mean, &bytes, &flops, &row.route, &row.shape])
        })
    }
}
