// Functions of floats, and the elementwise ops that involve integers.

#include "layout_params.h"

// What a thread takes: chunks in the kernels with wide accesses, and elements in the others.
#define MAP_CHUNKS 2
#define MAP_ITEMS 8
#define INTEGER_ITEMS 4

typedef enum {
    ADD, SUB, MUL, DIV, POW, MAXIMUM, MINIMUM, SWIGLU, TANH_PRIME, AXPBY,
    EXP, LOG, SQRT, RSQRT, SIN, COS, TANH, ABS, NEG, RECIPROCAL, SQUARE, SIGN, FLOOR, CEIL, ROUND, ERF,
    SILU, GELU, GELU_TANH, SIGMOID, CLIPPED_RELU, ELU,
    SIGMOID_BACKWARD, TANH_BACKWARD, RELU_BACKWARD, CLIPPED_RELU_BACKWARD, ELU_BACKWARD
} FloatCode;

typedef struct {
    FloatCode code;
    // The inputs that are numbers and not tensors.
    float a, b;
    // The function's own parameters.
    float alpha, beta;
} Function;

// An input is read in chunks, or is one element for a whole chunk since the fastest axis broadcasts it, or is a number.
typedef enum { IN_CHUNKS, REPEATED, NUMBER } InputForm;

// Each argument of a launch costs the host time, so these are one.
typedef struct {
    InputForm a_form, b_form;
    u32 evicts_last;
    Function function;
    WideLayout layout;
} Chunks;

typedef enum {
    INTEGER_COPY, INTEGER_CAST, INTEGER_SELECT, INTEGER_COMPARE,
    INTEGER_ADD, INTEGER_SUB, INTEGER_MUL, INTEGER_DIV, INTEGER_MAXIMUM, INTEGER_MINIMUM
} IntegerCode;

#define LESS 1
#define EQUAL 2
#define GREATER 4
#define UNORDERED 8

typedef struct {
    // The bits of the inputs that are numbers and not tensors.
    u64 a, b;
    gral_type a_type, b_type, y_type;
    IntegerCode code;
    // The orderings for which a comparison holds.
    u32 orderings, unused;
} IntegerOp;
