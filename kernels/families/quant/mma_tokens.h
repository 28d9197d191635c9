// The first of the two launches of a product on tensor cores, by a matrix in FORMAT: it rounds the tokens to
// 16 bits, in the order that the second reads them.
//
// The order of a sum is free, so whichever weights a lane can load at once are taken for the columns that the
// instruction expects of it, and the tokens are arranged to match. A row goes by in steps, four lanes to a row.

#include "mma_passes.h"
#include "range.h"

constexpr bool PLAIN = QUANT_IS_PLAIN(FORMAT);
constexpr u32 MMA_TYPE = PLAIN && PLAIN_TYPE == GRAL_F16 ? GRAL_F16 : GRAL_BF16;
// A lane's share of a step, in groups of 32 columns and in octets.
constexpr u32 GROUPS = QUANT_HAS_NIBBLES(FORMAT) ? 2 : 1, OCTETS = 4 * GROUPS;
static_assert(STEP_COLUMNS % (32 * OCTETS) == 0, "the planner pads the tokens to whole steps");

GRAL_FN u32 steps_of(const Matmul& args) { return ((u32)args.layout.cols + 32 * OCTETS - 1) / (32 * OCTETS); }

// Where the staged tokens from a multiple of 8 on begin. A tile's slabs follow each other. Each has a chunk for every
// lane of a warp, for each of its octets in turn.
//
// With PANELS, which Hopper's kernel reads, a pass's panels follow each other. A token's part of one has two of those
// turns, with a chunk for each word of the four lanes, and the 128-byte swizzle.
GRAL_FN u8* staged_from(const Matmul& args, const Passes& passes, u32 place) {
    return passes.staged + (u64)(place / 8) * steps_of(args) * (GROUPS * SLAB_BYTES);
}

GRAL_FN u32 panel_tokens(u32 count) { return (count + 7) / 8 * 8; }

// Past the pass's end it is its last tile.
GRAL_FN const u8* tile_of(const Matmul& args, const Passes& passes, const Pass& pass, u32 tile) {
    return staged_from(args, passes, pass.first + GRAL_MIN(8 * tile, pass.count - 1));
}

// Among four lanes, word i of lane j becomes word j of lane i.
GRAL_FN gral_chunk transposed(gral_chunk chunk) {
    GRAL_UNROLL for (u32 turn = 0; turn < 4; turn++) {
        const u32 mask = turn / 2 + 1, low = turn % 2 * (3 - mask);
        const bool is_high = gral_thread() & mask;
        const u32 traded = gral_shuffle_xor(is_high ? chunk.words[low] : chunk.words[low + mask], mask);
        chunk.words[low] = is_high ? traded : chunk.words[low];
        chunk.words[low + mask] = is_high ? chunk.words[low + mask] : traded;
    }
    return chunk;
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
    const float within = fminf(fmaxf(value, -most), most);
    return !PLAIN ? fmaf(value, 0.0f, within) : fabsf(value) < GRAL_INFINITY ? within : value;
}

// A warp or the whole group takes a token. `factors` gets what the product must be multiplied by.
GRAL_KERNEL(stage, STAGE_GROUP)(const Matmul args, const Passes passes) {
    GRAL_START();
    GRAL_REDUCE_SCRATCH(scratch, STAGE_GROUP);
    const u32 team = passes.stage_team, member = gral_thread() & (team - 1), octets = 4 * OCTETS * steps_of(args);
    const u32 place = team > 32 ? gral_group() : gral_group() * (gral_group_size() / 32) + gral_thread() / 32;
    const Pass pass = pass_of(args, passes, place / passes.height);
    const u32 token = place - pass.first;
    if (token >= pass.count) return;
    const u8* x = args.x + pass.row_of_y(token) / passes.choices_per_input * args.x_stride * GRAL_SIZE(args.x_type);
    float values[8], squares = 0.0f;
    Range range = {1.0f, 1.0f};
    if (MMA_TYPE == GRAL_F16) {
        float largest = 0.0f;
        for (u32 octet = member; octet < octets; octet += team) {
            load_octet(args, x, octet, values);
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) largest = fmaxf(largest, fabsf(values[i]));
        }
        range = range_for(gral_team_max(largest, team, scratch), MMA_TYPE);
    }
    u8* staged = staged_from(args, passes, pass.first + (PANELS ? 0 : token));
    GRAL_NO_UNROLL for (u32 item = member; item / 32 * 32 < octets; item += team) {
        // A lane has whole groups of numbers, in the order of `decoder::pair`, but every fourth chunk of plain weights.
        const u32 turn = item / 4, lane = item % 4;
        squares += load_octet(args, x, PLAIN ? item : (turn / OCTETS * 4 + lane) * OCTETS + turn % OCTETS, values);
        float paired[8];
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            paired[i] = values[PLAIN ? i : i / 4 * 4 + i % 2 * 2 + i / 2 % 2] * range.shrink;
            if (MMA_TYPE == GRAL_BF16) paired[i] = within_bf16(paired[i]);
        }
        const gral_chunk chunk = PANELS ? transposed(gral_pack(paired, MMA_TYPE)) : gral_pack(paired, MMA_TYPE);
        const u64 to = PANELS ? 8 * ((u64)(item / 8) * panel_tokens(pass.count) + token) + (item ^ token) % 8
                                 : 32 * (u64)turn + token % 8 * 4 + lane;
        if (item < octets) gral_store_chunk(staged, to, chunk);
    }
    const float cols = (float)(u32)args.layout.cols;
    const float factor = args.norm ? rsqrtf(gral_team_sum(squares, team, scratch) / cols + args.eps) : 1.0f;
    if (member == 0) pass.factors[token] = factor * range.grow;
}
