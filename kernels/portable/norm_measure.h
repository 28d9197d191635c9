// The first of the three launches of a norm of long rows: the moments of each segment.

TILE_KERNEL(measure)(GRAL_BUFFER(Moments, segments), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, before),
                     Norm op, Slices slices) {
    GRAL_START();
    GRAL_BIND(Moments, segments);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, before);
#ifdef PLAIN
    before = 0;
#endif
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    float len = (float)part.len;
    part = without_edges(part, x, part.slice * op.x_stride, 0);
    u32 edge_bits = 0;
    if (has_edge(part)) {
        edge_bits = (u32)gral_load_bits(x, part.slice * op.x_stride + edge_of(part), GRAL_SIZE(part.type));
    }
    Moments moments = {0.0f, 0.0f, 0.0f};
    GRAL_NO_UNROLL for (u64 start = 0; start < part.len; start += tile_len(part)) {
        Tile tile = tile_at(part, start);
#ifdef PLAIN
        Moments more = moments_of(fetch(x, part.slice * op.x_stride, part, tile), tile, 0, 0.0f, op.centered);
        moments = merge(moments, more.count, more.mean, more.squares);
#else
        float values[VALUES];
        load_sum(x, before, op, part, tile, values);
        moments = add_tile(moments, values, tile, op.centered);
#endif
    }
    if (has_edge(part)) {
        float edge = gral_decode(edge_bits, part.type);
        if (before) edge += load_edge(before, part.slice * op.before_stride, part);
        moments = add_value(moments, edge, op.centered);
    }
    moments = merge_team(moments, len, op.centered, part, scratch);
    if (is_leader(part)) segments[part.slice * slices.segments + part.segment] = moments;
}
