// What a copy does to each element on its way.

// Between equal types the bits are kept. Otherwise `to` is a float type, and `from` is one too, or GRAL_U8 for OCP
// E4M3 values that are multiplied by `scale`.
typedef struct {
    gral_type from, to;
    float scale;
} Conversion;
