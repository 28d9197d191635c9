// A product with a weight matrix through a vendor's GEMM: `quant_prepare`, then `dequantize` and the GEMM, then
// `quant_finish`.

#include "dequantize.h"
#include "range.h"

// A group takes a token. It multiplies it by the norm's weight, and by a power of two that keeps it inside the range
// of `staged_type`, and pads it with zeros. `factors` gets what the product must be multiplied by.
GRAL_KERNEL(quant_prepare, STAGE_GROUP)
(GRAL_BUFFER(const u8, x), gral_float_type type, u64 stride, u64 cols, GRAL_BUFFER(const u8, norm), float eps,
 GRAL_BUFFER(u8, staged), gral_float_type staged_type, u64 padded, GRAL_BUFFER(float, factors)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, norm);
    GRAL_BIND(u8, staged);
    GRAL_BIND(float, factors);
    GRAL_REDUCE_SCRATCH(scratch, STAGE_GROUP);
    u64 token = gral_group();
    float squares = 0.0f, largest = 0.0f;
    for (u64 i = gral_thread(); i < cols; i += gral_group_size()) {
        float value = gral_load(x, token * stride + i, type);
        squares += value * value;
        largest = fmaxf(largest, fabsf(norm ? value * gral_load(norm, i, type) : value));
    }
    squares = gral_group_sum(squares, scratch);
    Range range = range_for(gral_group_max(largest, scratch), staged_type);

    for (u64 i = gral_thread(); i < padded; i += gral_group_size()) {
        float value = i < cols ? gral_load(x, token * stride + i, type) : 0.0f;
        if (norm && i < cols) value *= gral_load(norm, i, type);
        gral_store(staged, token * padded + i, staged_type, value * range.shrink);
    }
    float norm_scale = norm ? rsqrtf(squares / (float)cols + eps) : 1.0f;
    if (gral_thread() == 0) factors[token] = norm_scale * range.grow;
}

GRAL_KERNEL(quant_finish, 256)(GRAL_BUFFER(const float, product), GRAL_BUFFER(const float, factors), u64 tokens,
                               gral_divisor width, GRAL_BUFFER(const u8, bias), gral_float_type bias_type, u32 swiglu,
                               GRAL_BUFFER(const u8, residual), u64 residual_stride, GRAL_BUFFER(u8, y),
                               gral_float_type type, u64 stride) {
    GRAL_START();
    GRAL_BIND(const float, product);
    GRAL_BIND(const float, factors);
    GRAL_BIND(const u8, bias);
    GRAL_BIND(const u8, residual);
    GRAL_BIND(u8, y);
    GRAL_FOR_EACH(item, tokens * width.value) {
        u64 token = gral_divide(item, width), column = item - token * width.value;
        u64 at = swiglu ? 2 * item - column : item;
        float factor = factors[token], value = product[at] * factor;
        if (bias) value += gral_load(bias, column, bias_type);
        if (swiglu) {
            float up = product[at + width.value] * factor;
            value = quant_swiglu(value, bias ? up + gral_load(bias, column + width.value, bias_type) : up);
        }
        if (residual) value += gral_load(residual, token * residual_stride + column, type);
        gral_store(y, token * stride + column, type, value);
    }
}
