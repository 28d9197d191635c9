// What is sorted: an element's key and then its place in the line. No two are equal, so any sort of them is stable.

#include "params.h"
#include "access.h"
#include "float_key.h"

#if WIDE
typedef Pair Entry;
#define ITEMS (SORT_THREAD_BYTES / 16)
GRAL_FN Entry entry_of(u64 key, u64 place) {
    Entry entry = {key, place};
    return entry;
}
GRAL_FN u64 key_in(Entry entry) { return entry.index; }
GRAL_FN u64 place_in(Entry entry) { return entry.entry; }
GRAL_FN u32 precedes(Entry a, Entry b) { return (a.index < b.index) | ((a.index == b.index) & (a.entry < b.entry)); }
GRAL_FN Entry either(u32 is_first, Entry a, Entry b) {
    return entry_of(is_first ? a.index : b.index, is_first ? a.entry : b.entry);
}
#else
typedef u64 Entry;
#define ITEMS (SORT_THREAD_BYTES / 8)
GRAL_FN Entry entry_of(u64 key, u64 place) { return key << 32 | (u32)place; }
GRAL_FN u64 key_in(Entry entry) { return entry >> 32; }
GRAL_FN u64 place_in(Entry entry) { return (u32)entry; }
GRAL_FN u32 precedes(Entry a, Entry b) { return a < b; }
GRAL_FN Entry either(u32 is_first, Entry a, Entry b) { return is_first ? a : b; }
#endif

// It follows every element's entry.
#define PADDING entry_of(~(u64)0, ~(u64)0)

#define KEY_OF_FLOAT(bits, type) float_key(gral_decode((u32)bits, type))

// Replaces the bits of `count` elements by their keys.
#define MAKE_KEYS(count, bits, lines)                                                                        \
    if (lines.limit) {                                                                                       \
        GRAL_UNROLL for (u32 i = 0; i < count; i++) bits[i] = GRAL_MIN(bits[i], lines.limit);                \
    } else if (!WIDE && GRAL_IS_FLOAT(lines.type)) {                                                         \
        FOR_FLOAT_TYPE(lines.type, count, bits, KEY_OF_FLOAT, bits)                                          \
    } else {                                                                                                 \
        u64 sign = lines.type == GRAL_I64 ? (u64)1 << 63 : lines.type == GRAL_I32 ? (u64)1 << 31 : 0;        \
        GRAL_UNROLL for (u32 i = 0; i < count; i++) bits[i] ^= sign;                                         \
    }                                                                                                        \
    GRAL_UNROLL for (u32 i = 0; i < count; i++) bits[i] ^= lines.descending ? ~(u64)0 : 0;

// Where a line starts in a tensor with `stride` elements for each entry of `outer`.
GRAL_FN u64 line_origin(Lines lines, u64 line, u64 stride) {
    u64 outer = gral_divide(line, lines.inner);
    return outer * stride + (line - outer * lines.inner.value);
}

// Where a launch's results go. Of `entries`, `pairs` and `values`, one is not null.
typedef struct {
    GRAL_GLOBAL Entry* entries;
    GRAL_GLOBAL Pair* pairs;
    GRAL_GLOBAL u8 *values, *indices;
    const GRAL_GLOBAL u8* x;
} Results;

// A gap after each thread's run of a tile keeps the runs in different banks.
#define PADDED(slot) ((slot) + (slot) / ITEMS)

// A team of `width` threads stores `count` entries of a tile, from slot `first` on. They become those from `rank` on of a
// line that has `len` results.
GRAL_FN void store_results(Results to, const GRAL_LOCAL Entry* tile, u32 first, u32 count, u32 width, Lines lines,
                           u64 line, u64 rank, u64 len, u32 index_size) {
    u64 inner = lines.inner.value, from = line_origin(lines, line, lines.stride);
    u64 origin = line_origin(lines, line, len * inner), size = GRAL_SIZE(lines.type);
    GRAL_NO_UNROLL for (u32 slot = gral_thread() & (width - 1); slot < count; slot += width) {
        Entry entry = tile[PADDED(first + slot)];
        if (to.entries) {
            to.entries[line * len + rank + slot] = entry;
        } else if (to.pairs) {
            Pair pair = {key_in(entry), place_in(entry)};
            to.pairs[line * len + rank + slot] = pair;
        } else {
            // A key has lost a zero's sign and a NaN's bits.
            u64 element = origin + (rank + slot) * inner;
            gral_store_bits(to.values, element, size, gral_load_bits(to.x, from + place_in(entry) * inner, size));
            gral_store_bits(to.indices, element, index_size, place_in(entry));
        }
    }
}
