//! The stand-in runs blocks in the order that it is told to, and keeps their shared memory apart.

use gral_hip::{Buffer, Launch, MemoryKind};
use gral_hip_standin::harness::{self, STAND_IN};
use gral_testing::{Outcome, Test};

use crate::{kernel, stream};

const BLOCKS: usize = 40;

pub fn tests() -> Vec<Test> {
    let in_order = |test: Test, orders: &'static str| {
        test.needs(&STAND_IN)
            .isolated(move |child| harness::use_stand_in(child.env("GRAL_STANDIN_ORDER", orders).command()))
    };
    vec![
        in_order(Test::of(launches_take_the_orders_by_turns), "forward,reversed,shuffled,interleaved"),
        in_order(Test::of(shared_memory_starts_poisoned), "forward"),
    ]
}

/// When each block got to its two atomics.
fn tickets() -> Outcome<Vec<[i32; 2]>> {
    let stream = stream(0)?;
    let zeros = |len| Buffer::<i32>::new(stream.context(), MemoryKind::Pinned, len);
    let (mut taken, mut next) = (zeros(2 * BLOCKS)?, zeros(1)?);
    let launch = Launch::new([BLOCKS as u32, 1, 1], [128, 1, 1]).shared_bytes(4);
    // SAFETY: there are two tickets for each block, and one counter.
    unsafe {
        stream.launch(&kernel(stream.context(), "tickets")?, &launch, &[(&mut taken).into(), (&mut next).into()])
    }?;
    let taken = taken.host()?.to_vec();
    let mut sorted = taken.clone();
    sorted.sort();
    assert!(sorted.into_iter().eq(0..2 * BLOCKS as i32), "blocks saw each other's shared memory: {taken:?}");
    Ok(taken.as_chunks().0.to_vec())
}

fn launches_take_the_orders_by_turns() -> Outcome {
    let [forward, reversed, shuffled, interleaved] = [tickets()?, tickets()?, tickets()?, tickets()?];
    let overtaken = |tickets: &[[i32; 2]]| tickets.iter().filter(|[before, after]| after - before > 1).count();
    assert!(forward.is_sorted() && reversed.iter().rev().is_sorted());
    assert!(!shuffled.is_sorted() && !shuffled.iter().rev().is_sorted(), "{shuffled:?}");
    assert_eq!([&forward, &reversed, &shuffled].map(|tickets| overtaken(tickets)), [0; 3]);
    assert!(overtaken(&interleaved) > BLOCKS / 2, "{interleaved:?}");
    Ok(())
}

fn shared_memory_starts_poisoned() -> Outcome {
    let stream = stream(0)?;
    let function = kernel(stream.context(), "reads_what_the_last_block_left")?;
    let mut x = Buffer::<i32>::new(stream.context(), MemoryKind::Pinned, 2)?;
    // SAFETY: there is an element for each block.
    unsafe { stream.launch(&function, &Launch::new([2, 1, 1], [1; 3]), &[(&mut x).into()]) }?;
    assert_eq!(x.host()?[..], [-1, -1]);
    Ok(())
}
