// Batch norm. generic.h explains the terms.

typedef struct {
    // The tensor's shape in vectors, and the vectors that each of its `lines` has in all.
    gral_divisor lines, inner;
    u64 vectors;
    // A line's vectors are dealt out among `parts` threads, of which each `run` are neighbours in the grid.
    gral_divisor run;
    u64 parts, channels;
    // Elements in a vector, and whether they are of different channels.
    u32 lanes, lanes_are_channels;
    gral_float_type type;
    // Elements in a channel.
    float count;
} ChannelLayout;

// Vectors that a thread loads together.
#define AT_ONCE 4

// What one part of a channel comes to. For the statistics: how many values, their mean less the channel's first value,
// and their squared distances from their own mean. For the gradients, `first` and `second` are plain sums.
typedef struct {
    float count, first, second;
} Record;
