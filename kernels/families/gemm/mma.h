// Products of 16-bit floats or FP8 on tensor cores, where no library serves.
//
// A group has a tile of 128 × 128, and each of its four warps one panel of a and one of b. Async copies run one or two
// steps ahead, and the reads of shared memory a quarter of a step. Tensor cores bound it. FP8 is widened to f16 as it
// is read, and then that bounds it.

#include "async_copy.h"
#include "convert.h"
#include "fp8_pairs.hip"
#include "tiles.h"

#define swizzled(line, chunk) ((line) * LINE_BYTES + (((chunk) ^ (line)) % 8) * 16)
// Four warps.
#define GROUP (MMA_GROUP / 32 * GRAL_WARP)
// A panel's fragments down a's side, and the quarters of a step.
#define LEVELS (PANEL_LINES / FRAGMENT_HEIGHT)
#define QUARTERS 4

// Starts copying a step's two panels, from the row or column `first` on, with zeros for what is outside the matrix.
GRAL_FN void stage_factor(decltype(shared_address(0)) to, const Factor& factor, const u8* matrix, u32 first, u32 step) {
    const u32 chunk = gral_thread() % 8, own_line = gral_thread() / 8;
    constexpr u32 LINES_APART = GROUP / 8;
    GRAL_UNROLL for (u32 panel = 0; panel < 2; panel++) {
        const u32 side = first + panel * PANEL_LINES, line = own_line + (factor.is_across ? step * STEP_DEPTH : side);
        const u32 byte = 16 * chunk + (factor.is_across ? side * GRAL_SIZE(FACTORS) : step * LINE_BYTES);
        const u32 bytes = GRAL_MIN(factor.line_bytes - GRAL_MIN(byte, factor.line_bytes), 16);
        const u8* from = matrix + line * factor.steps.row + byte;
        GRAL_UNROLL for (u32 i = 0; i < PANEL_LINES; i += LINES_APART, from += LINES_APART * factor.steps.row) {
#ifdef GRAL_CUDA
            asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                         ::"r"(to + panel * PANEL_BYTES + swizzled(own_line, chunk) + i * LINE_BYTES),
                           "l"(__cvta_generic_to_global(from)), "r"(line + i < factor.lines ? bytes : 0) : "memory");
#else
            // An aligned chunk that starts inside a line ends in the same page.
            gral_chunk loaded = load_or_clear<16>(from, line + i < factor.lines && bytes);
            GRAL_UNROLL for (u32 word = 0; word < 4; word++) {
                loaded.words[word] &= (u32)((1ull << 8 * GRAL_MIN(bytes - GRAL_MIN(4 * word, bytes), 4)) - 1);
            }
            gral_store_chunk((u8*)to + panel * PANEL_BYTES + swizzled(own_line, chunk) + i * LINE_BYTES, 0, loaded);
#endif
        }
    }
}

#ifdef GRAL_CUDA
// A quarter of a panel's depth. The lane names the first of its lines in both ways that they may lie.
GRAL_FN void load_quarter(u32 (&words)[LEVELS][4], u32 panel, u32 along, u32 across, u32 is_across, u32 quarter) {
    if (!IS_FP8 && is_across) {
        GRAL_UNROLL for (u32 i = 0; i < LEVELS; i++) {
            load_matrices<true>(words[i], panel + (across ^ 32 * i) + 16 * quarter * LINE_BYTES);
        }
    } else {
        GRAL_UNROLL for (u32 i = 0; i < LEVELS; i++) {
            load_matrices<false>(words[i], panel + (along ^ 32 * quarter) + 16 * i * LINE_BYTES);
        }
    }
}

template <u32 AS> GRAL_FN void multiply_all(Fragment* sums, const u32 (&a)[LEVELS][4], const u32 (&b)[LEVELS][4]) {
    GRAL_UNROLL for (u32 i = 0; i < LEVELS * PATCH_FRAGMENTS; i++) {
        const u32 n = i % PATCH_FRAGMENTS;
        multiply<AS>(sums[i].values, a[i / PATCH_FRAGMENTS], b[n / 2] + n % 2 * 2);
    }
}

// A word of FP8 has four neighbouring depths. They make two words of f16 in an order that is the same for both sides.
GRAL_FN void multiply_quarter(Fragment* sums, const u32 (&a)[LEVELS][4], const u32 (&b)[LEVELS][4]) {
    if constexpr (!IS_FP8) multiply_all<FACTORS>(sums, a, b);
    GRAL_UNROLL for (u32 half = 0; IS_FP8 && half < 2; half++) {
        u32 wide_a[LEVELS][4], wide_b[LEVELS][4];
        GRAL_UNROLL for (u32 i = 0; i < 4 * LEVELS; i++) {
            const u32 level = i / 4, low = i % 2, high = i / 2 % 2;
            wide_a[level][i % 4] = fp8x2_to_f16x2(a[level][2 * half + low] >> 16 * high);
            wide_b[level][i % 4] = fp8x2_to_f16x2(b[level][2 * high + half] >> 16 * low);
        }
        multiply_all<GRAL_F16>(sums, wide_a, wide_b);
    }
}
#else
// Values 8 * octet and the next seven of the depth, for one of a panel's rows or columns.
GRAL_FN Octet load_octet(const u8* panel, u32 is_across, u32 line, u32 octet) {
    gral_chunk chunk;
    if (IS_FP8) {
        const gral_chunk bytes = load_quad(panel + swizzled(line, octet / 2), octet % 2, 2);
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) chunk.words[i] = fp8x2_to_f16x2(bytes.words[i / 2] >> i % 2 * 16);
    } else if (is_across) {
        auto value = [&](u32 i) -> u32 { return ((const u16*)(panel + swizzled(8 * octet + i, line / 8)))[line % 8]; };
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) chunk.words[i] = value(2 * i) | value(2 * i + 1) << 16;
    } else {
        chunk = gral_load_chunk(panel + swizzled(line, octet), 0);
    }
    return octet_of(chunk);
}

GRAL_FN void multiply_panels(Fragment* sums, const TiledGemm& op, const u8* a, const u8* b) {
    GRAL_NO_UNROLL for (u32 step = 0; step < STEP_DEPTH / 8; step += LINE_LANES) {
        const u32 octet = step + line_lane();
        Octet left[LEVELS];
        GRAL_UNROLL for (u32 i = 0; i < LEVELS; i++) left[i] = load_octet(a, op.a.is_across, 16 * i + fragment_row(0), octet);
        GRAL_UNROLL for (u32 n = 0; n < PATCH_FRAGMENTS; n++) {
            const Octet right = load_octet(b, op.b.is_across, 16 * n + right_line(), octet);
            GRAL_UNROLL for (u32 i = 0; i < LEVELS; i++) {
                multiply<IS_FP8 ? GRAL_F16 : FACTORS>(sums[i * PATCH_FRAGMENTS + n].values, left[i], right);
            }
            end_step();
        }
    }
}
#endif

// Shared memory holds `stages` steps: 2 or 3.
GRAL_KERNEL_RESIDENT(gemm_mma, GROUP, 2)(const TiledGemm op, u32 stages) {
    GRAL_START();
    GRAL_DYNAMIC_SHARED(u8, shared);
    const Task task = find_task<MMA_COLUMNS>(op, gral_group(), 0, 1);
    // The shuffle tells the compiler that this is the same for every lane.
    const u32 warp = gral_shuffle(gral_thread() / GRAL_WARP, 0), lane = gral_thread() % GRAL_WARP;
    const u8* a = op.a.data + task.outer * op.a.steps.outer + task.inner * op.a.steps.inner;
    const u8* b = op.b.data + task.outer * op.b.steps.outer + task.inner * op.b.steps.inner;
    auto stage = [&](u32 slot, u32 step) {
        const auto to = shared_address(shared) + slot * MMA_STAGE_BYTES;
        if (step < task.steps) {
            stage_factor(to, op.a, a, task.row, task.first_step + step);
            stage_factor(to + 2 * PANEL_BYTES, op.b, b, task.column, task.first_step + step);
        }
        commit_copies();
    };
    GRAL_NO_UNROLL for (u32 step = 0; step < stages - 1; step++) stage(step, step);

    const u32 down = warp / 2, across = warp % 2;
    Writer<true> writer = {op, (float*)(shared + warp * PATCH_BYTES), task.row + down * PANEL_LINES,
                           task.column + across * PANEL_LINES};
    const bool is_inside = writer.row < op.rows && writer.column < op.columns;
    const u32 by_column = swizzled(lane % 16, lane / 16), by_row = swizzled(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    Fragment sums[PATCHES * PATCH_FRAGMENTS] = {};
    u32 slot = 0, free_slot = stages - 1;
    GRAL_NO_UNROLL for (u32 step = 0; step < task.steps; step++) {
        if (stages == 2) await_copies();
        else await_all_but_last_batch();
        gral_barrier();
        const auto panels = shared_address(shared) + slot * MMA_STAGE_BYTES;
#ifdef GRAL_CUDA
        u32 left[2][LEVELS][4], right[2][LEVELS][4];
        auto load = [&](u32 quarter) {
            load_quarter(left[quarter % 2], panels + down * PANEL_BYTES, by_column, by_row, op.a.is_across, quarter);
            load_quarter(right[quarter % 2], panels + (2 + across) * PANEL_BYTES, by_row, by_column, op.b.is_across,
                         quarter);
        };
        load(0);
        stage(free_slot, step + stages - 1);
        if (is_inside) {
            GRAL_UNROLL for (u32 quarter = 0; quarter < QUARTERS; quarter++) {
                if (quarter + 1 < QUARTERS) load(quarter + 1);
                multiply_quarter(sums, left[quarter % 2], right[quarter % 2]);
            }
        }
#else
        stage(free_slot, step + stages - 1);
        if (is_inside) multiply_panels(sums, op, panels + down * PANEL_BYTES, panels + (2 + across) * PANEL_BYTES);
#endif
        free_slot = slot;
        slot = slot + 1 == stages ? 0 : slot + 1;
    }
    writer.fetch(0);
    // The patches take the place of the panels.
    gral_barrier();
    writer.write(sums, task);
}
