// An integer that orders as the float does, with NaN highest and the two zeros equal. It looks only at the bits, since a
// device may compare subnormal numbers as zeros.
GRAL_FN u32 float_key(float value) {
    u32 bits = gral_float_bits(value), size = bits & 0x7FFFFFFFu;
    return size > 0x7F800000u ? 0xFFFFFFFFu : bits >> 31 ? 0x80000000u - size : 0x80000000u + size;
}

GRAL_FN float float_of_key(u32 key) { return gral_bits_float(key >> 31 ? key - 0x80000000u : 0u - key); }
