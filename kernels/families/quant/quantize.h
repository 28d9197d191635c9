// Rounds floats to Q8_0, Q4_0 or Q4_K, as params.h lays them out. A thread takes a block. The CPU's quantize.rs makes the
// same choices, and gives their reasons.

#include "params.h"

// The bits of the least f16 that is no less than `value`, which is not negative, or NaN if there is none.
GRAL_FN u16 f16_above(float value) {
    u16 bits = gral_float_to_f16(value);
    if (gral_f16_to_float(bits) < value) bits++;
    return value <= 65504.0f ? bits : (u16)0x7E00;
}

GRAL_FN float in_steps(float value, float step) { return fabsf(step) > 0.0f ? value / step : 0.0f; }

GRAL_FN i32 clamped(float whole, float least, float most) { return (i32)fminf(fmaxf(whole, least), most); }

// How far a group's values reach below 0 and above it. A NaN makes both infinite.
GRAL_FN void measure_group(const GRAL_GLOBAL u8* x, u64 first, u32 type, float* below, float* above) {
    *below = *above = 0.0f;
    GRAL_NO_UNROLL for (u32 i = 0; i < GROUP_VALUES; i++) {
        float value = gral_load(x, first + i, type);
        *below = value != value ? GRAL_INFINITY : fmaxf(*below, -value);
        *above = value != value ? GRAL_INFINITY : fmaxf(*above, value);
    }
}

// Stores the numbers n for which `step * (n + center) - minimum` are nearest to a group's values.
GRAL_FN void store_numbers(const GRAL_GLOBAL u8* x, u64 first, u32 type, u32 bits, float step, float minimum, float center,
                           GRAL_GLOBAL u32* words) {
    const float most = bits == 8 ? 127.0f : 7.0f;
    GRAL_NO_UNROLL for (u32 word = 0; word < bits; word++) {
        u32 packed = 0;
        for (u32 i = 0; i < 32 / bits; i++) {
            float value = gral_load(x, first + word * (32 / bits) + i, type);
            u32 number = (u32)clamped(rintf(in_steps(value + minimum, step)) - center, -1.0f - most, most);
            packed |= bits == 8 ? (number & 255) << 8 * i : (number & 15) << (i % 4 * 8 + (i < 4 ? 4 : 0));
        }
        words[word] = packed;
    }
}

GRAL_KERNEL(quantize, 256)(GRAL_BUFFER(const u8, x), gral_float_type type, u64 stride, gral_divisor blocks, Planes layout,
                           Format format, GRAL_BUFFER(u8, weights)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(u8, weights);
    GRAL_FOR_EACH(item, layout.rows * blocks.value) {
        const u64 line = gral_divide(item, blocks), block = item - line * blocks.value;
        GRAL_GLOBAL u8* row = weights + line * layout.row_bytes;
        GRAL_GLOBAL u16* scales = (GRAL_GLOBAL u16*)(row + layout.scales);
        GRAL_GLOBAL u32* numbers = (GRAL_GLOBAL u32*)(row + layout.numbers);
        if (format.scales == SCALES_F16) {
            const u64 first = line * stride + block * GROUP_VALUES;
            float below, above;
            measure_group(x, first, type, &below, &above);
            u16 scale = f16_above(fmaxf(below, above) / (format.bits == 8 ? 127.0f : 8.0f));
            if (format.bits == 4 && above > below) scale |= 0x8000;
            scales[block] = scale;
            store_numbers(x, first, type, format.bits, gral_f16_to_float(scale), 0.0f, 0.0f, numbers + block * format.bits);
            continue;
        }

        const u64 first = line * stride + block * SUPER_VALUES;
        float below[8], above[8], lowest = 0.0f, widest = 0.0f;
        GRAL_NO_UNROLL for (u32 i = 0; i < 8; i++) {
            measure_group(x, first + i * GROUP_VALUES, type, below + i, above + i);
            lowest = fmaxf(lowest, below[i]);
        }
        const u16 of_minimums = f16_above(lowest / 63.0f);
        const float minimum_unit = gral_f16_to_float(of_minimums);
        i32 minimums[8];
        GRAL_NO_UNROLL for (u32 i = 0; i < 8; i++) {
            minimums[i] = clamped(ceilf(in_steps(below[i], minimum_unit)), 0.0f, 63.0f);
            widest = fmaxf(widest, above[i] + minimum_unit * (float)minimums[i]);
        }
        const u16 of_scales = f16_above(widest / (15.0f * 63.0f));
        const float scale_unit = gral_f16_to_float(of_scales);
        ((GRAL_GLOBAL u32*)row)[block] = of_scales | (u32)of_minimums << 16;
        GRAL_NO_UNROLL for (u32 i = 0; i < 8; i++) {
            const float minimum = minimum_unit * (float)minimums[i];
            const i32 scale = clamped(ceilf(in_steps((above[i] + minimum) / 15.0f, scale_unit)), 0.0f, 63.0f);
            scales[8 * block + i] = (u16)(scale | minimums[i] << 8);
            store_numbers(x, first + i * GROUP_VALUES, type, 4, scale_unit * (float)scale, minimum, 8.0f, numbers + 4 * (8 * block + i));
        }
    }
}
