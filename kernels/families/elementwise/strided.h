// Float functions of one or two inputs, for any float type, strides and alignment. A thread takes WIDTH elements.

#include "functions.h"
#include "layout.h"

GRAL_KERNEL(map_strided, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, b),
                              gral_float_type type, Function function, Layout layout) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, a);
    GRAL_BIND(const u8, b);
    u32 first = first_item(WIDTH), size = type == GRAL_F32 ? 4 : 2;
    if (first >= layout.count) return;
    Offsets offsets[WIDTH];
    LOCATE_EACH(WIDTH, offsets, layout, first, gral_group_size());

    u32 a_bits[WIDTH] = {0}, b_bits[WIDTH] = {0};
    if (a) { LOAD_EACH(WIDTH, a_bits, a, size, offsets[i].of[1], ITEM_IS_LIVE) }
    if (b) { LOAD_EACH(WIDTH, b_bits, b, size, offsets[i].of[2], ITEM_IS_LIVE) }
    float left[WIDTH], right[WIDTH];
    GRAL_UNROLL for (u32 i = 0; i < WIDTH; i++) {
        left[i] = function.a;
        right[i] = function.b;
    }
    if (a) { DECODE_EACH(WIDTH, left, a_bits, type) }
    if (b) { DECODE_EACH(WIDTH, right, b_bits, type) }

    apply(function, left, right);
    ENCODE_EACH(WIDTH, a_bits, left, type)
    STORE_EACH(WIDTH, a_bits, y, size, offsets[i].of[0], ITEM_IS_LIVE)
}
