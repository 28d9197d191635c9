// Reductions of floats. With several segments a slice, the results are f32, and a second launch reduces those.

#include "argmax.h"
#include "tile.h"

TILE_KERNEL(sum)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), gral_float_type y_type, float divisor,
                 Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    part = trim_to_chunks(part, x, part.origin);
    float unaligned = has_unaligned(part) ? load_unaligned(x, part.origin, part) : 0.0f;
    float total = 0;
    GRAL_NO_UNROLL for (u64 start = 0; start < part.len; start += tile_len(part)) {
        float values[VALUES];
        decode(fetch(x, part.origin, part, tile_at(part, start)), part, values);
        total += sum_of(values);
    }
    total = part_sum(total + unaligned, part, scratch);
    if (is_leader(part)) gral_store(y, part.result, y_type, divisor == 1 ? total : total / divisor);
}

DEFINE_PART_REDUCE(part_highest, u64, higher)

// The greatest of `x * sign` goes to `y`, as it was in `x`, and its first place to `places`. Either may be null. If `x`
// holds the results of segments, `x_places` has their places. A segment has fewer than 2^32 elements.
TILE_KERNEL(extreme)(GRAL_BUFFER(u8, y), GRAL_BUFFER(u8, places), GRAL_BUFFER(const u8, x),
                     GRAL_BUFFER(const i64, x_places), gral_type y_type, float sign, Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(u8, places);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const i64, x_places);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    part = trim_to_chunks(part, x, part.origin);
    float unaligned = has_unaligned(part) ? load_unaligned(x, part.origin, part) : 0.0f;
    float best = -GRAL_INFINITY;
    u32 place = part.head + place_in_tile(part, 0);
    GRAL_NO_UNROLL for (u64 start = 0; start < part.len; start += tile_len(part)) {
        Tile tile = tile_at(part, start);
        float values[VALUES];
        decode(fetch(x, part.origin, part, tile), part, values);
        u32 found = VALUES;
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) {
            float value = values[i] * sign;
            if (is_live(tile, i) & !(value <= best) & (best == best)) {
                best = value;
                found = i;
            }
        }
        if (found < VALUES) place = part.head + (u32)start + place_in_tile(part, found);
    }

    u64 winner = candidate(best, place, places != 0);
    if (has_unaligned(part)) {
        winner = higher(winner, candidate(unaligned * sign, (u32)unaligned_in_segment(part), places != 0));
    }
    winner = part_highest(winner, part, scratch);
    if (!is_leader(part)) return;
    if (y) gral_store(y, part.result, places ? GRAL_F32 : y_type, value_of((u32)(winner >> 32)) * sign);
    u64 first = part.begin - part.head + ~(u32)winner;
    if (x_places) first = x_places[part.origin + first * part.step];
    if (places) gral_store_integer(places, part.result, y_type, first);
}
