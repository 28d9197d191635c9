// Which keys a query sees, and what becomes of a score on its way into the softmax.

#include "kv_cache.h"

// The lowest finite float. A running maximum starts here, so that a score of minus infinity weighs 0 and not NaN.
#define LOWEST gral_bits_float(0xFF7FFFFFu)

typedef struct {
    Index begin, end;
} Keys;

// What the queries from the `first` position to the `last` see between them, of `length` keys.
GRAL_FN Keys keys_seen(const Attention* op, Index length, Index first, Index last) {
    Index window = (Index)op->window, end = GRAL_MIN(last + (op->causal ? 1 : window), length);
    Keys keys = {GRAL_MAX(first - window + 1, 0), GRAL_MAX(end, 0)};
    return keys;
}

GRAL_FN float fast_exp(float x) { return gral_fast_exp2(x * GRAL_LOG2_E); }

// The series serves near 0, where the exponential would cancel.
GRAL_FN float soft_cap(float score, float cap) {
    float x = gral_fast_divide(score, cap), square = x * x;
    float far = cap * (1 - gral_fast_divide(2.0f, fast_exp(2 * GRAL_MIN(x, 30.0f)) + 1));
    return square < 0.015f || x != x ? score * fmaf(fmaf(square, 2.0f / 15, -1.0f / 3), square, 1.0f) : far;
}

GRAL_FN float mask_of(const Tensors* t, const Attention* op, Index sequence, Index token, Index head, Index key) {
    u64 at = offset_of(op->mask, sequence, token, head) + (Unsigned)key * op->mask_key;
    return gral_load(t->mask, at, op->mask_type);
}

// What a row's weighted sums are multiplied by, and the logarithm of its softmax's denominator.
typedef struct {
    float scale, lse;
} Closing;

// For a row whose weights are e^(score - top), and add up to `total`.
GRAL_FN Closing close_row(const Tensors* t, const Attention* op, Index head, float top, float total) {
    float sink = t->sinks ? t->sinks[head] : -GRAL_INFINITY;
    if (total == 0) top = LOWEST;
    float highest = fmaxf(top, sink), fade = fast_exp(top - highest), all = total * fade + fast_exp(sink - highest);
    float scale = total == 0 ? 0.0f : op->cache.v_scale * gral_fast_divide(fade, all);
    Closing closing = {scale, t->lse ? highest + logf(all) : 0.0f};
    return closing;
}
