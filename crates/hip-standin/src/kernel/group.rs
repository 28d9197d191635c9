//! Runs a launch's blocks, with a fiber for each thread.
//!
//! A warp runs alone until each of its lanes has ended or is at a barrier, so a missing barrier shows. Warps take
//! their turns forward in even blocks and backward in odd ones, so it shows whichever way the data flows. At each
//! barrier, fence and atomic the [`Schedule`] may turn to another block.

use std::sync::Mutex;

use super::fiber::{first_frame, new_stack, switch};
use super::order::Schedule;
use super::shared::SharedMemory;
use super::{Kernel, Launch};

/// What the running thread sees: `standin::Registers` of `device.h`.
#[repr(C)]
pub(super) struct Registers {
    thread: [u32; 3],
    block: [u32; 3],
    block_size: [u32; 3],
    grid_size: [u32; 3],
    warp_size: u32,
    lane: u32,
    /// The lanes that took part in the last exchange, and what each gave.
    active: u64,
    values: [u64; 64],
    dynamic_shared: *mut u8,
    barrier: unsafe extern "C" fn(*mut Registers),
    exchange: unsafe extern "C" fn(*mut Registers, u64, u32),
    pause: unsafe extern "C" fn(*mut Registers),
    share: unsafe extern "C" fn(*mut Registers, *mut u8, usize),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    /// Offers `value` to the other lanes of its `width` of the warp.
    Exchanging {
        value: u64,
        width: u32,
    },
    /// At a fence or an atomic, where other blocks may go first.
    Paused,
    AtBarrier,
    Ended,
}

struct Fiber {
    thread: [u32; 3],
    stack_pointer: usize,
    state: State,
}

/// What the scheduler and the running fiber share. Both reach it through one raw pointer.
#[repr(C)]
struct Context {
    registers: Registers,
    kernel: &'static Kernel,
    arguments: *const *const u8,
    shared: SharedMemory,
    scheduler_stack: usize,
    fiber_stack: usize,
    /// Why the fiber gave way.
    state: State,
}

/// A block that has started, or the room for one.
struct Block<'a> {
    number: usize,
    stacks: &'a [usize],
    fibers: Vec<Fiber>,
    /// The warps that have got to the next barrier, or to their end.
    warps_done: usize,
    /// Its shared memory, while another block runs.
    saved: Vec<u8>,
}

pub(super) fn run(kernel: &'static Kernel, launch: &Launch, schedule: &mut Schedule) {
    static STACKS: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let (numbers, most_alive) = schedule.next_launch(count(launch.grid));
    let (mut stacks, threads) = (STACKS.lock().expect("no kernel panics"), count(launch.block));
    let missing = stacks.len()..most_alive * threads;
    stacks.extend(missing.map(new_stack));

    let arguments: Vec<*const u8> = launch.arguments.iter().map(|value| value.as_ptr()).collect();
    let shared = SharedMemory::new(launch.shared_bytes as usize);
    let registers = Registers {
        thread: [0; 3],
        block: [0; 3],
        block_size: launch.block,
        grid_size: launch.grid,
        warp_size: launch.function.warp,
        lane: 0,
        active: 0,
        values: [0; 64],
        dynamic_shared: shared.dynamic(),
        barrier,
        exchange,
        pause,
        share,
    };
    let (arguments, state) = (arguments.as_ptr(), State::Ready);
    let mut context = Context { registers, kernel, arguments, shared, scheduler_stack: 0, fiber_stack: 0, state };
    let context = &raw mut context;

    let mut alive: Vec<_> = stacks.chunks(threads).take(most_alive).map(|it| Block::new(it, launch.block)).collect();
    let mut waiting = numbers.into_iter();
    // SAFETY: the lock gives this call the stacks, each block has its own, and no fiber runs outside `step`.
    unsafe {
        alive.iter_mut().zip(&mut waiting).for_each(|(block, number)| block.start(number, context));
        // The block whose shared memory is in place.
        let mut current = None;
        while !alive.is_empty() {
            let next = schedule.below(alive.len());
            if current != Some(next) {
                if let Some(previous) = current.replace(next) {
                    (*context).shared.save(&mut alive[previous].saved);
                }
                (*context).shared.restore(&alive[next].saved);
                (*context).registers.block = coordinates(launch.grid, alive[next].number);
            }
            if alive[next].step(context) {
                continue;
            }
            let name = &launch.function.name;
            assert!((*context).shared.guard_is_intact(), "{name} writes past its dynamic shared memory");
            current = None;
            match waiting.next() {
                Some(number) => alive[next].start(number, context),
                None => drop(alive.swap_remove(next)),
            }
        }
    }
}

fn count(sizes: [u32; 3]) -> usize {
    sizes.iter().map(|&size| size as usize).product()
}

/// The place in a grid or a block that has this number, counting with x fastest.
fn coordinates(sizes: [u32; 3], number: usize) -> [u32; 3] {
    let [width, height, _] = sizes.map(|size| size as usize);
    [number % width, number / width % height, number / width / height].map(|place| place as u32)
}

impl<'a> Block<'a> {
    fn new(stacks: &'a [usize], size: [u32; 3]) -> Self {
        let fiber = |number| Fiber { thread: coordinates(size, number), stack_pointer: 0, state: State::Ended };
        Self { number: 0, stacks, fibers: (0..stacks.len()).map(fiber).collect(), warps_done: 0, saved: Vec::new() }
    }

    /// # Safety
    ///
    /// No fiber is alive on its stacks.
    unsafe fn start(&mut self, number: usize, context: *mut Context) {
        self.number = number;
        self.saved.clear();
        for (fiber, &top) in self.fibers.iter_mut().zip(self.stacks) {
            // SAFETY: by the caller's word.
            (fiber.stack_pointer, fiber.state) = (unsafe { first_frame(top, run_thread, context) }, State::Ready);
        }
    }

    /// Runs until a warp pauses or all have met at a barrier. Returns whether the block has more to do.
    ///
    /// # Safety
    ///
    /// It was started with `context`, which holds its index and its shared memory.
    unsafe fn step(&mut self, context: *mut Context) -> bool {
        // SAFETY: no fiber is running.
        let warp_size = unsafe { (*context).registers.warp_size } as usize;
        let warps = self.fibers.len().div_ceil(warp_size);
        while self.warps_done < warps {
            let warp = if self.number % 2 == 1 { warps - 1 - self.warps_done } else { self.warps_done };
            let lanes = warp * warp_size..self.fibers.len().min((warp + 1) * warp_size);
            // SAFETY: the fibers were started, and only this resumes them.
            if unsafe { run_warp(context, &mut self.fibers[lanes]) } {
                return true;
            }
            self.warps_done += 1;
        }
        self.warps_done = 0;
        let waiting = self.fibers.iter_mut().filter(|fiber| fiber.state == State::AtBarrier);
        waiting.map(|fiber| fiber.state = State::Ready).count() > 0
    }
}

/// Runs until each lane has ended or is at a barrier, or else returns true as soon as some have paused.
///
/// # Safety
///
/// Each lane's stack pointer is its first frame, or where it last gave way.
unsafe fn run_warp(context: *mut Context, lanes: &mut [Fiber]) -> bool {
    loop {
        // Lanes that diverged into a narrow shuffle finish it before the whole warp meets again.
        let (mut narrowest, mut paused) = (None, false);
        for (lane, fiber) in lanes.iter_mut().enumerate() {
            if matches!(fiber.state, State::Ready | State::Paused) {
                // SAFETY: the fiber can be resumed, and switches back here when it gives way.
                unsafe {
                    ((*context).registers.thread, (*context).registers.lane) = (fiber.thread, lane as u32);
                    switch(&raw mut (*context).scheduler_stack, fiber.stack_pointer);
                    (fiber.stack_pointer, fiber.state) = ((*context).fiber_stack, (*context).state);
                }
            }
            paused |= fiber.state == State::Paused;
            if let State::Exchanging { width, .. } = fiber.state {
                narrowest = Some(width.min(narrowest.unwrap_or(width)));
            }
        }
        // A lane that has paused may yet join the shuffle.
        let Some(narrowest) = narrowest.filter(|_| !paused) else { return paused };
        // SAFETY: no fiber is running.
        let registers = unsafe { &mut (*context).registers };
        registers.active = 0;
        for (lane, fiber) in lanes.iter_mut().enumerate() {
            if let State::Exchanging { value, width } = fiber.state
                && width == narrowest
            {
                registers.active |= 1 << lane;
                registers.values[lane] = value;
                fiber.state = State::Ready;
            }
        }
    }
}

unsafe extern "C" fn run_thread(context: *mut Context) {
    // SAFETY: the launch bound one argument for each parameter, and this runs on a fiber.
    unsafe {
        ((*context).kernel.run)(context.cast(), (*context).arguments);
        give_way(context, State::Ended);
    }
}

unsafe extern "C" fn barrier(registers: *mut Registers) {
    // SAFETY: kernels call this on their fibers, and the registers are the first field of the context.
    unsafe { give_way(registers.cast(), State::AtBarrier) }
}

unsafe extern "C" fn exchange(registers: *mut Registers, value: u64, width: u32) {
    // SAFETY: as in `barrier`.
    unsafe { give_way(registers.cast(), State::Exchanging { value, width }) }
}

unsafe extern "C" fn pause(registers: *mut Registers) {
    // SAFETY: as in `barrier`.
    unsafe { give_way(registers.cast(), State::Paused) }
}

unsafe extern "C" fn share(registers: *mut Registers, start: *mut u8, bytes: usize) {
    // SAFETY: the registers are the first field of the context, and the variable is a static of the kernel's library.
    unsafe { (*registers.cast::<Context>()).shared.declare(std::ptr::slice_from_raw_parts_mut(start, bytes)) }
}

/// # Safety
///
/// The caller runs on a fiber of `context`.
#[inline(always)]
unsafe fn give_way(context: *mut Context, state: State) {
    // SAFETY: the scheduler saved its stack pointer when it resumed this fiber.
    unsafe {
        (*context).state = state;
        switch(&raw mut (*context).fiber_stack, (*context).scheduler_stack);
    }
}
