// Plans the tasks of a batch whose lengths, or whose counts of queries, are known only on the device.
//
// The first group checks each sequence and lists the items of up to two launches: one for sequences with few rows, and
// one for those with many. It splits a sequence's keys by its share of the whole batch's work. Every group fills a
// share of a packed batch's padding.

#include "score.h"

// The sum of `own` over the threads before this one, or the greatest. `all` gets that over the first `count` threads.
GRAL_FN u64 scan(u64 own, u32 is_max, u32 count, u64* all, GRAL_LOCAL u64* slots) {
    u32 thread = gral_thread();
    gral_barrier();
    slots[thread] = own;
    for (u32 step = 1; step < count; step *= 2) {
        gral_barrier();
        u64 other = thread >= step ? slots[thread - step] : 0;
        gral_barrier();
        slots[thread] = own = is_max ? GRAL_MAX(own, other) : own + other;
    }
    gral_barrier();
    *all = slots[count - 1];
    return thread ? slots[thread - 1] : 0;
}

// A negative start becomes a huge one.
#define start_of(number) ((u64)gral_load_integer(t->starts, (number) * op->start_stride, op->start_type))

// Rows that belong to no sequence are zeros. If any start is out of range, all rows are, until attention writes its
// own.
GRAL_FN void fill_padding(const Tensors* t, const Attention* op, GRAL_LOCAL u64* scratch) {
    float own_is_bad = 0;
    for (u64 number = gral_thread(); t->starts && number < op->batch; number += gral_group_size()) {
        if (start_of(number) > start_of(number + 1) || start_of(number + 1) > op->tokens) own_is_bad = 1;
    }
    u32 is_bad = gral_group_max(own_is_bad, scratch) != 0;
    if (!t->starts) return;
    u64 first = is_bad ? 0 : start_of(0), real = is_bad ? 0 : start_of(op->batch) - first;
    u64 padding = (op->tokens - real) * op->heads;
    u32 width = GRAL_MIN(gral_group_size(), 32u);
    for (u64 row = gral_global_thread() / width; row < padding; row += gral_global_threads() / width) {
        u64 token = row / op->heads + (row / op->heads < first ? 0 : real), head = row % op->heads;
        for (u64 column = gral_thread() % width; column < op->v_dim; column += width) {
            gral_store(t->y, offset_of(op->y, 0, token, head) + column, op->y_type, 0.0f);
        }
        if (t->lse && gral_thread() % width == 0) t->lse[token * op->heads + head] = -GRAL_INFINITY;
    }
}

// A thread has the sequences from `begin` up to `end`, and the first `threads` have any.
typedef struct {
    u64 begin, end;
    u32 threads;
} Share;

#define FOR_EACH_SEQUENCE(number) GRAL_NO_UNROLL for (u64 number = share.begin; number < share.end; number++)

// A sequence's start is the greatest in range so far, so the starts rise and no two sequences overlap.
GRAL_FN void check_sequences(const Tensors* t, const Attention* op, Share share, GRAL_GLOBAL Sequence* sequences,
                             GRAL_LOCAL u64* slots) {
    u64 highest = 0, all;
    FOR_EACH_SEQUENCE(number) {
        if (t->starts && start_of(number) <= op->tokens) highest = GRAL_MAX(highest, start_of(number));
    }
    highest = scan(highest, 1, t->starts ? share.threads : 1, &all, slots);
    FOR_EACH_SEQUENCE(number) {
        Sequence sequence = {0, op->tokens, 0};
        if (t->starts) {
            u64 start = start_of(number), end = start_of(number + 1);
            u32 is_good = highest <= start && start <= end && end <= op->tokens;
            if (!is_good) report(t, number);
            if (start <= op->tokens) highest = GRAL_MAX(highest, start);
            sequence.start = highest, sequence.tokens = is_good ? end - start : 0;
        }
        sequence.length = length_of(t, op, number, sequence.tokens);
        sequences[number] = sequence;
    }
}

GRAL_FN u64 tiles_of(const Attention* op, const Schedule* schedule, Sequence sequence) {
    u64 rows = sequence.tokens * op->sharing.value;
    if (rows < schedule->fewest_rows || rows > schedule->most_rows) return 0;
    return (rows + schedule->tile_rows - 1) / schedule->tile_rows;
}

// The keys that the queries of the middle tile see, which is what a tile costs on average.
GRAL_FN u64 keys_of(const Attention* op, Sequence sequence) {
    Index middle = (Index)sequence.length - 1 - (Index)(sequence.tokens / 2);
    Keys keys = keys_seen(op, (Index)sequence.length, middle, middle);
    return (u64)(keys.end - keys.begin);
}

// The parts of all the tiles that are split come to at most `target`, and so do the items beyond one a tile.
GRAL_FN u64 parts_of(const Attention* op, const Schedule* schedule, Sequence sequence, u64 part_keys) {
    u64 keys = keys_of(op, sequence);
    return keys < 2 * part_keys ? 1 : GRAL_MIN(keys / part_keys, schedule->max_parts.value);
}

GRAL_FN void list_items(const Attention* op, const Schedule* schedule, Share share,
                        const GRAL_GLOBAL Sequence* sequences, GRAL_GLOBAL u8* plan, GRAL_LOCAL u64* slots) {
    u64 cost = 0, own = 0, all;
    u32 threads = plan ? share.threads : 1;
    if (!plan) share.end = share.begin;
    FOR_EACH_SEQUENCE(number) cost += tiles_of(op, schedule, sequences[number]) * keys_of(op, sequences[number]);
    scan(cost, 0, threads, &all, slots);
    u64 part_keys = GRAL_MAX((all + schedule->target - 1) / schedule->target, (u64)schedule->part_keys);
    // Items in the low 48 bits, and slots above them.
    FOR_EACH_SEQUENCE(number) {
        u64 parts = parts_of(op, schedule, sequences[number], part_keys);
        u64 items = tiles_of(op, schedule, sequences[number]) * parts;
        own += items + (parts > 1 ? items << 48 : 0);
    }
    u64 before = scan(own, 0, threads, &all, slots), next = before << 16 >> 16, slot = before >> 48;
    if (plan && gral_group() == 0 && gral_thread() == 0) ((GRAL_GLOBAL List*)plan)->count = all << 16 >> 16;
    GRAL_FOR_EACH(word, plan ? schedule->counters : 0) {
        ((GRAL_GLOBAL u32*)(plan + sizeof(List) + schedule->items * sizeof(Item)))[word] = 0;
    }
    FOR_EACH_SEQUENCE(number) {
        Sequence sequence = sequences[number];
        u32 parts = (u32)parts_of(op, schedule, sequence, part_keys);
        // Late queries see the most keys, so they start first.
        GRAL_NO_UNROLL for (u64 tile = tiles_of(op, schedule, sequence); tile-- > 0; slot += parts > 1 ? parts : 0) {
            GRAL_NO_UNROLL for (u32 part = 0; part < parts; part++) {
                Item item = {sequence, number, tile, slot, part, parts};
                ((GRAL_GLOBAL Item*)(plan + sizeof(List)))[next++] = item;
            }
        }
    }
}

// Either plan may be null.
GRAL_KERNEL(plan_tasks, PLAN_GROUP)(GRAL_BUFFER(u8, few_plan), GRAL_BUFFER(u8, many_plan),
                                    GRAL_BUFFER(Sequence, sequences), GRAL_BUFFER(u8, y), GRAL_BUFFER(float, lse),
                                    GRAL_BUFFER(const u8, starts), GRAL_BUFFER(const u8, lengths),
                                    GRAL_BUFFER(u32, fault), Attention op, Schedule few, Schedule many) {
    GRAL_START();
    GRAL_BIND(u8, few_plan);
    GRAL_BIND(u8, many_plan);
    GRAL_BIND(Sequence, sequences);
    GRAL_BIND(u8, y);
    GRAL_BIND(float, lse);
    GRAL_BIND(const u8, starts);
    GRAL_BIND(const u8, lengths);
    GRAL_BIND(u32, fault);
    GRAL_SHARED(u64, slots, PLAN_GROUP);
    Tensors t = {0};
    t.y = y, t.lse = lse, t.starts = starts, t.lengths = lengths, t.fault = fault;
    // The other groups go through the barriers with no sequence.
    u64 batch = gral_group() == 0 ? op.batch : 0, each = (batch + gral_group_size() - 1) / gral_group_size();
    Share share = {GRAL_MIN(gral_thread() * each, batch), GRAL_MIN((gral_thread() + 1) * each, batch),
                   (u32)GRAL_MIN(GRAL_MAX(batch, (u64)1), (u64)gral_group_size())};
    fill_padding(&t, &op, slots);
    check_sequences(&t, &op, share, sequences, slots);
    list_items(&op, &few, share, sequences, few_plan, slots);
    list_items(&op, &many, share, sequences, many_plan, slots);
}
