// Ops that read or write a table by indices.

#include "pair_params.h"

// Of add.h: the columns of a thread that adds to the table, those of one that sums a block, and the logarithm of a block's parts.
#define ADD_COLUMNS 8
#define BLOCK_COLUMNS 2
#define ADD_BLOCK_BITS 4
// The elements that a thread of `take_along` takes.
#define TAKE_ITEMS 4
// Of short_runs.h: a group's threads, those that share a stretch, and the elements and the indices of each.
#define SPAN_GROUP 128
#define SPAN_BAND 32
#define SPAN_ITEMS 16
#define SPAN_INDICES 4

// `y` is `[outer, count, inner]`, and the table is `[outer, table_len, inner]`. `limit` is the least index that is
// out of range when the indices' bits are read as unsigned.
typedef struct {
    u64 elements, table_len, limit;
    gral_divisor count, inner;
    gral_type type;
    u32 index_size;
} Lookup;

typedef struct {
    u64 elements, table_len, limit;
    // The indices, and a run's elements.
    gral_divisor count, len;
    // A span has at most SPAN_INDICES runs a thread. `reciprocal` is 2^31 over the lesser of it and a run, rounded up.
    u32 span, reciprocal, size, index_size;
} Spans;

// `x` is `[outer, count, inner]`, and the table and `limit` are as in a `Lookup`. `lanes` threads share a slice.
typedef struct {
    u64 outer, count, inner, table_len, limit;
    gral_divisor lanes;
    gral_type type;
    // The levels of blocks.
    u32 levels;
} IndexAdd;
