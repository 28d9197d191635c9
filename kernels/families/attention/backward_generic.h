// Either sweep of the backward pass for any head size, alignment and type, in f32. It serves OpenCL, AMD's cards,
// NVIDIA's before 8.0, and f32 tensors.
//
// Every product is one of two squares, whose side is a tile's lines, and goes through shared memory a quarter of its
// depth at a time. A group is a square of threads, each with 4 x 4 of the results. Reads of shared memory bound it.

#include "backward.h"

// Floats between rows in shared memory. The padding spreads a column over the banks.
#define PITCH (BACKWARD_SIDE + 4)
#define CELL 16
// The cells of sums that a thread has: each piece of the slab, of both gradients.
#define TURNS (2 * BACKWARD_PIECES)

#define FOR_EACH_OF(count) GRAL_UNROLL for (u32 i = 0; i < (count); i++)

// Puts four elements, or zeros where they are not `live`, side by side in shared memory. The last two may use `i`.
// It reads the tensor's first element for one that is not live, since a branch there crashes the compiler of PoCL 5.
#define STAGE_FOUR(to, data, offset, live)                                                \
    {                                                                                     \
        u32 bits[4];                                                                      \
        float values[4];                                                                  \
        LOAD_EACH(4, bits, data, op.q_type == GRAL_F32 ? 4 : 2, (live) ? (offset) : 0, 1) \
        DECODE_EACH(4, values, bits, op.q_type)                                           \
        FOR_EACH_OF(4) (to)[i] = (live) ? values[i] : 0.0f;                               \
    }

// Adds the products of four columns of `left` with four of `right`, over `depth` rows.
GRAL_FN void multiply_cell(float* cell, const GRAL_LOCAL float* left, const GRAL_LOCAL float* right, u32 depth) {
    for (u32 row = 0; row < depth; row++) {
        float a[4], b[4];
        gral_unpack(gral_chunk_of(*(const GRAL_LOCAL gral_u32x4*)(left + row * PITCH)), GRAL_F32, a);
        gral_unpack(gral_chunk_of(*(const GRAL_LOCAL gral_u32x4*)(right + row * PITCH)), GRAL_F32, b);
        FOR_EACH_OF(CELL) cell[i] = fmaf(a[i / 4], b[i % 4], cell[i]);
    }
}

// Moves the first cell to the end, so that one copy of the code serves each in turn.
#define ROTATE(cells, count)                                                    \
    FOR_EACH_OF(CELL) {                                                         \
        float first_cell = cells[i];                                            \
        GRAL_UNROLL for (u32 n = 1; n < (count); n++) cells[(n - 1) * CELL + i] = cells[n * CELL + i]; \
        cells[((count) - 1) * CELL + i] = first_cell;                           \
    }

// Where `count` lines from `first` on start in both of their tensors, and NOWHERE for the rest of the side.
GRAL_FN void find_lines(GRAL_LOCAL u64* places, const Attention* op, const Tile* tile, const HeadStrides* strides,
                        u32 is_key, Index first, Index count, u32 side) {
    for (u32 number = gral_thread(); number < side; number += gral_group_size()) {
        Line line = line_of(op, tile, is_key, first + number);
        FOR_EACH_OF(2) {
            u64 place = offset_of(strides[i], tile->sequence, line.token, line.head);
            places[i * BACKWARD_SIDE + number] = (Index)number < count ? place : NOWHERE;
        }
    }
}

GRAL_KERNEL(backward, BACKWARD_SIDE * BACKWARD_SIDE / CELL)
(GRAL_BUFFER(u8, first_gradient), GRAL_BUFFER(u8, second_gradient), GRAL_BUFFER(const u8, first_own),
 GRAL_BUFFER(const u8, second_own), GRAL_BUFFER(const u8, first_other), GRAL_BUFFER(const u8, second_other),
 GRAL_BUFFER(const float, saved), GRAL_BUFFER(const u8, lengths), GRAL_BUFFER(const Sequence, sequences),
 GRAL_BUFFER(u32, fault), Attention op, Sweep sweep) {
    GRAL_START();
    GRAL_BIND(u8, first_gradient);
    GRAL_BIND(u8, second_gradient);
    GRAL_BIND(const u8, first_own);
    GRAL_BIND(const u8, second_own);
    GRAL_BIND(const u8, first_other);
    GRAL_BIND(const u8, second_other);
    GRAL_BIND(const float, saved);
    GRAL_BIND(const u8, lengths);
    GRAL_BIND(const Sequence, sequences);
    GRAL_BIND(u32, fault);
    // A left side by depth, then by own line. It is columns of the own lines, and later weights.
    GRAL_SHARED(float, left, BACKWARD_SIDE * PITCH);
    GRAL_SHARED(float, right, BACKWARD_SIDE / 4 * PITCH);
    GRAL_SHARED(u64, own, 2 * BACKWARD_SIDE);
    GRAL_SHARED(u64, others, 2 * BACKWARD_SIDE);
    Operands t = {0};
    t.saved = saved, t.lengths = lengths, t.sequences = sequences, t.fault = fault;
    u32 owns_keys = sweep.owns_keys, side = sweep.tile_lines, depth = side / 4;
    u32 down = gral_thread() / depth, across = gral_thread() % depth;
    // A group with no tile has no line, and goes through the barriers all the same.
    Tile tile = find_tile(&t, &op, &sweep, owns_keys, (Index)flat_group());
    find_lines(own, &op, &tile, sweep.own, owns_keys, tile.first, tile.real, side);
    float sums[TURNS * CELL];
    FOR_EACH_OF(TURNS * CELL) sums[i] = 0;

    GRAL_NO_UNROLL for (Index first = tile.others.begin; first < tile.others.end; first += side) {
        gral_barrier();
        find_lines(others, &op, &tile, sweep.other, !owns_keys, first, tile.others.end - first, side);
        // The products of q and k, and of dy and v.
        float cells[2 * CELL];
        FOR_EACH_OF(2 * CELL) cells[i] = 0;
        GRAL_NO_UNROLL for (u32 which = 0; which < 2; which++) {
            const GRAL_LOCAL u64 *a = own + which * BACKWARD_SIDE + 4 * down, *b = others + which * BACKWARD_SIDE + 4 * down;
            u64 width = which ? op.v_dim : op.dim;
            GRAL_NO_UNROLL for (u64 done = 0; done < width; done += depth) {
                u64 column = done + across;
                gral_barrier();
                STAGE_FOUR(left + across * PITCH + 4 * down, which ? second_own : first_own, a[i] + column,
                           a[i] != NOWHERE && column < width)
                STAGE_FOUR(right + across * PITCH + 4 * down, which ? second_other : first_other, b[i] + column,
                           b[i] != NOWHERE && column < width)
                gral_barrier();
                multiply_cell(cells, left + 4 * down, right + 4 * across, depth);
            }
            ROTATE(cells, 2)
        }

        // They become the gradients of the scores, and the weights.
        GRAL_UNROLL for (u32 n = 0; n < 4; n++) {
            Index number = 4 * down + n;
            Keys seen = partners_of(&op, &tile, owns_keys, tile.first + number);
            FOR_EACH_OF(4) {
                Index other = first + 4 * across + i;
                float weight = 0, slope = 0;
                if (number < tile.real && other >= seen.begin && other < seen.end) {
                    const GRAL_GLOBAL float* row = saved_of(&t, &op, &sweep, &tile, owns_keys ? other : tile.first + number);
                    weight = gral_fast_exp2(fmaf(cells[4 * n + i] * sweep.scale, GRAL_LOG2_E, -row[0]));
                    slope = weight * (cells[CELL + 4 * n + i] - row[plane_of(&sweep)]);
                }
                cells[4 * n + i] = slope, cells[CELL + 4 * n + i] = weight;
            }
        }

        GRAL_NO_UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
            u32 which = turn / BACKWARD_PIECES;
            u64 width = !which ? op.dim : owns_keys ? op.v_dim : 0, piece = tile.column + turn % BACKWARD_PIECES * side;
            gral_barrier();
            if (turn % BACKWARD_PIECES == 0) {
                FOR_EACH_OF(CELL) left[(4 * across + i % 4) * PITCH + 4 * down + i / 4] = which ? cells[CELL + i] : cells[i];
            }
            GRAL_NO_UNROLL for (u32 done = 0; done < (piece < width ? side : 0); done += depth) {
                u64 place = others[which * BACKWARD_SIDE + done + down], column = piece + 4 * across;
                STAGE_FOUR(right + down * PITCH + 4 * across, which ? second_other : first_other, place + column + i,
                           place != NOWHERE && column + i < width)
                gral_barrier();
                multiply_cell(sums, left + done * PITCH + 4 * down, right + 4 * across, depth);
                gral_barrier();
            }
            ROTATE(sums, TURNS)
        }
    }

    gral_barrier();
    find_lines(own, &op, &tile, sweep.gradients, owns_keys, tile.first, tile.lines, side);
    gral_barrier();
    GRAL_NO_UNROLL for (u32 turn = 0; turn < (owns_keys ? TURNS : BACKWARD_PIECES); turn++) {
        u32 which = turn / BACKWARD_PIECES, bits[CELL];
        const GRAL_LOCAL u64* places = own + which * BACKWARD_SIDE + 4 * down;
        u64 width = which ? op.v_dim : op.dim, column = tile.column + turn % BACKWARD_PIECES * side + 4 * across;
        FOR_EACH_OF(CELL) sums[i] = (Index)(4 * down + i / 4) < tile.real ? sums[i] * (which ? 1.0f : sweep.scale) : 0.0f;
        ENCODE_EACH(CELL, bits, sums, op.q_type)
        STORE_EACH(CELL, bits, which ? second_gradient : first_gradient, op.q_type == GRAL_F32 ? 4 : 2,
                   places[i / 4] + column + i % 4, places[i / 4] != NOWHERE && column + i % 4 < width)
        ROTATE(sums, TURNS)
    }
}
