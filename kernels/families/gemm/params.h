// Matrix products and convolutions. generic.h explains the terms.

#include "activation_params.h"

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

// c = activation(alpha · scale_a[row] · scale_b[column] · sum + bias[column] + beta · addend).
typedef struct {
    float alpha, beta;
    // 1 for a scale of each row or column, or 0 for one of all.
    u32 scale_a_step, scale_b_step;
    gral_float_type bias_type, output_type;
    ActivationCode activation;
    // Whether each batch has a bias of its own, after that of the batch before.
    u32 has_batch_biases;
} Epilogue;

// Elements from one matrix to the next along the two batch axes, and from one row to the next.
typedef struct {
    u64 outer, inner, row;
} MatrixSteps;

typedef struct {
    GemmAxis batches, rows, columns, depth;
    Place origin;
    u32 height, width;
    // The depth is cut into `parts` of `span`. If there are several, their sums go to scratch, and a kernel adds them.
    u64 outputs, parts, span;
    Epilogue epilogue;
    gral_type input_type;
    // Whether neighbouring threads go along the depth of a, that of b, and the rows of c. Memory order decides.
    u32 a_by_depth, b_by_depth, c_by_row;
} Gemm;
