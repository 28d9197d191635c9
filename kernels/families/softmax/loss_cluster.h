// Cross-entropy and its gradient over a vocabulary, such as GPT-2's 50,257 logits. A cluster reads each row once, and
// memory bounds it.

#include "cluster_rows.h"
#include "loss.h"

struct cross_entropy_of_rows {
    float* loss;
    const u8* targets;
    const float* dloss;
    u32* fault;
    CrossEntropy op;
    u64 classes, target;
    float gradient;
    bool holds_target;
    Loss result;

    __device__ void open_row(u64 row) {
        target = target_of(targets, row, classes, op, fault);
        gradient = dloss[row];
    }
    __device__ Logits nothing() const { return {{-GRAL_INFINITY, 0.0f}, 0.0f}; }
    __device__ Logits join(Logits a, Logits b) const { return merge_logits(a, b); }
    __device__ Logits merge_warp(Logits own) const {
        const float top = warp_max(own.others.top);
        const float total = own.others.total * power_of(own.others.top, base_of(top), plain_softmax());
        return {{top, warp_sum(total)}, warp_sum(own.target)};
    }
    __device__ Logits measure(held_values& held) {
        float own = 0, top = -GRAL_INFINITY, totals[4] = {};
        holds_target = held.exchange(target, -GRAL_INFINITY, &own);
        held.each([&](float value, u32) { top = fmaxf(top, value); });
        held.each([&](float value, u32 i) { totals[i] += power_of(value, base_of(top), plain_softmax()); });
        return {{top, sum_of_four(totals)}, own};
    }
    __device__ void conclude(Logits logits) { result = loss_of(logits, target, gradient); }
    __device__ float finish(float value) const { return gradient_of(value, result); }
    __device__ void close_row(u64 row, Part part, u8* y) const {
        if (part.lane == 0 && part.segment == 0) loss[row] = result.loss;
        // This thread has just written a zero there, as part of another type.
        keep_order();
        if (holds_target) gral_store(y, target, TYPE, result.at_target);
    }
};

TILE_KERNEL(cross_entropy_cluster)(float* loss, u8* dlogits, const u8* logits, const u8* targets, const float* dloss,
                                   u32* fault, CrossEntropy op, Slices slices) {
    GRAL_START();
    GRAL_DYNAMIC_SHARED(u8, staged);
    const cross_entropy_of_rows rows = {loss, targets, dloss, fault, op, slices.len};
    cluster_rows(dlogits, op.dlogits_stride, logits, op.logits_stride, staged, find_part(slices), slices, rows);
}
