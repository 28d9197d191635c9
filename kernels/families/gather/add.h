// `index_add`, over indices that have been sorted, so that all that goes to one slice of the table is a run of pairs.
// Memory bounds it. A thread takes a few columns, and adds in an order that follows from the indices alone.
//
// Token ids are so uneven that one run may be a tenth of the batch, which is too long for one thread. So the pairs are
// cut into blocks of 2^ADD_BLOCK_BITS, those into blocks again for each further level, and a block that starts inside a
// run first sums its part of that run. Whoever has the run's start then steps by the largest block that starts there.

#include "params.h"
#include "terms.h"

// The terms that a thread loads at a time: many columns where most runs are short, and many slices in a block.
#define TERMS 16

// A thread's columns of one slice: `first`, `first + lanes`, and so on.
typedef struct {
    u64 outer, slice, first;
} Share;

GRAL_FN Share share_of(u64 item, gral_divisor lanes, gral_divisor slices) {
    u64 run = gral_divide(item, lanes), outer = gral_divide(run, slices);
    Share share = {outer, run - outer * slices.value, item - run * lanes.value};
    return share;
}

#define COLUMN(number) (share.first + (number) * op.lanes.value)

GRAL_FN u64 blocks_of(IndexAdd op, u32 level) { return ((op.count - 1) >> level * ADD_BLOCK_BITS) + 1; }

// Adds the blocks of a level from pair `place` to pair `end`, as long as they start with `index`, and says whether all
// did. `data` is `[outer, blocks, inner]`: the sums of that level, or `x` for level 0, whose blocks are single pairs.
GRAL_FN u32 add_blocks(Term* sums, const GRAL_GLOBAL u8* data, const GRAL_GLOBAL Pair* pairs, IndexAdd op, Share share,
                       u32 columns, u32 level, u64 index, u64 place, u64 end) {
    u32 shift = level * ADD_BLOCK_BITS, type = level ? TERM_TYPE : op.type;
    u64 origin = share.outer * blocks_of(op, level);
    GRAL_NO_UNROLL for (; place < end; place += (u64)(TERMS / columns) << shift) {
        u64 rows[TERMS];
        u32 belongs[TERMS], goes_on = 1;
        GRAL_UNROLL for (u32 i = 0; i < TERMS / columns; i++) {
            u64 own = place + ((u64)i << shift);
            Pair pair = pairs[own < end ? own : place];
            belongs[i] = (own < end) & (pair.index == index);
            goes_on &= pair.index == index;
            rows[i] = (origin + (level ? own >> shift : pair.entry)) * op.inner;
        }
        Term terms[TERMS];
        LOAD_TERMS(TERMS, terms, data, type, rows[i / columns] + COLUMN(i % columns),
                   belongs[i / columns] && COLUMN(i % columns) < op.inner)
        GRAL_UNROLL for (u32 i = 0; i < TERMS; i++) sums[i % columns] += terms[i];
        if (!goes_on) return 0;
    }
    return 1;
}

// The sums of the level above `level`, from that level's `data`. Only those of blocks that start inside a run are written.
GRAL_KERNEL(sum_blocks, 256)(GRAL_BUFFER(u8, to), GRAL_BUFFER(const u8, data), GRAL_BUFFER(const Pair, pairs), IndexAdd op,
                             gral_divisor blocks, u32 level) {
    GRAL_START();
    GRAL_BIND(u8, to);
    GRAL_BIND(const u8, data);
    GRAL_BIND(const Pair, pairs);
    u32 shift = (level + 1) * ADD_BLOCK_BITS;
    GRAL_FOR_EACH(item, op.outer * blocks.value * op.lanes.value) {
        Share share = share_of(item, op.lanes, blocks);
        u64 place = share.slice << shift, index = pairs[place].index;
        if (place == 0 || pairs[place - 1].index != index) continue;
        Term sums[BLOCK_COLUMNS] = {0};
        add_blocks(sums, data, pairs, op, share, BLOCK_COLUMNS, level, index, place, GRAL_MIN(place + ((u64)1 << shift), op.count));
        u64 origin = (share.outer * blocks.value + share.slice) * op.inner;
        STORE_TERMS(BLOCK_COLUMNS, sums, to, TERM_TYPE, origin + COLUMN(i), COLUMN(i) < op.inner)
    }
}

// `block_sums` has those of the levels from 1 on, one level after another.
GRAL_KERNEL_RESIDENT(index_add, 256, 3)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, block_sums),
                                        GRAL_BUFFER(const Pair, pairs), GRAL_BUFFER(u32, fault), IndexAdd op,
                                        gral_divisor count) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, block_sums);
    GRAL_BIND(const Pair, pairs);
    GRAL_BIND(u32, fault);
    GRAL_FOR_EACH(item, op.outer * op.count * op.lanes.value) {
        Share share = share_of(item, op.lanes, count);
        u64 place = share.slice, index = pairs[place].index;
        if (place > 0 && pairs[place - 1].index == index) continue;
        if (index >= op.limit) {
            *fault = 1;
            continue;
        }
        u64 origin = (share.outer * op.table_len + index) * op.inner;
        GRAL_UNROLL for (u32 i = 0; i < ADD_COLUMNS; i++) {
            if (COLUMN(i) < op.inner) gral_prefetch(y + (origin + COLUMN(i)) * GRAL_SIZE(op.type));
        }
        Term sums[ADD_COLUMNS] = {0}, old[ADD_COLUMNS];
        const GRAL_GLOBAL u8* data = x;
        GRAL_NO_UNROLL for (u32 level = 0; place < op.count; level++) {
            u64 end = level == op.levels ? op.count : (place | (((u64)1 << (level + 1) * ADD_BLOCK_BITS) - 1)) + 1;
            if (!add_blocks(sums, data, pairs, op, share, ADD_COLUMNS, level, index, place, GRAL_MIN(end, op.count))) break;
            data = level ? data + op.outer * blocks_of(op, level) * op.inner * sizeof(Term) : block_sums;
            place = end;
        }
        LOAD_TERMS(ADD_COLUMNS, old, y, op.type, origin + COLUMN(i), COLUMN(i) < op.inner)
        GRAL_UNROLL for (u32 i = 0; i < ADD_COLUMNS; i++) sums[i] += old[i];
        STORE_TERMS(ADD_COLUMNS, sums, y, op.type, origin + COLUMN(i), COLUMN(i) < op.inner)
    }
}
