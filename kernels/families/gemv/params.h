// A matrix times a vector.

#include "activation_params.h"

// The rows that a team takes.
#define ROWS 4

typedef struct {
    u64 rows, stride;
    float alpha, beta;
    gral_float_type x_type, y_type, bias_type;
    ActivationCode activation;
} Gemv;
