// A weight matrix times PASS_TOKENS lines, on any device. Decoding uses it, and the weights' bytes bound it.
//
// A team of threads takes TEAM_PAIRS pairs of rows, and each thread every so-manyth unit of all of them, so that a load
// of x serves several rows. The tokens are small enough to stay in the cache. There are two forms:
//
// - With BITS defined, and after bytes.h, the weights are of that one format, `x` is what `round_tokens` made, and a unit
//   is a group of 32 values, which is multiplied as bytes.
// - Without, they are of any format, nothing is rounded, and a unit is an octet.

#include "portable.h"

#define ROWS (2 * TEAM_PAIRS)
// From one sum's slots to the next one's. The padding spreads the sums over the banks.
#define PITCH (DOTS_GROUP + 4)

#ifdef BITS

#define UNIT GROUP_VALUES
#define SUMS ROWS

GRAL_FN void fetch_unit(Planes layout, const GRAL_GLOBAL u8* const* rows, u32 unit, WeightGroup* weights) {
    GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) weights[row] = fetch_weights(rows[row], layout, unit, 0, 0);
}

GRAL_FN void add_unit(u64 groups, const WeightGroup* weights, const GRAL_GLOBAL u8* const* tokens, u32 unit, float* sums) {
    TokenGroup inputs[PASS_TOKENS];
    GRAL_UNROLL for (u32 t = 0; t < PASS_TOKENS; t++) {
        LOAD_TOKEN_GROUP(GRAL_GLOBAL, inputs[t], tokens[t], groups, unit);
    }
    GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) {
        GRAL_UNROLL for (u32 t = 0; t < PASS_TOKENS; t++) {
            sums[t * SUMS + row] = add_product(sums[t * SUMS + row], weights + row, inputs + t);
        }
    }
}

#else

#define UNIT 8
// A token's last sum is that of its squares.
#define SUMS (ROWS + 1)

GRAL_FN void add_unit(PortableProduct args, const GRAL_GLOBAL u8* const* rows, const GRAL_GLOBAL u8* const* tokens,
                      const GRAL_GLOBAL u8* norm, u32 unit, float* sums) {
    float weights[ROWS][8];
    if (args.format.bits == 16) {
        // All the loads come before the first branch on their type.
        gral_chunk chunks[ROWS];
        GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) chunks[row] = gral_load_chunk_once(rows[row], unit);
        GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) {
            if (args.format.plain_type == GRAL_F16) gral_unpack(chunks[row], GRAL_F16, weights[row]);
            else gral_unpack(chunks[row], GRAL_BF16, weights[row]);
        }
    } else {
        GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) {
            quant_load_octet(rows[row], args.layout, args.format, unit, weights[row]);
        }
    }
    GRAL_UNROLL for (u32 t = 0; t < PASS_TOKENS; t++) {
        float inputs[8];
        sums[t * SUMS + ROWS] += load_input(tokens[t], norm, args.x_type, unit, inputs);
        GRAL_UNROLL for (u32 i = 0; i < 8 * ROWS; i++) sums[t * SUMS + i % ROWS] += weights[i % ROWS][i / ROWS] * inputs[i / ROWS];
    }
}

#endif

GRAL_KERNEL(dots, DOTS_GROUP)(GRAL_BUFFER(const u8, weights), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, norm),
                              GRAL_BUFFER(const u8, bias), GRAL_BUFFER(const u8, residual), GRAL_BUFFER(u8, y),
                              GRAL_BUFFER(const u32, choices), GRAL_BUFFER(const ExpertTile, tiles),
                              GRAL_BUFFER(u32, fault), PortableProduct args) {
    GRAL_START();
    BIND_PRODUCT();
    GRAL_SHARED(u32, slots, PASS_TOKENS * SUMS * PITCH);
    const Task task = find_task(args, PASS_TOKENS, choices, tiles, fault);
    const u32 width = 1u << args.team_bits, group_pairs = args.group_pairs;
    const u32 first_pair = task.block * group_pairs, own_pair = first_pair + (gral_thread() >> args.team_bits) * TEAM_PAIRS;

    const GRAL_GLOBAL u8 *rows[ROWS], *tokens[PASS_TOKENS];
    GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) rows[row] = weights + row_offset(args, task, own_pair + row / 2, row % 2);
    GRAL_UNROLL for (u32 t = 0; t < PASS_TOKENS; t++) tokens[t] = x + input_offset(args, line_of(task, choices, t));
    float sums[PASS_TOKENS * SUMS];
    GRAL_UNROLL for (u32 i = 0; i < PASS_TOKENS * SUMS; i++) sums[i] = 0.0f;
    const u32 units = task.has_weights && own_pair < pairs_in(args) ? (u32)((args.layout.cols + UNIT - 1) / UNIT) : 0;
    u32 unit = gral_thread() & (width - 1);
#ifdef BITS
    // A unit is fetched a turn early. Within one turn, compilers put each row's loads after the last row's sums.
    WeightGroup next[ROWS];
    if (unit < units) fetch_unit(args.layout, rows, unit, next);
    GRAL_NO_UNROLL for (; unit < units; unit += width) {
        WeightGroup fetched[ROWS];
        GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) fetched[row] = next[row];
        if (unit + width < units) fetch_unit(args.layout, rows, unit + width, next);
        add_unit(args.layout.cols / GROUP_VALUES, fetched, tokens, unit, sums);
    }
#else
    GRAL_NO_UNROLL for (; unit < units; unit += width) add_unit(args, rows, tokens, norm, unit, sums);
#endif

    // Through shared memory a team of any width needs one barrier, and each result ends in a thread of its own.
    GRAL_UNROLL for (u32 i = 0; i < PASS_TOKENS * SUMS; i++) slots[i * PITCH + gral_thread()] = gral_float_bits(sums[i]);
    gral_barrier();
    GRAL_NO_UNROLL for (u32 item = gral_thread(); item < PASS_TOKENS * group_pairs; item += gral_group_size()) {
        const u32 t = item % PASS_TOKENS, pair = item / PASS_TOKENS;
        if (t >= task.len || first_pair + pair >= pairs_in(args)) continue;
        const GRAL_LOCAL u32* team = slots + t * SUMS * PITCH + pair / TEAM_PAIRS * width;
        const u32 line = line_of(task, choices, t);
#ifdef BITS
        const u64 end = input_offset(args, line) + args.layout.cols / GROUP_VALUES * ROUNDED_GROUP_BYTES;
        const float factor = *(const GRAL_GLOBAL float*)(x + end);
#else
        const float factor = norm ? norm_factor(sum_slots(team + ROWS * PITCH, width), args.layout.cols, args.eps) : 1.0f;
#endif
        const float first = sum_slots(team + pair % TEAM_PAIRS * 2 * PITCH, width);
        const float second = sum_slots(team + (pair % TEAM_PAIRS * 2 + 1) * PITCH, width);
        finish_pair(args, task, bias, residual, y, line, first_pair + pair, factor, first, second);
    }
}
