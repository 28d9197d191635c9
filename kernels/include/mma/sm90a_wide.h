// Hopper's widest product, and its product of FP8. Both sides are in shared memory.

#include "mma/sm90a.h"

#define SUMS_256 SUMS_128, SUMS_8(16), SUMS_8(24)
#define NAMES_256                                                                                                  \
    NAMES_80 "," TEN("4") "," TEN("5") "," TEN("6") "," TEN("7") "," TEN("8") "," TEN("9") "," TEN("10") ","       \
    TEN("11") ",%120,%121,%122,%123,%124,%125,%126,%127"

// c = a * b, or with `adds` c += that, over a depth of 16. A side's lines in memory go along the depth, or ACROSS it.
template <u32 TYPE, u32 A_ACROSS, u32 B_ACROSS> GRAL_FN void multiply_wide(Fragment (&c)[32], u64 a, u64 b, u32 adds) {
    WGMMA(256, "%130", "%128, %129, adds, 1, 1, %131, %132", "l"(a), "l"(b), "r"(adds), "n"(A_ACROSS), "n"(B_ACROSS));
}

// The same over a depth of 32, for lines that go along it. The sums keep only about 13 bits.
GRAL_FN void multiply_fp8(Fragment (&c)[16], u64 a, u64 b, u32 adds) {
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %66, 0; wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {"
                 NAMES_128 "}, %64, %65, adds, 1, 1;}" : SUMS_128 : "l"(a), "l"(b), "r"(adds));
}
