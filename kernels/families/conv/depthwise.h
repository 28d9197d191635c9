// Depthwise convolutions, as in MobileNet and ConvNeXt, and their gradients, in TYPE.
//
// A thread has four channels, and a strip of outputs along one axis of the image. Neighbouring threads have
// neighbouring channels, or else neighbouring strips across that axis, whichever memory has. Taps that are a stride
// apart make a run: they meet the same inputs, each one output later, so a run reads its inputs once. The filter is f32,
// with its channels innermost and in whole quads. Memory bounds a small filter, and arithmetic one of 7 × 7.

#include "depthwise_params.h"
#include "lanes.h"

#define SPAN (STRIP + RUN - 1)

GRAL_FN u64 digit_of(u64 thread, ThreadDigit digit) {
    u64 number = gral_divide(thread, digit.pitch);
    return take_digit(&number, digit.count);
}

GRAL_FN lane_shape shape_of(const Depthwise* op, Planes planes, u64 channel) {
    lane_shape shape = {planes.channel, (u32)GRAL_MIN(op->channels - channel, 4), planes.are_quads, TYPE};
    return shape;
}

// The first tap of a run, and how many it has, which may be none.
GRAL_FN u32 first_tap_of(const Depthwise* op, u32 run, u32* len) {
    u32 period = (u32)op->period.value, turn = gral_divide_small(run, op->period);
    u32 first = run - turn * period + turn * period * RUN;
    // An unsigned form of this either saturates, which Oclgrind lacks, or makes `depthwise` spill registers.
    i32 left = GRAL_MAX((i32)(op->along.taps - first), 0);
    *len = left ? GRAL_MIN(gral_divide_small(left - 1, op->period) + 1, RUN) : 0;
    return first;
}

// Reads pixel `place` of a line of `len`, and every `stride`th after it, to make `count`. The rest of the `most` are 0,
// as are those off the line. The one branch is on the layout, so that all loads are in flight at once.
GRAL_FN void load_pixels(float* values, u32 most, const GRAL_GLOBAL u8* data, i64 line, i64 step, u32 len, u32 place,
                         u32 stride, u32 count, lane_shape shape) {
    const GRAL_GLOBAL u8* pixel = data + (line + (i32)place * step) * GRAL_SIZE(TYPE);
    i64 bytes_apart = stride * step * GRAL_SIZE(TYPE);
#define IS_LIVE (i < count && place + i * stride < len)
    if (shape.packed) {
        GRAL_UNROLL for (u32 i = 0; i < most; i++, pixel += bytes_apart) {
            unpack_quad(IS_LIVE ? load_quad(pixel, 0, GRAL_SIZE(TYPE)) : zero_chunk(), TYPE, values + 4 * i);
        }
        return;
    }
    GRAL_UNROLL for (u32 i = 0; i < most; i++, pixel += bytes_apart) {
        GRAL_UNROLL for (u32 j = 0; j < 4; j++) {
            // A channel past the last repeats it.
            u64 offset = GRAL_MIN(j, shape.count - 1) * shape.step;
            values[4 * i + j] = gral_decode(IS_LIVE ? (u32)gral_load_bits(pixel, offset, GRAL_SIZE(TYPE)) : 0, TYPE);
        }
    }
}

// y = relu(the sums + bias + residual), where the residual is laid out as y is, and may be y.
GRAL_KERNEL_RESIDENT(depthwise, 128, 4)
(GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, w), GRAL_BUFFER(const u8, bias), GRAL_BUFFER(const u8, residual),
 GRAL_BUFFER(u8, y), Depthwise op, ThreadDigit images, ThreadDigit quads, ThreadDigit lines, ThreadDigit strips,
 u64 threads, u32 relu) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, w);
    GRAL_BIND(const u8, bias);
    GRAL_BIND(const u8, residual);
    GRAL_BIND(u8, y);
    u64 thread = flat_group() * gral_group_size() + gral_thread();
    if (thread >= threads) return;
    u64 image = digit_of(thread, images), channel = 4 * digit_of(thread, quads);
    u32 line = (u32)digit_of(thread, lines), first = STRIP * (u32)digit_of(thread, strips);
    u32 count = GRAL_MIN(op.along.outputs - first, STRIP);
    i64 plane = image * op.x.image + channel * op.x.channel;
    float sums[4 * STRIP];
    GRAL_UNROLL for (u32 i = 0; i < 4 * STRIP; i++) sums[i] = 0;

    GRAL_NO_UNROLL for (u32 run = 0; run < op.runs; run++) {
        u32 len, first_tap = first_tap_of(&op, run, &len);
        u32 place = op.along.origin + first * op.along.stride + first_tap * op.along.dilation;
        GRAL_NO_UNROLL for (u32 tap = 0; len && tap < op.across.taps; tap++) {
            u32 source = op.across.origin + line * op.across.stride + tap * op.across.dilation;
            float inputs[4 * SPAN];
            load_pixels(inputs, SPAN, x, plane + (i32)source * op.across.x_step, op.along.x_step, op.along.inputs, place,
                        op.along.stride, source < op.across.inputs ? count + len - 1 : 0, shape_of(&op, op.x, channel));
            const GRAL_GLOBAL u8* taps =
                w + 4 * (i64)(op.w_origin + channel + tap * op.across.w_step + first_tap * op.along.w_step);
            GRAL_UNROLL for (u32 t = 0; t < RUN; t++) {
                if (t >= len) break;
                float weights[4];
                gral_unpack(gral_load_chunk(taps, 0), GRAL_F32, weights);
                taps += 4 * (i64)op.period.value * op.along.w_step;
                GRAL_UNROLL for (u32 i = 0; i < 4 * STRIP; i++) sums[i] = fmaf(inputs[4 * t + i], weights[i % 4], sums[i]);
            }
        }
    }

    lane_shape shape = shape_of(&op, op.y, channel), of_bias = {1, shape.count, 0, TYPE};
    i64 start = image * op.y.image + channel * op.y.channel + line * op.across.y_step;
    float terms[4 * STRIP];
    if (bias) {
        load_lanes(bias, channel, of_bias, terms);
        GRAL_UNROLL for (u32 i = 0; i < 4 * STRIP; i++) sums[i] += terms[i % 4];
    }
    if (residual) {
        load_pixels(terms, STRIP, residual, start, op.along.y_step, op.along.outputs, first, 1, count, shape);
        GRAL_UNROLL for (u32 i = 0; i < 4 * STRIP; i++) sums[i] += terms[i];
    }
    GRAL_UNROLL for (u32 i = 0; i < 4 * STRIP; i++) sums[i] = relu && sums[i] < 0 ? 0.0f : sums[i];
    GRAL_UNROLL for (u32 i = 0; i < STRIP; i++) {
        if (i < count) store_lanes(y, start + (first + i) * op.along.y_step, shape, sums + 4 * i);
    }
}

// The filter's gradient, in parts that are each laid out as the filter is. A thread has one run, of one tap across, and
// sums it over every `parts`th strip.
GRAL_KERNEL_RESIDENT(depthwise_filter, 128, 3)
(GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, dy), GRAL_BUFFER(u8, partials), Depthwise op, ThreadDigit parts,
 ThreadDigit quads, ThreadDigit taps, ThreadDigit runs, gral_divisor lines, gral_divisor strips, u64 all_strips,
 u64 part_step, u64 threads) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, dy);
    GRAL_BIND(u8, partials);
    u64 thread = flat_group() * gral_group_size() + gral_thread();
    if (thread >= threads) return;
    u64 part = digit_of(thread, parts), channel = 4 * digit_of(thread, quads);
    u32 tap = (u32)digit_of(thread, taps), len, first_tap = first_tap_of(&op, (u32)digit_of(thread, runs), &len);
    float sums[4 * RUN];
    GRAL_UNROLL for (u32 i = 0; i < 4 * RUN; i++) sums[i] = 0;

    GRAL_NO_UNROLL for (u64 strip = part; len && strip < all_strips; strip += parts.count.value) {
        u64 image = strip;
        u32 line = (u32)take_digit(&image, lines), first = STRIP * (u32)take_digit(&image, strips);
        u32 count = GRAL_MIN(op.along.outputs - first, STRIP);
        u32 source = op.across.origin + line * op.across.stride + tap * op.across.dilation;
        float inputs[4 * SPAN], slopes[4 * STRIP];
        load_pixels(inputs, SPAN, x, image * op.x.image + channel * op.x.channel + (i32)source * op.across.x_step,
                    op.along.x_step, op.along.inputs,
                    op.along.origin + first * op.along.stride + first_tap * op.along.dilation, op.along.stride,
                    source < op.across.inputs ? count + len - 1 : 0, shape_of(&op, op.x, channel));
        load_pixels(slopes, STRIP, dy, image * op.y.image + channel * op.y.channel + line * op.across.y_step,
                    op.along.y_step, op.along.outputs, first, 1, count, shape_of(&op, op.y, channel));
        GRAL_UNROLL for (u32 t = 0; t < RUN; t++) {
            if (t >= len) break;
            // A zero for an output that is not there would make NaN of an infinite input.
            GRAL_UNROLL for (u32 i = 0; i < 4 * STRIP; i++) {
                if (i / 4 < count) sums[4 * t + i % 4] = fmaf(inputs[4 * t + i], slopes[i], sums[4 * t + i % 4]);
            }
        }
    }
    GRAL_UNROLL for (u32 t = 0; t < RUN; t++) {
        u64 place = channel + tap * op.across.w_step + (first_tap + t * op.period.value) * op.along.w_step;
        if (t < len) store_quad(partials, (part * part_step + place) / 4, GRAL_F32, sums + 4 * t);
    }
}
