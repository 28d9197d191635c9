// Async copies to shared memory, which pass through no registers. They need compute capability 8.0.

// Starts a copy of 16 bytes, which the thread must await. It takes no cache policy, of which
// the compiler of CUDA 13.0 may make an illegal instruction.
GRAL_FN void copy_chunk_async(u8* to, const u8* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 ::"r"((u32)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from)) : "memory");
}
GRAL_FN void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
