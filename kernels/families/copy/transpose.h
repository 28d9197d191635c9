// A copy whose input and output are contiguous along different axes, through a tile in shared memory.
//
// The input is contiguous along a tile's rows and the output along its columns, so that both the loads and the stores
// of a warp are to neighbours. A tile has 2^ITEM_BITS elements a thread, and sides that are powers of two, of 4 or
// more. A group has at least as many threads as a thread has items. The layout counts tiles, and its operands 2 and 3
// give a tile's first row and column.

#include "params.h"
#include "convert.h"
#include "layout.h"

#define ITEMS (1 << ITEM_BITS)

// A thread's items in a tile that is seen as lines, along which its neighbours lie. They are evenly spaced, whatever
// the tile's shape, and the first `count` are inside the matrix.
typedef struct {
    u32 line, place, line_step, place_step, count;
} Walk;

// From the tile's corner on, the matrix has `lines` lines of `len` elements.
GRAL_FN Walk walk_of(u32 line_bits, u32 place_bits, u32 lines, u32 len) {
    Walk walk;
    // With as many lines as it has items a thread goes across them, and else along one.
    u32 is_across = line_bits >= ITEM_BITS, step_bits = (is_across ? line_bits : place_bits) - ITEM_BITS;
    u32 lane_bits = is_across ? place_bits : step_bits, step = 1u << step_bits;
    walk.line = gral_thread() >> lane_bits;
    walk.place = gral_thread() - (walk.line << lane_bits);
    walk.line_step = is_across ? step : 0;
    walk.place_step = is_across ? 0 : step;
    u32 left = is_across ? lines - walk.line : len - walk.place;
    walk.count = walk.line < lines && walk.place < len ? (left + step - 1) >> step_bits : 0;
    return walk;
}

// Of item `i`, where lines and places are so far apart.
#define OFFSET(line_stride, place_stride)                      \
    (walk.line * (line_stride) + walk.place * (place_stride) + \
     i * (walk.line_step * (line_stride) + walk.place_step * (place_stride)))

// A word more than a row's length spreads a column over the banks.
#define PITCH ((1u << tile.column_bits) + 1)

// What a group knows of its tile. `rows` and `columns` are what is left of the matrix from the tile's corner on.
typedef struct {
    u32 rows, columns, row_bits, column_bits;
} Tile;

GRAL_FN void stage_in(GRAL_LOCAL u32* staged, const GRAL_GLOBAL u8* x, Tiling tiling, Tile tile,
                      Conversion conversion) {
    Walk walk = walk_of(tile.row_bits, tile.column_bits, tile.rows, tile.columns);
    u32 bits[ITEMS], stride = tiling.x_stride;
    if (tiling.evicts_last) {
        GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
            bits[i] = i < walk.count ? load_word_evicting_last(x, OFFSET(stride, 1)) : 0;
        }
    } else LOAD_EACH(ITEMS, bits, x, GRAL_SIZE(conversion.from), OFFSET(stride, 1), i < walk.count)
    CONVERT_EACH(ITEMS, bits, conversion)
    GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) staged[OFFSET(PITCH, 1)] = bits[i];
}

GRAL_FN void stage_out(GRAL_GLOBAL u8* y, u32 stride, const GRAL_LOCAL u32* staged, Tile tile, u32 size) {
    Walk walk = walk_of(tile.column_bits, tile.row_bits, tile.columns, tile.rows);
    u32 bits[ITEMS];
    GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) bits[i] = staged[OFFSET(1, PITCH)];
    STORE_EACH(ITEMS, bits, y, size, OFFSET(stride, 1), i < walk.count)
}

GRAL_KERNEL_RESIDENT(transpose, 256, 4)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), Tiling tiling,
                                        Conversion conversion, Layout layout) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_SHARED(u32, staged, 256 * ITEMS / 4 * 5);
    Offsets corner[1];
    LOCATE_EACH(1, corner, layout, (u32)flat_group(), 0);
    u32 rows = flat_group() < layout.count ? tiling.rows - corner[0].of[2] : 0;
    Tile tile = {rows, tiling.columns - corner[0].of[3], tiling.row_bits, tiling.column_bits};
    u32 size = GRAL_SIZE(conversion.to);
    x += (u64)corner[0].of[1] * GRAL_SIZE(conversion.from);
    y += (u64)corner[0].of[0] * size;
    stage_in(staged, x, tiling, tile, conversion);
    gral_barrier();
    stage_out(y, tiling.y_stride, staged, tile, size);
}
