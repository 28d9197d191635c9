// Float functions of one or two inputs, 16 bytes an access. Needs TYPE and RESIDENT.
//
// A thread loads MAP_CHUNKS chunks of each input before it uses any, which is what keeps memory busy.

#include "functions.h"
#include "layout.h"

GRAL_FN gral_chunk fetch(const GRAL_GLOBAL u8* data, u32 offset, u32 form, u32 evicts_last) {
    if (form == IN_CHUNKS) return load_chunk_hinted(data, offset, evicts_last);
    gral_chunk chunk = zero_chunk();
    if (form == REPEATED) chunk.words[0] = (u32)gral_load_bits(data, offset, GRAL_SIZE(TYPE));
    return chunk;
}

GRAL_FN void expand(gral_chunk chunk, u32 form, float number, float* values) {
    if (form == IN_CHUNKS) {
        gral_unpack(chunk, TYPE, values);
    } else {
        float value = form == REPEATED ? gral_decode(chunk.words[0], TYPE) : number;
        GRAL_UNROLL for (u32 i = 0; i < WIDTH; i++) values[i] = value;
    }
}

GRAL_KERNEL_RESIDENT(map_chunks, 256, RESIDENT)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, b),
                                                Chunks op) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, a);
    GRAL_BIND(const u8, b);
    Function function = op.function;
    WideLayout layout = op.layout;
    u32 a_form = op.a_form, b_form = op.b_form, first = first_item(MAP_CHUNKS);
    Offsets offsets[MAP_CHUNKS];
    LOCATE_EACH(MAP_CHUNKS, offsets, layout, first, gral_group_size());
    gral_chunk a_chunks[MAP_CHUNKS], b_chunks[MAP_CHUNKS];
    GRAL_UNROLL for (u32 i = 0; i < MAP_CHUNKS; i++) {
        a_chunks[i] = fetch(a, offsets[i].of[1], ITEM_IS_LIVE ? a_form : NUMBER, op.evicts_last);
        b_chunks[i] = fetch(b, offsets[i].of[2], ITEM_IS_LIVE ? b_form : NUMBER, op.evicts_last);
    }

    // The chunks rotate through one copy of the functions.
    GRAL_NO_UNROLL for (u32 i = 0; i < MAP_CHUNKS && ITEM_IS_LIVE; i++) {
        float left[8], right[8];
        expand(a_chunks[0], a_form, function.a, left);
        expand(b_chunks[0], b_form, function.b, right);
        apply(function, left, right);
        gral_store_chunk(y, offsets[0].of[0], gral_pack(left, TYPE));
        GRAL_UNROLL for (u32 next = 1; next < MAP_CHUNKS; next++) {
            a_chunks[next - 1] = a_chunks[next];
            b_chunks[next - 1] = b_chunks[next];
            offsets[next - 1] = offsets[next];
        }
    }
}
