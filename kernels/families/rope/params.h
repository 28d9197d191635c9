// The ops that take each token's position: rotary embeddings, and writes to a cache.

#include "head_params.h"

// The elements that a thread appends at a time.
#define APPEND_ITEMS 8

typedef struct {
    // Positions from `limit` on are out of range, and so are negative ones, which wrap to above it.
    u64 start, step, limit;
    u64 batch_stride, token_stride;
    gral_type type;
    u32 unused;
} Positions;

// Lengths and strides count runs of RUN elements.
typedef struct {
    u64 count, dim, turning, q_heads, cos_stride, sin_stride;
    gral_divisor heads, tokens;
    HeadStrides x, y;
    float eps;
    gral_float_type type;
    u32 adjacent, width_bits;
} Rope;

typedef struct {
    u64 count, elements;
    gral_divisor dim, tokens;
    HeadStrides x, cache;
    // Whether two tokens of a sequence can have one position.
    u32 may_repeat, width_bits;
} Append;
