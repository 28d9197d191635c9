// What the tuned products of a weight matrix share. Both take rows in pairs, half the matrix apart, as SwiGLU does.

#include "format.h"

GRAL_FN u32 pairs_of(const Matmul& args) { return ((u32)args.layout.rows + 1) / 2; }

// Past the last row it is the last row.
GRAL_FN const u8* row_of(const Matmul& args, u32 pair, u32 second) {
    u32 row = GRAL_MIN(pair + second * pairs_of(args), (u32)args.layout.rows - 1);
    return args.weights + (u64)row * (u32)args.layout.row_bytes;
}

// The end of the product of one pair and one token. It is made early, so that the residual has time to arrive.
struct product_ending {
    u32 pair, token;
    bool has_second;
    float added[2];

    __device__ product_ending(const Matmul& args, u32 pair, u32 token, bool is_real)
        : pair(pair), token(token), added{} {
        has_second = !args.swiglu && pair + pairs_of(args) < (u32)args.layout.rows;
        if (!args.residual || !is_real) return;
        added[0] = gral_load(args.residual, token * args.residual_stride + pair, args.y_type);
        if (has_second) {
            added[1] = gral_load(args.residual, token * args.residual_stride + pair + pairs_of(args), args.y_type);
        }
    }

    __device__ void store(const Matmul& args, float first, float second) const {
        if (args.swiglu) first = quant_swiglu(first, second);
        gral_store(args.y, token * args.y_stride + pair, args.y_type, first + added[0]);
        if (has_second) {
            gral_store(args.y, token * args.y_stride + pair + pairs_of(args), args.y_type, second + added[1]);
        }
    }
};
