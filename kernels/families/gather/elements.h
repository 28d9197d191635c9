// Ops that look single elements up by index. An index's bits are read as unsigned, so that one comparison with `limit`
// also catches the negative ones.

#include "params.h"
#include "access.h"
#include "long_sum.h"

typedef struct {
    u64 outer, entry, inner;
} Place;

GRAL_FN Place place_of(u64 element, Lookup op) {
    u64 run = gral_divide(element, op.inner), outer = gral_divide(run, op.count);
    Place place = {outer, run - outer * op.count.value, element - run * op.inner.value};
    return place;
}

GRAL_KERNEL(take_along, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, indices),
                             GRAL_BUFFER(u32, fault), Lookup op) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, indices);
    GRAL_BIND(u32, fault);
#define ELEMENT (first + i * gral_group_size())
    u64 first = flat_group() * TAKE_ITEMS * gral_group_size() + gral_thread();
    if (first >= op.elements) return;
    u64 origins[TAKE_ITEMS], found[TAKE_ITEMS], bits[TAKE_ITEMS];
    GRAL_UNROLL for (u32 i = 0; i < TAKE_ITEMS; i++) {
        Place place = place_of(ELEMENT, op);
        origins[i] = place.outer * op.table_len * op.inner.value + place.inner;
    }
    LOAD_EACH_WIDE(TAKE_ITEMS, found, indices, op.index_size, ELEMENT, ELEMENT < op.elements)
    LOAD_EACH_WIDE(TAKE_ITEMS, bits, x, GRAL_SIZE(op.type), origins[i] + found[i] * op.inner.value,
                   ELEMENT < op.elements && found[i] < op.limit)
    STORE_EACH_WIDE(TAKE_ITEMS, bits, y, GRAL_SIZE(op.type), ELEMENT, ELEMENT < op.elements)
    GRAL_UNROLL for (u32 i = 0; i < TAKE_ITEMS; i++) if (ELEMENT < op.elements && found[i] >= op.limit) *fault = 1;
}

// `index_add` sorts the indices, so that one thread adds up all that goes to an element, in the order of the entries.

GRAL_FN u64 index_at(const GRAL_GLOBAL Pair* pairs, const GRAL_GLOBAL u8* indices, u64 place, u32 size) {
    return pairs ? pairs[place].index : gral_load_bits(indices, place, size);
}

// One pass of a stable merge sort: sorted runs of `run` pairs become runs of `merged`. Each pair finds its new place by
// a binary search in each of the other runs. In the first pass `from` is null, and the runs are single indices.
GRAL_KERNEL(merge_runs, 256)(GRAL_BUFFER(Pair, to), GRAL_BUFFER(const Pair, from), GRAL_BUFFER(const u8, indices),
                             u32 index_size, u64 count, u64 run, u64 merged) {
    GRAL_START();
    GRAL_BIND(Pair, to);
    GRAL_BIND(const Pair, from);
    GRAL_BIND(const u8, indices);
    GRAL_FOR_EACH(place, count) {
        Pair pair = {index_at(from, indices, place, index_size), from ? from[place].entry : place};
        u64 own = place & ~(run - 1), begin = place & ~(merged - 1), end = GRAL_MIN(begin + merged, count);
        u64 target = begin + place - own;
        for (u64 other = begin; other < end; other += run) {
            u64 low = other, high = other == own ? other : GRAL_MIN(other + run, end);
            while (low < high) {
                u64 middle = (low + high) / 2, index = index_at(from, indices, middle, index_size);
                if (index < pair.index || (index == pair.index && other < own)) low = middle + 1;
                else high = middle;
            }
            target += low - other;
        }
        to[target] = pair;
    }
}

// Here `x` is `[outer, count, inner]`, and `y` is the table.
GRAL_KERNEL(index_add, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const Pair, pairs),
                            GRAL_BUFFER(u32, fault), Lookup op) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const Pair, pairs);
    GRAL_BIND(u32, fault);
    GRAL_FOR_EACH(element, op.elements) {
        Place place = place_of(element, op);
        u64 index = pairs[place.entry].index;
        if (place.entry > 0 && pairs[place.entry - 1].index == index) continue;
        if (index >= op.limit) {
            *fault = 1;
            continue;
        }
        u64 target = (place.outer * op.table_len + index) * op.inner.value + place.inner;
        u32 size = GRAL_SIZE(op.type);
        u64 whole = gral_load_bits(y, target, size);
        float real = gral_decode((u32)whole, op.type), lost = 0;
        for (u64 next = place.entry; next < op.count.value && pairs[next].index == index; next++) {
            u64 source = (place.outer * op.count.value + pairs[next].entry) * op.inner.value + place.inner;
            u64 bits = gral_load_bits(x, source, size);
            whole += bits;
            add_compensated(&real, &lost, gral_decode((u32)bits, op.type));
        }
        gral_store_bits(y, target, size, GRAL_IS_FLOAT(op.type) ? gral_encode(real, op.type) : whole);
    }
}
