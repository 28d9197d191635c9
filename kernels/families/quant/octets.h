// The kernels that read weights on any device. Threads work on octets, which are 8 neighbouring values of a row.

#include "format.h"

GRAL_FN void quant_load_octet(const GRAL_GLOBAL u8* row, Planes layout, Format format, u64 octet, float* values) {
    if (QUANT_IS_PLAIN(format)) {
        quant_load_floats(row, octet, format.plain_type, values);
        return;
    }
    u32 quads[2], place = (u32)octet % 4;
    quant_side side = quant_load_side(row, layout, format, octet / 4, 0);
    if (QUANT_HAS_NIBBLES(format)) {
        u32 nibbles = ((const GRAL_GLOBAL u32*)(row + layout.numbers))[QUANT_HAS_BIT_PAIRS(format) ? octet / 2 : octet];
        quads[0] = quant_decode_quad(nibbles, side, format, 2 * place);
        quads[1] = quant_decode_quad(nibbles, side, format, 2 * place + 1);
    } else {
        gral_u32x2 pair = ((const GRAL_GLOBAL gral_u32x2*)(row + layout.numbers))[octet];
        quads[0] = pair.x;
        quads[1] = pair.y;
    }
    quant_factors factors = quant_decode_factors(side, format);
    float scale = place < 2 ? factors.scales[0] : factors.scales[1];
    float bias = QUANT_IS(format, NIBBLES) && place >= 2 ? factors.biases[1] : factors.biases[0];
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
        // The byte becomes the low bits of 2^23, which is quicker than a conversion.
        float number = gral_bits_float(0x4B000080u ^ (quads[i / 4] >> i % 4 * 8 & 255)) - 8388736.0f;
        values[i] = scale * number + bias;
    }
}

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

// A team of `width` threads takes a row for one token, which is the grid's y. The weights' bytes bound it.
GRAL_KERNEL(quant_dot, 256)(GRAL_BUFFER(const u8, weights), Planes layout, Format format, u64 first_row, u32 width,
                            GRAL_BUFFER(const u8, staged), GRAL_BUFFER(float, product)) {
    GRAL_START();
    GRAL_BIND(const u8, weights);
    GRAL_BIND(const u8, staged);
    GRAL_BIND(float, product);
    GRAL_REDUCE_SCRATCH(scratch, 256);
    u64 row = first_row + gral_global_thread() / width, token = gral_group_y(), octets = (layout.cols + 7) / 8;
    u32 lane = gral_thread() % width;
    float sum = 0.0f;
    for (u64 octet = lane; row < layout.rows && octet < octets; octet += width) {
        float values[8], inputs[8];
        quant_load_octet(weights + row * layout.row_bytes, layout, format, octet, values);
        quant_load_floats(staged, token * octets + octet, GRAL_F32, inputs);
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) sum += values[i] * inputs[i];
    }
    sum = gral_team_sum(sum, width, scratch);
    if (lane == 0 && row < layout.rows) product[token * layout.rows + row] = sum;
}
