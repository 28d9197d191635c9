// RMS and layer norm, with their optional sums. A team takes a row.
//
// It goes through the row once for the statistics, and back again to write. The last tile stays in registers, so a row
// of one tile is read once.

// Where there are registers to spare, the weight is read beside the row. OpenCL sets no bound on registers.
#if ONE_TILE && VALUES <= 16 && !defined(EDGES) && !defined(RESIDENT) && !defined(GRAL_OPENCL)
#define EARLY_WEIGHT
#endif

TILE_KERNEL(normalize_rows)(GRAL_BUFFER(u8, y), GRAL_BUFFER(u8, sum), GRAL_BUFFER(float, means),
                            GRAL_BUFFER(float, scales), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, before),
                            GRAL_BUFFER(const u8, after), GRAL_BUFFER(const u8, weight), GRAL_BUFFER(const u8, bias),
                            Norm op, Slices slices) {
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
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    float len = (float)part.len;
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
    u64 start = 0;
    GRAL_NO_UNROLL for (;; start += tile_len(part)) {
        Tile tile = tile_at(part, start);
        load_sum(x, before, op, part, tile, values);
        moments = add_tile(moments, values, tile, op.centered);
        if (is_last_tile(part, start)) break;
    }
    float edge = gral_decode(edge_bits, part.type);
    if (has_edge(part)) {
        if (before) edge += load_edge(before, part.slice * op.before_stride, part);
        moments = add_value(moments, edge, op.centered);
    }

    moments = merge_team(moments, len, op.centered, part, scratch);
    float mean = moments.mean, scale = scale_of(moments.squares, len, op);
    if (is_leader(part)) {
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
    if (has_edge(part)) FINISH_EDGE(part.slice, edge, mean, scale)
}
