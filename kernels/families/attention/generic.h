// Attention of any head size, alignment and type. A group takes one query, and as many of its output's values as it
// has threads. It goes through the keys a tile at a time: each thread scores one key, then each weighs one column of
// the tile's values.

#include "lengths.h"

GRAL_KERNEL(attention, 256)(Attention layout, u64 first_group, u64 slabs, GRAL_BUFFER(const u8, q),
                            GRAL_BUFFER(const u8, k), GRAL_BUFFER(const u8, v), GRAL_BUFFER(const u8, lengths),
                            GRAL_BUFFER(const u8, mask), GRAL_BUFFER(u8, y), GRAL_BUFFER(u32, fault)) {
    GRAL_START();
    GRAL_BIND(const u8, q);
    GRAL_BIND(const u8, k);
    GRAL_BIND(const u8, v);
    GRAL_BIND(const u8, lengths);
    GRAL_BIND(const u8, mask);
    GRAL_BIND(u8, y);
    GRAL_BIND(u32, fault);
    GRAL_SHARED(float, scores, 256);

    u64 group = first_group + gral_group(), query = group / slabs;
    u64 head = query % layout.heads, token = query / layout.heads % layout.tokens;
    u64 batch = query / layout.heads / layout.tokens, kv_head = head / (layout.heads / layout.kv_heads);
    u64 column = group % slabs * gral_group_size() + gral_thread();
    u64 length = attention_length(layout, lengths, batch), keys = attention_visible(layout, length, token);
    if (length > layout.capacity && column == 0) *fault = 1;

    u64 q_start = attention_offset(layout.q, batch, token, head);
    float top = ATTENTION_LOWEST, total = 0.0f, sum = 0.0f;
    for (u64 first = 0; first < keys; first += gral_group_size()) {
        u64 key = first + gral_thread();
        if (key < keys) {
            u64 k_start = attention_offset(layout.k, batch, key, kv_head);
            float score = 0.0f;
            for (u64 i = 0; i < layout.dim; i++) {
                score += gral_load(q, q_start + i, layout.type) * gral_load(k, k_start + i, layout.cache_type);
            }
            score *= layout.scale;
            u64 at = attention_offset(layout.mask, batch, token, head) + key * layout.mask_key;
            scores[gral_thread()] = layout.masked ? score + gral_load(mask, at, layout.mask_type) : score;
        }
        gral_barrier();
        if (column < layout.dim) {
            u32 count = (u32)GRAL_MIN(keys - first, (u64)gral_group_size());
            float old_top = top, tile_total = 0.0f, tile_sum = 0.0f;
            for (u32 i = 0; i < count; i++) top = fmaxf(top, scores[i]);
            for (u32 i = 0; i < count; i++) {
                float weight = attention_exp(scores[i] - top);
                u64 at = attention_offset(layout.v, batch, first + i, kv_head) + column;
                tile_total += weight;
                tile_sum += weight * gral_load(v, at, layout.cache_type);
            }
            float fade = attention_exp(old_top - top);
            total = total * fade + tile_total;
            sum = sum * fade + tile_sum;
        }
        gral_barrier();
    }
    if (column < layout.dim) {
        u64 at = attention_offset(layout.y, batch, token, head) + column;
        gral_store(y, at, layout.type, total == 0.0f ? 0.0f : sum / total);
    }
}
