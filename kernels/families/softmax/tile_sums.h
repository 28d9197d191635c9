// A team's sum of exponentials, a tile at a time.

#include "exp_sum.h"
#include "tile.h"

DEFINE_PART_REDUCE(part_max, float, fmaxf)

GRAL_FN void load_signed(const GRAL_GLOBAL u8* x, Part part, Tile tile, Softmax op, float* values) {
    // With 16-bit floats the arithmetic bounds it, and the choice costs more than it gains.
    decode(fetch_hinted(x, part.origin, part, tile, LANES == 4 && part.evicts_last), part, values);
    // Most tiles of a long slice need neither the sign nor padding, which are a quarter of the arithmetic.
    if (!ONE_TILE && LANES == 8 && op.sign == 1 && is_live(tile, VALUES - 1)) return;
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) values[i] = is_live(tile, i) ? values[i] * op.sign : -GRAL_INFINITY;
}

GRAL_FN ExpSum add_tile(ExpSum sum, const float* values, Softmax op) {
    float top = sum.top, powers[VALUES];
    GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) top = fmaxf(top, values[i]);
    float base = base_of(top), earlier = sum.total * power_of(sum.top, base, op);
    if (op.log) {
        float ties = -1;
        earlier += power_below(sum.top, top, op, &ties);
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) powers[i] = power_below(values[i], top, op, &ties);
        sum.total = earlier + sum_of(powers) + ties;
    } else {
        GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) powers[i] = power_of(values[i], base, op);
        sum.total = earlier + sum_of(powers);
    }
    sum.top = top;
    return sum;
}

GRAL_FN ExpSum merge_team(ExpSum own, Softmax op, Part part, GRAL_LOCAL u64* scratch) {
    float top = part_max(own.top, part, scratch), total = own.total * power_of(own.top, base_of(top), op), ties = 0;
    if (op.log) total += power_below(own.top, top, op, &ties);
    ExpSum all = {top, part_sum(total, part, scratch)};
    if (op.log) all.total += part_sum(ties, part, scratch) - 1;
    return all;
}
