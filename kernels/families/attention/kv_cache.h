// Where a sequence's keys and values are, in a dense or a paged cache, and how many it has.

#include "params.h"
#include "convert.h"
#include "fp8_pairs.hip"

// Counts of tokens, keys and groups. The planner gives the kernels for one type of CACHE only what fits 30 bits.
#ifdef CACHE
typedef i32 Index;
typedef u32 Unsigned;
#define quotient(dividend, divisor) ((Index)gral_divide_small((u32)(dividend), divisor))
#else
typedef i64 Index;
typedef u64 Unsigned;
#define quotient(dividend, divisor) ((Index)gral_divide((u64)(dividend), divisor))
#endif

GRAL_FN u64 offset_of(HeadStrides strides, Unsigned batch, Unsigned token, Unsigned head) {
    return batch * strides.batch + token * strides.token + head * strides.head;
}

// Says that something of a sequence is out of range.
GRAL_FN void report(const Tensors* t, u64 sequence) { *t->fault = sequence >> 31 ? 1 : 2 + (u32)sequence; }

// The keys of a sequence with so many queries, or 0 if that is out of range.
GRAL_FN u64 length_of(const Tensors* t, const Attention* op, u64 sequence, u64 tokens) {
    if (!t->lengths) return op->cache.capacity;
    // A negative length becomes a huge one.
    u64 length = (u64)gral_load_integer(t->lengths, sequence * op->length_stride, op->length_type);
    if (length <= op->cache.capacity && (length >= tokens || !op->appends)) return length;
    if (tokens) report(t, sequence);
    return 0;
}

// The first elements of a key and of its value. One that is NOWHERE reads as zeros, and is not written.
typedef struct {
    u64 k, v;
} KeyPlace;

#define NOWHERE (~(u64)0)

// Gives the page of a key that lies within the capacity, or NOWHERE, and leaves the key's place in that.
GRAL_FN u64 find_page(const Tensors* t, const Attention* op, Index sequence, Index* key) {
    if (!t->table) return (u64)sequence;
    Index entry = quotient(*key, op->cache.page_size);
    *key -= entry * (Index)op->cache.page_size.value;
    u64 at = (Unsigned)sequence * op->cache.table_batch + (Unsigned)entry * op->cache.table_entry;
    u64 page = (u64)gral_load_integer(t->table, at, op->cache.table_type);
    if (page < op->cache.pages) return page;
    report(t, (u64)sequence);
    return NOWHERE;
}

// The page table is read only for a key that `is_wanted`.
GRAL_FN KeyPlace find_key(const Tensors* t, const Attention* op, Index sequence, Index kv_head, Index key,
                          u32 is_wanted) {
    KeyPlace place = {NOWHERE, NOWHERE};
    u64 page = is_wanted ? find_page(t, op, sequence, &key) : NOWHERE;
    if (page == NOWHERE) return place;
    place.k = offset_of(op->cache.k, (Unsigned)page, key, kv_head);
    place.v = offset_of(op->cache.v, (Unsigned)page, key, kv_head);
    return place;
}

#ifdef CACHE
// What tensor cores get of this cache. Every FP8 value is an f16.
#define MMA_TYPE (CACHE == GRAL_BF16 ? GRAL_BF16 : GRAL_F16)

// Those kernels count in octets, which are runs of 8 elements, so that a place is one word.
#define NO_OCTET 0xFFFFFFFFu

GRAL_FN u32 octet_at(HeadStrides strides, u32 batch, u32 token, u32 head) {
    return batch * (u32)(strides.batch / 8) + token * (u32)(strides.token / 8) + head * (u32)(strides.head / 8);
}

struct Places {
    u32 k, v;
};

// As `find_key`.
GRAL_FN Places find_octets(const Tensors& t, const Attention& op, Index sequence, Index kv_head, Index key,
                           bool is_wanted) {
    const u64 page = is_wanted ? find_page(&t, &op, sequence, &key) : NOWHERE;
    if (page == NOWHERE) return {NO_OCTET, NO_OCTET};
    return {octet_at(op.cache.k, (u32)page, key, kv_head), octet_at(op.cache.v, (u32)page, key, kv_head)};
}

// An octet of FP8 fills only the first two words.
GRAL_FN gral_chunk widen_octet(gral_chunk octet) {
    if (CACHE != GRAL_F8E4M3) return octet;
    gral_chunk wide;
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) wide.words[i] = fp8x2_to_f16x2((u16)(octet.words[i / 2] >> i % 2 * 16));
    return wide;
}
#endif
