// Attention of any head size, alignment and type, in f32, for tiles of ROWS rows. It serves OpenCL, AMD's cards,
// NVIDIA's before 8.0, and f32 caches.
//
// A group goes through the keys a block at a time, with a running softmax. Each thread scores a key against the whole
// tile, whose queries are in shared memory. Then each weighs a few columns of the values, for some of the block's keys.
// With few rows the cache's bytes bound it, and with many the reads of shared memory that feed the multiply-adds.

#include "task.h"

#define BLOCK GENERIC_GROUP
// The columns of q that shared memory holds, and those of a key that a thread loads at once.
#define PIECE 128
#define RUN 32
// The values that a thread has in flight.
#define VALUE_ROWS (ROWS > 4 ? 4 : 8)

#define FOR_EACH_ROW(row) GRAL_UNROLL for (u32 row = 0; row < ROWS; row++)
#define SHARE_OUT(item, count) GRAL_NO_UNROLL for (u32 item = gral_thread(); item < (count); item += gral_group_size())

// `count` quads of the cache, of which number `i` starts at element `offset` and has `left` elements in its row.
// One branch on the type comes before all of the loads, so that they are in flight together.
#define LOAD_QUADS_OF(type, count, values, data, offset, left)                                         \
    {                                                                                                  \
        gral_chunk quads[count];                                                                       \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) {                                                \
            quads[i] = zero_chunk();                                                                   \
            if ((left) > 0) quads[i] = load_quad(data, (offset) / 4, GRAL_SIZE(type));                 \
        }                                                                                              \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) unpack_stored_quad(quads[i], type, values + 4 * i); \
    }
#define LOAD_QUADS(count, values, data, offset, left)                                                          \
    if (!op->in_octets) {                                                                                      \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++)                                                          \
            load_ragged(data, offset, left, op->cache.dtype, values + 4 * i);                                  \
    } else if (op->cache.dtype == GRAL_F32) LOAD_QUADS_OF(GRAL_F32, count, values, data, offset, left)          \
    else if (op->cache.dtype == GRAL_F16) LOAD_QUADS_OF(GRAL_F16, count, values, data, offset, left)            \
    else if (op->cache.dtype == GRAL_BF16) LOAD_QUADS_OF(GRAL_BF16, count, values, data, offset, left)          \
    else LOAD_QUADS_OF(GRAL_F8E4M3, count, values, data, offset, left)

// The values rotate through one copy of the code.
GRAL_FN void load_ragged(const GRAL_GLOBAL u8* data, u64 offset, Index left, u32 type, float* values) {
    values[0] = values[1] = values[2] = values[3] = 0;
    GRAL_NO_UNROLL for (u32 i = 0; i < 4; i++) {
        u32 bits = (Index)i < left ? (u32)gral_load_bits(data, offset + i, GRAL_SIZE(type)) : 0;
        values[0] = values[1], values[1] = values[2], values[2] = values[3];
        values[3] = type == GRAL_F8E4M3 ? fp8_to_float(bits) : gral_decode(bits, type);
    }
}

// A run of a 16-bit key, with zeros after `left` elements. A warp's threads read different keys, so each load takes a
// turn of the L1 cache for each thread, and should be as wide as can be.
GRAL_FN void load_octets(const GRAL_GLOBAL u8* run, u32 left, u32 type, float* values) {
    gral_chunk octets[RUN / 8];
    GRAL_UNROLL for (u32 i = 0; i < RUN / 8; i++) octets[i] = 8 * i < left ? gral_load_chunk(run, i) : zero_chunk();
    if (type == GRAL_F16) {
        GRAL_UNROLL for (u32 i = 0; i < RUN / 8; i++) gral_unpack(octets[i], GRAL_F16, values + 8 * i);
    } else {
        GRAL_UNROLL for (u32 i = 0; i < RUN / 8; i++) gral_unpack(octets[i], GRAL_BF16, values + 8 * i);
    }
}

GRAL_FN void read_shared(const GRAL_LOCAL float* four, float* values) {
    gral_unpack(gral_chunk_of(*(const GRAL_LOCAL gral_u32x4*)four), GRAL_F32, values);
}

// What a group knows of each of its rows.
typedef struct {
    Row row;
    Keys keys;
    // Where it starts in q.
    u64 start;
    float fade;
} RowFacts;

// Adds the products of the columns from `piece` on to a key's scores.
GRAL_FN void score_key(const Tensors* t, const Attention* op, u64 key, Index piece, const GRAL_LOCAL float* queries,
                       GRAL_LOCAL float* scores) {
    float sums[ROWS];
    FOR_EACH_ROW(row) sums[row] = piece ? scores[row] : 0.0f;
    Index left = key == NOWHERE ? 0 : GRAL_MIN((Index)op->dim - piece, PIECE);
    GRAL_NO_UNROLL for (u32 run = 0; (Index)run < left; run += RUN) {
        float values[RUN], query[4];
        if (op->in_octets && GRAL_SIZE(op->cache.dtype) == 2) {
            load_octets(t->k + 2 * (key + (u64)piece + run), (u32)left - run, op->cache.dtype, values);
        } else LOAD_QUADS(RUN / 4, values, t->k, key + (u64)piece + run + 4 * i, left - (Index)(run + 4 * i))
        GRAL_UNROLL for (u32 quad = 0; quad < RUN; quad += 4) {
            FOR_EACH_ROW(row) {
                read_shared(queries + row * PIECE + run + quad, query);
                GRAL_UNROLL for (u32 i = 0; i < 4; i++) sums[row] = fmaf(query[i], values[quad + i], sums[row]);
            }
        }
    }
    FOR_EACH_ROW(row) scores[row] = sums[row];
}

// Adds every `step`-th value of the block from `first` on, times its weights, to the sums of four columns.
GRAL_FN void weigh_values(const Tensors* t, const Attention* op, const GRAL_LOCAL KeyPlace* places, u32 first, u32 step,
                          u32 count, Index column, const GRAL_LOCAL float* weights, float* sums) {
    GRAL_NO_UNROLL for (; first < count; first += VALUE_ROWS * step) {
        float values[4 * VALUE_ROWS], four[4];
        u64 starts[VALUE_ROWS];
        GRAL_UNROLL for (u32 i = 0; i < VALUE_ROWS; i++) {
            starts[i] = first + i * step < count ? places[first + i * step].v : NOWHERE;
        }
        LOAD_QUADS(VALUE_ROWS, values, t->v, starts[i] + (u64)column,
                   starts[i] == NOWHERE ? 0 : (Index)op->v_dim - column)
        GRAL_UNROLL for (u32 key = 0; key < VALUE_ROWS && first + key * step < count; key++) {
            GRAL_UNROLL for (u32 row = 0; row < ROWS; row += 4) {
                read_shared(weights + (first + key * step) * ROWS + row, four);
                GRAL_UNROLL for (u32 i = 0; i < 16; i++) {
                    sums[4 * row + i] = fmaf(four[i / 4], values[4 * key + i % 4], sums[4 * row + i]);
                }
            }
        }
    }
}

GRAL_KERNEL(attention, GENERIC_GROUP)
(GRAL_BUFFER(u8, y), GRAL_BUFFER(float, lse), GRAL_BUFFER(float, partials), GRAL_BUFFER(const u8, q),
 GRAL_BUFFER(u8, k), GRAL_BUFFER(u8, v), GRAL_BUFFER(const u8, lengths), GRAL_BUFFER(const u8, table),
 GRAL_BUFFER(const u8, mask), GRAL_BUFFER(const float, sinks), GRAL_BUFFER(const u8, plan), GRAL_BUFFER(u32, fault),
 Attention op, Schedule schedule) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(float, lse);
    GRAL_BIND(float, partials);
    GRAL_BIND(const u8, q);
    GRAL_BIND(u8, k);
    GRAL_BIND(u8, v);
    GRAL_BIND(const u8, lengths);
    GRAL_BIND(const u8, table);
    GRAL_BIND(const u8, mask);
    GRAL_BIND(const float, sinks);
    GRAL_BIND(const u8, plan);
    GRAL_BIND(u32, fault);
    GRAL_SHARED(float, queries, ROWS * PIECE);
    // By key, then by row: scores, which become weights.
    GRAL_SHARED(float, weights, BLOCK * ROWS);
    GRAL_SHARED(KeyPlace, places, BLOCK);
    GRAL_SHARED(RowFacts, facts, ROWS);
    // The softmax has a slot for each row and each stripe of a block's keys. Every slot of a row has the same top.
    GRAL_SHARED(float, highest, BLOCK);
    GRAL_SHARED(float, tops, BLOCK);
    GRAL_SHARED(float, totals, BLOCK);
    Tensors t = {0};
    t.y = y, t.lse = lse, t.partials = partials, t.k = k, t.v = v, t.lengths = lengths, t.table = table;
    t.mask = mask, t.sinks = sinks, t.plan = plan, t.fault = fault;
    // A group with no task has no row and no key, and goes through the barriers all the same.
    Task task = find_task(&t, &op, &schedule, (Index)flat_group());
    if (!task.parts) task.rows = task.keys.begin = task.keys.end = 0;
    SHARE_OUT(row, task.parts ? ROWS : 0) {
        facts[row].row = row_of(&op, &task, row);
        facts[row].keys = keys_of_row(&op, &task, facts[row].row);
        facts[row].start = offset_of_row(op.q, &task, facts[row].row);
    }
    SHARE_OUT(slot, BLOCK) tops[slot] = LOWEST, totals[slot] = 0;
    u32 across = schedule.slab / PARTIAL_COLUMNS, down = gral_group_size() / across;
    float sums[ROWS * PARTIAL_COLUMNS];
    GRAL_UNROLL for (u32 i = 0; i < ROWS * PARTIAL_COLUMNS; i++) sums[i] = 0;

    GRAL_NO_UNROLL for (Index first = task.keys.begin; first < task.keys.end; first += BLOCK) {
        u32 count = (u32)GRAL_MIN(task.keys.end - first, BLOCK);
        GRAL_NO_UNROLL for (Index piece = 0; piece < (Index)op.dim; piece += PIECE) {
            gral_barrier();
            SHARE_OUT(own, first == task.keys.begin || op.dim > PIECE ? PIECE : 0) {
                u64 column = (u64)piece + own;
                u32 bits[ROWS];
                float values[ROWS];
                LOAD_EACH(ROWS, bits, q, op.q_type == GRAL_F32 ? 4 : 2, facts[i].start + column, column < op.dim)
                DECODE_EACH(ROWS, values, bits, op.q_type)
                FOR_EACH_ROW(row) queries[row * PIECE + own] = op.sign * values[row];
            }
            gral_barrier();
            SHARE_OUT(key, BLOCK) {
                if (!piece) places[key] = find_key(&t, &op, task.sequence, task.kv_head, first + key, key < count);
                score_key(&t, &op, places[key].k, piece, queries, weights + key * ROWS);
            }
        }
        gral_barrier();
        SHARE_OUT(slot, BLOCK) {
            RowFacts own = facts[slot % ROWS];
            // The keys that the row sees, counted from the block's first.
            u32 begin = (u32)GRAL_MIN(GRAL_MAX(own.keys.begin - first, 0), BLOCK);
            u32 end = (u32)GRAL_MIN(GRAL_MAX(own.keys.end - first, 0), BLOCK);
            float top = tops[slot];
            // Without a cap or a mask the loop is short enough to unroll, so that its reads overlap.
            u32 is_plain = op.cap == 0 && !mask;
            if (is_plain) FOR_EACH_ROW(n) {
                u32 item = slot + n * BLOCK, key = item / ROWS;
                float score = key < begin || key >= end ? -GRAL_INFINITY : weights[item] * op.factor;
                weights[item] = score;
                top = fmaxf(top, score);
            }
            GRAL_NO_UNROLL for (u32 item = slot; !is_plain && item < BLOCK * ROWS; item += BLOCK) {
                u32 key = item / ROWS;
                float score = weights[item] * op.factor;
                if (op.cap != 0) score = soft_cap(score, op.cap);
                if (key < begin || key >= end) score = -GRAL_INFINITY;
                else if (mask) score += mask_of(&t, &op, task.sequence, own.row.token, own.row.head, first + key);
                weights[item] = score;
                top = fmaxf(top, score);
            }
            highest[slot] = top;
        }
        gral_barrier();
        SHARE_OUT(slot, BLOCK) {
            float top = LOWEST, total = 0;
            GRAL_UNROLL for (u32 other = 0; other < BLOCK; other += ROWS) top = fmaxf(top, highest[other + slot % ROWS]);
            FOR_EACH_ROW(n) total += weights[slot + n * BLOCK] = fast_exp(weights[slot + n * BLOCK] - top);
            float fade = fast_exp(tops[slot] - top);
            tops[slot] = top, totals[slot] = totals[slot] * fade + total;
            if (slot < ROWS) facts[slot].fade = fade;
        }
        gral_barrier();
        GRAL_UNROLL for (u32 i = 0; i < ROWS * PARTIAL_COLUMNS; i++) sums[i] *= facts[i / PARTIAL_COLUMNS].fade;
        Index column = task.column + gral_thread() % across * PARTIAL_COLUMNS;
        weigh_values(&t, &op, places, gral_thread() / across, down, count, column, weights, sums);
    }

    // The threads that shared the keys add up their sums, a few rows at a time.
    GRAL_NO_UNROLL for (u32 turn = 0; turn < PARTIAL_COLUMNS; turn++) {
        gral_barrier();
        FOR_EACH_ROW(i) weights[i * BLOCK + gral_thread()] = sums[i];
        GRAL_UNROLL for (u32 i = ROWS; i < ROWS * PARTIAL_COLUMNS; i++) sums[i - ROWS] = sums[i];
        gral_barrier();
        SHARE_OUT(item, ROWS / PARTIAL_COLUMNS * across) {
            u32 row = turn * (ROWS / PARTIAL_COLUMNS) + item / across, own = item % across;
            Partial result = {{0.0f}, tops[row], 0.0f};
            for (u32 thread = own; thread < down * across; thread += across) {
                FOR_EACH_SUM(i) result.sums[i] += weights[(item / across * PARTIAL_COLUMNS + i) * BLOCK + thread];
            }
            for (u32 slot = row; slot < BLOCK; slot += ROWS) result.total += totals[slot];
            if (row < task.rows) {
                emit(&t, &op, &schedule, &task, row, own * PARTIAL_COLUMNS, 1, result, task.parts == 1);
            }
        }
    }
}
