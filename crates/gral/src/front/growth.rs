//! Tests that the front's work grows no faster than its input, by counting its looks at blocks of memory.

use std::cell::Cell;

use crate::{Buffer, Device, Result, Stream};

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn count_step() {
    STEPS.set(STEPS.get() + 1);
}

const COUNT: usize = 2000;

#[track_caller]
fn assert_linear(work: impl FnOnce(&Device) -> Result<()>) {
    let device = Device::from_backend(&*crate::backend::find("cpu").unwrap(), 0).unwrap();
    STEPS.set(0);
    work(&device).unwrap();
    assert!((COUNT..20 * COUNT).contains(&STEPS.get()), "{} steps for {COUNT} blocks", STEPS.get());
}

fn many(stream: &Stream) -> Result<Vec<Buffer<f32>>> {
    (0..COUNT).map(|_| stream.zeros(16)).collect()
}

#[test]
fn many_streams_with_a_temporary_each() {
    assert_linear(|device| {
        let streams = (0..COUNT).map(|_| device.stream()).collect::<Result<Vec<_>>>()?;
        streams.iter().try_for_each(|stream| stream.zeros::<f32>(16).map(drop))
    });
}

#[test]
fn many_blocks_that_another_stream_dropped() {
    assert_linear(|device| {
        let (first, second) = (device.stream()?, device.stream()?);
        drop(many(&first)?);
        many(&second).map(drop)
    });
}

#[test]
fn a_capture_with_many_live_buffers() {
    assert_linear(|device| {
        device.stream()?.capture(|stream| (0..2).try_for_each(|_| many(stream).map(drop))).map(drop)
    });
}
