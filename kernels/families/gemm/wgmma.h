// Products of 16-bit floats or FP8 on Hopper's tensor cores.
//
// One group stays on each multiprocessor, and takes tile after tile of 128 × 256. One thread starts all its copies, and
// runs ahead into the next tile. Two warp groups have half of the rows each. The two groups of a cluster have the same
// columns, so each copies half of b for both. Tensor cores bound it, or with few rows the reading of b.

#include "mma/sm90a_copies.h"
#include "mma/sm90a_wide.h"
#include "tiles.h"

#define STAGES 4
#define A_PANELS (TILE_ROWS / PANEL_LINES)
#define B_PANELS (WGMMA_COLUMNS / PANEL_LINES)
#define STAGE_BYTES ((A_PANELS + B_PANELS) * PANEL_BYTES)
#define CONSUMER_WARPS (2 * WARP_GROUP / GRAL_WARP)
// Of the panels, for their swizzle.
#define ALIGNMENT 1024
static_assert(ALIGNMENT + STAGES * STAGE_BYTES + CONSUMER_WARPS * PATCH_BYTES <= WGMMA_SHARED_BYTES, "all must fit");

// The stages are filled and emptied by turns. `use` counts the steps that the group has taken.
struct Pipeline {
    const TiledGemm& op;
    u64 *full, *empty;
    u8* shared;
    u32 stacked;

    METHOD u8* panel(u32 use, u32 number) const { return shared + use % STAGES * STAGE_BYTES + number * PANEL_BYTES; }
    METHOD void await_full(u32 use) const { await_phase(full + use % STAGES, use / STAGES % 2); }
    // Every group of the cluster writes to the stage, so each is told.
    METHOD void release(u32 use) const {
        if (gral_thread() % GRAL_WARP < stacked) arrive_in_group(empty + use % STAGES, gral_thread() % GRAL_WARP);
    }

    template <typename Body> METHOD void each_task(Body body) const {
        GRAL_NO_UNROLL for (u32 number = gral_group() / stacked; number < op.tasks; number += gral_groups() / stacked) {
            body(find_task<WGMMA_COLUMNS>(op, number, gral_group() % stacked, stacked));
        }
    }

    METHOD void produce(const AlignedMap& a_map, const AlignedMap& b_map) const {
        const u32 share = B_PANELS / stacked, first_own = gral_group() % stacked * share;
        u32 use = 0;
        each_task([&](const Task& task) {
            GRAL_NO_UNROLL for (u32 step = task.first_step; step < task.first_step + task.steps; step++, use++) {
                u64* barrier = full + use % STAGES;
                auto copy = [&](const Factor& factor, const AlignedMap& map, u32 number, u32 side, u16 ranks) {
                    // A map has an axis of length 1 where the batch shares the factor.
                    const u32 depth = step * STEP_DEPTH;
                    const u32 at[4] = {factor.is_across ? side : depth, factor.is_across ? depth : side,
                                       factor.steps.inner ? task.inner : 0, factor.steps.outer ? task.outer : 0};
                    copy_tile_async(panel(use, number), map, at, barrier, ranks);
                };
                await_phase(empty + use % STAGES, (use / STAGES + 1) % 2);
                arrive_expecting(barrier, STAGE_BYTES);
                GRAL_NO_UNROLL for (u32 i = first_own; i < first_own + share; i++) {
                    copy(op.b, b_map, A_PANELS + i, task.column + i * PANEL_LINES, stacked > 1 ? (1 << stacked) - 1 : 0);
                }
                GRAL_UNROLL for (u32 i = 0; i < A_PANELS; i++) copy(op.a, a_map, i, task.row + i * PANEL_LINES, 0);
            }
        });
    }

    // A step's products run while the next step's are started.
    template <u32 A_ACROSS, u32 B_ACROSS> METHOD void sum(Fragment (&sums)[32], u32 side, u32 first, u32 steps) const {
        // Chunks from a depth to the one 16 further.
        constexpr u32 A_CHUNKS = A_ACROSS ? LINE_BYTES : 2, B_CHUNKS = B_ACROSS ? LINE_BYTES : 2;
        GRAL_NO_UNROLL for (u32 use = first; use != first + steps; use++) {
            const u64 a = describe(panel(use, side), PANEL_BYTES), b = describe(panel(use, A_PANELS), PANEL_BYTES);
            await_full(use);
            begin_products();
            GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
                multiply_wide<FACTORS, A_ACROSS, B_ACROSS>(sums, a + i * A_CHUNKS, b + i * B_CHUNKS, i > 0 || use != first);
            }
            commit_products();
            await_products<1>();
            if (use != first) release(use - 1);
        }
        await_products<0>();
        pin(sums);
        release(first + steps - 1);
    }

    // Each step's short sums are added in f32, half of the columns at a time, while the other warp group multiplies.
    METHOD void sum_fp8(Fragment (&sums)[32], u32 side, u32 first, u32 steps) const {
        Fragment terms[16];
        GRAL_UNROLL for (u32 i = 0; i < 32; i++) sums[i] = {};
        GRAL_NO_UNROLL for (u32 use = first; use != first + steps; use++) {
            await_full(use);
            GRAL_UNROLL for (u32 half = 0; half < 2; half++) {
                const u64 a = describe(panel(use, side), 0), b = describe(panel(use, A_PANELS + 2 * half), 0);
                pin(terms);
                begin_products();
                GRAL_UNROLL for (u32 i = 0; i < 4; i++) multiply_fp8(terms, a + 2 * i, b + 2 * i, i > 0);
                commit_products();
                await_products<0>();
                pin(terms);
                if (half == 1) release(use);
                GRAL_UNROLL for (u32 i = 0; i < 64; i++) sums[16 * half + i / 4].values[i % 4] += terms[i / 4].values[i % 4];
            }
        }
    }

    METHOD void consume(u32 warp) const {
        const u32 side = warp / 4;
        float* stash = (float*)(shared + STAGES * STAGE_BYTES + warp * PATCH_BYTES);
        u32 use = 0;
        each_task([&](const Task& task) {
            if (task.row + side * PANEL_LINES >= op.rows) {
                GRAL_NO_UNROLL for (u32 step = 0; step < task.steps; step++, use++) {
                    await_full(use);
                    __syncwarp();
                    release(use);
                }
                return;
            }
            Writer<false> writer = {op, stash, task.row + warp * FRAGMENT_HEIGHT, task.column};
            writer.fetch(0);
            Fragment sums[32];
            if constexpr (IS_FP8) sum_fp8(sums, side, use, task.steps);
            else if (op.a.is_across && op.b.is_across) sum<1, 1>(sums, side, use, task.steps);
            else if (op.a.is_across) sum<1, 0>(sums, side, use, task.steps);
            else if (op.b.is_across) sum<0, 1>(sums, side, use, task.steps);
            else sum<0, 0>(sums, side, use, task.steps);
            use += task.steps;
            writer.write(sums, task);
        });
    }
};

GRAL_KERNEL_RESIDENT(gemm_wgmma, WGMMA_GROUP, 1)(const TensorMap a_map, const TensorMap b_map, const TiledGemm op) {
    GRAL_LAUNCH_DEPENDENTS();
    GRAL_DYNAMIC_SHARED(u8, shared);
    __shared__ u64 full[STAGES], empty[STAGES];
    const Pipeline pipeline = {op, full, empty, shared + -shared_address(shared) % ALIGNMENT, groups_in_cluster()};
    if (gral_thread() < STAGES) {
        start_barrier(full + gral_thread(), 1);
        start_barrier(empty + gral_thread(), CONSUMER_WARPS * pipeline.stacked);
    }
    await_cluster();
    GRAL_WAIT();
    // The shuffle tells the compiler that the branch is the same for every lane.
    const u32 warp = gral_shuffle(gral_thread() / GRAL_WARP, 0);
    // No group may end while another can still arrive at its barriers.
    if (warp >= CONSUMER_WARPS) {
        give_up_registers<40>();
        if (gral_thread() == CONSUMER_WARPS * GRAL_WARP) pipeline.produce(a_map, b_map);
        __syncwarp();
        await_cluster();
    } else {
        take_registers<232>();
        pipeline.consume(warp);
        await_cluster();
    }
}
