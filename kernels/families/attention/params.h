// Attention.

#include "head_params.h"

typedef struct {
    u64 batch, tokens, heads, kv_heads, dim, capacity;
    HeadStrides q, k, v, y, mask;
    u64 mask_key, length_stride;
    gral_float_type type, cache_type, mask_type;
    gral_type length_type;
    u32 masked, has_lengths, causal;
    float scale;
} Attention;

// Of decode.h.
#define DECODE_GROUP 256
#define DECODE_MAX_DIM 256
// Heads that a group takes at once over a long cache.
#define DECODE_HEADS 4
// Up to this many keys are a short cache.
#define DECODE_SHORT 256
// The fewest keys that are worth a part.
#define DECODE_MIN_KEYS 64
// After its weighted sums, a partial result has the maximum score and the sum of the weights.
#define PARTIAL_EXTRAS 2

typedef struct {
    Attention layout;
    const u8 *q, *lengths, *mask;
    u8 *k, *v, *y;
    // Null unless a token is appended. The tables may be null even then.
    const u8 *new_k, *new_v;
    const float *cos, *sin;
    u32 *fault, *counters;
    float* parts;
    HeadStrides new_k_strides, new_v_strides;
    u64 cos_stride, sin_stride, table_rows;
    u32 turning, adjacent;
    // Groups for each key head of each query, and the most parts that the keys may be split into.
    u32 slots, max_parts;
} Decode;

// Of prefill.h.
#define PREFILL_GROUP 128
#define PREFILL_QUERIES 64
#define PREFILL_KEYS 64

typedef struct {
    Attention layout;
    const u8 *q, *lengths, *mask, *k, *v;
    u8* y;
    u32* fault;
} Prefill;
