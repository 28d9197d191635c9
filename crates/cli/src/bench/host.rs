//! The rows that time the host.

use std::hint::black_box;
use std::time::Instant;

use gral::{Binary, Stream};

use super::timing::median;
use super::{Bound, Row};
use crate::Outcome;

/// A shared host changes its pace from one millisecond to the next, so a median needs many.
const ROUNDS: usize = 401;
/// Few enough that no driver's queue fills up.
const CALLS: usize = 200;
const LENGTH: usize = 32;

/// Microseconds for one of many calls.
fn round<E>(mut call: impl FnMut() -> Result<(), E>) -> Result<f64, E> {
    let start = Instant::now();
    (0..CALLS).try_for_each(|_| call())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / CALLS as f64)
}

fn row(name: &str, bytes: usize, rounds: Vec<f64>) -> Row {
    Row { name: name.into(), micros: median(rounds), bytes: bytes as u64, bound: Bound::Other, shape: None }
}

/// Queues a small add. On CUDA the raw driver does so too, in alternate rounds, so that both meet the same noise.
pub fn launch(stream: &Stream) -> Outcome<Vec<Row>> {
    let values: Vec<_> = (0..LENGTH).map(|i| i as f32).collect();
    let (a, b, mut y) = (stream.upload(&values)?, stream.upload(&[0.5f32; LENGTH])?, stream.zeros::<f32>(LENGTH)?);
    stream.binary(Binary::Add, &a, &b, &mut y)?;
    if !stream.download(&y)?.iter().zip(&values).all(|(sum, value)| *sum == value + 0.5) {
        return Err("the sum is wrong".into());
    }
    #[cfg(feature = "cuda")]
    let (raw, mut raw_rounds) = (super::raw_cuda::RawAdd::beside(stream.device())?, Vec::new());
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(round(|| stream.binary(Binary::Add, &a, &b, &mut y))?);
        stream.synchronize()?;
        #[cfg(feature = "cuda")]
        if let Some(raw) = &raw {
            raw_rounds.push(raw.with_current(|| round(|| raw.launch()))?);
            raw.synchronize()?;
        }
    }
    let results = [
        ("launch", rounds),
        #[cfg(feature = "cuda")]
        ("launch_raw", raw_rounds),
    ];
    let timed = results.into_iter().filter(|(_, rounds)| !rounds.is_empty());
    Ok(timed.map(|(name, rounds)| row(name, 3 * LENGTH * size_of::<f32>(), rounds)).collect())
}

/// Takes 1 MiB from a warm pool, and drops it.
pub fn alloc(stream: &Stream) -> Outcome<Vec<Row>> {
    let cycle = || stream.alloc::<u8>(1 << 20).map(|buffer| drop(black_box(buffer)));
    Ok(vec![row("alloc", 0, (0..ROUNDS).map(|_| round(cycle)).collect::<Result<_, _>>()?)])
}
