// What a copy does to each element on its way.

// Between equal types the bits are kept. Otherwise each is a float type or FP8, and FP8 values that are read are
// multiplied by `scale`.
typedef struct {
    gral_type from, to;
    float scale;
} Conversion;
