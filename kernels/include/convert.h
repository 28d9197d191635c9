// What a copy does to each element on its way.

#include "convert_params.h"
#include "access.h"

// Moved up by seven places, the bits are those of an f16 that is 2^8 times too small, subnormals included.
GRAL_FN float fp8_to_float(u32 bits) {
    float value = 256 * gral_f16_to_float((u16)((bits & 0x80) << 8 | (bits & 0x7F) << 7));
    return (bits & 0x7F) == 0x7F ? GRAL_NAN : value;
}

// It rounds to nearest even, saturates at 448, and keeps NaN.
GRAL_FN u32 float_to_fp8(float value) {
    float magnitude = fminf(fabsf(value), 448.0f);
    u32 bits = gral_float_bits(magnitude), normal = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
    u32 code = value != value ? 0x7F : magnitude < 0.015625f ? (u32)rintf(magnitude * 512) : normal;
    return (gral_float_bits(value) >> 24 & 0x80) | code;
}

#ifdef GRAL_CUDA
GRAL_FN u32 fp8x2_to_f16x2(u16 bytes) {
    u32 pair;
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
#else
    // As in `fp8_to_float`. Only the bits of a NaN carry into the top of the exponent, which makes an f16 NaN.
    const u32 spread = __byte_perm(bytes, 0, 0x1404), magnitudes = (spread & 0x7F007F00) >> 1;
    pair = (spread & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
    asm("mul.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5C005C00));
#endif
    return pair;
}
#endif

// As `unpack_quad`, for FP8 too.
GRAL_FN void unpack_stored_quad(gral_chunk quad, u32 type, float* values) {
    if (type != GRAL_F8E4M3) unpack_quad(quad, type, values);
    else GRAL_UNROLL for (u32 i = 0; i < 4; i++) values[i] = fp8_to_float(quad.words[0] >> 8 * i);
}

#define CONVERT_EACH(count, bits, conversion)                                                                   \
    if (conversion.from != conversion.to) {                                                                     \
        float values[count];                                                                                    \
        if (conversion.from == GRAL_F8E4M3) {                                                                   \
            GRAL_UNROLL for (u32 i = 0; i < (count); i++) values[i] = fp8_to_float(bits[i]) * conversion.scale; \
        } else DECODE_EACH(count, values, bits, conversion.from)                                                \
        if (conversion.to == GRAL_F8E4M3) {                                                                     \
            GRAL_UNROLL for (u32 i = 0; i < (count); i++) bits[i] = float_to_fp8(values[i]);                    \
        } else ENCODE_EACH(count, bits, values, conversion.to)                                                  \
    }
