// Keeps values inside the range of a narrower float type.

// Powers of two: one that brings values up to `largest` well inside the range of a type, and its inverse.
typedef struct {
    float shrink, grow;
} Range;

GRAL_FN Range range_for(float largest, u32 type) {
    i32 exponent = (i32)(gral_float_bits(largest) >> 23) - (type == GRAL_F16 ? 14 : 0);
    exponent = GRAL_MIN(GRAL_MAX(exponent, 1), 253);
    Range range = {gral_bits_float((u32)(254 - exponent) << 23), gral_bits_float((u32)exponent << 23)};
    return range;
}
