// Softmax, norms and reductions of short slices, a block at a time.

// As in softmax.h.
GRAL_FN void softmax_slice(Slice slice, float sign, float magnitude, u32 is_log) {
    float top = -GRAL_INFINITY, total = 0, factor = magnitude * GRAL_LOG2_E;
    FOR_EACH_ENTRY(top = fmaxf(top, get(slice, at) * sign))
    JOIN(top, fmaxf);
    if (top == -GRAL_INFINITY) top = 0;
    FOR_EACH_ENTRY(total += gral_fast_exp2((get(slice, at) * sign - top) * factor))
    JOIN(total, gral_add);
    if (is_log) {
        float logarithm = total == 0 ? 0.0f : logf(total);
        FOR_EACH_STEP(SET_EACH(slice, (get(slice, at) * sign - top) * magnitude - logarithm))
    } else {
        float share = total == 0 ? 0.0f : gral_fast_divide(1.0f, total);
        FOR_EACH_STEP(SET_EACH(slice, gral_fast_exp2((get(slice, at) * sign - top) * factor) * share))
    }
}

GRAL_KERNEL_RESIDENT(softmax, GROUP, RESIDENT)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), u32 stride, float sign,
                                               float magnitude, u32 is_log, Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    STAGING(staged);
    Block block = find_block(blocks);
    stage_in(staged, start_loading(x, stride, CHUNKS, blocks, block), blocks, block);
    FOR_EACH_SLICE(softmax_slice(slice, sign, magnitude, is_log))
    gral_barrier();
    stage_out(y, stride, CHUNKS, staged, blocks, block);
}

// A norm's weight or bias in shared memory. One of 16-bit floats has a second copy, for rows that start inside a word.
#define SKEWED_COPY (ROW_BYTES + 2)
#define VECTOR(name) GRAL_SHARED(u8, name, SKEWED_COPY + ROW_BYTES)

GRAL_FN void stage_entry(GRAL_LOCAL u8* vector, u32 entry, u32 bits, u32 size) {
    if (size == 4) ((GRAL_LOCAL u32*)vector)[entry] = bits;
    else ((GRAL_LOCAL u16*)vector)[entry] = ((GRAL_LOCAL u16*)(vector + SKEWED_COPY))[entry] = (u16)bits;
}

GRAL_FN void stage_vectors(GRAL_LOCAL u8* weights, GRAL_LOCAL u8* biases, const GRAL_GLOBAL u8* weight,
                           const GRAL_GLOBAL u8* bias, u32 len, u32 size) {
    GRAL_NO_UNROLL for (u32 i = gral_thread(); i < len; i += gral_group_size()) {
        u32 weight_bits = ELEMENT_AT(GRAL_GLOBAL, weight + i * size, size);
        u32 bias_bits = bias ? ELEMENT_AT(GRAL_GLOBAL, bias + i * size, size) : 0;
        stage_entry(weights, i, weight_bits, size);
        stage_entry(biases, i, bias_bits, size);
    }
}

GRAL_FN Slice vector_beside(Slice slice, GRAL_LOCAL u8* staged) {
    slice.bytes = staged + slice.is_skewed * SKEWED_COPY;
    return slice;
}

typedef struct {
    float mean, scale;
} Statistics;

// A block with an addend is half as large, and the addend's slices are in the second half of shared memory. One that
// is added before the norm is replaced by the sum.
GRAL_FN Statistics normalize_slice(Slice slice, Slice weight, Slice bias, u32 has_bias, u32 centered, float eps,
                                   u32 adds_before, u32 adds_after) {
    Slice addend = slice;
    addend.bytes += STAGED_BYTES / 2;
#define INPUT (adds_before ? get(slice, at) + get(addend, at) : get(slice, at))
    float mean = 0, squares = 0;
    if (centered) {
        FOR_EACH_ENTRY(mean += INPUT)
        JOIN(mean, gral_add);
        mean /= (float)slice.len;
    }
    FOR_EACH_ENTRY(squares += (INPUT - mean) * (INPUT - mean))
    JOIN(squares, gral_add);
    float scale = rsqrtf(squares * gral_fast_divide(1.0f, (float)slice.len) + eps);
#define FINISH_STEP(offset)                                                                   \
    float inputs[2], outputs[2];                                                              \
    FOR_EACH_MEMBER {                                                                         \
        inputs[at.member] = INPUT;                                                            \
        outputs[at.member] = (inputs[at.member] - mean) * scale * get(weight, at) + (offset); \
        if (adds_after) outputs[at.member] += get(addend, at);                                \
    }                                                                                         \
    if (adds_before) set(addend, at, inputs);                                                 \
    set(slice, at, outputs)
    if (has_bias) FOR_EACH_STEP(FINISH_STEP(get(bias, at))) else FOR_EACH_STEP(FINISH_STEP(-0.0f))
    Statistics statistics = {mean, scale};
    return statistics;
}

#define NORMALIZE_BLOCK(adds_before, adds_after)                                                               \
    FOR_EACH_SLICE(                                                                                            \
        Statistics found = normalize_slice(slice, vector_beside(slice, weights), vector_beside(slice, biases), \
                                           bias != 0, centered, eps, adds_before, adds_after);                 \
        if (slice.is_leader && means) (means + block.first)[number] = found.mean;                              \
        if (slice.is_leader && scales) (scales + block.first)[number] = found.scale)                           \
    gral_barrier();

#ifdef PLAIN_NORM
// A norm with nothing added before or after it.
GRAL_KERNEL_RESIDENT(normalize_rows, GROUP, RESIDENT)(
    GRAL_BUFFER(u8, y), GRAL_BUFFER(float, means), GRAL_BUFFER(float, scales), GRAL_BUFFER(const u8, x),
    GRAL_BUFFER(const u8, weight), GRAL_BUFFER(const u8, bias), u32 x_stride, u32 y_stride, u32 centered, float eps,
    Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(float, means);
    GRAL_BIND(float, scales);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, weight);
    GRAL_BIND(const u8, bias);
    STAGING(staged);
    VECTOR(weights);
    VECTOR(biases);
    blocks.is_columns = 0;
    Block block = find_block(blocks);
    Incoming rows = start_loading(x, x_stride, CHUNKS, blocks, block);
    stage_vectors(weights, biases, weight, bias, blocks.len, block.size);
    stage_in(staged, rows, blocks, block);
    NORMALIZE_BLOCK(0, 0)
    stage_out(y, y_stride, CHUNKS, staged, blocks, block);
}
#endif

// A norm with one tensor added, before or after it.
GRAL_KERNEL_RESIDENT(normalize_with_addend, GROUP, RESIDENT)(
    GRAL_BUFFER(u8, y), GRAL_BUFFER(u8, sum), GRAL_BUFFER(float, means), GRAL_BUFFER(float, scales),
    GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, addend), GRAL_BUFFER(const u8, weight), GRAL_BUFFER(const u8, bias),
    u32 x_stride, u32 addend_stride, u32 sum_stride, u32 y_stride, u32 adds_before, u32 centered, float eps,
    Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(u8, sum);
    GRAL_BIND(float, means);
    GRAL_BIND(float, scales);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, addend);
    GRAL_BIND(const u8, weight);
    GRAL_BIND(const u8, bias);
    STAGING(staged);
    VECTOR(weights);
    VECTOR(biases);
    blocks.is_columns = 0;
    Block block = find_block(blocks);
    Incoming rows = start_loading(x, x_stride, CHUNKS / 2, blocks, block);
    Incoming addends = start_loading(addend, addend_stride, CHUNKS / 2, blocks, block);
    stage_vectors(weights, biases, weight, bias, blocks.len, block.size);
    stage_in(staged, rows, blocks, block);
    stage_in(staged + STAGED_BYTES / 2, addends, blocks, block);
    NORMALIZE_BLOCK(adds_before, !adds_before)
    stage_out(y, y_stride, CHUNKS / 2, staged, blocks, block);
    if (sum) stage_out(sum, sum_stride, CHUNKS / 2, staged + STAGED_BYTES / 2, blocks, block);
}

// In the order of `Fold` in the planner.
enum { SUM, DOT, EXTREME, PLACE_OF_EXTREME };

typedef struct {
    u32 code, stride, vector_type, y_type;
    // A sum is divided by `alpha`. A dot product becomes `alpha * dot + beta * y`. An extreme is the greatest of
    // `alpha * x`.
    float alpha, beta;
} Fold;

GRAL_FN float sum_of_slice(Slice slice, Fold op, const GRAL_LOCAL float* factors) {
    float total = 0;
    if (op.code == SUM) FOR_EACH_ENTRY(total += get(slice, at))
    else FOR_EACH_ENTRY(total = fmaf(get(slice, at), (factors + at.origin + at.ahead)[at.member], total))
    JOIN(total, gral_add);
    return total;
}

// The best `candidate` among the entries times `sign`.
GRAL_FN u64 best_of_slice(Slice slice, float sign, u32 for_place) {
    float best = -GRAL_INFINITY;
    u32 place = slice.begin;
    u64 odd = 0;
    // The entry that is left over comes out of order.
    FOR_EACH_ENTRY(
        float value = get(slice, at) * sign;
        if (slice.is_paired && at.count == 1) {
            odd = candidate(value, entry_at(at), for_place);
        } else if (!(value <= best) & (best == best)) {
            best = value;
            place = entry_at(at);
        })
    u64 winner = higher(candidate(best, place, for_place), odd);
    JOIN(winner, higher);
    return winner;
}

GRAL_FN void fold_slice(Slice slice, Fold op, const GRAL_LOCAL float* factors, GRAL_GLOBAL u8* y, u64 result) {
    float total;
    if (op.code == SUM || op.code == DOT) {
        total = sum_of_slice(slice, op, factors);
        if (!slice.is_leader) return;
        if (op.code == DOT) {
            total = op.alpha * total + (op.beta == 0 ? 0.0f : op.beta * gral_load(y, result, op.y_type));
        } else if (op.alpha != 1) {
            total /= op.alpha;
        }
    } else {
        u64 winner = best_of_slice(slice, op.alpha, op.code == PLACE_OF_EXTREME);
        if (!slice.is_leader) return;
        if (op.code == PLACE_OF_EXTREME) {
            gral_store_integer(y, result, op.y_type, ~(u32)winner);
            return;
        }
        total = value_of((u32)(winner >> 32)) * op.alpha;
    }
    gral_store(y, result, op.y_type, total);
}

GRAL_KERNEL_RESIDENT(fold, GROUP, RESIDENT)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x),
                                            GRAL_BUFFER(const u8, vector), Fold op, Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, vector);
    STAGING(staged);
    GRAL_SHARED(float, factors, ROW_BYTES / 2);
    Block block = find_block(blocks);
    Incoming slices = start_loading(x, op.stride, CHUNKS, blocks, block);
    GRAL_NO_UNROLL for (u32 i = gral_thread(); vector && i < blocks.len; i += gral_group_size()) {
        factors[i] = gral_load(vector, i, op.vector_type);
    }
    stage_in(staged, slices, blocks, block);
    FOR_EACH_SLICE(fold_slice(slice, op, factors, y, block.first + number))
}
