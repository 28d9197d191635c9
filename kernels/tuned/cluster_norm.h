// RMS and layer norm, over cluster_rows.h.

template <bool SHIFTED> struct norm_of_rows {
    // With 16-bit floats it has no register to spare for that.
    static constexpr bool PREFETCHES = false;
    static constexpr u32 margin = SHIFTED ? LANES : 0;
    u64 x_stride, y_stride;
    Norm op;
    const u8 *weight, *bias;
    float *means, *scales, len, mean, scale;

    __device__ Moments nothing() const { return {0.0f, 0.0f, 0.0f}; }
    __device__ Moments join(Moments a, Moments b) const { return merge(a, b.count, b.mean, b.squares); }
    __device__ Moments merge_warp(Moments own) const {
        if (!op.centered) return {0.0f, 0.0f, warp_sum(own.squares)};
        const float count = warp_sum(own.count);
        const float middle = gral_fast_divide(warp_sum(own.count * own.mean), fmaxf(count, 1.0f));
        return {count, middle, warp_sum(squares_around(own, middle))};
    }
    __device__ Moments measure(const held_values& held) const {
        float sums[4] = {}, squares[4] = {};
        const float count = op.centered ? (float)held.each([&](float value, u32 i) { sums[i] += value; }) : 0.0f;
        const float middle = gral_fast_divide(sum_of_four(sums), fmaxf(count, 1.0f));
        held.each([&](float value, u32 i) { squares[i] += (value - middle) * (value - middle); });
        return {count, middle, sum_of_four(squares)};
    }
    __device__ void conclude(Moments moments, u64 row, Part part) {
        mean = moments.mean;
        scale = scale_of(moments.squares, len, op);
        if (part.lane != 0 || part.segment != 0) return;
        if (means) means[row] = mean;
        if (scales) scales[row] = scale;
    }
    __device__ INLINED void finish(float* values, u32 count, Part part, u32 first) const {
        const u64 start = part.begin * GRAL_SIZE(TYPE) + 16 * first;
        float others[VALUES];
        load_values<SHIFTED>(weight + start, count, others);
        FOR_EACH_HELD values[i] = (values[i] - mean) * scale * others[i];
        if (!bias) return;
        load_values<SHIFTED>(bias + start, count, others);
        FOR_EACH_HELD values[i] += others[i];
    }
    __device__ float finish_edge(float value, Part part) const {
        value = (value - mean) * scale * load_edge(weight, 0, part);
        return bias ? value + load_edge(bias, 0, part) : value;
    }
};

// A norm with nothing added before or after it.
TILE_KERNEL(normalize_rows)(u8* y, float* means, float* scales, const u8* x, const u8* weight, const u8* bias,
                            Norm op, Slices slices) {
    GRAL_START();
    GRAL_DYNAMIC_SHARED(u8, staged);
#define NORM_OF_ROWS(shifted) \
    norm_of_rows<shifted>{op.x_stride, op.y_stride, op, weight, bias, means, scales, (float)slices.len}
    if (op.shifted) cluster_rows(y, x, staged, find_part(slices), slices, NORM_OF_ROWS(true));
    else cluster_rows(y, x, staged, find_part(slices), slices, NORM_OF_ROWS(false));
}
