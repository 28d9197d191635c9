// Copies, casts and fills of elements of up to 4 bytes, with any strides.

#include "params.h"
#include "convert.h"
#include "layout.h"

GRAL_KERNEL(copy_strided, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), u64 pattern, Conversion conversion,
                               Layout layout) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    u32 first = first_item(COPY_ITEMS);
    if (first >= layout.count) return;
    Offsets offsets[COPY_ITEMS];
    LOCATE_EACH(COPY_ITEMS, offsets, layout, first, gral_group_size());
    u32 bits[COPY_ITEMS];
    GRAL_UNROLL for (u32 i = 0; i < COPY_ITEMS; i++) bits[i] = (u32)pattern;
    if (x) { LOAD_EACH(COPY_ITEMS, bits, x, GRAL_SIZE(conversion.from), offsets[i].of[1], ITEM_IS_LIVE) }
    CONVERT_EACH(COPY_ITEMS, bits, conversion)
    STORE_EACH(COPY_ITEMS, bits, y, GRAL_SIZE(conversion.to), offsets[i].of[0], ITEM_IS_LIVE)
}
