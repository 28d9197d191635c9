// Reads weights of any format, as params.h lays them out.

#include "params.h"

// A tuned module is compiled for one format, whose fields are these three defines.
#ifdef BITS
#define FORMAT (Format{SCALES, BITS, PLAIN_TYPE})
#endif

#define QUANT_IS_PLAIN(format) ((format).bits > 8)
#define QUANT_HAS_NIBBLES(format) ((format).bits < 8)
#define QUANT_HAS_BIAS(format) ((format).scales == SCALES_WITH_MINIMUMS)
#define QUANT_HAS_SUPERS(format) (QUANT_HAS_BIAS(format) || (format).scales == SCALES_BYTES)

// What a group has beside its numbers, as it was loaded.
typedef struct {
    u32 super, scale, extras[2];
} quant_side;

// `scales` are for the group's two halves, and differ only under SCALES_BYTES.
typedef struct {
    float scales[2], bias;
} quant_factors;

// Of group `group + further`, where `further` is a constant multiple of 8 that costs no address arithmetic.
GRAL_FN quant_side quant_load_side(const GRAL_GLOBAL u8* row, Planes layout, Format format, u64 group, u32 further) {
    quant_side side = {0, 0, {0, 0}};
    if (QUANT_HAS_BIAS(format)) side.super = (u32)gral_load_bits(row + group / 8 * 4, further / 8, 4);
    if (format.scales == SCALES_BYTES) side.super = (u32)gral_load_bits(row + group / 8 * 2, further / 8, 2);
    u32 scale_size = format.scales == SCALES_F32 ? 4 : 2;
    side.scale = (u32)gral_load_bits(row + (layout.scales + group * scale_size), further, scale_size);
    if (format.bits == 5) side.extras[0] = (u32)gral_load_bits(row + (layout.extras + group * 4), further, 4);
    if (format.bits == 6) {
        gral_u32x2 pair = ((const GRAL_GLOBAL gral_u32x2*)(row + (layout.extras + group * 8)))[further];
        side.extras[0] = pair.x;
        side.extras[1] = pair.y;
    }
    return side;
}

// The scales make up for numbers that are read as the top bits of a byte.
GRAL_FN quant_factors quant_decode_factors(quant_side side, Format format) {
    quant_factors factors = {{0.0f, 0.0f}, 0.0f};
    float scale = gral_f16_to_float((u16)(QUANT_HAS_SUPERS(format) ? side.super : side.scale));
    if (format.scales == SCALES_F32) scale = gral_bits_float(side.scale);
    if (QUANT_HAS_NIBBLES(format)) scale *= gral_bits_float((127 - 8 + format.bits) << 23);
    if (format.scales == SCALES_BYTES) {
        factors.scales[0] = scale * (float)(i8)side.scale;
        factors.scales[1] = scale * (float)(i8)(side.scale >> 8);
        return factors;
    }
    if (QUANT_HAS_BIAS(format)) {
        // These numbers were unsigned, and were stored less half their range, which is 128 as a byte.
        scale *= (float)(side.scale & 255);
        factors.bias = 128.0f * scale - gral_f16_to_float((u16)(side.super >> 16)) * (float)(side.scale >> 8);
    }
    factors.scales[0] = factors.scales[1] = scale;
    return factors;
}

// The extra bits of numbers 4 * quad to 4 * quad + 3 of a group, from bit 3 of each byte down, among stray ones.
GRAL_FN u32 quant_extras_of(quant_side side, Format format, u32 quad) {
    if (format.bits != 6) return quad < 3 ? side.extras[0] << (3 - quad) : side.extras[0] >> (quad - 3);
    u32 extras = quad < 4 ? side.extras[0] : side.extras[1];
    return quad % 4 ? extras >> (2 * (quad % 4) - 2) : extras << 2;
}

// Those numbers, as bytes. `nibbles` is the group's word quad / 2.
GRAL_FN u32 quant_decode_quad(u32 nibbles, quant_side side, Format format, u32 quad) {
    u32 bytes = (quad % 2 ? nibbles << 4 : nibbles) & 0xF0F0F0F0u;
    if (format.bits == 5) bytes |= quant_extras_of(side, format, quad) & 0x08080808u;
    if (format.bits == 6) bytes |= quant_extras_of(side, format, quad) & 0x0C0C0C0Cu;
    return bytes;
}

// Values 8 * octet to 8 * octet + 7 of floats that start at a multiple of 16 bytes.
GRAL_FN void quant_load_floats(const GRAL_GLOBAL u8* data, u64 octet, u32 type, float* values) {
    if (type == GRAL_F32) {
        gral_unpack(gral_load_chunk(data, 2 * octet), GRAL_F32, values);
        gral_unpack(gral_load_chunk(data, 2 * octet + 1), GRAL_F32, values + 4);
    } else if (type == GRAL_F16) {
        gral_unpack(gral_load_chunk(data, octet), GRAL_F16, values);
    } else {
        gral_unpack(gral_load_chunk(data, octet), GRAL_BF16, values);
    }
}

GRAL_FN float quant_swiglu(float gate, float up) { return gral_fast_divide(gate, 1.0f + expf(-gate)) * up; }
