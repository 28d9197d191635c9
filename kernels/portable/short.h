// Softmax, norms and reductions of slices that are too short for a team to read well.
//
// A group copies a block of slices into shared memory, with neighbouring threads at neighbouring bytes, whatever slices
// those belong to. Single threads then go through whole slices there, and the group copies the block out again. Where
// a block has few slices and the device has shuffles, a softmax or a norm shares each among a few threads.
//
// A block is a number of runs of contiguous bytes. A run is a slice, or with `is_columns` one entry of each slice.

typedef struct {
    // `slices` is the rows, or the columns at one outer place.
    u64 outer, slices;
    gral_divisor blocks;
    u32 len, block_slices, is_columns, type;
    // A run's bytes, 2^31 over that rounded up, and the bytes from one run to the next in shared memory.
    u32 run, reciprocal, pitch;
    // Whether whole blocks can move in aligned chunks.
    u32 in_chunks;
    // The logarithm of the threads that the group has for each slice, up to 8.
    u32 team_bits, unused;
} Blocks;

typedef struct {
    // Its first slice among all, and the offset of that in a tensor of columns.
    u64 first, column_origin;
    // Its slices, the bytes up to the end of its last run, and the bytes in use of a run.
    u32 slices, bytes, run, size;
} Block;

GRAL_FN Block find_block(Blocks blocks) {
    u64 outer = gral_divide(flat_group(), blocks.blocks);
    u64 first = (flat_group() - outer * blocks.blocks.value) * blocks.block_slices;
    Block block;
    block.size = blocks.type == GRAL_F32 ? 4 : 2;
    block.first = outer * blocks.slices + first;
    block.column_origin = outer * blocks.slices * blocks.len + first;
    block.slices = outer < blocks.outer ? (u32)GRAL_MIN(blocks.slices - first, (u64)blocks.block_slices) : 0;
    block.bytes = blocks.run * (blocks.is_columns ? blocks.len : block.slices);
    block.run = blocks.is_columns ? block.slices * block.size : blocks.run;
    return block;
}

// These take the number of a byte in the block. Where runs are `apart` bytes apart, it is at PLACE(apart).
#define PLACE(byte, apart) ((byte) + gral_mul_hi(2 * (byte), blocks.reciprocal) * ((apart) - blocks.run))
#define IS_LIVE(byte) (((byte) < block.bytes) & (PLACE(byte, 0) < block.run))
#define CHUNK_BYTE (16 * (gral_thread() + i * gral_group_size()))
#define ELEMENT_BYTE (first + i * gral_group_size() * block.size)
#define BATCH 8
// The first byte of each of the thread's batches of `count` elements.
#define FOR_EACH_BATCH(first, count)                                                 \
    GRAL_NO_UNROLL for (u32 first = gral_thread() * block.size; first < block.bytes; \
                        first += (count) * gral_group_size() * block.size)

GRAL_FN u64 origin_of(Blocks blocks, Block block, u32 stride) {
    return (blocks.is_columns ? block.column_origin : block.first * stride) * block.size;
}

#define MOVES_CHUNKS (blocks.in_chunks && block.bytes % 16 == 0)

// Loads the thread's first `count` chunks. Runs are `stride` elements apart in `data`.
GRAL_FN void load_chunks(gral_u32x4* chunks, u32 count, const GRAL_GLOBAL u8* data, u32 stride, Blocks blocks,
                         Block block) {
    data += origin_of(blocks, block, stride);
    stride *= block.size;
    GRAL_UNROLL for (u32 i = 0; i < CHUNKS; i++) {
        if (i >= count || !IS_LIVE(CHUNK_BYTE)) continue;
        chunks[i] = *(const GRAL_GLOBAL gral_u32x4*)(data + PLACE(CHUNK_BYTE, stride));
    }
}

// A pitch that is no multiple of 16 leaves chunks aligned only to words.
GRAL_FN void stage_chunks(GRAL_LOCAL u8* staged, const gral_u32x4* chunks, u32 count, Blocks blocks, Block block) {
    GRAL_UNROLL for (u32 i = 0; i < CHUNKS; i++) {
        if (i >= count || !IS_LIVE(CHUNK_BYTE)) continue;
        GRAL_LOCAL u32* words = (GRAL_LOCAL u32*)(staged + PLACE(CHUNK_BYTE, blocks.pitch));
        if (blocks.pitch == blocks.run) {
            *(GRAL_LOCAL gral_u32x4*)words = chunks[i];
        } else {
            GRAL_UNROLL for (u32 word = 0; word < 4; word++) words[word] = gral_chunk_of(chunks[i]).words[word];
        }
    }
}

GRAL_FN void stage_elements(GRAL_LOCAL u8* staged, const GRAL_GLOBAL u8* data, u32 stride, Blocks blocks, Block block) {
    data += origin_of(blocks, block, stride);
    stride *= block.size;
    FOR_EACH_BATCH(first, BATCH) {
        u32 bits[BATCH];
        GRAL_UNROLL for (u32 i = 0; i < BATCH; i++) {
            if (!IS_LIVE(ELEMENT_BYTE)) continue;
            const GRAL_GLOBAL u8* from = data + PLACE(ELEMENT_BYTE, stride);
            bits[i] = block.size == 4 ? *(const GRAL_GLOBAL u32*)from : *(const GRAL_GLOBAL u16*)from;
        }
        GRAL_UNROLL for (u32 i = 0; i < BATCH; i++) {
            if (!IS_LIVE(ELEMENT_BYTE)) continue;
            GRAL_LOCAL u8* to = staged + PLACE(ELEMENT_BYTE, blocks.pitch);
            if (block.size == 4) *(GRAL_LOCAL u32*)to = bits[i];
            else *(GRAL_LOCAL u16*)to = (u16)bits[i];
        }
    }
}

GRAL_FN void stage_in(GRAL_LOCAL u8* staged, const GRAL_GLOBAL u8* data, u32 stride, Blocks blocks, Block block) {
    if (MOVES_CHUNKS) {
        gral_u32x4 chunks[CHUNKS];
        load_chunks(chunks, CHUNKS, data, stride, blocks, block);
        stage_chunks(staged, chunks, CHUNKS, blocks, block);
    } else {
        stage_elements(staged, data, stride, blocks, block);
    }
}

GRAL_FN void stage_out(GRAL_GLOBAL u8* data, u32 stride, const GRAL_LOCAL u8* staged, Blocks blocks, Block block) {
    data += origin_of(blocks, block, stride);
    stride *= block.size;
    if (MOVES_CHUNKS) {
        GRAL_UNROLL for (u32 i = 0; i < CHUNKS; i++) {
            if (!IS_LIVE(CHUNK_BYTE)) continue;
            const GRAL_LOCAL u32* words = (const GRAL_LOCAL u32*)(staged + PLACE(CHUNK_BYTE, blocks.pitch));
            gral_chunk chunk;
            if (blocks.pitch == blocks.run) {
                chunk = gral_chunk_of(*(const GRAL_LOCAL gral_u32x4*)words);
            } else {
                GRAL_UNROLL for (u32 word = 0; word < 4; word++) chunk.words[word] = words[word];
            }
            gral_store_chunk(data + PLACE(CHUNK_BYTE, stride), 0, chunk);
        }
        return;
    }
    FOR_EACH_BATCH(byte, 1) {
        if (!IS_LIVE(byte)) continue;
        const GRAL_LOCAL u8* from = staged + PLACE(byte, blocks.pitch);
        if (block.size == 4) *(GRAL_GLOBAL u32*)(data + PLACE(byte, stride)) = *(const GRAL_LOCAL u32*)from;
        else *(GRAL_GLOBAL u16*)(data + PLACE(byte, stride)) = *(const GRAL_LOCAL u16*)from;
    }
}

// One slice in shared memory, whose entries are `step` bytes apart.
typedef struct {
    GRAL_LOCAL u8* bytes;
    u32 len, step, type;
    // The thread's share of the entries, and how many threads have one.
    u32 begin, end, width;
} Slice;

GRAL_FN float get(Slice slice, u32 entry) {
    GRAL_LOCAL u8* place = slice.bytes + entry * slice.step;
    return gral_decode(slice.type == GRAL_F32 ? *(GRAL_LOCAL u32*)place : *(GRAL_LOCAL u16*)place, slice.type);
}

GRAL_FN void set(Slice slice, u32 entry, float value) {
    GRAL_LOCAL u8* place = slice.bytes + entry * slice.step;
    if (slice.type == GRAL_F32) *(GRAL_LOCAL u32*)place = gral_float_bits(value);
    else *(GRAL_LOCAL u16*)place = (u16)gral_encode(value, slice.type);
}

#define FOR_EACH_ENTRY _Pragma("unroll 4") for (u32 entry = slice.begin; entry < slice.end; entry++)

// Combines `value` among the threads of a slice.
#if GRAL_HAS_SHUFFLES
#define JOIN(value, combine) \
    for (u32 mask = 1; mask < slice.width; mask *= 2) value = combine(value, gral_shuffle_xor(value, mask))
#define TEAM_BITS blocks.team_bits
#else
#define JOIN(value, combine)
#define TEAM_BITS 0
#endif

// A team beyond the block's slices has no entries, but takes part in its warp's shuffles.
GRAL_FN Slice slice_at(GRAL_LOCAL u8* staged, u32 number, u32 team_bits, u32 type, Blocks blocks, Block block) {
    u32 width = 1u << team_bits, share = (blocks.len + width - 1) >> team_bits;
    u32 begin = (gral_thread() & (width - 1)) * share;
    Slice slice = {staged + number * (blocks.is_columns ? block.size : blocks.pitch), blocks.len,
                   blocks.is_columns ? blocks.pitch : block.size, type,
                   begin, number < block.slices ? GRAL_MIN(begin + share, blocks.len) : 0, width};
    return slice;
}

// Runs `statement` for each of the thread's slices, with the type as a constant.
#define FOR_EACH_SLICE_OF(constant_type, team_bits, statement)                                        \
    GRAL_NO_UNROLL for (u32 number = gral_thread() >> (team_bits);                                    \
                        number < ((team_bits) ? gral_group_size() >> (team_bits) : block.slices);     \
                        number += gral_group_size()) {                                                \
        Slice slice = slice_at(staged, number, team_bits, constant_type, blocks, block);              \
        statement;                                                                                    \
    }
#define FOR_EACH_SLICE(team_bits, statement)                                            \
    gral_barrier();                                                                     \
    if (blocks.type == GRAL_F32) FOR_EACH_SLICE_OF(GRAL_F32, team_bits, statement)      \
    else if (blocks.type == GRAL_F16) FOR_EACH_SLICE_OF(GRAL_F16, team_bits, statement) \
    else FOR_EACH_SLICE_OF(GRAL_BF16, team_bits, statement)

// The pitch adds at most a word to each chunk.
#define STAGED_BYTES (256 * CHUNKS * 20)
#define STAGING(name) GRAL_SHARED(u8, name, STAGED_BYTES)

// Without `data`, every value is `otherwise`.
GRAL_FN void stage_vector(GRAL_LOCAL float* staged, const GRAL_GLOBAL u8* data, u32 type, u32 len, float otherwise) {
    GRAL_NO_UNROLL for (u32 i = gral_thread(); i < len; i += gral_group_size()) {
        staged[i] = data ? gral_load(data, i, type) : otherwise;
    }
}

// As in softmax.h.
GRAL_FN void softmax_slice(Slice slice, float sign, float magnitude, u32 is_log) {
    float top = -GRAL_INFINITY, total = 0, factor = magnitude * GRAL_LOG2_E;
    FOR_EACH_ENTRY top = fmaxf(top, get(slice, entry) * sign);
    JOIN(top, fmaxf);
    if (top == -GRAL_INFINITY) top = 0;
    FOR_EACH_ENTRY total += gral_fast_exp2((get(slice, entry) * sign - top) * factor);
    JOIN(total, gral_add);
    if (is_log) {
        float logarithm = total == 0 ? 0.0f : logf(total);
        FOR_EACH_ENTRY set(slice, entry, (get(slice, entry) * sign - top) * magnitude - logarithm);
    } else {
        float share = total == 0 ? 0.0f : gral_fast_divide(1.0f, total);
        FOR_EACH_ENTRY set(slice, entry, gral_fast_exp2((get(slice, entry) * sign - top) * factor) * share);
    }
}

GRAL_KERNEL(softmax, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), u32 stride, float sign, float magnitude,
                          u32 is_log, Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    STAGING(staged);
    Block block = find_block(blocks);
    stage_in(staged, x, stride, blocks, block);
    FOR_EACH_SLICE(TEAM_BITS, softmax_slice(slice, sign, magnitude, is_log))
    gral_barrier();
    stage_out(y, stride, staged, blocks, block);
}

typedef struct {
    float mean, scale;
} Statistics;

// A block with an addend is half as large, and the addend's slices are in the second half of shared memory. One that
// is added before the norm is replaced by the sum.
GRAL_FN Statistics normalize_slice(Slice slice, const GRAL_LOCAL float* weights, const GRAL_LOCAL float* biases,
                                   u32 centered, float eps, u32 adds_before, u32 adds_after) {
    Slice addend = slice;
    addend.bytes += STAGED_BYTES / 2;
#define INPUT (adds_before ? get(slice, entry) + get(addend, entry) : get(slice, entry))
    float mean = 0, squares = 0;
    if (centered) {
        FOR_EACH_ENTRY mean += INPUT;
        JOIN(mean, gral_add);
        mean /= (float)slice.len;
    }
    FOR_EACH_ENTRY squares += (INPUT - mean) * (INPUT - mean);
    JOIN(squares, gral_add);
    float scale = rsqrtf(gral_fast_divide(squares, (float)slice.len) + eps);
    FOR_EACH_ENTRY {
        float input = INPUT, result = (input - mean) * scale * weights[entry] + biases[entry];
        if (adds_before) set(addend, entry, input);
        set(slice, entry, adds_after ? result + get(addend, entry) : result);
    }
    Statistics statistics = {mean, scale};
    return statistics;
}

#define NORMALIZE_BLOCK(adds_before, adds_after)                                                               \
    stage_vector(weights, weight, blocks.type, blocks.len, 1.0f);                                              \
    stage_vector(biases, bias, blocks.type, blocks.len, -0.0f);                                                \
    FOR_EACH_SLICE(TEAM_BITS,                                                                                  \
        Statistics found = normalize_slice(slice, weights, biases, centered, eps, adds_before, adds_after);    \
        if (slice.begin != 0 || slice.end == 0) continue;                                                      \
        if (means) means[block.first + number] = found.mean;                                                   \
        if (scales) scales[block.first + number] = found.scale)                                                \
    gral_barrier();                                                                                            \
    stage_out(y, y_stride, staged, blocks, block);

// A norm with nothing added before or after it.
GRAL_KERNEL(normalize_rows, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(float, means), GRAL_BUFFER(float, scales),
                                 GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, weight), GRAL_BUFFER(const u8, bias),
                                 u32 x_stride, u32 y_stride, u32 centered, float eps, Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(float, means);
    GRAL_BIND(float, scales);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, weight);
    GRAL_BIND(const u8, bias);
    STAGING(staged);
    GRAL_SHARED(float, weights, ROW_BYTES / 2);
    GRAL_SHARED(float, biases, ROW_BYTES / 2);
    blocks.is_columns = 0;
    Block block = find_block(blocks);
    stage_in(staged, x, x_stride, blocks, block);
    NORMALIZE_BLOCK(0, 0)
}

// A norm with one tensor added, before or after it.
GRAL_KERNEL(normalize_with_addend, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(u8, sum), GRAL_BUFFER(float, means),
                                        GRAL_BUFFER(float, scales), GRAL_BUFFER(const u8, x),
                                        GRAL_BUFFER(const u8, addend), GRAL_BUFFER(const u8, weight),
                                        GRAL_BUFFER(const u8, bias), u32 x_stride, u32 addend_stride, u32 sum_stride,
                                        u32 y_stride, u32 adds_before, u32 centered, float eps, Blocks blocks) {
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
    GRAL_SHARED(float, weights, ROW_BYTES / 2);
    GRAL_SHARED(float, biases, ROW_BYTES / 2);
    blocks.is_columns = 0;
    Block block = find_block(blocks);
    if (MOVES_CHUNKS) {
        // The loads of both are in flight together.
        gral_u32x4 chunks[CHUNKS], more[CHUNKS];
        load_chunks(chunks, CHUNKS / 2, x, x_stride, blocks, block);
        load_chunks(more, CHUNKS / 2, addend, addend_stride, blocks, block);
        stage_chunks(staged, chunks, CHUNKS / 2, blocks, block);
        stage_chunks(staged + STAGED_BYTES / 2, more, CHUNKS / 2, blocks, block);
    } else {
        stage_elements(staged, x, x_stride, blocks, block);
        stage_elements(staged + STAGED_BYTES / 2, addend, addend_stride, blocks, block);
    }
    NORMALIZE_BLOCK(adds_before, !adds_before)
    if (sum) stage_out(sum, sum_stride, staged + STAGED_BYTES / 2, blocks, block);
}

// In the order of `Fold` in the planner.
enum { SUM, DOT, EXTREME, PLACE_OF_EXTREME };

typedef struct {
    u32 code, stride, vector_type, y_type;
    // A sum is divided by `alpha`. A dot product becomes `alpha * dot + beta * y`. An extreme is the greatest of
    // `alpha * x`.
    float alpha, beta;
} Fold;

GRAL_FN void fold_slice(Slice slice, Fold op, const GRAL_LOCAL float* factors, GRAL_GLOBAL u8* y, u64 result) {
    float total = 0;
    if (op.code == SUM) {
        FOR_EACH_ENTRY total += get(slice, entry);
        if (op.alpha != 1) total /= op.alpha;
    } else if (op.code == DOT) {
        FOR_EACH_ENTRY total = fmaf(get(slice, entry), factors[entry], total);
        total = op.alpha * total + (op.beta == 0 ? 0.0f : op.beta * gral_load(y, result, op.y_type));
    } else {
        float best = -GRAL_INFINITY;
        u32 place = 0;
        FOR_EACH_ENTRY {
            float value = get(slice, entry) * op.alpha;
            if (!(value <= best) & (best == best)) {
                best = value;
                place = entry;
            }
        }
        if (op.code == PLACE_OF_EXTREME) {
            gral_store_integer(y, result, op.y_type, place);
            return;
        }
        total = best * op.alpha;
    }
    gral_store(y, result, op.y_type, total);
}

GRAL_KERNEL(fold, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, vector), Fold op,
                       Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, vector);
    STAGING(staged);
    GRAL_SHARED(float, factors, ROW_BYTES / 2);
    Block block = find_block(blocks);
    stage_in(staged, x, op.stride, blocks, block);
    if (vector) stage_vector(factors, vector, op.vector_type, blocks.len, 1.0f);
    FOR_EACH_SLICE(0, fold_slice(slice, op, factors, y, block.first + number))
}
