// Weight matrices on any device. A product is three steps: `quant_prepare`, then either `quant_dot` or `dequantize`
// and a GEMM, then `quant_finish`. Threads work on octets, which are 8 neighbouring values of a row.

#include "format.h"
#include "range.h"

GRAL_FN void quant_load_octet(const GRAL_GLOBAL u8* row, Planes layout, Format format, u64 octet, float* values) {
    if (QUANT_IS_PLAIN(format)) {
        quant_load_floats(row, octet, format.plain_type, values);
        return;
    }
    u32 quads[2], place = (u32)octet % 4;
    quant_side side = quant_load_side(row, layout, format, octet / 4, 0);
    if (QUANT_HAS_NIBBLES(format)) {
        u32 nibbles = ((const GRAL_GLOBAL u32*)(row + layout.numbers))[octet];
        quads[0] = quant_decode_quad(nibbles, side, format, 2 * place);
        quads[1] = quant_decode_quad(nibbles, side, format, 2 * place + 1);
    } else {
        gral_u32x2 pair = ((const GRAL_GLOBAL gral_u32x2*)(row + layout.numbers))[octet];
        quads[0] = pair.x;
        quads[1] = pair.y;
    }
    quant_factors factors = quant_decode_factors(side, format);
    float scale = place < 2 ? factors.scales[0] : factors.scales[1];
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
        // The byte becomes the low bits of 2^23, which is quicker than a conversion.
        float number = gral_bits_float(0x4B000080u ^ (quads[i / 4] >> i % 4 * 8 & 255)) - 8388736.0f;
        values[i] = scale * number + factors.bias;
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

// A group takes a token. It multiplies it by the norm's weight, and by a power of two that keeps it inside the range
// of `staged_type`, and pads it with zeros. `factors` gets what the product must be multiplied by.
GRAL_KERNEL(quant_prepare, STAGE_GROUP)
(GRAL_BUFFER(const u8, x), gral_float_type type, u64 stride, u64 cols, GRAL_BUFFER(const u8, norm), float eps,
 GRAL_BUFFER(u8, staged), gral_float_type staged_type, u64 padded, GRAL_BUFFER(float, factors)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, norm);
    GRAL_BIND(u8, staged);
    GRAL_BIND(float, factors);
    GRAL_REDUCE_SCRATCH(scratch, STAGE_GROUP);
    u64 token = gral_group();
    float squares = 0.0f, largest = 0.0f;
    for (u64 i = gral_thread(); i < cols; i += gral_group_size()) {
        float value = gral_load(x, token * stride + i, type);
        squares += value * value;
        largest = fmaxf(largest, fabsf(norm ? value * gral_load(norm, i, type) : value));
    }
    squares = gral_group_sum(squares, scratch);
    Range range = range_for(gral_group_max(largest, scratch), staged_type);

    for (u64 i = gral_thread(); i < padded; i += gral_group_size()) {
        float value = i < cols ? gral_load(x, token * stride + i, type) : 0.0f;
        if (norm && i < cols) value *= gral_load(norm, i, type);
        gral_store(staged, token * padded + i, staged_type, value * range.shrink);
    }
    float norm_scale = norm ? rsqrtf(squares / (float)cols + eps) : 1.0f;
    if (gral_thread() == 0) factors[token] = norm_scale * range.grow;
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

GRAL_KERNEL(quant_finish, 256)(GRAL_BUFFER(const float, product), GRAL_BUFFER(const float, factors), u64 tokens,
                               gral_divisor width, u32 swiglu, GRAL_BUFFER(const u8, residual), u64 residual_stride,
                               GRAL_BUFFER(u8, y), gral_float_type type, u64 stride) {
    GRAL_START();
    GRAL_BIND(const float, product);
    GRAL_BIND(const float, factors);
    GRAL_BIND(const u8, residual);
    GRAL_BIND(u8, y);
    GRAL_FOR_EACH(item, tokens * width.value) {
        u64 token = gral_divide(item, width), column = item - token * width.value;
        u64 at = swiglu ? 2 * item - column : item;
        float factor = factors[token], value = product[at] * factor;
        if (swiglu) value = quant_swiglu(value, product[at + width.value] * factor);
        if (residual) value += gral_load(residual, token * residual_stride + column, type);
        gral_store(y, token * stride + column, type, value);
    }
}
