// Which tile a group of the backward pass owns, and which lines of the other side have weights with it.

#include "backward_params.h"
#include "score.h"

typedef struct {
    Index sequence, start, tokens, length;
    // `column` is the slab's first.
    Index kv_head, column;
    // The first line, how many have gradients, and how many of those are not past the length. No lines mean no work.
    Index first, lines, real;
    // The lines of the other side that have a weight with some of the real ones, and with all of them.
    Keys others, common;
} Tile;

// The lines of the other side that a real line has a weight with.
GRAL_FN Keys partners_of(const Attention* op, const Tile* tile, u32 is_key, Index line) {
    Index earlier = tile->length - tile->tokens, window = (Index)op->window, sharing = (Index)op->sharing.value;
    if (!is_key) {
        Index position = earlier + quotient(line, op->sharing);
        return keys_seen(op, tile->length, position, position);
    }
    Index begin = line - earlier - (op->causal ? 0 : window - 1), end = line - earlier + window;
    Keys rows = {GRAL_MAX(begin, 0) * sharing, GRAL_MIN(GRAL_MAX(end, 0), tile->tokens) * sharing};
    return rows;
}

// A line's place in the second and third axes of its tensors.
typedef struct {
    Index token, head;
} Line;

GRAL_FN Line line_of(const Attention* op, const Tile* tile, u32 is_key, Index line) {
    Index token = is_key ? line : quotient(line, op->sharing);
    Index head = is_key ? tile->kv_head : (tile->kv_head - token) * (Index)op->sharing.value + line;
    Line found = {is_key ? token : tile->start + token, head};
    return found;
}

// A row's entry in the first plane of `saved`.
GRAL_FN const GRAL_GLOBAL float* saved_of(const Operands* t, const Attention* op, const Sweep* sweep, const Tile* tile,
                                          Index row) {
    u64 start = op->is_packed ? (u64)tile->start : (u64)tile->sequence * op->tokens;
    return t->saved + ((u64)tile->kv_head * sweep->rows + start * op->sharing.value + (u64)row);
}

#define plane_of(sweep) ((sweep)->kv_heads.value * (sweep)->rows)

// The tiles of a packed sequence's queries are numbered from this on. One number to spare for each sequence leaves room
// for a last tile that is not full, so no list of the tiles is needed.
GRAL_FN Index first_tile_of(const Operands* t, const Attention* op, const Sweep* sweep, Index sequence) {
    return (Index)((Unsigned)(t->sequences[sequence].start * op->sharing.value) / sweep->tile_lines) + sequence;
}

GRAL_FN Tile find_tile(const Operands* t, const Attention* op, const Sweep* sweep, u32 owns_keys, Index task) {
    Tile tile = {0};
    Index turn = quotient(task, sweep->band), band = quotient(turn, sweep->tiles);
    Index strand = (band - turn) * (Index)sweep->band.value + task, number = turn - band * (Index)sweep->tiles.value;
    if (strand >= (Index)sweep->strands) return tile;
    // Early keys and late queries have the most partners.
    if (!owns_keys) number = (Index)sweep->tiles.value - 1 - number;
    Index head = quotient(strand, sweep->slabs);
    tile.column = (strand - head * (Index)sweep->slabs.value) * (Index)sweep->slab;
    tile.sequence = quotient(head, sweep->kv_heads);
    tile.kv_head = head - tile.sequence * (Index)sweep->kv_heads.value;
    if (op->is_packed && !owns_keys) {
        for (Index end = (Index)op->batch; end - tile.sequence > 1;) {
            Index middle = (tile.sequence + end) / 2;
            if (first_tile_of(t, op, sweep, middle) <= number) tile.sequence = middle;
            else end = middle;
        }
        number -= first_tile_of(t, op, sweep, tile.sequence);
        if (number < 0) return tile;
    }
    if (op->is_packed) {
        Sequence sequence = t->sequences[tile.sequence];
        tile.start = (Index)sequence.start, tile.tokens = (Index)sequence.tokens, tile.length = (Index)sequence.length;
    } else {
        Tensors batch = {0};
        batch.lengths = t->lengths, batch.fault = t->fault;
        tile.tokens = (Index)op->tokens, tile.length = (Index)length_of(&batch, op, (u64)tile.sequence, op->tokens);
    }

    Index all = owns_keys ? (Index)op->cache.capacity : tile.tokens * (Index)op->sharing.value;
    tile.first = number * (Index)sweep->tile_lines;
    tile.lines = GRAL_MIN(GRAL_MAX(all - tile.first, 0), (Index)sweep->tile_lines);
    tile.real = owns_keys ? GRAL_MIN(GRAL_MAX(tile.length - tile.first, 0), tile.lines) : tile.lines;
    if (!tile.real) return tile;
    Keys first = partners_of(op, &tile, owns_keys, tile.first);
    Keys last = partners_of(op, &tile, owns_keys, tile.first + tile.real - 1);
    tile.others.begin = first.begin, tile.others.end = last.end;
    tile.common.begin = last.begin, tile.common.end = first.end;
    return tile;
}
