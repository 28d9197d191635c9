// Widens FP8 for AMD's matrix cores.

// Moved up by seven places, the bits are those of an f16 that is 2^8 times too small. Only those of a NaN carry into
// the top of the exponent, which makes an f16 NaN.
GRAL_FN u32 fp8x2_to_f16x2(u16 bytes) {
    typedef _Float16 Pair __attribute__((vector_size(4)));
    const u32 spread = __builtin_amdgcn_perm(0, bytes, 0x010C000C), magnitudes = (spread & 0x7F007F00) >> 1;
    const u32 small = (spread & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
    return __builtin_bit_cast(u32, __builtin_bit_cast(Pair, small) * __builtin_bit_cast(Pair, 0x5C005C00u));
}
