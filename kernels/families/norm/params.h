// RMS and layer norm.

#include "tile_params.h"

typedef struct {
    // Elements from one row to the next.
    u64 x_stride, before_stride, after_stride, sum_stride, y_stride;
    float eps;
    u32 centered;
    Phase phase;
    u32 unused;
} Norm;

// Of some of a row's values. `mean` is measured from the row's pivot, and `squares` are the distances from the mean, so
// that a large mean spoils neither.
typedef struct {
    float count, mean, squares;
} Moments;

// What the first of two launches leaves. The second may overwrite the values that the pivot came from.
typedef struct {
    Moments moments;
    float pivot;
} Segment;
