// RMS and layer norm, with their optional sums. A team takes a row, or a segment of one.
//
// It goes through its part once for the statistics, and back again to write. The last tile stays in registers, so a
// part of one tile is read once.

GRAL_FN void load_sum(const GRAL_GLOBAL u8* x, const GRAL_GLOBAL u8* before, Norm op, Part part, Tile tile,
                      float* values) {
    // The forms that loop over tiles have no registers to spare for it.
    u32 is_passing = ONE_TILE && part.is_passing;
    Raw raw = fetch_passing(x, part.slice * op.x_stride, part, tile, is_passing);
    if (before) {
        float more[VALUES];
        decode(fetch_passing(before, part.slice * op.before_stride, part, tile, is_passing), part, more);
        decode(raw, part, values);
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] += more[i];
    } else {
        decode(raw, part, values);
    }
}

GRAL_FN Moments add_tile(Moments moments, const float* values, Tile tile, u32 centered) {
    float squares[VALUES];
    if (!centered) {
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) squares[i] = values[i] * values[i];
        moments.squares += sum_of(squares);
    } else if (tile.runs) {
        float count = (float)(tile.runs * LANES), mean = gral_fast_divide(sum_of(values), count);
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) {
            squares[i] = is_live(tile, i) ? (values[i] - mean) * (values[i] - mean) : 0.0f;
        }
        moments = merge(moments, count, mean, sum_of(squares));
    }
    return moments;
}

#define COMBINE(raw, operator)                                                     \
    {                                                                              \
        float others[VALUES];                                                      \
        decode(raw, part, others);                                                 \
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] operator others[i]; \
    }
#define COMBINE_WITH(data, origin, operator) COMBINE(fetch(data, origin, part, tile), operator)

#ifdef EDGES
#define COMBINE_WITH_VECTOR(vector, operator)                                                           \
    if (op.shifted) {                                                                                   \
        const GRAL_GLOBAL u8* first = vector + tile.offset * GRAL_SIZE(TYPE);                           \
        GRAL_UNROLL for (u32 c = 0; c < VALUES / LANES; c++) {                                          \
            float others[8];                                                                            \
            gral_unpack(load_shifted(first, c * part.width, is_live(tile, c * LANES)), TYPE, others);   \
            GRAL_UNROLL for (u32 i = 0; i < LANES; i++) values[c * LANES + i] operator others[i];       \
        }                                                                                               \
    } else COMBINE_WITH(vector, 0, operator)
#else
#define COMBINE_WITH_VECTOR(vector, operator) COMBINE_WITH(vector, 0, operator)
#endif

// Where there are registers to spare, the weight is read beside the row. OpenCL sets no bound on registers.
#if ONE_TILE && VALUES <= 16 && !defined(EDGES) && !defined(RESIDENT) && !defined(GRAL_OPENCL)
#define EARLY_WEIGHT
#endif

GRAL_FN float count_of(Slices slices, u32 segment) {
    return (float)GRAL_MIN(slices.len - segment * slices.segment_len, slices.segment_len);
}

TILE_KERNEL(normalize_rows)(GRAL_BUFFER(u8, y), GRAL_BUFFER(u8, sum), GRAL_BUFFER(float, means),
                            GRAL_BUFFER(float, scales), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, before),
                            GRAL_BUFFER(const u8, after), GRAL_BUFFER(const u8, weight), GRAL_BUFFER(const u8, bias),
                            GRAL_BUFFER(float, partials), u32 phase, Norm op, Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(u8, sum);
    GRAL_BIND(float, means);
    GRAL_BIND(float, scales);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, before);
    GRAL_BIND(const u8, after);
    GRAL_BIND(const u8, weight);
    GRAL_BIND(const u8, bias);
    GRAL_BIND(float, partials);
    PART_SCRATCH(scratch);
    if (ONE_TILE) phase = WHOLE;
    Part part = find_part(slices);
    float len = (float)(phase == FINISH ? slices.len : part.len), mean = 0;
    part = without_edges(part, x, part.slice * op.x_stride, op.shifted ? LANES : 0);
    u32 edge_bits = 0;
    if (has_edge(part)) {
        edge_bits = (u32)gral_load_bits(x, part.slice * op.x_stride + edge_of(part), GRAL_SIZE(part.type));
    }
#ifdef EARLY_WEIGHT
    Raw weights = fetch(weight, 0, part, tile_at(part, 0));
#endif
    Moments moments = {0.0f, 0.0f, 0.0f};
    float values[VALUES];
    u64 start = first_start(part, phase);
    GRAL_NO_UNROLL for (;; start += tile_len(part)) {
        Tile tile = tile_at(part, start);
        load_sum(x, before, op, part, tile, values);
        if (phase != FINISH) moments = add_tile(moments, values, tile, op.centered);
        if (is_last_tile(part, start)) break;
    }
    float edge = gral_decode(edge_bits, part.type);
    if (has_edge(part)) {
        if (before) edge += load_edge(before, part.slice * op.before_stride, part);
        if (phase != FINISH) moments = add_value(moments, edge, op.centered);
    }
    if (phase == FINISH) {
        FOR_EACH_SEGMENT(segment) {
            u64 other = result_of(part, segment);
            moments = merge(moments, count_of(slices, segment), partials[2 * other], partials[2 * other + 1]);
        }
    }

    // Without shuffles the device may be a CPU, whose compiler would copy all that follows a barrier under a condition.
    if (op.centered || !GRAL_HAS_SHUFFLES) mean = part_sum(moments.mean * moments.count, part, scratch) / len;
    float gap = moments.mean - mean, squares = part_sum(moments.squares + gap * (gap * moments.count), part, scratch);
    if (phase == MEASURE) {
        if (is_leader(part)) {
            partials[2 * part.result] = mean;
            partials[2 * part.result + 1] = squares;
        }
        return;
    }
    float scale = rsqrtf(gral_fast_divide(squares, len) + op.eps);
    if (is_leader(part) && part.segment == 0) {
        if (means) means[part.slice] = mean;
        if (scales) scales[part.slice] = scale;
    }

    GRAL_NO_UNROLL for (;;) {
        Tile tile = tile_at(part, start);
        if (sum) put(sum, part.slice * op.sum_stride, part, tile, encode(values, part));
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = (values[i] - mean) * scale;
#ifdef EARLY_WEIGHT
        COMBINE(weights, *=)
#else
        COMBINE_WITH_VECTOR(weight, *=)
#endif
        if (bias) { COMBINE_WITH_VECTOR(bias, +=) }
        if (after) COMBINE_WITH(after, part.slice * op.after_stride, +=)
        put(y, part.slice * op.y_stride, part, tile, encode(values, part));
        if (start == 0) break;
        start -= tile_len(part);
        load_sum(x, before, op, part, tile_at(part, start), values);
    }
    if (has_edge(part)) {
        if (sum) store_edge(sum, part.slice * op.sum_stride, part, edge);
        edge = (edge - mean) * scale * load_edge(weight, 0, part);
        if (bias) edge += load_edge(bias, 0, part);
        if (after) edge += load_edge(after, part.slice * op.after_stride, part);
        store_edge(y, part.slice * op.y_stride, part, edge);
    }
}
