// Adds up the partial sums of the gradients of a norm's weight and bias, which are `[2, count, len]`.

#include "tile.h"

TILE_KERNEL(total_parameter_gradients)(GRAL_BUFFER(u8, dweight), GRAL_BUFFER(u8, dbias),
                                       GRAL_BUFFER(const u8, partials), gral_float_type dweight_type,
                                       gral_float_type dbias_type, Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, dweight);
    GRAL_BIND(u8, dbias);
    GRAL_BIND(const u8, partials);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    part.type = GRAL_F32;
    float total = 0;
    GRAL_NO_UNROLL for (u64 start = 0; start < part.len; start += tile_len(part)) {
        float values[VALUES];
        decode(fetch(partials, part.origin, part, tile_at(part, start)), part, values);
        total += sum_of(values);
    }
    total = part_sum(total, part, scratch);
    if (!is_leader(part)) return;
    if (part.slice >= part.step) gral_store(dbias, part.slice - part.step, dbias_type, total);
    else if (dweight) gral_store(dweight, part.slice, dweight_type, total);
}
