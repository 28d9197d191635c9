// Hopper's products of a left side in registers by 16 to 256 rows of shared memory, and the bulk copies that bring those.

#include "mma/sm90a_copies.h"
#include "mma/sm90a_wide.h"

// Bulk copies see what this thread has written to shared memory, such as a new barrier.
GRAL_FN void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Both places, and the size, are multiples of 16 bytes.
GRAL_FN void copy_bulk(u8* to, const u8* from, u32 bytes, u64* barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

#define SUMS_16 SUMS_2(0)
#define SUMS_32 SUMS_2(0), SUMS_2(2)
#define SUMS_96 SUMS_80, SUMS_2(10)
#define SUMS_192 SUMS_128, SUMS_8(16)
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_32 TEN("") ",%10,%11,%12,%13,%14,%15"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_192 NAMES_80 "," TEN("4") "," TEN("5") "," TEN("6") "," TEN("7") "," TEN("8") ",%90,%91,%92,%93,%94,%95"

// c += a * b^T, over 16 columns of 8 * COUNT rows in shared memory.
template <u32 TYPE, u32 COUNT> GRAL_FN void multiply_by_rows(Fragment (&c)[COUNT], const u32* a, u64 b) {
#define BY_ROWS(width, sides)           \
    if constexpr (8 * COUNT == width) { \
        WGMMA(width, "1", sides ", adds, 1, 1, 0", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)); \
    }
    static_assert(COUNT == 2 || COUNT % 4 == 0 && COUNT <= 16 || COUNT == 24 || COUNT == 32,
            "each width has its own instruction");
    BY_ROWS(16, "{%8, %9, %10, %11}, %12")
    BY_ROWS(32, "{%16, %17, %18, %19}, %20")
    BY_ROWS(64, "{%32, %33, %34, %35}, %36")
    BY_ROWS(96, "{%48, %49, %50, %51}, %52")
    BY_ROWS(128, "{%64, %65, %66, %67}, %68")
    BY_ROWS(192, "{%96, %97, %98, %99}, %100")
    BY_ROWS(256, "{%128, %129, %130, %131}, %132")
}
