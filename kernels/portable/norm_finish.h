// The last of the three launches of a norm of long rows, which writes them. A group takes one tile of a stack.

GRAL_FN void load_vector(const GRAL_GLOBAL u8* vector, Norm op, Part part, Tile tile, float* values) {
    COMBINE_WITH_VECTOR(vector, =)
}

TILE_KERNEL(finish)(GRAL_BUFFER(u8, y), GRAL_BUFFER(u8, sum), GRAL_BUFFER(const float, means),
                    GRAL_BUFFER(const float, scales), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, before),
                    GRAL_BUFFER(const u8, after), GRAL_BUFFER(const u8, weight), GRAL_BUFFER(const u8, bias), u64 rows,
                    u32 period_bits, Norm op, Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(u8, sum);
    GRAL_BIND(const float, means);
    GRAL_BIND(const float, scales);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, before);
    GRAL_BIND(const u8, after);
    GRAL_BIND(const u8, weight);
    GRAL_BIND(const u8, bias);
#ifdef PLAIN
    before = after = sum = 0;
#endif
    Part part = find_part(slices);
    if (!part.is_real) return;
    Stack stack = find_stack(part, rows, period_bits);
    // Only the whole row has edges, and its last group takes them, which runs first.
    u64 start = part.begin;
    part.begin = 0;
    part.len = slices.len;
    part = without_edges(part, x, stack.first * op.x_stride, op.shifted ? LANES : 0);
    if (part.segment == slices.segments - 1 && has_edge(part)) {
        GRAL_NO_UNROLL FOR_EACH_ROW {
            float edge = load_edge(x, ROW * op.x_stride, part);
            if (before) edge += load_edge(before, ROW * op.before_stride, part);
            FINISH_EDGE(ROW, edge, means[ROW], scales[ROW])
        }
    }
    if (start >= part.len) return;

    Tile tile = tile_at(part, start);
    // The compiler moves no load ahead of a store, so all that is in flight together is asked for here.
    Raw raws[STACK], befores[STACK];
    float row_means[STACK], row_scales[STACK];
    GRAL_UNROLL FOR_EACH_ROW {
        raws[level] = fetch_passing(x, ROW * op.x_stride, part, tile, part.is_passing);
        if (before) befores[level] = fetch_passing(before, ROW * op.before_stride, part, tile, part.is_passing);
        row_means[level] = means[ROW];
        row_scales[level] = scales[ROW];
    }
    float weights[VALUES], biases[VALUES];
    load_vector(weight, op, part, tile, weights);
    if (bias) load_vector(bias, op, part, tile, biases);
    GRAL_UNROLL FOR_EACH_ROW {
        float values[VALUES], mean = row_means[level], scale = row_scales[level];
        decode(raws[level], part, values);
        if (before) COMBINE(befores[level], +=)
        if (sum) put(sum, ROW * op.sum_stride, part, tile, encode(values, part));
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = (values[i] - mean) * scale * weights[i];
        if (bias) {
            GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] += biases[i];
        }
        if (after) COMBINE_WITH(after, ROW * op.after_stride, +=)
        put(y, ROW * op.y_stride, part, tile, encode(values, part));
    }
}
