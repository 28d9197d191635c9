// The backward pass on tensor cores, for tensors of type CACHE.
//
// Each of a group's four warps has its own lines of the tile. The other side's next block arrives during the products
// with this one. Tensor cores, and the reads of shared memory that feed them, bound it. The sums of heads of over 128
// values would not fit the registers, so each of their two slabs works out the weights again.

#include "backward_fragments.h"
#include "products.h"

template <u32 WIDTH, u32 LINES, u32 BLOCK, bool OWNS_KEYS>
GRAL_FN void sweep_tile(const Operands& t, const Attention& op, const Sweep& sweep) {
    GRAL_WAIT();
    constexpr u32 STACK = LINES / PREFILL_ROWS, SLAB = GRAL_MIN(WIDTH, BACKWARD_SLAB);
    constexpr u32 TILE_BYTES = 2 * LINES * WIDTH, BLOCK_BYTES = 2 * BLOCK * WIDTH;
    // Both tensors of the tile, and then those of two blocks.
    GRAL_DYNAMIC_SHARED(u8, shared);
    __shared__ SavedBlock<BLOCK> saved[2];
    // The loop has no registers to spare for it.
    __shared__ Tile tile;
    if (gral_thread() == 0) tile = find_tile(&t, &op, &sweep, OWNS_KEYS, gral_group());
    gral_barrier();
    if (!tile.lines) return;
    // The shuffle tells the compiler that this is the same for every lane.
    const u32 first_line = gral_shuffle(gral_thread() / GRAL_WARP, 0) * STACK * FRAGMENT_HEIGHT;
    const auto own = shared_address(shared) + first_line * 128;
    auto blocks = [&](u32 stage) { return shared + 2 * TILE_BYTES + stage * 2 * BLOCK_BYTES; };

    stage_lines<LINES, WIDTH, OWNS_KEYS>(shared, t.own, sweep.own, op, tile, tile.first, tile.first + tile.real);
    stage_others<WIDTH, OWNS_KEYS>(blocks(0), saved[0], t, op, sweep, tile, tile.others.begin);
    OwnLines<OWNS_KEYS> lines[STACK];
    FOR_EACH_LEVEL lines[level].start(t, op, sweep, tile, first_line + FRAGMENT_HEIGHT * level);
    Fragment sums[2][STACK][SLAB / FRAGMENT_WIDTH] = {};
    u32 stage = 0;
    GRAL_NO_UNROLL for (Index first = tile.others.begin; first < tile.others.end; first += BLOCK, stage ^= 1) {
        await_copies();
        gral_barrier();
        if (first + (Index)BLOCK < tile.others.end) {
            stage_others<WIDTH, OWNS_KEYS>(blocks(stage ^ 1), saved[stage ^ 1], t, op, sweep, tile, first + BLOCK);
        }
        const auto block = shared_address(blocks(stage)), slab = block + (WIDTH > SLAB ? tile.column * 2 * BLOCK : 0);
        Fragment weights[STACK][BLOCK / FRAGMENT_WIDTH] = {}, slopes[STACK][BLOCK / FRAGMENT_WIDTH] = {};
        score_block<WIDTH, LINES>(weights, own, block);
        FOR_EACH_LEVEL lines[level].weigh(op, sweep, tile, first, saved[stage], weights[level]);
        if (OWNS_KEYS) weigh_block(sums[1], weights, slab + BLOCK_BYTES);
        score_block<WIDTH, LINES>(slopes, own + TILE_BYTES, block + BLOCK_BYTES);
        FOR_EACH_LEVEL lines[level].differentiate(saved[stage], weights[level], slopes[level]);
        weigh_block(sums[0], slopes, slab);
    }
    // A tile with no partners has not yet waited for the copies that it started.
    await_copies();
    FOR_EACH_LEVEL lines[level].template finish<0>(t, op, sweep, tile, sums[0][level]);
    if (OWNS_KEYS) FOR_EACH_LEVEL lines[level].template finish<1>(t, op, sweep, tile, sums[1][level]);
}

#ifdef GRAL_CUDA
#define SWEEP(width, owns_keys) sweep_tile<width, BACKWARD_LINES_##width, BACKWARD_BLOCK_##width, owns_keys>(t, op, sweep)
#else
// What fits the 64 KiB of AMD's cards. No tile of the widest heads does, so the planner never takes their kernels.
#define SWEEP(width, owns_keys)                    \
    if constexpr (width > 128) __builtin_trap();   \
    else sweep_tile<GRAL_MIN(width, 128), PREFILL_ROWS, width == 64 ? 32 : 16, owns_keys>(t, op, sweep)
#endif

GRAL_KERNEL_RESIDENT(dq_64, STAGING_GROUP, 2)(const Operands t, const Attention op, const Sweep sweep) {
    SWEEP(64, false);
}

GRAL_KERNEL_RESIDENT(dkv_64, STAGING_GROUP, 2)(const Operands t, const Attention op, const Sweep sweep) {
    SWEEP(64, true);
}

GRAL_KERNEL_RESIDENT(dq_128, STAGING_GROUP, 2)(const Operands t, const Attention op, const Sweep sweep) {
    SWEEP(128, false);
}

GRAL_KERNEL_RESIDENT(dkv_128, STAGING_GROUP, 2)(const Operands t, const Attention op, const Sweep sweep) {
    SWEEP(128, true);
}

GRAL_KERNEL_RESIDENT(dq_256, STAGING_GROUP, 2)(const Operands t, const Attention op, const Sweep sweep) {
    SWEEP(256, false);
}

GRAL_KERNEL_RESIDENT(dkv_256, STAGING_GROUP, 2)(const Operands t, const Attention op, const Sweep sweep) {
    SWEEP(256, true);
}
