// Hopper's tensor cores, which only compute capability 9.0 has, and the barriers that go with them.
//
// A warp group multiplies 64 rows, 16 a warp, into the fragments of sm80.h. A product runs in the background, and reads
// its right side from shared memory, in panels with the 128-byte swizzle.

#include "async_copy.h"
#include "mma/sm80.h"

#define WARP_GROUP 128

// A barrier in shared memory, whose phase ends when `count` threads have arrived.
GRAL_FN void start_barrier(u64* barrier, u32 count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count) : "memory");
}
GRAL_FN void arrive(u64* barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
// The thread counts as arrived once its async copies so far are done. Tensor cores may then read them with no proxy
// fence, as they do in CUTLASS.
GRAL_FN void arrive_after_copies(u64* barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}
// Waits for the end of an even or an odd phase. A new barrier counts as having just ended an odd one.
GRAL_FN void await_phase(u64* barrier, u32 parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again;}"
                 ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}

GRAL_FN void await_named(u32 number, u32 threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
GRAL_FN void arrive_named(u32 number, u32 threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

template <u32 COUNT>
GRAL_FN void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <u32 COUNT> GRAL_FN void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// Of a matrix that starts at a multiple of 1,024 bytes. Adding n moves it on by n chunks. `panel_bytes` counts only for
// the right side of `multiply_held`.
GRAL_FN u64 describe(const u8* matrix, u32 panel_bytes) {
    const u64 eight_rows = 1024 / 16, swizzle_128 = 1;
    return (shared_address(matrix) & 0x3FFFF) / 16 | panel_bytes / 16 << 16 | eight_rows << 32 | swizzle_128 << 62;
}

GRAL_FN void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
GRAL_FN void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
// Waits for all but the last so many commits.
template <u32 LEFT>
GRAL_FN void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory"); }

// The compiler does not know that a product uses its registers until it is awaited. No use of these crosses this point.
template <u32 COUNT> GRAL_FN void pin(Fragment (&fragments)[COUNT]) {
    GRAL_UNROLL for (u32 i = 0; i < 4 * COUNT; i++) asm volatile("" : "+f"(fragments[i / 4].values[i % 4])::"memory");
}
template <u32 COUNT> GRAL_FN void pin(u32 (&sides)[COUNT][4]) {
    GRAL_UNROLL for (u32 i = 0; i < 4 * COUNT; i++) asm volatile("" : "+r"(sides[i / 4][i % 4])::"memory");
}

#define SUMS_1(n) "+f"(c[n].values[0]), "+f"(c[n].values[1]), "+f"(c[n].values[2]), "+f"(c[n].values[3])
#define SUMS_2(n) SUMS_1(n), SUMS_1(n + 1)
#define SUMS_8(n) SUMS_2(n), SUMS_2(n + 2), SUMS_2(n + 4), SUMS_2(n + 6)
#define SUMS_64 SUMS_8(0)
#define SUMS_80 SUMS_8(0), SUMS_2(8)
#define SUMS_128 SUMS_8(0), SUMS_8(8)
#define TEN(t) "%" t "0,%" t "1,%" t "2,%" t "3,%" t "4,%" t "5,%" t "6,%" t "7,%" t "8,%" t "9"
#define NAMES_64 TEN("") "," TEN("1") "," TEN("2") ",%30,%31"
#define NAMES_80 TEN("") "," TEN("1") "," TEN("2") "," TEN("3")
#define NAMES_128 NAMES_80 "," TEN("4") "," TEN("5") ",%60,%61,%62,%63"
#define WGMMA_OF(type, width, adds, sides, ...)                                                                 \
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #width    \
                 "k16.f32." type "." type " {" NAMES_##width "}, " sides ";}" : SUMS_##width : __VA_ARGS__)
#define WGMMA(...)                                                \
    if constexpr (TYPE == GRAL_F16) WGMMA_OF("f16", __VA_ARGS__); \
    else WGMMA_OF("bf16", __VA_ARGS__)

// c = a * b^T, or with `adds` c += that, over 16 columns of two matrices in shared memory.
template <u32 TYPE, u32 COUNT> GRAL_FN void multiply_shared(Fragment (&c)[COUNT], u64 a, u64 b, u32 adds) {
    static_assert(COUNT == 8 || COUNT == 10 || COUNT == 16, "each width has its own instruction");
    if constexpr (COUNT == 8) {
        WGMMA(64, "%34", "%32, %33, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds));
    } else if constexpr (COUNT == 10) {
        WGMMA(80, "%42", "%40, %41, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds));
    } else {
        WGMMA(128, "%66", "%64, %65, adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(adds));
    }
}

// c += a * b, for a left side in registers, and 16 rows of WIDTH columns in shared memory.
template <u32 TYPE, u32 WIDTH> GRAL_FN void multiply_held(Fragment* c, const u32* a, u64 b) {
    static_assert(WIDTH == 64 || WIDTH == 128, "each width has its own instruction");
    if constexpr (WIDTH == 64) {
        WGMMA(64, "1", "{%32, %33, %34, %35}, %36, adds, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
    } else {
        WGMMA(128, "1", "{%64, %65, %66, %67}, %68, adds, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
    }
}
