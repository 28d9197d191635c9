// A matrix times a vector.

// The rows that a team takes.
#define ROWS 4

typedef struct {
    u64 rows, stride;
    float alpha, beta;
    gral_float_type x_type, y_type;
} Gemv;
