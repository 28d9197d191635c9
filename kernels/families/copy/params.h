// Copies, casts and fills.

// What a thread takes: runs of four elements, single elements, and the logarithm of its elements of a transpose.
#define QUADS 2
#define COPY_ITEMS 8
#define ITEM_BITS 4

typedef struct {
    u32 rows, columns;
    // The logarithms of a tile's sides.
    u32 row_bits, column_bits;
    // Elements between two rows of the input, and between two columns of the output.
    u32 x_stride, y_stride;
    // Whether the input is words, and more than the cache holds. See `load_chunk_hinted`.
    u32 evicts_last;
} Tiling;
