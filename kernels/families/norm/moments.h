// The statistics of a norm.
//
// A layer norm measures a row from its pivot, which is one of its own values. So a constant row has a mean of exactly
// that constant, and comes out as exactly the bias.

#include "params.h"
#include "retyped.h"

GRAL_FN Moments merge(Moments moments, Moments more) {
    float gap = more.mean - moments.mean;
    float share = moments.count == 0 ? 1.0f : gral_fast_divide(more.count, moments.count + more.count);
    moments.squares += more.squares + gap * (gap * share * moments.count);
    moments.mean += gap * share;
    moments.count += more.count;
    return moments;
}

// One pass is enough for a thread's few values, if they are measured from the first of them.
GRAL_FN Moments add_tile(Moments moments, const float* values, Tile tile, float pivot, u32 centered) {
    if (!centered) {
        float squares[VALUES];
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) squares[i] = values[i] * values[i];
        moments.squares += sum_of(squares);
    } else if (tile.runs) {
        float total = 0, squares = 0;
        GRAL_UNROLL for (u32 run = 0; run < VALUES; run += LANES) {
            float run_total = 0, run_squares = 0;
            GRAL_UNROLL for (u32 i = run; i < run + LANES; i++) {
                run_total += values[i] - values[0];
                run_squares = fmaf(values[i] - values[0], values[i] - values[0], run_squares);
            }
            if (is_live(tile, run)) total += run_total, squares += run_squares;
        }
        float count = (float)(tile.runs * LANES), gap = gral_fast_divide(total, count);
        Moments more = {count, (values[0] - pivot) + gap, squares - gap * total};
        moments = merge(moments, more);
    }
    return moments;
}

// The moments of the `len` values that a team has between it. Every thread of the group calls it.
GRAL_FN Moments merge_team(Moments own, float len, u32 centered, Part part, GRAL_LOCAL u64* scratch) {
    Moments all = {len, 0.0f, 0.0f};
    // Without shuffles the device may be a CPU, whose compiler would copy all that follows a barrier under a condition.
    if (centered || !GRAL_HAS_SHUFFLES) all.mean = part_sum(own.mean * own.count, part, scratch) / len;
    float gap = own.mean - all.mean;
    all.squares = part_sum(own.squares + gap * (gap * own.count), part, scratch);
    return all;
}

#ifdef MIXED
#define BEFORE_TYPE op.before_type
#else
#define BEFORE_TYPE part.type
#endif

// The smaller of a row's first two values, since an outlier would take the precision of all that is measured from it.
GRAL_FN float pivot_of(const GRAL_GLOBAL u8* x, const GRAL_GLOBAL u8* before, Norm op, Part part, u64 len) {
    float values[2];
    GRAL_UNROLL for (u32 i = 0; i < 2; i++) {
        values[i] = gral_load(x, part.slice * op.x_stride + (len > 1 ? i : 0), part.type);
        if (before) values[i] += gral_load(before, part.slice * op.before_stride + (len > 1 ? i : 0), BEFORE_TYPE);
    }
    return fabsf(values[1]) < fabsf(values[0]) ? values[1] : values[0];
}
