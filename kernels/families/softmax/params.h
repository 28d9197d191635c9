// Softmax and its logarithm.

#include "tile_params.h"

// The most groups of a cluster, each of which holds a segment of a row.
#define CLUSTER_GROUPS 8

// The input is multiplied by `sign`, which is exact, and only its distance from the maximum by `magnitude`.
typedef struct {
    float sign, magnitude;
    u32 log;
    Phase phase;
} Softmax;

// The sum of e^(magnitude * (value - top)) over some values, whose greatest is `top`. For the logarithm, `total` leaves
// out the 1 of one greatest value, beside which the small terms would be rounded away.
typedef struct {
    float top, total;
} ExpSum;
