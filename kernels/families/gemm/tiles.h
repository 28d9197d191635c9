// What the two tensor-core kernels share: the order of their tiles, and the epilogue. The factors are of FACTORS.
//
// A group sums a tile of c, over all of the depth or a part of it, in steps of LINE_BYTES. For each step it has its rows
// of a and its columns of b in shared memory, in panels of 64. A panel is 64 lines of 128 bytes as they lie in memory,
// along the depth or across it, with Hopper's 128-byte swizzle.

#include "tiles_params.h"
#include "activation.h"
#include "lanes.h"
#include "mma/fragment.h"

#define METHOD __device__ __forceinline__
#define STEP_DEPTH (LINE_BYTES / GRAL_SIZE(FACTORS))
#define IS_FP8 (FACTORS == GRAL_F8E4M3)

// Tiles go down a band of so many before they go across, so that those in flight share most of their factors.
#define BAND_TILES 16

struct Task {
    u32 row, column, outer, inner, part, first_step, steps;
};

// For group `rank` of a cluster that has `stacked` tiles, one below another.
template <u32 COLUMNS> GRAL_FN Task find_task(const TiledGemm& op, u32 number, u32 rank, u32 stacked) {
    const u32 tiles = op.stacks * op.column_tiles, tile = number % tiles, batch = number / tiles / op.parts;
    const u32 band = BAND_TILES / stacked, top = tile / (band * op.column_tiles) * band;
    const u32 height = GRAL_MIN(band, op.stacks - top), in_band = tile - top * op.column_tiles;
    const u32 part = number / tiles % op.parts, first_step = part * op.span;
    return {((top + in_band % height) * stacked + rank) * TILE_ROWS, in_band / height * COLUMNS, batch / op.inners,
            batch % op.inners, part, first_step, GRAL_MIN(op.span, op.steps - first_step)};
}

// A warp's sums are four patches, each of a fragment's rows and 64 columns.
#define PATCHES 4
#define PATCH_COLUMNS 64
#define PATCH_FRAGMENTS (PATCH_COLUMNS / FRAGMENT_WIDTH)

// Writes a warp's sums. A patch goes through shared memory, after which a lane has four columns of some rows: a quad,
// or else every 16th, so that neighbouring lanes write neighbouring elements. So one copy of the code serves all patches.
// They lie side by side, or are STACKED.
template <bool STACKED> struct Writer {
    static constexpr u32 ROW_LANES = PATCH_COLUMNS / 4, ROWS_APART = GRAL_WARP / ROW_LANES, AT_ONCE = 4;

    // What a lane reads for a patch. It is fetched a patch ahead, and for the first one before the sums are made.
    struct Terms {
        u32 bias[4];
        float scale_a[FRAGMENT_ROWS], scale_b[4];
    };

    const TiledGemm& op;
    float* stash;
    u32 row, column;
    Terms ahead;

    METHOD u32 row_of(u32 patch) const { return row + (STACKED ? patch * FRAGMENT_HEIGHT : 0); }
    METHOD u32 column_of(u32 patch) const { return column + (STACKED ? 0 : patch * PATCH_COLUMNS); }
    METHOD u32 own_column(u32 i) const {
        const u32 lane = gral_thread() % ROW_LANES;
        return op.are_quads ? 4 * lane + i : lane + ROW_LANES * i;
    }
    // Four neighbouring rows have a column in different banks.
    METHOD float* stashed(u32 row, u32 column) const {
        return stash + row * PATCH_COLUMNS + (column ^ (row % 2 * 16 + row / 2 % 2 * 8));
    }

    METHOD void fetch(u32 patch) {
        u32 columns[4];
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) columns[i] = GRAL_MIN(column_of(patch) + own_column(i), op.columns - 1);
        if (op.epilogue.bias_type == GRAL_F32) {
            LOAD_EACH(4, ahead.bias, op.bias, 4, columns[i], op.bias)
        } else LOAD_EACH(4, ahead.bias, op.bias, 2, columns[i], op.bias)
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
            ahead.scale_b[i] = IS_FP8 && op.scale_b ? op.scale_b[columns[i] * op.epilogue.scale_b_step] : 1.0f;
        }
        GRAL_UNROLL for (u32 own = 0; own < FRAGMENT_ROWS; own++) {
            const u32 place = GRAL_MIN(row_of(patch) + fragment_row(own), op.rows - 1) * op.epilogue.scale_a_step;
            ahead.scale_a[own] = IS_FP8 && op.scale_a ? op.scale_a[place] : 1.0f;
        }
    }

    METHOD void put(Fragment* fragments, const Terms& terms) const {
        GRAL_UNROLL for (u32 i = 0; i < PATCH_FRAGMENTS * FRAGMENT_ROWS; i++) {
            const u32 n = i / FRAGMENT_ROWS, own = i % FRAGMENT_ROWS;
            struct __align__(4 * FRAGMENT_COLUMNS) Run {
                float values[FRAGMENT_COLUMNS];
            } run;
            GRAL_UNROLL for (u32 j = 0; j < FRAGMENT_COLUMNS; j++) {
                run.values[j] = IS_FP8 ? fragments[n].at(own, j) * terms.scale_a[own] : fragments[n].at(own, j);
            }
            *(Run*)stashed(fragment_row(own), n * FRAGMENT_WIDTH + fragment_column(0)) = run;
        }
    }

    static METHOD void activate(float (&values)[AT_ONCE][4], ActivationCode code) {
#define ACTIVATE(result)                                    \
    GRAL_UNROLL for (u32 i = 0; i < 4 * AT_ONCE; i++) {     \
        float& x = values[i / 4][i % 4];                    \
        x = (result);                                       \
    }
        if (code == ACTIVATION_RELU) ACTIVATE(activated(x, ACTIVATION_RELU))
        if (code == ACTIVATION_GELU) ACTIVATE(gelu(x))
        if (code == ACTIVATION_SILU) ACTIVATE(activated(x, ACTIVATION_SILU))
        // `gelu_tanh` in a third of the instructions. Where the power overflows, the quotient is 0, as it should be.
        if (code == ACTIVATION_GELU_TANH) {
            ACTIVATE(gral_fast_divide(x, 1 + gral_fast_exp2(x * fmaf(x * x, -0.10294324f, -2.3022082f))))
        }
    }

    // Calls `access` with the index in `values` of each row that c has, its first element, and the lane's shape there.
    template <typename Access> METHOD void each_row(u8* c, u32 first_row, u32 first_column, Access access) const {
        const u32 left = op.columns - GRAL_MIN(first_column, op.columns);
        auto as = [&](u32 type, u32 packed) {
            const lane_shape shape = {ROW_LANES, (left + ROW_LANES - 1) / ROW_LANES, packed, type};
            u8* place = c + (first_row * op.c_steps.row + first_column) * GRAL_SIZE(type);
            GRAL_UNROLL for (u32 i = 0; i < AT_ONCE; i++, place += ROWS_APART * op.c_steps.row * GRAL_SIZE(type)) {
                if (left && first_row + i * ROWS_APART < op.rows) access(i, place, shape);
            }
        };
        auto of = [&](u32 type) { op.are_quads ? as(type, 1) : as(type, 0); };
        if (op.epilogue.output_type == GRAL_F32) of(GRAL_F32);
        else if (!IS_FP8) of(FACTORS);
        else if (op.epilogue.output_type == GRAL_F16) of(GRAL_F16);
        else of(GRAL_BF16);
    }

    METHOD void write(Fragment (&sums)[PATCHES * PATCH_FRAGMENTS], const Task& task) {
        const u64 matrix = task.outer * op.c_steps.outer + task.inner * op.c_steps.inner + task.part * op.part_step;
        u8* c = op.c + matrix * (op.epilogue.output_type == GRAL_F32 ? 4 : 2);
        GRAL_NO_UNROLL for (u32 patch = 0; patch < PATCHES; patch++) {
            if (row_of(patch) >= op.rows || column_of(patch) >= op.columns) return;
            const Terms terms = ahead;
            float bias[4], factors[4];
            DECODE_EACH(4, bias, terms.bias, op.epilogue.bias_type)
            GRAL_UNROLL for (u32 i = 0; i < 4; i++) factors[i] = op.epilogue.alpha * terms.scale_b[i];
            fetch(patch + 1);
            sync_warp();
            GRAL_UNROLL for (u32 i = 0; i < PATCHES; i++) {
                if (i == patch) put(sums + i * PATCH_FRAGMENTS, terms);
            }
            sync_warp();
            const u32 first_column = column_of(patch) + own_column(0);
            GRAL_NO_UNROLL for (u32 top = 0; top < FRAGMENT_HEIGHT; top += AT_ONCE * ROWS_APART) {
                const u32 own_row = top + gral_thread() % GRAL_WARP / ROW_LANES, first_row = row_of(patch) + own_row;
                float values[AT_ONCE][4];
                if (op.are_quads) {
                    GRAL_UNROLL for (u32 i = 0; i < AT_ONCE; i++) {
                        const u8* quad = (const u8*)stashed(own_row + i * ROWS_APART, own_column(0));
                        gral_unpack(gral_load_chunk(quad, 0), GRAL_F32, values[i]);
                    }
                } else {
                    GRAL_UNROLL for (u32 i = 0; i < 4 * AT_ONCE; i++) {
                        values[i / 4][i % 4] = *stashed(own_row + i / 4 * ROWS_APART, own_column(i % 4));
                    }
                }
                GRAL_UNROLL for (u32 i = 0; i < 4 * AT_ONCE; i++) {
                    values[i / 4][i % 4] = fmaf(values[i / 4][i % 4], factors[i % 4], bias[i % 4]);
                }
                if (op.epilogue.beta != 0) {
                    float old[AT_ONCE][4] = {};
                    each_row(c, first_row, first_column,
                             [&](u32 i, u8* place, lane_shape shape) { load_lanes(place, 0, shape, old[i]); });
                    GRAL_UNROLL for (u32 i = 0; i < 4 * AT_ONCE; i++) {
                        values[i / 4][i % 4] += op.epilogue.beta * old[i / 4][i % 4];
                    }
                }
                activate(values, op.epilogue.activation);
                each_row(c, first_row, first_column,
                         [&](u32 i, u8* place, lane_shape shape) { store_lanes(place, 0, shape, values[i]); });
            }
        }
    }
};
