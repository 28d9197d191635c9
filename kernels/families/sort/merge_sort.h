// A merge sort along the merge path (Green, McColl and Bader): a thread finds by a binary search where its share of the
// output starts in two sorted runs, and merges from there. Shared memory's latency bounds a tile, and device memory the
// passes that merge tiles. An expert router's rows are a part of a tile each, and only their first k are merged.
//
// The first k of a long line, such as a vocabulary, lie in the k buckets with the best entries. So one pass over the
// line finds each bucket's best, and only those, and then those k buckets, are sorted.

#include "entries.h"

// `taken` becomes how many of the first `count` merged entries come from run A. A(i) and B(i) are the runs' entries.
// `type` is signed, since Oclgrind cannot run the saturating subtraction that compilers make of an unsigned one.
#define FIND_SPLIT(type, taken, count, A, a_len, B, b_len)                            \
    taken = GRAL_MAX((type)((count) - (b_len)), (type)0);                             \
    for (type most = GRAL_MIN(count, a_len); taken < most;) {                         \
        type middle = (taken + most) >> 1;                                            \
        if (precedes(B((count) - 1 - middle), A(middle))) most = middle;              \
        else taken = middle + 1;                                                      \
    }

// The merged entries from `rank` on, of the runs of a tile that start at the slots `a` and `b`.
GRAL_FN void merge_share(const GRAL_LOCAL Entry* tile, u32 a, u32 a_len, u32 b, u32 b_len, u32 rank, Entry* own) {
#define IN_A(place) tile[PADDED(a + (place))]
#define IN_B(place) tile[PADDED(b + (place))]
    i32 taken;
    FIND_SPLIT(i32, taken, rank, IN_A, a_len, IN_B, b_len)
    u32 a_end = a + a_len, b_end = b + b_len;
    a += taken;
    b += rank - taken;
    Entry left = PADDING, right = PADDING;
    if (a < a_end) left = tile[PADDED(a)];
    if (b < b_end) right = tile[PADDED(b)];
    GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
        u32 is_right = precedes(right, left), slot = (is_right ? b : a) + 1;
        own[i] = either(is_right, right, left);
        Entry next = PADDING;
        if (slot < (is_right ? b_end : a_end)) next = tile[PADDED(slot)];
        a += !is_right;
        b += is_right;
        left = either(is_right, left, next);
        right = either(is_right, next, right);
    }
}

#define STORE_OWN() GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) tile[PADDED(gral_thread() * ITEMS) + i] = own[i]

#if GRAL_HAS_SHUFFLES && !WIDE
// Up to this many entries, taking them one by one costs less than merging the runs of a warp.
#define MOST_TO_TAKE 16

// Each `width` lanes of a warp take the first `keep` entries off the fronts of their sorted runs, and store them as one run.
GRAL_FN void take_first(GRAL_LOCAL Entry* tile, Entry* own, u32 width, u32 keep) {
    GRAL_NO_UNROLL for (u32 rank = 0; rank < keep; rank++) {
        Entry first = own[0];
        GRAL_UNROLL for (u32 mask = 1; mask < GRAL_WARP; mask *= 2) {
            Entry other = mask < width ? gral_shuffle_xor(first, mask) : first;
            first = GRAL_MIN(first, other);
        }
        if (first == own[0]) {
            GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) own[i] = i + 1 < ITEMS ? own[(i + 1) % ITEMS] : PADDING;
        }
        if ((gral_thread() & (width - 1)) == 0) tile[PADDED(gral_thread() * ITEMS + rank)] = first;
    }
}
#endif

// A team sorts a tile of a line, and stores its first `keep` entries, or all of them. A line has
// `results` of those. The entries are those of `from`, or else of the buckets that the entries `chosen` are in, or else of
// the line's own elements.
GRAL_KERNEL(sort_tiles, 256)(GRAL_BUFFER(Entry, entries), GRAL_BUFFER(Pair, pairs), GRAL_BUFFER(u8, values),
                             GRAL_BUFFER(u8, indices), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const Entry, from),
                             GRAL_BUFFER(const Entry, chosen), Lines lines, Buckets buckets, Pass pass, u64 results) {
    GRAL_START();
    GRAL_BIND(Entry, entries);
    GRAL_BIND(Pair, pairs);
    GRAL_BIND(u8, values);
    GRAL_BIND(u8, indices);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const Entry, from);
    GRAL_BIND(const Entry, chosen);
    GRAL_SHARED(Entry, tile, PADDED(256 * ITEMS));
    u32 width = 1u << pass.width_bits, lane = gral_thread() & (width - 1), tile_len = width * ITEMS;
    u64 team = (flat_group() * gral_group_size() + gral_thread()) >> pass.width_bits;
    u64 line = gral_divide(team, pass.tiles), number = team - line * pass.tiles.value, start = number * tile_len;
    u32 len = line < lines.count ? (u32)GRAL_MIN(pass.len - start, (u64)tile_len) : 0;

    Entry own[ITEMS];
#define PLACE (lane + i * width)
    if (from) {
        GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
            own[i] = PADDING;
            if (PLACE < len) own[i] = from[line * pass.len + start + PLACE];
        }
    } else {
        u64 places[ITEMS], bits[ITEMS], origin = line_origin(lines, line, lines.stride);
        GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) places[i] = PLACE < len ? start + PLACE : lines.len;
        if (chosen) {
            GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
                bits[i] = PLACE < len ? place_in(chosen[(line * pass.len + places[i]) >> buckets.size_bits]) : 0;
            }
            GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
                u32 best = (u32)bits[i], count = (u32)buckets.count.value;
                u32 step = (u32)places[i] & ((1u << buckets.size_bits) - 1);
                if (PLACE < len) places[i] = best + (step - gral_divide_small(best, buckets.count)) * count;
            }
        }
        LOAD_EACH_WIDE(ITEMS, bits, x, GRAL_SIZE(lines.type), origin + places[i] * lines.inner.value, places[i] < lines.len)
        MAKE_KEYS(ITEMS, bits, lines)
        GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) own[i] = either(places[i] < lines.len, entry_of(bits[i], places[i]), PADDING);
    }
    GRAL_UNROLL for (u32 turn = 0; turn < ITEMS; turn++) {
        GRAL_UNROLL for (u32 i = turn % 2; i + 1 < ITEMS; i += 2) {
            Entry a = own[i], b = own[i + 1];
            u32 swaps = precedes(b, a);
            own[i] = either(swaps, b, a);
            own[i + 1] = either(swaps, a, b);
        }
    }

    u32 keep = (u32)GRAL_MIN(pass.keep, (u64)tile_len), slot = gral_thread() * ITEMS, sorted = ITEMS;
#ifdef MOST_TO_TAKE
    if (keep <= MOST_TO_TAKE && width > 2) {
        sorted *= GRAL_MIN(width, (u32)GRAL_WARP);
        take_first(tile, own, sorted / ITEMS, keep);
    }
#endif
    if (sorted == ITEMS) STORE_OWN();
    gral_barrier();
    GRAL_NO_UNROLL for (u32 run = sorted; run < tile_len; run *= 2) {
        u32 rank = slot & (2 * run - 1), kept = GRAL_MIN(run, keep);
        if (rank < keep) merge_share(tile, slot - rank, kept, slot - rank + run, kept, rank, own);
        gral_barrier();
        if (rank < keep) STORE_OWN();
        gral_barrier();
    }
    Results to = {entries, pairs, values, indices, x};
    u32 count = len ? (u32)GRAL_MIN((u64)keep, results - number * keep) : 0;
    store_results(to, tile, slot - lane * ITEMS, count, width, lines, line, number * keep, results, pass.index_size);
}

// Merges each two sorted runs of `run` entries, a multiple of a tile. A group makes a tile of the first `keep` of a line.
GRAL_KERNEL(merge_runs, 256)(GRAL_BUFFER(Entry, entries), GRAL_BUFFER(Pair, pairs), GRAL_BUFFER(u8, values),
                             GRAL_BUFFER(u8, indices), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const Entry, from),
                             Lines lines, Pass pass, u64 run) {
    GRAL_START();
    GRAL_BIND(Entry, entries);
    GRAL_BIND(Pair, pairs);
    GRAL_BIND(u8, values);
    GRAL_BIND(u8, indices);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const Entry, from);
    GRAL_SHARED(Entry, tile, PADDED(256 * ITEMS));
    GRAL_SHARED(u64, splits, 2);
    u32 width = gral_group_size();
    u64 line = gral_divide(flat_group(), pass.tiles), start = (flat_group() - line * pass.tiles.value) * width * ITEMS;
    // A group that is left over merges nothing, of the first line.
    u32 len = line < lines.count ? (u32)GRAL_MIN(pass.keep - start, (u64)width * ITEMS) : 0;
    if (len == 0) line = 0;
    u64 rank = start & (2 * run - 1), both = GRAL_MIN(pass.len - (start - rank), 2 * run);
    u64 a_len = GRAL_MIN(both, run), b_len = both - a_len;
    const GRAL_GLOBAL Entry* runs = from + line * pass.len + (start - rank);
#define IN_FIRST(place) runs[place]
#define IN_SECOND(place) runs[a_len + (place)]
    for (u32 side = gral_thread(); side < 2; side += width) {
        i64 taken, count = rank + side * len;
        FIND_SPLIT(i64, taken, count, IN_FIRST, a_len, IN_SECOND, b_len)
        splits[side] = taken;
    }
    gral_barrier();

    u64 a = splits[0], b = a_len + rank - a;
    u32 from_a = (u32)(splits[1] - a);
    Entry own[ITEMS];
#define SLOT (gral_thread() + i * width)
    GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
        own[i] = PADDING;
        if (SLOT < len) own[i] = runs[SLOT < from_a ? a + SLOT : b + (SLOT - from_a)];
    }
    GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) tile[PADDED(SLOT)] = own[i];
    gral_barrier();
    if (gral_thread() * ITEMS < len) merge_share(tile, 0, from_a, from_a, len - from_a, gral_thread() * ITEMS, own);
    gral_barrier();
    STORE_OWN();
    gral_barrier();
    Results to = {entries, pairs, values, indices, x};
    store_results(to, tile, 0, len, width, lines, line, start, pass.keep, pass.index_size);
}

// A thread finds the best entry of a bucket. The lines are rows.
GRAL_KERNEL(best_of_buckets, 256)(GRAL_BUFFER(Entry, entries), GRAL_BUFFER(const u8, x), Lines lines, Buckets buckets) {
    GRAL_START();
    GRAL_BIND(Entry, entries);
    GRAL_BIND(const u8, x);
    u32 count = (u32)buckets.count.value, len = (u32)lines.len;
    GRAL_FOR_EACH(item, lines.count * count) {
        u64 line = gral_divide(item, buckets.count), origin = line * lines.stride;
        Entry best = PADDING;
#define MEMBER (first + i * count)
        GRAL_NO_UNROLL for (u32 first = (u32)(item - line * count); first < len; first += BUCKET_LOADS * count) {
            u64 bits[BUCKET_LOADS];
            LOAD_EACH_WIDE(BUCKET_LOADS, bits, x, GRAL_SIZE(lines.type), origin + MEMBER, MEMBER < len)
            MAKE_KEYS(BUCKET_LOADS, bits, lines)
            GRAL_UNROLL for (u32 i = 0; i < BUCKET_LOADS; i++) {
                Entry entry = entry_of(bits[i], MEMBER);
                best = either((MEMBER < len) & precedes(entry, best), entry, best);
            }
        }
        entries[item] = best;
    }
}
