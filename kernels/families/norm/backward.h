// The norms' gradients, for rows of any length, type and alignment. One kernel goes down the columns for the gradients
// of the weight and the bias, and another along the rows for that of x, so the inputs are read twice.

#include "params.h"
#include "long_sum.h"
#include "retyped.h"

// Partial sum p of a column has the rows p, p + count, and so on. `partials` is `[2, count, len]`.
GRAL_KERNEL(sum_parameter_gradients, 256)(GRAL_BUFFER(float, partials), GRAL_BUFFER(const u8, x),
                                          GRAL_BUFFER(const u8, dy), GRAL_BUFFER(const float, means),
                                          GRAL_BUFFER(const float, scales), NormGradient op, Slices slices, u64 count) {
    GRAL_START();
    GRAL_BIND(float, partials);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, dy);
    GRAL_BIND(const float, means);
    GRAL_BIND(const float, scales);
    GRAL_FOR_EACH(item, count * slices.len) {
        u64 first = item / slices.len, column = item - first * slices.len;
        float dweight = 0, dweight_lost = 0, dbias = 0, dbias_lost = 0;
        for (u64 row = first; row < slices.count; row += count) {
            float gradient = gral_load(dy, row * op.dy_stride + column, op.dy_type);
            float centered = gral_load(x, row * op.x_stride + column, slices.type) - (means ? means[row] : 0.0f);
            add_compensated(&dweight, &dweight_lost, gradient * (centered * scales[row]));
            add_compensated(&dbias, &dbias_lost, gradient);
        }
        partials[item] = dweight;
        partials[count * slices.len + item] = dbias;
    }
}

TILE_KERNEL(norm_backward)(GRAL_BUFFER(u8, dx), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, dy),
                           GRAL_BUFFER(const u8, residual), GRAL_BUFFER(const u8, weight),
                           GRAL_BUFFER(const float, means), GRAL_BUFFER(const float, scales),
                           GRAL_BUFFER(RowSums, segments), NormGradient op, Phase phase, Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, dx);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, dy);
    GRAL_BIND(const u8, residual);
    GRAL_BIND(const u8, weight);
    GRAL_BIND(const float, means);
    GRAL_BIND(const float, scales);
    GRAL_BIND(RowSums, segments);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    float mean = means && part.is_real ? means[part.slice] : 0.0f, scale = part.is_real ? scales[part.slice] : 0.0f;
    float normalized[VALUES], weighted[VALUES], others[VALUES];
#define LOAD_TILE()                                                                   \
    load_as(x, part.slice * op.x_stride, part, tile, part.type, normalized);          \
    load_as(dy, part.slice * op.dy_stride, part, tile, op.dy_type, weighted);         \
    load_as(weight, 0, part, tile, op.weight_type, others);                           \
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) {                                    \
        normalized[i] = is_live(tile, i) ? (normalized[i] - mean) * scale : 0.0f;     \
        weighted[i] *= others[i];                                                     \
    }

    RowSums sums = {0.0f, 0.0f};
    u64 start = first_start(part, phase);
    GRAL_NO_UNROLL for (;; start += tile_len(part)) {
        Tile tile = tile_at(part, start);
        LOAD_TILE()
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) others[i] = weighted[i] * normalized[i];
        if (phase != FINISH) sums.plain += sum_of(weighted), sums.projected += sum_of(others);
        if (is_last_tile(part, start)) break;
    }
    if (phase == FINISH) {
        FOR_EACH_SEGMENT(segment) {
            RowSums more = segments[result_of(part, segment)];
            sums.plain += more.plain, sums.projected += more.projected;
        }
    }
    sums.plain = part_sum(sums.plain, part, scratch);
    sums.projected = part_sum(sums.projected, part, scratch);
    if (phase == MEASURE) {
        if (is_leader(part)) segments[part.result] = sums;
        return;
    }

    float shift = means ? sums.plain / (float)slices.len : 0.0f, slope = sums.projected / (float)slices.len;
    GRAL_NO_UNROLL for (Tile tile = tile_at(part, start);;) {
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) weighted[i] = (weighted[i] - shift - normalized[i] * slope) * scale;
        if (residual) {
            load_as(residual, part.slice * op.residual_stride, part, tile, part.type, others);
            GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) weighted[i] += others[i];
        }
        put(dx, part.slice * op.dx_stride, part, tile, encode(weighted, part));
        if (start == 0) break;
        start -= tile_len(part);
        tile = tile_at(part, start);
        LOAD_TILE()
    }
}
