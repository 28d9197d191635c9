// A warp's products with blocks that staging.h copied, on the tensor cores from compute capability 8.0 on.
//
// A warp has STACK fragments one below the other, so that each read of a block's row serves them all.

#include "running.h"
#include "staging.h"

#define FOR_EACH_LEVEL GRAL_UNROLL for (u32 level = 0; level < STACK; level++)

// The rows that a lane names to `load_matrices`, in the first 16 columns. One operation moves them to any other 16.
#define BY_COLUMN staged_at(0, gral_thread() % GRAL_WARP % 16, gral_thread() % GRAL_WARP / 16)
#define BY_ROW staged_at(0, gral_thread() % GRAL_WARP / 16 * 8 + gral_thread() % 8, gral_thread() / 8 % 2)
#define moved(rows, at, step) (((at) ^ (step) % 4 * 32) + (step) / 4 * ((rows) * 128))

// c += a * b^T, over WIDTH columns. These are the `shared_address` of the warp's rows among ROWS, and of a block.
template <u32 WIDTH, u32 ROWS, u32 STACK, u32 COUNT> GRAL_FN void score_block(Fragment (&c)[STACK][COUNT], u32 a, u32 b) {
    u32 left[STACK][4], right[4];
    GRAL_UNROLL for (u32 step = 0; step < WIDTH / 16; step++) {
        FOR_EACH_LEVEL load_matrices<false>(left[level], a + moved(ROWS, BY_COLUMN, step) + level * 2048);
        GRAL_UNROLL for (u32 n = 0; n < COUNT; n += 2) {
            load_matrices<false>(right, b + moved(8 * COUNT, BY_ROW, step) + n * 1024);
            FOR_EACH_LEVEL multiply<MMA_TYPE>(c[level][n].values, left[level], right);
            FOR_EACH_LEVEL multiply<MMA_TYPE>(c[level][n + 1].values, left[level], right + 2);
        }
    }
}

// Adds the rows of the block at a `shared_address`, times their weights, to the sums.
template <u32 STACK, u32 ACROSS, u32 COUNT>
GRAL_FN void weigh_block(Fragment (&sums)[STACK][ACROSS], const Fragment (&weights)[STACK][COUNT], u32 block) {
    u32 left[STACK][4], right[4];
    GRAL_UNROLL for (u32 step = 0; step < COUNT / 2; step++) {
        FOR_EACH_LEVEL to_left_side<MMA_TYPE>(weights[level] + 2 * step, left[level]);
        GRAL_UNROLL for (u32 n = 0; n < ACROSS; n += 2) {
            load_matrices<true>(right, block + moved(8 * COUNT, BY_COLUMN, n / 2) + step * 2048);
            FOR_EACH_LEVEL multiply<MMA_TYPE>(sums[level][n].values, left[level], right);
            FOR_EACH_LEVEL multiply<MMA_TYPE>(sums[level][n + 1].values, left[level], right + 2);
        }
    }
}
