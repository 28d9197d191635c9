// A quantized matrix in FORMAT times some tens of tokens, on NVIDIA's matrix units, in two launches.
//
// The first rounds the tokens to bf16, in the order that the second reads them. In the second, a group takes a few
// pairs of rows, and its warps share out the columns. Each lane loads whole groups of 32 numbers, and turns them into
// bf16 in its registers. The order of a sum is free, so a lane's numbers can be the very columns that the instruction
// expects of it.

#define STAGE_GROUP 1024

// In a step, each of 4 lanes takes the next two chunks of a row's numbers. Those are this many groups, and octets.
constexpr u32 GROUPS = QUANT_HAS_NIBBLES(FORMAT) ? 2 : 1, OCTETS = 4 * GROUPS;

GRAL_FN u32 steps_of(const product_args& args) { return ((u32)args.layout.cols + 32 * OCTETS - 1) / (32 * OCTETS); }

// The chunk that a lane reads for one of its octets, in a step of one tile of 8 tokens.
GRAL_FN u64 staged_chunk(const product_args& args, u32 tile, u32 step, u32 octet, u32 lane) {
    return (((u64)tile * steps_of(args) + step) * OCTETS + octet) * 32 + lane;
}

// A group takes a token. `factors` gets what the product must be multiplied by.
GRAL_KERNEL(thin_stage, STAGE_GROUP)(const product_args args, u8* staged, float* factors) {
    GRAL_START();
    GRAL_REDUCE_SCRATCH(scratch, STAGE_GROUP);
    const u32 token = gral_group(), cols = (u32)args.layout.cols;
    const u8* x = args.x + token * args.x_stride * GRAL_SIZE(args.x_type);
    float squares = 0.0f;
    for (u32 octet = gral_thread(); octet < 4 * OCTETS * steps_of(args); octet += gral_group_size()) {
        float values[8] = {}, weights[8];
        if (8 * octet < cols) quant_load_floats(x, octet, args.x_type, values);
        if (8 * octet < cols && args.norm) {
            quant_load_floats(args.norm, octet, args.x_type, weights);
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
                squares += values[i] * values[i];
                values[i] *= weights[i];
            }
        }
        const u32 lane = token % 8 * 4 + octet / OCTETS % 4;
        const u64 chunk = staged_chunk(args, token / 8, octet / OCTETS / 4, octet % OCTETS, lane);
        // In the order of `decoder::pair`.
        const float paired[8] = {values[0], values[2], values[1], values[3],
                                 values[4], values[6], values[5], values[7]};
        gral_store_chunk(staged, chunk, gral_pack(paired, GRAL_BF16));
    }
    float factor = args.norm ? rsqrtf(gral_group_sum(squares, scratch) / (float)cols + args.eps) : 1.0f;
    if (gral_thread() == 0) factors[token] = factor;
}

// A lane's share of one step of a row.
struct row_in_flight {
    gral_chunk numbers[2];
    // With two groups, `side.scale` has the scales of both, and `more` the second one's extras.
    quant_side side;
    u32 more[2];

    // Past the row's end nothing is loaded: what is here already meets tokens of zeros.
    __device__ void fetch(const u8* row, const quant_layout& layout, u32 group) {
        const u32 groups = (u32)layout.cols / 32;
        if (group >= groups) return;
        const u8* first = row + ((u32)layout.numbers + 32 / GROUPS * group);
        numbers[0] = gral_load_chunk_once(first, 0);
        if (GROUPS == 1 || FORMAT >= QUANT_Q4_K || group + 1 < groups) numbers[1] = gral_load_chunk_once(first, 1);
        side = quant_load_side(row, layout, FORMAT, group, 0);
        if (GROUPS == 1) return;
        // These wider loads replace those of one group.
        side.scale = *(const u32*)(row + ((u32)layout.scales + 2 * group));
        const u8* extras = row + ((u32)layout.extras + 4 * (BITS - 4) * group);
        if (BITS == 5) {
            const gral_u32x2 both = *(const gral_u32x2*)extras;
            side.extras[0] = both.x, more[0] = both.y;
        } else if (BITS == 6) {
            const gral_u32x4 both = *(const gral_u32x4*)extras;
            side.extras[0] = both.x, side.extras[1] = both.y, more[0] = both.z, more[1] = both.w;
        }
    }

    __device__ quant_side side_of(u32 group) const {
        if (GROUPS == 1) return side;
        if (group == 0) return {side.super, side.scale & 0xFFFF, {side.extras[0], side.extras[1]}};
        return {side.super, side.scale >> 16, {more[0], more[1]}};
    }
};

template <u32 ROWS>
GRAL_FN void fetch(row_in_flight (&held)[ROWS], const u8* const* rows, const quant_layout& layout, u32 step) {
    const u32 group = GROUPS * (4 * step + gral_thread() % 4);
    GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) held[row].fetch(rows[row], layout, group);
}

template <u32 TOKEN_TILES, u32 ROWS>
GRAL_FN void accumulate(const row_in_flight (&held)[ROWS], const u8* const* inputs, u32 step,
                        float (*sums)[TOKEN_TILES][4]) {
    GRAL_UNROLL for (u32 group = 0; group < GROUPS; group++) {
        decoder decoders[ROWS];
        GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) {
            decoders[row] = decoder::of(held[row].numbers + group, held[row].side_of(group));
        }
        GRAL_UNROLL for (u32 octet = 0; octet < 4; octet++) {
            gral_chunk tokens[TOKEN_TILES];
            GRAL_UNROLL for (u32 i = 0; i < TOKEN_TILES; i++) {
                tokens[i] = gral_load_chunk(inputs[i] + 512 * OCTETS * (u64)step, 32 * (4 * group + octet));
            }
            GRAL_UNROLL for (u32 turn = 0; turn < ROWS; turn++) {
                const u32 tile = turn % (ROWS / 2), half = turn / (ROWS / 2);
                u32 weights[4];
                GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
                    weights[i] = decoders[2 * tile + i % 2].pair(2 * octet + half, i / 2);
                }
                GRAL_UNROLL for (u32 i = 0; i < TOKEN_TILES; i++) {
                    multiply<GRAL_BF16>(sums[tile][i], weights, tokens[i].words + 2 * half);
                }
            }
        }
    }
}

// A group has TILES of 8 pairs. A lane has one step in flight: a second one measures slower than more warps do.
template <u32 TOKEN_TILES, u32 TILES>
GRAL_FN void thin(const product_args& args, const u8* staged, const float* factors) {
    GRAL_LAUNCH_DEPENDENTS();
    constexpr u32 TOKENS = 8 * TOKEN_TILES, PAIRS = 8 * TILES, ROWS = 2 * TILES;
    // One for each warp. The padding spreads a fragment over the banks.
    typedef float partial[TOKENS][2 * PAIRS + 4];
    GRAL_DYNAMIC_SHARED(partial, partials);
    // The shuffle tells the compiler that the loop below is the same for every lane.
    const u32 lane = gral_thread() % 32, warp = gral_shuffle(gral_thread() / 32, 0), warps = gral_group_size() / 32;
    const u32 steps = steps_of(args);
    // The passes over the same rows run together, so that all but one find them in the cache.
    const u32 passes = (args.tokens + TOKENS - 1) / TOKENS;
    const u32 first_pair = gral_group() / passes * PAIRS, first_token = gral_group() % passes * TOKENS;

    const u8 *rows[ROWS], *inputs[TOKEN_TILES];
    GRAL_UNROLL for (u32 row = 0; row < ROWS; row++) {
        rows[row] = row_of(args, first_pair + row / 2 * 8 + lane / 4, row % 2);
    }
    GRAL_UNROLL for (u32 i = 0; i < TOKEN_TILES; i++) {
        inputs[i] = staged + 16 * staged_chunk(args, GRAL_MIN(first_token + 8 * i, args.tokens - 1) / 8, 0, 0, lane);
    }
    row_in_flight held[ROWS] = {};
    fetch(held, rows, args.layout, warp);
    GRAL_WAIT();

    float sums[TILES][TOKEN_TILES][4] = {};
    GRAL_NO_UNROLL for (u32 step = warp; step < steps; step += warps) {
        accumulate<TOKEN_TILES>(held, inputs, step, sums);
        fetch(held, rows, args.layout, step + warps);
    }

    GRAL_UNROLL for (u32 i = 0; i < TILES * TOKEN_TILES * 4; i++) {
        const u32 tile = i / 4 / TOKEN_TILES, tokens = i / 4 % TOKEN_TILES, second = i / 2 % 2;
        const u32 token = 8 * tokens + 2 * (lane % 4) + i % 2;
        partials[warp][token][second * PAIRS + 8 * tile + lane / 4] = sums[tile][tokens][i % 4];
    }
    gral_barrier();
    for (u32 item = gral_thread(); item < TOKENS * PAIRS; item += gral_group_size()) {
        const u32 pair = first_pair + item % PAIRS, token = first_token + item / PAIRS;
        if (pair >= pairs_of(args) || token >= args.tokens) continue;
        const product_ending ending(args, pair, token, true);
        const float factor = factors[token];
        float results[2] = {};
        GRAL_NO_UNROLL for (u32 i = 0; i < warps; i++) {
            GRAL_UNROLL for (u32 second = 0; second < 2; second++) {
                results[second] += partials[i][item / PAIRS][second * PAIRS + item % PAIRS];
            }
        }
        ending.store(args, results[0] / decoder::UNIT * factor, results[1] / decoder::UNIT * factor);
    }
}

// A multiprocessor holds `resident` of the largest groups. thin.rs has the same numbers.
#define THIN_KERNEL(name, max_group, resident, token_tiles, tiles)                                                   \
    GRAL_KERNEL_RESIDENT(name, max_group, resident)(const product_args args, const u8* staged, const float* factors) { \
        thin<token_tiles, tiles>(args, staged, factors);                                                             \
    }

THIN_KERNEL(thin_8, 512, 2, 1, 1)
THIN_KERNEL(thin_16, 512, 1, 2, 2)
THIN_KERNEL(thin_32, 384, 1, 4, 2)
