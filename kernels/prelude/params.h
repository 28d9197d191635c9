// The dialect's structs that the host fills in.

// A divisor with its reciprocal, worked out on the host.
typedef struct {
    u64 value;
    u32 multiplier, shift;
} gral_divisor;
