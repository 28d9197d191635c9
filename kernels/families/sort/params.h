// Sorting, and the first k of a sort.

#include "pair_params.h"

// The bytes of the entries that a thread holds, and the elements of a bucket that it loads at a time.
#define SORT_THREAD_BYTES 64
#define BUCKET_LOADS 8

// `count` lines of `len` elements, which are `inner` apart. A line starts at `outer * stride` plus its place in `inner`.
// If `limit` is not 0 the elements are indices: their bits are read as unsigned, and none counts as more than that.
typedef struct {
    u64 count, len, stride, limit;
    gral_divisor inner;
    gral_type type;
    u32 descending;
} Lines;

// A line as `count` buckets of 2^size_bits elements, where bucket b has the elements b, b + count, and so on.
typedef struct {
    gral_divisor count;
    u64 size_bits;
} Buckets;

// A launch takes `len` entries of each line, in tiles, and the first `keep` of the sorted ones are wanted.
typedef struct {
    u64 len, keep;
    gral_divisor tiles;
    // `width_bits` says how many threads sort a tile.
    u32 index_size, width_bits;
} Pass;
