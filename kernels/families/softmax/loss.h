// The arithmetic of a cross-entropy.
//
// The target's logit is kept out of the sum of exponentials. So a loss near 0, and the target's gradient then, keep
// their relative accuracy, at no cost for each element.

#include "exp_sum.h"

// The target of a row that has none, and gives zeros.
#define NO_TARGET (~(u64)0)

GRAL_FN Softmax plain_softmax() {
    Softmax op = {1.0f, 1.0f, 0, WHOLE, GRAL_F32};
    return op;
}

GRAL_FN u64 target_of(const GRAL_GLOBAL u8* targets, u64 row, u64 classes, CrossEntropy op, GRAL_GLOBAL u32* fault) {
    i64 target = gral_load_integer(targets, row, op.target_type);
    if (op.ignores && target == op.ignore) return NO_TARGET;
    if ((u64)target < classes) return (u64)target;
    *fault = 1;
    return NO_TARGET;
}

GRAL_FN Logits merge_logits(Logits a, Logits b) {
    Logits both = {merge(a.others, b.others, plain_softmax()), a.target + b.target};
    return both;
}

typedef struct {
    // A logit's gradient is `factor` times its exponential from `base`, but the target's is `at_target`.
    float loss, base, factor, at_target;
    u32 has_target;
} Loss;

GRAL_FN Loss loss_of(Logits logits, u64 target, float dloss) {
    Loss row;
    row.has_target = target != NO_TARGET;
    row.base = base_of(fmaxf(logits.others.top, logits.target));
    float own = power_of(logits.target, row.base, plain_softmax());
    float rest = logits.others.total * power_of(logits.others.top, row.base, plain_softmax());
    // A row that is all -inf has a softmax of zeros.
    if (own + rest == 0) rest = 1;
    row.loss = !row.has_target ? 0.0f : own == 1 ? log1pf(rest) : (row.base - logits.target) + logf(own + rest);
    row.factor = dloss / (own + rest);
    row.at_target = -rest * row.factor;
    return row;
}

GRAL_FN float gradient_of(float logit, Loss row) {
    return row.has_target ? power_of(logit, row.base, plain_softmax()) * row.factor : 0.0f;
}
