// Writes tokens into a cache. A team takes a token.
//
// A token gives way to a later one of its sequence with the same position. In a short sequence its team looks through
// the later ones. For long ones the tokens are sorted by their slots first, so that it looks only at the next.

#include "positions.h"
#include "convert.h"

// The keys to sort by.
GRAL_KERNEL(find_slots, 256)(GRAL_BUFFER(u64, slots), GRAL_BUFFER(const u8, base), Append op, Positions positions) {
    GRAL_START();
    GRAL_BIND(u64, slots);
    GRAL_BIND(const u8, base);
    GRAL_FOR_EACH(entry, op.count) {
        u64 batch = gral_divide(entry, op.tokens);
        u64 position = position_of(base, positions, batch, entry - batch * op.tokens.value);
        slots[entry] = position < positions.limit ? batch * positions.limit + position : ~(u64)0;
    }
}

// `sorted` is null, or has a slot and then a token's number for each token.
GRAL_KERNEL(append, 256)(GRAL_BUFFER(u8, cache), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, base),
                         GRAL_BUFFER(const u64, sorted), GRAL_BUFFER(u32, fault), Conversion conversion, Append op,
                         Positions positions) {
    GRAL_START();
    GRAL_BIND(u8, cache);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, base);
    GRAL_BIND(const u64, sorted);
    GRAL_BIND(u32, fault);
    GRAL_REDUCE_SCRATCH(scratch, 256);
    u32 width = 1u << op.width_bits, lane = gral_thread() & (width - 1);
    u64 team = (flat_group() * gral_group_size() + gral_thread()) >> op.width_bits;
    u32 is_real = team < op.count;
    u64 entry = sorted && is_real ? sorted[2 * team + 1] : team;
    u64 batch = gral_divide(entry, op.tokens), token = entry - batch * op.tokens.value;
    u64 position = is_real ? position_of(base, positions, batch, token) : 0;

    float repeats = 0;
    if (sorted) {
        if (team + 1 < op.count && sorted[2 * team] == sorted[2 * team + 2]) repeats = 1;
    } else if (op.may_repeat && is_real) {
        for (u64 later = token + 1 + lane; later < op.tokens.value; later += width) {
            if (position_of(base, positions, batch, later) == position) repeats = 1;
        }
    }
    repeats = gral_team_max(repeats, width, scratch);
    if (is_real && position >= positions.limit) *fault = 1;
    if (!is_real || position >= positions.limit || repeats != 0) return;

    u64 from = batch * op.x.batch + token * op.x.token, to = batch * op.cache.batch + position * op.cache.token;
#define ELEMENT (first + i * width)
#define OFFSET(origin, strides) (origin + ELEMENT + heads[i] * (strides.head - op.dim.value))
    GRAL_NO_UNROLL for (u64 first = lane; first < op.elements; first += width * APPEND_ITEMS) {
        u64 heads[APPEND_ITEMS];
        u32 bits[APPEND_ITEMS];
        GRAL_UNROLL for (u32 i = 0; i < APPEND_ITEMS; i++) heads[i] = gral_divide(ELEMENT, op.dim);
        LOAD_EACH(APPEND_ITEMS, bits, x, GRAL_SIZE(conversion.from), OFFSET(from, op.x), ELEMENT < op.elements)
        CONVERT_EACH(APPEND_ITEMS, bits, conversion)
        STORE_EACH(APPEND_ITEMS, bits, cache, GRAL_SIZE(conversion.to), OFFSET(to, op.cache), ELEMENT < op.elements)
    }
}
