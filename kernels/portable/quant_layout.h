// How a row of weights lies on a device. gpu/quant/layout.rs writes it.
//
// Every quantized format becomes groups of 32 signed numbers, with value = scale * number + bias. A number is read as
// the top bits of a byte, so it needs no sign extension and goes straight into a dot product of bytes. A row is four
// planes, each an array over its groups, with the small ones first so that a prefetch of the row's start has them:
//
//   supers   for each 8 groups of a K format, its f16 factors: (d, dmin), or d alone for Q6_K
//   scales   for each group an f16, an f32, or in a K format two bytes: (scale, min), or a signed scale for each half
//   extras   for each group the bits below the top four: one word for 5-bit numbers, two for 6-bit ones
//   numbers  for each group 32 bytes, or the top four bits of each: word w has numbers 8w to 8w + 3 in its high
//            nibbles, and the next four in its low ones
//
// The scales and extras are aligned so that one load takes those of two groups, and zeros fill the gaps between planes.
// A row of plain floats is the last plane alone, padded with zeros to a multiple of 8 values.

// The plain formats have the codes of their types.
#define QUANT_Q8_0 3
#define QUANT_Q8_0_F32 4
#define QUANT_Q4_0 5
#define QUANT_Q5_0 6
#define QUANT_Q4_K 7
#define QUANT_Q5_K 8
#define QUANT_Q6_K 9

#define QUANT_IS_PLAIN(format) ((format) <= GRAL_BF16)
#define QUANT_HAS_NIBBLES(format) ((format) >= QUANT_Q4_0)
#define QUANT_HAS_BIAS(format) ((format) == QUANT_Q4_K || (format) == QUANT_Q5_K)

// Offsets are bytes from the row's start.
typedef struct {
    u64 rows, cols, row_bytes, scales, extras, numbers;
} quant_layout;

// What a group has beside its numbers, as it was loaded.
typedef struct {
    u32 super, scale, extras[2];
} quant_side;

// `scales` are for the group's two halves, and differ only in Q6_K.
typedef struct {
    float scales[2], bias;
} quant_factors;

// Of group `group + further`, where `further` is a constant multiple of 8 that costs no address arithmetic.
GRAL_FN quant_side quant_load_side(const GRAL_GLOBAL u8* row, quant_layout layout, u32 format, u64 group, u32 further) {
    quant_side side = {0, 0, {0, 0}};
    if (QUANT_HAS_BIAS(format)) side.super = (u32)gral_load_bits(row + group / 8 * 4, further / 8, 4);
    if (format == QUANT_Q6_K) side.super = (u32)gral_load_bits(row + group / 8 * 2, further / 8, 2);
    u32 scale_size = format == QUANT_Q8_0_F32 ? 4 : 2;
    side.scale = (u32)gral_load_bits(row + (layout.scales + group * scale_size), further, scale_size);
    if (format == QUANT_Q5_0 || format == QUANT_Q5_K) {
        side.extras[0] = (u32)gral_load_bits(row + (layout.extras + group * 4), further, 4);
    }
    if (format == QUANT_Q6_K) {
        gral_u32x2 pair = ((const GRAL_GLOBAL gral_u32x2*)(row + (layout.extras + group * 8)))[further];
        side.extras[0] = pair.x;
        side.extras[1] = pair.y;
    }
    return side;
}

// The scales make up for numbers that are read as the top bits of a byte.
GRAL_FN quant_factors quant_decode_factors(quant_side side, u32 format) {
    quant_factors factors = {{0.0f, 0.0f}, 0.0f};
    float d = gral_f16_to_float((u16)(format >= QUANT_Q4_K ? side.super : side.scale));
    if (format == QUANT_Q6_K) {
        factors.scales[0] = d * 0.25f * (float)(i8)side.scale;
        factors.scales[1] = d * 0.25f * (float)(i8)(side.scale >> 8);
        return factors;
    }
    float scale = format == QUANT_Q8_0_F32 ? gral_bits_float(side.scale) : d;
    if (format == QUANT_Q4_0 || format == QUANT_Q4_K) scale *= 0.0625f;
    if (format == QUANT_Q5_0 || format == QUANT_Q5_K) scale *= 0.125f;
    if (QUANT_HAS_BIAS(format)) {
        // These numbers were unsigned, and were stored less half their range, which is 128 as a byte.
        scale *= (float)(side.scale & 255);
        factors.bias = 128.0f * scale - gral_f16_to_float((u16)(side.super >> 16)) * (float)(side.scale >> 8);
    }
    factors.scales[0] = factors.scales[1] = scale;
    return factors;
}

// The extra bits of numbers 4 * quad to 4 * quad + 3 of a group, from bit 3 of each byte down, among stray ones.
GRAL_FN u32 quant_extras_of(quant_side side, u32 format, u32 quad) {
    if (format != QUANT_Q6_K) return quad < 3 ? side.extras[0] << (3 - quad) : side.extras[0] >> (quad - 3);
    u32 extras = quad < 4 ? side.extras[0] : side.extras[1];
    return quad % 4 ? extras >> (2 * (quad % 4) - 2) : extras << 2;
}

// Those numbers, as bytes. `nibbles` is the group's word quad / 2.
GRAL_FN u32 quant_decode_quad(u32 nibbles, quant_side side, u32 format, u32 quad) {
    u32 bytes = (quad % 2 ? nibbles << 4 : nibbles) & 0xF0F0F0F0u;
    if (format == QUANT_Q5_0 || format == QUANT_Q5_K) bytes |= quant_extras_of(side, format, quad) & 0x08080808u;
    if (format == QUANT_Q6_K) bytes |= quant_extras_of(side, format, quad) & 0x0C0C0C0Cu;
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

// Powers of two: one that brings a token well inside the range of a type, and its inverse.
typedef struct {
    float shrink, grow;
} quant_range;

GRAL_FN quant_range quant_range_for(float largest, u32 type) {
    i32 exponent = (i32)(gral_float_bits(largest) >> 23) - (type == GRAL_F16 ? 14 : 0);
    exponent = GRAL_MIN(GRAL_MAX(exponent, 1), 253);
    quant_range range = {gral_bits_float((u32)(254 - exponent) << 23), gral_bits_float((u32)exponent << 23)};
    return range;
}

GRAL_FN float quant_swiglu(float gate, float up) { return gral_fast_divide(gate, 1.0f + expf(-gate)) * up; }
