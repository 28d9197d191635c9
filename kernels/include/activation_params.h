// What a matrix product may do to each result last.

typedef enum {
    ACTIVATION_IDENTITY, ACTIVATION_RELU, ACTIVATION_GELU, ACTIVATION_GELU_TANH, ACTIVATION_SILU
} ActivationCode;
