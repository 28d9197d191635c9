// The epilogue as a pass of its own, for f32 sums that a library has stored, or a kernel that split the depth. A thread
// takes four neighbouring columns, and adds their parts in order. Memory bounds it. The sums may be c.

#include "epilogue.h"
#include "lanes.h"

GRAL_FN u64 start_of_row(MatrixSteps steps, u64 outer, u64 inner, u64 row) {
    return outer * steps.outer + inner * steps.inner + row * steps.row;
}

// With `are_quads` every row of both tensors is whole quads.
GRAL_KERNEL(gemm_finish, 256)
(GRAL_BUFFER(const u8, sums), GRAL_BUFFER(const float, scale_a), GRAL_BUFFER(const float, scale_b),
 GRAL_BUFFER(const u8, bias), GRAL_BUFFER(u8, c), Epilogue epilogue, MatrixSteps sum_steps, MatrixSteps c_steps,
 gral_divisor quads, gral_divisor rows, gral_divisor inners, u64 count, u64 columns, u64 part_step, u32 parts,
 u32 are_quads) {
    GRAL_START();
    GRAL_BIND(const u8, sums);
    BIND_EPILOGUE();
    GRAL_BIND(u8, c);
    GRAL_FOR_EACH(item, count) {
        u64 outer = item, first = 4 * take_digit(&outer, quads), row = take_digit(&outer, rows);
        u64 inner = take_digit(&outer, inners);
        u64 from = start_of_row(sum_steps, outer, inner, row) + first;
        u64 to = start_of_row(c_steps, outer, inner, row) + first;
        lane_shape shape = {1, (u32)GRAL_MIN(columns - first, 4), are_quads, GRAL_F32};
        float values[4], others[4] = {0};
        load_lanes(sums, from, shape, values);
        for (u32 part = 1; part < parts; part++) {
            float terms[4];
            load_lanes(sums, from + part * part_step, shape, terms);
            GRAL_UNROLL for (u32 i = 0; i < 4; i++) values[i] += terms[i];
        }
        shape.type = epilogue.output_type;
        if (epilogue.beta != 0) load_lanes(c, to, shape, others);
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
            u64 column = GRAL_MIN(first + i, columns - 1);
            float value = scaled(&epilogue, values[i], scale_a, row, scale_b, column);
            if (bias) value += gral_load(bias, column, epilogue.bias_type);
            values[i] = activated(fmaf(epilogue.beta, others[i], value), epilogue.activation);
        }
        store_lanes(c, to, shape, values);
    }
}
