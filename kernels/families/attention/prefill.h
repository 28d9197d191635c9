// Attention for many queries on tensor cores, over a cache of type CACHE: prompts, encoders and training.
//
// Each of a group's four warps has its own rows of the tile, and all go through the keys a block at a time with a
// running softmax. The values arrive while the keys are scored, and the next keys while the values are weighed. Tensor
// cores, and the reads of shared memory that feed them, bound it.

#include "products.h"

// A block's keys, and a warp's fragments one below the other. AMD's cards have 64 KiB of shared memory, and a lane of a
// warp of 32 has twice the sums of one of 64.
#ifdef GRAL_CUDA
#define keys_for(width) PREFILL_KEYS
#define stack_for(width) ((width) <= 128 ? 2 : 1)
#else
#define keys_for(width) (PREFILL_KEYS * 64 / (width))
#define stack_for(width) ((width) <= 2 * GRAL_WARP ? 2 : 1)
#endif

template <u32 WIDTH, u32 STACK> GRAL_FN void prefill(const Tensors& t, const Attention& op, const Schedule& schedule) {
    GRAL_START();
    constexpr u32 ROWS = PREFILL_ROWS * STACK, KEYS = keys_for(WIDTH);
    GRAL_DYNAMIC_SHARED(u8, queries);
    u8 *keys = queries + 2 * ROWS * WIDTH, *values = keys + 2 * KEYS * WIDTH;
    // The loop has no registers to spare for it.
    __shared__ Task task;
    if (gral_thread() == 0) task = find_task(&t, &op, &schedule, gral_group());
    gral_barrier();
    if (!task.parts) return;
    // The shuffle tells the compiler that this is the same for every lane.
    const u32 first_row = gral_shuffle(gral_thread() / GRAL_WARP, 0) * STACK * FRAGMENT_HEIGHT;
    const auto own_queries = shared_address(queries) + first_row * 128;

    stage_queries<ROWS, WIDTH>(queries, t, op, task);
    Places places = find_block<KEYS>(t, op, task, task.keys.begin);
    stage_block<KEYS, WIDTH, CACHE>(keys, t.k, places.k, (u32)op.dim / 8);
    Running running[STACK];
    Fragment sums[STACK][WIDTH / FRAGMENT_WIDTH] = {};
    FOR_EACH_LEVEL running[level].start(t, op, task, first_row + FRAGMENT_HEIGHT * level);

    GRAL_NO_UNROLL for (Index first = task.keys.begin; first < task.keys.end; first += KEYS) {
        await_copies();
        gral_barrier();
        stage_block<KEYS, WIDTH, CACHE>(values, t.v, places.v, (u32)op.v_dim / 8);
        places = find_block<KEYS>(t, op, task, first + KEYS);
        Fragment scores[STACK][KEYS / FRAGMENT_WIDTH] = {};
        score_block<WIDTH, ROWS>(scores, own_queries, shared_address(keys));

        await_copies();
        gral_barrier();
        if (first + (Index)KEYS < task.keys.end) stage_block<KEYS, WIDTH, CACHE>(keys, t.k, places.k, (u32)op.dim / 8);
        FOR_EACH_LEVEL {
            float fades[FRAGMENT_ROWS];
            running[level].template add<true>(t, op, task, first_row + FRAGMENT_HEIGHT * level, first, scores[level],
                                              fades);
            fade_sums(sums[level], fades);
        }
        weigh_block(sums, scores, shared_address(values));
    }
    // A task with no keys has not yet waited for the copies that it started.
    await_copies();
    FOR_EACH_LEVEL running[level].finish(t, op, schedule, task, first_row + FRAGMENT_HEIGHT * level, sums[level]);
}

GRAL_KERNEL_RESIDENT(prefill_64, STAGING_GROUP, 2)(const Tensors t, const Attention op, const Schedule schedule) {
    prefill<64, stack_for(64)>(t, op, schedule);
}
GRAL_KERNEL_RESIDENT(prefill_128, STAGING_GROUP, 2)(const Tensors t, const Attention op, const Schedule schedule) {
    prefill<128, stack_for(128)>(t, op, schedule);
}
GRAL_KERNEL_RESIDENT(prefill_256, STAGING_GROUP, 2)(const Tensors t, const Attention op, const Schedule schedule) {
    prefill<256, stack_for(256)>(t, op, schedule);
}
