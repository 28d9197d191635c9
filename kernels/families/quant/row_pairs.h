// What the tuned products of a weight matrix share. Both take rows in pairs, half the matrix apart, as SwiGLU does.

#include "format.h"

GRAL_FN u32 pairs_of(const Matmul& args) { return ((u32)args.layout.rows + 1) / 2; }

GRAL_FN const u8* matrix_of(const Matmul& args, u32 expert) {
    return args.weights + expert * (args.layout.rows * args.layout.row_bytes);
}

// Past the last row it is the last row.
GRAL_FN const u8* row_of(const Matmul& args, const u8* weights, u32 pair, u32 second) {
    u32 row = GRAL_MIN(pair + second * pairs_of(args), (u32)args.layout.rows - 1);
    return weights + (u64)row * (u32)args.layout.row_bytes;
}

// The end of the product of one pair and one token. It is made early, so that the bias and the residual have time to
// arrive.
struct product_ending {
    u32 pair, token;
    bool has_second;
    float biases[2], added[2];

    __device__ product_ending(const Matmul& args, u32 pair, u32 token, bool is_real)
        : pair(pair), token(token), biases{}, added{} {
        const bool is_paired = pair + pairs_of(args) < (u32)args.layout.rows;
        has_second = !args.swiglu && is_paired;
        if (args.bias && is_real) {
            biases[0] = gral_load(args.bias, pair, args.bias_type);
            if (is_paired) biases[1] = gral_load(args.bias, pair + pairs_of(args), args.bias_type);
        }
        if (!args.residual || !is_real) return;
        added[0] = gral_load(args.residual, token * args.residual_stride + pair, args.y_type);
        if (has_second) {
            added[1] = gral_load(args.residual, token * args.residual_stride + pair + pairs_of(args), args.y_type);
        }
    }

    // Adds the bias, and takes any SwiGLU.
    __device__ void activate(const Matmul& args, float* results) const {
        GRAL_UNROLL for (u32 i = 0; i < 2; i++) results[i] += biases[i];
        if (args.swiglu) results[0] = quant_swiglu(results[0], results[1]);
    }

    __device__ void store(const Matmul& args, const float* results) const {
        gral_store(args.y, token * args.y_stride + pair, args.y_type, results[0] + added[0]);
        if (has_second) {
            gral_store(args.y, token * args.y_stride + pair + pairs_of(args), args.y_type, results[1] + added[1]);
        }
    }
};
