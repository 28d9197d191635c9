// Writes rows of weights as floats. A thread takes an octet at a time.

#include "octets.h"

// `count` rows, from `first_row` on or by `indices`. `whole` says that each octet of `y` is full and aligned.
GRAL_KERNEL(dequantize, 256)(GRAL_BUFFER(const u8, weights), Planes layout, Format format, u64 first_row,
                             GRAL_BUFFER(const u8, indices), gral_type index_type, u64 count, gral_divisor octets,
                             GRAL_BUFFER(u8, y), gral_float_type type, u32 whole, GRAL_BUFFER(u32, fault)) {
    GRAL_START();
    GRAL_BIND(const u8, weights);
    GRAL_BIND(const u8, indices);
    GRAL_BIND(u8, y);
    GRAL_BIND(u32, fault);
    GRAL_FOR_EACH(item, count * octets.value) {
        u64 to = gral_divide(item, octets), octet = item - to * octets.value;
        u64 from = indices ? (u64)gral_load_integer(indices, to, index_type) : first_row + to;
        float values[8] = {0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
        if (from < layout.rows) quant_load_octet(weights + from * layout.row_bytes, layout, format, octet, values);
        else if (octet == 0) *fault = 1;

        if (!whole) {
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
                if (8 * octet + i < layout.cols) gral_store(y, to * layout.cols + 8 * octet + i, type, values[i]);
            }
        } else if (type == GRAL_F32) {
            gral_store_chunk(y, 2 * item, gral_pack(values, GRAL_F32));
            gral_store_chunk(y, 2 * item + 1, gral_pack(values + 4, GRAL_F32));
        } else {
            gral_store_chunk(y, item, type == GRAL_F16 ? gral_pack(values, GRAL_F16) : gral_pack(values, GRAL_BF16));
        }
    }
}
