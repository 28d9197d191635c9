// How threads go through the slices of a block in shared memory.
//
// A thread takes whole slices. Where a block has few and the device has shuffles, a team of threads shares each. A step
// is one entry, or in a row of 16-bit floats the two in a word. If such rows have an odd length, one entry of each is
// left over, which is the first or the last by turns, and the team's first thread takes it.

#include "staged_blocks.h"

typedef struct {
    // The slice's first entry, and the bytes from one entry to the next.
    GRAL_LOCAL u8* bytes;
    u32 apart, type, is_paired;
    // The first entry of the thread's share, and its steps.
    u32 begin, steps;
    // Whether a row starts inside a word, and whether the thread takes the entry that is left over.
    u32 is_skewed, has_odd;
    u32 len, width, is_leader;
} Slice;

// A step of `count` entries, which start `ahead` entries after `origin`, and one of those. Since `ahead` is signed and
// so cannot wrap, the steps of an unrolled loop share one address.
typedef struct {
    u32 origin;
    i32 ahead;
    u32 count, member;
} Step;

#define entry_at(at) ((at).origin + (at).ahead + (at).member)

// Runs `statement` for each of the thread's steps, as `at`.
#define FOR_EACH_STEP(statement)                                                                \
    {                                                                                           \
        _Pragma("unroll 4") for (i32 step = 0; step < (i32)slice.steps; step++) {               \
            Step at = {slice.begin, step * (1 + (i32)slice.is_paired), 1 + slice.is_paired, 0}; \
            statement;                                                                          \
        }                                                                                       \
        if (slice.has_odd) {                                                                    \
            Step at = {slice.is_skewed ? 0 : slice.len - 1, 0, 1, 0};                           \
            statement;                                                                          \
        }                                                                                       \
    }
#define FOR_EACH_MEMBER GRAL_UNROLL for (at.member = 0; at.member < 2; at.member++) if (at.member < at.count)
#define FOR_EACH_ENTRY(statement) FOR_EACH_STEP(FOR_EACH_MEMBER { statement; })
#define SET_EACH(target, value)                       \
    {                                                 \
        float results[2];                             \
        FOR_EACH_MEMBER results[at.member] = (value); \
        set(target, at, results);                     \
    }

GRAL_FN GRAL_LOCAL u8* place_of(Slice slice, Step at) {
    return slice.bytes + at.origin * slice.apart + at.ahead * (i32)slice.apart;
}

GRAL_FN float get(Slice slice, Step at) {
    GRAL_LOCAL u8* place = place_of(slice, at);
    if (slice.type != GRAL_F32 && at.count == 1) return gral_decode(*(GRAL_LOCAL u16*)place, slice.type);
    return gral_decode(*(GRAL_LOCAL u32*)place >> 16 * at.member, slice.type);
}

GRAL_FN void set(Slice slice, Step at, const float* values) {
    GRAL_LOCAL u8* place = place_of(slice, at);
    if (slice.type == GRAL_F32) *(GRAL_LOCAL u32*)place = gral_float_bits(values[0]);
    else if (at.count == 1) *(GRAL_LOCAL u16*)place = (u16)gral_encode(values[0], slice.type);
    else if (slice.type == GRAL_F16) *(GRAL_LOCAL u32*)place = gral_floats_to_f16x2(values[0], values[1]);
    else *(GRAL_LOCAL u32*)place = gral_floats_to_bf16x2(values[0], values[1]);
}

// JOIN combines `value` among the threads of a slice. A team beyond the block's slices takes part if its warp does.
#if GRAL_HAS_SHUFFLES
#define JOIN(value, combine) \
    for (u32 mask = 1; mask < slice.width; mask *= 2) value = combine(value, gral_shuffle_xor(value, mask))
#define TEAM_BITS blocks.team_bits
#define TURNS \
    (TEAM_BITS ? ((block.slices << TEAM_BITS) + GRAL_WARP - 1) / GRAL_WARP * GRAL_WARP >> TEAM_BITS : block.slices)
#else
#define JOIN(value, combine)
#define TEAM_BITS 0
#define TURNS block.slices
#endif

// The thread's first slice. Only a thread with no team has more, and since a group's size is even they all start alike.
GRAL_FN Slice first_slice(u32 type, u32 is_paired, Blocks blocks, Block block) {
    Slice slice;
    u32 number = gral_thread() >> TEAM_BITS, all = blocks.len >> is_paired;
    slice.apart = blocks.is_columns ? blocks.pitch : GRAL_SIZE(type);
    slice.type = type;
    slice.is_paired = is_paired;
    slice.len = blocks.len;
    slice.width = 1u << TEAM_BITS;
    u32 lane = gral_thread() & (slice.width - 1), first = lane * blocks.share;
    slice.is_leader = lane == 0 && number < block.slices;
    slice.is_skewed = is_paired & ((blocks.len & number) ^ block.head / 2);
    slice.has_odd = is_paired & blocks.len & slice.is_leader;
    slice.begin = (first << is_paired) + slice.is_skewed;
    slice.steps = !TEAM_BITS ? all : number < block.slices && first < all ? GRAL_MIN(all - first, blocks.share) : 0;
    return slice;
}

// Runs `statement` for each of the thread's slices, with the type as a constant.
#define FOR_EACH_SLICE_OF(type, is_paired, statement)                                                               \
    {                                                                                                               \
        Slice slice = first_slice(type, is_paired, blocks, block);                                                  \
        GRAL_NO_UNROLL for (u32 number = gral_thread() >> TEAM_BITS; number < TURNS; number += gral_group_size()) { \
            slice.bytes = staged - block.head + number * (blocks.is_columns ? GRAL_SIZE(type) : blocks.pitch);      \
            statement;                                                                                              \
        }                                                                                                           \
    }
#define FOR_EACH_HALF_SLICE(type, statement)                     \
    if (blocks.is_columns) FOR_EACH_SLICE_OF(type, 0, statement) \
    else FOR_EACH_SLICE_OF(type, 1, statement)
#define FOR_EACH_SLICE(statement)                                                  \
    gral_barrier();                                                                \
    if (blocks.type == GRAL_F32) FOR_EACH_SLICE_OF(GRAL_F32, 0, statement)         \
    else if (blocks.type == GRAL_F16) { FOR_EACH_HALF_SLICE(GRAL_F16, statement) } \
    else FOR_EACH_HALF_SLICE(GRAL_BF16, statement)
