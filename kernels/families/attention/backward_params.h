// Attention's backward pass: two sweeps that mirror each other, one for dq and one for dk and dv.
//
// A line of the queries is a row of q and of dy, and a line of the keys a head of k and of v. A group owns a tile of
// one side's lines, and goes through the other side a block at a time. It works out their weights anew, and adds up its
// own gradients alone. That takes seven products where atomic adds would take five, and gives the same bits each run.

#include "params.h"

// The kernels for CUDA alone take this as an argument. The portable one fills one in.
typedef struct {
    // Each pair is q and dy, or k and v. The queries have only the first gradient.
    const GRAL_GLOBAL u8 *own[2], *other[2];
    GRAL_GLOBAL u8* gradients[2];
    // Two planes of `[kv_heads, rows]`: each row's log-sum-exp times log2(e), and its delta, which is y . dy.
    const GRAL_GLOBAL float* saved;
    const GRAL_GLOBAL u8* lengths;
    // Of a packed batch.
    const GRAL_GLOBAL Sequence* sequences;
    GRAL_GLOBAL u32 *counter, *fault;
} Operands;

typedef struct {
    HeadStrides own[2], other[2], gradients[2];
    // A strand is the tiles of one slab of the gradients' columns, of one key head, of one sequence or of all the
    // queries of a packed batch. The strands of a band take turns, each with its longest tile first.
    gral_divisor slabs, kv_heads, tiles, band;
    u64 strands, tasks;
    // Those of the whole batch that share a key head.
    u64 rows;
    u32 owns_keys, tile_lines, slab;
    float scale;
} Sweep;

#define DELTAS_GROUP 256

// Of backward_generic.h: the most lines of a tile, whose threads each have 4 x 4 of its weights, and how many times as
// many columns a slab has.
#define BACKWARD_SIDE 64
#define BACKWARD_PIECES 2

// Of backward_mma.h: the most columns of a slab, and the lines of a tile and of a block for each width of a head.
#define BACKWARD_SLAB 128
#define BACKWARD_LINES_64 128
#define BACKWARD_BLOCK_64 32
#define BACKWARD_LINES_128 64
#define BACKWARD_BLOCK_128 64
#define BACKWARD_LINES_256 64
#define BACKWARD_BLOCK_256 16

// Of backward_hopper.h.
#define BACKWARD_HOPPER_SHARED_BYTES 197632
