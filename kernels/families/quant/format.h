// Reads weights of any format, as params.h lays them out.

#include "params.h"

// A tuned module is compiled for one format, whose fields are these three defines.
#ifdef BITS
#define FORMAT (Format{SCALES, BITS, PLAIN_TYPE})
#endif

#define QUANT_IS_PLAIN(format) ((format).bits > 8)
#define QUANT_HAS_NIBBLES(format) ((format).bits < 8)
// A kernel that takes its format as an argument pays for each kind that it can read. With this define it reads only
// numbers of 4 bits or more, under the kinds of scale up to SCALES_BYTES.
#ifdef FEWER_FORMATS
#define QUANT_IS(format, kind) 0
#define QUANT_HAS_BIT_PAIRS(format) 0
#else
#define QUANT_IS(format, kind) ((format).scales == SCALES_##kind)
#define QUANT_HAS_BIT_PAIRS(format) ((format).bits < 4)
#endif
#define QUANT_HAS_LEVELS(format) \
    (QUANT_IS(format, LEVELS_F16) || QUANT_IS(format, LEVELS_BYTES) || QUANT_IS(format, EXPONENTS))
#define QUANT_HAS_MINIMUMS(format) ((format).scales == SCALES_WITH_MINIMUMS || QUANT_IS(format, NIBBLES))
#define QUANT_HAS_BIAS(format) (QUANT_HAS_MINIMUMS(format) || QUANT_IS(format, WITH_BIAS))
#define QUANT_HAS_ONE_SUPER(format) ((format).scales == SCALES_BYTES || QUANT_IS(format, LEVELS_BYTES))
#define QUANT_HAS_SUPERS(format) (QUANT_HAS_MINIMUMS(format) || QUANT_HAS_ONE_SUPER(format))
#define QUANT_HAS_HALVES(format) ((format).scales == SCALES_BYTES || QUANT_IS(format, NIBBLES))
#define QUANT_SCALE_BYTES(format)                                    \
    ((format).scales == SCALES_F32 || QUANT_IS(format, WITH_BIAS)    ? 4 \
     : QUANT_IS(format, LEVELS_BYTES) || QUANT_IS(format, EXPONENTS) ? 1 \
                                                                     : 2)
// The quads, which are 4 neighbouring numbers, that a word of the last plane holds unless they are whole bytes.
#define QUANT_WORD_QUADS(format) (QUANT_HAS_BIT_PAIRS(format) ? 4 : 2)

// What a group has beside its numbers, as it was loaded.
typedef struct {
    u32 super, scale, extras[2];
} quant_side;

// Of the group's two halves, which differ only where QUANT_HAS_HALVES.
typedef struct {
    float scales[2], biases[2];
} quant_factors;

// Of group `group + further`, where `further` is a constant multiple of 8 that costs no address arithmetic.
GRAL_FN quant_side quant_load_side(const GRAL_GLOBAL u8* row, Planes layout, Format format, u64 group, u32 further) {
    quant_side side = {0, 0, {0, 0}};
    if (QUANT_HAS_MINIMUMS(format)) side.super = (u32)gral_load_bits(row + group / 8 * 4, further / 8, 4);
    if (QUANT_HAS_ONE_SUPER(format)) side.super = (u32)gral_load_bits(row + group / 8 * 2, further / 8, 2);
    u32 scale_size = QUANT_SCALE_BYTES(format);
    side.scale = (u32)gral_load_bits(row + (layout.scales + group * scale_size), further, scale_size);
    if (format.bits == 5 || (QUANT_HAS_BIT_PAIRS(format) && format.bits == 3)) {
        side.extras[0] = (u32)gral_load_bits(row + (layout.extras + group * 4), further, 4);
    }
    if (format.bits == 6) {
        gral_u32x2 pair = ((const GRAL_GLOBAL gral_u32x2*)(row + (layout.extras + group * 8)))[further];
        side.extras[0] = pair.x;
        side.extras[1] = pair.y;
    }
    return side;
}

// The scales make up for numbers that are read as the top bits of a byte.
GRAL_FN quant_factors quant_decode_factors(quant_side side, Format format) {
    quant_factors factors = {{0.0f, 0.0f}, {0.0f, 0.0f}};
    float scale = gral_f16_to_float((u16)(QUANT_HAS_SUPERS(format) ? side.super : side.scale));
    if (format.scales == SCALES_F32) scale = gral_bits_float(side.scale);
    if (QUANT_IS(format, LEVELS_BYTES)) scale *= (float)((i32)side.scale - 32);
    if (QUANT_IS(format, EXPONENTS)) {
        scale = gral_bits_float(side.scale < 2 ? 0x200000u << side.scale : (side.scale - 1) << 23);
    }
    if (QUANT_HAS_NIBBLES(format) && !QUANT_HAS_LEVELS(format)) scale *= gral_bits_float((127 - 8 + format.bits) << 23);
    if (format.scales == SCALES_BYTES) {
        factors.scales[0] = scale * (float)(i8)side.scale;
        factors.scales[1] = scale * (float)(i8)(side.scale >> 8);
        return factors;
    }
    // Numbers with a bias were unsigned, and were stored less half their range, which is 128 as a byte.
    if (QUANT_IS(format, NIBBLES)) {
        GRAL_UNROLL for (u32 i = 0; i < 2; i++) {
            float minimum = gral_f16_to_float((u16)(side.super >> 16)) * (float)(side.scale >> (8 * i + 4) & 15);
            factors.scales[i] = scale * (float)(side.scale >> 8 * i & 15);
            factors.biases[i] = 128.0f * factors.scales[i] - minimum;
        }
        return factors;
    }
    if (format.scales == SCALES_WITH_MINIMUMS) {
        scale *= (float)(side.scale & 255);
        factors.biases[0] = 128.0f * scale - gral_f16_to_float((u16)(side.super >> 16)) * (float)(side.scale >> 8);
    }
    if (QUANT_IS(format, WITH_BIAS)) factors.biases[0] = 128.0f * scale + gral_f16_to_float((u16)(side.scale >> 16));
    factors.scales[0] = factors.scales[1] = scale;
    factors.biases[1] = factors.biases[0];
    return factors;
}

// The extra bits of numbers 4 * quad to 4 * quad + 3 of a group, from bit 3 of each byte down, among stray ones.
GRAL_FN u32 quant_extras_of(quant_side side, Format format, u32 quad) {
    if (format.bits != 6) return quad < 3 ? side.extras[0] << (3 - quad) : side.extras[0] >> (quad - 3);
    u32 extras = quad < 4 ? side.extras[0] : side.extras[1];
    return quad % 4 ? extras >> (2 * (quad % 4) - 2) : extras << 2;
}

// Four of the eight bytes of `low` and `high`, by the lowest nibbles of `places`, which are below 8.
GRAL_FN u32 quant_pick_bytes(u32 low, u32 high, u32 places) {
#if defined(__NV_CL_C_VERSION)
    u32 bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(places));
    return bytes;
#elif defined(GRAL_OPENCL)
    u64 all = (u64)high << 32 | low;
    u32 bytes = 0;
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) bytes |= ((u32)(all >> 8 * (places >> 4 * i & 7)) & 255) << 8 * i;
    return bytes;
#else
    return __byte_perm(low, high, places);
#endif
}

// The levels that the lowest four nibbles name, as bytes.
GRAL_FN u32 quant_levels(u32 nibbles, Format format) {
#define QUANT_LEVELS(word) (QUANT_IS(format, EXPONENTS) ? (u32)FP4_LEVELS_##word : (u32)IQ4_LEVELS_##word)
    u32 lower = quant_pick_bytes(QUANT_LEVELS(0), QUANT_LEVELS(1), nibbles & 0x7777);
    u32 upper = quant_pick_bytes(QUANT_LEVELS(2), QUANT_LEVELS(3), nibbles & 0x7777);
    return quant_pick_bytes(lower, upper, 0x3210 | (nibbles >> 1 & 0x4444));
}

// A quad's numbers, as bytes. `nibbles` is the group's word quad / QUANT_WORD_QUADS.
GRAL_FN u32 quant_decode_quad(u32 nibbles, quant_side side, Format format, u32 quad) {
    if (QUANT_HAS_LEVELS(format)) return quant_levels(nibbles >> quad % 2 * 16, format);
    if (QUANT_HAS_BIT_PAIRS(format)) {
        u32 third = quad < 5 ? side.extras[0] << (5 - quad) : side.extras[0] >> (quad - 5);
        return (nibbles << quad % 4 * 2 & 0xC0C0C0C0u) | (format.bits == 3 ? third & 0x20202020u : 0);
    }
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
