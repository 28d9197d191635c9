// Softmax and its logarithm.
//
// A team goes through its part once for the maximum and the sum, and back again to write. The last tile stays in
// registers, so a part of one tile is read once, and the way back meets first what the cache is likeliest to hold.

#include "retyped.h"
#include "tile_sums.h"

// `is_log` is a constant: with a branch on it, the kernels would not fit their registers.
GRAL_FN void softmax_part(GRAL_GLOBAL u8* y, const GRAL_GLOBAL u8* x, GRAL_GLOBAL ExpSum* segments, Softmax op,
                          Slices slices, u32 is_log, GRAL_LOCAL u64* scratch) {
    op.log = is_log;
    if (ONE_TILE) op.phase = WHOLE;
    Part part = find_part(slices);
    part = trim_to_chunks(part, x, part.origin);
    u32 size = GRAL_SIZE(part.type);
    u32 unaligned_bits = has_unaligned(part) ? (u32)gral_load_bits(x, part.origin + unaligned_in_slice(part), size) : 0;
    ExpSum sum = {-GRAL_INFINITY, 0.0f};
    float values[VALUES];

    u64 start = first_start(part, op.phase);
    GRAL_NO_UNROLL for (;; start += tile_len(part)) {
        load_signed(x, part, tile_at(part, start), op, values);
        if (op.phase != FINISH) sum = add_tile(sum, values, op);
        if (is_last_tile(part, start)) break;
    }
    ExpSum unaligned = {gral_decode(unaligned_bits, part.type) * op.sign, op.log ? 0.0f : 1.0f};
    if (op.phase != FINISH && has_unaligned(part)) sum = merge(sum, unaligned, op);
    if (op.phase == FINISH) {
        FOR_EACH_SEGMENT(segment) sum = merge(sum, segments[result_of(part, segment)], op);
    }
    sum = merge_team(sum, op, part, scratch);

    if (op.phase == MEASURE) {
        if (is_leader(part)) segments[part.result] = sum;
        return;
    }
    float base = base_of(sum.top), closing = closing_of(sum, is_log);
    if (has_unaligned(part)) store_unaligned(y, part.origin, part, normalized(unaligned.top, base, closing, op, is_log));
    GRAL_NO_UNROLL for (;;) {
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = normalized(values[i], base, closing, op, is_log);
        store_as(y, part.origin, part, tile_at(part, start), op.y_type, values);
        if (start == 0) break;
        start -= tile_len(part);
        load_signed(x, part, tile_at(part, start), op, values);
    }
}

TILE_KERNEL(softmax)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(ExpSum, segments), Softmax op,
                     Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(ExpSum, segments);
    PART_SCRATCH(scratch);
    softmax_part(y, x, segments, op, slices, 0, scratch);
}

TILE_KERNEL(log_softmax)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(ExpSum, segments), Softmax op,
                         Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(ExpSum, segments);
    PART_SCRATCH(scratch);
    softmax_part(y, x, segments, op, slices, 1, scratch);
}
