// Attention for many queries over a 16-bit cache of type CACHE, on tensor cores.
//
// A group takes 64 queries of one head, 16 a warp, and goes through the keys 64 at a time with a running softmax.
// Scores and sums stay in the registers that the matrix instructions use. Those instructions and the reads of shared
// memory that feed them bound it.

#include "lengths.h"
#include "mma/sm80.h"
#include "range.h"

GRAL_FN u32 round_pair(float low, float high) {
    return CACHE == GRAL_F16 ? gral_floats_to_f16x2(low, high) : gral_floats_to_bf16x2(low, high);
}

// Rows of a tile are 16 bytes longer than a head, so that the 8 rows of a matrix lie in different banks.
template <u32 DIM> GRAL_FN void stage_tile(u16* tile, const u8* data, u64 stride, u32 first, u32 end, u32 dim) {
    GRAL_UNROLL for (u32 i = 0; i < PREFILL_KEYS * DIM / 8 / PREFILL_GROUP; i++) {
        u32 item = i * PREFILL_GROUP + gral_thread(), key = item / (DIM / 8), chunk = item % (DIM / 8);
        bool inside = first + key < end && 8 * chunk < dim;
        gral_chunk values = inside ? gral_load_chunk(data + 2 * (first + key) * stride, chunk) : gral_chunk{};
        gral_store_chunk((u8*)(tile + key * (DIM + 8)), chunk, values);
    }
}

template <u32 DIM> GRAL_FN void attend(const Prefill& args) {
    GRAL_SHARED(u16, keys, PREFILL_KEYS * (DIM + 8));
    GRAL_SHARED(u16, values, PREFILL_KEYS * (DIM + 8));
    GRAL_START();
    const Attention& layout = args.layout;
    const u32 tokens = (u32)layout.tokens, heads = (u32)layout.heads, dim = (u32)layout.dim, lane = gral_thread() % 32;
    const u32 blocks = (tokens + PREFILL_QUERIES - 1) / PREFILL_QUERIES, head = gral_group() % heads;
    // Late queries see the most keys, so they start first.
    const u32 block = blocks - 1 - gral_group() / heads % blocks, batch = gral_group() / heads / blocks;
    const u32 kv_head = head / (heads / (u32)layout.kv_heads), column = 2 * (lane % 4);
    const u32 first_token = block * PREFILL_QUERIES + gral_thread() / 32 * 16 + lane / 4;

    const u64 length = attention_length(layout, args.lengths, batch);
    if (length > layout.capacity && gral_thread() == 0) *args.fault = 1;
    const u32 end = (u32)attention_visible(layout, length, GRAL_MIN((block + 1) * PREFILL_QUERIES, tokens) - 1);

    u32 queries[DIM / 16][4], visible[2];
    float scales[2];
    GRAL_UNROLL for (u32 row = 0; row < 2; row++) {
        u32 token = GRAL_MIN(first_token + 8 * row, tokens - 1);
        u64 start = attention_offset(layout.q, batch, token, head) + column;
        visible[row] = (u32)attention_visible(layout, length, token);
        float query[DIM / 4], largest = 0.0f;
        GRAL_UNROLL for (u32 i = 0; i < DIM / 4; i++) {
            query[i] = gral_load(args.q, start + (i / 2 * 8 < dim ? i / 2 * 8 : 0) + i % 2, layout.type);
            largest = fmaxf(largest, fabsf(query[i]));
        }
        // An f32 query may lie outside the range of the cache's type, so a power of two moves from it to the scale.
        Range range = {1.0f, 1.0f};
        if (layout.type == GRAL_F32) range = range_for(gral_team_max(largest, 4, 0), CACHE);
        scales[row] = layout.scale * range.grow;
        GRAL_UNROLL for (u32 i = 0; i < DIM / 8; i++) {
            u32 pair = round_pair(query[2 * i] * range.shrink, query[2 * i + 1] * range.shrink);
            queries[i / 2][i % 2 * 2 + row] = 8 * i < dim ? pair : 0;
        }
    }

    float sums[DIM / 8][4] = {}, tops[2] = {ATTENTION_LOWEST, ATTENTION_LOWEST}, totals[2] = {};
    for (u32 first = 0; first < end; first += PREFILL_KEYS) {
        gral_barrier();
        stage_tile<DIM>(keys, args.k + 2 * attention_offset(layout.k, batch, 0, kv_head), layout.k.token, first, end, dim);
        stage_tile<DIM>(values, args.v + 2 * attention_offset(layout.v, batch, 0, kv_head), layout.v.token, first, end, dim);
        gral_barrier();

        float scores[PREFILL_KEYS / 8][4] = {};
        u32 words[4];
        GRAL_UNROLL for (u32 i = 0; i < DIM / 16; i += 2) {
            GRAL_UNROLL for (u32 j = 0; j < PREFILL_KEYS / 8; j++) {
                load_matrices<false>(words, keys + (8 * j + lane % 8) * (DIM + 8) + 16 * i + lane / 8 * 8);
                multiply<CACHE>(scores[j], queries[i], words);
                multiply<CACHE>(scores[j], queries[i + 1], words + 2);
            }
        }

        GRAL_UNROLL for (u32 row = 0; row < 2; row++) {
            float top = tops[row];
            GRAL_UNROLL for (u32 i = 0; i < PREFILL_KEYS / 4; i++) {
                float& score = scores[i / 2][2 * row + i % 2];
                score = first + i / 2 * 8 + column + i % 2 < visible[row] ? score * scales[row] : -GRAL_INFINITY;
            }
            if (layout.masked) {
                u64 start = attention_offset(layout.mask, batch, GRAL_MIN(first_token + 8 * row, tokens - 1), head);
                GRAL_UNROLL for (u32 i = 0; i < PREFILL_KEYS / 4; i++) {
                    u32 key = first + i / 2 * 8 + column + i % 2;
                    if (key >= visible[row]) continue;
                    scores[i / 2][2 * row + i % 2] += gral_load(args.mask, start + key * layout.mask_key, layout.mask_type);
                }
            }
            GRAL_UNROLL for (u32 i = 0; i < PREFILL_KEYS / 4; i++) top = fmaxf(top, scores[i / 2][2 * row + i % 2]);
            top = fmaxf(top, gral_shuffle_xor(top, 1));
            top = fmaxf(top, gral_shuffle_xor(top, 2));
            float fade = attention_exp(tops[row] - top);
            tops[row] = top;
            totals[row] *= fade;
            GRAL_UNROLL for (u32 i = 0; i < DIM / 4; i++) sums[i / 2][2 * row + i % 2] *= fade;
            GRAL_UNROLL for (u32 i = 0; i < PREFILL_KEYS / 4; i++) {
                float& score = scores[i / 2][2 * row + i % 2];
                score = attention_exp(score - top);
                totals[row] += score;
            }
        }

        GRAL_UNROLL for (u32 i = 0; i < PREFILL_KEYS / 16; i++) {
            u32 weights[4];
            GRAL_UNROLL for (u32 j = 0; j < 4; j++) {
                weights[j] = round_pair(scores[2 * i + j / 2][j % 2 * 2], scores[2 * i + j / 2][j % 2 * 2 + 1]);
            }
            GRAL_UNROLL for (u32 j = 0; j < DIM / 8; j += 2) {
                load_matrices<true>(words, values + (16 * i + lane % 16) * (DIM + 8) + 8 * j + lane / 16 * 8);
                multiply<CACHE>(sums[j], weights, words);
                multiply<CACHE>(sums[j + 1], weights, words + 2);
            }
        }
    }

    GRAL_UNROLL for (u32 row = 0; row < 2; row++) {
        float total = totals[row] + gral_shuffle_xor(totals[row], 1);
        total += gral_shuffle_xor(total, 2);
        float inverse = 1.0f / total;
        u32 token = first_token + 8 * row;
        u64 start = attention_offset(layout.y, batch, token, head) + column;
        GRAL_UNROLL for (u32 i = 0; i < DIM / 4; i++) {
            float value = total == 0.0f ? 0.0f : sums[i / 2][2 * row + i % 2] * inverse;
            if (token < tokens && i / 2 * 8 < dim) gral_store(args.y, start + i / 2 * 8 + i % 2, layout.type, value);
        }
    }
}

GRAL_KERNEL_RESIDENT(prefill_64, PREFILL_GROUP, 3)(const Prefill args) { attend<64>(args); }
GRAL_KERNEL_RESIDENT(prefill_128, PREFILL_GROUP, 2)(const Prefill args) { attend<128>(args); }
