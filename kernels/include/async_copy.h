// Async copies to shared memory, which pass through no registers. They need compute capability 8.0.

GRAL_FN u32 shared_address(const void* place) { return (u32)__cvta_generic_to_shared(place); }

// Starts a copy of 16 bytes, which the thread must await. It takes no cache policy, of which
// the compiler of CUDA 13.0 may make an illegal instruction.
GRAL_FN void copy_chunk_async(u8* to, const u8* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 ::"r"(shared_address(to)), "l"(__cvta_generic_to_global(from)) : "memory");
}

// The place `count` runs of so many bytes on, in one instruction, of which the compiler would make three.
template <u32 BYTES> GRAL_FN const u8* advanced(const u8* place, u32 count) {
    asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(place) : "r"(count), "n"(BYTES));
    return place;
}

// Starts a copy of 8 or 16 bytes to a `shared_address`, or else writes zeros there and reads nothing.
template <u32 BYTES> GRAL_FN void copy_or_clear_async(u32 to, const u8* from, bool copies) {
#define COPY_OR_CLEAR(level)                                                         \
    asm volatile("cp.async." level ".shared.global.L2::128B [%0], [%1], %2, %3;"     \
                 ::"r"(to), "l"(__cvta_generic_to_global(from)), "n"(BYTES), "r"(copies ? BYTES : 0) : "memory")
    if constexpr (BYTES == 16) COPY_OR_CLEAR("cg");
    else COPY_OR_CLEAR("ca");
}

GRAL_FN void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Makes a batch of the copies since the last one.
GRAL_FN void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
GRAL_FN void await_all_but_last_batch() { asm volatile("cp.async.wait_group 1;" ::: "memory"); }
