// Each token's position.

#include "params.h"

GRAL_FN u64 position_of(const GRAL_GLOBAL u8* base, Positions positions, u64 batch, u64 token) {
    u64 place = batch * positions.batch_stride + token * positions.token_stride;
    return positions.start + positions.step * token + (base ? (u64)gral_load_integer(base, place, positions.type) : 0);
}
