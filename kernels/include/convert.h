// What a copy does to each element on its way.

#include "convert_params.h"
#include "access.h"

// Moved up by seven places, the bits are those of an f16 that is 2^8 times too small, subnormals included.
GRAL_FN float fp8_to_float(u32 bits) {
    float value = 256 * gral_f16_to_float((u16)((bits & 0x80) << 8 | (bits & 0x7F) << 7));
    return (bits & 0x7F) == 0x7F ? GRAL_NAN : value;
}

#define CONVERT_EACH(count, bits, conversion)                                                              \
    if (conversion.from != conversion.to) {                                                                \
        float values[count];                                                                               \
        if (conversion.from == GRAL_U8) {                                                                  \
            GRAL_UNROLL for (u32 i = 0; i < (count); i++) values[i] = fp8_to_float(bits[i]) * conversion.scale; \
        } else DECODE_EACH(count, values, bits, conversion.from)                                           \
        ENCODE_EACH(count, bits, values, conversion.to)                                                    \
    }
