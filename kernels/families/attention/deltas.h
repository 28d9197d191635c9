// A launch before the backward pass, which writes `saved`. A team takes a row. The bytes of y and dy bound it.

#include "backward_params.h"
#include "kv_cache.h"

// `in_chunks` says that each head of y and of dy is whole, aligned chunks.
GRAL_KERNEL(deltas, DELTAS_GROUP)
(GRAL_BUFFER(float, saved), GRAL_BUFFER(const u8, y), GRAL_BUFFER(const u8, dy), GRAL_BUFFER(const float, lse),
 HeadStrides y_strides, HeadStrides dy_strides, gral_divisor heads, gral_divisor tokens, gral_divisor sharing,
 u64 all_tokens, u64 v_dim, gral_float_type type, u32 in_chunks, u32 width) {
    GRAL_START();
    GRAL_BIND(float, saved);
    GRAL_BIND(const u8, y);
    GRAL_BIND(const u8, dy);
    GRAL_BIND(const float, lse);
    GRAL_REDUCE_SCRATCH(scratch, DELTAS_GROUP);
    u32 lane = gral_thread() & (width - 1), size = type == GRAL_F32 ? 4 : 2;
    u64 row = flat_group() * (gral_group_size() / width) + gral_thread() / width, token = gral_divide(row, heads);
    u64 head = row - token * heads.value, sequence = gral_divide(token, tokens), own = token - sequence * tokens.value;
    u32 is_real = token < all_tokens;
    float offset = is_real ? lse[row] * GRAL_LOG2_E : 0.0f, sum = 0;
    y += is_real ? offset_of(y_strides, sequence, own, head) * size : 0;
    dy += is_real ? offset_of(dy_strides, sequence, own, head) * size : 0;
    GRAL_NO_UNROLL for (u64 chunk = lane; is_real && in_chunks && chunk < v_dim * size / 16; chunk += 2 * width) {
        // All four loads are in flight together.
        u32 has_second = chunk + width < v_dim * size / 16;
        gral_chunk ys[2] = {gral_load_chunk(y, chunk), has_second ? gral_load_chunk(y, chunk + width) : zero_chunk()};
        gral_chunk dys[2] = {gral_load_chunk(dy, chunk), has_second ? gral_load_chunk(dy, chunk + width) : zero_chunk()};
        GRAL_UNROLL for (u32 n = 0; n < 2; n++) {
            float a[8] = {0}, b[8] = {0};
            gral_unpack(ys[n], type, a), gral_unpack(dys[n], type, b);
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) sum = fmaf(a[i], b[i], sum);
        }
    }
    GRAL_NO_UNROLL for (u64 column = lane; is_real && !in_chunks && column < v_dim; column += width) {
        sum = fmaf(gral_load(y, column, type), gral_load(dy, column, type), sum);
    }
    sum = gral_team_sum(sum, width, scratch);
    u64 kv_head = gral_divide(head, sharing), at = (kv_head * all_tokens + token - kv_head) * sharing.value + head;
    if (is_real && lane == 0) saved[at] = offset, saved[all_tokens * heads.value + at] = sum;
}
