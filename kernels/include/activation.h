// The activations that a matrix product may end in.

#include "activation_params.h"

// Through the exponential of a negative number, which cannot overflow.
GRAL_FN float sigmoid(float x) {
    float power = expf(-fabsf(x));
    return gral_fast_divide(x >= 0 ? 1.0f : power, 1 + power);
}

// Half the instructions of `erff`. The polynomial is a minimax fit to log2 of the normal distribution's tail, which
// keeps the result within 1.1e-7 and its rounding. It goes on falling, and the tail is 0 long before 64.
GRAL_FN float gelu(float x) {
    float t = fabsf(x), power = fmaf(-6.72565022e-7f, t, 1.20834229e-5f);
    power = fmaf(fmaf(fmaf(power, t, -5.14028361e-5f), t, -4.69311926e-4f), t, 7.49641564e-3f);
    power = fmaf(fmaf(fmaf(power, t, -5.27853481e-2f), t, -0.459120721f), t, -1.15111375f);
    float tail = gral_fast_exp2(fmaf(power, t, -1.0f));
    return x > 0 ? fmaf(-fminf(x, 64.0f), tail, x) : x * tail;
}

GRAL_FN float gelu_tanh(float x) { return x * sigmoid(1.5957691216057308f * x * (1 + 0.044715f * x * x)); }

GRAL_FN float activated(float x, ActivationCode code) {
    switch (code) {
        case ACTIVATION_RELU: return x < 0 ? 0.0f : x;
        case ACTIVATION_GELU: return gelu(x);
        case ACTIVATION_GELU_TANH: return gelu_tanh(x);
        case ACTIVATION_SILU: return x * sigmoid(x);
        default: return x;
    }
}
