// The arithmetic of a softmax.

#include "params.h"

// What is subtracted for a maximum of `top`. Taking -inf from -inf would give NaN.
GRAL_FN float base_of(float top) { return top == -GRAL_INFINITY ? 0.0f : top; }

GRAL_FN float power_of(float value, float base, Softmax op) {
    return gral_fast_exp2((value - base) * (op.magnitude * GRAL_LOG2_E));
}

// For the logarithm: the same, but the 1 of a greatest value goes to `ties`. An infinite one still gives NaN.
GRAL_FN float power_below(float value, float top, Softmax op, float* ties) {
    float is_top = value == top;
    *ties += is_top;
    return power_of(value, base_of(top), op) - is_top;
}

GRAL_FN ExpSum merge(ExpSum sum, ExpSum other, Softmax op) {
    float top = fmaxf(sum.top, other.top), base = base_of(top);
    float own_power = power_of(sum.top, base, op), other_power = power_of(other.top, base, op);
    ExpSum both = {top, sum.total * own_power + other.total * other_power};
    // Only the greater of the two keeps its term out.
    if (op.log) both.total += sum.top >= other.top ? other_power : own_power;
    return both;
}

// The logarithm of a slice's sum, or else its reciprocal. It is 0 for a slice that is all -inf.
GRAL_FN float closing_of(ExpSum sum, u32 is_log) {
    if (is_log) return sum.total == -1 ? 0.0f : log1pf(sum.total);
    return sum.total == 0 ? 0.0f : gral_fast_divide(1.0f, sum.total);
}

GRAL_FN float normalized(float value, float base, float closing, Softmax op, u32 is_log) {
    return is_log ? (value - base) * op.magnitude - closing : power_of(value, base, op) * closing;
}
