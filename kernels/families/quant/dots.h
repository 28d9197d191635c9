// A weight matrix times PASS_TOKENS lines, on any device. Decoding uses it, and the weights' bytes bound it.
//
// A team of threads takes TEAM_PAIRS pairs of rows, and each thread every so-manyth unit of all of them, so that a load
// of x serves several rows. The tokens are small enough to stay in the cache. There are two forms:
//
// - With BITS defined, the weights are of that one format, `x` is what `round_tokens` made, and a unit is a group of 32
//   values, which is multiplied as bytes.
// - Without, they are of any format, nothing is rounded, and a unit is an octet.

#include "portable.h"

#define ROWS (2 * TEAM_PAIRS)
// From one sum's slots to the next one's. The padding spreads the sums over the banks.
#define PITCH (DOTS_GROUP + 4)

#ifdef BITS

#define UNIT GROUP_VALUES
#define SUMS ROWS

GRAL_FN void fetch_unit(Planes layout, const GRAL_GLOBAL u8* const* rows, u32 unit, WeightGroup* weights) {
    const Format format = {SCALES, BITS, PLAIN_TYPE};
    GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) weights[row] = load_weight_group(rows[row], layout, format, unit);
}

GRAL_FN void add_unit(u64 groups, const WeightGroup* weights, const GRAL_GLOBAL u8* const* tokens, u32 unit, float* sums) {
    const Format format = {SCALES, BITS, PLAIN_TYPE};
    gral_chunk inputs[PASS_TOKENS][2];
    gral_u32x2 scales[PASS_TOKENS], half_sums[PASS_TOKENS];
    GRAL_UNROLL for (u32 t = 0; t < PASS_TOKENS; t++) {
        inputs[t][0] = gral_load_chunk(tokens[t], unit);
        inputs[t][1] = gral_load_chunk(tokens[t] + groups * ROUNDED_SECOND_HALVES, unit);
        scales[t] = ((const GRAL_GLOBAL gral_u32x2*)(tokens[t] + groups * ROUNDED_SCALES))[unit];
        half_sums[t] = ((const GRAL_GLOBAL gral_u32x2*)(tokens[t] + groups * ROUNDED_HALF_SUMS))[unit];
    }

    GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) {
        u32 quads[8];
        GRAL_UNROLL for (u32 quad = 0; quad < 8; quad++) quads[quad] = weight_quad(weights[row], format, quad);
        const quant_factors factors = quant_decode_factors(weights[row].side, format);
        GRAL_UNROLL for (u32 t = 0; t < PASS_TOKENS; t++) {
            i32 dots[2] = {0, 0};
            GRAL_UNROLL for (u32 quad = 0; quad < 8; quad++) {
                const u32 part = QUANT_HAS_HALVES(format) ? quad / 4 : 0;
                dots[part] = gral_dot4(quads[quad], inputs[t][quad / 4].words[quad % 4], dots[part]);
            }
            const float scale = gral_bits_float(scales[t].x);
            float sum = sums[t * SUMS + row], scaled = factors.scales[0] * (float)dots[0];
            if (QUANT_HAS_HALVES(format)) scaled += factors.scales[1] * (float)dots[1];
            // A power of two may be so large that `scaled` overflows where the product does not.
            sum += QUANT_IS(format, EXPONENTS) ? factors.scales[0] * scale * (float)dots[0] : scaled * scale;
            if (QUANT_IS(format, NIBBLES)) {
                sum += factors.biases[0] * gral_bits_float(half_sums[t].x);
                sum += factors.biases[1] * gral_bits_float(half_sums[t].y);
            } else if (QUANT_HAS_BIAS(format)) {
                sum += factors.biases[0] * gral_bits_float(scales[t].y);
            }
            sums[t * SUMS + row] = sum;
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

// The sum of a team's `width` slots, which is a power of two.
GRAL_FN float sum_slots(const GRAL_LOCAL u32* slots, u32 width) {
    if (width < 4) return gral_bits_float(slots[0]) + (width == 2 ? gral_bits_float(slots[1]) : 0.0f);
    float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    _Pragma("unroll 4") for (u32 at = 0; at < width / 4; at++) {
        gral_chunk four = gral_chunk_of(((const GRAL_LOCAL gral_u32x4*)slots)[at]);
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) sums[i] += gral_bits_float(four.words[i]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

GRAL_KERNEL(dots, DOTS_GROUP)(GRAL_BUFFER(const u8, weights), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, norm),
                              GRAL_BUFFER(const u8, bias), GRAL_BUFFER(const u8, residual), GRAL_BUFFER(u8, y),
                              GRAL_BUFFER(const u32, choices), GRAL_BUFFER(const ExpertTile, tiles),
                              GRAL_BUFFER(u32, fault), PortableProduct args) {
    GRAL_START();
    BIND_PRODUCT();
    GRAL_SHARED(u32, slots, PASS_TOKENS * SUMS * PITCH);
    const Task task = find_task(args, PASS_TOKENS, choices, tiles, fault);
    const u32 width = 1u << args.team_bits, group_pairs = (gral_group_size() >> args.team_bits) * TEAM_PAIRS;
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
        finish_pair(args, bias, residual, y, line, first_pair + pair, first * factor, second * factor);
    }
}
