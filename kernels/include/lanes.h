// What the neural network kernels share: digits of a thread's number, and floats moved four at a time.

#include "access.h"

// Takes the lowest digit off `number`.
GRAL_FN u64 take_digit(u64* number, gral_divisor len) {
    u64 rest = gral_divide(*number, len), digit = *number - rest * len.value;
    *number = rest;
    return digit;
}

// Up to four elements of a tensor, `step` apart. If `packed`, they are a quad.
typedef struct {
    u64 step;
    u32 count, packed, type;
} lane_shape;

// Values past the count are 0.
GRAL_FN void load_lanes(const GRAL_GLOBAL u8* data, u64 first, lane_shape shape, float* values) {
    if (shape.packed) {
        unpack_quad(load_quad(data, first / 4, shape.type == GRAL_F32 ? 4 : 2), shape.type, values);
    } else {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
            values[i] = i < shape.count ? gral_load(data, first + i * shape.step, shape.type) : 0.0f;
        }
    }
}

GRAL_FN void store_lanes(GRAL_GLOBAL u8* data, u64 first, lane_shape shape, const float* values) {
    if (shape.packed) {
        store_quad(data, first / 4, shape.type, values);
    } else {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
            if (i < shape.count) gral_store(data, first + i * shape.step, shape.type, values[i]);
        }
    }
}
