// Softmax, its logarithm, and cross-entropy.

#include "tile_params.h"

// The most groups of a cluster, each of which holds a segment of a row.
#define CLUSTER_GROUPS 8

// The input is multiplied by `sign`, which is exact, and only its distance from the maximum by `magnitude`.
typedef struct {
    float sign, magnitude;
    u32 log;
    Phase phase;
    // Only the forms without TYPE write another type than they read.
    gral_float_type y_type;
} Softmax;

// The sum of e^(magnitude * (value - top)) over some values, whose greatest is `top`. For the logarithm, `total` leaves
// out the 1 of one greatest value, beside which the small terms would be rounded away.
typedef struct {
    float top, total;
} ExpSum;

typedef struct {
    // Elements from one row to the next.
    u64 logits_stride, dlogits_stride;
    i64 ignore;
    u32 ignores;
    gral_type target_type;
} CrossEntropy;

// Of some of a row's logits: the sum over all but the target's, and that one if it is among them, or else 0.
typedef struct {
    ExpSum others;
    float target;
} Logits;
