// Convolutions in which each channel has a filter of its own. depthwise.h explains the terms.

// The outputs of a strip, and the most taps of a run.
#define STRIP 8
#define RUN 8

// How the filter moves along one axis: output i meets, at tap t, the input origin + i · stride + t · dilation. Padded
// sides are below 2^31, so a place before the image wraps to one far past it.
typedef struct {
    // Elements from one input, output and tap to the next.
    i64 x_step, y_step, w_step;
    u32 inputs, outputs, taps, origin, stride, dilation;
} Slide;

// Where a tensor's images and channels are, and whether four channels are a quad.
typedef struct {
    u64 image, channel;
    u32 are_quads, unused;
} Planes;

// One index of a thread: how many values it has, and the threads from each to the next.
typedef struct {
    gral_divisor count, pitch;
} ThreadDigit;

typedef struct {
    Slide along, across;
    Planes x, y;
    // Taps from one of a run to the next.
    gral_divisor period;
    // The first tap's place among the filter's values.
    u64 w_origin, channels;
    u32 runs, unused;
} Depthwise;
