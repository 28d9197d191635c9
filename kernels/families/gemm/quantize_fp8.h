// Rows of floats as FP8, with a scale each. A team of `width` threads reads its row twice, in quads: once for the
// largest magnitude, and once more from the cache.

#include "convert.h"
#include "lanes.h"

// The bits of magnitudes are in their order, and those of NaN are above all.
GRAL_FN u32 larger_bits(u32 a, u32 b) { return GRAL_MAX(a, b); }
GRAL_DEFINE_TEAM_REDUCE(team_largest_bits, u32, larger_bits)

// With `are_quads` every row of both tensors is whole quads.
GRAL_KERNEL(quantize_fp8, 256)
(GRAL_BUFFER(const u8, x), GRAL_BUFFER(u8, y), GRAL_BUFFER(float, scales), u64 rows, u64 len, u64 x_step, u64 y_step,
 gral_float_type type, u32 width, u32 are_quads) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(u8, y);
    GRAL_BIND(float, scales);
    GRAL_REDUCE_SCRATCH(scratch, 256);
    u64 row = flat_group() * (gral_group_size() / width) + gral_thread() / width, end = row < rows ? len : 0;
    u32 lane = gral_team_lane(width), largest = 0;
    float values[4];
    for (u64 first = 4 * lane; first < end; first += 4 * width) {
        lane_shape shape = {1, (u32)GRAL_MIN(end - first, 4), are_quads, type};
        load_lanes(x, row * x_step + first, shape, values);
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) largest = larger_bits(largest, gral_float_bits(values[i]) & 0x7FFFFFFF);
    }
    float scale = gral_bits_float(team_largest_bits(largest, width, scratch)) / 448;
    if (scale == 0) scale = 1;
    if (lane == 0 && row < rows) scales[row] = scale;
    for (u64 first = 4 * lane; first < end; first += 4 * width) {
        lane_shape shape = {1, (u32)GRAL_MIN(end - first, 4), are_quads, type};
        load_lanes(x, row * x_step + first, shape, values);
        u32 word = 0;
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) word |= float_to_fp8(values[i] / scale) << 8 * i;
        if (are_quads) gral_store_bits(y, (row * y_step + first) / 4, 4, word);
        else for (u32 i = 0; i < shape.count; i++) y[row * y_step + first + i] = (u8)(word >> 8 * i);
    }
}
