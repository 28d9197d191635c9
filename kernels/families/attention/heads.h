// What is done to one head of a new token before attention: its norm, its rope, and its cast.

#include "kv_cache.h"
#include "range.h"

enum { QUERY, KEY, VALUE };

typedef struct {
    u32 kind;
    Index sequence, position;
    const GRAL_GLOBAL u8* from;
    // Null if there is nothing to do.
    GRAL_GLOBAL u8* to;
} Head;

// `token` counts along that axis of q. A query's `to` is for the caller to fill in.
GRAL_FN Head find_head(const Tensors* t, const Attention* op, const Preparation* how, u32 kind, Index sequence, Index token,
                       Index head, Index position) {
    Head found = {kind, sequence, position, kind == QUERY ? t->q : kind == KEY ? t->new_k : t->new_v, 0};
    u64 of_query = offset_of(op->q, (u64)sequence, (u64)token, (u64)head);
    u64 of_key = offset_of(how->new_k, (u64)sequence, (u64)token, (u64)head);
    u64 of_value = offset_of(how->new_v, (u64)sequence, (u64)token, (u64)head);
    found.from += (kind == QUERY ? of_query : kind == KEY ? of_key : of_value) * GRAL_SIZE(op->q_type);
    if (kind == QUERY) return found;
    KeyPlace place = find_key(t, op, sequence, head, position, position >= 0);
    u32 size = GRAL_SIZE(op->cache.dtype);
    if (place.k != NOWHERE) found.to = kind == KEY ? t->k + place.k * size : t->v + place.v * size;
    return found;
}

// A thread takes four columns at a time, `width` apart, so that their loads overlap.
#define FOR_EACH_COLUMN GRAL_UNROLL for (u32 i = 0; i < 4; i++)
#define COLUMN (first + (Index)(i * width))

GRAL_FN void load_columns(const GRAL_GLOBAL u8* data, u32 type, const Index* columns, Index dim, float* values) {
    u32 bits[4];
    LOAD_EACH(4, bits, data, type == GRAL_F32 ? 4 : 2, (u64)columns[i], columns[i] < dim)
    DECODE_EACH(4, values, bits, type)
}

// `norm` is what the head's RMS norm multiplies it by.
GRAL_FN void load_turned(const Tensors* t, const Attention* op, const Preparation* how, Head head, Index first, u32 width,
                         Index dim, float norm, float* values) {
    Index turning = head.kind == VALUE ? 0 : (Index)how->turning, own[4], partners[4];
    u32 has_row = (u64)head.position < how->table_rows;
    float others[4], cosines[4], sines[4];
    FOR_EACH_COLUMN {
        u32 is_second = how->adjacent ? COLUMN % 2 : COLUMN >= turning, turns = COLUMN < 2 * turning;
        Index distance = how->adjacent ? 1 : turning, pair = how->adjacent ? COLUMN / 2 : COLUMN - (is_second ? turning : 0);
        own[i] = COLUMN, partners[i] = !turns ? dim : is_second ? COLUMN - distance : COLUMN + distance;
        cosines[i] = turns && has_row ? t->cosines[(u64)head.position * how->cos_stride + (u64)pair] : turns ? 0.0f : 1.0f;
        sines[i] = turns && has_row ? t->sines[(u64)head.position * how->sin_stride + (u64)pair] : 0.0f;
    }
    u32 bits[4], other_bits[4], size = op->q_type == GRAL_F32 ? 4 : 2;
    LOAD_EACH(4, bits, head.from, size, (u64)own[i], own[i] < dim)
    LOAD_EACH(4, other_bits, head.from, size, (u64)partners[i], partners[i] < dim)
    DECODE_EACH(4, values, bits, op->q_type)
    DECODE_EACH(4, others, other_bits, op->q_type)
    if (t->weight_q && head.kind != VALUE) {
        float weights[4], other_weights[4];
        load_columns(head.kind == QUERY ? t->weight_q : t->weight_k, op->q_type, own, dim, weights);
        load_columns(head.kind == QUERY ? t->weight_q : t->weight_k, op->q_type, partners, dim, other_weights);
        FOR_EACH_COLUMN values[i] = values[i] * norm * weights[i], others[i] = others[i] * norm * other_weights[i];
    }
    FOR_EACH_COLUMN {
        if (partners[i] < dim) values[i] = values[i] * cosines[i] + (partners[i] < own[i] ? others[i] : -others[i]) * sines[i];
    }
    if (turning && !has_row) report(t, (u64)head.sequence);
}

// A team of `width` threads writes a head. For a query it gives what the scores must then be multiplied by: one that
// may lie outside the range of its new type hands a power of two over to that. Every thread of the group calls it,
// unless a team is a warp.
GRAL_FN float prepare_head(const Tensors* t, const Attention* op, const Preparation* how, Head head, u32 width,
                           GRAL_LOCAL u64* scratch) {
    Index dim = !head.to ? 0 : (Index)(head.kind == VALUE ? op->v_dim : op->dim), lane = gral_thread() & (width - 1);
    Index step = 4 * (Index)width;
    float values[4], squares = 0, largest = 0, norm = 1;
    GRAL_NO_UNROLL for (Index first = lane; t->weight_q && first < dim; first += step) {
        Index columns[4];
        FOR_EACH_COLUMN columns[i] = COLUMN;
        load_columns(head.from, op->q_type, columns, dim, values);
        FOR_EACH_COLUMN squares += values[i] * values[i];
    }
    // Without shuffles the device may be a CPU, whose compiler would copy all that follows a barrier under a condition.
    if (t->weight_q || !GRAL_HAS_SHUFFLES) norm = rsqrtf(gral_team_sum(squares, width, scratch) / (float)op->dim + how->eps);

    u32 narrows = how->prepared_type != GRAL_F32 && how->prepared_type != op->q_type;
    // The last columns stay in registers, so most heads are read once.
    Index first = lane;
    GRAL_NO_UNROLL for (; first < dim; first += step) {
        load_turned(t, op, how, head, first, width, dim, norm, values);
        FOR_EACH_COLUMN largest = fmaxf(largest, fabsf(values[i]));
        if (first + step >= dim) break;
    }
    Range range = {1.0f, 1.0f};
    if (narrows || !GRAL_HAS_SHUFFLES) largest = gral_team_max(largest, width, scratch);
    if (narrows) range = range_for(largest, how->prepared_type);

    u32 type = head.kind == QUERY ? how->prepared_type : op->cache.dtype;
    float divisor = head.kind == KEY ? op->cache.k_scale : op->cache.v_scale;
    GRAL_NO_UNROLL while (first < dim) {
        u32 bits[4];
        if (head.kind == QUERY) FOR_EACH_COLUMN values[i] *= op->sign * range.shrink;
        if (type == GRAL_F8E4M3) {
            FOR_EACH_COLUMN bits[i] = float_to_fp8(values[i] / divisor);
        } else ENCODE_EACH(4, bits, values, type)
        STORE_EACH(4, bits, head.to, GRAL_SIZE(type), (u64)COLUMN, COLUMN < dim)
        if (first < step) break;
        first -= step;
        load_turned(t, op, how, head, first, width, dim, norm, values);
    }
    return fminf(fmaxf(op->factor * range.grow, 1e-37f), 1e38f);
}
