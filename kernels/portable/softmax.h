// Softmax and its logarithm.
//
// A team goes through its part once for the maximum and the sum, and back again to write. The last tile stays in
// registers, so a part of one tile is read once, and the way back meets first what the cache is likeliest to hold.

DEFINE_PART_REDUCE(part_max, float, fmaxf)

GRAL_FN void load_signed(const GRAL_GLOBAL u8* x, Part part, Tile tile, Softmax op, float* values) {
    // With 16-bit floats the arithmetic bounds it, and the choice costs more than it gains.
    decode(fetch_passing(x, part.origin, part, tile, LANES == 4 && part.is_passing), part, values);
    // Most tiles of a long slice need neither the sign nor padding, which are a quarter of the arithmetic.
    if (!ONE_TILE && LANES == 8 && op.sign == 1 && is_live(tile, VALUES - 1)) return;
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = is_live(tile, i) ? values[i] * op.sign : -GRAL_INFINITY;
}

GRAL_FN Mass add_tile(Mass mass, const float* values, Softmax op) {
    float top = mass.top, powers[VALUES];
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) top = fmaxf(top, values[i]);
    float base = base_of(top);
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) powers[i] = power_of(values[i], base, op);
    mass.total = mass.total * power_of(mass.top, base, op) + sum_of(powers);
    mass.top = top;
    return mass;
}

#define NORMALIZE_TILE(is_log)                                                                           \
    {                                                                                                    \
        float base = base_of(mass.top), closing = closing_of(mass, is_log);                              \
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = normalized(values[i], base, closing, op, is_log); \
    }

TILE_KERNEL(softmax)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(float, masses), Softmax op,
                     Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(float, masses);
    PART_SCRATCH(scratch);
    if (ONE_TILE) op.phase = WHOLE;
    Part part = find_part(slices);
    part = without_edges(part, x, part.origin, 0);
    u32 edge_bits = has_edge(part) ? (u32)gral_load_bits(x, part.origin + edge_of(part), GRAL_SIZE(part.type)) : 0;
    Mass mass = {-GRAL_INFINITY, 0.0f};
    float values[VALUES];

    u64 start = first_start(part, op.phase);
    GRAL_NO_UNROLL for (;; start += tile_len(part)) {
        load_signed(x, part, tile_at(part, start), op, values);
        if (op.phase != FINISH) mass = add_tile(mass, values, op);
        if (is_last_tile(part, start)) break;
    }
    float edge = gral_decode(edge_bits, part.type) * op.sign;
    if (op.phase != FINISH && has_edge(part)) mass = merge(mass, edge, 1.0f, op);
    if (op.phase == FINISH) {
        FOR_EACH_SEGMENT(segment) {
            u64 other = result_of(part, segment);
            mass = merge(mass, masses[2 * other], masses[2 * other + 1], op);
        }
    }
    float top = part_max(mass.top, part, scratch);
    mass.total = part_sum(mass.total * power_of(mass.top, base_of(top), op), part, scratch);
    mass.top = top;

    if (op.phase == MEASURE) {
        if (is_leader(part)) {
            masses[2 * part.result] = mass.top;
            masses[2 * part.result + 1] = mass.total;
        }
        return;
    }
    if (has_edge(part)) {
        store_edge(y, part.origin, part, normalized(edge, base_of(mass.top), closing_of(mass, op.log), op, op.log));
    }
    GRAL_NO_UNROLL for (;;) {
        if (op.log) NORMALIZE_TILE(1) else NORMALIZE_TILE(0)
        put(y, part.origin, part, tile_at(part, start), encode(values, part));
        if (start == 0) break;
        start -= tile_len(part);
        load_signed(x, part, tile_at(part, start), op, values);
    }
}
