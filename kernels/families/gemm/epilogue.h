// What becomes of a product's sums. Each of its tensors may be null.

#include "params.h"
#include "activation.h"

#define BIND_EPILOGUE()              \
    GRAL_BIND(const float, scale_a); \
    GRAL_BIND(const float, scale_b); \
    GRAL_BIND(const u8, bias)

GRAL_FN float scaled(const Epilogue* epilogue, float sum, const GRAL_GLOBAL float* scale_a, u64 row,
                     const GRAL_GLOBAL float* scale_b, u64 column) {
    if (scale_a) sum = sum * scale_a[row * epilogue->scale_a_step] * scale_b[column * epilogue->scale_b_step];
    return epilogue->alpha * sum;
}
