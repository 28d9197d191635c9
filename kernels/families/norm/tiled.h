// RMS and layer norm, with their optional sums. A team takes a row, or a segment of a long one.
//
// It goes through the row once for the statistics, and back again to write. The last tile stays in registers, so a row
// of one tile is read once.

#include "moments.h"

// Where there are registers to spare, the weight is read beside the row. OpenCL sets no bound on registers.
#if ONE_TILE && VALUES <= 16 && !defined(RESIDENT) && !defined(MIXED) && !defined(GRAL_OPENCL)
#define EARLY_WEIGHT
#endif

GRAL_FN void load_sum(const GRAL_GLOBAL u8* x, const GRAL_GLOBAL u8* before, Norm op, Part part, Tile tile,
                      float* values) {
    // The forms that loop over tiles have no registers to spare for the hint.
    u32 evicts_last = ONE_TILE && part.evicts_last;
    Raw raw = fetch_hinted(x, part.slice * op.x_stride, part, tile, evicts_last);
    if (before) {
        float more[VALUES];
        load_hinted_as(before, part.slice * op.before_stride, part, tile, op.before_type, evicts_last, more);
        decode(raw, part, values);
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] += more[i];
    } else {
        decode(raw, part, values);
    }
}

// `load` fills `others`.
#define COMBINE(load, operator)                                                    \
    {                                                                              \
        float others[VALUES];                                                      \
        load;                                                                      \
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] operator others[i]; \
    }

TILE_KERNEL(normalize_rows)(GRAL_BUFFER(u8, y), GRAL_BUFFER(u8, sum), GRAL_BUFFER(float, means),
                            GRAL_BUFFER(float, scales), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, before),
                            GRAL_BUFFER(const u8, after), GRAL_BUFFER(const u8, weight), GRAL_BUFFER(const u8, bias),
                            GRAL_BUFFER(Segment, segments), Norm op, Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(u8, sum);
    GRAL_BIND(float, means);
    GRAL_BIND(float, scales);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, before);
    GRAL_BIND(const u8, after);
    GRAL_BIND(const u8, weight);
    GRAL_BIND(const u8, bias);
    GRAL_BIND(Segment, segments);
    PART_SCRATCH(scratch);
    if (ONE_TILE) op.phase = WHOLE;
    Part part = find_part(slices);
#ifdef EARLY_WEIGHT
    Raw weights = fetch(weight, 0, part, tile_at(part, 0));
#endif
    Moments moments = {0.0f, 0.0f, 0.0f};
    float values[VALUES], pivot = 0;
    u64 start = first_start(part, op.phase);
    GRAL_NO_UNROLL for (;; start += tile_len(part)) {
        Tile tile = tile_at(part, start);
        load_sum(x, before, op, part, tile, values);
        if (op.centered && part.is_real && op.phase != FINISH) pivot = pivot_of(x, before, op, part, slices.len);
        if (op.phase != FINISH) moments = add_tile(moments, values, tile, pivot, op.centered);
        if (is_last_tile(part, start)) break;
    }
    if (op.phase == FINISH) {
        FOR_EACH_SEGMENT(segment) moments = merge(moments, segments[result_of(part, segment)].moments);
        if (part.is_real) pivot = segments[part.result].pivot;
    }
    float len = (float)(op.phase == MEASURE ? part.len : slices.len);
    moments = merge_team(moments, len, op.centered, part, scratch);
    if (op.phase == MEASURE) {
        Segment measured = {moments, pivot};
        if (is_leader(part)) segments[part.result] = measured;
        return;
    }

    float mean = pivot + moments.mean, scale = rsqrtf(gral_fast_divide(moments.squares, len) + op.eps);
    // What rounding took from the mean, which matters where the values differ by little more than that.
    float shift = -((pivot - mean) + moments.mean) * scale;
    if (is_leader(part) && part.segment == 0) {
        if (means) means[part.slice] = mean;
        if (scales) scales[part.slice] = scale;
    }
    GRAL_NO_UNROLL for (;;) {
        Tile tile = tile_at(part, start);
        if (sum) store_as(sum, part.slice * op.sum_stride, part, tile, op.sum_type, values);
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = fmaf(values[i] - mean, scale, shift);
#ifdef EARLY_WEIGHT
        COMBINE(decode(weights, part, others), *=)
#else
        COMBINE(load_as(weight, 0, part, tile, op.weight_type, others), *=)
#endif
        if (bias) COMBINE(load_as(bias, 0, part, tile, op.bias_type, others), +=)
        if (after) COMBINE(load_as(after, part.slice * op.after_stride, part, tile, op.after_type, others), +=)
        store_as(y, part.slice * op.y_stride, part, tile, op.y_type, values);
        if (start == 0) break;
        start -= tile_len(part);
        load_sum(x, before, op, part, tile_at(part, start), values);
    }
}
