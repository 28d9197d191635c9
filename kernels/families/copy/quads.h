// Copies, casts and fills, in aligned runs of four elements. A thread takes QUADS of them.
//
// The planner passes a copy within one type, and a fill, as f32, so those always move 16 bytes an access.

#include "params.h"
#include "convert.h"
#include "layout.h"

#define LOAD_QUADS(size) \
    GRAL_UNROLL for (u32 i = 0; i < QUADS; i++) if (ITEM_IS_LIVE) quads[i] = load_quad(x, offsets[i].of[1], size)

GRAL_KERNEL(copy_quads, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), u64 pattern, Conversion conversion,
                             WideLayout layout) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    u32 first = first_item(QUADS);
    Offsets offsets[QUADS];
    LOCATE_EACH(QUADS, offsets, layout, first, gral_group_size());
    gral_chunk quads[QUADS];
    GRAL_UNROLL for (u32 i = 0; i < 4 * QUADS; i++) quads[i / 4].words[i % 4] = (u32)(pattern >> i % 2 * 32);
    if (x) {
        if (conversion.from == GRAL_F32) { LOAD_QUADS(4); }
        else if (conversion.from == GRAL_F8E4M3) { LOAD_QUADS(1); }
        else { LOAD_QUADS(2); }
    }

    if (conversion.from == conversion.to) {
        GRAL_UNROLL for (u32 i = 0; i < QUADS; i++) if (ITEM_IS_LIVE) gral_store_chunk(y, offsets[i].of[0], quads[i]);
        return;
    }
    GRAL_UNROLL for (u32 i = 0; i < QUADS; i++) {
        float values[4];
        unpack_stored_quad(quads[i], conversion.from, values);
        if (conversion.from == GRAL_F8E4M3) GRAL_UNROLL for (u32 j = 0; j < 4; j++) values[j] *= conversion.scale;
        if (!ITEM_IS_LIVE) continue;
        if (conversion.to == GRAL_F8E4M3) {
            u32 bytes = 0;
            GRAL_UNROLL for (u32 j = 0; j < 4; j++) bytes |= float_to_fp8(values[j]) << 8 * j;
            gral_store_bits(y, offsets[i].of[0], 4, bytes);
        } else {
            store_quad(y, offsets[i].of[0], conversion.to, values);
        }
    }
}
