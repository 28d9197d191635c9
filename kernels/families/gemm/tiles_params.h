// Matrix products on tensor cores. tiles.h explains the terms.

#include "params.h"

#define PANEL_LINES 64
#define LINE_BYTES 128
#define PANEL_BYTES 8192
#define TILE_ROWS 128
// The f32 sums that a warp passes through shared memory at once.
#define PATCH_BYTES 4096

#define MMA_COLUMNS 128
#define MMA_GROUP 128
#define MMA_STAGE_BYTES 32768

#define WGMMA_COLUMNS 256
#define WGMMA_GROUP 384
#define WGMMA_SHARED_BYTES 230400

// A factor as it lies in memory: lines of bytes, each of which starts at a multiple of 16.
typedef struct {
    const u8* data;
    // In bytes. `row` is from one line to the next.
    MatrixSteps steps;
    u32 lines, line_bytes;
    // Whether the lines go across the depth, and not along it.
    u32 is_across, unused;
} Factor;

typedef struct {
    Factor a, b;
    const float *scale_a, *scale_b;
    const u8* bias;
    u8* c;
    MatrixSteps c_steps;
    // Elements from one part's c to the next.
    u64 part_step;
    Epilogue epilogue;
    u32 rows, columns;
    // The depth's steps, and those of one part.
    u32 steps, span;
    // A task is one of each of these, and of the outer batch axis. A cluster's groups have a tile each of one stack.
    u32 stacks, column_tiles, parts, inners, tasks;
    // Whether every row of c is whole quads.
    u32 are_quads;
} TiledGemm;
