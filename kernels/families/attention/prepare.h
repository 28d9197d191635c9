// A launch before attention, which appends the new tokens, and writes q as attention wants it. A team takes a head.

#include "heads.h"

// The last sequence that starts at a token or before it.
GRAL_FN u64 sequence_at(const GRAL_GLOBAL Sequence* sequences, u64 batch, u64 token) {
    u64 low = 0, high = batch;
    while (high - low > 1) {
        u64 middle = (low + high) / 2;
        if (sequences[middle].start <= token) low = middle;
        else high = middle;
    }
    return low;
}

// Each of `tokens` has `heads` teams: first for the heads of q, unless `prepared` is null, then for keys and values.
GRAL_KERNEL(prepare, PREPARE_GROUP)
(GRAL_BUFFER(u8, prepared), GRAL_BUFFER(float, factors), GRAL_BUFFER(u8, k), GRAL_BUFFER(u8, v),
 GRAL_BUFFER(const u8, q), GRAL_BUFFER(const u8, new_k), GRAL_BUFFER(const u8, new_v), GRAL_BUFFER(const u8, weight_q),
 GRAL_BUFFER(const u8, weight_k), GRAL_BUFFER(const float, cosines), GRAL_BUFFER(const float, sines),
 GRAL_BUFFER(const u8, lengths), GRAL_BUFFER(const u8, table), GRAL_BUFFER(const Sequence, sequences),
 GRAL_BUFFER(u32, fault), Attention op, Preparation how, gral_divisor heads, gral_divisor tokens, u64 kv_heads,
 u32 width) {
    GRAL_START();
    GRAL_BIND(u8, prepared);
    GRAL_BIND(float, factors);
    GRAL_BIND(u8, k);
    GRAL_BIND(u8, v);
    GRAL_BIND(const u8, q);
    GRAL_BIND(const u8, new_k);
    GRAL_BIND(const u8, new_v);
    GRAL_BIND(const u8, weight_q);
    GRAL_BIND(const u8, weight_k);
    GRAL_BIND(const float, cosines);
    GRAL_BIND(const float, sines);
    GRAL_BIND(const u8, lengths);
    GRAL_BIND(const u8, table);
    GRAL_BIND(const Sequence, sequences);
    GRAL_BIND(u32, fault);
    GRAL_REDUCE_SCRATCH(scratch, PREPARE_GROUP);
    Tensors t = {0};
    t.k = k, t.v = v, t.q = q, t.new_k = new_k, t.new_v = new_v, t.weight_q = weight_q, t.weight_k = weight_k;
    t.cosines = cosines, t.sines = sines, t.lengths = lengths, t.table = table, t.fault = fault;

    u64 team = flat_group() * (gral_group_size() / width) + gral_thread() / width, row = gral_divide(team, heads);
    u64 number = gral_divide(row, tokens), token = row - number * op.tokens, head = team - row * heads.value;
    u64 q_heads = prepared ? op.heads : 0;
    u32 kind = head < q_heads ? QUERY : head < q_heads + kv_heads ? KEY : VALUE;
    head -= kind == QUERY ? 0 : kind == KEY ? q_heads : q_heads + kv_heads;
    Sequence sequence = {0, 0, 0};
    if (op.is_packed && number == 0) {
        number = sequence_at(sequences, op.batch, token);
        sequence = sequences[number];
    } else if (!op.is_packed && number < op.batch) {
        sequence.tokens = op.tokens, sequence.length = length_of(&t, &op, number, op.tokens);
    }

    Head own = {0};
    if (token - sequence.start < sequence.tokens) {
        Index position = (Index)(sequence.length - sequence.tokens + token - sequence.start);
        own = find_head(&t, &op, &how, kind, (Index)number, (Index)token, (Index)head, position);
        if (kind == QUERY) own.to = prepared + (row * op.heads + head) * op.dim * GRAL_SIZE(how.prepared_type);
    }
    float factor = prepare_head(&t, &op, &how, own, width, scratch);
    if (own.to && kind == QUERY && gral_thread() % width == 0) factors[row * op.heads + head] = factor;
}
