// A weight matrix in FORMAT times a few tokens, with the norm before it and SwiGLU or a residual after it.
//
// One group runs on each multiprocessor, and keeps the tokens in shared memory: rounded to 8 bits in groups of 32 for
// a quantized matrix, else as f32. A warp takes a pair of rows at a time, and each lane reads 16 bytes of both. The
// weights' bytes bound it, so a lane has several loads in flight, replaces each as soon as it has used it, and asks for
// its first ones before it waits for the kernel ahead. Prefetching into the L2 cache measures slower than that alone,
// and so does a kernel small enough for two groups to land on one multiprocessor.

#include "row_pairs.h"

constexpr bool PLAIN = QUANT_IS_PLAIN(FORMAT);
constexpr bool NIBBLES = QUANT_HAS_NIBBLES(FORMAT);
// Values in a unit, which is 16 bytes of a row's last plane, or 8 if that has two bits of each.
constexpr u32 UNIT = PLAIN ? GRAL_LANES(PLAIN_TYPE) : NIBBLES ? 32 : 16;
// The chunks of shared memory that hold the inputs of one unit.
constexpr u32 PLANES = BITS == 32 || UNIT == 16 ? 1 : 2;
// Units of each row that a lane has in flight. They take over 64 registers, which keeps a second group away.
constexpr u32 DEPTH = PLAIN ? 8 : 4;
constexpr u32 STEP = DEPTH * GRAL_WARP;

struct weights_in_flight {
    gral_chunk numbers[DEPTH][2];
    quant_side sides[DEPTH][2];
};

// The tokens in shared memory. Planes keep a warp's reads free of bank conflicts.
struct staged_tokens {
    u8* chunks;
    // For each 32 values of a quantized matrix: their scale, and their exact sum.
    gral_u32x2* groups;
    u32 units;

    __device__ u8* chunk(u32 token, u32 plane, u32 unit) const {
        return chunks + 16 * ((token * PLANES + plane) * units + unit);
    }
    __device__ gral_u32x2& group(u32 token, u32 index) const { return groups[token * (units * UNIT / 32) + index]; }
};

// Rounds an octet, together with the three lanes that hold the rest of its group. The whole warp calls.
GRAL_FN void stage_rounded(const staged_tokens& staged, u32 token, u32 octet, bool inside, const float* values) {
    float largest = 0.0f, sum = 0.0f;
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
        largest = fmaxf(largest, fabsf(values[i]));
        sum += values[i];
    }
    GRAL_UNROLL for (u32 mask = 1; mask < 4; mask *= 2) {
        largest = fmaxf(largest, gral_shuffle_xor(largest, mask));
        sum += gral_shuffle_xor(sum, mask);
    }
    float scale = largest * (1.0f / 127.0f), inverse = scale > 1e-37f ? gral_fast_divide(1.0f, scale) : 0.0f;
    u32 words[2] = {0, 0};
    // Adding 1.5 * 2^23 leaves the rounded number in the low byte.
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
        words[i / 4] |= (gral_float_bits(values[i] * inverse + 12582912.0f) & 255) << i % 4 * 8;
    }
    if (!inside) return;
    u8* chunk = NIBBLES ? staged.chunk(token, octet / 2 % 2, octet / 4) : staged.chunk(token, 0, octet / 2);
    ((gral_u32x2*)chunk)[octet % 2] = gral_u32x2{words[0], words[1]};
    // Bytes cannot stand for an infinity, nor for a NaN, which the maximum skipped. The scale makes the result NaN.
    if (sum != sum || largest == GRAL_INFINITY) scale = GRAL_NAN;
    if (octet % 4 == 0) staged.group(token, octet / 4) = gral_u32x2{gral_float_bits(scale), gral_float_bits(sum)};
}

// Fills shared memory with one token times the norm's weight, and gives this thread's part of its sum of squares.
GRAL_FN float stage_token(const Matmul& args, const staged_tokens& staged, u32 token, const u8* x) {
    u32 octets = (u32)args.layout.cols / 8;
    float squares = 0.0f, next[8];
    quant_load_floats(x, GRAL_MIN(gral_thread(), octets - 1), args.x_type, next);
    GRAL_NO_UNROLL for (u32 first = gral_thread() / GRAL_WARP * GRAL_WARP; first < octets; first += gral_group_size()) {
        u32 octet = first + gral_thread() % GRAL_WARP;
        bool inside = octet < octets;
        float values[8];
        if (args.norm) quant_load_floats(args.norm, GRAL_MIN(octet, octets - 1), args.x_type, values);
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            if (inside) squares += next[i] * next[i];
            values[i] = args.norm ? values[i] * next[i] : next[i];
        }
        if (octet + gral_group_size() < octets) quant_load_floats(x, octet + gral_group_size(), args.x_type, next);
        if (!PLAIN) {
            stage_rounded(staged, token, octet, inside, values);
        } else if (inside) {
            GRAL_UNROLL for (u32 half = 0; half < 2; half++) {
                u8* chunk = PLANES == 2 ? staged.chunk(token, half, octet) : staged.chunk(token, 0, 2 * octet + half);
                gral_store_chunk(chunk, 0, gral_pack(values + 4 * half, GRAL_F32));
            }
        }
    }
    return squares;
}

// Adds one unit of two rows times each token to `sums`.
template <u32 TOKENS>
GRAL_FN void accumulate(const gral_chunk* numbers, const quant_side* sides, const staged_tokens& staged, u32 unit,
                        float (*sums)[2]) {
    GRAL_UNROLL for (u32 token = 0; token < TOKENS; token++) {
        gral_chunk inputs[PLANES];
        GRAL_UNROLL for (u32 plane = 0; plane < PLANES; plane++) {
            inputs[plane] = gral_load_chunk(staged.chunk(token, plane, unit), 0);
        }
        GRAL_UNROLL for (u32 row = 0; row < 2; row++) {
            float& sum = sums[token][row];
            if constexpr (PLAIN) {
                float values[8];
                gral_unpack(numbers[row], PLAIN_TYPE, values);
                GRAL_UNROLL for (u32 i = 0; i < UNIT; i++) sum += values[i] * gral_bits_float(inputs[i / 4].words[i % 4]);
            } else {
                i32 dots[2] = {0, 0};
                GRAL_UNROLL for (u32 quad = 0; quad < UNIT / 4; quad++) {
                    const u32 word = numbers[row].words[quad / QUANT_WORD_QUADS(FORMAT)];
                    u32 bytes = NIBBLES ? quant_decode_quad(word, sides[row], FORMAT, quad)
                                        : numbers[row].words[quad % 4];
                    i32& dot = dots[QUANT_HAS_HALVES(FORMAT) ? quad / 4 : 0];
                    dot = gral_dot4(bytes, inputs[quad / 4].words[quad % 4], dot);
                }
                quant_factors factors = quant_decode_factors(sides[row], FORMAT);
                gral_u32x2 group = staged.group(token, unit * UNIT / 32);
                float scaled = factors.scales[0] * (float)dots[0];
                if (QUANT_HAS_HALVES(FORMAT)) scaled += factors.scales[1] * (float)dots[1];
                if constexpr (SCALES == SCALES_NIBBLES) {
                    // Each half has its own bias, and only the whole group's sum is staged.
                    GRAL_UNROLL for (u32 half = 0; half < PLANES; half++) {
                        i32 total = 0;
                        GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
                            total = gral_dot4(0x01010101u, inputs[half].words[i], total);
                        }
                        scaled += factors.biases[half] * (float)total;
                    }
                }
                // A power of two may be so large that `scaled` overflows where the product does not.
                if (SCALES == SCALES_EXPONENTS) sum += factors.scales[0] * gral_bits_float(group.x) * (float)dots[0];
                else sum += scaled * gral_bits_float(group.x);
                if (QUANT_HAS_BIAS(FORMAT) && !QUANT_HAS_HALVES(FORMAT)) {
                    sum += factors.biases[0] * gral_bits_float(group.y);
                }
            }
        }
    }
}

template <u32 TOKENS> GRAL_FN void matvec(const Matmul& args) {
    GRAL_DYNAMIC_SHARED(u8, shared);
    GRAL_SHARED(float, squares, TOKENS * MATVEC_GROUP / GRAL_WARP);
    GRAL_LAUNCH_DEPENDENTS();
    const Planes& layout = args.layout;
    const u32 lane = gral_thread() % GRAL_WARP, warps = gral_group_size() / GRAL_WARP;
    // The shuffle tells the compiler that whatever follows from this is the same for every lane.
    const u32 warp = gral_shuffle(gral_thread() / GRAL_WARP, 0);
    const u32 pairs = pairs_of(args), units = (u32)layout.cols / UNIT;
    const u32 pair_step = warps * gral_groups();

    weights_in_flight held;
    const u8* fetched_rows[2];
    auto turn_to = [&](u32 pair) {
        GRAL_UNROLL for (u32 second = 0; second < 2; second++) fetched_rows[second] = row_of(args, pair, second);
    };
    // A lane's units lie constant distances apart, so that one address serves each plane of a row.
    auto fetch = [&](u32 first_unit, u32 i) {
        const u32 unit = first_unit + lane;
        if (unit + i * GRAL_WARP >= units) return;
        GRAL_UNROLL for (u32 second = 0; second < 2; second++) {
            const u8* row = fetched_rows[second];
            if constexpr (QUANT_HAS_BIT_PAIRS(FORMAT)) {
                const gral_u32x2 words = ((const gral_u32x2*)(row + ((u32)layout.numbers + 8 * unit)))[i * GRAL_WARP];
                held.numbers[i][second] = gral_chunk{{words.x, words.y, 0, 0}};
            } else {
                held.numbers[i][second] = gral_load_chunk_once(row + ((u32)layout.numbers + 16 * unit), i * GRAL_WARP);
            }
            if (PLAIN) continue;
            held.sides[i][second] = quant_load_side(row, layout, FORMAT, unit * UNIT / 32, i * GRAL_WARP * UNIT / 32);
        }
    };

    // Neighbouring pairs go to different groups, so that a last, partial round is spread over the whole device.
    u32 pair = warp * gral_groups() + gral_group();
    turn_to(pair);
    GRAL_UNROLL for (u32 i = 0; i < DEPTH; i++) fetch(pair < pairs ? 0 : units, i);
    if (args.norm && 32 * gral_thread() < (u32)layout.cols * GRAL_SIZE(args.x_type) && gral_group() == 0) {
        gral_prefetch(args.norm + 32 * gral_thread());
    }
    GRAL_WAIT();

    const u32 first_token = gral_group_y() * TOKENS;
    const staged_tokens staged = {shared, (gral_u32x2*)(shared + 16 * TOKENS * PLANES * units), units};
    GRAL_NO_UNROLL for (u32 token = 0; token < TOKENS; token++) {
        u64 start = GRAL_MIN(first_token + token, args.tokens - 1) * args.x_stride * GRAL_SIZE(args.x_type);
        float sum = stage_token(args, staged, token, args.x + start);
        if (args.norm) sum = gral_team_sum(sum, GRAL_WARP, 0);
        if (lane == 0) squares[token * warps + warp] = sum;
    }
    gral_barrier();

    // Lane t finishes token t. The norm's factor is one number a token, so it can come after the product.
    const u32 token = first_token + lane;
    const bool finishes = lane < TOKENS && token < args.tokens;
    float factor = 1.0f;
    if (args.norm && finishes) {
        float sum = 0.0f;
        for (u32 i = 0; i < warps; i++) sum += squares[lane * warps + i];
        factor = rsqrtf(sum / (float)(u32)layout.cols + args.eps);
    }

    for (; pair < pairs; pair += pair_step) {
        const product_ending ending(args, pair, token, finishes);
        float sums[TOKENS][2] = {};
        GRAL_NO_UNROLL for (u32 first = 0; first < units; first += STEP) {
            bool more = first + STEP < units;
            if (!more) turn_to(pair + pair_step);
            const u32 next = more ? first + STEP : pair + pair_step < pairs ? 0 : units;
            GRAL_UNROLL for (u32 i = 0; i < DEPTH; i++) {
                u32 unit = first + i * GRAL_WARP + lane;
                if (unit < units) accumulate<TOKENS>(held.numbers[i], held.sides[i], staged, unit, sums);
                fetch(next, i);
            }
        }

        float results[2] = {0.0f, 0.0f};
        GRAL_UNROLL for (u32 t = 0; t < TOKENS; t++) {
            GRAL_UNROLL for (u32 second = 0; second < 2; second++) {
                float sum = gral_team_sum(sums[t][second], GRAL_WARP, 0);
                if (lane == t) results[second] = sum * factor;
            }
        }
        if (finishes) ending.store(args, results[0], results[1]);
    }
}

GRAL_KERNEL_RESIDENT(matvec_one, MATVEC_GROUP, 1)(const Matmul args) { matvec<1>(args); }
GRAL_KERNEL_RESIDENT(matvec_few, MATVEC_GROUP, 1)(const Matmul args) { matvec<MATVEC_TOKENS>(args); }
