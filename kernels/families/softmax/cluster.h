// Softmax and its logarithm over a vocabulary, such as Llama 3's 128,256 logits. A cluster reads each row once, and
// memory bounds it.

#include "cluster_rows.h"
#include "exp_sum.h"

template <bool LOG> struct softmax_of_rows {
    Softmax op;
    float base, closing;

    __device__ void open_row(u64) const {}
    __device__ ExpSum nothing() const { return {-GRAL_INFINITY, 0.0f}; }
    __device__ ExpSum join(ExpSum a, ExpSum b) const { return merge(a, b, op); }
    __device__ ExpSum merge_warp(ExpSum own) const {
        const float top = warp_max(own.top);
        float total = own.total * power_of(own.top, base_of(top), op), ties = 0;
        if (!LOG) return {top, warp_sum(total)};
        total += power_below(own.top, top, op, &ties);
        return {top, warp_sum(total) + (warp_sum(ties) - 1)};
    }
    __device__ ExpSum measure(const held_values& held) const {
        float top = -GRAL_INFINITY, totals[4] = {}, ties = -1;
        held.each([&](float value, u32) { top = fmaxf(top, value * op.sign); });
        held.each([&](float value, u32 i) {
            totals[i] += LOG ? power_below(value * op.sign, top, op, &ties) : power_of(value * op.sign, base_of(top), op);
        });
        return {top, LOG ? sum_of_four(totals) + ties : sum_of_four(totals)};
    }
    __device__ void conclude(ExpSum sum) {
        base = base_of(sum.top);
        closing = closing_of(sum, LOG);
    }
    __device__ float finish(float value) const { return normalized(value * op.sign, base, closing, op, LOG); }
    __device__ void close_row(u64, Part, u8*) const {}
};

TILE_KERNEL(softmax_cluster)(u8* y, const u8* x, Softmax op, Slices slices) {
    GRAL_START();
    GRAL_DYNAMIC_SHARED(u8, staged);
    const Part segment = find_part(slices);
    if (op.log) cluster_rows(y, slices.len, x, slices.len, staged, segment, slices, softmax_of_rows<true>{op});
    else cluster_rows(y, slices.len, x, slices.len, staged, segment, slices, softmax_of_rows<false>{op});
}
