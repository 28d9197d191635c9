// Rounds tokens to bytes for `dots`, as portable_params.h lays them out.

#include "portable.h"

// A thread takes a group of 32 values, so it needs no other's help. The grid's y shares out a token's groups, and is 1
// under a norm.
GRAL_KERNEL(round_tokens, 256)(GRAL_BUFFER(const u8, x), gral_float_type type, u64 stride, u32 groups,
                               GRAL_BUFFER(const u8, norm), float eps, GRAL_BUFFER(u8, rounded)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, norm);
    GRAL_BIND(u8, rounded);
    GRAL_REDUCE_SCRATCH(scratch, 256);
    const GRAL_GLOBAL u8* token = x + gral_group() * stride;
    GRAL_GLOBAL u8* planes = rounded + gral_group() * ((u64)groups * ROUNDED_GROUP_BYTES + 16);
    float squares = 0.0f;
    const u32 step = gral_groups_y() * gral_group_size();
    for (u32 group = gral_group_y() * gral_group_size() + gral_thread(); group < groups; group += step) {
        float values[GROUP_VALUES], largest = 0.0f, sums[2] = {0.0f, 0.0f};
        load_group_of_floats(token, group, type, values);
        if (norm) {
            float weights[GROUP_VALUES];
            load_group_of_floats(norm, group, type, weights);
            GRAL_UNROLL for (u32 i = 0; i < GROUP_VALUES; i++) {
                squares += values[i] * values[i];
                values[i] *= weights[i];
            }
        }
        GRAL_UNROLL for (u32 i = 0; i < GROUP_VALUES; i++) {
            largest = fmaxf(largest, fabsf(values[i]));
            sums[i / 16] += values[i];
        }
        float scale = largest * (1.0f / 127.0f), inverse = scale > 1e-37f ? gral_fast_divide(1.0f, scale) : 0.0f;
        gral_chunk halves[2] = {{{0, 0, 0, 0}}, {{0, 0, 0, 0}}};
        // Adding 1.5 * 2^23 leaves the rounded number in the low byte.
        GRAL_UNROLL for (u32 i = 0; i < GROUP_VALUES; i++) {
            halves[i / 16].words[i / 4 % 4] |= (gral_float_bits(values[i] * inverse + 12582912.0f) & 255) << i % 4 * 8;
        }
        // Bytes cannot stand for an infinity, nor for a NaN, which the maximum skipped. The scale makes the result NaN.
        float sum = sums[0] + sums[1];
        if (sum != sum || largest == GRAL_INFINITY) scale = GRAL_NAN;

        gral_store_chunk(planes, group, halves[0]);
        gral_store_chunk(planes + (u64)groups * ROUNDED_SECOND_HALVES, group, halves[1]);
        GRAL_GLOBAL float* scales = (GRAL_GLOBAL float*)(planes + (u64)groups * ROUNDED_SCALES) + 2 * group;
        GRAL_GLOBAL float* half_sums = (GRAL_GLOBAL float*)(planes + (u64)groups * ROUNDED_HALF_SUMS) + 2 * group;
        scales[0] = scale;
        scales[1] = sum;
        half_sums[0] = sums[0];
        half_sums[1] = sums[1];
    }
    squares = gral_group_sum(squares, scratch);
    if (gral_thread() == 0 && gral_group_y() == 0) {
        GRAL_GLOBAL float* factor = (GRAL_GLOBAL float*)(planes + (u64)groups * ROUNDED_GROUP_BYTES);
        *factor = norm ? norm_factor(squares, (u64)groups * GROUP_VALUES, eps) : 1.0f;
    }
}
