// What the kernels of a norm do with a tile or an edge.
//
// PLAIN promises that nothing is added to the rows, and that no sum is written, which saves registers.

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
    if (!centered) {
        float squares[VALUES];
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) squares[i] = values[i] * values[i];
        moments.squares += sum_of(squares);
    } else if (tile.runs) {
        float count = (float)(tile.runs * LANES), mean = gral_fast_divide(sum_of(values), count);
        float squares = 0;
        GRAL_UNROLL for (u32 run = 0; run < VALUES; run += LANES) {
            float of_run = 0;
            GRAL_UNROLL for (u32 i = run; i < run + LANES; i++) {
                of_run = fmaf(values[i] - mean, values[i] - mean, of_run);
            }
            if (is_live(tile, run)) squares += of_run;
        }
        moments = merge(moments, count, mean, squares);
    }
    return moments;
}

#ifdef TYPE
#define FOR_EACH_LIVE_CHUNK(c) GRAL_UNROLL for (u32 c = 0; c < WORDS / 4 && is_live(tile, c * LANES); c++)

// Of a thread's share of a tile, and of an edge if it has one. It needs few registers, since one pass is enough for so
// few values if they are measured from one of themselves.
GRAL_FN Moments moments_of(Raw raw, Tile tile, u32 with_edge, float edge, u32 centered) {
    float values[8];
    gral_unpack(chunk_in(raw, 0), TYPE, values);
    float pivot = !centered ? 0.0f : tile.runs ? values[0] : edge;
    float total = with_edge ? edge - pivot : 0.0f, squares = total * total;
    FOR_EACH_LIVE_CHUNK(c) {
        gral_unpack(chunk_in(raw, c), TYPE, values);
        GRAL_UNROLL for (u32 i = 0; i < LANES; i++) {
            total += values[i] - pivot;
            squares = fmaf(values[i] - pivot, values[i] - pivot, squares);
        }
    }
    if (!centered) total = 0;
    float count = (float)(tile.runs * LANES + with_edge), gap = gral_fast_divide(total, fmaxf(count, 1.0f));
    Moments moments = {count, pivot + gap, squares - gap * total};
    return moments;
}
#endif

// The moments of the `len` values that a team has between it. Every thread of the group calls it.
GRAL_FN Moments merge_team(Moments own, float len, u32 centered, Part part, GRAL_LOCAL u64* scratch) {
    Moments all = {len, 0.0f, 0.0f};
    // Without shuffles the device may be a CPU, whose compiler would copy all that follows a barrier under a condition.
    if (centered || !GRAL_HAS_SHUFFLES) all.mean = part_sum(own.mean * own.count, part, scratch) / len;
    all.squares = part_sum(squares_around(own, all.mean), part, scratch);
    return all;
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

// Writes the thread's edge of a row, given its sum. It is for a kernel that has every tensor under its usual name.
#define FINISH_EDGE(row, edge, mean, scale)                                    \
    {                                                                          \
        if (sum) store_edge(sum, (row) * op.sum_stride, part, edge);           \
        float result = ((edge) - (mean)) * (scale) * load_edge(weight, 0, part); \
        if (bias) result += load_edge(bias, 0, part);                          \
        if (after) result += load_edge(after, (row) * op.after_stride, part);  \
        store_edge(y, (row) * op.y_stride, part, result);                      \
    }
