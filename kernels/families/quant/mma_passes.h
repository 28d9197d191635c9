// Which tokens and rows a group of a product on tensor cores takes.
//
// The grid's y is a block of rows. Its x goes through the splits of a band of passes, and its z through the bands. So
// the groups that run together share both tokens and weights, and find most of them in the cache.

#include "mma_params.h"
#include "row_pairs.h"

// Some tokens, which one pass over a matrix serves.
struct Pass {
    const u8* weights;
    // The choices of an expert, if the tokens are those.
    const u32* choices;
    float* factors;
    // The place of the first among the staged tokens.
    u32 first, count;
    bool has_weights;

    __device__ u32 row_of_y(u32 token) const { return choices ? choices[token] : first + token; }
};

GRAL_FN Pass pass_of(const Matmul& args, const Passes& passes, u32 number) {
    const u32 first = number * passes.height;
    float* factors = passes.factors + first;
    if (number >= passes.count) return {args.weights, 0, factors, first, 0, false};
    if (!passes.tiles) return {args.weights, 0, factors, first, GRAL_MIN(passes.height, args.tokens - first), true};
    GRAL_WAIT();
    const ExpertTile tile = passes.tiles[number];
    const bool exists = tile.expert < passes.experts;
    return {matrix_of(args, exists ? tile.expert : 0), passes.order + tile.first, factors, first, tile.len, exists};
}

GRAL_FN Pass own_pass(const Matmul& args, const Passes& passes) {
    return pass_of(args, passes, (gral_group_z() * gral_groups() + gral_group()) / passes.splits);
}
