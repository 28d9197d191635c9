// What the backward kernels on tensor cores share: copying lines, and the steps between their products.

#include "backward.h"
#include "running.h"
#include "staging.h"

// Starts copying LINES lines from `first` on, with zeros from `end` on, into a block for each of their two tensors.
template <u32 LINES, u32 WIDTH, bool ARE_KEYS>
GRAL_FN void stage_lines(u8* blocks, const u8* const (&data)[2], const HeadStrides (&strides)[2], const Attention& op,
                         const Tile& tile, Index first, Index end) {
    const Index number = first + staging_row();
    const Line line = line_of(&op, &tile, ARE_KEYS, number);
    GRAL_UNROLL for (u32 i = 0; i < 2; i++) {
        const u32 place = number < end ? octet_at(strides[i], tile.sequence, line.token, line.head) : NO_OCTET;
        stage_block<LINES, WIDTH, CACHE>(blocks + i * 2 * LINES * WIDTH, data[i], place, (u32)(i ? op.v_dim : op.dim) / 8);
    }
}

// Both planes of `saved`, for a block of queries.
template <u32 BLOCK> struct alignas(16) SavedBlock {
    float offsets[BLOCK], deltas[BLOCK];
};

// Starts copying the other side's block from `first` on.
template <u32 WIDTH, bool OWNS_KEYS, u32 BLOCK>
GRAL_FN void stage_others(u8* blocks, SavedBlock<BLOCK>& saved, const Operands& t, const Attention& op,
                          const Sweep& sweep, const Tile& tile, Index first) {
    stage_lines<BLOCK, WIDTH, !OWNS_KEYS>(blocks, t.other, sweep.other, op, tile, first, tile.others.end);
    if (!OWNS_KEYS || gral_thread() >= BLOCK) return;
    const Index row = first + gral_thread();
    const float* from = saved_of(&t, &op, &sweep, &tile, row);
    copy_or_clear_async<4>(shared_address(saved.offsets + gral_thread()), (const u8*)from, row < tile.others.end);
    copy_or_clear_async<4>(shared_address(saved.deltas + gral_thread()), (const u8*)(from + plane_of(&sweep)),
                           row < tile.others.end);
}

// The own lines that a lane has in one fragment's height.
template <bool OWNS_KEYS> struct OwnLines {
    u32 first_line;
    // If they are queries.
    float offsets[FRAGMENT_ROWS], deltas[FRAGMENT_ROWS];

    // Past the tile's last real line it is that line.
    METHOD Index line(const Tile& tile, u32 own) const {
        return tile.first + GRAL_MIN((Index)(first_line + fragment_row(own)), tile.real - 1);
    }

    METHOD void start(const Operands& t, const Attention& op, const Sweep& sweep, const Tile& tile, u32 first) {
        first_line = first;
        if (!OWNS_KEYS) FOR_EACH_OWN_ROW {
            const float* saved = saved_of(&t, &op, &sweep, &tile, line(tile, own));
            offsets[own] = saved[0], deltas[own] = saved[plane_of(&sweep)];
        }
    }

    // Of a lane's value in fragment n: its query's entry of a plane.
    METHOD static float saved_for(const float* of_rows, const float* of_block, u32 own, u32 n, u32 i) {
        if (!OWNS_KEYS) return of_rows[own];
        if constexpr (FRAGMENT_COLUMNS > 2) return of_block[FRAGMENT_WIDTH * n + fragment_column(i)];
        const float2 pair = *(const float2*)(of_block + FRAGMENT_WIDTH * n + fragment_column(0));
        return i ? pair.y : pair.x;
    }

    // Turns the products of q and k into weights, for the other side's block from `first` on.
    template <u32 COUNT, u32 BLOCK>
    METHOD void weigh(const Attention& op, const Sweep& sweep, const Tile& tile, Index first,
                      const SavedBlock<BLOCK>& saved, Fragment (&scores)[COUNT]) const {
        const float factor = sweep.scale * GRAL_LOG2_E;
        FOR_EACH_OWN_VALUE(COUNT) FOR_EACH_OWN_ROW {
            float& score = scores[n].at(own, i);
            score = gral_fast_exp2(fmaf(score, factor, -saved_for(offsets, saved.offsets, own, n, i)));
        }
        if (first < tile.common.begin || first + (Index)BLOCK > tile.common.end) FOR_EACH_OWN_ROW {
            const Keys partners = partners_of(&op, &tile, OWNS_KEYS, line(tile, own));
            const u32 seen = GRAL_MAX(partners.end - partners.begin, 0), from = first - partners.begin + fragment_column(0);
            FOR_EACH_OWN_VALUE(COUNT) if (from + FRAGMENT_WIDTH * n + i >= seen) scores[n].at(own, i) = 0;
        }
    }

    // Turns the products of dy and v into the gradients of the scaled scores.
    template <u32 COUNT, u32 BLOCK>
    METHOD void differentiate(const SavedBlock<BLOCK>& saved, Fragment (&weights)[COUNT], Fragment (&slopes)[COUNT]) const {
        FOR_EACH_OWN_VALUE(COUNT) FOR_EACH_OWN_ROW {
            float& slope = slopes[n].at(own, i);
            slope = weights[n].at(own, i) * (slope - saved_for(deltas, saved.deltas, own, n, i));
        }
    }

    // Writes the slab of the first or the second gradient.
    template <u32 WHICH, u32 COUNT>
    METHOD void finish(const Operands& t, const Attention& op, const Sweep& sweep, const Tile& tile,
                       Fragment (&sums)[COUNT]) const {
        FOR_EACH_OWN_ROW {
            const Index number = first_line + fragment_row(own), width = (Index)(WHICH ? op.v_dim : op.dim);
            const Line line = line_of(&op, &tile, OWNS_KEYS, tile.first + number);
            FOR_EACH_OWN_VALUE(COUNT) {
                float& sum = sums[n].at(own, i);
                sum = OWNS_KEYS && number >= tile.real ? 0.0f : WHICH ? sum : sum * sweep.scale;
            }
            const u64 octet = octet_at(sweep.gradients[WHICH], tile.sequence, line.token, line.head);
            store_row<CACHE>(t.gradients[WHICH] + 16 * octet + 2 * tile.column, sums, own,
                             number < tile.lines ? GRAL_MAX(width - tile.column, 0) : 0);
        }
    }
};
