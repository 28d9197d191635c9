// Reductions of short slices of floats, which are staged in shared memory: the sum over a token's chosen experts, or
// over the 197 scores of a ViT's query.

#include "params.h"
#include "argmax.h"
#include "staged_slices.h"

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

GRAL_FN void fold_slice(Slice slice, Fold op, GRAL_GLOBAL u8* y, u64 result) {
    float total = 0;
    if (op.code == SUM) {
        FOR_EACH_ENTRY(total += get(slice, at))
        JOIN(total, gral_add);
        if (op.factor != 1) total /= op.factor;
    } else {
        u64 winner = best_of_slice(slice, op.factor, op.code == PLACE_OF_EXTREME);
        if (op.code == PLACE_OF_EXTREME) {
            if (slice.is_leader) gral_store_integer(y, result, op.y_type, ~(u32)winner);
            return;
        }
        total = value_of((u32)(winner >> 32)) * op.factor;
    }
    if (slice.is_leader) gral_store(y, result, op.y_type, total);
}

GRAL_KERNEL_RESIDENT(fold, STAGED_GROUP, 8)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), Fold op, Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    STAGING(staged);
    Block block = find_block(blocks);
    stage_in(staged, x, blocks, block);
    FOR_EACH_SLICE(fold_slice(slice, op, y, block.first + number))
}
