//! Stacks, and the switch from one to another.

use std::arch::{asm, naked_asm};

use crate::machine::memory::map;

const STACK_BYTES: usize = 128 << 10;
const GUARD_BYTES: usize = 4096;

/// Makes a stack above a page that faults, and returns its top.
pub(super) fn new_stack(index: usize) -> usize {
    // SAFETY: the first mapping replaces nothing, and the second replaces part of the first.
    unsafe {
        let bottom = map(0..STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE, 0);
        map(bottom..bottom + GUARD_BYTES, libc::PROT_NONE, libc::MAP_FIXED);
        // Staggered, or the tops of all stacks would compete for the same cache sets.
        bottom + STACK_BYTES - (index % 61) * 192
    }
}

/// Writes what `switch` pops for a fiber that has yet to start, and returns its stack pointer. `body` must not return.
///
/// # Safety
///
/// `top` is the top of an unused stack.
pub(super) unsafe fn first_frame<T>(top: usize, body: unsafe extern "C" fn(*mut T), argument: *mut T) -> usize {
    // rbx, rbp and where to go on.
    let frame = [argument as usize, body as usize, start as *const () as usize];
    let stack_pointer = top - size_of_val(&frame);
    // SAFETY: the frame fits on the stack.
    unsafe { (stack_pointer as *mut [usize; 3]).write(frame) };
    stack_pointer
}

/// Saves this code's place at `save`, and resumes the code that saved `target`.
///
/// It has no `call` and no `ret`, so the processor's stack of return addresses stays in step: a fiber resumes in the
/// same chain of calls that the one before it left.
///
/// # Safety
///
/// `target` is a first frame, or was saved by this and has not been resumed since.
#[inline(always)]
pub(super) unsafe fn switch(save: *mut usize, target: usize) {
    // SAFETY: by the caller's word. Each register is either saved here or declared as lost.
    unsafe {
        asm!(
            "lea rax, [rip + 2f]; push rax; push rbp; push rbx",
            "mov [rdi], rsp",
            "mov rsp, rsi",
            "pop rbx; pop rbp; pop rax; jmp rax",
            "2:",
            in("rdi") save, in("rsi") target,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
}

#[unsafe(naked)]
unsafe extern "C" fn start() {
    naked_asm!("mov rdi, rbx", "call rbp", "ud2")
}
