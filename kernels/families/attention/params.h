// Attention, and the rope and the append before it.
//
// A row is one head of one query. The rows of a sequence that share a key head are numbered token by token, and cut
// into tiles, so that each key is read once for a whole tile. A group takes a task: a tile, one key head, one slab of
// the values' columns, and one part of the keys that the tile sees.

#include "head_params.h"

// The kernels for CUDA alone take this as an argument. The others take the buffers that they need, and fill one in.
typedef struct {
    const GRAL_GLOBAL u8 *q, *lengths, *starts, *table, *mask;
    const GRAL_GLOBAL float* sinks;
    GRAL_GLOBAL u8 *k, *v, *y;
    GRAL_GLOBAL float* lse;
    // Null unless tokens are appended. All but the first two may be null even then.
    const GRAL_GLOBAL u8 *new_k, *new_v, *weight_q, *weight_k;
    const GRAL_GLOBAL float *cosines, *sines;
    // If q was prepared: what the scores of each row are multiplied by.
    GRAL_GLOBAL float* factors;
    // If the tasks were planned on the device: a `List`, and then its `Item`s.
    const GRAL_GLOBAL u8* plan;
    // If keys may be split: the result of each part.
    GRAL_GLOBAL float* partials;
    GRAL_GLOBAL u32 *counters, *fault;
} Tensors;

// `k` and `v` are `[pages, page_size, kv_heads, width]`. Without a page table, sequence b is page b.
typedef struct {
    HeadStrides k, v;
    // Elements between the page table's sequences, and between the entries of one.
    u64 table_batch, table_entry;
    gral_divisor page_size;
    u64 pages, capacity;
    gral_type dtype, table_type;
    float k_scale, v_scale;
} Cache;

typedef struct {
    // `tokens` is the length of that axis of q: a sequence's queries, or all those of a packed batch.
    u64 batch, tokens, heads, dim, v_dim;
    // Without a window, one that hides nothing.
    u64 window;
    // The heads that share a key head.
    gral_divisor sharing;
    HeadStrides q, y, mask;
    u64 mask_key, length_stride, start_stride;
    Cache cache;
    gral_float_type q_type, y_type, mask_type;
    gral_type length_type, start_type;
    u32 is_packed, causal, appends;
    // The scale, times that of the keys, is `sign * factor`. The sign goes into q, so the greatest score stays so.
    float sign, factor;
    // 0 for none.
    float cap;
    // Whether every row of k and of v is whole, aligned runs of 8 elements.
    u32 in_octets;
} Attention;

// What is done to q and to the new tokens.
typedef struct {
    HeadStrides new_k, new_v;
    u64 cos_stride, sin_stride, table_rows, turning;
    u32 adjacent, v_in_k;
    float eps;
    // What q becomes.
    gral_float_type prepared_type;
} Preparation;

// How one launch cuts its sequences into tasks. A group's number is that of an item, then a key head, then a slab.
typedef struct {
    // It takes the sequences that have so many rows for a key head.
    u64 fewest_rows, most_rows;
    // The most items that there can be.
    u64 items;
    // The groups of an item, and of those the slabs of each key head.
    gral_divisor groups, slabs;
    // The most parts of a tile. Without a plan each tile has so many items, and each sequence `tiles` tiles. Those go
    // sequence by sequence, so that they find each other's keys in the cache, or by turns among a band of sequences.
    gral_divisor max_parts, tiles, band;
    u32 tile_rows, slab;
    // The fewest keys that are worth a part, and the items that fill the device.
    u32 part_keys, target;
    // The words that count the finished parts, if the launch merges them itself. A plan has them after its items.
    u64 counters;
} Schedule;

// A sequence's first token in q, and its counts of tokens and keys. What is out of range has become 0.
typedef struct {
    u64 start, tokens, length;
} Sequence;

// One part of one tile. The results of a tile's parts go to the slots from `slot` on.
typedef struct {
    Sequence sequence;
    u64 number, tile, slot;
    u32 part, parts;
} Item;

typedef struct {
    u64 count;
} List;

// After its weighted sums, the result of a part has a row's greatest score and the sum of its weights.
#define PARTIAL_EXTRAS 2
// The columns that a thread merges.
#define PARTIAL_COLUMNS 4

// Of plan.h and prepare.h.
#define PLAN_GROUP 256
#define PREPARE_GROUP 256

// Of generic.h: a group's threads, and the most columns of a slab.
#define GENERIC_GROUP 128
#define GENERIC_SLAB 128

// Of decode.h: a tile's rows, the most warps of a group, the bytes after each row of q in shared memory, and the most
// that a warp has there of the values, and of each piece of the keys.
#define DECODE_ROWS 16
#define DECODE_WARPS 16
#define DECODE_PADDING 64
#define DECODE_BLOCK_BYTES 4096

// Of prefill.h. A tile has twice as many rows if its heads are of up to 128 values.
#define PREFILL_GROUP 128
#define PREFILL_ROWS 64
#define PREFILL_KEYS 64

// Of hopper.h. Heads of over 128 values have fewer keys to a block, and need more shared memory. The others take no more
// than this, since the kernels that follow without a pause are left with as little of the L1 cache.
#define HOPPER_GROUP 384
#define HOPPER_ROWS 128
#define HOPPER_KEYS 128
#define HOPPER_WIDE_KEYS 80
#define HOPPER_SHARED_BYTES 164864
#define HOPPER_WIDE_SHARED_BYTES 230400

// Of latent.h, whose group is as large: a tile's rows and a block's keys, and the widest key and value.
#define LATENT_ROWS 64
#define LATENT_DIM 576
#define LATENT_V_DIM 512
#define LATENT_SHARED_BYTES 231424
