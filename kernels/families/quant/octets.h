// Reads weights as floats, in octets, which are 8 neighbouring values of a row.

#include "format.h"

// One of a word's signed bytes. It becomes the low bits of 2^23, which is quicker than a conversion.
GRAL_FN float quant_number(u32 bytes, u32 place) {
    return gral_bits_float(0x4B000080u ^ (bytes >> place * 8 & 255)) - 8388736.0f;
}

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
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) values[i] = scale * quant_number(quads[i / 4], i % 4) + bias;
}
