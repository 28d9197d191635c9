// An implicit GEMM: c[batch, row, column] = the sum over depth of a[batch, row, depth] · b[batch, depth, column].
//
// Each of the four indices is a number of three digits, and each digit has its own step through each tensor. So a row
// can be a pixel (image, y, x) and a depth a tap (channel, r, s), and one kernel is GEMM and all three convolutions, in
// any layout and float type. Digits also move a point over an image, and a's element counts as 0 where that point is
// off the image: this is the padding.

#include "convert.h"
#include "epilogue.h"
#include "lanes.h"

#define BIND_TENSORS()           \
    GRAL_BIND(const u8, a);      \
    GRAL_BIND(const u8, b);      \
    BIND_EPILOGUE();             \
    GRAL_BIND(const u8, addend); \
    GRAL_BIND(float, partials);  \
    GRAL_BIND(u8, c)

GRAL_FN Place advanced(Place from, Place step, i64 times) {
    Place to = {from.a + step.a * times, from.b + step.b * times, from.c + step.c * times,
                from.down + step.down * (u32)times, from.across + step.across * (u32)times};
    return to;
}

GRAL_FN Place moved(Place from, const GemmAxis* along, u64 index) {
    from = advanced(from, along->low, take_digit(&index, along->low_len));
    from = advanced(from, along->middle, take_digit(&index, along->middle_len));
    return advanced(from, along->high, index);
}

// The outputs that end together. More take registers from the sums, and fewer leave a thread waiting for each load.
#define RUN 4

// Up to RUN outputs of one row, whose columns are `step` apart.
typedef struct {
    u64 batch, row, column;
    u32 step, count;
    i64 offsets[RUN];
    float values[RUN];
} Outputs;

#define FOR_EACH_OUTPUT GRAL_UNROLL for (u32 n = 0; n < RUN; n++) if (n < own.count)
#define ADD_TERMS(factor, data, index, type)                                       \
    if (data) {                                                                    \
        u32 bits[RUN];                                                             \
        float terms[RUN];                                                          \
        LOAD_EACH(RUN, bits, data, type == GRAL_F32 ? 4 : 2, index, i < own.count) \
        DECODE_EACH(RUN, terms, bits, type)                                        \
        FOR_EACH_OUTPUT own.values[n] += factor * terms[n];                        \
    }

// The epilogue of some sums. The addend is laid out as c is, and may be c.
GRAL_FN void write_outputs(const Gemm* plan, Outputs own, const GRAL_GLOBAL float* scale_a,
                           const GRAL_GLOBAL float* scale_b, const GRAL_GLOBAL u8* bias, const GRAL_GLOBAL u8* addend,
                           GRAL_GLOBAL u8* c) {
    const Epilogue epilogue = plan->epilogue;
    const u64 first_bias = own.column + (epilogue.has_batch_biases ? own.batch * plan->columns.count.value : 0);
    FOR_EACH_OUTPUT own.values[n] = scaled(&epilogue, own.values[n], scale_a, own.row, scale_b, own.column + n * own.step);
    ADD_TERMS(1.0f, bias, first_bias + i * own.step, epilogue.bias_type)
    ADD_TERMS(epilogue.beta, addend, own.offsets[i], epilogue.output_type)
    if (epilogue.activation == ACTIVATION_RELU) {
        FOR_EACH_OUTPUT own.values[n] = activated(own.values[n], ACTIVATION_RELU);
    } else if (epilogue.activation != ACTIVATION_IDENTITY) {
        FOR_EACH_OUTPUT own.values[n] = activated(own.values[n], epilogue.activation);
    }
    u32 bits[RUN];
    ENCODE_EACH(RUN, bits, own.values, epilogue.output_type)
    STORE_EACH(RUN, bits, c, epilogue.output_type == GRAL_F32 ? 4 : 2, own.offsets[i], i < own.count)
}

// The tiled kernel. A group is a square of side × side threads, and a thread sums 8 × 8 outputs in registers. In each
// step the group shares `side` depths of its rows and columns, of which each thread fetches one depth of 8 rows and of
// 8 columns, a step ahead of their use. Places come from tables in shared memory, so the loop divides almost never.
// The side is any power of two up to 16, which suits small products and devices with small groups. Arithmetic bounds
// its speed: a step has 64 multiply-adds for each four reads of shared memory.

// The steps that one filling of the depth table serves, at most.
#define TABLE_STEPS 8
// Vectors from one depth of a tile to the next. The odd number spreads neighbouring depths over the memory banks.
#define TILE_PITCH (2 * MAX_SIDE + 1)

typedef struct {
    i64 input;
    u32 down, across;
    i64 other;
} table_entry;

// The bits of one depth of the lines `lane`, `lane + side` and so on. They are decoded later, so nothing waits here.
GRAL_FN void fetch_share(u32* bits, const GRAL_GLOBAL u8* data, u32 size, const GRAL_LOCAL table_entry* lines, u32 side,
                         table_entry depth, u32 in_depth, u32 padded, const Gemm* plan) {
    GRAL_UNROLL for (u32 i = 0; i < SHARE; i++) {
        table_entry line = lines[i * side];
        u32 on_image = line.down + depth.down < plan->height && line.across + depth.across < plan->width;
        bits[i] = in_depth && (!padded || on_image) ? (u32)gral_load_bits(data, line.input + depth.input, size) : 0;
    }
}

GRAL_FN void put_share(GRAL_LOCAL gral_u32x4* tile, u32* bits, u32 type) {
    if (type == GRAL_F8E4M3) {
        GRAL_UNROLL for (u32 i = 0; i < SHARE; i++) bits[i] = gral_float_bits(fp8_to_float(bits[i]));
    } else if (type != GRAL_F32) {
        GRAL_UNROLL for (u32 i = 0; i < SHARE; i++) bits[i] = gral_float_bits(gral_decode(bits[i], type));
    }
    GRAL_UNROLL for (u32 i = 0; i < 2; i++) {
        gral_u32x4 vector;
        vector.x = bits[4 * i];
        vector.y = bits[4 * i + 1];
        vector.z = bits[4 * i + 2];
        vector.w = bits[4 * i + 3];
        tile[i * MAX_SIDE] = vector;
    }
}

GRAL_FN void get_share(const GRAL_LOCAL gral_u32x4* tile, float* values) {
    gral_unpack(gral_chunk_of(tile[0]), GRAL_F32, values);
    gral_unpack(gral_chunk_of(tile[MAX_SIDE]), GRAL_F32, values + 4);
}

GRAL_KERNEL_RESIDENT(gemm_tiled, MAX_SIDE * MAX_SIDE, 2)
(Gemm plan, GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, b), GRAL_BUFFER(const float, scale_a),
 GRAL_BUFFER(const float, scale_b), GRAL_BUFFER(const u8, bias), GRAL_BUFFER(const u8, addend),
 GRAL_BUFFER(float, partials), GRAL_BUFFER(u8, c), gral_divisor row_tiles, gral_divisor column_tiles, u32 side_bits) {
    GRAL_START();
    BIND_TENSORS();
    GRAL_SHARED(gral_u32x4, a_tile, MAX_SIDE * TILE_PITCH);
    GRAL_SHARED(gral_u32x4, b_tile, MAX_SIDE * TILE_PITCH);
    GRAL_SHARED(table_entry, rows, MAX_SIDE * SHARE);
    GRAL_SHARED(table_entry, columns, MAX_SIDE * SHARE);
    GRAL_SHARED(table_entry, depths, MAX_SIDE * TABLE_STEPS);

    u32 side = 1u << side_bits, thread = gral_thread(), near = thread & (side - 1), far = thread >> side_bits;
    u64 part = flat_group();
    u64 first_column = take_digit(&part, column_tiles) * side * SHARE;
    u64 first_row = take_digit(&part, row_tiles) * side * SHARE;
    u64 batch = take_digit(&part, plan.batches.count);
    // A group past the last part has no depth, and writes nothing.
    u64 begin = GRAL_MIN(part * plan.span, plan.depth.count.value);
    u64 len = GRAL_MIN(plan.span, plan.depth.count.value - begin);

    // A line past the edge repeats the last one, and its sums are dropped.
    Place zero = {0, 0, 0, 0, 0};
    for (u32 i = thread; i < side * SHARE; i += side * side) {
        Place start = moved(plan.origin, &plan.batches, batch);
        Place row = moved(start, &plan.rows, GRAL_MIN(first_row + i, plan.rows.count.value - 1));
        Place column = moved(zero, &plan.columns, GRAL_MIN(first_column + i, plan.columns.count.value - 1));
        table_entry row_entry = {row.a, row.down, row.across, row.c};
        table_entry column_entry = {start.b + column.b, 0, 0, column.c};
        rows[i] = row_entry;
        columns[i] = column_entry;
    }

    u32 a_depth = plan.a_by_depth ? near : far, a_lane = plan.a_by_depth ? far : near;
    u32 b_depth = plan.b_by_depth ? near : far, b_lane = plan.b_by_depth ? far : near;
    u32 row_lane = plan.c_by_row ? near : far, column_lane = plan.c_by_row ? far : near;
    u32 table_len = side * GRAL_MIN(side, TABLE_STEPS), a_bits[SHARE], b_bits[SHARE];
    float sums[SHARE * SHARE];
    GRAL_UNROLL for (u32 i = 0; i < SHARE; i++) a_bits[i] = b_bits[i] = 0;
    GRAL_UNROLL for (u32 i = 0; i < SHARE * SHARE; i++) sums[i] = 0.0f;

    // Each turn fetches the depths from `ahead` on, and multiplies those before them.
    for (u64 ahead = 0; ahead < len + side; ahead += side) {
        put_share(a_tile + a_depth * TILE_PITCH + a_lane, a_bits, plan.input_type);
        put_share(b_tile + b_depth * TILE_PITCH + b_lane, b_bits, plan.input_type);
        u32 slot = (u32)ahead & (table_len - 1);
        if (slot == 0 && thread < table_len) {
            Place depth = moved(zero, &plan.depth, begin + ahead + thread);
            table_entry entry = {depth.a, depth.down, depth.across, depth.b};
            depths[thread] = entry;
        }
        gral_barrier();

        table_entry of_a = depths[slot + a_depth], of_b = {depths[slot + b_depth].other, 0, 0, 0};
        if (plan.input_type == GRAL_F32) {
            fetch_share(a_bits, a, 4, rows + a_lane, side, of_a, ahead + a_depth < len, 1, &plan);
            fetch_share(b_bits, b, 4, columns + b_lane, side, of_b, ahead + b_depth < len, 0, &plan);
        } else if (plan.input_type == GRAL_F8E4M3) {
            fetch_share(a_bits, a, 1, rows + a_lane, side, of_a, ahead + a_depth < len, 0, &plan);
            fetch_share(b_bits, b, 1, columns + b_lane, side, of_b, ahead + b_depth < len, 0, &plan);
        } else {
            fetch_share(a_bits, a, 2, rows + a_lane, side, of_a, ahead + a_depth < len, 1, &plan);
            fetch_share(b_bits, b, 2, columns + b_lane, side, of_b, ahead + b_depth < len, 0, &plan);
        }
        u32 ready = ahead == 0 ? 0 : side;
        _Pragma("unroll 2") for (u32 depth = 0; depth < ready; depth++) {
            float of_rows[SHARE], of_columns[SHARE];
            get_share(a_tile + depth * TILE_PITCH + row_lane, of_rows);
            get_share(b_tile + depth * TILE_PITCH + column_lane, of_columns);
            GRAL_UNROLL for (u32 i = 0; i < SHARE * SHARE; i++) sums[i] += of_rows[i / SHARE] * of_columns[i % SHARE];
        }
        gral_barrier();
    }

    // The sums rotate through one copy of the code, a run at a time. An index would send them to memory.
    GRAL_NO_UNROLL for (u32 i = 0; i < SHARE * SHARE; i += RUN) {
        const u32 row_slot = row_lane + i / SHARE * side, column_slot = column_lane + i % SHARE * side;
        Outputs own = {batch, first_row + row_slot, first_column + column_slot, side, 0, {0}, {0.0f}};
        GRAL_UNROLL for (u32 n = 0; n < RUN; n++) own.values[n] = sums[n];
        GRAL_UNROLL for (u32 n = RUN; n < SHARE * SHARE; n++) sums[n - RUN] = sums[n];
        if (part >= plan.parts || own.row >= plan.rows.count.value || own.column >= plan.columns.count.value) continue;
        own.count = (u32)GRAL_MIN((plan.columns.count.value - own.column + side - 1) >> side_bits, (u64)RUN);
        if (partials) {
            const u64 start = part * plan.outputs + batch * plan.batches.pitch.value + own.row * plan.rows.pitch.value;
            FOR_EACH_OUTPUT partials[start + (own.column + n * side) * plan.columns.pitch.value] = own.values[n];
        } else {
            GRAL_UNROLL for (u32 n = 0; n < RUN; n++) {
                own.offsets[n] = rows[row_slot].other + columns[column_slot + n * side].other;
            }
            write_outputs(&plan, own, scale_a, scale_b, bias, addend, c);
        }
    }
}

GRAL_FN u64 index_of(const GemmAxis* along, u64 output) {
    u64 number = gral_divide(output, along->pitch);
    return take_digit(&number, along->count);
}

GRAL_FN Place place_of(const Gemm* plan, u64 output) {
    Place batch = moved(plan->origin, &plan->batches, index_of(&plan->batches, output));
    Place row = moved(batch, &plan->rows, index_of(&plan->rows, output));
    return moved(row, &plan->columns, index_of(&plan->columns, output));
}

GRAL_FN void write_output(const Gemm* plan, u64 output, i64 offset, float sum, const GRAL_GLOBAL float* scale_a,
                          const GRAL_GLOBAL float* scale_b, const GRAL_GLOBAL u8* bias, const GRAL_GLOBAL u8* addend,
                          GRAL_GLOBAL u8* c) {
    Outputs own = {index_of(&plan->batches, output), index_of(&plan->rows, output), index_of(&plan->columns, output),
                   0, 1, {offset}, {sum}};
    write_outputs(plan, own, scale_a, scale_b, bias, addend, c);
}

GRAL_FN float load_factor(const GRAL_GLOBAL u8* data, i64 index, u32 type) {
    return type == GRAL_F8E4M3 ? fp8_to_float(data[index]) : gral_load(data, index, type);
}

// One thread an output and part, for products that would fill little of a tile, such as a depthwise convolution.
GRAL_KERNEL(gemm_direct, 256)
(Gemm plan, GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, b), GRAL_BUFFER(const float, scale_a),
 GRAL_BUFFER(const float, scale_b), GRAL_BUFFER(const u8, bias), GRAL_BUFFER(const u8, addend),
 GRAL_BUFFER(float, partials), GRAL_BUFFER(u8, c), gral_divisor outputs) {
    GRAL_START();
    BIND_TENSORS();
    GRAL_FOR_EACH(item, plan.outputs * plan.parts) {
        u64 part = item, output = take_digit(&part, outputs);
        u64 depth = part * plan.span, end = GRAL_MIN(depth + plan.span, plan.depth.count.value);
        Place start = place_of(&plan, output);
        float sum = 0.0f;
        // Until the low digit wraps, the next place is one addition away.
        while (depth < end) {
            u64 run_end = GRAL_MIN((gral_divide(depth, plan.depth.low_len) + 1) * plan.depth.low_len.value, end);
            Place at = moved(start, &plan.depth, depth);
            for (; depth < run_end; depth++, at = advanced(at, plan.depth.low, 1)) {
                u32 on_image = at.down < plan.height && at.across < plan.width;
                sum += (on_image ? load_factor(a, at.a, plan.input_type) : 0.0f) * load_factor(b, at.b, plan.input_type);
            }
        }
        if (partials) partials[item] = sum;
        else write_output(&plan, output, start.c, sum, scale_a, scale_b, bias, addend, c);
    }
}

// Adds the parts in their order, so that every run gives the same bits.
GRAL_KERNEL(gemm_add_parts, 256)
(Gemm plan, GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, b), GRAL_BUFFER(const float, scale_a),
 GRAL_BUFFER(const float, scale_b), GRAL_BUFFER(const u8, bias), GRAL_BUFFER(const u8, addend),
 GRAL_BUFFER(float, partials), GRAL_BUFFER(u8, c)) {
    GRAL_START();
    BIND_TENSORS();
    GRAL_FOR_EACH(output, plan.outputs) {
        float sum = 0.0f;
        for (u64 part = 0; part < plan.parts; part++) sum += partials[part * plan.outputs + output];
        write_output(&plan, output, place_of(&plan, output).c, sum, scale_a, scale_b, bias, addend, c);
    }
}
