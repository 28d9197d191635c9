// A copy whose input and output are contiguous along different axes, through a tile in shared memory.
//
// The input is contiguous along a tile's rows and the output along its columns, so that both the loads and the stores
// of a warp are to neighbours. A tile has ITEMS elements a thread, and sides that are powers of two, of 4 or more: it
// has 2^ROW_BITS rows unless an axis is short. The layout counts tiles, and its operands 2 and 3 give a tile's
// first row and column.

typedef struct {
    u32 rows, columns;
    // The logarithms of a tile's sides.
    u32 row_bits, column_bits;
    // Elements between two rows of the input, and between two columns of the output.
    u32 x_stride, y_stride;
} Tiling;

// What a group knows of its tile. `rows` and `columns` are what is left of the matrix from the tile's corner on.
typedef struct {
    u32 rows, columns, row_bits, column_bits, group, is_full;
} Tile;

// Most tiles have the usual shape, and are whole too. With those facts as constants, an element takes a quarter of the
// instructions.
#define TILE_BITS 12
#define COLUMN_BITS (TILE_BITS - ROW_BITS)
GRAL_FN Tile usual_tile(Tile tile, u32 is_full) {
    Tile usual = {tile.rows, tile.columns, ROW_BITS, COLUMN_BITS, (1 << TILE_BITS) / ITEMS, is_full};
    return usual;
}

// A thread's item `i` in a tile that is 2^bits wide. The two terms share no bit, so each can be split by itself.
#define LOW(bits) ((gral_thread() & ((1u << (bits)) - 1)) + (i * tile.group & ((1u << (bits)) - 1)))
#define HIGH(bits) ((gral_thread() >> (bits)) + (i * tile.group >> (bits)))
// An odd pitch spreads a column over the banks.
#define STAGED(row, column) staged[(row) * ((1u << tile.column_bits) + 1) + (column)]
#define IS_LIVE(row, column) (tile.is_full | (((row) < tile.rows) & ((column) < tile.columns)))

GRAL_FN void stage_in(GRAL_LOCAL u32* staged, const GRAL_GLOBAL u8* x, u32 stride, Tile tile, Conversion conversion) {
    u32 bits[ITEMS], wide = tile.column_bits, size = GRAL_SIZE(conversion.from);
    LOAD_EACH(ITEMS, bits, x, size, HIGH(wide) * stride + LOW(wide), IS_LIVE(HIGH(wide), LOW(wide)))
    CONVERT_EACH(ITEMS, bits, conversion)
    GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) STAGED(HIGH(wide), LOW(wide)) = bits[i];
}

GRAL_FN void stage_out(GRAL_GLOBAL u8* y, u32 stride, const GRAL_LOCAL u32* staged, Tile tile, u32 size) {
    u32 bits[ITEMS], tall = tile.row_bits;
    GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) bits[i] = STAGED(LOW(tall), HIGH(tall));
    STORE_EACH(ITEMS, bits, y, size, HIGH(tall) * stride + LOW(tall), IS_LIVE(LOW(tall), HIGH(tall)))
}

GRAL_KERNEL_RESIDENT(transpose, 256, RESIDENT)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), Tiling tiling,
                                               Conversion conversion, Layout layout) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_SHARED(u32, staged, 256 * ITEMS / 4 * 5);
    Offsets corner[1];
    LOCATE_EACH(1, corner, layout, (u32)flat_group(), 0);
    u32 rows = flat_group() < layout.count ? tiling.rows - corner[0].of[2] : 0;
    Tile tile = {rows, tiling.columns - corner[0].of[3], tiling.row_bits, tiling.column_bits, gral_group_size(), 0};
    u32 is_usual = tile.row_bits == ROW_BITS && tile.column_bits == COLUMN_BITS;
    u32 is_full = is_usual && tile.rows >= 1 << ROW_BITS && tile.columns >= 1 << COLUMN_BITS;
    u32 size = GRAL_SIZE(conversion.to);
    x += (u64)corner[0].of[1] * GRAL_SIZE(conversion.from);
    y += (u64)corner[0].of[0] * size;

    if (is_full) stage_in(staged, x, tiling.x_stride, usual_tile(tile, 1), conversion);
    else if (is_usual) stage_in(staged, x, tiling.x_stride, usual_tile(tile, 0), conversion);
    else stage_in(staged, x, tiling.x_stride, tile, conversion);
    gral_barrier();
    if (is_full) stage_out(y, tiling.y_stride, staged, usual_tile(tile, 1), size);
    else if (is_usual) stage_out(y, tiling.y_stride, staged, usual_tile(tile, 0), size);
    else stage_out(y, tiling.y_stride, staged, tile, size);
}
