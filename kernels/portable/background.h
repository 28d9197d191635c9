// Copies to shared memory that pass through no registers, on devices that have them.

#if defined(GRAL_CUDA) && __CUDA_ARCH__ >= 800
#define HAS_BACKGROUND_COPIES 1

// Copies 16 bytes to shared memory in the background, until the thread awaits them. It takes no cache policy, of which
// the compiler of CUDA 13.0 may make an illegal instruction.
GRAL_FN void stage_chunk(u8* to, const u8* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 ::"r"((u32)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from)) : "memory");
}
GRAL_FN void await_staged() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#else
#define HAS_BACKGROUND_COPIES 0

GRAL_FN void await_staged() {}
#endif
