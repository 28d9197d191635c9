// Running sums along one axis.

// The elements that a thread holds at a time.
#define SCAN_ITEMS 8

// `x` is `[outer, len, inner]`, and its axis is cut into segments. There are `count` of those in all lines together.
typedef struct {
    u64 count, len, segment_len;
    gral_divisor segments, inner;
    gral_type type;
    // A segment of a row has a team of 2^width_bits threads.
    u32 width_bits;
} Scan;
