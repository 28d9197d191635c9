// A matrix times a vector. A slice is ROWS neighbouring rows, so that each value of the vector serves them all.
//
// With several segments a slice, `y` gets their sums as `[rows, segments]`, and a second launch adds those up: a null
// `x` is all ones.

#include "params.h"
#include "activation.h"
#include "tile.h"

GRAL_FN void load_vector(const GRAL_GLOBAL u8* x, u32 type, Part part, Tile tile, float* values) {
#ifdef TYPE
    if (TYPE != GRAL_F32 && type == GRAL_F32) {
        x += 4 * tile.offset;
        GRAL_UNROLL for (u32 quad = 0; quad < VALUES / 4; quad++) {
            gral_chunk chunk = zero_chunk();
            if (is_live(tile, 4 * quad)) chunk = gral_load_chunk(x, quad / 2 * 2 * part.width + quad % 2);
            unpack_quad(chunk, GRAL_F32, values + 4 * quad);
        }
        return;
    }
#endif
    part.type = type;
    decode(fetch(x, 0, part, tile), part, values);
}

GRAL_KERNEL(gemv, 256)
(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, bias), Gemv op,
 Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, a);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, bias);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    u64 first_row = part.slice * ROWS;
    float totals[ROWS] = {0};
    GRAL_NO_UNROLL for (u64 start = 0; start < part.len; start += tile_len(part)) {
        Tile tile = tile_at(part, start);
        // Past the last row, the last row is read again.
        Raw rows[ROWS];
        GRAL_UNROLL for (u32 r = 0; r < ROWS; r++) {
            rows[r] = fetch(a, GRAL_MIN(first_row + r, op.rows - 1) * op.stride, part, tile);
        }
        float vector[VALUES];
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) vector[i] = 1;
        if (x) load_vector(x, op.x_type, part, tile, vector);
        GRAL_UNROLL for (u32 r = 0; r < ROWS; r++) {
            float values[VALUES], total = 0;
            decode(rows[r], part, values);
            GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) total = fmaf(values[i], vector[i], total);
            totals[r] += total;
        }
    }

    totals[0] = part_sum(totals[0], part, scratch);
    totals[1] = part_sum(totals[1], part, scratch);
    totals[2] = part_sum(totals[2], part, scratch);
    totals[3] = part_sum(totals[3], part, scratch);
    if (!is_leader(part)) return;
    GRAL_UNROLL for (u32 r = 0; r < ROWS; r++) {
        if (first_row + r >= op.rows) return;
        u64 place = (first_row + r) * slices.segments + part.segment;
        float old = op.beta == 0 ? 0.0f : op.beta * gral_load(y, place, op.y_type);
        if (bias) old += gral_load(bias, place, op.bias_type);
        gral_store(y, place, op.y_type, activated(op.alpha * totals[r] + old, op.activation));
    }
}
