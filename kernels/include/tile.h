// How the ops that work along an axis split a tensor `[outer, len, inner]`, and move it through registers.
//
// A slice is the `len` elements at one outer and one inner place. A team of threads takes a slice, or one segment of a
// long one: that is its part. It goes through the part in tiles of VALUES elements a thread. There are four forms:
//
// - With TYPE defined, slices are rows of whole, aligned chunks of that type. A team is neighbouring threads.
// - With UNALIGNED too, a part may start and end inside a chunk, alike in every tensor. The elements there are its
//   unaligned head and tail, and the team's first threads take one each, beside their tiles.
// - With neither TYPE nor COLUMNS, they are rows of any type and alignment.
// - With COLUMNS, `inner` may be more than 1. Neighbouring threads take neighbouring slices, so teams interleave.
//
// ONE_TILE promises that a slice is one tile, which saves registers and instructions.

#include "tile_params.h"
#include "access.h"

#ifndef ONE_TILE
#define ONE_TILE 0
#endif

#ifdef TYPE
#define LANES GRAL_LANES(TYPE)
#define WORDS (VALUES / LANES * 4)
#else
#define LANES 1
#define WORDS VALUES
#endif

#ifndef MAX_GROUP
#define MAX_GROUP WIDEST_GROUP
#endif
#ifdef RESIDENT
#define TILE_KERNEL(name) GRAL_KERNEL_RESIDENT(name, MAX_GROUP, RESIDENT)
#else
#define TILE_KERNEL(name) GRAL_KERNEL(name, MAX_GROUP)
#endif

typedef struct {
    // Where the slice starts in the tensor, and where its segment's result goes in `[outer, segments, inner]`.
    u64 slice, origin, result;
    // What the tiles cover of the slice: the segment without its head and tail. A team with nothing to do has
    // `len` 0.
    u64 begin, len;
    // The elements of the unaligned head, and of head and tail together.
    u32 head, unaligned;
    // Elements from one of the slice's entries to the next.
    u64 step;
    u32 segment, is_real, lane, width, reciprocal, team_bits, type, evicts_last;
} Part;

GRAL_FN Part find_part(Slices slices) {
    Part part;
    part.team_bits = slices.team_bits;
    part.evicts_last = slices.evicts_last;
    part.width = slices.width;
    part.reciprocal = slices.reciprocal;
#ifdef TYPE
    part.type = TYPE;
#else
    part.type = slices.type;
#endif
    u64 group = slices.backwards ? (u64)gral_groups_y() * gral_groups() - 1 - flat_group() : flat_group();
    u64 slower = ONE_TILE ? flat_group() : gral_divide(group, slices.faster);
    u64 faster = ONE_TILE ? 0 : group - slower * slices.faster.value;
#ifdef COLUMNS
    part.segment = (u32)slower;
    part.slice = (faster << slices.team_bits) + (gral_thread() & ((1u << slices.team_bits) - 1));
    part.lane = gral_thread() >> slices.team_bits;
    part.step = slices.inner.value;
    u64 outer = gral_divide(part.slice, slices.inner), column = part.slice - outer * part.step;
#else
    part.segment = (u32)faster;
    part.slice = (slower << slices.team_bits) + (gral_thread() << slices.team_bits >> slices.group_bits);
    part.lane = gral_team_lane(part.width);
    part.step = 1;
    u64 outer = part.slice, column = 0;
#endif
    part.origin = outer * slices.len * part.step + column;
    part.result = (outer * slices.segments + part.segment) * part.step + column;
    part.begin = part.segment * slices.segment_len;
    part.is_real = part.slice < slices.count && part.segment < slices.segments;
    part.len = part.is_real && part.begin < slices.len ? GRAL_MIN(slices.len - part.begin, slices.segment_len) : 0;
    part.head = part.unaligned = 0;
    return part;
}

// Takes the unaligned head and tail off a part of `data`.
GRAL_FN Part trim_to_chunks(Part part, const GRAL_GLOBAL u8* data, u64 origin) {
#ifdef UNALIGNED
    // A team with a thread for each element of so long a head starts its tiles at a cache line: up to 5% faster.
    u32 unit = part.width >= 128 ? 128 : 16, first = (u32)(size_t)(data + origin * GRAL_SIZE(TYPE));
    u32 head = (-first & (unit - 1)) / GRAL_SIZE(TYPE), both = head + ((u32)part.len - head) % LANES;
    part.unaligned = (u32)GRAL_MIN((u64)both, part.len);
    part.head = GRAL_MIN(head, part.unaligned);
    part.begin += part.head;
    part.len -= part.unaligned;
#endif
    return part;
}

// Whether the thread has an element of the head or the tail, and where that is in the segment, and in the slice.
#define has_unaligned(part) ((part).lane < (part).unaligned)
#define unaligned_in_segment(part) ((part).lane + ((part).lane < (part).head ? 0 : (part).len))
#define unaligned_in_slice(part) ((part).begin - (part).head + unaligned_in_segment(part))
#define load_unaligned(data, origin, part) gral_load(data, (origin) + unaligned_in_slice(part), (part).type)
#define store_unaligned(data, origin, part, value) \
    gral_store(data, (origin) + unaligned_in_slice(part), (part).type, value)

#define tile_len(part) ((part).width * VALUES)
#define is_last_tile(part, start) (ONE_TILE || (start) + tile_len(part) >= (part).len)
#define is_leader(part) ((part).is_real && (part).lane == 0)

// A thread's share of one tile: runs of LANES elements, a team's width apart.
typedef struct {
    // From the start of the slice to the thread's first element.
    u64 offset;
    // How many of its runs are inside the part.
    u32 runs;
} Tile;

GRAL_FN Tile tile_at(Part part, u64 start) {
    Tile tile;
    tile.offset = (part.begin + start + part.lane * LANES) * part.step;
    u32 all = (u32)GRAL_MIN(part.len - start, (u64)tile_len(part)) / LANES;
    tile.runs = gral_mul_hi(2 * (all + part.width - 1 - part.lane), part.reciprocal);
    return tile;
}

// Whether a thread's value `i` is inside the part, and where in the tile it is.
#define is_live(tile, i) ((i) / LANES < (tile).runs)
#define place_in_tile(part, i) (((i) / LANES * (part).width + (part).lane) * LANES + (i) % LANES)

// When it only finishes, a team starts at its last tile. It reads that one early, beside the segments' results.
GRAL_FN u64 first_start(Part part, u32 phase) {
    return phase == FINISH && part.len ? (u32)(part.len - 1) / tile_len(part) * tile_len(part) : 0;
}

#define FOR_EACH_SEGMENT(segment) \
    GRAL_NO_UNROLL for (u32 segment = part.lane; part.is_real && segment < slices.segments; segment += part.width)
#define result_of(part, other) ((part).result + ((u64)(other) - (part).segment) * (part).step)

// A tile's bits as they were loaded, with zeros past the end.
typedef struct {
    u32 words[WORDS];
} Raw;

#define fetch(data, origin, part, tile) fetch_hinted(data, origin, part, tile, 0)

#ifdef TYPE

GRAL_FN Raw fetch_hinted(const GRAL_GLOBAL u8* data, u64 origin, Part part, Tile tile, u32 evicts_last) {
    data += (origin + tile.offset) * GRAL_SIZE(TYPE);
    Raw raw;
    GRAL_UNROLL for (u32 c = 0; c < WORDS / 4; c++) {
        gral_chunk chunk = zero_chunk();
        if (is_live(tile, c * LANES)) chunk = load_chunk_hinted(data, c * part.width, evicts_last);
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) raw.words[4 * c + i] = chunk.words[i];
    }
    return raw;
}

GRAL_FN gral_chunk chunk_in(Raw raw, u32 c) {
    gral_chunk chunk = {{raw.words[4 * c], raw.words[4 * c + 1], raw.words[4 * c + 2], raw.words[4 * c + 3]}};
    return chunk;
}

GRAL_FN void put(GRAL_GLOBAL u8* data, u64 origin, Part part, Tile tile, Raw raw) {
    data += (origin + tile.offset) * GRAL_SIZE(TYPE);
    GRAL_UNROLL for (u32 c = 0; c < WORDS / 4; c++) {
        if (is_live(tile, c * LANES)) gral_store_chunk(data, c * part.width, chunk_in(raw, c));
    }
}

GRAL_FN void decode(Raw raw, Part part, float* values) {
    GRAL_UNROLL for (u32 c = 0; c < WORDS / 4; c++) gral_unpack(chunk_in(raw, c), TYPE, values + c * LANES);
}

GRAL_FN Raw encode(const float* values, Part part) {
    Raw raw;
    GRAL_UNROLL for (u32 c = 0; c < WORDS / 4; c++) {
        gral_chunk chunk = gral_pack(values + c * LANES, TYPE);
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) raw.words[4 * c + i] = chunk.words[i];
    }
    return raw;
}

#else

#define part_size(part) ((part).type == GRAL_F32 ? 4u : 2u)

// The pointer steps along, since the compiler would keep a product for each value in registers.
#define FOR_EACH_VALUE(size) \
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i++, data += part.width * part.step * (size)) if (is_live(tile, i))

GRAL_FN Raw fetch_hinted(const GRAL_GLOBAL u8* data, u64 origin, Part part, Tile tile, u32 evicts_last) {
    data += (origin + tile.offset) * part_size(part);
    Raw raw = {{0}};
    if (part.type == GRAL_F32) {
        FOR_EACH_VALUE(4) raw.words[i] = (u32)gral_load_bits(data, 0, 4);
    } else {
        FOR_EACH_VALUE(2) raw.words[i] = (u32)gral_load_bits(data, 0, 2);
    }
    return raw;
}

GRAL_FN void put(GRAL_GLOBAL u8* data, u64 origin, Part part, Tile tile, Raw raw) {
    data += (origin + tile.offset) * part_size(part);
    if (part.type == GRAL_F32) {
        FOR_EACH_VALUE(4) gral_store_bits(data, 0, 4, raw.words[i]);
    } else {
        FOR_EACH_VALUE(2) gral_store_bits(data, 0, 2, raw.words[i]);
    }
}

GRAL_FN void decode(Raw raw, Part part, float* values) { DECODE_EACH(VALUES, values, raw.words, part.type) }

GRAL_FN Raw encode(const float* values, Part part) {
    Raw raw;
    ENCODE_EACH(VALUES, raw.words, values, part.type)
    return raw;
}

#endif

// `name(value, part, scratch)` combines the values of a team. Every thread of the group calls it.
#ifdef COLUMNS

#define PART_SCRATCH(name) GRAL_SHARED(u64, name, MAX_GROUP)
#define DEFINE_PART_REDUCE(name, type, combine)                                                       \
    GRAL_FN type name(type value, Part part, GRAL_LOCAL u64* scratch) {                               \
        u32 leaders = GRAL_MIN(part.width, 8u), bits = part.team_bits;                                \
        GRAL_LOCAL type* slots = (GRAL_LOCAL type*)scratch + (gral_thread() - (part.lane << bits));   \
        if (part.lane >= leaders) slots[part.lane << bits] = value;                                   \
        gral_barrier();                                                                               \
        if (part.lane < leaders) {                                                                    \
            GRAL_NO_UNROLL for (u32 i = part.lane + leaders; i < part.width; i += leaders) {          \
                value = combine(value, slots[i << bits]);                                             \
            }                                                                                         \
            slots[part.lane << bits] = value;                                                         \
        }                                                                                             \
        gral_barrier();                                                                               \
        value = slots[0];                                                                             \
        GRAL_UNROLL for (u32 i = 1; i < 8; i++) if (i < leaders) value = combine(value, slots[i << bits]); \
        gral_barrier();                                                                               \
        return value;                                                                                 \
    }

#else

#define PART_SCRATCH(name) GRAL_REDUCE_SCRATCH(name, MAX_GROUP)
#define DEFINE_PART_REDUCE(name, type, combine)                         \
    GRAL_DEFINE_TEAM_REDUCE(name##_of_team, type, combine)              \
    GRAL_FN type name(type value, Part part, GRAL_LOCAL u64* scratch) { \
        return name##_of_team(value, part.width, scratch);              \
    }

#endif

DEFINE_PART_REDUCE(part_sum, float, gral_add)

// In four chains, which lose less than one and do not wait for each other.
GRAL_FN float sum_of(const float* values) {
    float sums[4] = {values[0], values[1], values[2], values[3]};
    GRAL_UNROLL for (u32 i = 4; i < VALUES; i++) sums[i % 4] += values[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
