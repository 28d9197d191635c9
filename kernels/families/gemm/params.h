// Matrix products and convolutions. generic.h explains the terms.

// The most threads along the side of a tile, and the rows, and columns, that each has.
#define MAX_SIDE 16
#define SHARE 8

// Where an index leads: elements into each tensor, and pixels over the image. An image's padded sides are below 2^31,
// so a point above or left of it wraps to one far past it.
typedef struct {
    i64 a, b, c;
    u32 down, across;
} Place;

typedef struct {
    gral_divisor count, middle_len, low_len;
    // For kernels that give each output a thread: the outputs from one value of this index to the next.
    gral_divisor pitch;
    Place high, middle, low;
} GemmAxis;

typedef struct {
    GemmAxis batches, rows, columns, depth;
    Place origin;
    u32 height, width;
    // The depth is cut into `parts` of `span`. If there are several, their sums go to scratch, and a kernel adds them.
    u64 outputs, parts, span;
    float alpha, beta;
    gral_float_type input_type, output_type;
    u32 relu;
    // Whether neighbouring threads go along the depth of a, that of b, and the rows of c. Memory order decides.
    u32 a_by_depth, b_by_depth, c_by_row;
} Gemm;
