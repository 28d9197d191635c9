// Tiles of a tensor whose float type may differ from the part's. A thread has the same elements of every tensor.
//
// The forms with TYPE take other types only under MIXED, which costs them registers. The others always do.

#include "tile.h"

#if defined(TYPE) && defined(MIXED)

// Where the quad that starts with a thread's value `i` is, in quads from its first.
#define quad_of(part, i) (((i) / LANES * (part).width * LANES + (i) % LANES) / 4)

// In these two `type` is a constant.
GRAL_FN void load_quads(const GRAL_GLOBAL u8* data, u64 origin, Part part, Tile tile, u32 type, float* values) {
    data += (origin + tile.offset) * GRAL_SIZE(type);
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i += 4) {
        gral_chunk quad = zero_chunk();
        if (is_live(tile, i)) quad = load_quad(data, quad_of(part, i), GRAL_SIZE(type));
        unpack_quad(quad, type, values + i);
    }
}

GRAL_FN void store_quads(GRAL_GLOBAL u8* data, u64 origin, Part part, Tile tile, u32 type, const float* values) {
    data += (origin + tile.offset) * GRAL_SIZE(type);
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i += 4) {
        if (is_live(tile, i)) store_quad(data, quad_of(part, i), type, values + i);
    }
}

#define FIRST_OTHER (TYPE == GRAL_F32 ? GRAL_F16 : GRAL_F32)
#define SECOND_OTHER (TYPE == GRAL_BF16 ? GRAL_F16 : GRAL_BF16)
// Starts an `if` for the part's own type.
#define IF_OTHER_TYPE(move)                                                             \
    if (type == FIRST_OTHER) move(data, origin, part, tile, FIRST_OTHER, values);       \
    else if (type == SECOND_OTHER) move(data, origin, part, tile, SECOND_OTHER, values); \
    else

#else
#define IF_OTHER_TYPE(move) part.type = type;
#endif

GRAL_FN void load_hinted_as(const GRAL_GLOBAL u8* data, u64 origin, Part part, Tile tile, u32 type, u32 evicts_last,
                            float* values) {
    IF_OTHER_TYPE(load_quads) decode(fetch_hinted(data, origin, part, tile, evicts_last), part, values);
}
#define load_as(data, origin, part, tile, type, values) load_hinted_as(data, origin, part, tile, type, 0, values)

GRAL_FN void store_as(GRAL_GLOBAL u8* data, u64 origin, Part part, Tile tile, u32 type, const float* values) {
    IF_OTHER_TYPE(store_quads) put(data, origin, part, tile, encode(values, part));
}
