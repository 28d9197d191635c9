// The second of the three launches of a norm of long rows: each row's mean and scale. A slice is a row's segments.

TILE_KERNEL(conclude)(GRAL_BUFFER(float, means), GRAL_BUFFER(float, scales), GRAL_BUFFER(const Moments, segments),
                      float len, Norm op, Slices slices) {
    GRAL_START();
    GRAL_BIND(float, means);
    GRAL_BIND(float, scales);
    GRAL_BIND(const Moments, segments);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    Moments moments = {0.0f, 0.0f, 0.0f};
    GRAL_NO_UNROLL for (u64 i = part.lane; i < part.len; i += part.width) {
        Moments segment = segments[part.origin + i];
        moments = merge(moments, segment.count, segment.mean, segment.squares);
    }
    moments = merge_team(moments, len, op.centered, part, scratch);
    if (!is_leader(part)) return;
    means[part.slice] = moments.mean;
    scales[part.slice] = scale_of(moments.squares, len, op);
}
