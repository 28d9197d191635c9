// The float functions of the elementwise ops. Needs WIDTH, the number of values that `apply` takes at once.

#include "activation.h"
#include "params.h"

// 1 - tanh(x)^2 would cancel.
GRAL_FN float tanh_prime(float x) {
    float power = expf(-2 * fabsf(x));
    return gral_fast_divide(4 * power, (1 + power) * (1 + power));
}

// These expand to hundreds of instructions each, so there is one copy, and the values rotate through it.
GRAL_FN void apply_rolled(Function function, float* left, float* right) {
    GRAL_NO_UNROLL for (u32 turn = 0; turn < WIDTH; turn++) {
        float a = left[0], b = right[0], result;
        switch (function.code) {
            case POW: result = powf(a, b); break;
            case SIN: result = sinf(a); break;
            case COS: result = cosf(a); break;
            default: result = a > 0 ? a : function.alpha * expm1f(a); break;
        }
        GRAL_UNROLL for (u32 i = 1; i < WIDTH; i++) {
            left[i - 1] = left[i];
            right[i - 1] = right[i];
        }
        left[WIDTH - 1] = result;
    }
}

#define EACH(result)                                   \
    GRAL_UNROLL for (u32 i = 0; i < WIDTH; i++) {      \
        float a = left[i], b = right[i];               \
        (void)b;                                       \
        left[i] = (result);                            \
    }                                                  \
    break

// Leaves the results in `left`. A gradient takes the forward input or output on the left, and `dy` on the right.
GRAL_FN void apply(Function function, float* left, float* right) {
    float alpha = function.alpha, beta = function.beta;
    switch (function.code) {
        case ADD: EACH(a + b);
        case SUB: EACH(a - b);
        case MUL: EACH(a * b);
        case DIV: EACH(a / b);
        case MAXIMUM: EACH(a > b || a != a ? a : b);
        case MINIMUM: EACH(a < b || a != a ? a : b);
        case SWIGLU: EACH(a * sigmoid(a) * b);
        case TANH_PRIME: EACH(tanh_prime(a) * b);
        case AXPBY: EACH(fmaf(alpha, a, beta * b));
        case EXP: EACH(expf(a));
        case LOG: EACH(logf(a));
        case SQRT: EACH(sqrtf(a));
        case RSQRT: EACH(rsqrtf(a));
        case TANH: EACH(tanhf(a));
        case ABS: EACH(fabsf(a));
        case NEG: EACH(-a);
        case RECIPROCAL: EACH(1 / a);
        case SQUARE: EACH(a * a);
        case SIGN: EACH(a > 0 ? 1.0f : a < 0 ? -1.0f : a == 0 ? 0.0f : a);
        case FLOOR: EACH(floorf(a));
        case CEIL: EACH(ceilf(a));
        case ROUND: EACH(rintf(a));
        case ERF: EACH(erff(a));
        case SILU: EACH(a * sigmoid(a));
        case GELU: EACH(gelu(a));
        case GELU_TANH: EACH(gelu_tanh(a));
        case SIGMOID: EACH(sigmoid(a));
        case CLIPPED_RELU: EACH(a <= 0 ? 0.0f : a > alpha ? alpha : a);
        case SIGMOID_BACKWARD: EACH(b * a * (1 - a));
        case TANH_BACKWARD: EACH(b * fmaf(-a, a, 1.0f));
        case RELU_BACKWARD: EACH(a > 0 ? b : 0.0f);
        case CLIPPED_RELU_BACKWARD: EACH(a > 0 && a < alpha ? b : 0.0f);
        case ELU_BACKWARD: EACH(a > 0 ? b : b * (alpha * expf(a)));
        default: apply_rolled(function, left, right);
    }
}
