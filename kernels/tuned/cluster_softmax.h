// Softmax and its logarithm, over cluster_rows.h.

template <bool LOG> struct softmax_of_rows {
    static constexpr bool PREFETCHES = true;
    static constexpr u32 margin = 0;
    u64 x_stride, y_stride;
    Softmax op;
    // The logarithm of the row's total, or else its reciprocal.
    float base, closing;

    __device__ Mass nothing() const { return {-GRAL_INFINITY, 0.0f}; }
    __device__ Mass join(Mass a, Mass b) const { return merge(a, b.top, b.total, op); }
    __device__ Mass merge_warp(Mass mass) const {
        const float top = warp_max(mass.top);
        return {top, warp_sum(mass.total * power_of(mass.top, base_of(top), op))};
    }
    __device__ Mass measure(const held_values& held) const {
        float top = -GRAL_INFINITY, totals[4] = {};
        held.each([&](float value, u32) { top = fmaxf(top, value * op.sign); });
        held.each([&](float value, u32 i) { totals[i] += power_of(value * op.sign, base_of(top), op); });
        return {top, sum_of_four(totals)};
    }
    __device__ void conclude(Mass mass, u64, Part) {
        base = base_of(mass.top);
        closing = closing_of(mass, LOG);
    }
    __device__ float finish_edge(float value, Part) const {
        return normalized(value * op.sign, base, closing, op, LOG);
    }
    __device__ INLINED void finish(float* values, u32 count, Part part, u32) const {
        FOR_EACH_HELD values[i] = finish_edge(values[i], part);
    }
};

TILE_KERNEL(softmax)(u8* y, const u8* x, Softmax op, Slices slices) {
    GRAL_START();
    GRAL_DYNAMIC_SHARED(u8, staged);
    const Part segment = find_part(slices);
    if (op.log) cluster_rows(y, x, staged, segment, slices, softmax_of_rows<true>{slices.len, slices.len, op});
    else cluster_rows(y, x, staged, segment, slices, softmax_of_rows<false>{slices.len, slices.len, op});
}
