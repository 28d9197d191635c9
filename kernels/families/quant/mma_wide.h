// A matrix times many tokens, on tensor cores. A group takes 64 tokens, which pass through shared memory a
// slab at a time, and each of its warps takes 16 pairs of rows.

#include "mma_weights.h"

typedef float wide_sums[WIDE_TILES][WIDE_TOKEN_TILES][4];

// Goes through a lane's results: adds the residual to them, or with STORES writes them. The type is a constant, so that
// all the loads are in flight together.
template <u32 TYPE, bool STORES> GRAL_FN void exchange(const Matmul& args, u32 pair, u32 token, wide_sums& sums) {
    const u32 pairs = pairs_of(args), seconds = args.swiglu ? 0 : (u32)args.layout.rows - pairs;
    const u64 stride = GRAL_SIZE(TYPE) * (STORES ? args.y_stride : args.residual_stride);
    u8* first = (STORES ? args.y : (u8*)args.residual) + token * stride + GRAL_SIZE(TYPE) * (u64)pair;
    GRAL_UNROLL for (u32 i = 0; i < 2 * WIDE_TOKEN_TILES; first += i++ % 2 ? 7 * stride : stride) {
        GRAL_UNROLL for (u32 row = 0; row < 2 * WIDE_TILES; row++) {
            u8* half = row % 2 ? first + GRAL_SIZE(TYPE) * (u64)pairs : first;
            float& sum = sums[row / 2][i / 2][row % 2 * 2 + i % 2];
            const bool is_real =
                token + i / 2 * 8 + i % 2 < args.tokens && pair + row / 2 * 8 < (row % 2 ? seconds : pairs);
            if (STORES && is_real) gral_store(half, row / 2 * 8, TYPE, sum);
            if (!STORES) sum += is_real ? gral_load(half, row / 2 * 8, TYPE) : 0.0f;
        }
    }
}

template <u32 TYPE> GRAL_FN void finish(const Matmul& args, u32 pair, u32 token, wide_sums& sums) {
    if (args.residual) exchange<TYPE, false>(args, pair, token, sums);
    exchange<TYPE, true>(args, pair, token, sums);
}

GRAL_KERNEL_RESIDENT(wide, 32 * WIDE_WARPS, 2)(const Matmul args, const u8* staged, const float* factors) {
    GRAL_LAUNCH_DEPENDENTS();
    constexpr u32 TOKENS = MMA_TILE * WIDE_TOKEN_TILES;
    // One slab of each tile of tokens.
    typedef u8 slot[WIDE_TOKEN_TILES][SLAB_BYTES];
    GRAL_DYNAMIC_SHARED(slot, slots);
    const u32 lane = gral_thread() % 32, warp = gral_shuffle(gral_thread() / 32, 0);
    const u32 steps = steps_of(args), passes = (args.tokens + TOKENS - 1) / TOKENS;
    const u32 first_pair = (gral_group() / passes * WIDE_WARPS + warp) * 8 * WIDE_TILES;
    const u32 first_token = gral_group() % passes * TOKENS;

    auto request = [&](u32 slab) {
        GRAL_UNROLL for (u32 i = 0; i < WIDE_TOKEN_TILES / WIDE_WARPS; i++) {
            if (slab >= GROUPS * steps) break;
            const u32 tile = i * WIDE_WARPS + warp;
            const u8* from = tile_of(args, staged, first_token + 8 * tile) + SLAB_BYTES * (u64)slab + 16 * lane;
            const u32 to = (u32)__cvta_generic_to_shared(slots[slab % WIDE_SLOTS][tile] + 16 * lane);
            GRAL_UNROLL for (u32 at = 0; at < SLAB_BYTES; at += 512) {
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + at), "l"(from + at) : "memory");
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
    step_in_flight<WIDE_TILES> ahead(args, first_pair);
    ahead.fetch(args.layout, 0);
    GRAL_WAIT();
    GRAL_NO_UNROLL for (u32 slab = 0; slab < WIDE_SLOTS - 1; slab++) request(slab);

    wide_sums sums = {};
    GRAL_NO_UNROLL for (u32 step = 0; step < steps; step++) {
        const step_in_flight<WIDE_TILES> held = ahead;
        ahead.fetch(args.layout, step + 1);
        GRAL_UNROLL for (u32 group = 0; group < GROUPS; group++) {
            const u32 slab = GROUPS * step + group;
            asm volatile("cp.async.wait_group %0;" ::"n"(WIDE_SLOTS - 2) : "memory");
            // After it this slab has arrived for every warp, and none reads the one before it any more.
            gral_barrier();
            request(slab + WIDE_SLOTS - 1);
            held.accumulate(group, [&](u32 i) { return slots[slab % WIDE_SLOTS][i] + 16 * lane; }, sums);
        }
    }

    const u32 pair = first_pair + lane / 4, token = first_token + 2 * (lane % 4);
    GRAL_UNROLL for (u32 i = 0; i < 2 * WIDE_TOKEN_TILES; i++) {
        const float factor = factors[GRAL_MIN(token + i / 2 * 8 + i % 2, args.tokens - 1)];
        GRAL_UNROLL for (u32 row = 0; row < 2 * WIDE_TILES; row++) {
            float& sum = sums[row / 2][i / 2][row % 2 * 2 + i % 2];
            sum = sum / decoder::ONE * factor;
        }
    }
    if (args.swiglu) {
        GRAL_UNROLL for (u32 i = 0; i < 2 * WIDE_TILES * WIDE_TOKEN_TILES; i++) {
            float* fragment = sums[i / 2 / WIDE_TOKEN_TILES][i / 2 % WIDE_TOKEN_TILES];
            fragment[i % 2] = quant_swiglu(fragment[i % 2], fragment[2 + i % 2]);
        }
    }
    if (args.y_type == GRAL_F32) finish<GRAL_F32>(args, pair, token, sums);
    else if (args.y_type == GRAL_F16) finish<GRAL_F16>(args, pair, token, sums);
    else finish<GRAL_BF16>(args, pair, token, sums);
}
