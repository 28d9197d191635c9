// The arithmetic of a norm.

typedef struct {
    // Elements from one row to the next.
    u64 x_stride, before_stride, after_stride, sum_stride, y_stride;
    float eps;
    u32 centered;
    // Whether a row's chunks may not be those of the weight and the bias.
    u32 shifted, unused;
} Norm;

// Of a thread's values. Squares are taken around their own mean, so that a large mean does not spoil them.
typedef struct {
    float count, mean, squares;
} Moments;

GRAL_FN Moments merge(Moments moments, float count, float mean, float squares) {
    float gap = mean - moments.mean;
    float share = moments.count == 0 ? 1.0f : gral_fast_divide(count, moments.count + count);
    moments.squares += squares + gap * (gap * share * moments.count);
    moments.mean += gap * share;
    moments.count += count;
    return moments;
}

GRAL_FN Moments add_value(Moments moments, float value, u32 centered) {
    if (centered) return merge(moments, 1.0f, value, 0.0f);
    moments.squares += value * value;
    return moments;
}

// The sum of the squared distances of the values from another mean.
GRAL_FN float squares_around(Moments moments, float mean) {
    float gap = moments.mean - mean;
    return moments.squares + gap * (gap * moments.count);
}

// What a row's distances from its mean are multiplied by.
GRAL_FN float scale_of(float squares, float len, Norm op) { return rsqrtf(gral_fast_divide(squares, len) + op.eps); }
