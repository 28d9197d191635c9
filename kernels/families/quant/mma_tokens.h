// The first of the two launches of a product on tensor cores, by a matrix in FORMAT: it rounds the tokens to
// 16 bits, in the order that the second reads them.
//
// The order of a sum is free, so whichever weights a lane can load at once are taken for the columns that the
// instruction expects of it, and the tokens are arranged to match. A row goes by in steps, four lanes to a row.

#include "row_pairs.h"
#include "range.h"

constexpr bool PLAIN = QUANT_IS_PLAIN(FORMAT);
constexpr u32 MMA_TYPE = PLAIN && PLAIN_TYPE == GRAL_F16 ? GRAL_F16 : GRAL_BF16;
// A lane's share of a step, in groups of 32 columns and in octets.
constexpr u32 GROUPS = QUANT_HAS_NIBBLES(FORMAT) ? 2 : 1, OCTETS = 4 * GROUPS;
static_assert(STEP_COLUMNS % (32 * OCTETS) == 0, "the planner pads the tokens to whole steps");

GRAL_FN u32 steps_of(const Matmul& args) { return ((u32)args.layout.cols + 32 * OCTETS - 1) / (32 * OCTETS); }

// A tile's slabs follow each other. Each has a chunk for every lane of a warp, for each of its octets in turn.
template <typename Byte> GRAL_FN Byte* tile_of(const Matmul& args, Byte* staged, u32 token) {
    return staged + (u64)(GRAL_MIN(token, args.tokens - 1) / 8) * steps_of(args) * (GROUPS * SLAB_BYTES);
}

// An octet of a token times the norm's weight, or zeros past the end. Gives the squares of the octet itself.
GRAL_FN float load_octet(const Matmul& args, const u8* x, u32 octet, float* values) {
    float squares = 0.0f, weights[8];
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) values[i] = 0.0f;
    if (8 * octet >= (u32)args.layout.cols) return squares;
    quant_load_floats(x, octet, args.x_type, values);
    if (!args.norm) return squares;
    quant_load_floats(args.norm, octet, args.x_type, weights);
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
        squares += values[i] * values[i];
        values[i] *= weights[i];
    }
    return squares;
}

// Rounding must not make a finite value infinite. And it may change the sign of a weight near 0, so an infinity that
// meets quantized weights becomes a NaN.
GRAL_FN float within_bf16(float value) {
    const float most = gral_bits_float(0x7F7F0000u);
    if (fabsf(value) < GRAL_INFINITY) return fminf(fmaxf(value, -most), most);
    return PLAIN ? value : GRAL_NAN;
}

// A group takes a token. `factors` gets what the product must be multiplied by.
GRAL_KERNEL(stage, STAGE_GROUP)(const Matmul args, u8* staged, float* factors) {
    GRAL_START();
    GRAL_REDUCE_SCRATCH(scratch, STAGE_GROUP);
    const u32 token = gral_group(), octets = 4 * OCTETS * steps_of(args);
    const u8* x = args.x + token * args.x_stride * GRAL_SIZE(args.x_type);
    float values[8], squares = 0.0f;
    Range range = {1.0f, 1.0f};
    if (MMA_TYPE == GRAL_F16) {
        float largest = 0.0f;
        for (u32 octet = gral_thread(); octet < octets; octet += gral_group_size()) {
            load_octet(args, x, octet, values);
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) largest = fmaxf(largest, fabsf(values[i]));
        }
        range = range_for(gral_group_max(largest, scratch), MMA_TYPE);
    }
    for (u32 octet = gral_thread(); octet < octets; octet += gral_group_size()) {
        squares += load_octet(args, x, octet, values);
        // A lane has whole groups of numbers, in the order of `decoder::pair`, but every fourth chunk of plain weights.
        float paired[8];
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            paired[i] = values[PLAIN ? i : i / 4 * 4 + i % 2 * 2 + i / 2 % 2] * range.shrink;
            if (MMA_TYPE == GRAL_BF16) paired[i] = within_bf16(paired[i]);
        }
        const u32 lane = token % 8 * 4 + (PLAIN ? octet : octet / OCTETS) % 4;
        const u32 turn = PLAIN ? octet / 4 : octet / (4 * OCTETS) * OCTETS + octet % OCTETS;
        gral_store_chunk(tile_of(args, staged, token), 32 * (u64)turn + lane, gral_pack(paired, MMA_TYPE));
    }
    const float cols = (float)(u32)args.layout.cols;
    const float factor = args.norm ? rsqrtf(gral_group_sum(squares, scratch) / cols + args.eps) : 1.0f;
    if (gral_thread() == 0) factors[token] = factor * range.grow;
}
