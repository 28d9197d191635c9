// What comes before and after the grouped product of a mixture of experts.

#include "grouping_params.h"
#include "choices.h"
#include "format.h"

// The choices that a thread loads before it counts any of them.
#define IN_FLIGHT 8

// A stable counting sort of the choices by expert, and the tiles of up to `height` that cover each expert's run.
//
// A group places `span` choices. It counts all the others too, which takes less time than a second launch would. Only
// integers are added atomically, so the result is always the same.
GRAL_KERNEL(group_choices, GROUPING_GROUP)
(GRAL_BUFFER(const u32, experts), u32 words, u32 choices, u32 count, u32 span, gral_divisor height,
 GRAL_BUFFER(u32, order), GRAL_BUFFER(ExpertTile, tiles), u32 most_tiles, GRAL_BUFFER(u32, fault)) {
    GRAL_START();
    GRAL_BIND(const u32, experts);
    GRAL_BIND(u32, order);
    GRAL_BIND(ExpertTile, tiles);
    GRAL_BIND(u32, fault);
    // For each expert of the window: its choices ahead of those being placed, all of its choices, and where its run
    // and its tiles start.
    GRAL_SHARED(u32, ahead, GROUPING_WINDOW);
    GRAL_SHARED(u32, sizes, GROUPING_WINDOW);
    GRAL_SHARED(u32, starts, GROUPING_WINDOW);
    GRAL_SHARED(u32, first_tiles, GROUPING_WINDOW);
    GRAL_SHARED(u32, block_sizes, GROUPING_WINDOW / GROUPING_BLOCK);
    GRAL_SHARED(u32, block_tiles, GROUPING_WINDOW / GROUPING_BLOCK);
    GRAL_SHARED(u32, placing, GROUPING_STEP);
    const u32 thread = gral_thread(), threads = gral_group_size(), step = GRAL_MIN(threads, (u32)GROUPING_STEP);
    const u32 first = gral_group() * span, end = GRAL_MIN(first + span, choices), spare = (u32)height.value - 1;
    u32 placed = 0, tiled = 0;

    for (u32 base = 0; base <= count; base += GROUPING_WINDOW) {
        const u32 window = GRAL_MIN(count + 1 - base, (u32)GROUPING_WINDOW);
        const u32 blocks = (window + GROUPING_BLOCK - 1) / GROUPING_BLOCK;
        for (u32 i = thread; i < blocks * GROUPING_BLOCK; i += threads) ahead[i] = sizes[i] = 0;
        gral_barrier();

        for (u32 at = thread; at < choices; at += IN_FLIGHT * threads) {
            u32 own[IN_FLIGHT];
            GRAL_UNROLL for (u32 i = 0; i < IN_FLIGHT; i++) {
                own[i] = expert_of(experts, words, GRAL_MIN(at + i * threads, choices - 1), count) - base;
            }
            GRAL_UNROLL for (u32 i = 0; i < IN_FLIGHT; i++) {
                u32 choice = at + i * threads;
                if (choice < choices && own[i] < window) gral_atomic_add((choice < first ? ahead : sizes) + own[i], 1);
            }
        }
        gral_barrier();

        for (u32 block = thread; block < blocks; block += threads) {
            u32 size = 0, tile = 0;
            _Pragma("unroll 8") for (u32 i = 0; i < GROUPING_BLOCK; i++) {
                u32 at = block * GROUPING_BLOCK + i, own = sizes[at] + ahead[at];
                sizes[at] = own;
                starts[at] = size;
                first_tiles[at] = tile;
                size += own;
                tile += gral_divide_small(own + spare, height);
            }
            block_sizes[block] = size;
            block_tiles[block] = tile;
        }
        gral_barrier();

        for (u32 at = first; at < end; at += step) {
            const u32 choice = at + thread;
            const u32 own = thread < step && choice < end ? expert_of(experts, words, choice, count) - base : window;
            if (thread < step) placing[thread] = own;
            gral_barrier();
            if (own < window) {
                u32 rank = ahead[own], start = placed + starts[own], tile = tiled + first_tiles[own];
                _Pragma("unroll 8") for (u32 i = 0; i < thread; i++) rank += placing[i] == own;
                for (u32 block = 0; block < own / GROUPING_BLOCK; block++) {
                    start += block_sizes[block];
                    tile += block_tiles[block];
                }
                order[start + rank] = choice;
                u32 whole = gral_divide_small(rank, height);
                if (rank == whole * (spare + 1)) {
                    ExpertTile led = {base + own, start + rank, GRAL_MIN(sizes[own] - rank, spare + 1), 0};
                    tiles[tile + whole] = led;
                }
                if (base + own == count) *fault = 1;
            }
            gral_barrier();
            if (own < window) gral_atomic_add(ahead + own, 1);
        }

        for (u32 block = 0; block < blocks; block++) {
            placed += block_sizes[block];
            tiled += block_tiles[block];
        }
        gral_barrier();
    }
    ExpertTile unused = {0, 0, 0, 0};
    GRAL_FOR_EACH(i, most_tiles - tiled) tiles[tiled + i] = unused;
}

// `type` is a constant, so that no branch comes between the loads.
GRAL_FN void sum_octets(const GRAL_GLOBAL u8* terms, u32 type, u64 first, u64 step, const GRAL_GLOBAL float* shares,
                        u32 k, float* sums) {
    _Pragma("unroll 4") for (u32 choice = 0; choice < k; choice++) {
        float values[8];
        quant_load_floats(terms, first + choice * step, type, values);
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) sums[i] += shares[choice] * values[i];
    }
}

// Sums each token's `k` rows of `terms` by their shares, in order, and adds any residual. A row is `items` octets if
// `whole` says that every row is aligned, and else as many elements.
GRAL_KERNEL(sum_shares, 256)(GRAL_BUFFER(const u8, terms), gral_float_type term_type, GRAL_BUFFER(const float, shares),
                             u64 tokens, u32 k, gral_divisor items, u32 whole, GRAL_BUFFER(const u8, residual),
                             u64 residual_stride, GRAL_BUFFER(u8, y), gral_float_type type, u64 stride) {
    GRAL_START();
    GRAL_BIND(const u8, terms);
    GRAL_BIND(const float, shares);
    GRAL_BIND(const u8, residual);
    GRAL_BIND(u8, y);
    GRAL_FOR_EACH(item, tokens * items.value) {
        u64 token = gral_divide(item, items), column = item - token * items.value;
        u64 first = token * k * items.value + column;
        const GRAL_GLOBAL float* own = shares + token * k;
        if (!whole) {
            float sum = 0.0f;
            for (u32 i = 0; i < k; i++) sum += own[i] * gral_load(terms, first + i * items.value, term_type);
            if (residual) sum += gral_load(residual, token * residual_stride + column, type);
            gral_store(y, token * stride + column, type, sum);
            continue;
        }
        float sums[8] = {0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f}, added[8];
        if (residual) quant_load_floats(residual + token * residual_stride * GRAL_SIZE(type), column, type, added);
        if (term_type == GRAL_F32) sum_octets(terms, GRAL_F32, first, items.value, own, k, sums);
        else if (term_type == GRAL_F16) sum_octets(terms, GRAL_F16, first, items.value, own, k, sums);
        else sum_octets(terms, GRAL_BF16, first, items.value, own, k, sums);
        if (residual) {
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) sums[i] += added[i];
        }
        GRAL_GLOBAL u8* row = y + token * stride * GRAL_SIZE(type);
        if (type == GRAL_F32) gral_store_chunk(row, 2 * column + 1, gral_pack(sums + 4, GRAL_F32));
        gral_store_chunk(row, type == GRAL_F32 ? 2 * column : column, gral_pack(sums, type));
    }
}
