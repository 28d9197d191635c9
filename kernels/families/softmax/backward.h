// The gradient of a softmax. A team goes through its part for the sum of y · dy, and back again to write. The last tile
// stays in registers, so a part of one tile is read once.

#include "params.h"
#include "retyped.h"

TILE_KERNEL(softmax_backward)(GRAL_BUFFER(u8, dx), GRAL_BUFFER(const u8, y), GRAL_BUFFER(const u8, dy),
                              GRAL_BUFFER(float, segments), float scale, gral_float_type dx_type, Phase phase,
                              Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, dx);
    GRAL_BIND(const u8, y);
    GRAL_BIND(const u8, dy);
    GRAL_BIND(float, segments);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    float weights[VALUES], values[VALUES], total = 0;
#define LOAD_TILE()                                                   \
    {                                                                 \
        Raw raw = fetch(y, part.origin, part, tile_at(part, start));  \
        decode(fetch(dy, part.origin, part, tile_at(part, start)), part, values); \
        decode(raw, part, weights);                                   \
    }

    u64 start = first_start(part, phase);
    GRAL_NO_UNROLL for (;; start += tile_len(part)) {
        LOAD_TILE()
        float products[VALUES];
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) products[i] = weights[i] * values[i];
        if (phase != FINISH) total += sum_of(products);
        if (is_last_tile(part, start)) break;
    }
    if (phase == FINISH) {
        FOR_EACH_SEGMENT(segment) total += segments[result_of(part, segment)];
    }
    total = part_sum(total, part, scratch);
    if (phase == MEASURE) {
        if (is_leader(part)) segments[part.result] = total;
        return;
    }
    GRAL_NO_UNROLL for (;;) {
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = weights[i] * (values[i] - total) * scale;
        store_as(dx, part.origin, part, tile_at(part, start), dx_type, values);
        if (start == 0) break;
        start -= tile_len(part);
        LOAD_TILE()
    }
}
