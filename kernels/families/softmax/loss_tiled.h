// Cross-entropy and its gradient. As for a softmax, a team goes through its part once for the sum, and back again to
// write.

#include "loss.h"
#include "tile_sums.h"

// Which of the thread's values is the target's, counting through all its tiles, or ~0 if none is.
GRAL_FN u32 own_place(Part part, u64 target) {
    u32 at = (u32)(target - part.begin), run = at / LANES / part.width;
    u32 is_own = target - part.begin < part.len && at / LANES - run * part.width == part.lane;
    return is_own ? run * LANES + at % LANES : ~0u;
}

// Puts `value` at such a place, if that is in the tile at `start`, and gives what was there, or else 0.
GRAL_FN float exchange(float* values, Part part, u64 start, u32 place, float value) {
    // An index in place of the mask would move the values out of registers.
    u32 mask = (u64)(place / VALUES) * tile_len(part) == start ? 1u << place % VALUES : 0;
    float old = 0;
    if (!mask) return old;
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) {
        old += mask >> i & 1 ? values[i] : 0.0f;
        values[i] = mask >> i & 1 ? value : values[i];
    }
    return old;
}

// `dloss` and `dlogits` are both null, or neither.
TILE_KERNEL(cross_entropy)(GRAL_BUFFER(float, loss), GRAL_BUFFER(u8, dlogits), GRAL_BUFFER(const u8, logits),
                           GRAL_BUFFER(const u8, targets), GRAL_BUFFER(const float, dloss), GRAL_BUFFER(u32, fault),
                           GRAL_BUFFER(Logits, segments), CrossEntropy op, Phase phase, Slices slices) {
    GRAL_START();
    GRAL_BIND(float, loss);
    GRAL_BIND(u8, dlogits);
    GRAL_BIND(const u8, logits);
    GRAL_BIND(const u8, targets);
    GRAL_BIND(const float, dloss);
    GRAL_BIND(u32, fault);
    GRAL_BIND(Logits, segments);
    PART_SCRATCH(scratch);
    Part part = find_part(slices);
    part.origin = part.slice * op.logits_stride;
    part = trim_to_chunks(part, logits, part.origin);
    u64 target = part.is_real ? target_of(targets, part.slice, slices.len, op, fault) : NO_TARGET;
    u32 place = own_place(part, target);
    u32 is_target_unaligned = has_unaligned(part) && unaligned_in_slice(part) == target;
    ExpSum unaligned = {has_unaligned(part) ? load_unaligned(logits, part.origin, part) : 0.0f, 1.0f};
    Logits own = {{-GRAL_INFINITY, 0.0f}, 0.0f};
    float values[VALUES];

    u64 start = first_start(part, phase);
    GRAL_NO_UNROLL for (;; start += tile_len(part)) {
        load_signed(logits, part, tile_at(part, start), plain_softmax(), values);
        if (phase != FINISH) {
            own.target += exchange(values, part, start, place, -GRAL_INFINITY);
            own.others = add_tile(own.others, values, plain_softmax());
        }
        if (is_last_tile(part, start)) break;
    }
    if (phase == FINISH) {
        FOR_EACH_SEGMENT(segment) own = merge_logits(own, segments[result_of(part, segment)]);
    } else if (is_target_unaligned) {
        own.target = unaligned.top;
    } else if (has_unaligned(part)) {
        own.others = merge(own.others, unaligned, plain_softmax());
    }
    own.others = merge_team(own.others, plain_softmax(), part, scratch);
    own.target = part_sum(own.target, part, scratch);
    if (phase == MEASURE) {
        if (is_leader(part)) segments[part.result] = own;
        return;
    }

    Loss row = loss_of(own, target, dloss && part.is_real ? dloss[part.slice] : 0.0f);
    if (is_leader(part) && part.segment == 0) loss[part.slice] = row.loss;
    if (!dlogits) return;
    u64 origin = part.slice * op.dlogits_stride;
    if (has_unaligned(part)) {
        store_unaligned(dlogits, origin, part, is_target_unaligned ? row.at_target : gradient_of(unaligned.top, row));
    }
    GRAL_NO_UNROLL for (;;) {
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = gradient_of(values[i], row);
        exchange(values, part, start, place, row.at_target);
        put(dlogits, origin, part, tile_at(part, start), encode(values, part));
        if (start == 0) break;
        start -= tile_len(part);
        load_signed(logits, part, tile_at(part, start), plain_softmax(), values);
    }
}
