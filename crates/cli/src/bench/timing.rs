//! Median times.

use std::time::Duration;

use gral::{Graph, Stream};

/// About how long a row is warmed up for, and how long it is then timed for.
const WARM_UP: Duration = Duration::from_millis(10);
const MEASURE: Duration = Duration::from_millis(50);
/// Arithmetic takes a GPU to its power limit, and its clock then falls at some moment in the next 20 to 60 ms. So it is
/// timed in this many bursts, each after a rest.
const BURSTS: usize = 7;
const BURST: Duration = Duration::from_millis(10);
const REST: Duration = Duration::from_millis(200);
/// A graph is replayed 3 to 9 times, as far as fits in this.
const REPLAYS: Duration = Duration::from_millis(30);

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The device's time for one call of `launch`, in microseconds.
///
/// The calls are queued back to back with an event after each, so the device never waits for the host.
pub fn on_device(stream: &Stream, launch: impl FnMut() -> gral::Result<()>) -> gral::Result<f64> {
    back_to_back(stream, WARM_UP, MEASURE, launch)
}

/// As [`on_device`], for work that draws a GPU's full power.
pub fn in_bursts(stream: &Stream, mut launch: impl FnMut() -> gral::Result<()>) -> gral::Result<f64> {
    let burst = |_| {
        std::thread::sleep(REST);
        back_to_back(stream, Duration::ZERO, BURST, &mut launch)
    };
    (0..BURSTS).map(burst).collect::<gral::Result<_>>().map(median)
}

/// The device's time for one replay, in microseconds. Each starts on an idle device, as a peer's graph does.
pub fn replayed(stream: &Stream, graph: &Graph) -> gral::Result<f64> {
    stream.replay(graph)?;
    let mut times = Vec::new();
    while times.len() < 3 || times.len() < 9 && times.iter().sum::<Duration>() < REPLAYS {
        stream.synchronize()?;
        let start = stream.record()?;
        stream.replay(graph)?;
        let end = stream.record()?;
        stream.synchronize()?;
        times.push(end.elapsed_since(&start)?);
    }
    Ok(median(times.iter().map(|time| time.as_secs_f64() * 1e6).collect()))
}

fn back_to_back(
    stream: &Stream,
    warm_up: Duration,
    measure: Duration,
    mut launch: impl FnMut() -> gral::Result<()>,
) -> gral::Result<f64> {
    let mut time = |calls: usize| -> gral::Result<Vec<f64>> {
        let mut events = vec![stream.record()?];
        for _ in 0..calls {
            launch()?;
            events.push(stream.record()?);
        }
        stream.synchronize()?;
        events.windows(2).map(|pair| Ok(pair[1].elapsed_since(&pair[0])?.as_secs_f64() * 1e6)).collect()
    };
    // The first call may compile a kernel or touch new pages, so the second gives the estimate.
    let estimate = time(2)?[1];
    let calls = |budget: Duration| ((budget.as_secs_f64() * 1e6 / estimate) as usize).min(200);
    let warm_up = calls(warm_up);
    Ok(median(time(warm_up + calls(measure).max(3))?.split_off(warm_up)))
}
