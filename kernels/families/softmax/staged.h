// Softmax and its logarithm over short slices, which are staged in shared memory: a router's 8 experts, or the 49 scores
// of a query in Swin and the 197 in ViT.

#include "exp_sum.h"
#include "staged_slices.h"

GRAL_FN void softmax_slice(Slice slice, Softmax op) {
#define VALUE (get(slice, at) * op.sign)
    ExpSum sum = {-GRAL_INFINITY, 0.0f};
    FOR_EACH_ENTRY(sum.top = fmaxf(sum.top, VALUE))
    JOIN(sum.top, fmaxf);
    float base = base_of(sum.top);
    if (op.log) {
        float ties = 0;
        FOR_EACH_ENTRY(sum.total += power_below(VALUE, sum.top, op, &ties))
        JOIN(sum.total, gral_add);
        JOIN(ties, gral_add);
        sum.total += ties - 1;
        float closing = closing_of(sum, 1);
        FOR_EACH_STEP(SET_EACH(slice, normalized(VALUE, base, closing, op, 1)))
    } else {
        FOR_EACH_ENTRY(sum.total += power_of(VALUE, base, op))
        JOIN(sum.total, gral_add);
        float closing = closing_of(sum, 0);
        FOR_EACH_STEP(SET_EACH(slice, normalized(VALUE, base, closing, op, 0)))
    }
}

GRAL_KERNEL_RESIDENT(softmax_staged, STAGED_GROUP, 8)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), Softmax op,
                                                      Blocks blocks) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    STAGING(staged);
    Block block = find_block(blocks);
    stage_in(staged, x, blocks, block);
    FOR_EACH_SLICE(softmax_slice(slice, op))
    gral_barrier();
    stage_out(y, staged, blocks, block);
}
