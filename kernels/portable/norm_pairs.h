// A plain norm of rows of one tile, whose chunks are not those of the weight and the bias. Cutting those vectors to fit
// is much of the work, so a team takes a stack of two rows. It holds them as they were loaded, to save registers.

GRAL_FN u64 pair_of(float low, float high) { return (u64)gral_float_bits(high) << 32 | gral_float_bits(low); }
GRAL_FN float member_of(u64 pair, u32 level) { return gral_bits_float((u32)(pair >> 32 * level)); }
GRAL_FN u64 add_pairs(u64 a, u64 b) {
    return pair_of(member_of(a, 0) + member_of(b, 0), member_of(a, 1) + member_of(b, 1));
}
DEFINE_PART_REDUCE(part_sums, u64, add_pairs)

// With no bias it is negative zeros, which change nothing.
GRAL_FN gral_chunk load_bias(const GRAL_GLOBAL u8* bias, u64 offset, u32 index) {
    gral_chunk chunk = load_shifted(bias + offset, index, bias != 0);
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) chunk.words[i] |= bias ? 0 : LANES == 4 ? 0x80000000u : 0x80008000u;
    return chunk;
}

#define NORMALIZED(value, weight, bias) fmaf(((value) - row_means[level]) * row_scales[level], weight, bias)

TILE_KERNEL(normalize_rows)(GRAL_BUFFER(u8, y), GRAL_BUFFER(float, means), GRAL_BUFFER(float, scales),
                            GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, weight), GRAL_BUFFER(const u8, bias),
                            u64 rows, u32 period_bits, Norm op, Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(float, means);
    GRAL_BIND(float, scales);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, weight);
    GRAL_BIND(const u8, bias);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    Stack stack = find_stack(part, rows, period_bits);
    part = without_edges(part, x, stack.first * op.x_stride, LANES);
    Tile tile = tile_at(part, 0);
    Raw raws[STACK];
    u32 edge_bits[STACK] = {0, 0};
    // A row that is alone is read twice.
#define ORIGIN ((level < stack.height ? ROW : stack.first) * op.x_stride)
    if (part.is_passing) {
        GRAL_UNROLL FOR_EACH_LEVEL raws[level] = fetch_passing(x, ORIGIN, part, tile, 1);
    } else {
        GRAL_UNROLL FOR_EACH_LEVEL raws[level] = fetch(x, ORIGIN, part, tile);
    }
    if (has_edge(part)) {
        GRAL_UNROLL FOR_EACH_LEVEL edge_bits[level] = (u32)gral_load_bits(x, ORIGIN + edge_of(part), GRAL_SIZE(TYPE));
    }

    // As `merge_team`, for both rows at once.
    float len = (float)slices.len, edges[STACK], row_means[STACK] = {0.0f, 0.0f}, row_scales[STACK], squares[STACK];
    Moments own[STACK];
    GRAL_UNROLL FOR_EACH_LEVEL {
        edges[level] = gral_decode(edge_bits[level], TYPE);
        own[level] = moments_of(raws[level], tile, has_edge(part), edges[level], op.centered);
    }
    if (op.centered || !GRAL_HAS_SHUFFLES) {
        u64 sums = part_sums(pair_of(own[0].mean * own[0].count, own[1].mean * own[1].count), part, scratch);
        GRAL_UNROLL FOR_EACH_LEVEL row_means[level] = gral_fast_divide(member_of(sums, level), len);
    }
    GRAL_UNROLL FOR_EACH_LEVEL squares[level] = squares_around(own[level], row_means[level]);
    u64 all = part_sums(pair_of(squares[0], squares[1]), part, scratch);
    GRAL_UNROLL FOR_EACH_LEVEL row_scales[level] = scale_of(member_of(all, level), len, op);
    GRAL_UNROLL FOR_EACH_ROW {
        if (is_leader(part) && means) means[ROW] = row_means[level];
        if (is_leader(part) && scales) scales[ROW] = row_scales[level];
    }

    if (has_edge(part)) {
        float own_weight = load_edge(weight, 0, part), own_bias = bias ? load_edge(bias, 0, part) : -0.0f;
        GRAL_UNROLL FOR_EACH_ROW store_edge(y, ROW * op.y_stride, part, NORMALIZED(edges[level], own_weight, own_bias));
    }
    u64 offset = tile.offset * GRAL_SIZE(TYPE);
    FOR_EACH_LIVE_CHUNK(c) {
        float weights[8], biases[8], values[8];
        gral_chunk weight_chunk = load_shifted(weight + offset, c * part.width, 1);
        gral_unpack(load_bias(bias, offset, c * part.width), TYPE, biases);
        gral_unpack(weight_chunk, TYPE, weights);
        GRAL_UNROLL FOR_EACH_LEVEL {
            gral_unpack(chunk_in(raws[level], c), TYPE, values);
            GRAL_UNROLL for (u32 i = 0; i < LANES; i++) values[i] = NORMALIZED(values[i], weights[i], biases[i]);
            GRAL_GLOBAL u8* row = y + ROW * op.y_stride * GRAL_SIZE(TYPE);
            if (level < stack.height) gral_store_chunk(row + offset, c * part.width, gral_pack(values, TYPE));
        }
    }
}
