// Winograd's F(4×4, 3×3) in f32: a 3×3 convolution in a quarter of the products.
//
// The output is cut into tiles of 4×4, each of which reads a patch of 6×6. Patches and filters are transformed into 36
// planes, one matrix product a plane sums over the channels, and the result is transformed back. These kernels are the
// three transforms. A thread has one channel of one tile, or of one filter, and memory bounds them.

#include "params.h"

typedef struct {
    u64 image, channel;
    i64 top, left;
} tile;

GRAL_FN tile find_tile(u64 thread, const Tiling* plan) {
    tile found;
    u64 number;
    if (plan->channels_first) {
        found.channel = gral_divide(thread, plan->tiles);
        number = thread - found.channel * plan->tiles.value;
    } else {
        number = gral_divide(thread, plan->channels);
        found.channel = thread - number * plan->channels.value;
    }
    u64 row = gral_divide(number, plan->tiles_across);
    found.image = gral_divide(row, plan->tiles_down);
    found.top = plan->top + TILE_SIDE * (i64)(row - found.image * plan->tiles_down.value);
    found.left = plan->left + TILE_SIDE * (i64)(number - row * plan->tiles_across.value);
    return found;
}

// Whether pixel (i, j) of the tile is on the image, and where.
GRAL_FN int find_pixel(const Tiling* plan, const tile* at, u32 i, u32 j, u64* index) {
    i64 down = at->top + i, across = at->left + j;
    *index = at->image * plan->steps[0] + at->channel * plan->steps[1] + (u64)down * plan->steps[2] +
             (u64)across * plan->steps[3];
    return down >= 0 && down < plan->height && across >= 0 && across < plan->width;
}

// The one-dimensional transforms work in place on six values that are `step` apart.
GRAL_FN void transform_patch(float* v, u32 step) {
    float a = v[0], b = v[step], c = v[2 * step], d = v[3 * step], e = v[4 * step], f = v[5 * step];
    v[0] = 4.0f * a - 5.0f * c + e;
    v[step] = (e - 4.0f * c) + (d - 4.0f * b);
    v[2 * step] = (e - 4.0f * c) - (d - 4.0f * b);
    v[3 * step] = (e - c) + 2.0f * (d - b);
    v[4 * step] = (e - c) - 2.0f * (d - b);
    v[5 * step] = 4.0f * b - 5.0f * d + f;
}

// Three taps become six values.
GRAL_FN void transform_taps(float* v, u32 step) {
    float a = v[0], b = v[step], c = v[2 * step];
    v[0] = a * 0.25f;
    v[step] = (a + c + b) * (-1.0f / 6.0f);
    v[2 * step] = (a + c - b) * (-1.0f / 6.0f);
    v[3 * step] = (a + 4.0f * c + 2.0f * b) * (1.0f / 24.0f);
    v[4 * step] = (a + 4.0f * c - 2.0f * b) * (1.0f / 24.0f);
    v[5 * step] = c;
}

// Six sums become four outputs.
GRAL_FN void transform_sums(float* v, u32 step) {
    float a = v[0], b = v[step], c = v[2 * step], d = v[3 * step], e = v[4 * step], f = v[5 * step];
    v[0] = a + (b + c) + (d + e);
    v[step] = (b - c) + 2.0f * (d - e);
    v[2 * step] = (b + c) + 4.0f * (d + e);
    v[3 * step] = (b - c) + 8.0f * (d - e) + f;
}

GRAL_KERNEL(winograd_input, 256)(GRAL_BUFFER(const float, x), GRAL_BUFFER(float, planes), Tiling plan) {
    GRAL_START();
    GRAL_BIND(const float, x);
    GRAL_BIND(float, planes);
    u64 count = plan.channels.value * plan.tiles.value;
    GRAL_FOR_EACH(thread, count) {
        tile at = find_tile(thread, &plan);
        float v[PLANES];
        GRAL_UNROLL for (u32 i = 0; i < PLANES; i++) {
            u64 index;
            v[i] = find_pixel(&plan, &at, i / 6, i % 6, &index) ? x[index] : 0.0f;
        }
        GRAL_UNROLL for (u32 i = 0; i < 6; i++) transform_patch(v + 6 * i, 1);
        GRAL_UNROLL for (u32 i = 0; i < 6; i++) transform_patch(v + i, 6);
        GRAL_UNROLL for (u32 i = 0; i < PLANES; i++) planes[i * count + thread] = v[i];
    }
}

// Each plane is [filters, channels]. The filters are dense, with channels first or last.
GRAL_KERNEL(winograd_filter, 256)(GRAL_BUFFER(const float, w), GRAL_BUFFER(float, planes), u64 count,
                                  gral_divisor channels, u32 channels_first) {
    GRAL_START();
    GRAL_BIND(const float, w);
    GRAL_BIND(float, planes);
    GRAL_FOR_EACH(thread, count) {
        u64 first = channels_first ? 9 * thread : thread + 8 * gral_divide(thread, channels) * channels.value;
        u64 step = channels_first ? 1 : channels.value;
        float v[PLANES];
        GRAL_UNROLL for (u32 i = 0; i < 9; i++) v[i / 3 * 6 + i % 3] = w[first + i * step];
        GRAL_UNROLL for (u32 i = 0; i < 3; i++) transform_taps(v + 6 * i, 1);
        GRAL_UNROLL for (u32 i = 0; i < 6; i++) transform_taps(v + i, 6);
        GRAL_UNROLL for (u32 i = 0; i < PLANES; i++) planes[i * count + thread] = v[i];
    }
}

// The residual has y's strides.
GRAL_KERNEL(winograd_output, 256)(GRAL_BUFFER(const float, planes), GRAL_BUFFER(const float, bias),
                                  GRAL_BUFFER(const float, residual), GRAL_BUFFER(float, y), Tiling plan, u32 relu) {
    GRAL_START();
    GRAL_BIND(const float, planes);
    GRAL_BIND(const float, bias);
    GRAL_BIND(const float, residual);
    GRAL_BIND(float, y);
    u64 count = plan.channels.value * plan.tiles.value;
    GRAL_FOR_EACH(thread, count) {
        tile at = find_tile(thread, &plan);
        float v[PLANES], added[16], shift = bias ? bias[at.channel] : 0.0f;
        u64 index;
        GRAL_UNROLL for (u32 i = 0; i < PLANES; i++) v[i] = planes[i * count + thread];
        // The residual may be y, so a load that came after a store would wait for it.
        GRAL_UNROLL for (u32 i = 0; i < 16; i++) {
            added[i] = residual && find_pixel(&plan, &at, i / 4, i % 4, &index) ? residual[index] : 0.0f;
        }
        GRAL_UNROLL for (u32 i = 0; i < 6; i++) transform_sums(v + i, 6);
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) transform_sums(v + 6 * i, 1);
        GRAL_UNROLL for (u32 i = 0; i < 16; i++) {
            float value = v[i / 4 * 6 + i % 4] + shift + added[i];
            if (find_pixel(&plan, &at, i / 4, i % 4, &index)) y[index] = relu && value < 0.0f ? 0.0f : value;
        }
    }
}
