// Reductions of integers, all in one kernel. With several segments a slice, a second launch reduces their results.

#include "tile.h"

GRAL_FN i64 wrapping_add(i64 a, i64 b) { return (i64)((u64)a + (u64)b); }
GRAL_FN i64 higher(i64 a, i64 b) { return GRAL_MAX(a, b); }
DEFINE_PART_REDUCE(part_total, i64, wrapping_add)
DEFINE_PART_REDUCE(part_highest, i64, higher)

#define LEAST (-0x7FFFFFFFFFFFFFFF - 1)

// As `extreme` in floats.h, or the sum. `flip` is -1 for a minimum, since the complement reverses the order, else 0.
TILE_KERNEL(reduce_integers)(GRAL_BUFFER(u8, y), GRAL_BUFFER(u8, places), GRAL_BUFFER(const u8, x),
                             GRAL_BUFFER(const i64, x_places), gral_type place_type, u32 is_sum, i64 flip,
                             Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(u8, places);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const i64, x_places);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    u32 size = GRAL_SIZE(part.type);
    i64 total = 0, best = LEAST;
    u32 place = part.lane;
    GRAL_NO_UNROLL for (u64 start = 0; start < part.len; start += tile_len(part)) {
        Tile tile = tile_at(part, start);
        u64 bits[VALUES];
        LOAD_EACH_WIDE(VALUES, bits, x, size, part.origin + tile.offset + i * part.width * part.step, is_live(tile, i))
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) {
            i64 value = part.type == GRAL_I32 ? (i64)(i32)bits[i] : (i64)bits[i];
            total = wrapping_add(total, value);
            if (is_live(tile, i) && (value ^ flip) > best) {
                best = value ^ flip;
                place = (u32)start + place_in_tile(part, i);
            }
        }
    }

    total = part_total(total, part, scratch);
    i64 top = part_highest(best, part, scratch);
    u64 first = part.begin - (u64)part_highest(best == top ? -(i64)place : LEAST, part, scratch);
    if (!is_leader(part)) return;
    if (y) gral_store_integer(y, part.result, part.type, is_sum ? total : top ^ flip);
    if (x_places) first = x_places[part.origin + first * part.step];
    if (places) gral_store_integer(places, part.result, place_type, first);
}
