// Which task a group has, and where its results go.

#include "score.h"

// No key range of a part is cut finer than this, so that the kernels' blocks of keys are full.
#define PART_ALIGNMENT 128

typedef struct {
    Index sequence, start, tokens, length;
    // The tile's first row, and how many of its rows are real.
    Index first_row, rows;
    // The slab's first column, and the group's place among those of its item.
    Index kv_head, column, place;
    // `parts` is 0 if there is nothing to do.
    Index slot, part, parts;
    // The task's keys, and those that none of its rows must hide.
    Keys keys, common;
} Task;

typedef struct {
    Index token, head;
} Row;

// Past the tile's last row it is that row.
GRAL_FN Row row_of(const Attention* op, const Task* task, Index row) {
    Index number = task->first_row + GRAL_MIN(row, task->rows - 1), token = quotient(number, op->sharing);
    Row found = {token, (task->kv_head - token) * (Index)op->sharing.value + number};
    return found;
}

#define position_of(task, token) ((task)->length - (task)->tokens + (token))
#define offset_of_row(strides, task, row) offset_of(strides, (task)->sequence, (task)->start + (row).token, (row).head)

// Its place in `lse` and `factors`.
GRAL_FN u64 number_of_row(const Attention* op, const Task* task, Row row) {
    u64 start = op->is_packed ? (u64)task->start : (u64)task->sequence * op->tokens;
    return (start + (u64)row.token) * op->heads + (u64)row.head;
}

// The keys of the task that a row sees.
GRAL_FN Keys keys_of_row(const Attention* op, const Task* task, Row row) {
    Keys keys = keys_seen(op, task->length, position_of(task, row.token), position_of(task, row.token));
    keys.end = GRAL_MIN(keys.end, task->keys.end);
    return keys;
}

#define items_in(t, schedule) ((Index)((t)->plan ? ((const GRAL_GLOBAL List*)(t)->plan)->count : (schedule)->items))

GRAL_FN Task find_task(const Tensors* t, const Attention* op, const Schedule* schedule, Index group) {
    Task task = {0};
    Index number = quotient(group, schedule->groups), tile;
    if (number >= (Index)schedule->items) return task;
    if (t->plan) {
        // It is read before the count is known, so that the two loads overlap.
        Item item = ((const GRAL_GLOBAL Item*)(t->plan + sizeof(List)))[number];
        if (number >= items_in(t, schedule)) return task;
        task.sequence = (Index)item.number, task.start = (Index)item.sequence.start;
        task.tokens = (Index)item.sequence.tokens, task.length = (Index)item.sequence.length;
        tile = (Index)item.tile, task.slot = (Index)item.slot, task.part = item.part, task.parts = item.parts;
    } else {
        Index tiles = quotient(number, schedule->max_parts);
        Index turn = quotient(tiles, schedule->band), band = quotient(turn, schedule->tiles);
        task.sequence = (band - turn) * (Index)schedule->band.value + tiles;
        // Late queries see the most keys, so they start first.
        tile = (band + 1) * (Index)schedule->tiles.value - 1 - turn;
        task.tokens = (Index)op->tokens, task.length = (Index)length_of(t, op, (u64)task.sequence, op->tokens);
        task.slot = tiles * (Index)schedule->max_parts.value, task.part = number - task.slot;
    }
    task.place = group - number * (Index)schedule->groups.value;
    task.kv_head = quotient(task.place, schedule->slabs);
    task.column = (task.place - task.kv_head * (Index)schedule->slabs.value) * (Index)schedule->slab;
    task.first_row = tile * (Index)schedule->tile_rows;
    task.rows = GRAL_MIN(task.tokens * (Index)op->sharing.value - task.first_row, (Index)schedule->tile_rows);

    Index first = position_of(&task, row_of(op, &task, 0).token);
    Index last = position_of(&task, row_of(op, &task, task.rows).token);
    task.keys = keys_seen(op, task.length, first, last);
    Index count = task.keys.end - task.keys.begin;
    if (!t->plan) {
        task.parts = count < 2 * (Index)schedule->part_keys ? 1 : count / (Index)schedule->part_keys;
        task.parts = GRAL_MIN(task.parts, (Index)schedule->max_parts.value);
        if (task.part >= task.parts) task.parts = 0;
    }
    if (task.parts > 1) {
        Index share = (count + task.parts * PART_ALIGNMENT - 1) / (task.parts * PART_ALIGNMENT) * PART_ALIGNMENT;
        task.keys.begin = GRAL_MIN(task.keys.begin + task.part * share, task.keys.end);
        task.keys.end = GRAL_MIN(task.keys.begin + share, task.keys.end);
    }
    task.common = keys_seen(op, task.keys.end, last, first);
    return task;
}

#define columns_of(op, schedule, task) GRAL_MIN((Index)(op)->v_dim - (task)->column, (Index)(schedule)->slab)

// Some columns of a row, over some keys: the sums of the values times e^(score - top), and the sum of those weights.
typedef struct {
    float sums[PARTIAL_COLUMNS], top, total;
} Partial;

#define FOR_EACH_SUM(i) GRAL_UNROLL for (u32 i = 0; i < PARTIAL_COLUMNS; i++)

// Floats from a row's result of one part to that of the next.
#define part_stride(schedule) ((schedule)->groups.value * (schedule)->tile_rows * ((schedule)->slab + PARTIAL_EXTRAS))

GRAL_FN GRAL_GLOBAL float* partial_of(const Tensors* t, const Schedule* schedule, const Task* task, Index part,
                                      Index row) {
    u64 own = ((u64)task->place * schedule->tile_rows + (u64)row) * (schedule->slab + PARTIAL_EXTRAS);
    return t->partials + (u64)(task->slot + part) * part_stride(schedule) + own;
}

// The columns of `result` lie `step` apart. `is_whole` says that it is over all of the row's keys, and else it is over
// those of the task's part.
GRAL_FN void emit(const Tensors* t, const Attention* op, const Schedule* schedule, const Task* task, Index row,
                  u32 column, u32 step, Partial result, u32 is_whole) {
    if (!is_whole) {
        GRAL_GLOBAL float* partial = partial_of(t, schedule, task, task->part, row);
        FOR_EACH_SUM(i) partial[column + i * step] = result.sums[i];
        if (column == 0) partial[schedule->slab] = result.top, partial[schedule->slab + 1] = result.total;
        return;
    }
    Row own = row_of(op, task, row);
    Closing closing = close_row(t, op, own.head, result.top, result.total);
    GRAL_GLOBAL u8* y = t->y + (offset_of_row(op->y, task, own) + (u64)task->column) * GRAL_SIZE(op->y_type);
    u32 bits[PARTIAL_COLUMNS], columns = (u32)columns_of(op, schedule, task);
    FOR_EACH_SUM(i) result.sums[i] = result.total == 0 ? 0.0f : result.sums[i] * closing.scale;
    ENCODE_EACH(PARTIAL_COLUMNS, bits, result.sums, op->y_type)
    STORE_EACH(PARTIAL_COLUMNS, bits, y, op->y_type == GRAL_F32 ? 4 : 2, column + i * step, column + i * step < columns)
    if (t->lse && task->column + column == 0) t->lse[number_of_row(op, task, own)] = closing.lse;
}

// For what other groups of the same launch may have written, of which this multiprocessor's cache knows nothing. On
// AMD's cards the fence before empties that cache, and each volatile load would wait for the last.
#ifdef GRAL_HIP
#define FRESH
#else
#define FRESH volatile
#endif

// Merges `count` results that lie `stride` floats apart, in columns that divide the slab evenly.
GRAL_FN Partial merge_partials(const FRESH GRAL_GLOBAL float* first, u32 count, u64 stride, u32 slab, u32 column) {
    Partial merged = {{0.0f}, LOWEST, 0.0f};
    GRAL_NO_UNROLL for (u32 done = 0; done < count; done += 8) {
        Partial some[8];
        GRAL_UNROLL for (u32 n = 0; n < 8; n++) {
            const FRESH GRAL_GLOBAL float* partial = first + GRAL_MIN(done + n, count - 1) * stride;
            FOR_EACH_SUM(i) some[n].sums[i] = partial[column + i * (slab / PARTIAL_COLUMNS)];
            some[n].top = partial[slab], some[n].total = partial[slab + 1];
        }
        float earlier = merged.top;
        GRAL_UNROLL for (u32 n = 0; n < 8; n++) merged.top = fmaxf(merged.top, some[n].top);
        FOR_EACH_SUM(i) merged.sums[i] *= fast_exp(earlier - merged.top);
        merged.total *= fast_exp(earlier - merged.top);
        GRAL_UNROLL for (u32 n = 0; n < 8; n++) {
            float weight = fast_exp(some[n].top - merged.top);
            FOR_EACH_SUM(i) if (done + n < count) merged.sums[i] += weight * some[n].sums[i];
            if (done + n < count) merged.total += weight * some[n].total;
        }
    }
    return merged;
}

// Merges the parts of every `step`-th row of the task's tile from `first` on, in the order of the parts.
GRAL_FN void merge_parts(const Tensors* t, const Attention* op, const Schedule* schedule, const Task* task, u32 slab,
                         u32 first, u32 step) {
    u32 across = slab / PARTIAL_COLUMNS, rows = (u32)task->rows;
    GRAL_NO_UNROLL for (u32 item = gral_thread(); first + item / across * step < rows; item += gral_group_size()) {
        u32 row = first + item / across * step, column = item % across;
        Partial merged = merge_partials(partial_of(t, schedule, task, 0, row), (u32)task->parts, part_stride(schedule),
                                        slab, column);
        emit(t, op, schedule, task, row, column, across, merged, 1);
    }
}
